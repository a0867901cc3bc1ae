"""How well `deep`'s boxes fit those that people drew, on the test rows of voc07 and taco."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from benchmarks.bench import Collection, parser, show
from cmlmi_spark.evaluation.measuring import evaluate_on_labels
from cmlmi_spark.evaluation.stored import rows_of
from cmlmi_spark.features.extraction import decode, extract_features
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.runners.runner import Runner

N_TIMED = 24


def with_drawn_boxes(collection: Collection) -> pa.Table:
    drawn = read_labels(str(collection.source / "boxes.csv"), collection.settings().labels)
    labels = collection.labels
    boxes = drawn["boxes"].take(pc.index_in(labels["image"], drawn["image"]))
    return labels.set_column(labels.schema.get_field_index("boxes"), "boxes", boxes)


def extraction_milliseconds(collection: Collection) -> float:
    settings = collection.settings().features
    files = [it.read_bytes() for it in sorted((collection.source / "images").iterdir())[:N_TIMED]]
    with threadpool_limits(1):
        extract_features([decode(files[0], settings)], settings)
        start = time.process_time()
        extract_features((decode(it, settings) for it in files), settings)
    return 1000 * (time.process_time() - start) / N_TIMED


def measure(collection: Collection, drawn: bool = False, **training: Any) -> list[float]:
    boxed = with_drawn_boxes(collection)
    model = collection.train(boxed if drawn else None, **training)[0]
    tests = rows_of(boxed, "test")
    found = evaluate_on_labels(Runner(), collection.workspace.folder, model, tests) or {}
    boxes = [found["boxes"][key] for key in ("corloc", "iou", "centre")]
    return [*boxes, found["map"], extraction_milliseconds(collection)]


def rows(folder: Path, name: str, patches: list[int]) -> Iterator[list[Any]]:
    collection = Collection.deep(folder, name)
    yield [name, "tags", *measure(collection)]
    yield [name, "tags and drawn boxes", *measure(collection, drawn=True)]
    for count in patches if name == "taco" else ():
        finer = Collection.deep(folder, name, dinov2_patches=count, regions=64)
        yield [name, f"tags, {count} patches, 64 regions", *measure(finer)]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("sets", nargs="*", default=["voc07", "taco"])
    arguments.add_argument("--patches", nargs="*", type=int, default=[800])
    given = arguments.parse_args()
    header = ["Set", "Learned from", "CorLoc", "Overlap", "Centre", "mAP", "Extraction, CPU ms"]
    for name in given.sets:
        show("Boxes of true tags", header, rows(given.folder, name, given.patches))
