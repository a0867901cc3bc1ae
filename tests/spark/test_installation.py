"""A cluster's own Spark is used, and never has another installed over it."""

import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

PROJECT = Path(__file__).parents[2]
WHICH_SPARK = """
import os, cmlmi_spark
try:
    import cmlmi_spark.spark
except cmlmi_spark.CmlmiError as error:
    print(error)
else:
    print(cmlmi_spark.spark.SPARK_VERSION, os.environ.get("SPARK_HOME"))
"""

pytestmark = pytest.mark.skipif(
    any(map(os.path.exists, ["/usr/lib/spark", "/databricks/spark"])), reason="needs a bare machine"
)


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("SPARK_HOME", "PYTHONPATH", "CMLMI_FOR_CLUSTER", "DATABRICKS_RUNTIME_VERSION"):
        monkeypatch.delenv(name, raising=False)


def write_spark(home, version="3.5.1"):
    """The layout of Spark's download, with a PySpark that only knows its version."""
    for folder in ("bin", "python/lib"):
        (home / folder).mkdir(parents=True)
    (home / "bin/spark-submit").touch(0o755)
    with zipfile.ZipFile(home / "python/lib/pyspark.zip", "w") as archive:
        archive.writestr("pyspark/__init__.py", "raise AssertionError('imported')")
        archive.writestr("pyspark/version.py", f"__version__ = {version!r}")
    return home


def which_spark(*flags):
    """With -S, Python sees nothing that pip installed."""
    command = [sys.executable, *flags, "-c", WHICH_SPARK]
    return subprocess.check_output(command, cwd=PROJECT, text=True).strip()


@pytest.mark.parametrize(
    ("name", "value", "brings_pyspark"),
    [
        ("SPARK_HOME", "", True),
        ("SPARK_HOME", "{}/gone", True),
        ("SPARK_HOME", "{}/spark", False),
        ("PATH", "{}/spark/bin", False),
        ("DATABRICKS_RUNTIME_VERSION", "16.4", False),
        ("CMLMI_FOR_CLUSTER", "1", False),
    ],
)
def test_a_build_asks_for_pyspark_only_off_a_cluster(
    name, value, brings_pyspark, tmp_path, monkeypatch
):
    write_spark(tmp_path / "spark")
    monkeypatch.setenv(name, value.format(tmp_path))
    monkeypatch.chdir(PROJECT)
    given = {}
    monkeypatch.setitem(sys.modules, "setuptools", SimpleNamespace(setup=given.update))
    runpy.run_path("setup.py")
    assert any(it.startswith("numpy") for it in given["install_requires"])
    assert any(it.startswith("pyspark") for it in given["install_requires"]) == brings_pyspark
    assert any("hub<" in it for it in given["install_requires"]) != brings_pyspark


def test_spark_home_comes_before_pip_and_that_before_the_path(tmp_path, monkeypatch):
    home = write_spark(tmp_path / "spark", "3.9.0")
    monkeypatch.setenv("PATH", str(home / "bin"))
    assert which_spark("-S") == f"(3, 9) {home}"
    assert which_spark().endswith(") None")
    monkeypatch.setenv("SPARK_HOME", str(home))
    assert which_spark() == f"(3, 9) {home}"


def test_without_spark_it_says_what_to_install():
    assert which_spark("-S").endswith("set SPARK_HOME. Elsewhere, run: pip install 'pyspark<5'")


def test_a_spark_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_HOME", str(write_spark(tmp_path / "spark", "3.4.4")))
    assert "is Spark 3.4.4, and cmlmi needs 3.5" in which_spark()
