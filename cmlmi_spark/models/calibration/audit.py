"""The training tags that out-of-fold probabilities disagree with most."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cmlmi_spark.models.calibration.sample import Pairs
from cmlmi_spark.models.learning.examples import REJECTED, Examples

MOST_SUGGESTIONS = 10_000
# With fewer examples, a low probability says more about the model than about the tag.
LEAST_EXAMPLES_TO_DOUBT = 10


def audit(
    examples: Examples, words: Sequence[str], pairs: Pairs, probabilities: np.ndarray
) -> pa.Table:
    """Missing tags, likeliest first, and then wrong ones, least likely for their word first."""
    counts = examples.counts()[pairs.words]
    missing = np.flatnonzero(~pairs.is_tagged & (probabilities > 0.05))
    if len(missing):
        marks = examples.marks[pairs.examples[missing], pairs.words[missing]]
        missing = missing[marks != REJECTED]
    lift = probabilities * len(examples) / counts
    wrong = np.flatnonzero(pairs.is_tagged & (lift < 1) & (probabilities < 0.5))
    wrong = wrong[counts[wrong] >= LEAST_EXAMPLES_TO_DOUBT]
    rows = np.concatenate(
        [
            missing[np.argsort(-probabilities[missing], kind="stable")[:MOST_SUGGESTIONS]],
            wrong[np.argsort(lift[wrong], kind="stable")[:MOST_SUGGESTIONS]],
        ]
    )
    return pa.table(
        {
            "content": pa.array(examples.contents[pairs.examples[rows]].astype(str), pa.string()),
            "word": pa.array(words).take(pairs.words[rows]),
            "problem": pa.array(np.where(pairs.is_tagged[rows], "wrong", "missing"), pa.string()),
            "probability": probabilities[rows].astype(np.float32),
        }
    )
