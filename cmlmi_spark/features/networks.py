"""Finding, pinning and loading pretrained networks. Only here is torch required."""

import hashlib
import importlib.util
import os
from functools import cache
from pathlib import Path
from typing import Any

from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.features import Network


def pinned_network(network: Network) -> Network:
    """With the hub's commit, or a digest of a folder's weights, as its revision."""
    _require_extra()
    folder = Path(network.name).expanduser()
    if folder.is_dir():
        return Network(name=str(folder.resolve()), revision=_weights_digest(folder))
    from huggingface_hub import hf_hub_download

    _silence()
    try:
        config = hf_hub_download(network.name, "config.json", revision=network.revision)
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        raise _unavailable(network, error) from error
    return Network(name=network.name, revision=Path(config).parent.name)


@cache
def load_network(network: Network, kind: str, **options: Any) -> Any:
    """Once a process, on the GPU if there is one. `kind` names a class of transformers."""
    loaded = load_pretrained(network, kind, **options)
    import torch

    return loaded.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")


def load_pretrained(network: Network, kind: str, **options: Any) -> Any:
    _require_extra()
    import transformers

    _silence()
    is_folder = os.path.isdir(network.name)
    if is_folder and network.revision not in (None, _weights_digest(Path(network.name))):
        raise InputError(
            f"The weights in {network.name} have changed since the features were extracted: "
            "put the old ones back, or extract and train again."
        )
    try:
        revision = None if is_folder else network.revision
        return getattr(transformers, kind).from_pretrained(
            network.name, revision=revision, **options
        )
    except (OSError, ValueError) as error:
        raise _unavailable(network, error) from error


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "onnx", "onnxruntime"))):
        raise InputError(
            "The presets deep and best need torch, transformers and ONNX Runtime: run "
            "\"pip install '.[deep]'\" in the cmlmi-spark folder, or use --preset classic."
        )


def _silence() -> None:
    import huggingface_hub
    from transformers.utils import logging

    huggingface_hub.logging.set_verbosity_error()
    logging.set_verbosity_error()
    logging.disable_progress_bar()


@cache
def _weights_digest(folder: Path) -> str:
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")])
    if not files:
        raise InputError(f"{folder} holds no weights: give the folder that holds config.json.")
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


def _unavailable(network: Network, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(
        f"Cannot load the network {network.name} ({cause}): check the name and the connection, "
        "or download it elsewhere and name its folder in --config."
    )
