"""An indexed workspace of any size, made without image files and without a training.

Planted: the features, which are narrow but have regions, and the trained words' predictions.
Made by the product: the stores, the basis, the sketches, the verdict log and the index's files.
"""

import os
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.index import with_tables
from cmlmi_spark.features.patch_clusters import CLUSTERED, SHAPES, pack_shapes
from cmlmi_spark.features.regions import box_lists
from cmlmi_spark.features.registry import feature_store, shard_size
from cmlmi_spark.index.file_tables import Pile
from cmlmi_spark.index.manifest import SCORES, Manifest
from cmlmi_spark.index.segments import write_segment
from cmlmi_spark.jobs.teaching import teach_words
from cmlmi_spark.jobs.training import write_labels
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.models.calibration.thresholds import PRECISIONS
from cmlmi_spark.models.taught_models import read_model, write_model
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.catalogue import CATALOGUE, write_catalogue
from cmlmi_spark.workspace.feature_store import Features, View, content_digest
from cmlmi_spark.workspace.file_checks import record_fingerprints
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

IMAGE_DIMENSIONS, REGION_DIMENSIONS, N_REGIONS, SIDE = 160, 33, 8, 4
FEATURES = {
    "extractors": ["dinov2"],
    "levels": 1,
    "regions": N_REGIONS,
    "compact": True,
    "dinov2_patches": SIDE**2,
    "dinov2": {"name": "planted", "revision": "planted"},
}
N_THINGS, THINGS_AN_IMAGE, GUESSES_AN_IMAGE, NOISE = 5000, 4, 16, 2.0
N_NEW_THINGS, NEW_EVERY = 8, 500
"""No label names these things, and each is in one image of so many."""
LABELLED_EVERY, TEST_EVERY = 10, 200


def linked_copy(source: Path, target: Path) -> Workspace:
    """Stored files never change, so two workspaces can share them."""
    shutil.rmtree(target, ignore_errors=True)
    return Workspace.at(str(shutil.copytree(source, target, copy_function=os.link)))


