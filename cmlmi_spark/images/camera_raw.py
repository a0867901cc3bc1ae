"""A camera-raw file as the preview that its camera made, read by LibRaw."""

import io

import rawpy
from PIL import ExifTags, Image

from cmlmi_spark.images.unreadable import UnreadableImage, check_size

SHORTEST_PREVIEW = 640
"""Of its longer side. A smaller one is only a thumbnail, so the sensor's data is developed."""
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
"""EXIF's, by LibRaw's `flip`."""


def decode(data: bytes) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, and the size of the developed one, on the same side."""
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            sizes = raw.sizes
            sensor = sizes.crop_width or sizes.width, sizes.crop_height or sizes.height
            orientation = ORIENTATIONS[sizes.flip]
            image = _preview(raw)
            if image is None or max(image.size) < min(SHORTEST_PREVIEW, max(sensor) // 2):
                check_size(sizes.raw_width, sizes.raw_height)
                pixels = raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0)
                image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError from error
    except rawpy.LibRawError as error:
        raise UnreadableImage(
            "a camera-raw file that is damaged, or of a kind that LibRaw does not know: "
            "export it as JPEG, TIFF or DNG"
        ) from error
    if (image.width - image.height) * (sensor[0] - sensor[1]) < 0:  # Phones turn their previews.
        orientation, sensor = 1, sensor[::-1]
    check_size(*image.size)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image, sensor


def _preview(raw: rawpy.RawPy) -> Image.Image | None:
    try:
        preview = raw.extract_thumb().data
        if isinstance(preview, bytes):
            return Image.open(io.BytesIO(preview), formats=["JPEG"])
        return Image.fromarray(preview[..., 0] if preview.shape[-1] == 1 else preview).copy()
    except (rawpy.LibRawNonFatalError, NotImplementedError, OSError):
        return None
