"""The parts of an image file, found without decoding it and in spite of damage to other parts."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JXL_CODESTREAM, JP2_CODESTREAM = b"\xff\x0a", b"\xff\x4f\xff\x51"
SIGNATURES = {
    "JPEG": b"\xff\xd8",
    "PNG": PNG_SIGNATURE,
    "JXL": JXL_CODESTREAM + b"|.{4}JXL \r\n",
    "JP2": JP2_CODESTREAM + b"|.{4}jP  \r\n",
    # Canon's CR2, CR3 and CRW, Fujifilm, Olympus, Panasonic, Minolta and Sigma. The rest are TIFF.
    "RAW": rb"II\*\0.{4}CR\x02|.{4}ftypcrx |II.{4}HEAPCCDR|FUJIFILM|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb",
    "TIFF": b"|".join(map(re.escape, TIFF_SIGNATURES)),
    "GIF": b"GIF8",
    "WEBP": b"RIFF.{4}WEBP",
    "HEIF": b".{4}ftyp",  # Both HEIC and AVIF.
}

JPEG_START, JPEG_END, JPEG_SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
JPEG_TABLES = frozenset(bytes([0xFF, code]) for code in (0xC4, 0xCC, 0xDB, 0xDD))
JPEG_FRAMES = frozenset(bytes([0xFF, code]) for code in (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA))
# Not a stuffed zero, a restart or padding, all of which occur inside a scan.
JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")


class FileBlock(NamedTuple):
    kind: bytes
    body: memoryview
    """Shorter than its header says, if the file ends early."""
    whole: memoryview
    """With its header, and with a JPEG scan's data."""


def container_of(data: bytes) -> str | None:
    return next((name for name, start in SIGNATURES.items() if re.match(start, data, re.S)), None)


def jpeg_segments(data: bytes, with_scans: bool = False) -> Iterator[FileBlock]:
    """Without scans, it ends at the header of the first, and so reads none of the pixels."""
    view, position = memoryview(data), 2
    while (marker := JPEG_MARKER.search(data, position)) and marker[0] != JPEG_END:
        kind, start = marker[0], marker.start()
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        body = view[start + 4 : end]
        if kind == JPEG_START:  # A thumbnail, in a segment whose length is wrong.
            position = data.find(JPEG_END, start) % len(data) + 2
            continue
        if kind == JPEG_SCAN and not with_scans:
            yield FileBlock(kind, body, view[start:end])
            return
        if kind == JPEG_SCAN:
            following = JPEG_MARKER.search(data, end)
            end = following.start() if following else len(data)
        yield FileBlock(kind, body, view[start:end])
        is_sound = kind in JPEG_TABLES or kind in JPEG_FRAMES or data[end : end + 1] in b"\xff"
        position = end if is_sound else start + 2


def png_chunks(data: bytes) -> Iterator[FileBlock]:
    view, start = memoryview(data), len(PNG_SIGNATURE)
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if kind == b"IEND" or not kind.isalpha():
            return
        yield FileBlock(
            kind, view[start + 8 : start + 8 + length], view[start : start + 12 + length]
        )
        start += 12 + length


def webp_chunks(data: bytes) -> Iterator[FileBlock]:
    view, start = memoryview(data), 12
    while start + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, start)
        if not kind.strip().isalnum():
            return
        yield FileBlock(
            kind, view[start + 8 : start + 8 + length], view[start : start + 8 + length]
        )
        start += 8 + length + length % 2


def heif_boxes(data: bytes | memoryview) -> Iterator[FileBlock]:
    """Those side by side, in a file or in another box."""
    view, start = memoryview(data), 0
    while start + 8 <= len(view):
        length, kind = struct.unpack_from(">I4s", view, start)
        header = 16 if length == 1 else 8
        if length == 1:
            length = int.from_bytes(view[start + 8 : start + 16])
        length = length or len(view) - start
        if length < header:
            return
        yield FileBlock(kind, view[start + header : start + length], view[start : start + length])
        start += length


def heif_box(data: bytes | memoryview, *path: bytes) -> memoryview:
    """The body of a nested box, which is empty if there is none."""
    body = memoryview(data)
    for kind in path:
        body = next((box.body for box in heif_boxes(body) if box.kind == kind), body[:0])
        if kind == b"meta":
            body = body[4:]  # Its version and flags.
    return body


def heif_item_types(data: bytes | memoryview) -> dict[int, memoryview]:
    """By item number: four letters, such as `hvc1` or `Exif`."""
    table, types = heif_box(data, b"meta", b"iinf"), {}
    for entry in heif_boxes(table[6 if table[:1] == b"\0" else 8 :]):
        end = 8 if entry.body[:1] == b"\3" else 6
        types[int.from_bytes(entry.body[4:end])] = entry.body[end + 2 : end + 6]
    return types


def heif_item(data: bytes, wanted: int) -> bytes:
    """An item's bytes, by the table of locations (ISO 14496-12, 8.11.3)."""
    table, position = heif_box(data, b"meta", b"iloc"), 0

    def take(n_bytes: int) -> int:
        nonlocal position
        position += n_bytes
        return int.from_bytes(table[position - n_bytes : position])

    version = take(4) >> 24
    offset_size, length_size = divmod(take(1), 16)
    base_size, index_size = divmod(take(1), 16)
    number_size = 4 if version == 2 else 2
    take(number_size)
    while position < len(table) and length_size:
        number, is_inline = take(number_size), take(2 if version else 0) & 15 == 1
        take(2)
        base, source = take(base_size), heif_box(data, b"meta", b"idat") if is_inline else data
        item = b""
        for _ in range(min(take(2), len(table))):
            take(index_size if version else 0)
            start, length = base + take(offset_size), take(length_size)
            if number == wanted and len(item) < len(data):
                item += source[start : start + length]
        if number == wanted:
            return item
    return b""
