"""What the cells of a label file say about its images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.boxes import read_boxes
from cmlmi_spark.labels.cells import (
    ITEM,
    NESTED,
    Cells,
    NoAnswersError,
    read_printed_lists,
)
from cmlmi_spark.labels.class_numbers import with_class_names
from cmlmi_spark.labels.columns import (
    Columns,
    assign_columns,
    check_unread_verdicts,
    may_be_word,
    read_denials,
    read_flags,
    tags_from_flags,
    warn_of_unread_tags,
    word_columns,
)
from cmlmi_spark.labels.field_columns import (
    check_one_value,
    field_columns,
    fields_of,
    with_values,
)
from cmlmi_spark.labels.formats import cells_of_table, read_cells
from cmlmi_spark.labels.image_names import image_column, possible_folders, with_folders
from cmlmi_spark.labels.label_studio import refuse_flattened
from cmlmi_spark.labels.opening import MAX_CELL_CHARACTERS
from cmlmi_spark.labels.own_exports import as_copies, without_guesses
from cmlmi_spark.labels.products import with_products, word_bearing
from cmlmi_spark.labels.separators import find_separator, split_cells
from cmlmi_spark.labels.synonyms import respell
from cmlmi_spark.labels.table import (
    WORDS,
    in_training,
    label_rows,
    merge_rows,
    resolve_splits,
)
from cmlmi_spark.numerics.arrow_columns import Bools, first_few, pack, true_at, unpack
from cmlmi_spark.progress import log
from cmlmi_spark.settings.sections import LabelSettings

TOTALS = ("total", "totals", "total:", "grand total", "sum")
CODE_FENCE = "```"
SPREADSHEET_ERROR = r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!)$"
MARKUP = r"</\w+>|\x1b\["  # HTML, and a terminal's colours.

Skipped = list[tuple[str, str]]


def read_labels(
    source: str,
    settings: LabelSettings,
    table: pa.Table | None = None,
    skipped: Skipped | None = None,
) -> pa.Table:
    """A label file at a path or URI, or else a Spark `table`'s rows, as LABELS. Logs how.

    Images are named as they were written, since only the collection can tell " a.jpg" from a slip.
    `skipped` gains the image and the word of each question that was left open beside answered ones.
    """
    with within_memory(source):
        cells, image = cells_by_image(source, settings, table)
        rows, reading, is_export = _interpret(cells, image, settings, skipped)
    log.info("Read %s: %s", source, reading)
    labels = finished(rows, settings).replace_schema_metadata(rows.schema.metadata)
    return as_copies(labels) if is_export else labels


@contextmanager
def within_memory(source: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"{source} does not fit in the memory. Leave out the columns that are not used, and "
            f"any cell over the limit of {MAX_CELL_CHARACTERS:,} characters."
        ) from error


def cells_by_image(
    source: str, settings: LabelSettings, table: pa.Table | None
) -> tuple[Cells, int]:
    """Trimmed, but for the column of the images, which is given too."""
    if table is None:
        cells = read_cells(source, settings)
    else:
        cells = cells_of_table(table, source, "a Spark table")
    written = cells.columns
    cells = replace(cells, columns=[pc.utf8_trim_whitespace(text) for text in written])
    refuse_flattened(cells.names, cells.source)
    image = image_column(cells, settings)
    return cells.with_column(image, pc.if_else(cells.filled(image), written[image], "")), image


def finished(rows: pa.Table, settings: LabelSettings) -> pa.Table:
    """Label rows from any source, as LABELS."""
    labels = respell(merge_rows(rows), settings)
    check_one_value(labels, fields_of(settings))
    return labels


def _interpret(
    cells: Cells, image: int, settings: LabelSettings, skipped: Skipped | None
) -> tuple[pa.Table, str, bool]:
    """Label rows that are not yet merged, how they were read, and whether it is an export."""
    exported = without_guesses(cells)
    cells = exported or with_products(cells, image, word_bearing(cells, settings))
    cells = about_images(cells, image, settings)
    columns = assign_columns(cells, image, field_columns(cells, image, settings), settings)
    if columns.is_answered:
        cells = _answered_rows(cells, columns, skipped)
    for column in (*columns.lists, *columns.fields):
        cells = read_printed_lists(cells, column)
    _check_values(cells, columns)
    images = cells.columns[image]
    found = {
        name: read(cells, columns.optional[name])
        for name, read in OPTIONAL_READERS.items()
        if name in columns.optional
    }
    if settings.class_names:
        cells = with_class_names(cells, columns.lists, settings.class_names)
    is_training = in_training(images, found.get("split"))
    separator = settings.tag_separator or _separator(cells, columns, is_training, images)
    found["tags"], reading = _read_tags(cells, columns, separator)
    if "rejected" in columns.optional:
        found["rejected"] = split_cells(cells.columns[columns.optional["rejected"]], separator)
    if columns.tags and not columns.is_answered:
        warn_of_unread_tags(cells, columns)
        check_unread_verdicts(cells, columns.others, found["tags"])
    if columns.edges:
        found["boxes"] = read_boxes(cells, columns.edges, found["tags"])
    if columns.verdict is not None:
        found |= _with_rejections(found, read_denials(cells, columns.verdict))
    if columns.fields:
        found["tags"] = with_values(cells, columns.fields, found["tags"])
    if columns.is_answered:
        given = found.get("complete", pa.nulls(len(images), pa.bool_()))
        found["complete"] = given.fill_null(False)
        found.pop("id", None)  # It was shown with the question, and a spreadsheet may alter it.
    is_export = exported is not None and columns.verdict is None
    unused = possible_folders(
        cells, image, columns.others if columns.tags or columns.fields else ()
    )
    rows = label_rows(images, **found).replace_schema_metadata(unused)
    return rows, _describe(cells, columns, reading), is_export


def _answered_rows(cells: Cells, columns: Columns, skipped: Skipped | None) -> Cells:
    assert columns.verdict is not None
    if not (is_answered := cells.filled(columns.verdict)).any():
        raise NoAnswersError(f"{cells.source} has no answers yet. Write yes or no under `answer`.")
    if skipped is not None:
        left = cells.only(~is_answered).columns
        skipped += zip(
            left[columns.image].to_pylist(), left[columns.tags[0]].to_pylist(), strict=True
        )
    cells = cells.only(is_answered)
    if (is_wordless := ~cells.filled(columns.tags[0])).any():
        raise cells.error(is_wordless, columns.verdict, "is about no word. Write the word.")
    return cells


def _with_rejections(found: dict[str, pa.Array], is_denied: Bools) -> dict[str, pa.Array]:
    """The tags of the denied rows join those rows' rejections."""
    n_rows = len(is_denied)
    rows, words = unpack(found["tags"])
    moves = is_denied[rows]
    earlier_rows, earlier = unpack(found.get("rejected", pa.nulls(n_rows, WORDS)))
    rejected = pa.concat_arrays([earlier, pc.filter(words, moves)])
    return {
        "tags": pack(rows[~moves], pc.filter(words, ~moves), n_rows),
        "rejected": pack(np.concatenate([earlier_rows, rows[moves]]), rejected, n_rows),
    }


