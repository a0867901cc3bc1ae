"""Small upright JPEGs of any image, since browsers cannot show TIFF or HEIC."""

import io

from cmlmi_spark.collection.decoding import decode_image
from cmlmi_spark.collection.listing import read_image
from cmlmi_spark.storage import Folder

# A panorama of a small area can still be longer than JPEG allows.
LONGEST_SIDE = 4096


def make_thumbnail(collection: Folder, image: str, pixels: int) -> bytes:
    """About `pixels` in area, with none of the file's metadata. Raises UnreadableImage."""
    picture = decode_image(read_image(collection, image), pixels, image)
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()
