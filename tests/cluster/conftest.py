import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyspark
import pytest

from cmlmi_spark.demo.scenes import compose_scenes
from cmlmi_spark.spark.java import find_java, write_java_home
from tests.cluster.installed import PROJECT, Installed
from tests.cluster.standalone import standalone_cluster

N_SCENES = 40


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Set CMLMI_PACKED to a folder that is packed already, to save the installation's minutes."""
    folder = tmp_path_factory.mktemp("installed")
    packed = Path(os.environ.get("CMLMI_PACKED") or folder / "dist").absolute()
    if not packed.exists():
        script = [PROJECT / "deploy/pack-environment.sh", packed]
        python = {"PYTHON": os.path.realpath(sys.executable)}
        subprocess.run(script, env=os.environ | python, check=True)
    write_java_home(find_java((3, 5)), folder / "java")
    (folder / "directory").mkdir()
    # Nothing may lead back to the checkout, or to a real Spark or S3.
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "PYSPARK", "SPARK", "AWS", "CMLMI"))
    }
    variables |= {
        "JAVA_HOME": str(folder / "java"),
        "SPARK_HOME": pyspark.__path__[0],
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    yield Installed(packed, folder / "directory", variables)
    shutil.rmtree(folder)  # pytest would keep these gigabytes


@pytest.fixture(scope="module")
def cluster(installed, tmp_path_factory):
    with standalone_cluster(installed, tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def oldest_cluster(installed, tmp_path_factory):
    """The same packed environment, on Spark 3.5."""
    if not os.environ.get("CMLMI_OLDEST"):
        pytest.skip("needs Spark 3.5, which `make cluster-test` installs")
    [home] = Path(os.environ["CMLMI_OLDEST"]).absolute().glob("lib/*/site-packages/pyspark")
    oldest = replace(installed, variables=installed.variables | {"SPARK_HOME": str(home)})
    with standalone_cluster(oldest, tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    compose_scenes(folder, N_SCENES)
    return folder


@pytest.fixture(scope="session")
def on_one_core(installed, scenes, tmp_path_factory):
    """The workspace that every other way of running has to equal, from the newest Spark."""
    workspace = tmp_path_factory.mktemp("one-core")
    given = [scenes / "images", "--labels", scenes / "labels.csv", "-w", workspace]
    installed.cmlmi("run", *given, "--preset", "classic", "--master", "local[1]")
    return workspace
