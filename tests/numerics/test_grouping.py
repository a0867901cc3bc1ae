import numpy as np
import pytest
from scipy import ndimage
from scipy.cluster import hierarchy

from cmlmi_spark.numerics.grouping import touching_parts, ward_clusters


@pytest.mark.parametrize(("n_points", "n_clusters"), [(300, 32), (40, 1), (5, 8), (2, 2)])
def test_clusters_are_those_of_scipy(n_points, n_clusters):
    points = np.random.default_rng(0).normal(size=(n_points, 6)).astype(np.float32)
    expected = hierarchy.fcluster(hierarchy.ward(points), n_clusters, "maxclust")
    found = ward_clusters(points, n_clusters)
    assert np.array_equal(found[:, None] == found, expected[:, None] == expected)


def test_equal_points_are_clustered_and_damaged_ones_refused():
    assert set(ward_clusters(np.ones((20, 3), np.float32), 4)) == {0, 1, 2, 3}
    with pytest.raises(ValueError, match="NaN"):
        ward_clusters(np.full((20, 3), np.nan, np.float32), 4)


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 1])
def test_parts_are_those_of_scipy(share):
    maps = np.random.default_rng(0).random((30, 15, 20)) < share
    within_a_map = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    assert np.array_equal(touching_parts(maps), ndimage.label(maps, within_a_map)[0][maps] - 1)
