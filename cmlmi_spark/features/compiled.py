"""Runs a network on a CPU, compiling it once for each machine and shape of input."""

import io
import os
import platform
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from cmlmi_spark.features import towers
from cmlmi_spark.features.networks import design_of, kept
from cmlmi_spark.features.towers import Tower, op, openvino
from cmlmi_spark.runners.threads import numpy_threads
from cmlmi_spark.settings.sections import Network

Inputs = Sequence[np.ndarray]
Shapes = tuple[tuple[int, ...], ...]

# Those that come with scikit-image set the scales of 8-bit products, for every collection.
SAMPLES = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "grass.png", "horse.png"),
    *("hubble_deep_field.jpg", "motorcycle_left.png", "page.png", "rocket.jpg"),
)
# OpenVINO fails if oneDNN, which has its kernels, is alone in being denied some instructions.
MOST_INSTRUCTIONS = os.environ.setdefault("OV_CPU_MAX_ISA", os.getenv("ONEDNN_MAX_CPU_ISA", "ALL"))
WRITERS: dict[str, Callable[..., list[Any]]] = {
    "": towers.dinov2,
    "vision_config": towers.siglip_vision,
    "text_config": towers.siglip_text,
}
CORE = openvino.Core()
RECIPE = (
    openvino.__version__,
    *(files(__package__).joinpath(it).read_text() for it in ("towers.py", "compiled.py")),
)


class Graph(NamedTuple):
    network: Network
    part: str
    """One of WRITERS."""
    sample: Callable[[Network, Image.Image], Inputs] | None = None
    """A picture's inputs. Given this, products take 8 bits, and the rest bfloat16 if it is fast."""

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        # A request serves one thread.
        request = _loaded(self, tuple(it.shape for it in inputs)).create_infer_request()
        return [it[0] for it in request.infer(inputs, share_inputs=True).values()]


@lru_cache(12)
def _loaded(graph: Graph, shapes: Shapes) -> Any:
    processor = [
        CORE.get_property("CPU", it) for it in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    ]
    # On other processors OpenVINO mostly imitates 8 bits, which is no faster.
    is_rounded = graph.sample is not None and platform.machine() == "x86_64"
    options = _options("bf16" if is_rounded and "BF16" in processor[1] else "f32")

    def compiled() -> dict[str, np.ndarray]:
        tower = Tower(graph.network, graph.part, _kept(graph, _peaks) if is_rounded else {})
        inputs = [op.parameter(it, np.float32) for it in shapes]
        model = openvino.Model(WRITERS[graph.part](tower, *inputs), inputs)
        exported = CORE.compile_model(model, "CPU", options).export_model()
        return {"model": np.frombuffer(exported.getbuffer(), np.uint8)}

    instructions = np.show_config("dicts")["SIMD Extensions"], MOST_INSTRUCTIONS
    found = _kept(graph, lambda _: compiled(), shapes, is_rounded, processor, instructions)
    return CORE.import_model(io.BytesIO(found["model"].data), "CPU", options)


def _options(precision: str) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": numpy_threads.allowed(),
        "ENABLE_CPU_PINNING": False,
    }


def _kept(graph: Graph, make: Callable[[Graph], Any], *key: object) -> dict[str, np.ndarray]:
    def on_one_thread() -> Any:  # So that whichever process makes it, it is the same.
        with threadpool_limits(1):
            return make(graph)

    design = design_of(graph.network, graph.part)
    return kept(graph.network, on_one_thread, RECIPE, design, graph.part, make.__name__, *key)


def _peaks(graph: Graph) -> dict[str, np.ndarray]:
    assert graph.sample
    pictures = [Image.open(str(files("skimage") / "data" / it)).convert("RGB") for it in SAMPLES]
    samples = [graph.sample(graph.network, it) for it in pictures]
    tower = Tower(graph.network, graph.part, {})
    inputs = [op.parameter(it.shape, np.float32) for it in samples[0]]
    WRITERS[graph.part](tower, *inputs)
    peaks = [op.reduce_max(op.absolute(it), [0, 1]) for it in tower.taps.values()]
    model = CORE.compile_model(openvino.Model(peaks, inputs), "CPU", _options("f32"))
    by_tap = zip(*(model(it).values() for it in samples), strict=True)
    return {tap: np.max(it, axis=0) for tap, it in zip(tower.taps, by_tap, strict=True)}


@cache
def dinov2_places(network: Network) -> dict[str, np.ndarray]:
    return _kept(Graph(network, ""), lambda _: towers.dinov2_places(Tower(network, "", {})))
