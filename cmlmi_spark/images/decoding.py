"""An image file's bytes as an upright RGB picture of a bounded size."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import NamedTuple

from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from cmlmi_spark.images.containers import container_of, heif_box, heif_boxes
from cmlmi_spark.images.damaged_images import bare_file, without_filler
from cmlmi_spark.images.downscaling import Box, reduce_to_srgb, reduced_size
from cmlmi_spark.images.file_names import is_camera_raw
from cmlmi_spark.images.metadata import read_metadata
from cmlmi_spark.images.unreadable import MAX_PIXELS, TOO_LARGE, check_size, is_memory_short
from cmlmi_spark.images.unreadable import TooLargeForMemory as TooLargeForMemory
from cmlmi_spark.images.unreadable import UnreadableImage as UnreadableImage

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below what phones now take.

# Pillow knows other formats too, some of which start a program to be decoded.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF")
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A JPEG decoded smaller aliases a little, so it is left this much for the filter. That still lets
# a 12-megapixel photograph decode at an eighth of its size, from its blocks' means alone.
DRAFT_FACTOR = 1.3
ORIENTATION = ExifTags.Base.Orientation
WHOLE_JPEG_BYTES = 2**24
"""libjpeg takes a slower way through the end of each piece that it is given."""
TIFF_WHITE_IS_ZERO, TIFF_PALETTE, TIFF_YCBCR = 0, 3, 6
TIFF_UNSIGNED = 1
TIFF_PREVIEW = 1


class Decoded(NamedTuple):
    picture: Image.Image
    full_size: tuple[int, int]
    """Upright, before it was reduced."""


def decode_image(data: bytes | Image.Image, pixels: int, name: str = "") -> Image.Image:
    """The upright sRGB image on white, reduced to about `pixels` in area if it is larger.

    The content decides the format; `name` only serves to recognise camera-raw files.
    """
    if isinstance(data, bytes):
        return _decode_any(data, pixels, name).picture
    with _refusing():
        copy = data.copy()  # This loads it, which turns a TIFF upright.
        copy.getexif()[ORIENTATION] = data.getexif().get(ORIENTATION, 1)
        return _picture(copy, pixels).picture


def upright_size(data: bytes, name: str = "") -> tuple[int, int]:
    """Width and height. A JPEG's come from its header; any other file is decoded."""
    if container_of(data) == "JPEG":
        with suppress(Exception), warnings.catch_warnings(action="ignore"), _open(data) as image:
            return _turned(image.size, _orientation(image, data))
    return _decode_any(data, 1, name).full_size


def _decode_any(data: bytes, pixels: int, name: str) -> Decoded:
    if not data:
        raise UnreadableImage("the file is empty")
    container = container_of(data)
    if is_camera_raw(name) and container in (None, "TIFF"):
        container = "RAW"
    decoders = {"TIFF": _decode_tiff, "RAW": _decode_raw, "JXL": _decode_jxl, "JP2": _decode_jp2}
    with _refusing():
        return decoders.get(container or "", _decode)(without_filler(data), pixels)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif\.|tifffile\.")
            yield
    except UnreadableImage:
        raise
    except MemoryError as error:
        raise TooLargeForMemory(
            "there is not enough memory to decode it: allow more, or save a smaller copy"
        ) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("damaged, or not an image in a supported format") from error
    except Exception as error:  # Decoders report damage with nearly every kind of exception.
        reason = f"truncated or damaged ({' '.join(str(error).split())})"
        if is_memory_short():  # Most decoders report that just as they report damage.
            raise TooLargeForMemory(f"{reason}, or there is not enough memory for it") from error
        raise UnreadableImage(reason) from error


def _decode(data: bytes, pixels: int) -> Decoded:
    """A fault or sheer bulk outside the pixels does not cost the picture."""
    try:
        with closing(_open(data)) as image:
            return _picture(image, pixels, data)
    except (UnreadableImage, MemoryError, Image.DecompressionBombError):
        raise
    except Exception:
        if (bare := bare_file(data)) is None:
            raise
    with _open(bare) as image:
        if image.format not in ("HEIF", "AVIF"):
            _give_metadata(image, data)
        return _picture(image, pixels, data)


def _give_metadata(image: Image.Image, data: bytes) -> None:
    metadata = read_metadata(data)
    image.info["icc_profile"] = metadata.colour_profile or None
    if orientation := metadata.exif_tags().get(ORIENTATION):
        image.getexif()[ORIENTATION] = orientation


def _decode_raw(data: bytes, pixels: int) -> Decoded:
    # These four modules are loaded on first use, because most runs never meet such a file.
    from cmlmi_spark.images import camera_raw

    image, sensor = camera_raw.decode(data)
    return _picture(image, pixels, full_size=sensor)


def _decode_jxl(data: bytes, pixels: int) -> Decoded:
    from cmlmi_spark.images import jpeg_xl

    check_size(*jpeg_xl.stated_size(data))
    if jpeg := jpeg_xl.original_jpeg(data):
        return _decode(jpeg, pixels)
    return _picture(jpeg_xl.decode(data), pixels)


