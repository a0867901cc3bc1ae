"""What differs between two versions' indexes."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.index.reader import Index
from cmlmi_spark.workspace.catalogue import look_up
from cmlmi_spark.workspace.tables import read_table

COLUMNS = ["image", "id", "content", "tags", "rejected"]
BETWEEN_WORDS = "\n"  # Reading labels turns every kind of space into a plain one.


class Changes(NamedTuple):
    changed: pa.Table
    """`image` and `id` of what is new, or has other bytes, id or tags; with a new model, of all."""
    removed: pa.Table
    """`image` and `id` of what has left the index."""


def changes_between(older: Index, newer: Index) -> Changes:
    before, after = _files(older), _files(newer)
    removed = before.filter(pc.invert(pc.is_in(before["image"], after["image"])))
    old, new = older.manifest, newer.manifest
    if (old.model, old.top_words) == (new.model, new.top_words):
        earlier = look_up(before, "image", after["image"])
        differs = pc.is_null(earlier["image"])
        for name in COLUMNS[1:]:
            differs = pc.or_(differs, pc.not_equal(_text(earlier[name]), _text(after[name])))
        after = after.filter(differs)
    return Changes(*(it.select(["image", "id"]).sort_by("image") for it in (after, removed)))


def _files(index: Index) -> pa.Table:
    return read_table(index.workspace.folder, index.manifest.files, COLUMNS)


def _text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column, BETWEEN_WORDS)
    return column.fill_null("")
