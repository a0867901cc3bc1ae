import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from cmlmi_spark.numerics.kernels import gaussian, mutual_distances, squared_distances, whitening


@given(st.integers(0, 2**32), st.floats(0.01, 100))
def test_distances_and_the_kernel_equal_the_libraries(seed, gamma):
    points = np.random.default_rng(seed).normal(size=(9, 4))
    distances = squared_distances(points, points[:5])
    assert distances.min() >= 0
    assert_allclose(distances, cdist(points, points[:5], "sqeuclidean"), atol=1e-12)
    assert_allclose(mutual_distances(points @ points.T)[:, :5], distances, atol=1e-12)
    assert_allclose(gaussian(distances, gamma), rbf_kernel(points, points[:5], gamma), atol=1e-6)


def test_whitened_coordinates_give_the_kernel_back_although_landmarks_repeat():
    points = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    landmarks = points[[0, 0, *range(12)]]
    coordinates = rbf_kernel(points, landmarks) @ whitening(rbf_kernel(landmarks))
    assert_allclose(coordinates @ coordinates[:12].T, rbf_kernel(points, points[:12]), atol=5e-3)
