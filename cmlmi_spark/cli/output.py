"""Results on standard output, where users' text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from cmlmi_spark.collection.spreadsheet import write_csv


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_csv(sys.stdout, header, rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns that are never cut short, whatever the terminal's width."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    # A file name may hold a line break, or an escape that the terminal would obey.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