def zipf(n_words: int, shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    shares = 1 / np.arange(1, n_words + 1)
    return random.choice(n_words, shape, p=shares / shares.sum())


@dataclass(frozen=True)
class PlantedCollection:
    """Each thing adds a direction of its own to its image, and another to one region."""

    folder: Path
    n_images: int

    def name(self, number: int) -> str:
        return f"shoot {number // 500:04d}/IMG_{number:07d}.jpg"

    def showing(self, new_thing: int) -> list[str]:
        numbers = np.flatnonzero(self._things[:, -1] == N_THINGS + new_thing)
        return [self.name(number) for number in numbers.tolist() if number % TEST_EVERY]

    def indexed(self, n_words: int) -> Path:
        """The commonest things are its words, and a tenth of the images have label rows."""
        location = self.folder / f"planted-{self.n_images}-{n_words}"
        if not location.exists():
            unfinished = location.with_suffix(".unfinished")
            self._plant_words(linked_copy(self._sketched(), unfinished), n_words)
            unfinished.rename(location)
        return location

    @cached_property
    def _things(self) -> np.ndarray:
        """(n_images, THINGS_AN_IMAGE)"""
        random = np.random.default_rng(0)
        things = zipf(N_THINGS, (self.n_images, THINGS_AN_IMAGE), random)
        new = random.integers(NEW_EVERY, size=self.n_images)
        things[:, -1] = np.where(new < N_NEW_THINGS, N_THINGS + new, things[:, -1])
        return things

    @cached_property
    def _looks(self) -> np.ndarray:
        shape = N_THINGS + N_NEW_THINGS, IMAGE_DIMENSIONS + REGION_DIMENSIONS
        return np.random.default_rng(1).standard_normal(shape, np.float32)

    @cached_property
    def _files(self) -> pa.Table:
        names = list(map(self.name, range(self.n_images)))
        return pa.table({"image": names, "content": [content_digest(it.encode()) for it in names]})

    def _features(self, start: int, size: int) -> Features:
        random, looks = np.random.default_rng([2, start]), self._looks[self._things[start:][:size]]
        images = random.normal(looks[..., :IMAGE_DIMENSIONS].sum(axis=1), NOISE)
        regions = random.standard_normal((len(looks), N_REGIONS, REGION_DIMENSIONS))
        regions[:, :THINGS_AN_IMAGE] += looks[..., IMAGE_DIMENSIONS:]
        shapes = pack_shapes(np.arange(SIDE**2) * N_REGIONS // SIDE**2, SIDE, SIDE, SIDE**2)
        return {
            View("dinov2", 1): images[:, None],
            View("dinov2", CLUSTERED): regions,
            SHAPES: np.tile(shapes, (len(looks), 1, 1)),
        }

    def _sketched(self) -> Path:
        """A workspace with no words, as `cmlmi run` leaves it without labels."""
        location = self.folder / f"planted-{self.n_images}"
        workspace, files = Workspace.at(str(location)), self._files
        if not workspace.latest().catalogue:
            features = load_settings(None, {"features": FEATURES}).features
            store, size = feature_store(workspace.folder, features), shard_size(features)
            contents = files["content"].to_pylist()
            for start in (np.flatnonzero(~store.holds(contents[::size])) * size).tolist():
                store.write(contents[start : start + size], self._features(start, size))
            with Database() as db:
                store.stock().entered(db)
            columns = {it.name: pa.nulls(len(files), it.type) for it in CATALOGUE}
            columns |= {"size": np.zeros(len(files), np.int64), **files.to_pydict()}
            workspace.publish(
                Version(),
                "extract",
                {},
                images=str(self.folder / "no images"),
                extraction={"preset": "deep", "features": features.model_dump(mode="json")},
                catalogue=write_catalogue(workspace.folder, pa.table(columns, CATALOGUE)),
            )
        if not workspace.current().index:
            teach_words(Runner(), workspace, [])
        return location

    def _plant_words(self, workspace: Workspace, n_words: int) -> None:
        folder, base = workspace.folder, workspace.current()
        words, labels = [f"word{number}" for number in range(n_words)], self._labels(n_words)
        counts = np.bincount(self._things[::LABELLED_EVERY].ravel(), minlength=n_words).tolist()
        rows = [
            {"word": word, "examples": count, "prior": count / len(labels), "cutoff": 0.01}
            for word, count in zip(words, counts, strict=False)
        ]
        description = read_model(folder, str(base.model))[0]
        del description["joint"]
        model = write_model(folder, description, rows)
        Arrays(folder.child(model))["thresholds"] = np.full((len(PRECISIONS), n_words), 0.5, "f4")
        record_fingerprints(folder.child(model))

        manifest, segments = Manifest.from_json(base.index or {}), []
        for old in manifest.segments:
            own = Pile(folder, old.tables).read(["image", "content"])
            segments.append(replace(old, joint=model, tables=()))
            write_segment(folder, segments[-1], self._scores(own, n_words), words)
        tables, stored = f"index/tables/{unique_name()}", write_labels(folder, labels)
        manifest = replace(
            manifest, model=model, labels=stored, tables=tables, segments=tuple(segments)
        )
        verdicts = Verdicts.of(workspace, base, model)
        imports = verdicts.log.extended([], training_import(verdicts, labels, "labels.csv"))
        changes: dict[str, Any] = {"model": model, "labels": stored, "imports": imports}
        indexed = with_tables(workspace, replace(base, **changes), manifest)
        workspace.publish(base, "reindex", {}, **indexed, **changes)

    def _labels(self, n_words: int) -> pa.Table:
        numbers = np.arange(0, self.n_images, LABELLED_EVERY)
        rows = [
            {
                **file,
                "tags": [f"word{thing}" for thing in np.unique(things) if thing < n_words],
                "rejected": [],
                "split": "train" if number % TEST_EVERY else "test",
                "complete": True,
            }
            for number, file, things in zip(
                numbers, self._files.take(numbers).to_pylist(), self._things[numbers], strict=True
            )
        ]
        return pa.Table.from_pylist(rows, LABELS.append(pa.field("content", pa.string())))

    def _scores(self, files: pa.Table, n_words: int) -> pa.Table:
        """Each image's own words are its likeliest, and others are drawn by their frequency."""
        numbers = pc.utf8_slice_codeunits(files["image"], -11, -4).cast(pa.int64())
        random, things = np.random.default_rng(3), self._things[numbers.to_numpy()]
        words = np.hstack([things, zipf(n_words, (len(files), GUESSES_AN_IMAGE), random)])
        probabilities = -np.sort(-(random.random(words.shape, np.float32) ** 3), axis=1)
        is_kept = (words < n_words) & ~np.triu(words[:, :, None] == words[:, None], 1).any(axis=1)
        offsets = np.append(0, is_kept.sum(axis=1).cumsum()).astype(np.int32)
        words, probabilities = words[is_kept], probabilities[is_kept]
        corners = random.integers(0, 4, (len(words), 4)) / 8 + (0, 0, 0.5, 0.5)
        boxes = box_lists(np.arange(len(words)), corners, probabilities, len(words))
        lists = (pa.ListArray.from_arrays(offsets, it) for it in (words, probabilities, boxes))
        return pa.table([files["content"].combine_chunks(), *lists], SCORES.names).cast(SCORES)
