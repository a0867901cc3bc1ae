"""From image files to features, decoding each once."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cmlmi_spark.collection.decoding import UnreadableImage, decode_image
from cmlmi_spark.collection.listing import read_image
from cmlmi_spark.features.extractor import WORKING_PIXELS, Picture
from cmlmi_spark.features.registry import extractor, views
from cmlmi_spark.settings.features import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import Features, View

PATCH_PIXELS = 14 * 14
PICTURES_AT_ONCE = 32


def decode(data: bytes, settings: FeatureSettings, name: str = "") -> Image.Image:
    """At a size that every extractor only has to reduce."""
    pixels = max(4 * WORKING_PIXELS, settings.dinov2_patches * PATCH_PIXELS * 3 // 2)
    return decode_image(data, pixels, name)


def extract_features(images: Sequence[Image.Image], settings: FeatureSettings) -> Features:
    """An image's features do not depend on the others in `images`."""
    wanted = views(settings)
    parts: dict[View, list[np.ndarray]] = {view: [] for view in wanted}
    for start in range(0, len(images), PICTURES_AT_ONCE):
        pictures = [Picture(image) for image in images[start : start + PICTURES_AT_ONCE]]
        for name in dict.fromkeys(view.extractor for view in wanted):
            levels = [view.level for view in wanted if view.extractor == name]
            arrays = extractor(name).extract(pictures, levels, settings)
            for level, array in zip(levels, arrays, strict=True):
                parts[View(name, level)].append(array)
    return {view: np.concatenate(arrays) for view, arrays in parts.items() if arrays}


def extract_files(
    root: Folder, names: Sequence[str], settings: FeatureSettings
) -> tuple[Features, dict[str, str]]:
    """The features of the files that can be read, in order, and the reason for each other one."""
    images, skipped = [], {}
    for name in names:
        try:
            images.append(decode(read_image(root, name), settings, name))
        except UnreadableImage as error:
            skipped[name] = str(error)
    return extract_features(images, settings), skipped
