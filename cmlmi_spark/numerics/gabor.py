"""Gabor filter banks, applied in the frequency domain."""

from functools import cache

import numpy as np
from numpy import fft

# A filter one octave wide is a Gaussian of this deviation, as a share of its frequency.
RELATIVE_WIDTH = 1 / (3 * np.sqrt(2 * np.log(2)))
MARGIN = 8


def gabor_magnitudes(planes: np.ndarray, scales: tuple[tuple[float, int], ...]) -> list[np.ndarray]:
    """Each filter's response, sampled as coarsely as its bandwidth allows.

    A response holds only the frequencies round its filter's, and moving those to the origin
    keeps its magnitude, so a small inverse transform is enough.

    planes: (n_planes, side, side), with side a multiple of 4; scales: (cycles a pixel,
    orientations) pairs. Returns, for each scale, (n_planes, orientations, cells, cells).
    """
    centred = planes - planes.mean(axis=(1, 2), keepdims=True)
    padded = np.pad(centred, ((0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)), mode="symmetric")
    # Under any other norm, NumPy computes one of the two transforms in double precision.
    spectra = fft.fft2(padded, norm="ortho").reshape(len(planes), -1)
    magnitudes = []
    for frequency, n_orientations in scales:
        places, gains, step = _filters(padded.shape[1], frequency, n_orientations)
        responses = fft.ifft2(spectra.take(places, axis=1) * gains, norm="ortho")
        inside = slice(MARGIN // step, -MARGIN // step)
        magnitudes.append(np.abs(responses[..., inside, inside]))
    return magnitudes


@cache
def _filters(
    side: int, frequency: float, n_orientations: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Which frequencies each filter keeps, their gains, and the pixels between two samples."""
    deviation = RELATIVE_WIDTH * frequency
    step = next(step for step in (4, 2, 1) if 5 * deviation * step <= 1 or step == 1)
    offsets = fft.fftfreq(side // step, step / side).round().astype(int)
    angles = np.pi * np.arange(n_orientations)[:, None, None] / n_orientations
    centre_x, centre_y = frequency * np.cos(angles), frequency * np.sin(angles)
    x = np.rint(centre_x * side).astype(int) + offsets
    y = np.rint(centre_y * side).astype(int) + offsets[:, None]
    gains = np.exp(-((x / side - centre_x) ** 2 + (y / side - centre_y) ** 2) / (2 * deviation**2))
    # This phase puts each sample in the middle of the pixels that it stands for.
    shift = np.exp(1j * np.pi * (step - 1) * (x + y) / side)
    return y % side * side + x % side, (gains * shift / step).astype(np.complex64), step
