"""A label file as columns of text, whatever its format."""

import ast
import csv
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.opening import (
    MAX_CELL_CHARACTERS,
    MAX_COLUMN_BYTES,
    check_nesting,
    too_long,
)
from cmlmi_spark.numerics.arrow_columns import Bools, true_at, whole

ITEM = "\x01"
"""Comes before each item of a cell that the format itself holds as a list."""
NESTED = "\x02"
"""Stands for a value that is neither text, a number nor a list of those."""

# Small batches are faster: their rows are gone before the garbage collector has to trace them.
CELLS_PER_BATCH = 2_000
CHARACTERS_SHOWN = 200

# Lists and objects that a program printed into a cell.
PRINTED = r"""(?s)^(\[\s*\]$|\{\s*\}$|[\[\s]*\{\s*['"]|[\[(][\[\s]*['"].*[\])]$|\[\s*\[\s*\[)"""
BRACKETED = r"(?s)^(\[.*\]|\{.*\}|)$"
QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
QUOTED_ITEMS = re.compile(rf"[\[({{](?:{QUOTED}|None|nan|[,\s])*+[\])}}]")
STRUCTURE = re.compile(r"""[\[\]{}]|['"]\s*:""")
# Where Label Studio keeps a region's words: `choices`, `rectanglelabels`, `polygonlabels`...
REGION_WORDS = re.compile(r"choices|[a-z]*labels")

Part = tuple[pa.Array, dict[str, pa.Array]]
"""Some rows' places in the file, and their columns by name."""


class NoAnswersError(InputError):
    """The file asks questions, and none is answered."""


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

    @classmethod
    def within_limits(
        cls,
        source: str,
        form: str,
        names: list[str],
        columns: list[pa.ChunkedArray],
        numbers: pa.Array,
        unit: str = "line",
    ) -> "Cells":
        for name, column in zip(names, columns, strict=True):
            if len(name) > MAX_CELL_CHARACTERS:
                raise too_long(f"{source}, header")
            if (is_long := true_at(pc.greater(pc.utf8_length(column), MAX_CELL_CHARACTERS))).any():
                raise too_long(f"{source}, {unit} {numbers[is_long.argmax()]}, column {name!r}")
            if column.nbytes > MAX_COLUMN_BYTES:
                raise InputError(
                    f"{source}: the column {name!r} is over the limit of "
                    f"{MAX_COLUMN_BYTES / 1e9:g} GB of text. Shorten it, or leave it out."
                )
        return cls(source, form, names, list(map(whole, columns)), numbers, unit)

    @classmethod
    def of_parts(cls, source: str, form: str, parts: Sequence[Part], unit: str) -> "Cells":
        """JSON leaves out what is null, so a column that a part lacks is empty there."""
        names = list(dict.fromkeys(name for _, own in parts for name in own))
        columns = [
            pa.chunked_array([own.get(name) or pa.repeat("", len(rows)) for rows, own in parts])
            for name in names
        ]
        numbers = pa.concat_arrays([rows for rows, _ in parts] or [pa.nulls(0)])
        return cls.within_limits(source, form, names, columns, numbers, unit)

    def filled(self, column: int) -> Bools:
        return true_at(pc.not_equal(self.columns[column], ""))

    def only(self, is_kept: Bools) -> "Cells":
        if is_kept.all():
            return self
        columns = [pc.filter(column, is_kept) for column in self.columns]
        return replace(self, columns=columns, numbers=pc.filter(self.numbers, is_kept))

    def with_column(self, column: int, text: pa.Array) -> "Cells":
        return replace(self, columns=[*self.columns[:column], text, *self.columns[column + 1 :]])

    def holding(self, column: int, pattern: str) -> Bools:
        return true_at(pc.match_substring_regex(self.columns[column], pattern))

    def error(self, is_wrong: Bools, column: int, problem: str) -> InputError:
        """Names the first wrong cell of a column."""
        row = int(is_wrong.argmax())
        value = self.columns[column][row].as_py()
        text = value.replace(ITEM, " ").strip()
        shown = "a nested value" if NESTED in value else repr(text[:CHARACTERS_SHOWN])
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
        words = [it for key, it in value.items() if REGION_WORDS.fullmatch(key)]
        return cell_text(words) if len(words) == 1 and isinstance(words[0], list) else NESTED
    if value is None or value != value:  # pandas writes NaN for what is missing.
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def gather(
    rows: Iterable[tuple[int, Sequence[str]]], width: int
) -> tuple[list[pa.ChunkedArray], pa.Array]:
    """The columns and the numbers of numbered rows, which all have `width` cells."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    numbers: list[int] = []
    rows = iter(rows)
    while batch := list(islice(rows, max(CELLS_PER_BATCH // width, 100))):
        numbers += (number for number, _ in batch)
        columns = zip(*(row for _, row in batch), strict=True)
        for column, cells in zip(chunks, columns, strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(it, pa.string()) for it in chunks], pa.array(numbers, pa.int64())


def as_strings(texts: list[str]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # JSON can spell half a character, which a table cannot hold.
        return pa.array([text.encode("utf-8", "backslashreplace") for text in texts], pa.string())


def read_printed_lists(cells: Cells, column: int) -> Cells:
    """Make lists of what JSON, pandas, Spark or PostgreSQL printed into a column's cells."""
    text = cells.columns[column]
    is_printed = cells.holding(column, PRINTED)
    # With no quotation marks, `[tiger]` is a list only among its like; alone it may be a word.
    if cells.holding(column, BRACKETED).all() and cells.holding(column, ",").any():
        is_printed = cells.filled(column)
    if not is_printed.any():
        return cells
    lists = []
    numbers = pc.filter(cells.numbers, is_printed).to_pylist()
    for number, cell in zip(numbers, pc.filter(text, is_printed).to_pylist(), strict=True):
        check_nesting(cell, f"{cells.source}, {cells.unit} {number}")
        lists.append(_printed_list(cell))
    return cells.with_column(column, pc.replace_with_mask(text, is_printed, as_strings(lists)))


def _printed_list(cell: str) -> str:
    with suppress(ValueError):
        return cell_text(json.loads(cell) or None)
    if QUOTED_ITEMS.fullmatch(cell):  # NumPy prints an array without the commas.
        with suppress(SyntaxError, ValueError):
            items = re.findall(QUOTED, cell)
            return cell_text([ast.literal_eval(it) if "\\" in it else it[1:-1] for it in items])
    elif cell[-1] in "]}" and not STRUCTURE.search(cell[1:-1]):
        with suppress(csv.Error):
            return cell_text(next(csv.reader([cell[1:-1]], skipinitialspace=True)))
    return cell if cell.startswith("(") else NESTED
