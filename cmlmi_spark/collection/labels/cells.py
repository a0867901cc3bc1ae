"""A label file as columns of text, whatever its format, before they are given a meaning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from cmlmi_spark.collection.labels.arrays import Bools, whole
from cmlmi_spark.errors import InputError

ITEM = "\x01"
"""Comes before each item of a cell that the format itself holds as a list."""
NESTED = "\x02"
"""Stands for a value that is neither text, a number nor a list of those."""

# Small batches are faster: their rows are gone before the garbage collector has to trace them.
CELLS_PER_BATCH = 2_000


@dataclass(frozen=True)
class Cells:
    source: str
    form: str
    """The format, as users are told it."""
    names: list[str]
    columns: list[pa.Array]
    """Strings; an empty cell is the empty string."""
    numbers: pa.Array
    """Each row's place in the file."""
    unit: str = "line"

    def error(self, is_wrong: Bools, column: int, problem: str) -> InputError:
        """Names the first wrong cell of a column."""
        row = int(is_wrong.argmax())
        value = self.columns[column][row].as_py()
        shown = "a nested value" if NESTED in value else repr(value.replace(ITEM, " ").strip())
        return InputError(
            f"{self.source}, {self.unit} {self.numbers[row]}: "
            f"{shown} in the column {self.names[column]!r} {problem}"
        )


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return ITEM + ITEM.join(map(cell_text, value)) if value else ""
    if isinstance(value, dict):
        return NESTED
    if value is None or value != value:  # pandas writes NaN for what is missing.
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def gather(
    rows: Iterable[tuple[int, Sequence[str]]], width: int
) -> tuple[list[pa.Array], pa.Array]:
    """The columns and the numbers of numbered rows, which all have `width` cells."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    numbers: list[int] = []
    rows = iter(rows)
    while batch := list(islice(rows, max(CELLS_PER_BATCH // width, 100))):
        numbers += (number for number, _ in batch)
        columns = zip(*(row for _, row in batch), strict=True)
        for column, cells in zip(chunks, columns, strict=True):
            column.append(pa.array(cells, pa.string()))
    columns_of_text = [whole(pa.chunked_array(column, pa.string())) for column in chunks]
    return columns_of_text, pa.array(numbers, pa.int64())
