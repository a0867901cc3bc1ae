"""Reading a label file into cells: CSV, JSON, Excel, Parquet, XML, or a folder of them."""

import csv
import json
import os
import posixpath
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from typing import IO, Any, TextIO
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.boxes import coco_records, voc_records, without_outlines
from cmlmi_spark.labels.cells import ITEM, NESTED, Cells, as_strings, cell_text, gather
from cmlmi_spark.labels.class_numbers import is_numbered, numbered_cells
from cmlmi_spark.labels.columns import (
    ROWS_SEARCHED,
    TAG_NAMES,
    columns_named,
    empty_file,
    header_merit,
    image_columns,
    name_key,
    no_header,
)
from cmlmi_spark.labels.label_studio import is_task, task_records
from cmlmi_spark.labels.opening import (
    MAX_CELL_CHARACTERS,
    MAX_ROW_CHARACTERS,
    as_text,
    check_json,
    check_nesting,
    check_size,
    open_source,
    read_lines,
    row_sized_pieces,
    too_long,
)
from cmlmi_spark.numerics.arrow_columns import first_few, pack, unpack
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.spreadsheet import NEEDS_GUARD
from cmlmi_spark.storage import Folder

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
# The apostrophe that keeps a spreadsheet from taking a cell for a formula.
FORMULA_GUARD = f"^'({NEEDS_GUARD.pattern})"
# The csv module must skip the spaces before a quoted cell, and would skip those of " a.jpg" too.
KEPT_SPACE = "\x03"

RECORDS_PER_BATCH = 500
JSON_START = re.compile(rb'(\xef\xbb\xbf)?([\s\[]*\{\s*"|\s*(\[\s*){3})')
XML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|annotation[ >])")
UNREAD_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as plain .xlsx",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed. Unpack it first",
    rb"ORC[\0-\x1f]|Obj\x01|ARROW1": "ORC, Avro or Feather. Write it as Parquet or CSV",
}
PART_NAMES = re.compile(r"_SUCCESS|part-\d.*|.*\.parquet")
# A camera's `_DSC1.jpg` has its boxes in `_DSC1.xml`.
NOT_DATA = re.compile(r"(^|/)(\.|_(?![^/]*\.(?i:xml)$))")
NO_TIME = r" 00:00:00(\.0+)?Z?$|\.0+\b"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
OF_BAD_WORKBOOKS = BadZipFile, EOFError, KeyError, OSError, SyntaxError, ValueError, zlib.error
# Any XML tag but those of a cell's own runs of text.
MARKUP = re.compile(rb"<(?!/?(\w+:)?[rt][ >])")


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int
    delimiter: str


def read_cells(source: str, settings: LabelSettings) -> Cells:
    folder = Folder.at(source)
    if not _is_folder(folder):
        return _read_file(source, settings)
    parts = _file_sizes(folder)
    if not any(PART_NAMES.fullmatch(entry.base_name) for entry in folder.entries()):
        xml = {name: size for name, size in parts.items() if name.lower().endswith(".xml")}
        if not xml:
            raise InputError(
                f"Cannot read {source}: it is a folder, with neither Spark's parts nor Pascal "
                "VOC's XML files. Name a label file, or give 'folders' for the folders' names."
            )
        check_size(sum(xml.values()), source)
        files = {it: folder.child(it).location for it in sorted(xml)}
        return _read_voc(files, source, _image_sets(folder))
    if not parts:
        raise empty_file(source)
    check_size(sum(parts.values()), source)
    if any(name.endswith(".parquet") for name in parts):
        return _read_parquet(folder, source)
    return _read_parts(folder, sorted(parts), source, settings)


def _read_file(source: str, settings: LabelSettings) -> Cells:
    """The content decides the format, since names mislead."""
    with open_source(source) as file:
        start = file.read(4096)
        file.seek(0)
        if start.startswith(b"PAR1"):
            return _read_parquet(file, source)
        if start.startswith(b"PK\x03\x04"):
            return _read_workbook(file, source, settings)
        if XML_START.match(start):
            return _read_voc({posixpath.basename(source): source}, source, {})
        for signature, problem in UNREAD_FORMATS.items():
            if re.match(signature, start):
                raise InputError(f"{source} is {problem}.")
        if JSON_START.match(start) or source.lower().endswith((".json", ".jsonl", ".ndjson")):
            return _read_json(as_text(file), source, settings)
        with _csv_cell_limit():
            return _read_delimited(as_text(file, newline=""), source, settings)


def _is_folder(folder: Folder) -> bool:
    if folder.is_local:
        return os.path.isdir(folder.location)
    return folder.info().type == fs.FileType.Directory


