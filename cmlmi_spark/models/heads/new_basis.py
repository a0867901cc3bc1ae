"""Making a frozen basis from a sample of the collection."""

from collections.abc import Sequence

import numpy as np

from cmlmi_spark.features.patch_clusters import SHAPES
from cmlmi_spark.features.terms import rarities, terms_of
from cmlmi_spark.features.text import TEXT
from cmlmi_spark.models.heads.frozen_basis import SKETCH_BYTES, FrozenBasis
from cmlmi_spark.models.learning.pool import choose_region_landmarks, fit_scaling
from cmlmi_spark.models.learning.training_job import JobInMemory
from cmlmi_spark.models.members.locator import finest_regions, prepare_locators
from cmlmi_spark.numerics.seeds import generator
from cmlmi_spark.settings.sections import FeatureSettings, TrainingSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import FeatureStore
from cmlmi_spark.workspace.file_checks import record_fingerprints

BACKGROUND, PROJECTION_IMAGES, SAMPLE = 512, 2048, 10_000
FOLDS = 3
EVERY_IMAGE = 10**6


def make_basis(
    folder: Folder,
    store: FeatureStore,
    features: FeatureSettings,
    settings: TrainingSettings,
    n_images: int,
    sample: Sequence[str],
) -> None:
    training = settings.model_dump()
    training.update(model="fused", folds=FOLDS, pool=EVERY_IMAGE)
    training["kernel"]["landmarks"], training["cascade"]["shortlist"] = EVERY_IMAGE, True
    stored = {"features": features.model_dump(mode="json"), "training": training}
    folder.write_json("basis.json", {"images": n_images, **stored})
    basis = FrozenBasis(folder)
    basis.arrays["sample"] = np.array(sample, "S")
    _keep_background(basis, store, sample[:BACKGROUND])
    if settings.text_columns:
        terms = terms_of(store.fetch(sample, [TEXT])[TEXT])
        basis.arrays["text.rarity"] = rarities(terms.sum(axis=0), len(sample))
    sketches = []
    for start in range(0, len(sample), PROJECTION_IMAGES):
        fetched = store.fetch(sample[start : start + PROJECTION_IMAGES], basis.sketch_views)
        if not start:
            random = generator(settings.seed, "sketches")
            basis.arrays["projection"] = _projection(basis.whole_points(fetched), random)
        sketches.append(basis.sketch(fetched))
    basis.arrays["sketches"] = np.concatenate(sketches)
    record_fingerprints(folder, "basis.json")


def _keep_background(basis: FrozenBasis, store: FeatureStore, contents: Sequence[str]) -> None:
    job = JobInMemory(basis.folder, store, basis.features, basis.settings, (), 0)
    finest = finest_regions(basis.cascade.views)
    fetched = store.fetch(contents, basis.views)
    for view, values in ((it, fetched[it]) for it in fetched if it != TEXT):
        if view != SHAPES:
            fit_scaling(basis.scales, view, values)
        points = basis.points(view, values)
        basis.arrays[f"{view}.background"] = points.astype(np.float16)
        if view.level > 1:
            choose_region_landmarks(basis.scales, basis.settings, view, points)
        if view in finest:
            job.pool[f"{view}.embedding"] = basis.scales.embed_regions(view, points)
    if finest:
        prepare_locators(job, finest)
        basis.arrays["locator"] = job.pool["locator"]


def _projection(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Onto the directions in which the points vary most, mixed so that all bytes vary alike."""
    n_axes = min(SKETCH_BYTES, points.shape[1])
    axes = random.standard_normal((points.shape[1], n_axes), np.float32)
    for _ in range(3):
        # The last term keeps directions for later images, where there are fewer points than axes.
        axes = np.linalg.qr(points.T @ (points @ axes) / len(points) + 1e-5 * axes)[0]
    mixing = np.linalg.qr(random.standard_normal((SKETCH_BYTES, n_axes), np.float32))[0]
    return axes @ mixing.T
