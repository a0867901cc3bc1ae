"""What records' text adds under `deep`, beside a script that reads the text alone."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_union
from threadpoolctl import threadpool_limits

from benchmarks.bench import Collection, TimedRunner, measured, parser, show
from cmlmi_spark.evaluation.measuring import evaluate_on_labels
from cmlmi_spark.evaluation.precisions import at_precision
from cmlmi_spark.features.text import text_of, with_text
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.tagging import TagChoice, tag_features

COLUMNS = {"archive": ["title", "date"], "shop": ["name"]}
PRECISIONS = 0.8, 0.9, 0.95


def texts_of(collection: Collection, split: str, columns: list[str]) -> list[str]:
    catalogue = pd.read_csv(collection.source / "catalogue.csv", dtype=str, keep_default_na=False)
    records = catalogue.set_index("image").to_dict("index")
    return [text_of(records[it], columns) for it in collection.rows(split)["image"].to_pylist()]


def script(collection: Collection, words: list[str], train: list[str], test: list[str]) -> float:
    terms = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True),
    )
    ridge = KernelRidge().fit(terms.fit_transform(train), collection.truth("train", words) * 1.0)
    scores = 1 / (1 + np.exp(-ridge.predict(terms.transform(test))))
    return measured(words, scores, scores, collection.truth("test", words))["map"]


def figures(collection: Collection, model: Model, rows: pa.Table) -> Iterator[Any]:
    found = evaluate_on_labels(TimedRunner(), collection.workspace.folder, model, rows)
    assert found is not None
    yield from (found["map"], found["calibration_error"])
    for precision in PRECISIONS:
        at = at_precision(found, precision) or {}
        yield from (at["precision"], at["recall"])


def tagging_ms(collection: Collection, model: Model, texts: list[str]) -> float:
    features = with_text(collection.features("test", model.views), texts)
    with threadpool_limits(1):
        start = time.process_time()
        for _, batch in model.batches(features):
            tag_features(model, batch, TagChoice())
    return 1000 * (time.process_time() - start) / len(texts)


def compare(collection: Collection, name: str) -> None:
    train, test = (texts_of(collection, it, COLUMNS[name]) for it in ("train", "test"))
    labels, rows = collection.rows("train").append_column("text", [train]), collection.rows("test")
    plain, plain_seconds = collection.train(labels)
    model, seconds = collection.train(labels, text_columns=COLUMNS[name])
    half = rows.take(np.arange(0, len(rows), 2))
    cases = {
        "Pictures alone": (plain, rows),
        "Text and picture": (model, rows.append_column("text", [test])),
        "Half the images, pictures alone": (plain, half),
        "The same half, their text removed": (model, half),
    }
    header = ["Model", "mAP", "Calibration error"]
    header += [f"{it} at {precision}" for precision in PRECISIONS for it in ("Right", "Found")]
    alone = script(collection, model.words, train, test)
    show(
        f"{name}: the script on the text alone has an mAP of {alone:.3f}",
        header,
        ([case, *figures(collection, *it)] for case, it in cases.items()),
    )
    without, with_it = (tagging_ms(collection, model, it) for it in ([""] * len(test), test))
    print(f"\nText multiplies training's CPU time by {seconds.total() / plain_seconds.total():.2f}")
    print(f"Text adds {with_it - without:.2f} ms an image to tagging, which takes {without:.2f}")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=list(COLUMNS))
    given = arguments.parse_args()
    for name in given.sets:
        compare(Collection.of(given.folder, name, "deep"), name)
