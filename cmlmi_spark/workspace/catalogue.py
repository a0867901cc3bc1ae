"""The table of the collection's files, sorted by `image`."""

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import read_table, write_table
from cmlmi_spark.workspace.versions import unique_name

CATALOGUE = pa.schema(
    [
        ("image", pa.string()),
        ("size", pa.int64()),
        # Null when the file could not be opened, so that every run tries it again.
        ("modified_ns", pa.int64()),
        ("etag", pa.string()),
        # A digest of the file's bytes; null when the file was skipped.
        ("content", pa.string()),
        ("skipped", pa.string()),
    ]
)


def read_catalogue(folder: Folder, name: str | None, columns: list[str] | None = None) -> pa.Table:
    if name is None:
        return CATALOGUE.empty_table().select(columns or CATALOGUE.names)
    return read_table(folder, name, columns)


def write_catalogue(folder: Folder, catalogue: pa.Table) -> str:
    name = f"catalogues/{unique_name()}.parquet"
    return write_table(folder, name, catalogue, use_dictionary=["skipped"])


def readable(catalogue: pa.Table) -> pa.Table:
    return catalogue.filter(pc.is_valid(catalogue["content"]))


def look_up(table: pa.Table, key: str, values: pa.ChunkedArray) -> pa.Table:
    """For each value, the first row of `table` with that `key`, or a row of nulls."""
    return table.take(pc.index_in(values, table[key]))


def count_changes(before: pa.Table, after: pa.Table) -> dict[str, int]:
    """A renamed file counts as added and as removed too; one that went bad, as removed."""
    skipped = after["content"].null_count
    before, after = readable(before), readable(after)
    content_before = look_up(before.select(["image", "content"]), "image", after["image"])[
        "content"
    ]
    added = after.filter(pc.is_null(content_before))
    removed = before.filter(pc.invert(pc.is_in(before["image"], after["image"])))
    unchanged = _count(pc.equal(content_before, after["content"]))
    return {
        "images": after.num_rows,
        "added": added.num_rows,
        "changed": after.num_rows - added.num_rows - unchanged,
        "removed": removed.num_rows,
        "renamed": min(
            _count(pc.is_in(added["content"], removed["content"])),
            _count(pc.is_in(removed["content"], added["content"])),
        ),
        "unchanged": unchanged,
        "skipped": skipped,
    }


def _count(mask: pa.ChunkedArray) -> int:
    return pc.sum(mask, min_count=0).as_py()
