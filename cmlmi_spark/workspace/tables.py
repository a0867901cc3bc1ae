"""Parquet files with checksums, read and written without importing pandas."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.formats import holder_of

FILES_AT_ONCE = 16
"""How many small reads overlap. In an object store, each is mostly waiting."""
PIECE_ROWS = 65_536

Where = dict[str, Sequence[Any]]
"""Columns, each with the texts or the numbers of which a row must have one."""


@contextmanager
def open_table(folder: Folder, name: str, **options: Any) -> Iterator[pq.ParquetFile]:
    """A file that cannot be read during the block is a DamagedFileError."""
    folder = holder_of(folder, name)
    with folder.parsing(name), folder.open(name) as file:
        yield pq.ParquetFile(file, page_checksum_verification=True, **options)


def tables_in(folder: Folder, place: str) -> list[str]:
    """In order, without hidden files."""
    names = (it.base_name for it in folder.entries(place) if it.extension == "parquet")
    return sorted(f"{place}/{it}" for it in names if not it.startswith("."))


def read_table(folder: Folder, name: str, columns: list[str] | None = None) -> pa.Table:
    with open_table(folder, name) as parquet:
        return parquet.read(columns)


def read_batches(folder: Folder, names: Sequence[str], schema: pa.Schema) -> Iterator[pa.Table]:
    """Files of any size, a piece at a time. A column that one lacks is null."""
    for name in names:
        with open_table(folder, name) as parquet:
            columns = [it for it in schema.names if it in parquet.schema_arrow.names]
            for groups in _pieces(parquet.metadata):
                yield in_schema(parquet.read_row_groups(groups, columns, False), schema)


def matching(parquet: pq.ParquetFile, where: Where, schema: pa.Schema) -> Iterator[pa.Table]:
    """It skips the row groups whose least and greatest values rule them out."""
    where = {name: sorted(values) for name, values in where.items()}
    names = parquet.schema.names

    def may_hold(group: int, name: str, values: Sequence[Any]) -> bool:
        if name not in names:
            return False
        known = parquet.metadata.row_group(group).column(names.index(name)).statistics
        if not known or not known.has_min_max:
            return True
        return any(it <= known.max for it in values[bisect_left(values, known.min) :][:1])

    for group in range(parquet.num_row_groups):
        if all(may_hold(group, *it) for it in where.items()) and (
            not where or len(only(parquet.read_row_group(group, list(where)), where))
        ):
            rows = parquet.read_row_group(group, list({*schema.names, *where}))
            yield in_schema(only(rows, where), schema)


def only(rows: pa.Table, where: Where) -> pa.Table:
    for name, values in where.items():
        is_number = pa.types.is_integer(rows[name].type)
        wanted = as_arrow(np.array(values, np.int64)) if is_number else strings(values)
        rows = rows.filter(pc.is_in(rows[name], wanted))
    return rows


def _pieces(metadata: pq.FileMetaData) -> Iterator[list[int]]:
    """Runs of row groups, so that small ones are not fetched one by one."""
    groups, n_rows = [], 0
    for group in range(metadata.num_row_groups):
        groups.append(group)
        n_rows += metadata.row_group(group).num_rows
        if n_rows >= PIECE_ROWS or group == metadata.num_row_groups - 1:
            yield groups
            groups, n_rows = [], 0


def read_sound(
    folder: Folder, names: Sequence[str], columns: list[str] | None = None
) -> Iterator[tuple[str, pa.Table]]:
    """Many small files in order, without those that are damaged or have just been removed."""

    def read(name: str) -> pa.Table | None:
        with suppress(DamagedFileError):
            return read_table(folder, name, columns)
        return None

    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        for start in range(0, len(names), 16 * FILES_AT_ONCE):
            some = names[start : start + 16 * FILES_AT_ONCE]
            yield from (it for it in zip(some, pool.map(read, some), strict=True) if it[1])


def write_table(
    folder: Folder, name: str, table: pa.Table, only_if_absent: bool = False, **options: Any
) -> str:
    with folder.writing(name, only_if_absent) as file:
        pq.write_table(table, file, write_page_checksum=True, **{"compression": "zstd", **options})
    return name


def write_batches(
    folder: Folder, name: str, schema: pa.Schema, tables: Iterable[pa.Table], **options: Any
) -> int:
    """One file, with a row group for each table. Gives the number of rows."""
    n_rows, options = 0, {"compression": "zstd", "write_page_checksum": True, **options}
    with folder.writing(name) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))
            n_rows += len(table)
    return n_rows


def strings(texts: Collection[str]) -> pa.StringArray:
    """As `pa.array`, which imports pandas."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    return pa.StringArray.from_buffers(len(encoded), *buffers)


def no_rows(schema: pa.Schema) -> pa.Table:
    """As `Schema.empty_table`, which imports pandas."""
    return pa.Table.from_arrays([pa.nulls(0, it.type) for it in schema], schema=schema)


def joined(schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.Table:
    """One after another, even if there are none."""
    return pa.concat_tables([it for it in tables if len(it)] or [no_rows(schema)])


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With nulls in the columns that it lacks."""
    names = table.column_names
    columns = (
        table[it.name] if it.name in names else pa.nulls(len(table), it.type) for it in schema
    )
    return pa.Table.from_arrays(list(columns), schema=schema)


def as_arrow(numbers: np.ndarray) -> pa.Array:
    """As `pa.array`, which imports pandas."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def as_indices(rows: np.ndarray) -> pa.Array:
    """For `take`, which imports pandas when it is given NumPy's array."""
    return as_arrow(rows.astype(np.int64, copy=False))


def as_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers or flags that has no nulls. Arrow's own `to_numpy` imports pandas."""
    if pa.types.is_boolean(column.type):
        return as_numpy(column.cast(pa.uint8())).view(bool)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    arrays = [np.from_dlpack(chunk) for chunk in chunks if len(chunk)]
    return np.concatenate(arrays) if arrays else np.empty(0, np.uint8)
