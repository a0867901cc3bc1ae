"""Finding and pinning pretrained networks, and keeping what is made of them."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.settings.sections import Network
from cmlmi_spark.storage.local import private_folder, writing

COMMIT = re.compile("[0-9a-f]{40}")
# What a SigLIP's config.json may leave out.
SIGLIP_DESIGN = {
    **{"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12},
    **{"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
    **{"image_size": 224, "patch_size": 16, "max_position_embeddings": 64},
}


def pinned_network(network: Network) -> Network:
    """With the hub's commit, or a digest of a folder's weights, as its revision."""
    folder = Path(network.name).expanduser()
    if folder.is_dir():
        return Network(name=str(folder.resolve()), revision=_weights_digest(folder))
    if COMMIT.fullmatch(network.revision or ""):
        return network
    return Network(name=network.name, revision=network_file(network, "config.json").parent.name)


@cache
def design_of(network: Network, part: str = "") -> dict[str, Any]:
    """Its config.json, or the `part` of that for one of SigLIP's towers."""

    def read() -> dict[str, np.ndarray]:
        return {"text": np.array(network_file(network, "config.json").read_text("utf-8"))}

    try:
        found = read() if os.path.isdir(network.name) else kept(network, read, "design")
        design = json.loads(str(found["text"]))
    except (OSError, ValueError) as error:
        raise unavailable(network, error) from error
    return SIGLIP_DESIGN | design | design.get(part, {}) if part else design


def kept(network: Network, make: Callable[[], Any], *key: object) -> dict[str, np.ndarray]:
    """The arrays that `make` gives, from this user's cache if they are there and whole."""
    name = hashlib.sha256(repr((checked_revision(network), key)).encode()).hexdigest()[:32]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "cmlmi")
    path = (folder if _is_writable(folder) else _spare_cache()) / f"{name}.npz"
    # Reading checks a sum, and damage raises errors of many kinds.
    with suppress(Exception), path.open("rb") as file:
        return dict(np.load(file))
    arrays = make()
    with suppress(OSError, CmlmiError), writing(path) as file:
        np.savez(file, **arrays)
    return arrays


def checked_revision(network: Network) -> str | None:
    revision = pinned_network(network).revision
    if os.path.isdir(network.name) and network.revision not in (None, revision):
        raise InputError(
            f"The weights in {network.name} have changed since the features were extracted: "
            "put the old ones back, or extract and train again."
        )
    return revision


def open_weights(network: Network) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        return safe_open(network_file(network, "model.safetensors"), "numpy")
    except (OSError, SafetensorError) as error:
        raise unavailable(network, error) from error


def network_file(network: Network, name: str) -> Path:
    if os.path.isdir(network.name):
        return Path(network.name, name)
    options = hub_options(network)
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(network.name, name, options.get("cache_dir"))
        if not cached and network.revision is None:
            # With no connection, a download would try again for half a minute.
            url = hub.hf_hub_url(network.name, name)
            hub.get_hf_file_metadata(url, token=options.get("token"))
        return Path(hub.hf_hub_download(network.name, name, **options))
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        raise unavailable(network, error) from error


def hub_options(network: Network) -> dict[str, Any]:
    """YARN and hardened pods give a process a home that it may not write to, or even read."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, logging, try_to_load_from_cache, utils

    constants.HF_HUB_DISABLE_TELEMETRY = True  # The program may have imported it before.
    logging.set_verbosity_error()
    utils.disable_progress_bars()
    options: dict[str, Any] = {"revision": network.revision}
    try:
        Path(constants.HF_TOKEN_PATH).read_bytes()
    except FileNotFoundError:
        pass
    except OSError:
        options["token"] = os.environ.get("HF_TOKEN") or False
    if not _is_writable(constants.HF_XET_CACHE):
        os.environ["HF_XET_CACHE"] = str(_spare_cache() / "xet")
    if _is_writable(constants.HF_HUB_CACHE):
        return options
    with suppress(OSError, ValueError):
        if try_to_load_from_cache(network.name, "config.json", revision=network.revision):
            return options | {"local_files_only": True}
    return options | {"cache_dir": _spare_cache() / "hub"}


def _is_writable(folder: str | Path) -> bool:
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        return os.access(folder, os.W_OK)
    return False


def _spare_cache() -> Path:
    """Shared by one user's processes, so that a machine downloads a network once."""
    return private_folder("networks")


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


def unavailable(network: Network, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(
        f"Cannot load the network {network.name} ({cause}): check the name and the connection, "
        "download it elsewhere and name its folder in --config, or use --preset classic, "
        "which needs no download."
    )
