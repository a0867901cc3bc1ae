"""A small picture, and ways to store and compare it."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

ANY_SIZE = 10**8


def picture():
    """Smooth, and unlike itself under every turn and flip."""
    y, x = np.mgrid[0:64, 0:96]
    return Image.fromarray(np.stack([x * 2.6, y * 4, 250 - x - 2 * y], axis=-1).astype(np.uint8))


def saved(image, form, **options):
    file = io.BytesIO()
    if form == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, form, **options)
    return file.getvalue()


def difference(one, other):
    assert one.size == other.size
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def with_chunk(png, kind, body, checksum=None):
    """The chunk goes straight after the header."""
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)
    return png[:33] + chunk + png[33:]


def dng(preview, orientation=1, **tags):
    """A camera's file with this preview, whose sensor of 192 x 128 saw a grey ramp."""
    file, sensor = io.BytesIO(), np.tile(np.linspace(0, 60_000, 192).astype(np.uint16), (128, 1))
    about = [(271, "s", 0, "Maker"), (274, "H", 1, orientation), (50706, "B", 4, b"\1\4\0\0")]
    mosaic = [(33421, "H", 2, (2, 2)), (33422, "B", 4, b"\0\1\1\2")]
    with tifffile.TiffWriter(file) as tiff:
        pixels = np.asarray(preview)
        tiff.write(
            pixels, subfiletype=1, subifds=1, extratags=about, rowsperstrip=len(pixels), **tags
        )
        tiff.write(sensor, photometric="cfa", extratags=mosaic)
    return file.getvalue()
