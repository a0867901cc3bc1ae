"""Two of SciPy's groupings, whose imports would be a third of the time to tag one picture."""

import numpy as np


def ward_clusters(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """Each point's cluster, by Ward's method. points: (n_points, n_dimensions)

    Clusters that are each other's nearest merge whatever the others do, so a round merges them all.
    """
    products = np.asarray_chkfinite(points @ points.T)
    sizes = np.ones(len(points), np.float32)
    standing, parents = np.arange(len(points)), np.arange(len(points))
    heights = np.full(len(points), np.inf)
    while len(standing) > 1:
        halves = products.diagonal() - products
        costs = (halves + halves.T) / np.add.outer(1 / sizes, 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        nearest = costs.argmin(axis=1)
        own = np.arange(len(standing))
        is_taken = (nearest[nearest] == own) & (nearest < own)
        taken, takers = own[is_taken], nearest[is_taken]
        parents[standing[taken]] = standing[takers]
        heights[standing[taken]] = costs[taken, takers]
        sizes[takers] += sizes[taken]
        shares = (sizes[taken] / sizes[takers])[:, None]
        for _ in range(2):  # The centres' products, by rows and then by columns.
            products[takers] += shares * (products[taken] - products[takers])
            products = products[~is_taken].T
        sizes, standing = sizes[~is_taken], standing[~is_taken]
    highest = np.argsort(heights, kind="stable")[-n_clusters:]
    parents[highest] = highest
    return np.unique(_roots(parents), return_inverse=True)[1]


def touching_parts(is_set: np.ndarray) -> np.ndarray:
    """For each set cell in order, its part: cells of one map that share an edge are in one.

    is_set: (n_maps, height, width)
    """
    starts_run = is_set.copy()
    starts_run[:, :, 1:] &= ~is_set[:, :, :-1]
    runs = starts_run.cumsum().reshape(is_set.shape) - 1
    touch = is_set[:, 1:] & is_set[:, :-1] & (starts_run[:, 1:] | starts_run[:, :-1])
    pairs = np.array([runs[:, 1:][touch], runs[:, :-1][touch]])
    parents = np.arange(np.count_nonzero(starts_run))
    while np.not_equal(*(joined := parents[pairs])).any():
        np.minimum.at(parents, joined.max(axis=0), joined.min(axis=0))
        parents = _roots(parents)
    return np.unique(parents, return_inverse=True)[1][runs[is_set]]


def _roots(parents: np.ndarray) -> np.ndarray:
    while ((above := parents[parents]) != parents).any():
        parents = above
    return parents
