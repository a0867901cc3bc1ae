"""What a `deep` model loses when the test images' features come from another kind of processor."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.bench import Collection, measured, parser, show
from cmlmi_spark.features.extraction import decode, extract_features

# The most instructions that OpenVINO may use, and whether products take 8 bits.
KINDS = {
    "This one": ("ALL", True),
    "Without bfloat16": ("AVX512_CORE_VNNI", True),
    "With AVX2 alone": ("AVX2", True),
    "In float32": ("ALL", False),
}


def mean_precision(collection: Collection, kind: str) -> str:
    """In a new process, since OpenVINO reads the variable once."""
    os.environ["ONEDNN_MAX_CPU_ISA"], is_rounded = KINDS[kind]
    model = collection.default_model()
    settings = model.features.model_copy(update={"dinov2_int8": is_rounded})
    files = (
        collection.source / "images" / it for it in collection.rows("test")["image"].to_pylist()
    )
    features = extract_features((decode(it.read_bytes(), settings) for it in files), settings)
    found = measured(model.words, *model.predict(features), collection.truth("test", model.words))
    return f"{found['map']:.4f}"


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="corel5k")
    given = arguments.parse_args()
    chosen = Collection.of(given.folder, given.set, "deep")
    chosen.default_model()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        figures = list(pool.map(mean_precision, [chosen] * len(KINDS), KINDS))
    show(given.set, ["Processor", "mAP"], zip(KINDS, figures, strict=True))
