"""Cells that say yes or no, and the files that have a column of them for each word."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.labels.arrays import first_few, map_distinct, pack, true_at
from cmlmi_spark.collection.labels.cells import Cells
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log

FLAGS = {
    **dict.fromkeys(["1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "y", "x", "✓"], True),
    **dict.fromkeys(["0", "0.0", "0.00", "0,0", "0,00", "false", "no", "n", "-1", "-"], False),
}


def read_flags(cells: Cells, column: int) -> pa.Array:
    """True, false, or null for an empty cell."""
    flags = _as_flags(cells.columns[column])
    is_wrong = true_at(flags.is_null()) & true_at(pc.not_equal(cells.columns[column], ""))
    if is_wrong.any():
        raise cells.error(is_wrong, column, "is neither yes nor no. Write 1 or 0, or yes or no.")
    return flags


def holds_only_flags(column: pa.Array) -> bool:
    values = {value.lower() for value in column.unique().to_pylist()} - {""}
    return bool(values) and values <= FLAGS.keys()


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


def _as_flags(column: pa.Array) -> pa.Array:
    return map_distinct(column, lambda value: FLAGS.get(value.lower()), pa.bool_())


def _is_word_column(column: pa.Array) -> bool:
    """Mostly flags will do, so that a slip is reported and does not lose the word."""
    counts = [(item["values"], item["counts"]) for item in column.value_counts().to_pylist()]
    return sum(n if value.lower() in FLAGS else -n for value, n in counts if value) >= 0
