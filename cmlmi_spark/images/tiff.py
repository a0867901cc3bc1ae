"""The TIFF layouts that Pillow refuses or misreads, decoded by what their tags say."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from cmlmi_spark.images.downscaling import BAND_PIXELS, eight_bits, finite_floats, white_level
from cmlmi_spark.images.unreadable import UnreadableImage, check_size

MAX_SAMPLE_BYTES = 2 * 10**9
MODES: dict[int, str] = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
}
NUMBERS = {1: "unsigned", 2: "signed", 3: "floating-point", 5: "complex", 6: "complex"}

# It logs every flaw in a tag that it reads past.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def first_page(file: BinaryIO) -> Iterator[tifffile.TiffPage]:
    # Without the microscopes' variants, for which it would read every page.
    with tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False) as tiff:
        yield tiff.pages.first


def decode_page(page: tifffile.TiffPage) -> Image.Image:
    """In 8 bits and as stored, with its orientation and colour profile as Pillow keeps them."""
    check_size(page.imagewidth, page.imagelength)
    mode = _mode(page)
    samples = _samples(page)
    n_colours = Image.getmodebands(mode)
    alpha, is_premultiplied = _alpha(page, samples, n_colours)
    colours = samples[..., :n_colours]
    if mode == "P":
        palette = np.asarray(page.colormap)
        palette = palette >> (8 if palette.max() > 255 else 0)
        mode, colours = "RGB", palette.T.astype(np.uint8)[colours[..., 0]]
    else:
        colours = _colour_bytes(page, colours, mode)
    size = page.imagewidth, page.imagelength
    image = Image.frombytes(mode, size, np.ascontiguousarray(colours).data)
    if alpha is not None:
        image = image.convert("RGB")
        image.putalpha(Image.fromarray(alpha))
        if is_premultiplied:
            image = Image.frombytes("RGBA", size, image.tobytes(), "raw", "RGBa")
    image.info["icc_profile"] = page.iccprofile
    image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
    return image


def _mode(page: tifffile.TiffPage) -> str:
    mode = MODES.get(page.photometric)
    if mode == "YCbCr" and page.compression == COMPRESSION.JPEG and page.planarconfig == 1:
        mode = "RGB"  # The JPEG decoder converts it.
    if (
        mode is None
        or page.dtype is None
        or page.dtype.kind == "c"
        or page.compression not in tifffile.TIFF.DECOMPRESSORS
        or page.samplesperpixel < Image.getmodebands(mode)
        or (mode == "YCbCr" and page.subsampling not in (None, (1, 1)))
        or (mode == "LAB" and page.dtype.kind == "f")
    ):
        raise UnreadableImage(
            f"a TIFF layout that is not supported ({_layout(page)}): save it as 8- or 16-bit RGB"
        )
    return mode


def _layout(page: tifffile.TiffPage) -> str:
    colours, compression = (getattr(it, "name", it) for it in (page.photometric, page.compression))
    numbers = NUMBERS.get(page.sampleformat, "untyped")
    return (
        f"colour model {colours}, {page.samplesperpixel} x {page.bitspersample}-bit {numbers} "
        f"samples, compression {compression}"
    )


def _samples(page: tifffile.TiffPage) -> np.ndarray:
    """Returns (height, width, n_samples)."""
    assert page.dtype is not None
    if max(page.size, math.prod(page.chunks)) * page.dtype.itemsize > MAX_SAMPLE_BYTES:
        raise UnreadableImage(
            f"its samples ({_layout(page)}) are larger than the limit of "
            f"{MAX_SAMPLE_BYTES // 10**9} GB: save a smaller copy"
        )
    # tifffile would fill what is missing with black.
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(pieces) < math.prod(page.chunked) or not all(
        0 < start < start + length <= page.parent.filehandle.size for start, length in pieces
    ):
        raise ValueError("some of its pixels are missing")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
    return samples.view(np.uint8) if samples.dtype == bool else samples


def _alpha(
    page: tifffile.TiffPage, samples: np.ndarray, n_colours: int
) -> tuple[np.ndarray | None, bool]:
    """Its 8-bit opacity, if it has one, and whether the colours are multiplied by it."""
    kinds = page.extrasamples
    if not kinds and (n_colours, samples.shape[-1]) == (3, 4):
        kinds = (EXTRASAMPLE.UNASSALPHA,)
    for place, kind in enumerate(kinds, samples.shape[-1] - len(kinds)):
        if kind != EXTRASAMPLE.UNSPECIFIED:
            return _to_bytes(page, samples[..., place]), kind == EXTRASAMPLE.ASSOCALPHA
    return None, False


def _colour_bytes(page: tifffile.TiffPage, colours: np.ndarray, mode: str) -> np.ndarray:
    colours = _to_bytes(page, colours, is_grey=mode == "L")
    is_inverted = (
        page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags
    )
    return 255 - colours if is_inverted else colours


def _to_bytes(page: tifffile.TiffPage, samples: np.ndarray, is_grey: bool = False) -> np.ndarray:
    """On the scales that the layouts which Pillow reads are given."""
    # tifffile scales samples of unequal depths to its type.
    bits = 8 * samples.itemsize if isinstance(page.bitspersample, tuple) else page.bitspersample
    is_float, is_signed = samples.dtype.kind == "f", samples.dtype.kind == "i"
    # Signed samples start from black at zero, unless they reach far to both sides of it.
    if is_signed and min(-int(samples.min()), int(samples.max())) >= 2 ** (bits - 2):
        samples = samples.view(f"u{samples.itemsize}") ^ (1 << bits - 1)
        is_signed = False
    if not (is_float or is_signed or (is_grey and bits > 8)):
        if bits < 8:
            return (samples.astype(np.uint16) * 255 // (2**bits - 1)).astype(np.uint8)
        return samples if bits == 8 else (samples >> bits - 8).astype(np.uint8)
    parts = np.array_split(samples, min(len(samples), samples.size // BAND_PIXELS + 1))
    white = white_level(max(float(finite_floats(part).max()) for part in parts), is_float)
    if is_signed and not is_grey:
        white = 2 ** (bits - 1) - 1
    return np.concatenate([eight_bits(part, white) for part in parts])
