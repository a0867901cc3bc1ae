"""Giving a file's cells their meaning, row by row."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.labels.arrays import Bools, first_few, pack, true_at, unpack
from cmlmi_spark.collection.labels.cells import ITEM, NESTED, Cells
from cmlmi_spark.collection.labels.columns import Columns, assign_columns
from cmlmi_spark.collection.labels.flags import read_flags, tags_from_flags
from cmlmi_spark.collection.labels.paths import tidy_paths
from cmlmi_spark.collection.labels.schema import WORDS, label_rows
from cmlmi_spark.collection.labels.separators import find_separator, split_cells
from cmlmi_spark.collection.labels.splits import resolve_splits
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log
from cmlmi_spark.settings.labels import LabelSettings


def interpret(cells: Cells, settings: LabelSettings) -> tuple[pa.Table, str]:
    """Label rows that are yet to be merged, and how they were read, in words."""
    cells = replace(cells, columns=[pc.utf8_trim_whitespace(text) for text in cells.columns])
    columns = assign_columns(cells, settings)
    cells = _rows_about_images(cells, columns.image)
    _refuse_stray_values(cells, columns)
    optional = columns.optional
    images = tidy_paths(cells.columns[columns.image])
    found = {
        name: pc.if_else(_filled(cells, optional[name]), cells.columns[optional[name]], None)
        for name in ("group", "id")
        if name in optional
    }
    if "complete" in optional:
        found["complete"] = read_flags(cells, optional["complete"])
    is_training = np.ones(len(images), bool)
    if "split" in optional:
        found["split"] = _read_splits(cells, optional["split"])
        test_images = images.filter(pc.equal(found["split"], "test"))
        is_training = true_at(pc.equal(found["split"], "train").fill_null(False)) | (
            true_at(found["split"].is_null()) & ~true_at(pc.is_in(images, test_images))
        )

    separator = settings.tag_separator
    if columns.tags:
        if len(columns.tags) == 1:
            separator = separator or _separator(cells, columns.tags[0], is_training, images)
        found["tags"] = _join([split_cells(cells.columns[i], separator) for i in columns.tags])
        reading = f"tags from {first_few([cells.names[column] for column in columns.tags])}"
        reading += f", parted by {separator!r}" if separator else ""
    elif "rejected" in optional and not columns.others:
        found["tags"], reading = pa.nulls(len(images), WORDS), "no tags"
    else:
        found["tags"], n_words = tags_from_flags(cells, columns.others)
        reading = f"tags from {n_words} columns of 0 and 1"
    if "rejected" in optional:
        separator = separator or _separator(cells, optional["rejected"], is_training, images)
        found["rejected"] = split_cells(cells.columns[optional["rejected"]], separator)
    return label_rows(images, **found), _describe(cells, columns, reading)


def _filled(cells: Cells, column: int) -> Bools:
    return true_at(pc.not_equal(cells.columns[column], ""))


def _rows_about_images(cells: Cells, image: int) -> Cells:
    """Without empty rows, or the headers that are left where files were joined."""
    has_image = _filled(cells, image)
    has_anything = np.logical_or.reduce([_filled(cells, i) for i in range(len(cells.names))])
    if len(orphans := cells.numbers.filter(has_anything & ~has_image)):
        log.warning(
            "%s: %d of the rows name no image, and are ignored (%s %s). Give each row its image.",
            *(cells.source, len(orphans), cells.unit, first_few(orphans)),
        )
    names = pc.utf8_ltrim(cells.columns[image], "\ufeff")
    keep = has_image & true_at(pc.not_equal(names, cells.names[image]))
    if not keep.any():
        raise InputError(f"{cells.source} has no rows under its header. Add one for each image.")
    columns = [column.filter(keep) for column in cells.columns]
    return replace(cells, columns=columns, numbers=cells.numbers.filter(keep))


def _refuse_stray_values(cells: Cells, columns: Columns) -> None:
    for column in (columns.image, *columns.tags, *columns.optional.values()):
        may_be_list = column in columns.tags or column == columns.optional.get("rejected")
        marks = NESTED if may_be_list else f"[{ITEM}{NESTED}]"
        if (is_wrong := true_at(pc.match_substring_regex(cells.columns[column], marks))).any():
            wanted = "text, or a list of words" if may_be_list else "one piece of text"
            raise cells.error(is_wrong, column, f"cannot be read. Write {wanted}.")
    # An unnamed column at the left is a row number; one after the tags may be more of them.
    for column in range(max(columns.tags, default=len(cells.names)) + 1, len(cells.names)):
        if not cells.names[column] and (is_wrong := _filled(cells, column)).any():
            raise cells.error(
                is_wrong,
                column,
                "may be a tag or a note, as the column has no name. Name it, or move the tag.",
            )


def _read_splits(cells: Cells, column: int) -> pa.Array:
    splits = resolve_splits(cells.columns[column])
    if (is_wrong := true_at(splits.is_null()) & _filled(cells, column)).any():
        raise cells.error(is_wrong, column, "is not a split. Write train, test or val.")
    return splits


def _separator(cells: Cells, column: int, is_training: Bools, images: pa.Array) -> str | None:
    """Test rows are asked only if their answer cannot change a training row."""
    in_training = find_separator(cells, column, is_training, images)
    return in_training or find_separator(cells, column, ~is_training, images)


def _join(columns: list[pa.Array]) -> pa.Array:
    rows, words = zip(*map(unpack, columns), strict=True)
    return pack(np.concatenate(rows), pa.concat_arrays(words), len(columns[0]))


def _describe(cells: Cells, columns: Columns, tags: str) -> str:
    parts = [cells.form, f"images from {cells.names[columns.image]!r}", tags]
    if columns.optional:
        parts.append(f"also {', '.join(columns.optional)}")
    if columns.tags and columns.others:
        parts.append(f"not used: {first_few([cells.names[i] for i in columns.others], 8)}")
    return "; ".join(parts)
