"""The day on which a photograph was taken, by the camera's clock."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from PIL import ExifTags

from cmlmi_spark.images import containers
from cmlmi_spark.images.metadata import Metadata, read_metadata

# The other dates tell when a file was scanned or edited.
XMP_DATES = (
    "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal",
    "{http://ns.adobe.com/photoshop/1.0/}DateCreated",
)
DATE = re.compile(r"\s*(\d{4})(?:[-:/](\d\d))?(?:[-:/](\d\d))?")


def capture_date(data: bytes) -> str:
    """As 2019-07-14. It is shorter where XMP tells only a year or a month, and empty with none."""
    for found in filter(None, map(DATE.match, _stated(data))):
        with suppress(ValueError):  # A camera whose clock was never set writes zeros.
            date(*(int(it or 1) for it in found.groups()))
            return "-".join(filter(None, found.groups()))
    return ""


def _stated(data: bytes) -> Iterator[str]:
    metadata = read_metadata(data)
    # A TIFF file, which most camera-raw files are, is itself laid out as EXIF.
    exif = Metadata(exif=data) if data.startswith(containers.TIFF_SIGNATURES) else metadata
    yield str(exif.exif_tags().get(ExifTags.Base.DateTimeOriginal))
    if containers.container_of(data) == "RAW":
        yield _of_raw(data)
    for packet in metadata.xmp:
        from cmlmi_spark.images.xmp import parse_xmp, property_values

        with suppress(ValueError):
            document = parse_xmp(packet)
            yield from (it for name in XMP_DATES for it in property_values(document, name))


def _of_raw(data: bytes) -> str:
    import rawpy

    with (
        suppress(rawpy.LibRawError, ValueError, OverflowError),
        rawpy.imread(io.BytesIO(data)) as raw,
    ):
        if (time := raw.other.timestamp).timestamp() > 0:
            return time.isoformat()
    return ""
