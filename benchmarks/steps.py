"""Steps beside the usual library for each, on one core; and what each preset costs."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import logsumexp
from skimage.filters import gabor_kernel
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.bench import Collection, data_folder, parser, show
from cmlmi_spark.features.extraction import decode, extract_features
from cmlmi_spark.features.extractor import Picture
from cmlmi_spark.features.extractors import dct_mixture, gist, texture
from cmlmi_spark.features.regions import pool
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.numerics.gabor import gabor_magnitudes
from cmlmi_spark.settings import load_settings
from cmlmi_spark.settings.presets import PRESETS
from cmlmi_spark.settings.sections import FeatureSettings

N_ROUNDS = 4

Row = list[Any]
"""The step, its peer, the peer's milliseconds, ours, and a word on quality."""


def milliseconds(function: Callable[[Any], Any], items: Sequence[Any]) -> tuple[float, list[Any]]:
    """CPU time an item in the fastest round, as warming up and neighbours only add; the results."""
    seconds = []
    for _ in range(N_ROUNDS):
        start = time.process_time()
        results = [function(item) for item in items]
        seconds.append(time.process_time() - start)
    return 1000 * min(seconds) / len(items), results


def sample_files(count: int) -> list[Path]:
    files = sorted((data_folder() / "corel5k" / "images").iterdir())
    return files[:: len(files) // count][:count]


def sample_pictures(count: int) -> list[Picture]:
    return [Picture(Image.open(path).convert("RGB")) for path in sample_files(count)]


def presets() -> None:
    files, rows = [path.read_bytes() for path in sample_files(16)], []

    def describe(settings: FeatureSettings) -> None:
        extract_features([decode(data, settings) for data in files], settings)

    for preset in PRESETS:
        settings = pinned(load_settings(None, {"preset": preset}).features)
        rows.append([preset, milliseconds(describe, [settings])[0] / len(files)])
    show("From a file to its features", ["Preset", "CPU ms"], rows)


def filter_banks(_: Path) -> list[Row]:
    import cv2

    cv2.setNumThreads(1)
    pictures, rows = sample_pictures(40), []
    for name, bank, mode in (("GIST's filters", gist, "RGB"), ("texture's filters", texture, "L")):
        resized = (it.image.convert(mode).resize((bank.SIDE, bank.SIDE)) for it in pictures)
        planes = [
            np.atleast_3d(np.asarray(it, np.float32)).transpose(2, 0, 1).copy() for it in resized
        ]
        kernels = [
            gabor_kernel(frequency, np.pi * step / count, dtype=np.complex64)
            for frequency, count in bank.SCALES
            for step in range(count)
        ]

        def with_opencv(planes: np.ndarray, kernels: list[np.ndarray] = kernels) -> np.ndarray:
            apply = partial(cv2.filter2D, ddepth=-1, borderType=cv2.BORDER_REFLECT)
            magnitudes = [
                [
                    cv2.magnitude(apply(plane, kernel=it.real), apply(plane, kernel=it.imag))
                    for it in kernels
                ]
                for plane in planes - planes.mean(axis=(1, 2), keepdims=True)
            ]
            return pool(np.array(magnitudes), gist.CELLS)

        def with_fft(planes: np.ndarray, scales: Any = bank.SCALES) -> np.ndarray:
            return np.hstack([pool(it, gist.CELLS) for it in gabor_magnitudes(planes, scales)])

        (peer, expected), (ours, found) = (
            milliseconds(it, planes) for it in (with_opencv, with_fft)
        )
        error = np.abs(np.subtract(found, expected)).mean() / np.mean(expected)
        rows.append([name, "OpenCV filter2D", peer, ours, f"cells differ by {error:.1%}"])
    return rows


def mixture(_: Path) -> list[Row]:
    family, images = (
        dct_mixture.GAUSSIANS,
        [dct_mixture.windows_of(it) for it in sample_pictures(40)],
    )
    stock = partial(GaussianMixture, 8, covariance_type="diag", random_state=0)
    peer, theirs = milliseconds(lambda it: stock(reg_covar=family.variance_floor).fit(it.T), images)
    ours, fitted = milliseconds(dct_mixture.fit_windows, images)
    gap = fmean(
        logsumexp(own.coefficients(family) @ family.statistics(it), axis=0).mean()
        - other.score(it.T)
        for own, other, it in zip(fitted, theirs, images, strict=True)
    )
    return [["one image's mixture", "GaussianMixture", peer, ours, f"{gap:+.2f} nat a window"]]


def scoring(folder: Path) -> list[Row]:
    collection = Collection.corel(folder, "paper")
    model = collection.train(cascade={"views": ["gist@1", "colour@1"]})[0]
    features = collection.features("test", model.views)
    n_images = len(features[model.views[0]])
    ours = milliseconds(model.predict, [features])[0]
    n_products = n_images * sum(
        model.basis.landmarks(view).size + model.weights[f"cascade.{view}"].size
        for view in model.views
    )
    square = np.ones((2048, 2048), np.float32)
    peer = milliseconds(lambda it: it @ square, [square.copy()])[0] * n_products / 2048**3
    name = "level-1 scoring of 371 words"
    return [[name, "as many products in one matrix", peer / n_images, ours / n_images, ""]]


if __name__ == "__main__":
    steps = {it.__name__: it for it in (filter_banks, mixture, scoring)}
    arguments = parser(__doc__)
    arguments.add_argument("steps", nargs="*", default=[*steps, "presets"])
    given = arguments.parse_args()
    with threadpool_limits(1):
        found = [row for name in steps if name in given.steps for row in steps[name](given.folder)]
        if "presets" in given.steps:
            presets()
    header = ["Step", "Peer", "Peer's ms", "Our ms", "Ratio", "Quality"]
    if found:
        show("CPU time", header, [[*row[:4], row[2] / row[3], row[4]] for row in found])