def _decode_jp2(data: bytes, pixels: int) -> Decoded:
    from cmlmi_spark.images import jpeg_2000

    image, full_size = jpeg_2000.decode(data, pixels)
    _give_metadata(image, data)
    return _picture(image, pixels, full_size=full_size)


def _decode_tiff(data: bytes, pixels: int) -> Decoded:
    try:
        with closing(_open(data)) as image:
            assert isinstance(image, TiffImagePlugin.TiffImageFile)
            if _is_raw(image.tag_v2):
                return _decode_raw(data, pixels)
            if not _is_misread(image.tag_v2):
                return _picture(image, pixels, data)
    except (UnreadableImage, MemoryError, Image.DecompressionBombError):
        raise
    except Exception:  # Pillow reports another layout just as it reports damage.
        pass
    from cmlmi_spark.images import tiff

    with tiff.first_page(io.BytesIO(data)) as page:
        if page.is_dng:
            return _decode_raw(data, pixels)
        return _picture(tiff.decode_page(page), pixels)


def _is_raw(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """Whether Pillow would show only the thumbnail that comes first in a camera's file."""
    tag = ExifTags.Base
    is_thumbnail = tags.get(tag.NewSubfileType) == TIFF_PREVIEW
    return tag.DNGVersion in tags or (is_thumbnail and tag.SubIFDs in tags and tag.Make in tags)


def _is_misread(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    """Whether Pillow would overlook a tag that says what the samples mean."""
    tag = ExifTags.Base
    colours, is_packed = tags.get(tag.PhotometricInterpretation), tags.get(tag.Compression, 1) != 1
    bits, numbers = tags.get(tag.BitsPerSample, (1,))[0], tags.get(tag.SampleFormat, (1,))[0]
    is_planar = tags.get(tag.PlanarConfiguration) == 2
    if colours == TIFF_YCBCR:
        return not is_packed and (is_planar or tags.get(tag.YCbCrSubSampling, (1, 1)) != (1, 1))
    return (
        (is_planar and (not is_packed or tag.ExtraSamples in tags))
        or (colours == TIFF_WHITE_IS_ZERO and bits > 8)
        or (colours == TIFF_PALETTE and max(tags[tag.ColorMap]) < 256)
        or numbers != TIFF_UNSIGNED
        or bits > 16
    )


def _open(data: bytes) -> Image.Image:
    formats = (*FORMATS, _heif_format()) if container_of(data) == "HEIF" else FORMATS
    image = Image.open(io.BytesIO(data), formats=formats)
    check_size(*image.size)
    return image


@cache
def _heif_format() -> str:
    """Loaded on first use, because most runs never meet such a file."""
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, decode_threads=1)
    return "HEIF"


def _picture(
    image: Image.Image, pixels: int, data: bytes = b"", full_size: tuple[int, int] | None = None
) -> Decoded:
    """`full_size` is that of a file of which `image` is a smaller version."""
    box: Box | None = None
    is_jpeg = image.format in ("JPEG", "MPO")
    if not is_jpeg:
        image.load()  # Loading a TIFF or HEIC file turns it upright, so measure afterwards.
    full_size = full_size or image.size
    size = reduced_size(image.size, pixels)
    if is_jpeg:
        width, height = (math.ceil(DRAFT_FACTOR * side) for side in size)
        drafted = image.draft(None, (width, height))
        box = drafted[1] if drafted else None
        image.decodermaxblock = WHOLE_JPEG_BYTES  # type: ignore[attr-defined]
        image.load()
    turn, orientation = None, 1
    with suppress(Exception):  # Damaged metadata is no reason to lose a good picture.
        turn = TO_UPRIGHT.get(orientation := _orientation(image, data))
    picture = reduce_to_srgb(image, size, box)
    picture.info = {}  # Or saving it would write the orientation that was just applied.
    upright = picture if turn is None else picture.transpose(turn)
    return Decoded(upright, _turned(full_size, orientation))


def _turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation in (5, 6, 7, 8) else size


def _orientation(image: Image.Image, data: bytes) -> int:
    """HEIC and AVIF have boxes that turn the picture. EXIF counts only where they have none."""
    if image.format in ("HEIF", "AVIF"):
        properties = heif_boxes(heif_box(data, b"meta", b"iprp", b"ipco"))
        if not any(box.kind in (b"irot", b"imir") for box in properties):
            tags = read_metadata(data).exif_tags()
            taken = tags.get(ExifTags.Base.ExifImageHeight), tags.get(ExifTags.Base.ExifImageWidth)
            # Some converters turn the pixels, and copy the camera's EXIF as it was.
            is_turned = image.width != image.height and taken == image.size
            return 1 if is_turned else tags.get(ORIENTATION, 1)
    return image.getexif().get(ORIENTATION, 1)