def _file_sizes(folder: Folder) -> dict[str, int]:
    """By name, without the empty files, the checksums and Spark's other notes to itself."""
    files = (entry for entry in folder.entries(recursive=True) if entry.is_file and entry.size)
    sizes = {entry.path.removeprefix(f"{folder.path()}/"): entry.size for entry in files}
    return {name: size for name, size in sizes.items() if not NOT_DATA.search(name)}


def _read_voc(files: dict[str, str], source: str, sets: dict[str, str]) -> Cells:
    return _cells_of_records(voc_records(files, sets, source), source, "Pascal VOC", "file")


def _image_sets(folder: Folder) -> dict[str, str]:
    """The places of Pascal VOC's lists of images, by name. They lie beside `Annotations`."""
    sets = Folder(folder.location.removesuffix("/Annotations")).child("ImageSets/Main")
    names = sorted(_file_sizes(sets)) if _is_folder(sets) else []
    return {it: sets.child(it).location for it in names if it.endswith(".txt")}


def _read_parts(folder: Folder, names: list[str], source: str, settings: LabelSettings) -> Cells:
    """A subfolder named `split=test` stands for a column, as it does in Spark."""
    parts = []
    for name in names:
        part = _read_file(folder.child(name).location, settings)
        if len(set(part.names)) < len(part.names):
            raise InputError(f"{part.source} has two columns of one name. Remove one.")
        named = dict(zip(part.names, part.columns, strict=True))
        for key, value in re.findall(r"([^/=]+)=([^/]*)/", name):
            value = "" if value == NULL_PARTITION else unquote(value)
            named[key] = pa.repeat(value, len(part.numbers))
        places = pc.binary_join_element_wise(part.numbers.cast(pa.string()), name, " of ")
        parts.append((places, named))
    return Cells.of_parts(source, f"{len(parts)} parts of {part.form}", parts, part.unit)


@contextmanager
def _csv_cell_limit() -> Iterator[None]:
    """The csv module has one limit for the whole program."""
    before = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _read_delimited(file: TextIO, source: str, settings: LabelSettings) -> Cells:
    text = read_lines(file, source)
    top = list(islice(text, ROWS_SEARCHED))
    if is_numbered(top) and not any(
        header_merit(it.names, settings) for it in _possible_headers(top)
    ):
        if not settings.class_names:
            raise InputError(
                f"{source} has no header, and looks like images with class numbers. Give the "
                "list of the classes' names with --class-names, or add a header such as image,tags."
            )
        return numbered_cells(chain(top, text), source)
    header = _delimited_header(top, source, settings)
    lines = chain(top[header.line :], text)
    columns, numbers = gather(_delimited_rows(lines, header, source, settings), len(header.names))
    columns = [_unguarded(pc.replace_substring(it, KEPT_SPACE, " ")) for it in columns]
    form = f"text with {DELIMITERS[header.delimiter]}, header on line {header.line}"
    return Cells.within_limits(source, form, header.names, columns, numbers)


def _unguarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(column, FORMULA_GUARD, r"\1")


def _possible_headers(top: list[str]) -> list[Header]:
    readings = []
    for number, line in enumerate(top, start=1):
        for delimiter in DELIMITERS if len(line) <= MAX_CELL_CHARACTERS else ():
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                readings.append(Header([cell.strip() for cell in cells], number, delimiter))
    return readings


def _delimited_header(top: list[str], source: str, settings: LabelSettings) -> Header:
    """The header decides the delimiter: the rows may hold lists that use another."""
    readings = _possible_headers(top)
    merits = [(merit, row) for row in readings if (merit := header_merit(row.names, settings))]
    if not merits:
        if any(len(line) > MAX_CELL_CHARACTERS for line in top):
            raise too_long(source)
        first_delimited = next((row for row in readings if sum(map(bool, row.names)) > 1), None)
        shown = [first_delimited] if first_delimited else readings
        raise no_header(source, (row.names for row in shown), settings)
    return max(merits, key=lambda pair: pair[0])[1]


