"""The peer, unchanged, with OpenVINO at its own choice of precision in ONNX Runtime's place."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cmlmi_spark.features.towers import openvino


def session(graph: Path, *_: object) -> Any:
    options = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    model = openvino.Core().compile_model(graph, "CPU", options)
    return SimpleNamespace(run=lambda _, inputs: list(model(inputs).values()))


if __name__ == "__main__":
    stand_in: Any = type(sys)("onnxruntime")
    stand_in.InferenceSession, stand_in.SessionOptions = session, SimpleNamespace
    stand_in.__spec__ = sys.__spec__  # torch asks for it.
    sys.modules["onnxruntime"] = stand_in
    runpy.run_module("benchmarks.peer", run_name="__main__", alter_sys=True)
