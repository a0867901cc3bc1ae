"""Labels that come with the images: their folders' names, or their own keywords."""

from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.images.keywords import ILLEGIBLE, Keywords
from cmlmi_spark.labels.reading import finished
from cmlmi_spark.labels.separators import split_cells
from cmlmi_spark.labels.table import WORDS, label_rows, resolve_splits, with_column
from cmlmi_spark.numerics.arrow_columns import first_few, pack, unpack, whole
from cmlmi_spark.progress import log
from cmlmi_spark.settings.sections import LabelSettings

Names: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray

NO_FOLDERS = (
    "No image is in a folder whose name could be its tag. "
    "Put the images in subfolders, or give a label file."
)
NO_KEYWORDS = (
    "No image or sidecar holds XMP or IPTC keywords. "
    "Have your photo tool save its metadata to the files, or give a label file."
)


def labels_from_folders(images: Names, settings: LabelSettings) -> pa.Table:
    """Every folder on an image's path is a tag, but a top folder such as `test` is its split."""
    folders = pc.replace_substring_regex(_strings(images), "/?[^/]*$", "")
    split = resolve_splits(pc.replace_substring_regex(folders, "(?s)/.*", ""))
    below_top = pc.replace_substring_regex(folders, "^[^/]*", "")
    tags = pc.split_pattern(pc.if_else(split.is_valid(), below_top, folders), "/")
    return _labels(images, tags, settings, NO_FOLDERS, split=split)


def labels_from_keywords(
    images: Names, keywords: Sequence[Sequence[str]], settings: LabelSettings
) -> pa.Table:
    return _labels(images, pa.array(keywords, WORDS), settings, NO_KEYWORDS)


def labels_from_embedded(
    images: Names, keywords: Sequence[Keywords], settings: LabelSettings
) -> pa.Table:
    """LABELS rows, each with the words that an export `copied` there. `images` are distinct."""
    if illegible := [str(images[row]) for row, it in enumerate(keywords) if not it.is_legible]:
        log.warning("Keywords of %s are left out. %s", first_few(illegible), ILLEGIBLE)
    if settings.tag_separator is None:
        _warn_of_lists(keywords)
        tags = list(map(_apart, keywords))
    else:
        tags = [it.people for it in keywords]
    labels = labels_from_keywords(images, tags, settings)
    labels = with_column(labels, "complete", pa.array([it.is_complete for it in keywords]))
    return labels.append_column("copied", pa.array([it.copied for it in keywords], WORDS))


def _labels(
    images: Names, tags: pa.Array, settings: LabelSettings, if_none: str, **others: pa.Array
) -> pa.Table:
    """A folder's name or a keyword is one tag, unless the user gave a separator."""
    if settings.tag_separator is not None:
        rows, words = unpack(tags)
        positions, parts = unpack(split_cells(words, settings.tag_separator))
        tags = pack(rows[positions], parts, len(tags))
    labels = finished(label_rows(_strings(images), tags=tags, **others), settings)
    if not len(unpack(labels["tags"])[1]):
        raise InputError(if_none)
    return labels


def _strings(names: Names) -> pa.Array:
    return whole(pa.table({"image": names})["image"]).cast(pa.string())


def _apart(keywords: Keywords) -> list[str]:
    """Photo tools part keywords at a semicolon, so only an export puts one inside a word."""
    return [
        part
        for word in keywords.people
        for part in ([word] if word in keywords.copied else word.split(";"))
    ]


def _warn_of_lists(keywords: Sequence[Keywords]) -> None:
    doubtful = {
        word
        for it in keywords
        for word in it.people
        if word not in it.copied and ";" not in word and ("," in word or "|" in word)
    }
    if doubtful:
        log.warning(
            "Each of these keywords is read as one tag: %s. If they are lists, give their mark, "
            "as in --tag-separator ','. If not, --tag-separator none ends this warning.",
            first_few(sorted(doubtful)),
        )
