"""Whether `deep` can be trusted on Corel5K: its audit, and its tags with limits and in float32."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.bench import Collection, parser, show
from cmlmi_spark.models.model import Model
from cmlmi_spark.workspace.tables import read_table

N_SUGGESTIONS = 200
REMOVED_SHARE = 0.1
# What a collection thirty times the pool's size would be left with.
LIMITS: dict[str, Any] = {"pool": 150, "max_positives": 100, "calibration": {"rows": 60_000}}


def thresholds(collection: Collection, name: str, model: Model) -> None:
    probabilities = model.predict(collection.features("test", model.views)).probabilities
    truth, result = collection.truth("test", model.words), collection.evaluate(model)
    rows = []
    for precision in (0.5, 0.8, 0.9):
        given = probabilities >= model.thresholds(precision)
        n_right = (given & truth).sum()
        rows.append([precision, given.sum(), n_right / given.sum(), n_right / truth.sum()])
    title = f"{name}: mAP {result['map']:.3f}, calibration error {result['calibration_error']:.3f}"
    show(title, ["--precision", "Tags given", "Right", "Share of true tags found"], rows)


def audit(collection: Collection) -> None:
    random, removed = np.random.default_rng(0), set()
    rows: list[dict[str, Any]] = collection.rows("train").to_pylist()
    for row in rows:
        lost = {word for word in row["tags"] if random.random() < REMOVED_SHARE}
        removed |= {(row["content"], word) for word in lost}
        row["tags"] = [word for word in row["tags"] if word not in lost]
    model = collection.train(pa.Table.from_pylist(rows, collection.labels.schema))[0]
    first = read_table(model.folder, "audit.parquet")[:N_SUGGESTIONS].to_pylist()
    n_found = sum((row["content"], row["word"]) in removed for row in first)
    print(
        f"\nWith {len(removed)} tags removed, {n_found} of the first {len(first)} are among them."
    )


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=["thresholds", "audit", "limits", "float32"])
    given = arguments.parse_args()
    deep = Collection.corel(given.folder, "deep")
    if given.only in (None, "thresholds"):
        thresholds(deep, "deep", deep.default_model())
    if given.only in (None, "limits"):
        thresholds(deep, "deep, with a huge collection's limits", deep.train(None, **LIMITS)[0])
    if given.only in (None, "audit"):
        audit(deep)
    if given.only in (None, "float32"):
        location = given.folder / "ws-deep-float32"
        exact = replace(deep, location=location, config="features.dinov2_int8 = false")
        thresholds(exact, "deep, in float32", exact.default_model())
