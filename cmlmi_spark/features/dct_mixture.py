"""The image as Mix-Hier's paper sees it: a Gaussian mixture of its windows' DCT coefficients."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dct

from cmlmi_spark.features.extractor import Extractor, Picture, one_at_a_time
from cmlmi_spark.numerics.gaussians import Gaussians
from cmlmi_spark.numerics.mixture import fit_mixture

WINDOW = 8
N_COMPONENTS = 8
SCHEDULE = ((7, 10), (1, 4))
# The first 21 coefficients in zigzag order are the first six antidiagonals.
FREQUENCIES = [(down, total - down) for total in range(6) for down in range(total + 1)]
GAUSSIANS = Gaussians(3 * len(FREQUENCIES), full=False, variance_floor=1 / 128**2)

_COSINES = dct(np.eye(WINDOW, dtype=np.float32), axis=0, norm="ortho")
_BASIS = np.array([np.outer(_COSINES[y], _COSINES[x]).ravel() for y, x in FREQUENCIES])


def window_coefficients(planes: np.ndarray, stride: int = 2) -> np.ndarray:
    """planes: (n_planes, height, width). Returns (n_planes, 21, rows, columns) of windows."""
    windows = sliding_window_view(planes, (WINDOW, WINDOW), (1, 2))[:, ::stride, ::stride]
    pixels = windows.transpose(0, 3, 4, 1, 2).reshape(len(planes), WINDOW**2, -1)
    return (_BASIS @ pixels).reshape(len(planes), len(_BASIS), *windows.shape[1:3])


def describe(picture: Picture, _: Sequence[int]) -> list[np.ndarray]:
    samples = window_coefficients(picture.ycbcr).reshape(GAUSSIANS.n_dimensions, -1)
    return [fit_mixture(samples, GAUSSIANS, N_COMPONENTS, SCHEDULE).packed()[None]]


EXTRACTOR = Extractor(one_at_a_time(describe), levels=(1,), gaussians=GAUSSIANS)
