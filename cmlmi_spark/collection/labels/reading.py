"""The three sources of labels: a file, the folders' names, and the images' own keywords."""

import os
import re
from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from cmlmi_spark.collection.labels.arrays import pack, unpack, whole
from cmlmi_spark.collection.labels.cells import Cells
from cmlmi_spark.collection.labels.delimited import read_delimited
from cmlmi_spark.collection.labels.merging import merge_rows, without_repeats
from cmlmi_spark.collection.labels.opening import as_text, open_source
from cmlmi_spark.collection.labels.parquet import read_parquet
from cmlmi_spark.collection.labels.records import read_json
from cmlmi_spark.collection.labels.rows import interpret
from cmlmi_spark.collection.labels.schema import WORDS, label_rows
from cmlmi_spark.collection.labels.separators import split_cells
from cmlmi_spark.collection.labels.spelling import respell
from cmlmi_spark.collection.labels.splits import resolve_splits
from cmlmi_spark.collection.labels.workbook import read_workbook
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log
from cmlmi_spark.settings.labels import LabelSettings
from cmlmi_spark.storage import Folder

Names: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray

JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def read_labels(source: str, settings: LabelSettings) -> pa.Table:
    """A label file at a path or URI, as LABELS. Logs how it was read."""
    rows, reading = interpret(_read_cells(source, settings), settings)
    log.info("Read %s: %s", source, reading)
    return _finish(rows, settings)


def labels_from_folders(images: Names, settings: LabelSettings) -> pa.Table:
    """Every folder on an image's path is a tag, but a top folder such as `test` is its split."""
    names = _strings(images)
    folders = pc.replace_substring_regex(names, "/?[^/]*$", "")
    top = pc.replace_substring_regex(folders, "(?s)/.*", "")
    split = resolve_splits(top)
    below_top = pc.replace_substring_regex(folders, "^[^/]*", "")
    tags = pc.split_pattern(pc.if_else(split.is_valid(), below_top, folders), "/")
    labels = _finish(label_rows(names, tags=_parted(tags, settings), split=split), settings)
    if not len(unpack(labels["tags"])[1]):
        raise InputError(
            "No image is in a folder whose name could be its tag. "
            "Put the images in subfolders, or give a label file."
        )
    return labels


def labels_from_keywords(
    images: Names, keywords: Sequence[Sequence[str]], settings: LabelSettings
) -> pa.Table:
    """Labels from what `read_keywords` gave for each image."""
    tags = _parted(pa.array(keywords, WORDS), settings)
    labels = _finish(label_rows(_strings(images), tags=tags), settings)
    if not len(unpack(labels["tags"])[1]):
        raise InputError(
            "No image or sidecar holds XMP or IPTC keywords. "
            "Have your photo tool save its metadata to the files, or give a label file."
        )
    return labels


def _read_cells(source: str, settings: LabelSettings) -> Cells:
    """The content decides the format, since names mislead."""
    if _is_parquet_folder(folder := Folder.at(source)):
        return read_parquet(folder, source)
    with open_source(source) as file:
        start = file.read(4096)
        file.seek(0)
        if start.startswith(b"PAR1"):
            return read_parquet(file, source)
        if start.startswith(b"PK\x03\x04"):
            return read_workbook(file, source, settings)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(
                f"{source} is an old or password-protected Excel file. Save it as plain .xlsx."
            )
        if JSON_START.match(start) or source.lower().endswith((".json", ".jsonl", ".ndjson")):
            return read_json(as_text(file), source)
        return read_delimited(as_text(file), source, settings)


def _is_parquet_folder(folder: Folder) -> bool:
    is_folder = (
        os.path.isdir(folder.location)
        if folder.is_local
        else folder.info().type == fs.FileType.Directory
    )
    return is_folder and any(
        entry.extension == "parquet" or entry.base_name == "_SUCCESS" for entry in folder.entries()
    )


def _strings(names: Names) -> pa.Array:
    if isinstance(names, Sequence):
        return pa.array(names, pa.string())
    return whole(names).cast(pa.string())


def _parted(tags: pa.Array, settings: LabelSettings) -> pa.Array:
    """A folder's name or a keyword is one tag, unless the user gave a separator."""
    if settings.tag_separator is None:
        return tags
    rows, words = unpack(tags)
    positions, parts = unpack(split_cells(words, settings.tag_separator))
    return pack(rows[positions], parts, len(tags))


def _finish(rows: pa.Table, settings: LabelSettings) -> pa.Table:
    return without_repeats(respell(merge_rows(rows), settings))
