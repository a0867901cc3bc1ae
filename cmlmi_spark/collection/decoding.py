"""An image file's bytes as an upright RGB picture of a bounded size."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from cmlmi_spark.collection.names import is_camera_raw

MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below what phones now take.

# Pillow knows other formats too, some of which start a program to be decoded.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF")
# The fast reductions alias, so they stop at this many times the final size.
FILTERED_FACTOR = 1.5
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
CAMERA_RAW = "a camera-raw file: export it as JPEG or TIFF"
TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels: save a smaller copy"


class UnreadableImage(Exception):
    """The file itself is at fault. The message is a reason for users."""


def decode_image(data: bytes, pixels: int, name: str = "") -> Image.Image:
    """The upright sRGB image on white, reduced to about `pixels` in area if it is larger.

    The content decides the format; `name` only serves to recognise camera-raw files.
    """
    if is_camera_raw(name):
        raise UnreadableImage(CAMERA_RAW)
    with open_image(data) as image:
        box = None
        if image.format in ("JPEG", "MPO"):
            size = _reduced_size(image.size, pixels)
            width, height = (math.ceil(FILTERED_FACTOR * side) for side in size)
            drafted = image.draft(None, (width, height))
            box = drafted[1] if drafted else None
            image.load()
        else:
            image.load()  # Loading a TIFF or HEIC file turns it upright, so measure afterwards.
            size = _reduced_size(image.size, pixels)
        turn = _turn_to_upright(image)
        opaque = _on_white(_eight_bits(image))
        reduced = opaque.resize(size, Image.Resampling.LANCZOS, box, FILTERED_FACTOR)
        picture = _to_srgb(reduced, image.info.get("icc_profile"))
    picture.info = {}  # Or saving it would write the orientation that was just applied.
    return picture if turn is None else picture.transpose(turn)


@contextmanager
def open_image(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """The image with only its header read. Any failure inside the block is UnreadableImage."""
    if not data:
        raise UnreadableImage("the file is empty")
    formats = (*FORMATS, _heif_format()) if data[4:8] == b"ftyp" else FORMATS
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif\.")
            with Image.open(io.BytesIO(data), formats=formats) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UnreadableImage(TOO_LARGE)
                if image.format == "TIFF" and _holds_sensor_data(image, data):
                    raise UnreadableImage(CAMERA_RAW)
                yield image
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("damaged, or not an image in a supported format") from error
    except Exception as error:  # Decoders report damage with nearly every kind of exception.
        raise UnreadableImage(f"truncated or damaged ({' '.join(str(error).split())})") from error


@cache
def _heif_format() -> str:
    """Loaded on first use, because most runs never meet such a file."""
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, decode_threads=1)
    return "HEIF"


def _holds_sensor_data(tiff: Image.Image, data: bytes) -> bool:
    """DNG and CR2 files pass for TIFF, and would decode to their preview."""
    return data[8:11] == b"CR\x02" or ExifTags.Base.DNGVersion in tiff.getexif()


def _reduced_size(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(pixels / (size[0] * size[1])))
    width, height = (min(max(round(side * scale), 1), pixels) for side in size)
    return width, height


def _turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata is no reason to lose a good picture.
        return None


def _eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey images, which Pillow would clip to white. It scales colour ones itself."""
    if not image.mode.startswith(("I", "F")):
        return image
    samples = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    hidden = samples == image.info["transparency"] if "transparency" in image.info else None
    # Instruments store 10 or 12 bits in 16, which would be black on the full scale.
    whites = (255, 1023, 4095, 65535) if image.mode != "F" else (1.5, 255, 65535)
    brightest = float(samples.max())
    white = next((white for white in whites if brightest <= white), brightest)
    # Floating-point white is 1, which highlights overshoot.
    samples *= 255 / math.floor(white)
    grey = samples.round(out=samples).clip(0, 255, out=samples).astype(np.uint8)
    if hidden is not None:
        grey[hidden] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    """An opaque image, in a mode that can be filtered."""
    if image.has_transparency_data:
        translucent = image if image.mode == "RGBA" else image.convert("RGBA")
        page = Image.new("RGB", image.size, "white")
        page.paste(translucent, mask=translucent)
        return page
    if image.mode in ("RGB", "L", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """The same numbers are other colours in Adobe RGB, Display P3 or a printer's CMYK."""
    transform = _colour_transform(profile, image.mode) if isinstance(profile, bytes) else None
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(maxsize=16)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged, or made for another mode: viewers ignore those too."""
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