def about_images(cells: Cells, image: int, settings: LabelSettings) -> Cells:
    """Without empty rows, a last row of totals, or the headers left where files were joined."""
    if (is_fence := true_at(pc.equal(cells.columns[0], CODE_FENCE))).any():
        cells = cells.only(~is_fence)
    has_image = cells.filled(image)
    has_anything = np.logical_or.reduce([cells.filled(i) for i in range(len(cells.names))])
    if len(orphans := pc.filter(cells.numbers, has_anything & ~has_image)):
        log.warning(
            "%s: %d of the rows name no image, and are ignored (%s %s). Give each row its image.",
            *(cells.source, len(orphans), cells.unit, first_few(orphans)),
        )
    names = pc.utf8_trim(cells.columns[image], "\ufeff \t")
    keep = has_image & true_at(pc.not_equal(names, cells.names[image]))
    if keep.any() and names[last := np.flatnonzero(keep)[-1]].as_py().lower() in TOTALS:
        keep[last] = False
    if not keep.any():
        raise InputError(f"{cells.source} has no rows under its header. Add one for each image.")
    return with_folders(cells.only(keep), image, settings)


def check_kinds(cells: Cells, texts: Sequence[int], lists: Sequence[int] = ()) -> None:
    for column in (*texts, *lists):
        may_be_list = column in lists
        marks = NESTED if may_be_list else f"[{ITEM}{NESTED}]"
        if (is_wrong := cells.holding(column, marks)).any():
            wanted = "text, or a list of words" if may_be_list else "one piece of text"
            raise cells.error(is_wrong, column, f"cannot be read. Write {wanted}.")


