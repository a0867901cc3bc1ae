"""Parquet, as one file or as the folder of parts that Spark writes."""

from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cmlmi_spark.collection.labels.arrays import pack, unpack, whole
from cmlmi_spark.collection.labels.cells import ITEM, NESTED, Cells
from cmlmi_spark.errors import InputError
from cmlmi_spark.storage import Folder


def read_parquet(place: BinaryIO | Folder, source: str) -> Cells:
    try:
        if isinstance(place, Folder):
            table = pq.read_table(place.path(), filesystem=place.filesystem)
        else:
            table = pq.ParquetFile(place).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is not valid Parquet ({error}). Write it again.") from error
    columns = [_as_text(whole(column)) for column in table.columns]
    numbers = pa.array(np.arange(1, len(table) + 1))
    return Cells(source, "Parquet", table.column_names, columns, numbers, "row")


def _as_text(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        rows, items = unpack(column)
        marked = pc.binary_join_element_wise(ITEM, _as_text(items), "")
        return pc.binary_join(pack(rows, marked, len(column)), "")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.repeat(NESTED, len(column))
