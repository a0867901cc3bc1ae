"""MISVM's accuracy on three multiple-instance benchmarks, beside the `misvm` package's.

Run as `python -m benchmarks.misvm`, with CMLMI_DATA set to the folder that holds mil/.
The exit status is 1 when a target is missed.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from cmlmi_spark import MISVM

# The `misvm` package's accuracy, under the protocol of `accuracy`.
REFERENCE = {"musk1": 0.84, "elephant": 0.86, "tiger": 0.81}
LARGEST_SHORTFALL = 0.04
N_FOLDS = 10


def accuracy(file: Path) -> float:
    """Standardised columns, RBF with gamma = 1 / n_features, C = 10, bag i in fold i mod 10."""
    with np.load(file) as data:
        instances, owners, labels = scale(data["X"].astype(float)), data["bag"], data["y"]
    bags = [instances[owners == bag] for bag in range(len(labels))]
    folds = PredefinedSplit(np.arange(len(bags)) % N_FOLDS)
    predicted = cross_val_predict(MISVM(C=10, gamma="auto"), bags, labels, cv=folds)
    return float(np.mean(predicted == labels))


def meets_target(name: str, measured: float) -> bool:
    return round(REFERENCE[name] - measured, 6) <= LARGEST_SHORTFALL


def main() -> int:
    folder = Path(os.environ.get("CMLMI_DATA", ""), "mil")
    if not folder.is_dir():
        print("Set CMLMI_DATA to the folder that holds mil/.", file=sys.stderr)
        return 2
    MISVM().fit([[[0.0]], [[1.0]]], [0, 1])  # So that compiling the solver is not timed.
    print(f"{'Data':10}{'MISVM':>8}{'misvm':>8}{'CPU s a fold':>14}")
    met = []
    for name, reference in REFERENCE.items():
        start = time.process_time()
        with threadpool_limits(1):
            measured = accuracy(folder / f"{name}.npz")
        seconds = (time.process_time() - start) / N_FOLDS
        met.append(meets_target(name, measured))
        verdict = "" if met[-1] else "  missed"
        print(f"{name:10}{measured:8.3f}{reference:8.2f}{seconds:14.2f}{verdict}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
