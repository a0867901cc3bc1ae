"""From image files to features, decoding each once."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np
from PIL import Image

from cmlmi_spark.features.extractor import WORKING_PIXELS, Picture
from cmlmi_spark.features.patch_clusters import SHAPES
from cmlmi_spark.features.registry import extractor, extractor_stores
from cmlmi_spark.images.decoding import decode_image
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.workspace.feature_store import Features, View

PATCH_PIXELS = 14 * 14
PICTURES_AT_ONCE = 32


def decode(data: bytes | Image.Image, settings: FeatureSettings, name: str = "") -> Picture:
    """At one size whatever the settings, so that no setting changes another extractor's values."""
    usual, wanted = 4 * WORKING_PIXELS, settings.dinov2_patches * PATCH_PIXELS * 3 // 2
    needs_more = wanted > usual and "dinov2" in settings.extractors
    detailed = decode_image(data, wanted, name) if needs_more else None
    return Picture(decode_image(data, usual, name), detailed)


def extract_features(
    images: Iterable[Picture | Image.Image],
    settings: FeatureSettings,
    only: Collection[str] | None = None,
) -> Features:
    """Rounded as they are stored, so that a new image is tagged as an indexed one is.

    An image's features do not depend on the others, of which only a few are held at once.
    """
    stores = [it for it in extractor_stores(settings) if only is None or it.extractor in only]
    waiting = (it if isinstance(it, Picture) else Picture(it) for it in images)
    parts: dict[View, list[np.ndarray]] = defaultdict(list)
    while pictures := list(islice(waiting, PICTURES_AT_ONCE)):
        for store in stores:
            levels = [view.level for view in store.views if view != SHAPES]
            arrays = extractor(store.extractor).extract(pictures, levels, settings)
            for (view, precision), array in zip(store.views.items(), arrays, strict=True):
                parts[view].append(precision.rounded(array))
    return {view: np.concatenate(arrays) for view, arrays in parts.items()}
