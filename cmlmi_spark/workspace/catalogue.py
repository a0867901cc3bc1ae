"""The table of the collection's files, sorted by `image`."""

import pyarrow as pa
import pyarrow.parquet as pq

from cmlmi_spark.storage import Folder

CATALOGUE = pa.schema(
    [
        ("image", pa.string()),
        ("size", pa.int64()),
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
    with folder.open(name) as file:
        return pq.ParquetFile(file).read(columns)
