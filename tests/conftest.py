import importlib.util
import logging
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from cmlmi_spark.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# These take minutes together, so they run only when named. Each has a target in the Makefile.
collect_ignore = ["accuracy", "cluster", "connect", "compatibility/test_on_spark.py"]
# Each of these fixtures trains a model, once in every process that needs it.
TRAINED = {
    "commands": "studio",
    "api": "workspace",
    "models": "learned_once",
    "teaching": "classroom",
}


def pytest_configure(config):
    config.addinivalue_line("markers", "deep: skipped without the extra 'deep'")
    config.addinivalue_line("markers", "slow: left to `make slow-test`")
    config.addinivalue_line("markers", "spark: uses Spark, so `make oldest-test` runs it too")


def pytest_runtest_setup(item):
    has_extra = all(map(importlib.util.find_spec, ("torch", "transformers")))
    if item.get_closest_marker("deep") and not has_extra:
        pytest.skip("needs torch and transformers: install the extra 'deep'")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file runs in one process, and so do all the files that share a trained model."""
    groups = {
        item.path: fixture
        for item in items
        if (fixture := TRAINED.get(item.path.parent.name)) in item.fixturenames
    }
    for item in items:
        file = f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(groups.get(item.path, file)))
        if "spark" in item.fixturenames or item.path.parent.name == "spark":
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """The tests' processes share the cores, and idle BLAS threads spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Spark's workers and other subprocesses still do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """Exports note their cursors there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("CMLMI_DATA"):
        pytest.skip("set CMLMI_DATA to the folder that holds corel5k/, mil/ and formats/")
    return Path(os.environ["CMLMI_DATA"])


@pytest.fixture(scope="session")
def spark():
    """One Spark for all the tests that ask for it. Commands that `cmlmi` runs then reuse it."""
    from cmlmi_spark.settings.sections import SparkSettings
    from cmlmi_spark.spark.session import spark_session

    with spark_session(SparkSettings(master="local[2]")) as session:
        yield session


@pytest.fixture(scope="session")
def running_s3():
    from tests.storage.s3_server import running_s3_server

    with running_s3_server() as server:
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    """An S3 server on loopback, which the AWS variables point to for this test."""
    for name, value in running_s3.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    running_s3.faults.clear()
    running_s3.requests.clear()
    return running_s3


@pytest.fixture
def bucket(s3):
    """The URI of a new, empty bucket."""
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    s3.client.create_bucket(Bucket=name)
    return f"s3://{name}"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cmlmi(capsys):
    """Run the command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code, *capsys.readouterr())

    yield run
    log = logging.getLogger("cmlmi")
    log.handlers, log.propagate = [], True
