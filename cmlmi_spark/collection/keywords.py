"""The keywords that photo tools keep in an image and in its sidecars."""

import errno
from collections.abc import Iterator
from contextlib import suppress

from lxml import etree
from PIL import ImageFile, IptcImagePlugin

from cmlmi_spark.collection.decoding import UnreadableImage, open_image
from cmlmi_spark.collection.files import FAULTS, read_file
from cmlmi_spark.collection.names import is_camera_raw
from cmlmi_spark.collection.words import word_key
from cmlmi_spark.collection.xmp import PREDICTED, SUBJECT, parse_xmp, property_values, sidecar_names
from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder

HIERARCHIES = {
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject": "|",
    "{http://www.digikam.org/ns/1.0/}TagsList": "/",
}
IPTC_KEYWORDS = (2, 25)
IPTC_KEYWORD_BYTES = 64
JPEG_HEADER_BYTES = 256 * 1024


def read_keywords(root: Folder, image: str) -> list[str]:
    """An image's XMP and IPTC keywords and its sidecars', but none that our export wrote.

    A file that is at fault has no keywords; a passing storage error is raised as OSError.
    """
    packet, iptc = _embedded(root, image)
    packets = []
    for name, data in [(image, packet), *_sidecars(root, image)]:
        try:
            packets += [parse_xmp(data)] if data else []
        except ValueError as error:
            log.warning("The XMP keywords in %s are ignored: %s.", name, error)
    keywords = [word for xmp in packets for word in _xmp_keywords(xmp)]
    # IPTC cuts long keywords short, and XMP has them whole.
    cut_short = {word.encode()[:IPTC_KEYWORD_BYTES].strip() for word in keywords}
    keywords += (_iptc_text(word) for word in iptc if word.strip() not in cut_short)
    # Photo tools copy a sidecar's keywords into the image, so ours are left out everywhere.
    ours = {word_key(word) for xmp in packets for word in property_values(xmp, PREDICTED)}
    return [word for word in dict.fromkeys(keywords) if word and word_key(word) not in ours]


def image_keywords(root: Folder, image: str) -> list[str]:
    """The keywords inside the image itself, including any of ours that a tool copied there."""
    packet, iptc = _embedded(root, image)
    keywords = [_iptc_text(word) for word in iptc]
    with suppress(ValueError):
        keywords += _xmp_keywords(parse_xmp(packet))
    return keywords


def _xmp_keywords(xmp: etree._Element) -> list[str]:
    """The hierarchies also hold keywords kept from export, so they only stand in."""
    return property_values(xmp, SUBJECT) or [
        path.rpartition(separator)[2]
        for name, separator in HIERARCHIES.items()
        for path in property_values(xmp, name)
    ]


def _sidecars(root: Folder, image: str) -> Iterator[tuple[str, bytes]]:
    return ((name, _read(root, name)) for name in sidecar_names(image))


def _read(root: Folder, name: str, limit: int | None = None) -> bytes:
    try:
        return read_file(root, name, limit)
    except OSError as error:
        if error.errno not in FAULTS:
            raise
        if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
            log.warning("The keywords in %s are ignored: %s.", name, FAULTS[error.errno])
        return b""


def _embedded(root: Folder, image: str) -> tuple[bytes, list[bytes]]:
    """The XMP packet and the IPTC keywords. A JPEG has both in its header, so that is enough."""
    if is_camera_raw(image):
        return b"", []
    start = _read(root, image, JPEG_HEADER_BYTES)
    if start.startswith(b"\xff\xd8"):
        with suppress(UnreadableImage):
            return _metadata(start)
    with suppress(UnreadableImage):
        return _metadata(_read(root, image) if len(start) == JPEG_HEADER_BYTES else start)
    return b"", []


def _metadata(data: bytes) -> tuple[bytes, list[bytes]]:
    with open_image(data) as image:
        if image.format == "PNG" and "xmp" not in image.info and b"XML:com.adobe.xmp" in data:
            image.load()  # The packet comes after the pixels.
        packet = image.info.get("xmp") or b""
        return packet.encode() if isinstance(packet, str) else bytes(packet), _iptc_keywords(image)


def _iptc_keywords(image: ImageFile.ImageFile) -> list[bytes]:
    try:
        keywords = (IptcImagePlugin.getiptcinfo(image) or {}).get(IPTC_KEYWORDS)
    except Exception:  # A damaged block must not cost the XMP keywords too.
        return []
    return list(filter(None, keywords if isinstance(keywords, list) else [keywords]))


def _iptc_text(word: bytes) -> str:
    """IPTC predates UTF-8, and tools that write UTF-8 seldom declare it, so both are in use."""
    try:
        text = word.decode("utf-8")
    except UnicodeDecodeError:
        text = word.decode("cp1252", "replace")
    return text.strip("\0 ")
