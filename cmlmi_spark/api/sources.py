"""A caller's image as a file's bytes, so that it is decoded just as the commands decode it."""

import io
import os
import posixpath
import re
from typing import TypeAlias

from PIL import ExifTags, Image, ImageFile

from cmlmi_spark.collection.decoding import FORMATS, UnreadableImage
from cmlmi_spark.collection.files import with_retries
from cmlmi_spark.collection.listing import read_image
from cmlmi_spark.errors import InputError
from cmlmi_spark.storage import Folder

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
TIFF_MODES = ("CMYK", "F", "I", "I;16L")


def file_bytes(source: Source) -> bytes:
    """Raises UnreadableImage when the image is at fault, and CmlmiError when the storage is."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str | os.PathLike):
        return _read(os.fsdecode(source))
    if isinstance(source, Image.Image):
        try:
            return _file_behind(source) or _encode(source)
        except (OSError, ValueError) as error:
            raise UnreadableImage(f"closed, empty or damaged ({error})") from error
    raise InputError(
        f"An image is a path, a file's bytes or a PIL image, not {type(source).__name__}. "
        "PIL.Image.fromarray converts an array, and Tagger.tag_many takes several images."
    )


def _read(path: str) -> bytes:
    if "\0" in path:
        raise UnreadableImage("not a valid path")
    try:
        # Spark's file sources write a local path as file:/folder/name.
        place = Folder.at(re.sub("^file:(?=/[^/])", "", path))
    except InputError as error:
        raise UnreadableImage("not a valid path") from error
    parent, name = posixpath.split(place.location)
    return with_retries(read_image, Folder(parent), name)


def _file_behind(image: Image.Image) -> bytes | None:
    """Until its pixels are loaded an image is still its file, and a JPEG decodes faster so."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in (*FORMATS, "MPO"):
        return None
    if not image.tile or image.fp is None or image.tell() != 0:
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read()
    image.fp.seek(position)
    return data


def _encode(image: Image.Image) -> bytes:
    """Without loss, and with its orientation, transparency and colour profile."""
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.fp is None:
        raise ValueError("its file was closed before it was loaded")
    image.load()  # This turns a TIFF upright, so the orientation is read afterwards.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode not in PNG_MODES + TIFF_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    file = io.BytesIO()
    if image.mode in PNG_MODES:
        image.save(file, "PNG", exif=exif, compress_level=0)
    else:
        image.save(file, "TIFF", exif=exif, compression="raw")
    return file.getvalue()
