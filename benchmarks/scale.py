"""How training and tagging grow with images, words and cores."""

import json
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from benchmarks.bench import TimedRunner, data_folder, parser, show
from benchmarks.processes import cost_of
from benchmarks.synthetic import synthetic
from cmlmi_spark.models.learning.parts import subset
from cmlmi_spark.models.learning.runner import FitGroup, GroupRow
from cmlmi_spark.workspace.versions import Workspace

T = TypeVar("T")

# Small enough that the smallest collection already fills them.
LIMITS: dict[str, Any] = {"pool": 1000, "max_positives": 20}
N_TAGGED = 200


class CountingRunner(TimedRunner):
    shuffled_bytes = 0

    def by_group(
        self,
        title: str,
        rows_of: Callable[[T], Iterable[GroupRow]],
        items: Sequence[T],
        fit: FitGroup,
        groups: Sequence[int],
    ) -> None:
        def counted(item: T) -> Iterator[GroupRow]:
            for row in rows_of(item):
                self.shuffled_bytes += 8 + len(row[2])
                yield row

        super().by_group(title, counted, items, fit, groups)


def growth(folder: Path) -> None:
    rows = []
    # The first run only compiles and warms up.
    for n_images, n_words in ((5000, 100), (5000, 100), (50_000, 100), (5000, 1000)):
        collection, runner = synthetic(folder, n_images, n_words), CountingRunner()
        model, stages = collection.train(runner=runner, **LIMITS)
        features = subset(collection.features("test", model.views), slice(N_TAGGED))
        with threadpool_limits(1):
            start = time.process_time()
            for _ in range(10):
                model.predict(features)
            tagging = (time.process_time() - start) / 10 / N_TAGGED
        per_word, total = stages["Training cascades"] / len(model.words), sum(stages.values())
        megabytes = runner.shuffled_bytes / 2**20
        rows.append([n_images, len(model.words), per_word, total, 1000 * tagging, megabytes])
    header = ["Images", "Words", "CPU s a word", "CPU s in all", "Tagging, ms", "Shuffled MB"]
    show("Growth, on one core", header, rows[1:])
    ratios = [[it / base for it, base in zip(row, rows[1], strict=True)] for row in rows[2:]]
    show("As ratios to the first row", header, ratios)


def large(folder: Path) -> None:
    collection = synthetic(folder, 100_000, 5000)
    where, labels = ("-w", collection.location), collection.source / "labels.csv"
    config = collection.source / "config.toml"
    costs = {"train": cost_of("train", "--labels", labels, *where, "--config", config, "--json")}
    costs["reindex"] = cost_of("reindex", *where)
    rows = [
        [name, round(it.seconds), round(it.cpu_seconds), it.driver, it.worker]
        for name, it in costs.items()
    ]
    header = ["Command", "Wall s", "CPU s", "Driver GB", "Largest worker GB"]
    show("5,000 words on 100,000 images, with three folds", header, rows)
    result = json.loads(costs["train"].output)
    print(f"\nmAP {result['map']:.3f}, calibration error {result['calibration_error']:.3f}")


def cores(folder: Path) -> None:
    """By the stages' own clocks, which leave out the start of Spark. Needs an idle machine."""
    corel, workspace, seconds = data_folder() / "corel5k", folder / "ws-cores", []
    for master in ("local[1]", "local[2]"):
        shutil.rmtree(workspace, ignore_errors=True)
        options = "-w", workspace, "--master", master
        cost_of("extract", corel / "images", *options, "--preset", "paper")
        cost_of("train", "--labels", corel / "labels.csv", *options)
        history = Workspace.at(str(workspace)).history()
        seconds.append([version.summary["seconds"][version.action] for version in history])
    rows = zip(("extract", "train"), *seconds, strict=True)
    header = ["Stage", "One core, s", "Two cores, s", "Ratio"]
    show("Corel5K, preset paper", header, [[name, one, two, one / two] for name, one, two in rows])


if __name__ == "__main__":
    parts = {"growth": growth, "large": large, "cores": cores}
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=list(parts))
    given = arguments.parse_args()
    for name, part in parts.items():
        if given.only in (None, name):
            part(given.folder)
