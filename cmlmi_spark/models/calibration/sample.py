"""A weighted sample of pairs of image and word, each scored by fits that never saw the image.

Tasks score it by images, and it is used by *blocks*: runs of words whose pairs fit in one task.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.calibration.strata import Strata, find_strata
from cmlmi_spark.models.learning.example_shards import (
    ShardExamples,
    TaskShare,
    divide,
    read_part,
    subset,
)
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.text import FIRST
from cmlmi_spark.models.scorer import Scorer, strongest_first
from cmlmi_spark.models.shortlist import Shortlist
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import read_bundle, write_bundle
from cmlmi_spark.workspace.feature_store import Features

PAIRS_A_BLOCK = 250_000
# These bound a scoring task's memory, and what a killed run loses of it.
MOST_PAIRS_A_TASK, MOST_EXAMPLES_A_TASK = 1_000_000, 50_000


class Pairs(NamedTuple):
    examples: np.ndarray
    words: np.ndarray
    folds: np.ndarray
    is_tagged: np.ndarray
    weights: np.ndarray
    """How many pairs of the collection each stands for."""
    signals: np.ndarray
    """(n_pairs, n_signals)"""

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(*(column[rows] for column in self))

    @classmethod
    def join(cls, parts: Sequence["Pairs"]) -> "Pairs":
        """In order of word, and then of example."""
        pairs = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return pairs.take(np.lexsort((pairs.examples, pairs.words)))


class Sample(NamedTuple):
    names: list[str]
    """Of the signals. Those of the text come last."""
    pairs: Pairs
    n_rough: int
    """The signals after these are computed for a shortlist alone."""

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return self._replace(pairs=self.pairs.take(rows))

    def first_signals(self, count: int) -> "Sample":
        pairs = self.pairs._replace(signals=self.pairs.signals[:, :count])
        return Sample(self.names[:count], pairs, min(count, self.n_rough))

    def of_pictures(self) -> "Sample":
        return self.first_signals(self.names.index(FIRST)) if FIRST in self.names else self

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        arrays = {"names": self.names, "n_rough": self.n_rough, **self.pairs._asdict()}
        return {f"{prefix}{name}": np.asarray(it) for name, it in arrays.items()}

    @classmethod
    def read(cls, folder: Folder, name: str, prefix: str = "") -> "Sample":
        arrays = read_bundle(folder, name, prefix)
        names, n_rough = arrays.pop("names").tolist(), int(arrays.pop("n_rough"))
        return cls(names, Pairs(**arrays), n_rough)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        return parts[0]._replace(pairs=Pairs.join([it.pairs for it in parts]))


class StoredSample(NamedTuple):
    """Each scoring task's file has its pairs of each block apart."""

    folder: Folder
    files: list[str]
    blocks: list[range]

    def gather(self, block: range) -> Sample:
        return Sample.join([Sample.read(self.folder, it, f"{block.start}/") for it in self.files])


def score_examples(
    job: Job, runner: Runner, pieces: Sequence[ShardExamples], scorers: Sequence[Scorer]
) -> StoredSample:
    strata = find_strata(job, runner, pieces, partial(held_out_batches, job, scorers))
    ends = np.cumsum(strata.expected_pairs(job))
    starts = np.unique(ends // PAIRS_A_BLOCK, return_index=True)[1].tolist()
    # Words with no example have no pairs, and join the last block.
    blocks = list(map(range, starts, [*starts[1:], len(job.words)]))
    n_parts = max(ends[-1] / MOST_PAIRS_A_TASK, len(job.examples) / MOST_EXAMPLES_A_TASK)
    parts = divide(pieces, runner.n_cores * int(np.ceil(n_parts / runner.n_cores)))
    files = [_file_of(part, starts) for part in parts]
    finished = {f"sample/{entry.base_name}" for entry in job.work.entries("sample")}
    if waiting := [it for it in zip(files, parts, strict=True) if it[0] not in finished]:
        score = partial(_score_part, job, scorers, strata, blocks)
        runner.map("Scoring held-out folds", score, waiting)
    return StoredSample(job.work, files, blocks)


def held_out_batches(
    job: Job, scorers: Sequence[Scorer], part: TaskShare
) -> Iterator[tuple[np.ndarray, Features, Scorer]]:
    """Examples in batches of one fold, each with the scorer that did not see them."""
    at_least = scorers[0].batch_size * job.settings.folds * 3 // 4
    for rows, features in read_part(job.store, part, scorers[0].views, at_least, job.texts):
        folds = job.examples.folds[rows]
        for fold in np.unique(folds):
            for batch, values in scorers[fold].batches(subset(features, folds == fold)):
                yield rows[folds == fold][batch], values, scorers[fold]


def _file_of(part: TaskShare, starts: list[int]) -> str:
    """Named for what it holds: a second try may divide the examples otherwise."""
    rows = np.concatenate([*(piece.rows for piece in part.pieces), starts])
    return f"sample/{hashlib.sha256(rows.tobytes()).hexdigest()[:16]}.npz"


def _score_part(
    job: Job,
    scorers: Sequence[Scorer],
    strata: Strata,
    blocks: Sequence[range],
    share: tuple[str, TaskShare],
) -> None:
    found = []
    for rows, features, scorer in held_out_batches(job, scorers, share[1]):
        batch = Batch(features, scorer.basis)
        rough = scorer.rough_signals(batch)
        of_text = scorer.text_signals(batch)
        images, words, is_tagged, weights = strata.draw(job, rows, strongest_first(rough, of_text))
        signals = scorer.all_signals(batch, rough, Shortlist(images, words))
        signals |= {name: it[images, words] for name, it in of_text.items()}
        places = rows[images].astype(np.int32), words.astype(np.int32)
        values = np.column_stack(list(signals.values())).astype(np.float32, copy=False)
        found.append(Pairs(*places, job.examples.folds[places[0]], is_tagged, weights, values))
    sample = Sample(list(signals), Pairs.join(found), len(rough))
    arrays: dict[str, np.ndarray] = {}
    for block in blocks:
        own = slice(*np.searchsorted(sample.pairs.words, [block.start, block.stop]))
        arrays |= sample.take(own).arrays(f"{block.start}/")
    write_bundle(job.work, share[0], arrays)
