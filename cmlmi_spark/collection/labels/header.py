"""Recognising column names, and the row that holds them."""

import re
from collections.abc import Iterable, Sequence

from cmlmi_spark.collection.labels.arrays import first_few
from cmlmi_spark.collection.words import word_key
from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.labels import LabelSettings

ROWS_SEARCHED = 50

IMAGE_NAMES = re.compile(r"(image|img|photo|picture|file|path|(image)?(file|image)(name|path))s?")
TAG_NAMES = re.compile(r"(tag|label|keyword)(s|\(s\))?\d*")


def name_key(name: str) -> str:
    """Equal for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[ _.:*-]", "", word_key(name))


def columns_named(names: Sequence[str], given: str | None, usual: re.Pattern[str]) -> list[int]:
    """The columns with the name that the user gave, or else with one of the usual names."""
    if given is None:
        return [column for column, name in enumerate(names) if usual.fullmatch(name_key(name))]
    exact = [column for column, name in enumerate(names) if name == given]
    return exact or [i for i, name in enumerate(names) if name_key(name) == name_key(given)]


def header_merit(row: Sequence[str], settings: LabelSettings) -> tuple[bool, int] | None:
    """None for a row that cannot be the header. A title can pass, but has less merit."""
    if not columns_named(row, settings.image_column, IMAGE_NAMES):
        return None
    has_tags = bool(columns_named(row, settings.tags_column, TAG_NAMES))
    # A later row that names no more than the header does must not win by its length.
    return has_tags, 0 if has_tags else sum(bool(cell.strip()) for cell in row)


def no_header(source: str, rows: Iterable[Sequence[str]], settings: LabelSettings) -> InputError:
    filled = ([cell[:60] for cell in row if cell.strip()] for row in rows)
    widest = max(filled, key=len, default=[])
    if not widest:
        return InputError(f"{source} is empty. It needs a header, such as image,tags, and rows.")
    wanted = repr(settings.image_column) if settings.image_column else "image, file or path"
    return InputError(
        f"{source} has no column named {wanted}; it has {first_few(widest, 8)}. "
        "Add a header such as image,tags, or name the columns with --image-column and "
        "--tags-column."
    )
