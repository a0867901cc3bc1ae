"""How every decoder refuses a file."""

import mmap

MAX_PIXELS = 250_000_000
TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels: save a smaller copy"
DECODERS_COPIES = 4


class UnreadableImage(Exception):
    """The file itself is at fault. The message is a reason for users."""


class TooLargeForMemory(UnreadableImage):
    """Within the limits, so it is worth trying again with more memory."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(TOO_LARGE)


def is_memory_short() -> bool:
    """Whether the system would refuse a decoder's copies of the largest picture. It uses none."""
    try:
        _ = [mmap.mmap(-1, 4 * MAX_PIXELS, mmap.MAP_PRIVATE) for _ in range(DECODERS_COPIES)]
    except OSError:
        return True
    return False
