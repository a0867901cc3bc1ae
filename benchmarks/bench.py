"""What the benchmarks share: a collection with its workspaces, training on one core, tables."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from cmlmi_spark.cli.output import print_table
from cmlmi_spark.evaluation.measures import first_words, measure_rankings, summarise
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.jobs.label_sources import with_contents
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.models.learning.example_shards import divide, locate, read_part, subset
from cmlmi_spark.models.learning.examples import incidence
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.training import Trained, train_model
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.workspace.catalogue import Catalogue, read_catalogue
from cmlmi_spark.workspace.feature_store import Features, View
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Workspace, unique_name

T = TypeVar("T")
R = TypeVar("R")


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "cmlmi-benchmarks"),
        help="where the workspaces are kept, so that features are extracted once",
    )
    return parser


def data_folder() -> Path:
    if not os.environ.get("CMLMI_DATA"):
        sys.exit("Set CMLMI_DATA to the folder that holds corel5k/images and corel5k/labels.csv.")
    return Path(os.environ["CMLMI_DATA"])


def cmlmi(*arguments: object) -> str:
    command = [sys.executable, "-m", "cmlmi_spark", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    rows = list(rows)
    print(f"\n{title}\n")
    print_table(header, rows)
    sys.stdout.flush()


class TimedRunner(Runner):
    """Records each stage's CPU time, which a busy machine changes little."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    def map(
        self,
        title: str,
        function: Callable[[T], R],
        items: Sequence[T],
        weights: Sequence[float] = (),
    ) -> list[R]:
        start = time.process_time()
        with threadpool_limits(1):
            results = super().map(title, function, items)
        self.seconds.update({title: time.process_time() - start})
        return results


@dataclass(frozen=True)
class Collection:
    """A folder with images/ and labels.csv, and its workspace for one choice of features."""

    source: Path
    location: Path
    preset: str
    config: str = ""

    @classmethod
    def of(cls, folder: Path, name: str, preset: str) -> "Collection":
        return cls(data_folder() / name, folder / f"{name}-{preset}", preset)

    @classmethod
    def corel(cls, folder: Path, preset: str) -> "Collection":
        return cls.of(folder, "corel5k", preset)

    @classmethod
    def deep(cls, folder: Path, name: str, **features: int) -> "Collection":
        """One of the data sets, with these changes to the preset's features."""
        location = "-".join([name, "deep", *(f"{key}-{it}" for key, it in features.items())])
        config = "\n".join(f"features.{key} = {it}" for key, it in features.items())
        return cls(data_folder() / name, folder / location, "deep", config)

    @cached_property
    def workspace(self) -> Workspace:
        workspace = Workspace.at(str(self.location))
        if workspace.latest().catalogue is None:
            with tempfile.NamedTemporaryFile("w", suffix=".toml") as config:
                print(self.config, file=config, flush=True)
                images, options = self.source / "images", ("--config", config.name)
                cmlmi("extract", images, "-w", self.location, "--preset", self.preset, *options)
        return workspace

    def settings(self, **training: Any) -> Settings:
        return load_settings(None, {"training": training}, self.workspace.current().extraction)

    @cached_property
    def labels(self) -> pa.Table:
        catalogue = read_catalogue(self.workspace.folder, self.workspace.current().catalogue)
        labels = read_labels(str(self.source / "labels.csv"), self.settings().labels)
        with Database() as db:
            return with_contents(db, labels, db.arrow(catalogue))

    def rows(self, split: str) -> pa.Table:
        rows = self.labels.filter(pc.equal(self.labels["split"], split))
        return rows.filter(pc.greater(pc.list_value_length(rows["tags"]), 0))

    def features(self, split: str, views: Sequence[View]) -> Features:
        store = feature_store(self.workspace.folder, self.settings().features)
        contents = np.array(self.rows(split)["content"].to_pylist(), "S")
        [part] = divide(locate(store, contents), 1)
        [(rows, features)] = read_part(store, part, views, at_least=len(contents))
        return subset(features, np.argsort(rows))

    def truth(self, split: str, words: Sequence[str]) -> np.ndarray:
        rows = self.rows(split)
        shape = len(rows), len(words)
        return incidence(rows["tags"], np.arange(len(rows)), words, shape).toarray()

    def default_model(self) -> Model:
        """As `cmlmi train` makes it with no options."""
        version, wanted = self.workspace.current(), self.settings().training
        if not version.model or load_model(self.workspace.model_folder(version)).settings != wanted:
            cmlmi("train", "--labels", self.source / "labels.csv", "-w", self.location)
        return load_model(self.workspace.model_folder(self.workspace.current()))

    def train(
        self, labels: pa.Table | None = None, runner: TimedRunner | None = None, **training: Any
    ) -> tuple[Model, Counter[str]]:
        """On one core and unpublished, so `cmlmi gc` removes it. Also each stage's CPU seconds."""
        runner = runner or TimedRunner()
        with self.training(labels, runner, **training) as (model, _):
            return model, runner.seconds

    @contextmanager
    def training(
        self, labels: pa.Table | None, runner: TimedRunner, **training: Any
    ) -> Iterator[tuple[Model, Trained]]:
        """The same, with each fold's fit while the block lasts."""
        folder = self.workspace.folder
        target = folder.child(f"models/{unique_name()}")
        labels = self.labels if labels is None else labels
        settings = self.settings(**training)
        catalogue = Catalogue.open(folder, self.workspace.current().catalogue)
        trained = train_model(runner, folder, labels, settings, target, catalogue=catalogue)
        yield load_model(target), trained
        trained.job.work.delete("")

    def evaluate(self, model: Model) -> dict[str, Any]:
        prediction = model.predict(self.features("test", model.views))
        truth = self.truth("test", model.words)
        return measured(model.words, prediction.probabilities, prediction.distinctiveness, truth)


def measured(
    words: Sequence[str], scores: np.ndarray, merit: np.ndarray, truth: np.ndarray
) -> dict[str, Any]:
    """`scores`, from 0 to 1, rank images for a word; `merit` ranks words for an image."""
    given = first_words(merit, truth.sum(axis=0) > 0)
    return summarise(words, measure_rankings(scores, truth), given, truth)
