"""The training tags that out-of-fold probabilities disagree with most."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cmlmi_spark.models.calibration.sample import Pairs
from cmlmi_spark.models.learning.examples import REJECTED, Examples

MOST_SUGGESTIONS = 10_000
# With fewer outside its fold, a low probability says more about the model than about the tag.
LEAST_EXAMPLES_TO_DOUBT = 10

DOUBT = np.dtype(
    [("is_tagged", "?"), ("order", "f8"), ("word", "i4"), ("example", "i4"), ("probability", "f4")]
)
"""Sorted, they are missing tags, likeliest first; then wrong ones, least likely for their word."""


def find_doubts(
    examples: Examples, counts: np.ndarray, pairs: Pairs, probabilities: np.ndarray
) -> np.ndarray:
    """The strongest DOUBTs among some pairs. counts: (n_fits, n_words) of examples."""
    seen = counts[pairs.folds, pairs.words]
    counts = counts[-1, pairs.words]
    missing = np.flatnonzero(~pairs.is_tagged & (probabilities > 0.05))
    if len(missing):
        marks = examples.marks[pairs.examples[missing], pairs.words[missing]]
        missing = missing[np.ravel(marks != REJECTED)]
    lift = probabilities * len(examples) / counts
    wrong = np.flatnonzero(pairs.is_tagged & (lift < 1) & (probabilities < 0.5))
    rows = np.concatenate([missing, wrong[seen[wrong] >= LEAST_EXAMPLES_TO_DOUBT]])
    order = np.where(pairs.is_tagged, lift, -probabilities)
    columns = pairs.is_tagged, order, pairs.words, pairs.examples, probabilities
    return strongest_doubts(np.rec.fromarrays([it[rows] for it in columns], DOUBT))


def strongest_doubts(doubts: np.ndarray) -> np.ndarray:
    doubts = doubts[np.lexsort([doubts[it] for it in ("example", "word", "order", "is_tagged")])]
    kinds = doubts[~doubts["is_tagged"]], doubts[doubts["is_tagged"]]
    return np.concatenate([it[:MOST_SUGGESTIONS] for it in kinds])


def audit_table(examples: Examples, words: Sequence[str], doubts: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "content": pa.array(examples.contents[doubts["example"]].astype(str), pa.string()),
            "word": pa.array(words).take(doubts["word"].copy()),
            "problem": pa.array(np.where(doubts["is_tagged"], "wrong", "missing"), pa.string()),
            "probability": doubts["probability"].copy(),
        }
    )
