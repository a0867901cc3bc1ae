"""From image files to features, decoding each once."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
from PIL import Image

from cmlmi_spark.collection.decoding import decode_image
from cmlmi_spark.features.extractor import WORKING_PIXELS, Picture
from cmlmi_spark.features.registry import extractor, views
from cmlmi_spark.settings.features import FeatureSettings
from cmlmi_spark.workspace.feature_store import Features, View

PATCH_PIXELS = 14 * 14
PICTURES_AT_ONCE = 32


def decode(data: bytes, settings: FeatureSettings, name: str = "") -> Image.Image:
    """At a size that every extractor only has to reduce."""
    pixels = max(4 * WORKING_PIXELS, settings.dinov2_patches * PATCH_PIXELS * 3 // 2)
    return decode_image(data, pixels, name)


def extract_features(images: Iterable[Image.Image], settings: FeatureSettings) -> Features:
    """An image's features do not depend on the others, of which only a few are held at once."""
    wanted, waiting = views(settings), map(Picture, images)
    parts: dict[View, list[np.ndarray]] = {view: [] for view in wanted}
    while pictures := list(islice(waiting, PICTURES_AT_ONCE)):
        for name in dict.fromkeys(view.extractor for view in wanted):
            levels = [view.level for view in wanted if view.extractor == name]
            arrays = extractor(name).extract(pictures, levels, settings)
            for level, array in zip(levels, arrays, strict=True):
                parts[View(name, level)].append(array)
    return {view: np.concatenate(arrays) for view, arrays in parts.items() if arrays}
