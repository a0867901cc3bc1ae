"""Runs a network in torch, which serves GPUs and the networks that `towers` cannot write."""

import ctypes
import fcntl
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.features.networks import checked_revision, design_of, hub_options, unavailable
from cmlmi_spark.settings.sections import Network
from cmlmi_spark.storage.local import private_folder

HALF_PRECISION_ON = ("cuda",)
COMPILED_CLASSES = ("Dinov2Model", "Dinov2WithRegistersModel", "SiglipModel")
# Compiling holds several copies of the weights.
WIDEST_COMPILED = 768

# A Spark worker runs one task at a time, and its next may be given another GPU.
_address: str | None = None


@contextmanager
def assigned_gpu(address: str | None) -> Iterator[None]:
    """Networks run on the GPU that the scheduler calls `address`, during the block."""
    global _address
    before, _address = _address, address
    try:
        yield
    finally:
        _address = before


def needs_torch(network: Network, part: str = "") -> bool:
    """Decided without importing it where that can be, which takes seconds."""
    design = design_of(network, part)
    is_plain = (
        design["model_type"].startswith(("dinov2", "siglip"))
        and all(it in COMPILED_CLASSES for it in design.get("architectures") or ())
        and design["hidden_act"] in ("gelu", "gelu_pytorch_tanh")
        and design["hidden_size"] <= WIDEST_COMPILED
        and design.get("qkv_bias", True)
        and not design.get("use_swiglu_ffn")
        and "bfloat16" not in (design.get("dtype"), design.get("torch_dtype"))
        and (not os.path.isdir(network.name) or os.path.exists(f"{network.name}/model.safetensors"))
    )
    has_extra = all(map(importlib.util.find_spec, ("torch", "transformers")))
    if is_plain and _address is None:
        return has_extra and _has_gpu_driver() and current_device().type != "cpu"
    if not has_extra:
        raise InputError(
            f"{'A GPU' if is_plain else network.name} needs torch and transformers: run "
            "\"pip install '.[deep]'\" in the cmlmi-spark folder."
        )
    return True


@cache
def _has_gpu_driver() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return os.path.exists("/dev/kfd")  # AMD's, which torch also calls cuda.


def current_device() -> Any:
    """The assigned GPU, or else one in turn with the machine's other processes, or the CPU."""
    # Schedulers number the GPUs as nvidia-smi does, and CUDA would put the fastest first.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    import torch

    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if _address is None and n_gpus > 1:
        return torch.device("cuda", _seat(os.getpid())[0] % n_gpus)
    # A container that is given one GPU sees it as the first, whatever the machine calls it.
    if _address is None or n_gpus == 1:
        return torch.device("cuda:0" if n_gpus else "cpu")
    if not (_address.isdecimal() and int(_address) < n_gpus):
        raise CmlmiError(
            f"Spark gave a task the GPU {_address!r}, but torch {torch.__version__} sees {n_gpus} "
            "GPUs: install a CUDA build of torch, have the discovery script print the GPUs' "
            "numbers, or leave out spark.task.resource.gpu.amount."
        )
    return torch.device("cuda", int(_address))


@cache
def _seat(process: int) -> tuple[int, BinaryIO]:
    """The lowest number that no other process of this user has, and the file that holds it."""
    number = 0
    while True:
        file = (private_folder("gpus") / str(number)).open("wb")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return number, file
        except BlockingIOError:
            file.close()
            number += 1


@contextmanager
def in_torch(network: Network, kind: str) -> Iterator[Any]:
    """`kind` names a class of transformers. It is moved, not copied, to each task's GPU.

    There, products take half precision. Norms and the sums between blocks keep float32.
    """
    import torch

    loaded = load_network(network, kind).to(device := current_device())
    is_half = device.type in HALF_PRECISION_ON
    with torch.inference_mode(), torch.autocast(device.type, torch.float16, enabled=is_half):
        yield loaded


@cache
def load_network(network: Network, kind: str) -> Any:
    checked_revision(network)
    hub = {} if os.path.isdir(network.name) else hub_options(network)
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(network.name, dtype="float32", **hub)
    except (OSError, ValueError) as error:
        raise unavailable(network, error) from error
