"""Deciding which column is which."""

from dataclasses import dataclass

from cmlmi_spark.collection.labels.arrays import first_few
from cmlmi_spark.collection.labels.cells import Cells
from cmlmi_spark.collection.labels.flags import holds_only_flags
from cmlmi_spark.collection.labels.header import (
    IMAGE_NAMES,
    TAG_NAMES,
    columns_named,
    name_key,
    no_header,
)
from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.labels import LabelSettings

OPTIONAL = ("split", "rejected", "complete", "group", "id")


@dataclass(frozen=True)
class Columns:
    image: int
    tags: list[int]
    """Several for `tag 1`, `tag 2`; none when each word has a column."""
    optional: dict[str, int]
    others: list[int]
    """The rest that have a name."""


def assign_columns(cells: Cells, settings: LabelSettings) -> Columns:
    image = _image_column(cells, settings)
    tags = _tag_columns(cells, image, settings)
    optional: dict[str, int] = {}
    others = []
    for column, name in enumerate(cells.names):
        key = name_key(name)
        if column == image or column in tags or not key:
            continue
        if key in OPTIONAL and (tags or key == "complete" or not _may_be_word(cells, column)):
            if key in optional:
                raise InputError(f"{cells.source} has two columns named {name!r}. Remove one.")
            optional[key] = column
        else:
            others.append(column)
    return Columns(image, tags, optional, others)


def _may_be_word(cells: Cells, column: int) -> bool:
    """`path`, `group` and `label` are also words, which have a 0/1 column as others do."""
    return holds_only_flags(cells.columns[column])


def _image_column(cells: Cells, settings: LabelSettings) -> int:
    found = columns_named(cells.names, settings.image_column, IMAGE_NAMES)
    if not found:
        raise no_header(cells.source, [cells.names], settings)
    if len(found) > 1:
        found = [column for column in found if not _may_be_word(cells, column)] or found
    return _only(found, cells, "the image", "--image-column")


def _tag_columns(cells: Cells, image: int, settings: LabelSettings) -> list[int]:
    found = columns_named(cells.names, settings.tags_column, TAG_NAMES)
    found = [column for column in found if column != image]
    if settings.tags_column is not None:
        if not found:
            raise InputError(
                f"{cells.source} has no column of tags named {settings.tags_column!r}. "
                f"Give --tags-column one of {first_few(cells.names, 8)}."
            )
        return found
    if found and all(_may_be_word(cells, column) for column in found):
        rest = [i for i, name in enumerate(cells.names) if name_key(name) not in OPTIONAL]
        if sum(_may_be_word(cells, column) for column in rest) > 1:
            return []
    if len({name_key(cells.names[column]).rstrip("0123456789") for column in found}) <= 1:
        return found
    return [_only(found, cells, "the tags", "--tags-column")]


def _only(found: list[int], cells: Cells, role: str, option: str) -> int:
    if len(found) > 1:
        names = first_few([cells.names[column] for column in found])
        raise InputError(
            f"{cells.source} has several columns that may hold {role}: {names}. "
            f"Choose one with {option}, or rename the others."
        )
    return found[0]
