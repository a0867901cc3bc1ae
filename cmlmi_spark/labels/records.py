"""Records: what a catalogue says of an image besides its tags, from any table of labels."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.cells import ITEM, NESTED, Cells, cell_text
from cmlmi_spark.labels.columns import TAG_NAMES, columns_named, name_key
from cmlmi_spark.labels.image_names import possible_folders
from cmlmi_spark.labels.matching import match_names
from cmlmi_spark.labels.products import agreed, with_products
from cmlmi_spark.labels.reading import (
    SPREADSHEET_ERROR,
    about_images,
    cells_by_image,
    check_kinds,
    within_memory,
)
from cmlmi_spark.labels.table import EDGES
from cmlmi_spark.numerics.arrow_columns import first_few, true_at, whole
from cmlmi_spark.progress import log
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.records import ID
from cmlmi_spark.workspace.sql import Database

OF_LABELS = ("split", "rejected", "complete")
BETWEEN_ITEMS = "; "
NEARLY_ALL = 0.97


def read_records(source: str, settings: LabelSettings, table: pa.Table | None = None) -> pa.Table:
    """A file, or else a Spark `table`'s rows: the images as they were written, and then `id` and
    the other columns that it has, as text. The first has no name.
    """
    if table is None and not Folder.at(source).exists():
        raise InputError(f"There is no file of records {source}: check its name.")
    with within_memory(source):
        try:
            return _read(source, settings, table)
        except InputError:
            # The options that find the images of a label file need not suit this one.
            if settings.image_column or settings.folder_column or settings.sheet:
                with suppress(InputError):
                    return _read(source, LabelSettings(tags_column=settings.tags_column), table)
            raise


def _read(source: str, settings: LabelSettings, table: pa.Table | None) -> pa.Table:
    cells, image = cells_by_image(source, settings, table)
    cells = about_images(with_products(cells, image), image, settings)
    keys = list(map(name_key, cells.names))
    check_kinds(cells, [image, *(at for at, key in enumerate(keys) if key == ID)])
    tags = columns_named(cells.names, settings.tags_column, TAG_NAMES)
    unused = (*OF_LABELS, *(("word", *EDGES) if set(EDGES) <= set(keys) else ()), "")
    kept = [at for at, key in enumerate(keys) if at not in (image, *tags) and key not in unused]
    columns: dict[str, pa.Array] = {}
    for at in kept:  # An archive's export repeats a field's column for each of its values.
        name = ID if keys[at] == ID else cells.names[keys.index(keys[at])].strip()
        earlier = columns.get(name)
        text = _as_shown(cells, at)
        columns[name] = text if earlier is None else _joined(earlier, text)
    if not columns:
        raise InputError(
            f"{source} has no column besides its images and their labels. Records need one, "
            "such as `title` or `id`."
        )
    found = f"images from {cells.names[image]!r}; records from {first_few(list(columns), 8)}"
    log.info("Read %s: %s; %s", source, cells.form, found)
    rows = pa.table([cells.columns[image], *columns.values()], ["", *columns])
    return rows.replace_schema_metadata(possible_folders(cells, image, kept))


def _as_shown(cells: Cells, column: int) -> pa.Array:
    is_unread = cells.holding(column, f"{NESTED}|{SPREADSHEET_ERROR}")
    if is_unread.any():
        log.warning("%s", cells.error(is_unread, column, "is no text, and counts as empty."))
    elif not cells.holding(column, ITEM).any():
        return cells.columns[column]
    text = pc.utf8_trim(pc.if_else(is_unread, "", cells.columns[column]), ITEM)
    return pc.replace_substring_regex(text, f"{ITEM}+", BETWEEN_ITEMS)


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    between = pc.if_else(pc.or_(pc.equal(first, ""), pc.equal(second, "")), "", BETWEEN_ITEMS)
    return pc.binary_join_element_wise(first, second, between)


def match_records(
    db: Database, records: pa.Table, files: str, root: Folder | None
) -> tuple[pa.Table, pa.Array]:
    """A row for each image, under its name in the relation `files`, and with null in empty cells.

    Also the names that match nothing there, whose rows keep them.
    """
    rows, names, found = match_names(db, whole(records[0]), files, root, records.schema.metadata)
    missing = names.filter(found.is_null()).unique()
    images = pc.coalesce(found, names).dictionary_encode()
    owners = images.indices.to_numpy()
    columns = [images.dictionary]
    del names, found  # There may be many millions.
    for name, column in zip(records.column_names[1:], records.columns[1:], strict=True):
        if len(images.dictionary) < len(rows) or len(records) < len(rows):
            column, is_disputed = agreed(whole(column).take(rows), owners, len(images.dictionary))
            if len(disputed := pc.filter(images.dictionary, is_disputed)):
                log.warning(
                    "%d images have several rows that differ under %r (%s), and keep the first.",
                    *(len(disputed), name, first_few(disputed)),
                )
        is_empty = true_at(pc.equal(column, ""))
        columns.append(pc.if_else(is_empty, None, column) if is_empty.any() else column)
    return pa.table(columns, records.column_names), missing


def text_columns_among(
    columns: Sequence[str], wanted: Sequence[str], settings: LabelSettings
) -> tuple[str, ...]:
    """As the records spell them. `title` also takes `Title 2` and `title[en]`."""
    found: list[str] = []
    for name in wanted:
        is_field = name_key(name) in map(name_key, (*settings.fields, *settings.known_fields))
        if is_field or columns_named([name], settings.tags_column, TAG_NAMES):
            raise InputError(
                f"--text-column {name!r} names what is to be learned. A model that read it would "
                "look perfect, and fail on every image that nobody has tagged: leave it out."
            )
        if not (own := columns_named(columns, [name], TAG_NAMES)):
            raise InputError(
                f"The records have no column {name!r}: give --text-column one of "
                f"{first_few(columns, 30)}."
                if columns
                else f"There are no records with a column {name!r}: give --records FILE."
            )
        found += (columns[it] for it in own)
    return tuple(dict.fromkeys(found))


def text_given(record: Mapping[str, Any], columns: Sequence[str]) -> str:
    """The text of a record that a program passed, with its cells read as a file's are."""
    if not isinstance(record, Mapping):
        raise InputError("A record gives each column's value, as {'title': 'A heron'} does.")
    cells = {name_key(str(name)): cell_text(value).strip() for name, value in record.items()}
    if columns and cells and cells.keys().isdisjoint(map(name_key, columns)):
        _warn_once(f"The model reads {first_few(columns)}, and a record has none of those.")
    items = (cells.get(name_key(it), "").replace(NESTED, "").split(ITEM) for it in columns)
    return "\n".join(filter(None, (BETWEEN_ITEMS.join(filter(None, it)) for it in items)))


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def repeats_tags(texts: Sequence[str], tags: Sequence[Sequence[str]]) -> bool:
    """Whether texts are made of their images' tags, or list them all, as no title does."""
    pairs = [(_words(text), _words(" ".join(own))) for text, own in zip(texts, tags, strict=True)]
    pairs = [(text, own) for text, own in pairs if text and own]
    shares = np.array([(text <= own, own <= text) for text, own in pairs]).reshape(-1, 2)
    return bool(pairs) and bool(shares.mean(axis=0).max() >= NEARLY_ALL)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", word_key(text)))
