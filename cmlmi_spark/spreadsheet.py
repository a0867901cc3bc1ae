"""CSV that a spreadsheet opens as text."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, TextIO

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Text that already looks guarded gets one more apostrophe, so that it too reads back as it was.
NEEDS_GUARD = re.compile(f"'*[{re.escape(''.join(FORMULA_STARTS))}]")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    # The writer quotes a carriage return only if its own lines end with one.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(f"{line[:-2]}\n")))
    writer.writerow(map(_never_a_formula, header))
    writer.writerows([_never_a_formula(value) for value in row] for row in rows)


def list_cell(words: Sequence[str], separator: str = ";") -> str:
    """As a label file would have them, so that they read back the same."""
    holds_separator = not set(";|,").isdisjoint("".join(words))
    return json.dumps(words, ensure_ascii=False) if holds_separator else separator.join(words)


def _never_a_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and NEEDS_GUARD.match(value) else value
