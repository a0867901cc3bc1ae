"""Each preset on Corel5K, beside a logistic regression per word and SigLIP zero-shot."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.bench import Collection, measured, parser, show
from cmlmi_spark.models.model import Model
from cmlmi_spark.workspace.feature_store import View

N_RESAMPLES = 200
# DINOv2's class token and mean patch come first; SigLIP's embedding is as long.
BASELINE_DIMENSIONS = 768
BASELINE = "DINOv2, logistic regression"


class Ranking(NamedTuple):
    scores: np.ndarray
    merit: np.ndarray


def logistic_baseline(collection: Collection, view: View, words: list[str]) -> Ranking:
    train, test = (
        collection.features(split, [view])[view][:, 0, :BASELINE_DIMENSIONS]
        for split in ("train", "test")
    )
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), scaler.transform(test)
    targets, scores = collection.truth("train", words), np.zeros((len(test), len(words)))
    for word in np.flatnonzero(collection.truth("test", words).any(axis=0)):
        learner = LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000)
        scores[:, word] = learner.fit(train, targets[:, word]).predict_proba(test)[:, 1]
    return Ranking(scores, scores)


def ours(collection: Collection, model: Model) -> Ranking:
    return Ranking(*model.predict(collection.features("test", model.views))[:2])


def compare(folder: Path, presets: list[str]) -> None:
    rankings = {}
    for preset in presets:
        collection = Collection.corel(folder, preset)
        model = collection.default_model()
        rankings[preset] = ours(collection, model)
        if preset == "deep":
            rankings[BASELINE] = logistic_baseline(collection, View("dinov2", 1), model.words)
        if preset == "best":
            view = View("siglip", 1)
            match = expit(collection.features("test", [view])[view][:, 0] @ model.weights["name"].T)
            rankings["SigLIP, zero-shot"] = Ranking(match, match)
            rankings["SigLIP, logistic regression"] = logistic_baseline(
                collection, view, model.words
            )
    words, truth = model.words, collection.truth("test", model.words)
    draws = np.random.default_rng(0).integers(len(truth), size=(N_RESAMPLES, len(truth)))
    results, shifts = {}, {}
    for name, (scores, merit) in rankings.items():
        results[name] = measured(words, scores, merit, truth)
        again = [measured(words, scores[rows], merit[rows], truth[rows]) for rows in draws]
        # A resample lacks some rare words, which raises every mean; only its spread is kept.
        values = np.array([[it["f1"], it["map"]] for it in again])
        shifts[name] = values - values.mean(axis=0)
    rows = []
    for name, result in results.items():
        cells = [
            _interval(result[key], shifts[name][:, it]) for it, key in enumerate(("f1", "map"))
        ]
        lead = None
        if BASELINE in results and name != BASELINE:
            gap = result["map"] - results[BASELINE]["map"]
            lead = _interval(gap, (shifts[name] - shifts[BASELINE])[:, 1])
        error = result["calibration_error"] if name in presets else None
        rows.append([name, *cells, result["words_recalled"], error, lead])
    header = ["Method", "F1", "mAP", "N+", "Calibration error", "mAP over the baseline"]
    show("260 words, with 95% bootstrap intervals over the test images", header, rows)


def _interval(value: float, shifts: np.ndarray) -> str:
    low, high = value + np.percentile(shifts, [2.5, 97.5])
    return f"{value:.3f} ({low:.3f} to {high:.3f})"


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("presets", nargs="*", default=["classic", "deep", "best"])
    given = arguments.parse_args()
    compare(given.folder, given.presets)
