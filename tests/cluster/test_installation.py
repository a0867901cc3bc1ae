import subprocess
import sys

import pytest

from tests.cluster.installed import PROJECT


def test_the_wheels_demo_runs_on_a_local_cluster(installed):
    ended = installed.cmlmi("demo", "--master", "local-cluster[2,1,2048]")
    assert "Try next" in ended.stdout
    assert "WARN" not in ended.stderr
    assert [path.name for path in installed.directory.iterdir()] == ["cmlmi-demo"]
    assert not (installed.spark_home / "work").exists()
    assert max(installed.scores("coin", "cmlmi-demo").values()) > 0.9


@pytest.mark.skipif(not (PROJECT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_installs_every_file_of_the_package(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, f"git+{PROJECT.as_uri()}"], check=True)
    listing = ["git", "-C", PROJECT, "ls-tree", "-r", "--name-only", "HEAD", "cmlmi_spark"]
    committed = subprocess.check_output(listing, text=True).splitlines()
    assert committed
    assert [name for name in committed if not (tmp_path / name).exists()] == []
