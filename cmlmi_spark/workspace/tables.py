"""Whole Parquet files, read and written without importing pandas."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cmlmi_spark.storage import Folder


def read_table(folder: Folder, name: str, columns: list[str] | None = None) -> pa.Table:
    with folder.open(name) as file:
        return pq.ParquetFile(file).read(columns)


def write_table(folder: Folder, name: str, table: pa.Table, **options: Any) -> str:
    with folder.writing(name) as file:
        pq.write_table(table, file, **{"compression": "zstd", **options})
    return name
