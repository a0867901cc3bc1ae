"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

import pyarrow.compute as pc

from cmlmi_spark.collection.labels.cells import Cells, gather
from cmlmi_spark.collection.labels.header import (
    ROWS_SEARCHED,
    TAG_NAMES,
    columns_named,
    header_merit,
    name_key,
    no_header,
)
from cmlmi_spark.collection.spreadsheet import FORMULA_STARTS
from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.labels import LabelSettings

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
# The apostrophe that keeps a spreadsheet from taking a cell for a formula.
FORMULA_GUARD = f"^'([{re.escape(''.join(FORMULA_STARTS))}])"


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int
    delimiter: str


def read_delimited(text: TextIO, source: str, settings: LabelSettings) -> Cells:
    top = list(islice(text, ROWS_SEARCHED))
    header = _find_header(top, source, settings)
    lines = chain(top[header.line :], text)
    columns, numbers = gather(_rows(lines, header, source, settings), len(header.names))
    columns = [pc.replace_substring_regex(column, FORMULA_GUARD, r"\1") for column in columns]
    form = f"text with {DELIMITERS[header.delimiter]}, header on line {header.line}"
    return Cells(source, form, header.names, columns, numbers)


def _find_header(top: list[str], source: str, settings: LabelSettings) -> Header:
    """The header decides the delimiter: the rows may hold lists that use another."""
    readings = []
    for number, line in enumerate(top, start=1):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                readings.append(Header([cell.strip() for cell in cells], number, delimiter))
    merits = [(merit, row) for row in readings if (merit := header_merit(row.names, settings))]
    if not merits:
        first_delimited = next((row for row in readings if sum(map(bool, row.names)) > 1), None)
        shown = [first_delimited] if first_delimited else readings
        raise no_header(source, (row.names for row in shown), settings)
    return max(merits, key=lambda pair: pair[0])[1]


def _rows(
    lines: Iterator[str], header: Header, source: str, settings: LabelSettings
) -> Iterator[tuple[int, list[str]]]:
    width = len(header.names)
    takes_the_rest = _ends_with_open_list(header.names, settings)
    # Strict, or a quotation mark that is never closed would swallow the rest of the file.
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines),
        delimiter=header.delimiter,
        skipinitialspace=True,
        strict=True,
    )
    number = header.line + 1
    try:
        for row in reader:
            if len(row) < width:
                row += [""] * (width - len(row))
            elif len(row) > width:
                if takes_the_rest:
                    row[width - 1] = header.delimiter.join(filter(None, row[width - 1 :]))
                elif "".join(row[width:]).strip():
                    raise InputError(
                        f"{source}, line {number}: {len(row)} cells under a header of {width}. "
                        f"Put quotation marks round a cell that holds {header.delimiter!r}."
                    )
                del row[width:]
            yield number, row
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {number}: a quotation mark is not closed where its cell ends "
            f"({error}). Close it, and write a mark inside a quoted cell twice."
        ) from error


def _ends_with_open_list(names: list[str], settings: LabelSettings) -> bool:
    """Whether spare cells can only be more tags, as in `a.jpg,tiger,water` under `image,tags`."""
    tags_last = columns_named(names, settings.tags_column, TAG_NAMES) == [len(names) - 1]
    return tags_last and sum(name_key(name) != "split" for name in names) == 2
