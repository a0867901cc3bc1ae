"""The blocks of metadata in an image file, wherever its format or a common tool puts them."""

import io
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from PIL import ExifTags, Image

from cmlmi_spark.images import containers

MAX_BLOCK_BYTES = 64 * 10**6
"""Of all the compressed blocks in a file, once unpacked."""

EXIF_HEADER = b"Exif\0\0"
XMP_HEADER = b"http://ns.adobe.com/xap/1.0/\0"
XMP_EXTENSION_HEADER = b"http://ns.adobe.com/xmp/extension/\0"
UUID_BOXES = {
    bytes.fromhex("be7acfcb97a942e89c71999491e3afac"): b"xml ",
    bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38"): b"iptc",
    b"JpgTiffExif->JP2": b"exif",
}
PHOTOSHOP_HEADER = b"Photoshop 3.0\0"
PROFILE_HEADER = b"ICC_PROFILE\0"
PHOTOSHOP_IPTC = 0x0404
IPTC_KEYWORD = (2, 25)


@dataclass
class Metadata:
    xmp: list[bytes] = field(default_factory=list)
    exif: bytes = b""
    iptc: bytes = b""
    """Its records, bare or among Photoshop's resources."""
    colour_profile: bytes = b""
    windows_keywords: bytes = b""

    def exif_tags(self) -> dict[int, Any]:
        """Those that can be read."""
        tags: dict[int, Any] = {}
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            exif = Image.Exif()
            exif.load(self.exif)
            tags.update(exif)
            tags.update(exif.get_ifd(ExifTags.IFD.Exif))
        return tags

    def iptc_keywords(self) -> Iterator[bytes]:
        records, start = _iptc_records(self.iptc.removeprefix(PHOTOSHOP_HEADER)), 0
        while records[start : start + 1] == b"\x1c":
            kind = tuple(records[start + 1 : start + 3])
            length, start = int.from_bytes(records[start + 3 : start + 5]), start + 5
            if length > 0x8000:  # Then it counts the bytes of the true length.
                end = start + length - 0x8000
                length, start = int.from_bytes(records[start:end]), end
            if kind == IPTC_KEYWORD and start + length <= len(records):
                yield records[start : start + length]
            start += length


def read_metadata(data: bytes) -> Metadata:
    """A damaged block is left out. `data` may be only the start of a JPEG file."""
    found = Metadata()
    if read := READERS.get(containers.container_of(data)):
        read(data, found)
    if not found.windows_keywords and found.exif:
        keywords = found.exif_tags().get(ExifTags.Base.XPKeywords)
        found.windows_keywords = keywords if isinstance(keywords, bytes) else b""
    return found


def _read_jpeg(data: bytes, found: Metadata) -> None:
    """A block that is too long for one segment goes on in others."""
    extension, profile, resources = [], [], []
    for segment in containers.jpeg_segments(data):
        body = bytes(segment.body)
        if body.startswith(EXIF_HEADER):
            found.exif = found.exif or body
        elif body.startswith(XMP_HEADER):
            found.xmp.append(body.removeprefix(XMP_HEADER))
        elif body.startswith(XMP_EXTENSION_HEADER):
            extension.append(body.removeprefix(XMP_EXTENSION_HEADER))
        elif body.startswith(PROFILE_HEADER):
            profile.append(body.removeprefix(PROFILE_HEADER))
        elif body.startswith(PHOTOSHOP_HEADER):
            resources.append(body.removeprefix(PHOTOSHOP_HEADER))
    # Each piece starts with its place in the whole.
    found.colour_profile = b"".join(piece[2:] for piece in sorted(profile))
    found.xmp += [b"".join(piece[40:] for piece in sorted(extension))] if extension else []
    found.iptc = b"".join(resources)


def _read_png(data: bytes, found: Metadata) -> None:
    room = MAX_BLOCK_BYTES

    def unpack(packed: bytes) -> bytes:
        nonlocal room
        block = zlib.decompressobj().decompress(packed, max(room, 1))
        room -= len(block)
        return block

    for chunk in containers.png_chunks(data):
        if chunk.kind == b"eXIf":
            found.exif = bytes(chunk.body)
        if chunk.kind not in (b"iCCP", b"tEXt", b"zTXt", b"iTXt"):
            continue
        name, _, text = bytes(chunk.body).partition(b"\0")
        with suppress(zlib.error, ValueError, IndexError):
            if chunk.kind == b"iCCP":
                found.colour_profile = unpack(text[1:])
            elif name == b"XML:com.adobe.xmp" or name.startswith(b"Raw profile type "):
                if chunk.kind == b"iTXt":
                    is_packed, text = text[0], text[2:].split(b"\0", 2)[2]
                    text = unpack(text) if is_packed else text
                _read_png_text(name, unpack(text[1:]) if chunk.kind == b"zTXt" else text, found)


