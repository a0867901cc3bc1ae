import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from cmlmi_spark.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("CMLMI_DATA"):
        pytest.skip("set CMLMI_DATA to the folder that holds corel5k/, mil/ and formats/")
    return Path(os.environ["CMLMI_DATA"])


@pytest.fixture(scope="session")
def spark():
    """One Spark for all the tests that ask for it. Commands that `cmlmi` runs then reuse it."""
    from cmlmi_spark.settings.spark import SparkSettings
    from cmlmi_spark.spark.session import spark_session

    with spark_session(SparkSettings(master="local[2]")) as session:
        yield session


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