def _check_values(cells: Cells, columns: Columns) -> None:
    lists = *columns.lists, *columns.fields
    check_kinds(cells, [columns.image, *columns.optional.values()], lists)
    for column in lists:
        if (is_wrong := cells.holding(column, SPREADSHEET_ERROR)).any():
            raise cells.error(is_wrong, column, "is a formula's error. Mend it, or empty the cell.")
        if (is_odd := cells.holding(column, MARKUP)).any():
            log.warning("%s", cells.error(is_odd, column, "holds markup, which is read as text."))
    # An unnamed column at the left is a row number; one after the tags may be more of them.
    for column in range(max(columns.tags, default=len(cells.names)) + 1, len(cells.names)):
        if not cells.names[column] and (is_wrong := cells.filled(column)).any():
            raise cells.error(
                is_wrong,
                column,
                "may be a tag or a note, as the column has no name. Name it, or move the tag.",
            )


def _read_splits(cells: Cells, column: int) -> pa.Array:
    splits = resolve_splits(cells.columns[column])
    if (is_wrong := true_at(splits.is_null()) & cells.filled(column)).any():
        raise cells.error(is_wrong, column, "is not a split. Write train, test or val.")
    return splits


def _read_text(cells: Cells, column: int) -> pa.Array:
    return pc.if_else(cells.filled(column), cells.columns[column], None)


OPTIONAL_READERS = {
    "split": _read_splits,
    "complete": read_flags,
    "group": _read_text,
    "id": _read_text,
}


def _separator(cells: Cells, columns: Columns, is_training: Bools, images: pa.Array) -> str | None:
    # `tag 1`, `tag 2` and the `word` of a question or a box hold one word each.
    is_numbered = len(columns.tags) > 1 and cells.names[columns.tags[-1]][-1].isdigit()
    words = [it for it in columns.tags if is_numbered and not cells.holding(it, "[;|]").any()]
    lists = [it for it in columns.lists if it not in (*words, *word_columns(cells.names))]
    return find_separator(cells, lists, is_training, images) if lists else None


def _read_tags(cells: Cells, columns: Columns, separator: str | None) -> tuple[pa.Array, str]:
    n_rows = len(cells.numbers)
    if columns.tags:
        separator = None if columns.tags == word_columns(cells.names) else separator
        lists = [split_cells(cells.columns[column], separator) for column in columns.tags]
        rows, words = zip(*map(unpack, lists), strict=True)
        reading = f"tags from {first_few([cells.names[column] for column in columns.tags])}"
        reading += f", parted by {separator!r}" if separator else ""
        return pack(np.concatenate(rows), pa.concat_arrays(words), n_rows), reading
    # Beside fields, a catalogue's other columns are words only if all of them are 0/1.
    are_words = len(columns.others) > 1 and all(may_be_word(cells, it) for it in columns.others)
    if (columns.fields and not are_words) or (
        "rejected" in columns.optional and not columns.others
    ):
        return pa.nulls(n_rows, WORDS), "no tags"
    tags, n_words = tags_from_flags(cells, columns.others)
    return tags, f"tags from {n_words} columns of 0 and 1"


def _describe(cells: Cells, columns: Columns, tags: str) -> str:
    parts = [cells.form, f"images from {cells.names[columns.image]!r}", tags]
    if columns.fields:
        parts.append(f"one value each from {first_few(list(columns.fields.values()), 8)}")
    if columns.verdict is not None:
        parts.append(f"whether they apply from {cells.names[columns.verdict]!r}")
    if columns.optional:
        parts.append(f"also {', '.join(columns.optional)}")
    if columns.others and (columns.tags or tags == "no tags"):
        parts.append(f"no labels from {first_few([cells.names[i] for i in columns.others], 8)}")
    return "; ".join(parts)
