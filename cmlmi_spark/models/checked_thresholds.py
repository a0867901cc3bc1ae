"""A model's thresholds under its checks, which `review/checking.py` writes into its description."""

import hashlib
from typing import Any

import numpy as np

from cmlmi_spark.models.calibration.thresholds import row_of
from cmlmi_spark.numerics.precision_curve import EDGES, N_BINS, bins_of
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import read_table


def checked_thresholds(checks: dict[str, Any], words: list[str], precision: float) -> np.ndarray:
    """(n_words,): one bar for all, which each word's own answers have shifted by some bins."""
    if (bar := checks["bars"][row_of(precision)]) is None:
        return np.full(len(words), np.inf, np.float32)
    shifts = [checks["shifts"].get(it, 0) for it in words]
    bins = bins_of(np.array([bar], np.float32)) - np.array(shifts, int)
    return np.append(EDGES, np.float32("inf"))[bins.clip(0, N_BINS)]


def learned_digest(model: Folder) -> str:
    """Changes whenever a word is taught, and is empty if none has been."""
    heads = sorted(filter(None, read_table(model, "words.parquet").to_pydict().get("head", [])))
    return hashlib.sha256(repr(heads).encode()).hexdigest()[:16] if heads else ""
