"""Training's last stage: all that follows from out-of-fold scores."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cmlmi_spark.models.calibration.audit import audit
from cmlmi_spark.models.calibration.probabilities import calibrate
from cmlmi_spark.models.calibration.sample import Sample, load_sample
from cmlmi_spark.models.calibration.thresholds import (
    CUTOFF_RANGE,
    PRECISIONS,
    index_cutoff,
    precision_thresholds,
)
from cmlmi_spark.models.learning.job import Job
from cmlmi_spark.models.scorer import sigmoid
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays


def calibrate_model(job: Job, target: Folder, sample_files: Sequence[str]) -> None:
    """Completes every fit's weights, and writes the model's tables."""
    examples = job.examples
    sample = load_sample(job, sample_files)
    counts = np.array([examples.counts(without_fold=fit) for fit in job.fits])
    sizes = np.array([[np.count_nonzero(examples.folds != fit)] for fit in job.fits])
    priors = np.maximum(counts, 1) / (sizes + 2)
    folds = examples.folds[sample.pairs.examples]
    calibration = calibrate(sample, folds, counts, priors)
    for fit in job.fits:
        arrays = {**calibration._asdict(), "priors": priors}
        job.weights(fit).update({name: it[fit].astype(np.float32) for name, it in arrays.items()})

    probabilities = sigmoid(calibration.logits(folds, sample.pairs.words, sample.pairs.signals))
    thresholds, cutoffs = _bars(sample, probabilities, counts[-1], priors[-1])
    Arrays(target)["thresholds"] = thresholds
    words = {
        "word": job.words,
        "examples": counts[-1],
        "prior": priors[-1],
        "cutoff": cutoffs,
        "note": pa.array([_note(count, job.n_complete) for count in counts[-1]], pa.string()),
    }
    suggestions = audit(examples, job.words, sample.pairs, probabilities)
    for name, table in (("words", pa.table(words)), ("audit", suggestions)):
        with target.writing(f"{name}.parquet") as file:
            pq.write_table(table, file)


def _bars(
    sample: Sample, probabilities: np.ndarray, counts: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    thresholds = np.tile(PRECISIONS[:, None], len(counts)).astype(np.float32)
    cutoffs = np.full(len(counts), (CUTOFF_RANGE[0] * CUTOFF_RANGE[1]) ** 0.5, np.float32)
    starts = np.searchsorted(sample.pairs.words, np.arange(len(counts) + 1))
    for word in np.flatnonzero(np.diff(starts)):
        rows = np.arange(starts[word], starts[word + 1])
        rows = rows[np.argsort(-probabilities[rows], kind="stable")]
        ranked, weights = probabilities[rows], sample.weights[rows]
        is_tagged = sample.pairs.is_tagged[rows]
        thresholds[:, word] = precision_thresholds(ranked, is_tagged, weights, counts[word])
        cutoffs[word] = index_cutoff(ranked, weights, priors[word], len(counts))
    return thresholds, cutoffs


def _note(count: int, n_complete: int) -> str | None:
    if count == 0:
        return "no example: tagged by its name alone"
    if count >= n_complete:
        return "on every training image: nothing shows where it does not apply"
    return "one example: its accuracy cannot be measured" if count == 1 else None
