"""A caller's image as a file's bytes where it has them, to be decoded as the commands do."""

import errno
import os
import posixpath
import re
from typing import TypeAlias
from urllib.parse import unquote_to_bytes

from PIL import Image, ImageFile

from cmlmi_spark.collection.listing import read_image
from cmlmi_spark.errors import InputError
from cmlmi_spark.images.decoding import FORMATS, UnreadableImage
from cmlmi_spark.images.files import with_retries
from cmlmi_spark.storage import Folder

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image

URI = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)
NO_SUCH_NAME = (errno.ENOENT, errno.ENAMETOOLONG)
# Where Databricks shows dbfs:/ and dbfs:/Volumes to programs.
DBFS_MOUNT, VOLUMES_MOUNT = "/dbfs", "/Volumes"
GIVE_BYTES = "Give the files' bytes instead, such as the `content` column of binaryFile."
READ_AS_FILES = (*FORMATS, "MPO", "JPEG2000")


def file_bytes(source: Source) -> bytes:
    """Raises UnreadableImage when the image is at fault, and CmlmiError when the storage is."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return _read(os.fsdecode(source))
    raise InputError(
        f"An image is a path, a file's bytes or a PIL image, not {type(source).__name__}. "
        "PIL.Image.fromarray converts an array, and Tagger.tag_many takes several images."
    )


def _read(path: str) -> bytes:
    """Spark gives a URI as it is in some columns and %-escaped in others, so both are tried."""
    if not URI.match(path):
        return _read_at(path)
    spellings = [path, os.fsdecode(unquote_to_bytes(os.fsencode(path)))]
    first, second = spellings[::-1] if path.startswith("file://") else spellings
    try:
        return _read_at(_without_local_scheme(first))
    except UnreadableImage as error:
        if first == second or getattr(error.__cause__, "errno", None) not in NO_SUCH_NAME:
            raise
    return _read_at(_without_local_scheme(second))


def _without_local_scheme(uri: str) -> str:
    if local := re.match(r"file:(//localhost|//)?(?=/(?!/))", uri):
        return uri[local.end() :]
    if uri.startswith("dbfs:"):
        path = "/" + uri.removeprefix("dbfs:").lstrip("/")
        mount = VOLUMES_MOUNT if path.startswith("/Volumes/") else DBFS_MOUNT
        if os.path.isdir(mount):
            return mount + path.removeprefix("/Volumes" if mount == VOLUMES_MOUNT else "")
        raise InputError(f"Cannot open {uri}, since {mount} is not mounted here. {GIVE_BYTES}")
    if "://" not in uri and not os.path.lexists(uri):
        raise InputError(f"Cannot open {uri}, which only Spark's own readers know. {GIVE_BYTES}")
    return uri


def _read_at(path: str) -> bytes:
    if "\0" in path:
        raise UnreadableImage("not a valid path")
    try:
        place = Folder.at(path)
    except InputError as error:
        raise UnreadableImage("not a valid path") from error
    parent, name = posixpath.split(place.location)
    return with_retries(read_image, Folder(parent), name)


def file_or_pixels(source: Source) -> bytes | Image.Image:
    """Until its pixels are loaded an image is still its file, and a JPEG decodes faster so."""
    if not isinstance(source, Image.Image):
        return file_bytes(source)
    is_unloaded = isinstance(source, ImageFile.ImageFile) and source.tile
    file = getattr(source, "fp", None)
    if 0 in source.size or (is_unloaded and (file is None or getattr(file, "closed", False))):
        raise UnreadableImage("it is empty, or its file was closed before it was loaded")
    if not (is_unloaded and file and source.tell() == 0 and source.format in READ_AS_FILES):
        return source
    position = file.tell()
    file.seek(0)
    data = file.read()
    file.seek(position)
    return data
