"""As on YARN and in hardened pods. A file is in the way of each cache, which stops root too."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from cmlmi_spark.features import networks
from cmlmi_spark.numerics import svm
from cmlmi_spark.settings.sections import Network
from tests.stand_ins import stand_in

COMMIT = "a" * 40
SOLVE = """
import numpy as np, svm
total = np.ones(2, np.float32)
svm._add_scaled(total, total.copy(), 2.0)
print(total)
"""


def test_the_solver_compiles_with_nowhere_to_cache(tmp_path):
    (tmp_path / "svm.py").write_bytes(Path(svm.__file__).read_bytes())
    (tmp_path / "__pycache__").touch()
    variables = {"HOME": os.devnull, "PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", SOLVE], env=variables) == b"[3. 3.]\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    for name in ("HF_HUB_CACHE", "HF_XET_CACHE", "HF_TOKEN_PATH"):
        monkeypatch.setattr(constants, name, str(tmp_path / "home" / name))
    monkeypatch.setenv("HF_XET_CACHE", constants.HF_XET_CACHE)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "home"


def fetch_from(cache):
    """Ask for a file that `cache` alone holds. Given a commit, the client asks no server."""
    from huggingface_hub import hf_hub_download

    config = cache / f"models--our--network/snapshots/{COMMIT}/config.json"
    config.parent.mkdir(parents=True)
    config.write_text("{}")
    options = networks.hub_options(Network(name="our/network", revision=COMMIT))
    found = hf_hub_download("our/network", "config.json", **options | {"local_files_only": True})
    assert Path(found) == config
    return options


def test_networks_go_to_the_temporary_folder(home):
    home.touch()
    spare = home.parent / f"cmlmi-networks-{os.getuid()}"
    assert "local_files_only" not in fetch_from(spare / "hub")
    assert os.environ["HF_XET_CACHE"] == str(spare / "xet")


def test_a_read_only_cache_that_holds_the_network_is_used(home, monkeypatch):
    monkeypatch.setattr(networks, "os", stand_in(os, access=lambda path, mode: False))
    assert fetch_from(home / "HF_HUB_CACHE")["local_files_only"]
