"""Opening the files that users name."""

import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from cmlmi_spark.collection.files import FAULTS
from cmlmi_spark.errors import InputError
from cmlmi_spark.storage import Folder


@contextmanager
def open_source(source: str) -> Iterator[io.BytesIO]:
    """The content of a path or URI, in memory so that a pipe can be read twice as well."""
    place = Folder.at(source)
    try:
        if place.is_local:
            with open(place.location, "rb") as file:
                data = file.read()
        else:
            parent, name = posixpath.split(place.location)
            data = Folder(parent).read_bytes(name)
    except OSError as error:
        if error.errno not in FAULTS:
            raise
        raise InputError(
            f"Cannot read {source}: {FAULTS[error.errno]}. Name a file that you may read."
        ) from error
    try:
        yield io.BytesIO(data)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source} is not UTF-8 text (it holds the byte {error.object[error.start]:#04x}). "
            'Save it as UTF-8; in a spreadsheet, as "CSV UTF-8" or .xlsx.'
        ) from error


def as_text(file: io.BytesIO) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, encoding="utf-8-sig")