def _delimited_rows(
    lines: Iterator[str], header: Header, source: str, settings: LabelSettings
) -> Iterator[tuple[int, list[str]]]:
    width = len(header.names)
    takes_the_rest = _ends_with_open_list(header.names, settings)
    spaced, kept = f"{header.delimiter} ", header.delimiter + KEPT_SPACE
    first_space = re.compile(rf'(?<![^{header.delimiter}]) (?! *")')

    def prepared(line: str) -> str:
        line = line.rstrip(" \r\n") + ("\r" if line[-1] == "\r" else "\n")
        if ' "' in line or line[0] == " ":
            return first_space.sub(KEPT_SPACE, line)
        return line.replace(spaced, kept)  # The same, and faster.

    # Strict, or a quotation mark that is never closed would swallow the rest of the file.
    reader = csv.reader(
        map(prepared, lines), delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    number = header.line + 1
    try:
        for row in reader:
            if len(row) < width:
                row += [""] * (width - len(row))
            elif len(row) > width:
                if takes_the_rest:
                    row[width - 1] = header.delimiter.join(filter(None, row[width - 1 :]))
                elif "".join(row[width:]).replace(KEPT_SPACE, "").strip():
                    raise InputError(
                        f"{source}, line {number}: {len(row)} cells under a header of {width}. "
                        f"Put quotation marks round a cell that holds {header.delimiter!r}."
                    )
                del row[width:]
            yield number, row
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            remedy = "Shorten it, or close its quotation mark if that is missing."
            raise too_long(f"{source}, line {number}", remedy) from error
        raise InputError(
            f"{source}, line {number}: a quotation mark is not closed where its cell ends "
            f"({error}). Close it, and write a mark inside a quoted cell twice."
        ) from error


def _ends_with_open_list(names: list[str], settings: LabelSettings) -> bool:
    """Whether spare cells can only be more tags, as in `a.jpg,tiger,water` under `image,tags`."""
    tags_last = columns_named(names, settings.tags_column, TAG_NAMES) == [len(names) - 1]
    return tags_last and sum(name_key(name) != "split" for name in names) == 2


def _read_json(text: TextIO, source: str, settings: LabelSettings) -> Cells:
    lines = iter(lambda: text.readline(MAX_ROW_CHARACTERS), "")
    first, second = islice(chain(filter(str.strip, lines), ["", ""]), 2)
    text.seek(0)
    if not first:
        raise empty_file(source)
    if first.endswith("\n") and first.strip().endswith("}") and second:
        return _cells_of_records(_json_lines(text, source), source, "JSON Lines", "line")
    check_json(row_sized_pieces(text.buffer), source)
    text.seek(0)
    document = _parse_json(text.read(), source)
    records = document if isinstance(document, list) else [document]
    if any(map(is_task, records[:1])):
        return _cells_of_records(task_records(records, source), source, "Label Studio", "task")
    if isinstance(document, dict) and document.keys() & {"annotations", "categories"}:
        return _cells_of_records(coco_records(document, source), source, "COCO", "image")
    cells = _cells_of_records(enumerate(records, start=1), source, "JSON", "item")
    if records and all(
        cells.holding(it, NESTED).any() for it in image_columns(cells.names, settings)
    ):
        raise InputError(
            f"{source} is none of the kinds of JSON that are read: COCO, Label Studio's, or an "
            'object for each image, as {"image": "a.jpg", "tags": ["tiger"]}, whose keys '
            "--image-column and --tags-column can name. A model's output is no label file."
        )
    return cells


def _json_lines(text: TextIO, source: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(text, source), start=1):
        if line.strip():
            check_nesting(line, f"{source}, line {number}")
            yield number, _parse_json(line, source, number)


def _parse_json(text: str, source: str, line: int | None = None) -> Any:
    try:
        return json.loads(text) if line else json.loads(text, object_hook=without_outlines)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {line or error.lineno}: not valid JSON ({error.msg}). "
            "Mend it, or write the file again."
        ) from error
    except ValueError as error:
        raise InputError(f"{source} holds a number too long to read. Remove it.") from error


def _cells_of_records(
    records: Iterable[tuple[int | str, Any]], source: str, form: str, unit: str
) -> Cells:
    parts = []
    records = iter(records)
    while batch := list(islice(records, RECORDS_PER_BATCH)):
        for number, record in batch:
            if not isinstance(record, dict):
                raise InputError(
                    f"{source}, {unit} {number}: not an object. "
                    'Write each image as {"image": "a.jpg", "tags": ["tiger"]}.'
                )
        numbers, objects = zip(*batch, strict=True)
        keys = dict.fromkeys(chain.from_iterable(objects))
        columns = {key: as_strings([cell_text(it.get(key)) for it in objects]) for key in keys}
        parts.append((pa.array(numbers), columns))
    return Cells.of_parts(source, form, parts, unit)


