"""Finding the collection's copies and near copies, from stored features."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.registry import feature_store, whole_views
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.models.learning.example_shards import locate
from cmlmi_spark.models.learning.look_alikes import signatures_of
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import FILE, read_catalogue, readable
from cmlmi_spark.workspace.feature_store import FeatureStore, View
from cmlmi_spark.workspace.versions import Version

# The first of each is used. Outlines alone confuse a product with itself in another colour.
OUTLINES = ("dinov2", "siglip", "gist", "patterns", "covariance")
COLOURS = ("lab", "colour")


class Duplicates(NamedTuple):
    images: list[str]
    likeness: float
    """Of its weakest link. It is 1 only where the files have the same bytes."""


def find_duplicates(
    runner: Runner, workspace: Folder, catalogue: str | None, features: FeatureSettings
) -> list[Duplicates]:
    """The most alike first."""
    files = readable(read_catalogue(workspace, catalogue, FILE))
    contents = pc.unique(files["content"]).sort()  # Digests, so the first are a fair sample.
    leaders = np.arange(len(contents))
    weakest = np.ones(len(contents))
    if not (views := _views(features)):
        log.warning("These features tell no more than colours, so only exact copies are listed.")
    elif len(contents) > 1:
        leaders, weakest = _near_copies(runner, feature_store(workspace, features), views, contents)
    of_file = leaders[pc.index_in(files["content"], contents).to_numpy()]
    grouped = pa.table({"image": files["image"], "leader": of_file})
    grouped = grouped.filter(np.bincount(of_file)[of_file] > 1)
    lists = grouped.group_by("leader").aggregate([("image", "list")]).to_pylist()
    found = (
        Duplicates(sorted(it["image_list"]), round(weakest[it["leader"]].item(), 3)) for it in lists
    )
    return sorted(found, key=lambda it: (-it.likeness, it.images))


def newest_features(workspace: Folder, version: Version) -> FeatureSettings:
    """Those of the job that last brought the catalogue up to date."""
    if version.index and version.index["catalogue"] == version.catalogue:
        return Scoring(workspace, version.index["model"]).features
    if not version.extraction:
        raise InputError("This workspace has no features yet: run 'cmlmi extract' first.")
    return FeatureSettings.model_validate(version.extraction["features"])


def _near_copies(
    runner: Runner, store: FeatureStore, views: list[View], contents: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    from cmlmi_spark.models.learning.copy_groups import group_copies  # Numba is slow to import.

    try:
        pieces = locate(store, np.array(contents.to_pylist(), "S"))
    except InputError as error:
        raise InputError("Some images have no stored features: run 'cmlmi extract'.") from error
    runner.expect(Work.SKETCH, len(contents) // 10)  # It costs far less, and needs no JVM.
    sign = partial(signatures_of, runner, store, pieces=pieces, by_details=True)
    return group_copies(np.hstack([sign([it]) for it in views]))


def _views(features: FeatureSettings) -> list[View]:
    whole = {it.extractor: it for it in whole_views(features)}
    outlines, colours = ([whole[it] for it in kind if it in whole] for kind in (OUTLINES, COLOURS))
    return outlines and [outlines[0], *colours[:1]]
