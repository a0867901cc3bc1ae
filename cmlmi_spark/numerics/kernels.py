"""The Gaussian kernel, and the Nystrom method that bounds its basis."""

import numpy as np
import scipy

# Landmarks can be nearly identical, and float32 could not then invert their kernel.
JITTER = 1e-3


def squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def squared_distances(
    points: np.ndarray, others: np.ndarray, norms: np.ndarray | None = None
) -> np.ndarray:
    """(n_points, n_others). `norms` are the others' squared ones, if they are known."""
    distances = points @ others.T
    distances *= -2
    distances += squared_norms(points)[:, None]
    distances += squared_norms(others) if norms is None else norms
    return np.maximum(distances, 0, out=distances)


def mutual_distances(products: np.ndarray) -> np.ndarray:
    """The squared distances between some points, from their products with each other."""
    norms = products.diagonal()
    distances = products * -2
    distances += norms[:, None]
    distances += norms
    return np.maximum(distances, 0, out=distances)


def gaussian(distances: np.ndarray, gamma: float) -> np.ndarray:
    # The bound keeps denormal floats, which are slow, out of later products.
    exponents = np.maximum(distances * np.float32(-gamma), -40)
    return np.exp(exponents, out=exponents)


def whitening(kernel: np.ndarray) -> np.ndarray:
    """Maps kernel values at the landmarks to coordinates whose products give the kernel back."""
    jittered = kernel.astype(np.float64) + JITTER * np.eye(len(kernel))
    upper = scipy.linalg.cholesky(jittered, overwrite_a=True)
    return np.ascontiguousarray(scipy.linalg.lapack.dtrtri(upper, overwrite_c=True)[0], np.float32)
