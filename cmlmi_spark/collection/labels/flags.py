"""Cells that say yes or no, and the files that have a column of them for each word."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.labels.arrays import first_few, map_distinct, pack, true_at
from cmlmi_spark.collection.labels.cells import Cells
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log

WORDS_FOR_FLAGS = {
    **dict.fromkeys(["true", "yes", "y", "x", "✓"], True),
    **dict.fromkeys(["false", "no", "n", "-"], False),
}
NUMBERS_FOR_FLAGS = {1.0: True, 0.0: False, -1.0: False}


def read_flags(cells: Cells, column: int) -> pa.Array:
    """True, false, or null for an empty cell."""
    flags = map_distinct(cells.columns[column], _flag, pa.bool_())
    is_wrong = true_at(flags.is_null()) & true_at(pc.not_equal(cells.columns[column], ""))
    if is_wrong.any():
        raise cells.error(is_wrong, column, "is neither yes nor no. Write 1 or 0, or yes or no.")
    return flags


def holds_only_flags(column: pa.Array) -> bool:
    values = column.unique()
    filled = values.filter(pc.not_equal(values, ""))
    return len(filled) > 0 and all(_flag(value.as_py()) is not None for value in filled)


def tags_from_flags(cells: Cells, columns: list[int]) -> tuple[pa.Array, int]:
    """Each row's tags, and the number of columns that are words."""
    words = [column for column in columns if _is_word_column(cells.columns[column])]
    others = [cells.names[column] for column in columns if column not in words]
    filled = [column for column in words if holds_only_flags(cells.columns[column])]
    # One column of flags among other things is more likely "approved" than a vocabulary.
    if len(words) <= bool(others) or (others and not filled):
        raise InputError(
            f"{cells.source} has no column named tags, labels or keywords, and no 0/1 column for "
            f"each word; it has {first_few(cells.names, 8)}. Name one with --tags-column."
        )
    if others:
        log.warning(
            "%s: columns that do not hold 0 or 1 are ignored: %s. "
            "If one holds the tags, name it with --tags-column.",
            *(cells.source, first_few(others)),
        )
    rows = [np.flatnonzero(true_at(read_flags(cells, column))) for column in words]
    tags = pa.array(cells.names).take(np.repeat(words, [len(tagged) for tagged in rows]))
    return pack(np.concatenate(rows), tags, len(cells.numbers)), len(words)


def _flag(value: str) -> bool | None:
    try:
        return NUMBERS_FOR_FLAGS.get(float(value.replace(",", ".")))
    except ValueError:
        return WORDS_FOR_FLAGS.get(value.lower())


def _is_word_column(column: pa.Array) -> bool:
    """Mostly flags will do, so that a slip is reported and does not lose the word."""
    counts = [(item["values"], item["counts"]) for item in column.value_counts().to_pylist()]
    return sum(-n if _flag(value) is None else n for value, n in counts if value) >= 0
