"""What each part of the fused model earns under `deep`, by out-of-fold scores of training rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score

from benchmarks.bench import Collection, TimedRunner, parser, show
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.models.calibration.probabilities import Frequencies, calibrate, fit_pooled
from cmlmi_spark.models.calibration.sample import Sample, score_examples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.training import Trained
from cmlmi_spark.runners.runner import Runner

PARTS = {
    "kernel ridge": r"(?<!second_)ridge|company",
    "second ridge": "second_ridge",
    "Mix-Hier": "mixture",
    "nearest example": "nearest",
    "company": "company",
    "rivals": "rivals",
    "the cascade's level 1": "level 1",
    "regions: MI-SVM": "cascade|witness",
    "regions: locator": "locator",
    "regions: both": "cascade|witness|locator",
}
LEVELS = {
    "level 1 alone": [1],
    "levels 1 and 2": [1, 2],
    "levels 1, 2 and 3": [1, 2, 3],
    "level 1 and regions": [1, 4],
}
LEAST_EXAMPLES = 3
MIXTURES = "training.mixhier.most_words_in_fusion = 1000"
# Enough to compare by, at a fraction of the time.
WORDS_FOR_LEVELS = 60
PAIRS = 400_000


def out_of_fold_map(job: Job, sample: Sample) -> float:
    """The calibration is fitted on a thinned sample, and applied to every pair."""
    pairs, frequencies = sample.pairs, Frequencies.of(job)
    counts, step = frequencies.counts, -(-len(pairs.words) // PAIRS)
    kept = pairs.is_tagged | (np.arange(len(pairs.words)) % step == 0)
    weighted = pairs._replace(weights=pairs.weights * np.where(pairs.is_tagged, 1, step))
    thinned = sample._replace(pairs=weighted.take(kept))
    pooled = fit_pooled(thinned, frequencies)
    calibration = calibrate(thinned, frequencies, pooled, range(len(job.words)))
    logits = calibration.logits(pairs.folds, pairs.words, pairs.signals)
    starts = np.searchsorted(pairs.words, np.arange(job.n_learned + 1))
    own = (slice(*starts[it : it + 2]) for it in np.flatnonzero(counts[-1] >= LEAST_EXAMPLES))
    return float(np.mean([average_precision_score(pairs.is_tagged[it], logits[it]) for it in own]))


def held_out(trained: Trained) -> Sample:
    stored = score_examples(trained.job, Runner(), trained.pieces, trained.scorers)
    return Sample.join(list(map(stored.gather, stored.blocks)))


def with_signals(sample: Sample, columns: list[int]) -> Sample:
    pairs = sample.pairs._replace(signals=sample.pairs.signals[:, columns])
    n_rough = sum(column < sample.n_rough for column in columns)
    return Sample([sample.names[it] for it in columns], pairs, n_rough)


def by_part(collection: Collection, runner: TimedRunner) -> Iterator[list[Any]]:
    settings = {"calibration": {"rows": 10**8}, "mixhier": {"most_words_in_fusion": 1000}}
    with collection.training(None, runner, **settings) as (_, trained):
        sample = held_out(trained)
        whole = out_of_fold_map(trained.job, sample)
        yield ["nothing", whole, None]
        for name, pattern in PARTS.items():
            kept = [place for place, it in enumerate(sample.names) if not re.search(pattern, it)]
            if len(kept) < len(sample.names):
                without = out_of_fold_map(trained.job, with_signals(sample, kept))
                yield [name, without, f"{whole - without:+.4f}"]


def by_level(collection: Collection) -> Iterator[list[Any]]:
    for name, levels in LEVELS.items():
        runner, cascade = TimedRunner(), {"views": [f"dinov2@{level}" for level in levels]}
        settings = {"cascade": cascade, "top_words": WORDS_FOR_LEVELS, "folds": 3}
        with collection.training(None, runner, **settings) as (_, trained):
            found = out_of_fold_map(trained.job, held_out(trained))
        yield [name, found, runner.seconds["Training cascades"]]


def stored_bytes(collection: Collection) -> Iterator[list[Any]]:
    """For each image, by level and extractor."""
    store = feature_store(collection.workspace.folder, collection.settings().features)
    n_images, sizes = len(store.contents()), dict[tuple[str, str], int]()
    for path in Path(store.folder.path()).glob("*/level=*/*.parquet"):
        metadata = pq.read_metadata(path)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(2, group.num_columns)):
                key = path.parent.name, column.path_in_schema.partition(".")[0]
                sizes[key] = sizes.get(key, 0) + column.total_compressed_size
    yield from (
        [*key, size // n_images] for key, size in sorted(sizes.items()) if size > 50 * n_images
    )


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("sets", nargs="*", default=["voc07", "taco", "corel5k"])
    given = arguments.parse_args()
    for name in given.sets:
        timer, location = TimedRunner(), given.folder / f"{name}-deep-with-mixtures"
        default = replace(Collection.deep(given.folder, name), location=location, config=MIXTURES)
        show(f"{name}: parts", ["Without", "mAP", "The part's gain"], by_part(default, timer))
        show(f"{name}: training", ["Stage", "CPU s"], timer.seconds.items())
        every = Collection.deep(given.folder, name, levels=3)
        show(f"{name}: levels", ["Levels", "mAP", "Cascades, CPU s"], by_level(every))
        show(f"{name}: storage", ["Level", "Extractor", "Bytes an image"], stored_bytes(every))
