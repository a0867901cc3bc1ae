"""CIELAB histograms of the top, middle and bottom of the image."""

from collections.abc import Sequence

import numpy as np
from skimage.color import rgb2lab

from cmlmi_spark.features.extractor import Extractor, Picture, one_at_a_time
from cmlmi_spark.features.regions import histograms

STRIPES = tuple((0.0, top / 3, 1.0, (top + 1) / 3) for top in range(3))
LIGHTNESS_EDGES = np.linspace(0, 100, 7)[1:-1]
# Narrow near grey, where most of a photograph's pixels are.
CHROMA_EDGES = [-24, -12, -4, 4, 12, 24, 40]
N_CODES = 6 * 8 * 8


def _codes_of_rgb() -> np.ndarray:
    """For five bits a channel: a lookup is far cheaper than converting every pixel."""
    lightness, a, b = rgb2lab((np.indices((32, 32, 32)).reshape(3, -1).T * 8 + 4) / 255).T
    chroma = np.digitize(a, CHROMA_EDGES) * 8 + np.digitize(b, CHROMA_EDGES)
    return np.digitize(lightness, LIGHTNESS_EDGES) * 64 + chroma


CODES = _codes_of_rgb()


def describe(picture: Picture, _: Sequence[int]) -> list[np.ndarray]:
    red, green, blue = (np.asarray(picture.working) >> 3).astype(np.uint16).transpose(2, 0, 1)
    return [histograms(CODES[(red << 5 | green) << 5 | blue], N_CODES, STRIPES).reshape(1, -1)]


EXTRACTOR = Extractor(one_at_a_time(describe), levels=(1,), square_root=True)
