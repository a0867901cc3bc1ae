import os
import subprocess
import sys
from importlib.metadata import Distribution

import pytest

from tests.cluster.installed import PROJECT


def test_the_wheels_demo_runs_on_a_local_cluster(installed):
    ended = installed.cmlmi("demo", "--master", "local-cluster[2,1,2048]")
    assert "Try next" in ended.stdout
    assert "WARN" not in ended.stderr
    assert [path.name for path in installed.directory.iterdir()] == ["cmlmi-demo"]
    assert not (installed.spark_home / "work").exists()
    assert max(installed.scores("coin", "cmlmi-demo").values()) > 0.9


def test_a_packed_environment_has_no_pyspark_and_says_so(installed, scenes):
    assert not list(installed.packed.glob("environment/lib/*/site-packages/pyspark*"))
    given = "extract", scenes / "images", "-w", installed.directory / "never", "--master=local"
    given += ("--preset=classic",)
    ended = installed.cmlmi(*given, variables={"SPARK_HOME": "", "PATH": os.defpath}, status=1)
    assert ended.stderr.endswith("pip install 'pyspark<5'\n")


@pytest.mark.skipif(not (PROJECT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_installs_every_file_of_the_package_and_asks_for_pyspark(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run(
        [*pip, f"git+{PROJECT.as_uri()}"], check=True, env=os.environ | {"SPARK_HOME": ""}
    )
    assert "pyspark<5,>=3.5" in Distribution.at(next(tmp_path.glob("*.dist-info"))).requires
    listing = ["git", "-C", PROJECT, "ls-tree", "-r", "--name-only", "HEAD", "cmlmi_spark"]
    committed = subprocess.check_output(listing, text=True).splitlines()
    assert committed
    assert [name for name in committed if not (tmp_path / name).exists()] == []
