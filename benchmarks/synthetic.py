"""A collection of stored features with Zipf word frequencies and planted structure."""

from pathlib import Path

import numpy as np

from benchmarks.bench import Collection, cmlmi
from cmlmi_spark.collection.spreadsheet import write_csv
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.settings import load_settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import View, content_digest

CONFIG = 'features.extractors = ["covariance", "texture"]\ntraining.folds = 3\n'
IMAGE_DIMENSIONS, REGION_DIMENSIONS, N_REGIONS = 256, 64, 5
TAGS_AN_IMAGE = 4
NOISE = 3.0
SHARD = 512
TEST_EVERY = 20


def synthetic(folder: Path, n_images: int, n_words: int) -> Collection:
    """Each word adds a direction of its own to the image, and another to one region.

    The files only name their features, so extraction finds that it has nothing to compute.
    """
    source = folder / f"synthetic-{n_images}-{n_words}"
    collection = Collection(source, source / "workspace", "classic")
    if (source / "workspace" / "versions").exists():
        return collection
    source.mkdir(parents=True, exist_ok=True)
    config = source / "config.toml"
    config.write_text(CONFIG)
    store = feature_store(Folder.at(collection.location), load_settings(str(config)).features)
    random = np.random.default_rng(0)
    of_images = random.standard_normal((n_words, IMAGE_DIMENSIONS), np.float32)
    of_regions = random.standard_normal((n_words, REGION_DIMENSIONS), np.float32)
    frequencies = 1 / np.arange(1, n_words + 1)
    rows = []
    for start in range(0, n_images, SHARD):
        numbers = range(start, min(start + SHARD, n_images))
        shape = len(numbers), TAGS_AN_IMAGE
        tags = random.choice(n_words, shape, p=frequencies / frequencies.sum())
        images = of_images[tags].sum(axis=1) + random.normal(
            0, NOISE, (len(tags), IMAGE_DIMENSIONS)
        )
        regions = random.normal(8, NOISE / 2, (len(tags), N_REGIONS, REGION_DIMENSIONS))
        for column in tags.T:
            regions[range(len(tags)), random.integers(N_REGIONS, size=len(tags))] += of_regions[
                column
            ]
        (source / "images" / str(start)).mkdir(parents=True, exist_ok=True)
        for number, words in zip(numbers, tags, strict=True):
            name, split = f"{start}/{number}.jpg", "train" if number % TEST_EVERY else "test"
            (source / "images" / name).write_text(str(number))
            rows.append((name, ";".join(f"word{word}" for word in words), split))
        features = {View("covariance", 1): images[:, None], View("texture", 2): regions**2}
        store.write([content_digest(str(number).encode()) for number in numbers], features)
    with (source / "labels.csv").open("w", newline="") as file:
        write_csv(file, ["image", "tags", "split"], rows)
    cmlmi("extract", source / "images", "-w", collection.location, "--config", config)
    return collection
