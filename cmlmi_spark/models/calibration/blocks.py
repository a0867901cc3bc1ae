"""Calibration as tasks: all that follows from out-of-fold scores, for a block of words at a time.

What the words share is fitted by Newton's method, with each step's sums reduced over the blocks.
The rest of a word's calibration needs only its own block.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cmlmi_spark.models.calibration.audit import audit_table, find_doubts, strongest_doubts
from cmlmi_spark.models.calibration.probabilities import (
    PICTURE,
    Frequencies,
    Pooled,
    calibrate,
    fit_pooled,
)
from cmlmi_spark.models.calibration.sample import Pairs, Sample, StoredSample, score_examples
from cmlmi_spark.models.calibration.thresholds import (
    CUTOFF_RANGE,
    PRECISIONS,
    index_cutoff,
    word_thresholds,
)
from cmlmi_spark.models.learning.example_shards import ShardExamples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.text import NAME
from cmlmi_spark.models.scorer import WITH_TEXT, Scorer, logit, sigmoid
from cmlmi_spark.numerics.logistic import Terms
from cmlmi_spark.progress import progress, quietly
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays, write_bundle

# On so few, a calibration fits their noise, and would flatter an evaluation by the same folds.
FEW_PAIRS = 5000
# With several blocks, this share of one starts the fit, so that few steps have to read them all.
THINNED_BLOCKS = 1 / 3
HIGHEST_SHORTLIST_BAR = np.float32(0.01)
ROUGH = "shortlist."
WITHOUT_TEXT = 30
# The audit never doubts a tag when so much of its name stands in the text.
BEARS_OUT = 0.5


class Calibrated(NamedTuple):
    """Of some words, which are the arrays' last axis."""

    weights: dict[str, np.ndarray]
    """Their first axis is the fits."""
    cutoffs: np.ndarray
    doubts: np.ndarray
    has_skill: bool

    @classmethod
    def join(cls, blocks: Sequence["Calibrated"]) -> "Calibrated":
        weights, cutoffs, doubts, has_skill = zip(*blocks, strict=True)
        return cls(
            {name: np.concatenate([it[name] for it in weights], axis=-1) for name in weights[0]},
            np.concatenate(cutoffs),
            strongest_doubts(np.concatenate(doubts)),
            all(has_skill),
        )


def calibrate_model(
    job: Job, runner: Runner, pieces: Sequence[ShardExamples], scorers: Sequence[Scorer]
) -> Calibrated:
    stored, frequencies = score_examples(job, runner, pieces, scorers), Frequencies.of(job)
    blocks = stored.blocks
    if len(blocks) == 1:  # A job for each step would take longer than the step.
        alone = partial(_calibrated, job, frequencies, {}, stored.gather)
        return runner.map("Calibrating", alone, blocks)[0]

    def total(kind: str, terms_of: Callable[[Sample], Terms]) -> Terms:
        of_block = partial(_of_block, job.work, kind, terms_of)
        return runner.reduce("Adding up the blocks", of_block, Terms.plus, blocks)

    pooled: dict[str, Pooled] = {}
    samples = {"": stored.gather}
    if job.names:
        samples[WITH_TEXT] = partial(_kept_with_text, job, frequencies, pooled)
    for kind, sample_of in samples.items():
        keep = partial(_keep_block, stored, kind, sample_of)
        thinned = Sample.join(runner.map("Gathering the sample", keep, blocks))
        with progress("Weighing the signals"), quietly():
            for stage, sample in ({kind: thinned} if kind else _stages(thinned)).items():
                pooled[stage] = fit_pooled(sample, frequencies, partial(total, kind))
    finish = partial(_calibrated, job, frequencies, pooled, partial(_kept, job.work, ""))
    return Calibrated.join(runner.map("Calibrating", finish, blocks))


def store_calibration(job: Job, target: Folder, calibrated: Calibrated) -> None:
    """Completes every fit's weights, and writes the model's tables."""
    frequencies = Frequencies.of(job)
    by_fit = calibrated.weights | {"priors": frequencies.priors.astype(np.float32)}
    for name, arrays in by_fit.items():
        for fit in job.fits:
            is_models = fit == job.fits[-1] and name.endswith("thresholds")
            (Arrays(target) if is_models else job.weights(fit))[name] = arrays[fit]
    counts = frequencies.counts[-1].astype(np.int64)
    words = {
        "word": job.words,
        "examples": counts,
        "prior": frequencies.priors[-1],
        "cutoff": calibrated.cutoffs,
        "note": pa.array([_note(it, len(job.examples)) for it in counts], pa.string()),
    }
    suggestions = audit_table(job.examples, job.words, calibrated.doubts)
    for name, table in (("words", pa.table(words)), ("audit", suggestions)):
        with target.writing(f"{name}.parquet") as file:
            pq.write_table(table, file)


