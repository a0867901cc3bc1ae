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
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import FILE, read_catalogue, readable
from cmlmi_spark.workspace.feature_store import View
from cmlmi_spark.workspace.versions import Version

# Outlines alone confuse a product with itself in another colour, and resizing changes textures.
OF_OUTLINES, OF_COLOURS = ("dinov2", "siglip", "gist"), ("lab", "colour")
ALMOST_THE_SAME = 0.999


class Duplicates(NamedTuple):
    images: list[str]
    likeness: float
    """Of its weakest link. It is 1 only where the files have the same bytes."""


def find_duplicates(
    runner: Runner, workspace: Folder, catalogue: str | None, features: FeatureSettings
) -> list[Duplicates]:
    """The most alike first."""
    from cmlmi_spark.models.learning.copy_groups import group_copies  # Numba is slow to import.

    files = readable(read_catalogue(workspace, catalogue, FILE))
    if not len(files):
        return []
    contents = pc.unique(files["content"]).sort()  # Digests, so the first are a fair sample.
    store = feature_store(workspace, features)
    try:
        pieces = locate(store, np.array(contents.to_pylist(), "S"))
    except InputError as error:
        raise InputError("Some images have no stored features: run 'cmlmi extract'.") from error
    runner.expect(Work.SKETCH, len(contents) // 10)
    sign = partial(signatures_of, runner, store, pieces=pieces, by_details=True)
    leaders, weakest = group_copies(np.hstack([sign([it]) for it in _views(features)]))
    weakest = np.minimum(
        weakest, np.where(np.bincount(leaders, minlength=len(leaders)) > 1, ALMOST_THE_SAME, 1)
    )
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


def _views(features: FeatureSettings) -> list[View]:
    whole = {it.extractor: it for it in whole_views(features)}
    if not whole:
        raise InputError("This workspace's features hold only mixtures, which cannot be compared.")
    kinds = ([whole[it] for it in kind if it in whole] for kind in (OF_OUTLINES, OF_COLOURS))
    return [views[0] for views in kinds if views] or list(whole.values())