def _read_workbook(file: IO[bytes], source: str, settings: LabelSettings) -> Cells:
    import openpyxl  # Slow to import, and seldom needed.

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it cannot keep.
        try:
            _check_workbook(file, source)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, number, names = _sheet_header(book, source, settings)
            # One column more, without a name, catches whatever is to the right of the header.
            rows = (
                (row_number, _fit(row, len(names)))
                for row_number, row in islice(enumerate(_sheet_rows(sheet), start=1), number, None)
            )
            columns, numbers = gather(rows, len(names) + 1)
        except OF_BAD_WORKBOOKS as error:
            raise InputError(
                f"{source} is damaged, or not an Excel workbook. Save it as .xlsx or as CSV."
            ) from error
    form = f"sheet {sheet.title!r}, header in row {number}"
    return Cells.within_limits(
        source, form, [*names, ""], list(map(_unguarded, columns)), numbers, "row"
    )


def _check_workbook(file: IO[bytes], source: str) -> None:
    """A small workbook can unpack to any size, and openpyxl holds a whole cell in memory."""
    with ZipFile(file) as archive:
        check_size(sum(it.file_size for it in archive.infolist()), f"{source}, once unpacked,")
        for member in archive.infolist():
            if member.filename.endswith(".xml") and member.file_size > MAX_ROW_CHARACTERS:
                with archive.open(member) as xml:
                    for piece in row_sized_pieces(xml):
                        if len(piece) == MAX_ROW_CHARACTERS and not MARKUP.search(piece):
                            raise too_long(source)


def _sheet_header(book: Any, source: str, settings: LabelSettings) -> tuple[Any, int, list[str]]:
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
    tops = {sheet: list(islice(_sheet_rows(sheet), ROWS_SEARCHED)) for sheet in sheets}
    candidates = [
        (merit, sheet, number, row)
        for sheet, top in tops.items()
        for number, row in enumerate(top, start=1)
        if (merit := header_merit(row, settings))
    ]
    if not candidates:
        if any(
            len(cell) > MAX_CELL_CHARACTERS for top in tops.values() for row in top for cell in row
        ):
            raise too_long(source)
        raise no_header(source, (row for top in tops.values() for row in top), settings)
    best, sheet, number, row = max(candidates, key=lambda candidate: candidate[0])
    rivals = {other.title for merit, other, _, _ in candidates if merit == best}
    if len(rivals) > 1:
        raise InputError(
            f"{source} has labels on several sheets ({first_few(sorted(rivals))}). Put them on "
            "one, or choose with `sheet` under [labels] in a --config file."
        )
    return sheet, number, [name.strip() for name in row]


def _sheet_rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
    return ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())


def _as_shown(cell: Any) -> str:
    value = cell.value
    if type(value) is int and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return cell_text(float(f"{value:.15g}") if isinstance(value, float) else value)


def _fit(row: list[str], width: int) -> list[str]:
    return [*row[:width], *[""] * (width - len(row)), "".join(row[width:])]


def _read_parquet(place: IO[bytes] | Folder, source: str) -> Cells:
    try:
        if isinstance(place, Folder):
            reader = pq.ParquetDataset(place.path(), filesystem=place.filesystem)
            _check_parquet([fragment.metadata for fragment in reader.fragments], source)
        else:
            reader = pq.ParquetFile(place)
            _check_parquet([reader.metadata], source)
        table = reader.read()
    except MemoryError:  # Arrow's is an ArrowException too, and no sign of damage.
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is not valid Parquet ({error}). Write it again.") from error
    return cells_of_table(table, source, "Parquet")


def cells_of_table(table: pa.Table, source: str, form: str) -> Cells:
    columns = [
        pa.chunked_array([_column_as_text(chunk) for chunk in column.chunks], pa.string())
        for column in table.columns
    ]
    numbers = pa.array(np.arange(1, len(table) + 1))
    return Cells.within_limits(source, form, table.column_names, columns, numbers, "row")


def _check_parquet(footers: list[pq.FileMetaData], source: str) -> None:
    groups = [footer.row_group(n) for footer in footers for n in range(footer.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    # A value that repeats takes no room in the file, but four bytes or more once it is read.
    sizes = (max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
    check_size(sum(sizes), f"{source}, once unpacked,")
    if any(group.total_byte_size > MAX_ROW_CHARACTERS * (group.num_rows + 1) for group in groups):
        raise too_long(source)


def _column_as_text(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        rows, items = unpack(column)
        marked = pc.binary_join_element_wise(ITEM, _column_as_text(items), "")
        return pc.binary_join(pack(rows, marked, len(column)), "")
    try:
        text = column.cast(pa.string())
        if pa.types.is_floating(column.type):  # pandas makes floats of ids that have gaps.
            is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
            digits = pc.if_else(is_whole, column, None).cast(pa.int64()).cast(pa.string())
            text = pc.if_else(pc.is_nan(column), None, pc.coalesce(digits, text))
        elif pa.types.is_timestamp(column.type):
            text = pc.replace_substring_regex(text, NO_TIME, "")
        return text.fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.repeat(NESTED, len(column))