def _keep_block(
    stored: StoredSample, kind: str, sample_of: Callable[[range], Sample], block: range
) -> Sample:
    """Writes the block's pairs as one file, and returns a few that stand for them all."""
    sample = sample_of(block)
    step = round(len(stored.blocks) / THINNED_BLOCKS)
    write_bundle(stored.folder, f"blocks/{kind}{block.start}.npz", sample.arrays())
    pairs = Pairs.join([sample.pairs.take(slice(None, None, step))])
    return sample._replace(pairs=pairs._replace(weights=pairs.weights * step))


def _kept(work: Folder, kind: str, block: range) -> Sample:
    return Sample.read(work, f"blocks/{kind}{block.start}.npz")


def _of_block(work: Folder, kind: str, terms_of: Callable[[Sample], Terms], block: range) -> Terms:
    return terms_of(_kept(work, kind, block))


def _kept_with_text(
    job: Job, frequencies: Frequencies, pooled: dict[str, Pooled], block: range
) -> Sample:
    sample = _kept(job.work, "", block)
    return _with_text(job, sample, _Block(job, frequencies, pooled, block).by_picture(sample))


def _stages(sample: Sample) -> dict[str, Sample]:
    """By the prefix of their weights: the picture's signals, and those that make the shortlist."""
    sample = sample.of_pictures()
    has_shortlist = sample.n_rough < len(sample.names)
    return {"": sample} | ({ROUGH: sample.first_signals(sample.n_rough)} if has_shortlist else {})


def _with_text(job: Job, sample: Sample, by_picture: np.ndarray) -> Sample:
    """The text's signals and the picture's logit.

    A few examples' worth of those with no text stay in, so that a handful of texts decide little.
    """
    first = len(sample.of_pictures().names)
    pairs = sample.pairs
    share = min(WITHOUT_TEXT / max((~job.has_text).sum(), 1), 1)
    weights = pairs.weights * np.where(job.has_text[pairs.examples], 1, share).astype(np.float32)
    signals = np.column_stack([pairs.signals[:, first:], logit(by_picture).astype(np.float32)])
    names = [*sample.names[first:], PICTURE]
    return Sample(names, pairs._replace(weights=weights, signals=signals), len(names))


class _Block:
    """Some words' weights, made stage by stage. With no `pooled`, they are all the words."""

    def __init__(
        self, job: Job, frequencies: Frequencies, pooled: dict[str, Pooled], words: range
    ) -> None:
        self.job, self.frequencies, self.pooled, self.words = job, frequencies, dict(pooled), words
        self.weights: dict[str, np.ndarray] = {}
        self.skills: list[np.ndarray] = []

    def by_picture(self, sample: Sample) -> np.ndarray:
        by_stage = {stage: self.calibrate(stage, it) for stage, it in _stages(sample).items()}
        if (rough := by_stage.get(ROUGH)) is None:
            return by_stage[""]
        # A word's shortlist is at least as long as its list in the index.
        cutoffs = _cutoffs(self.frequencies, sample.pairs, rough, self.words)
        bars = np.minimum(cutoffs, HIGHEST_SHORTLIST_BAR)
        self.weights[f"{ROUGH}bars"] = np.tile(bars, (len(self.job.fits), 1))
        return np.where(rough >= bars[sample.pairs.words - self.words.start], by_stage[""], rough)

    def calibrate(self, stage: str, sample: Sample) -> np.ndarray:
        """Returns the pairs' probabilities."""
        pairs, frequencies, words = sample.pairs, self.frequencies, self.words
        if stage not in self.pooled:
            self.pooled[stage] = fit_pooled(sample, frequencies)
        calibration = calibrate(sample, frequencies, self.pooled[stage], words)
        is_few = len(words) == len(self.job.words) and len(pairs.words) <= FEW_PAIRS
        for fit in np.unique(pairs.folds) if is_few else ():
            others = sample.take(pairs.folds != fit)
            own = calibrate(others, frequencies, fit_pooled(others, frequencies), words)
            for whole, without_fold in zip(calibration, own, strict=True):
                whole[fit] = without_fold[fit]
        for name, array in calibration._asdict().items():
            self.weights[stage + name] = array.astype(np.float32)
        return sigmoid(calibration.logits(pairs.folds, pairs.words - words.start, pairs.signals))

    def set_bars(self, kind: str, pairs: Pairs, probabilities: np.ndarray) -> np.ndarray:
        """Returns the cut-offs."""
        thresholds = _thresholds(self.job, pairs, probabilities, self.words)
        if not self.pooled[kind].has_skill:
            thresholds[:] = np.inf
        self.weights[f"{kind}thresholds"] = thresholds
        self.skills.append(_skills(self.frequencies, pairs, probabilities, self.words))
        self.weights["skills"] = np.tile(self.skills, (len(thresholds), 1, 1))
        return _cutoffs(self.frequencies, pairs, probabilities, self.words)


