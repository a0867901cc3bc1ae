"""The jobs, through spark-submit, on a cluster that has only the packed wheel."""

import json
from pathlib import Path

import pytest

ONE_EXECUTOR = {"spark.cores.max": 1}


@pytest.fixture(scope="module")
def trained(cluster, scenes, tmp_path_factory):
    """A workspace, and the logs of the two jobs that each lost an executor in making it."""
    workspace = tmp_path_factory.mktemp("workspace")
    images, labels, where = scenes / "images", scenes / "labels.csv", ["-w", workspace]
    _, extraction = cluster.submit(
        "extract", images, *where, "--preset=classic", kill_during="Extracting"
    )
    _, training = cluster.submit("train", "--labels", labels, *where, kill_during="Training casc")
    return workspace, [extraction, training]


def test_losing_executors_changes_no_probability(installed, scenes, trained, on_one_core):
    workspace, logs = trained
    assert all("Lost executor" in log for log in logs)
    expected = installed.probabilities(scenes / "images", on_one_core)
    found = installed.probabilities(scenes / "images", workspace)
    assert found == pytest.approx(expected, abs=1e-4)


def test_the_reindex_job_builds_the_same_index(installed, cluster, trained, on_one_core):
    printed, _ = cluster.submit("reindex", "-w", trained[0], "--json", conf=ONE_EXECUTOR)
    assert json.loads(printed.splitlines()[-1])["extracted"] == 0
    expected = installed.scores("gravel", on_one_core)
    assert installed.scores("gravel", trained[0]) == pytest.approx(expected, abs=1e-4)


def test_the_evaluate_job_gives_the_same_measures(installed, cluster, trained, on_one_core):
    found = json.loads(cluster.submit("evaluate", "-w", trained[0], "--json", conf=ONE_EXECUTOR)[0])
    expected = json.loads(installed.cmlmi("evaluate", "-w", on_one_core, "--json").stdout)
    assert (found["f1"], found["map"]) == pytest.approx((expected["f1"], expected["map"]))


def test_a_task_takes_the_gpu_that_spark_gave_it(cluster):
    conf = {f"spark.{it}.resource.gpu.amount": 1 for it in ("executor", "task")}
    printed, _ = cluster.submit(Path(__file__).with_name("gpu_job.py"), conf=conf)
    assert json.loads(printed.splitlines()[-1]) == [["1", "1"], ["3", "3"]]
