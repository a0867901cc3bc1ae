"""JPEG XL, decoded by libjxl. Its size is read here, since imagecodecs tells it only afterwards."""

import imagecodecs
import numpy as np
from PIL import Image

from cmlmi_spark.images.containers import JXL_CODESTREAM, heif_boxes
from cmlmi_spark.images.downscaling import BAND_PIXELS, eight_bits, white_level

# ISO 18181-1, D.2: the widths of a size's field, and the usual shapes, which need no width.
SIZE_BITS = (9, 13, 18, 30)
RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def stated_size(data: bytes) -> tuple[int, int]:
    bits = int.from_bytes(_codestream_start(data)[len(JXL_CODESTREAM) :], "little")

    def take(n_bits: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << n_bits)
        return value

    def side() -> int:
        return 8 * (1 + take(5)) if is_small else 1 + take(SIZE_BITS[take(2)])

    is_small = take(1)
    height, ratio = side(), RATIOS[take(3)]
    return height * ratio[0] // ratio[1] if ratio else side(), height


def original_jpeg(data: bytes) -> bytes | None:
    """The JPEG that the file was packed from without loss, with its colour profile."""
    if data.startswith(JXL_CODESTREAM) or all(box.kind != b"jbrd" for box in heif_boxes(data)):
        return None
    try:
        return bytes(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1))
    except (imagecodecs.JpegxlError, RuntimeError, ValueError):  # A tool has edited its metadata.
        return None


def decode(data: bytes) -> Image.Image:
    """The first frame, upright and in 8 bits."""
    samples = np.atleast_3d(imagecodecs.jpegxl_decode(data, index=0, numthreads=1))
    if samples.dtype != np.uint8:
        is_float = samples.dtype.kind == "f"
        white = 1 if is_float else white_level(float(samples.max()), is_float)
        parts = np.array_split(samples, min(len(samples), samples.size // BAND_PIXELS + 1))
        samples = np.concatenate([eight_bits(part, white) for part in parts])
    return Image.fromarray(samples[..., 0] if samples.shape[-1] == 1 else samples[..., :4])


def _codestream_start(data: bytes) -> bytes:
    if data.startswith(JXL_CODESTREAM):
        return data[:16]
    # Each `jxlp` box holds a piece, after that piece's number.
    starts = {b"jxlc": 0, b"jxlp": 4}
    return b"".join(
        box.body[starts[box.kind] :][:16] for box in heif_boxes(data) if box.kind in starts
    )[:16]