def _calibrated(
    job: Job,
    frequencies: Frequencies,
    pooled: dict[str, Pooled],
    sample_of: Callable[[range], Sample],
    words: range,
) -> Calibrated:
    block = _Block(job, frequencies, pooled, words)
    sample = sample_of(words)
    pairs = sample.pairs
    probabilities = block.by_picture(sample)
    cutoffs = block.set_bars("", pairs, probabilities)
    is_named = np.zeros(len(pairs.words), bool)
    if job.names:
        sample = _with_text(job, sample, probabilities)
        by_text = block.calibrate(WITH_TEXT, sample)
        cutoffs = np.minimum(cutoffs, block.set_bars(WITH_TEXT, sample.pairs, by_text))
        probabilities = np.where(job.has_text[pairs.examples], by_text, probabilities)
        is_named = sample.pairs.signals[:, sample.names.index(NAME)] >= BEARS_OUT
    doubted = ~(is_named & pairs.is_tagged)
    doubts = find_doubts(
        job.examples, frequencies.counts, pairs.take(doubted), probabilities[doubted]
    )
    has_skill = any(it.has_skill for it in block.pooled.values())
    return Calibrated(block.weights, cutoffs, doubts, has_skill)


def _by_word(
    pairs: Pairs, probabilities: np.ndarray, block: range
) -> Iterator[tuple[int, np.ndarray]]:
    """The place in the block of each word that has pairs, and their rows, likeliest first."""
    starts = np.searchsorted(pairs.words, np.arange(block.start, block.stop + 1))
    for place in np.flatnonzero(np.diff(starts)).tolist():
        rows = np.arange(starts[place], starts[place + 1])
        yield place, rows[np.argsort(-probabilities[rows], kind="stable")]


def _thresholds(job: Job, pairs: Pairs, probabilities: np.ndarray, block: range) -> np.ndarray:
    """A fit that left out a fold gets thresholds without it too, so that it can measure them."""
    thresholds = np.full((len(job.fits), len(PRECISIONS), len(block)), np.inf, np.float32)
    runs = job.arrays("examples")["runs"][pairs.examples]
    columns = probabilities, pairs.is_tagged, pairs.weights, runs
    for place, rows in _by_word(pairs, probabilities, block):
        for fit in job.fits:
            seen = rows[pairs.folds[rows] != fit]
            thresholds[fit, :, place] = word_thresholds(*(it[seen] for it in columns))
    return thresholds


def _cutoffs(
    frequencies: Frequencies, pairs: Pairs, probabilities: np.ndarray, block: range
) -> np.ndarray:
    priors = frequencies.priors[-1]
    cutoffs = np.full(len(block), (CUTOFF_RANGE[0] * CUTOFF_RANGE[1]) ** 0.5, np.float32)
    for place, rows in _by_word(pairs, probabilities, block):
        ranked, weights = probabilities[rows], pairs.weights[rows]
        cutoffs[place] = index_cutoff(ranked, weights, priors[block[place]], len(priors))
    return cutoffs


def _skills(
    frequencies: Frequencies, pairs: Pairs, probabilities: np.ndarray, block: range
) -> np.ndarray:
    """How far each word's average precision has come from chance towards 1, or NaN."""
    skills = np.full(len(block), np.nan, np.float32)
    for place, rows in _by_word(pairs, probabilities, block):
        weights, hits = pairs.weights[rows], pairs.weights[rows] * pairs.is_tagged[rows]
        if (
            frequencies.counts[-1, block[place]] > 1
            and 0 < (chance := hits.sum() / weights.sum()) < 1
        ):
            average = hits @ (hits.cumsum() / weights.cumsum()) / hits.sum()
            skills[place] = (average - chance) / (1 - chance)
    return skills


def _note(count: int, n_images: int) -> str | None:
    if count == 0:
        return "no example: tagged by its name alone"
    if count >= n_images:
        return "on every training image: nothing shows where it does not apply"
    return "one example: its accuracy cannot be measured" if count == 1 else None
