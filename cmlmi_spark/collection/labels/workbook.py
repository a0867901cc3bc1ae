"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any, BinaryIO
from zipfile import BadZipFile

from cmlmi_spark.collection.labels.arrays import first_few
from cmlmi_spark.collection.labels.cells import Cells, cell_text, gather
from cmlmi_spark.collection.labels.header import ROWS_SEARCHED, header_merit, no_header
from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.labels import LabelSettings


def read_workbook(file: BinaryIO, source: str, settings: LabelSettings) -> Cells:
    import openpyxl  # Slow to import, and seldom needed.

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it cannot keep.
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, number, names = _find_header(book, source, settings)
            # One column more, without a name, catches whatever is to the right of the header.
            rows = (
                (row_number, _fit(row, len(names)))
                for row_number, row in islice(enumerate(_rows(sheet), start=1), number, None)
            )
            columns, numbers = gather(rows, len(names) + 1)
        except (BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
            raise InputError(
                f"{source} is damaged, or not an Excel workbook. Save it as .xlsx or as CSV."
            ) from error
    form = f"sheet {sheet.title!r}, header in row {number}"
    return Cells(source, form, [*names, ""], columns, numbers, "row")


def _find_header(book: Any, source: str, settings: LabelSettings) -> tuple[Any, int, list[str]]:
    sheets = [
        sheet
        for sheet in book.worksheets
        if sheet.title == settings.sheet or (not settings.sheet and sheet.sheet_state == "visible")
    ]
    if not sheets:
        raise InputError(
            f"{source} has no sheet {settings.sheet!r}. "
            f"Set `sheet` to one of {first_few(book.sheetnames, 8)}."
        )
    tops = {sheet: list(islice(_rows(sheet), ROWS_SEARCHED)) for sheet in sheets}
    candidates = [
        (merit, sheet, number, row)
        for sheet, top in tops.items()
        for number, row in enumerate(top, start=1)
        if (merit := header_merit(row, settings))
    ]
    if not candidates:
        raise no_header(source, (row for top in tops.values() for row in top), settings)
    best, sheet, number, row = max(candidates, key=lambda candidate: candidate[0])
    rivals = {other.title for merit, other, _, _ in candidates if merit == best}
    if len(rivals) > 1:
        raise InputError(
            f"{source} has labels on several sheets ({first_few(sorted(rivals))}). Put them on "
            "one, or choose with `sheet` under [labels] in a --config file."
        )
    return sheet, number, [name.strip() for name in row]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    return ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())


def _as_shown(cell: Any) -> str:
    value = cell.value
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return cell_text(value)


def _fit(row: list[str], width: int) -> list[str]:
    return [*row[:width], *[""] * (width - len(row)), "".join(row[width:])]