def _read_png_text(name: bytes, text: bytes, found: Metadata) -> None:
    if name == b"XML:com.adobe.xmp":
        found.xmp.append(text)
        return
    # ImageMagick, GIMP and Exiv2 write a line for the name, one for the length, and hexadecimal.
    kind, block = name.split()[-1].lower(), bytes.fromhex(text.split(b"\n", 3)[3].decode("ascii"))
    if kind == b"xmp" or block.startswith(XMP_HEADER):
        found.xmp.append(block.removeprefix(XMP_HEADER))
    elif kind in (b"exif", b"app1"):
        found.exif = found.exif or block
    elif kind == b"iptc" or (kind == b"8bim" and not found.iptc):
        found.iptc = block


def _read_gif(data: bytes, found: Metadata) -> None:
    """The packet is plain text, followed by a ramp of bytes that leads decoders past it."""
    packet, ramp, _ = data.partition(b"!\xff\x0bXMP DataXMP")[2].partition(b"\x01\xff\xfe\xfd")
    found.xmp += [packet] if ramp else []


def _read_webp(data: bytes, found: Metadata) -> None:
    for chunk in containers.webp_chunks(data):
        if chunk.kind == b"XMP ":
            found.xmp.append(bytes(chunk.body))
        elif chunk.kind == b"EXIF":
            found.exif = bytes(chunk.body)
        elif chunk.kind == b"ICCP":
            found.colour_profile = bytes(chunk.body)


def _read_heif(data: bytes, found: Metadata) -> None:
    for number, kind in containers.heif_item_types(data).items():
        if kind == b"Exif" and not found.exif:
            item = containers.heif_item(data, number)
            found.exif = item[4 + int.from_bytes(item[:4]) :]
        elif kind == b"mime" and b"rdf:RDF" in (item := containers.heif_item(data, number)):
            found.xmp.append(item)


def _read_boxes(data: bytes, found: Metadata) -> None:
    """JPEG XL names its boxes, and may pack them. JPEG 2000 and CR3 tell theirs by a UUID."""
    for kind, body, _ in containers.heif_boxes(data):
        if kind == b"uuid":
            kind, body = UUID_BOXES.get(bytes(body[:16]), kind), body[16:]
        elif kind == b"brob" and body[:4] in (b"Exif", b"xml "):
            import imagecodecs

            with suppress(imagecodecs.BrotliError):
                unpacked = imagecodecs.brotli_decode(bytes(body[4:]), out=MAX_BLOCK_BYTES)
                kind, body = bytes(body[:4]), memoryview(unpacked)
        if kind == b"Exif":
            found.exif = bytes(body[4 + int.from_bytes(body[:4]) :])
        elif kind == b"exif":
            found.exif = bytes(body)
        elif kind == b"iptc":
            found.iptc = bytes(body)
        elif kind == b"xml " and b"rdf:RDF" in (packet := bytes(body)):
            found.xmp.append(packet)
        elif kind == b"jp2h" and (colours := containers.heif_box(body, b"colr"))[:1] != b"\1":
            found.colour_profile = bytes(colours[3:])


def _read_raw(data: bytes, found: Metadata) -> None:
    """CR2 is a TIFF file too."""
    (_read_tiff if data.startswith(containers.TIFF_SIGNATURES) else _read_boxes)(data, found)


def _read_tiff(data: bytes, found: Metadata) -> None:
    from cmlmi_spark.images.tiff import first_page

    blocks = {}
    with suppress(Exception), first_page(io.BytesIO(data)) as page:
        # Their declared types vary from tool to tool, so they are taken as bytes.
        blocks = {tag.code: (tag.valueoffset, tag.valuebytecount) for tag in page.tags.values()}

    def block(code: int) -> bytes:
        start, length = blocks.get(code, (0, 0))
        return data[start : start + length]

    found.xmp += filter(None, [block(ExifTags.Base.XMLPacket)])
    found.iptc = block(ExifTags.Base.IPTCNAA) or block(ExifTags.Base.ImageResources)
    found.windows_keywords = block(ExifTags.Base.XPKeywords)


def _iptc_records(block: bytes) -> bytes:
    start = 0
    with suppress(struct.error):
        while block[start : start + 4] == b"8BIM":
            code, name_length = struct.unpack_from(">HB", block, start + 4)
            start += 12 + name_length // 2 * 2
            (length,) = struct.unpack_from(">I", block, start - 4)
            if code == PHOTOSHOP_IPTC:
                return block[start : start + length]
            start += length + length % 2
    return block


READERS: dict[str | None, Callable[[bytes, Metadata], None]] = {
    "JPEG": _read_jpeg,
    "PNG": _read_png,
    "GIF": _read_gif,
    "WEBP": _read_webp,
    "HEIF": _read_heif,
    "TIFF": _read_tiff,
    "JXL": _read_boxes,
    "JP2": _read_boxes,
    "RAW": _read_raw,
}
