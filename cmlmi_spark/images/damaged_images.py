"""A file cut down to what its pixels need, for when a decoder stumbles over the rest."""

import io
import struct
import zlib
from collections.abc import Callable

from PIL import Image

from cmlmi_spark.images import containers
from cmlmi_spark.images.containers import JPEG_END, JPEG_SCAN, JPEG_START
from cmlmi_spark.images.downscaling import bands

JPEG_PROGRESSIVE = (b"\xff\xc2", b"\xff\xca")
# The two segments that say how colours are coded, and their least lengths.
JPEG_COLOUR_HEADERS = {b"JFIF\0": 14, b"Adobe": 12}
JPEG_FILLER_BYTES = 64
JPEG_LAST_ZEROS = 4  # A whole scan may end in a few.
WEBP_ALPHA_AND_ANIMATION = 0x12


def bare_file(data: bytes) -> bytes | None:
    """None if its format has nothing to cut. Missing pixels are never made up."""
    cut_down = CUTTERS.get(containers.container_of(data))
    return cut_down(data) if cut_down else None


def without_filler(data: bytes) -> bytes:
    """An unfinished download ends in zeros, which these decoders would take for pixels."""
    if containers.container_of(data) in ("JPEG", "JP2") and data.endswith(bytes(JPEG_FILLER_BYTES)):
        return data[: len(data.rstrip(b"\0")) + JPEG_LAST_ZEROS]
    return data


def _bare_jpeg(data: bytes) -> bytes | None:
    """Up to the end of the scan that completes the picture, whatever follows it."""
    parts: list[bytes | memoryview] = [JPEG_START]
    awaited: set[tuple[int, int]] = set()
    is_progressive = False
    for kind, body, whole in containers.jpeg_segments(data, with_scans=True):
        if kind in containers.JPEG_FRAMES:
            is_progressive = kind in JPEG_PROGRESSIVE
            awaited = {(colour, term) for colour in body[6::3] for term in range(64)}
        elif kind == JPEG_SCAN:
            first, last, bits = body[-3:] if is_progressive else (0, 63, 0)
            if bits & 15 == 0:
                terms = range(first, last + 1)
                awaited -= {(colour, term) for colour in body[1:-3:2] for term in terms}
            if not awaited:
                picture = b"".join([*parts, whole])
                return picture + JPEG_END if _last_scan_is_whole(picture) else None
        elif kind not in containers.JPEG_TABLES and not (
            len(body) >= JPEG_COLOUR_HEADERS.get(bytes(body[:5]), len(body) + 1)
        ):
            continue
        parts.append(whole)
    return None


def _last_scan_is_whole(picture: bytes) -> bool:
    """The decoder silently fills a short scan. It is whole if no bytes after it change a pixel."""

    def checksums(filler: bytes) -> list[int]:
        restarts = b"".join(bytes([0xFF, 0xD0 + number]) + filler for number in range(8))
        file = io.BytesIO(picture + filler + restarts + JPEG_END)
        with Image.open(file, formats=["JPEG"]) as image:
            return [zlib.crc32(band.tobytes()) for _, band in bands(image)]

    return checksums(bytes(64)) == checksums(bytes(range(165, 229)))


def _bare_png(data: bytes) -> bytes:
    parts: list[bytes | memoryview] = [containers.PNG_SIGNATURE]
    for kind, _, whole in containers.png_chunks(data):
        if kind in (b"IHDR", b"PLTE", b"IDAT") or (
            kind == b"tRNS" and zlib.crc32(whole[4:-4]) == int.from_bytes(whole[-4:])
        ):
            parts.append(whole)
    return b"".join(parts)


def _bare_webp(data: bytes) -> bytes:
    chunks = b""
    for kind, body, whole in containers.webp_chunks(data):
        if kind == b"VP8X":
            chunks += bytes(whole[:8]) + bytes([body[0] & WEBP_ALPHA_AND_ANIMATION]) + body[1:]
        elif kind in (b"ANIM", b"ALPH", b"ANMF", b"VP8 ", b"VP8L"):
            chunks += bytes(whole) + bytes(len(whole) % 2)
        if kind in (b"ANMF", b"VP8 ", b"VP8L"):
            break
    return b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WEBP" + chunks


def _bare_heif(data: bytes) -> bytes:
    """Items are found by their offsets, so metadata is given an unknown type, not cut out."""
    end = needed = 0
    for box in containers.heif_boxes(data):
        end += len(box.whole)
        needed = end if box.kind in (b"meta", b"mdat", b"moov") else needed
    bare = memoryview(bytearray(memoryview(data)[:needed]))
    for kind in containers.heif_item_types(bare).values():
        if kind in (b"Exif", b"mime"):
            kind[:] = b"skip"
    return bytes(bare)


CUTTERS: dict[str | None, Callable[[bytes], bytes | None]] = {
    "JPEG": _bare_jpeg,
    "PNG": _bare_png,
    "WEBP": _bare_webp,
    "HEIF": _bare_heif,
}
