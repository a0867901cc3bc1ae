"""JPEG 2000, which Pillow decodes at the smallest of a file's resolutions that is large enough."""

import io
import math
import struct

from PIL import Image, Jpeg2KImagePlugin

from cmlmi_spark.images.containers import JP2_CODESTREAM, heif_box
from cmlmi_spark.images.downscaling import FILTERED_FACTOR, reduced_size
from cmlmi_spark.images.unreadable import UnreadableImage, check_size

# ISO 15444-1, A.5.1 and A.6.1: places in the codestream, and in its segment of coding style.
ORIGIN, N_COMPONENTS, CODING_STYLE, N_HALVINGS, IS_REVERSIBLE = 16, 40, b"\xff\x52", 9, 13
HALVINGS_THAT_SPARE_MEMORY = 2
"""OpenJPEG keeps a table of all blocks, whichever it decodes."""


class _Scan(Jpeg2KImagePlugin.Jpeg2KImageFile):
    def halve(self, times: int) -> None:
        """Pillow's own `reduce` rounds the size down where OpenJPEG rounds it up, and fails."""
        self._size = math.ceil(self.width / 2**times), math.ceil(self.height / 2**times)
        [tile] = self.tile
        assert isinstance(tile.args, tuple)
        options = tile.args[0], times, *tile.args[2:]
        self.tile = [tile._replace(extents=(0, 0, *self.size), args=options)]


def decode(data: bytes, pixels: int) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, of at least about `pixels` in area if the file has them; and its full size."""
    stream = memoryview(data) if data.startswith(JP2_CODESTREAM) else heif_box(data, b"jp2c")
    if stream[:4] != JP2_CODESTREAM:
        raise ValueError("it has no JPEG 2000 picture")
    n_components = int.from_bytes(stream[N_COMPONENTS : N_COMPONENTS + 2])
    header = bytearray(stream[: N_COMPONENTS + 2 + 3 * n_components])
    style = _coding_style(stream)
    depths = [(it & 0x7F) + 1 for it in header[N_COMPONENTS + 2 :: 3]]
    # Pillow rounds the white of deep colour up to black. So OpenJPEG is told of another depth:
    # it scales lossy samples to 8 bits, and leaves lossless ones in the middle half of the range.
    tones: list[int] = []
    for component, bits in enumerate(depths):
        black, white = 0, 256 - 2 ** max(8 - bits, 0)
        if bits > 8 and n_components > 1:
            header[N_COMPONENTS + 2 + 3 * component] += 1 if style[IS_REVERSIBLE] else 8 - bits
            black, white = (64, 192) if style[IS_REVERSIBLE] else (0, 255)
        tones += (
            min(max(round(255 * (it - black) / (white - black)), 0), 255) for it in range(256)
        )
    scan = _Scan(io.BytesIO(data.replace(stream[: len(header)], header, 1)))

    full_size = scan.size
    halvings = 0
    # Neither a palette's numbers nor a few tones can be averaged, and Pillow cannot halve margins.
    if min(depths) >= 8 and scan.mode not in ("P", "PA") and not any(header[ORIGIN : ORIGIN + 8]):
        spare = scan.width / reduced_size(full_size, pixels)[0] / FILTERED_FACTOR
        halvings = min(int(math.log2(max(spare, 1))), style[N_HALVINGS])
    # Where colour has half as many columns, Pillow shears it unless they pair off.
    while math.ceil(scan.width / 2**halvings) % max(header[N_COMPONENTS + 3 :: 3]):
        if (halvings := halvings - 1) < 0:
            raise UnreadableImage(
                "a JPEG 2000 of odd width with subsampled colour: save it as TIFF"
            )
    check_size(*(side >> min(halvings, HALVINGS_THAT_SPARE_MEMORY) for side in full_size))
    scan.halve(halvings)
    scan.load()
    is_as_stored = scan.mode in ("I;16", "P", "PA") or set(depths) == {8}
    return scan if is_as_stored else scan.point(tones), full_size


def _coding_style(stream: memoryview) -> memoryview:
    start = 2
    while stream[start : start + 2] != CODING_STYLE:
        start += 2 + struct.unpack_from(">H", stream, start + 2)[0]
    return stream[start:]
