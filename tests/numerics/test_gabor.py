import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data, transform
from skimage.filters import gabor

from cmlmi_spark.numerics.gabor import gabor_magnitudes

FREQUENCIES = [0.3, 0.3 / 1.85, 0.3 / 1.85**2]


def cell_means(values, count):
    return values.reshape(count, len(values) // count, count, -1).mean(axis=(1, 3))


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_the_bank_equals_scikit_images_filters(frequency):
    plane = transform.resize(data.camera(), (64, 64)).astype(np.float32)
    [[ours]] = gabor_magnitudes(plane[None], ((frequency, 4),))
    angles = np.pi * np.arange(4) / 4
    theirs = [np.hypot(*gabor(plane - plane.mean(), frequency, it, n_stds=4)) for it in angles]
    # Responses are sampled coarsely, and the widest filter reaches past the mirrored margin.
    inside = [np.array([cell_means(it, 8)[1:-1, 1:-1] for it in maps]) for maps in (ours, theirs)]
    assert relative_error(*inside) < 0.05
    ours, theirs = (np.array([cell_means(it, 4) for it in maps]) for maps in (ours, theirs))
    assert relative_error(ours, theirs) < 0.12


@pytest.mark.parametrize("scale", range(3))
@pytest.mark.parametrize("orientation", range(4))
def test_a_grating_excites_its_own_filter_with_half_its_amplitude(scale, orientation):
    y, x = np.mgrid[:64, :64]
    angle = np.pi * orientation / 4
    grating = np.cos(2 * np.pi * FREQUENCIES[scale] * (x * np.cos(angle) + y * np.sin(angle)))
    scales = gabor_magnitudes(np.float32([grating]), tuple((it, 4) for it in FREQUENCIES))
    centres = np.array([[cell_means(it, 4)[1:3, 1:3].mean() for it in maps[0]] for maps in scales])
    assert np.unravel_index(centres.argmax(), centres.shape) == (scale, orientation)
    assert centres.max() == pytest.approx(0.5, abs=0.02)


def test_planes_are_filtered_apart_and_brightness_alone_gives_nothing():
    noise = np.random.default_rng(0).random((32, 32), np.float32)
    [together] = gabor_magnitudes(np.array([noise, noise + 5, np.ones_like(noise)]), ((0.2, 4),))
    [alone] = gabor_magnitudes(noise[None], ((0.2, 4),))
    assert_allclose(together[:2], [alone[0], alone[0]], atol=1e-5)
    assert_allclose(together[2], 0, atol=1e-6)
