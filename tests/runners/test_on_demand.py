from contextlib import contextmanager

import pytest

from cmlmi_spark.cli import running
from cmlmi_spark.cli.running import OF_CONNECT, SUBMITTED, runner_for
from cmlmi_spark.runners.on_demand import Place
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.settings.sections import SparkSettings


@pytest.fixture(autouse=True)
def events(monkeypatch):
    """What happened to a Spark that is only pretended."""
    events = []

    @contextmanager
    def on_spark(settings):
        events.append("started")
        yield Runner()
        events.append("stopped")

    monkeypatch.setattr(running, "_on_spark", on_spark)
    monkeypatch.setattr(running, "_has_session", lambda: False)
    for name in (SUBMITTED, "SPARK_CONF_DIR", *OF_CONNECT):
        monkeypatch.delenv(name, raising=False)
    return events


@pytest.mark.parametrize(
    ("work", "place"),
    [
        ({Work.READ: 1, Work.SCORE: 1}, Place.HERE),
        ({Work.TAGS: 300 * 7000, Work.NEW_WORDS: 1}, Place.HERE),
        ({Work.FILES: 10_000_000, Work.READ: 1, Work.SCORE: 1}, Place.PROCESSES),
        ({Work.READ: 1000, Work.TRAIN: 1000}, Place.PROCESSES),
        ({Work.READ: 10_001, Work.SCORE: 1}, Place.SPARK),
        ({Work.NEW_WORDS: 17}, Place.SPARK),
    ],
)
def test_the_work_chooses_the_place(work, place):
    with runner_for(SparkSettings()) as runner:
        for kind, amount in work.items():
            runner.expect(kind, amount)
        assert runner.place == place


@pytest.mark.parametrize(("n_cores", "place"), [(8, Place.PROCESSES), (9, Place.SPARK)])
def test_spark_starts_sooner_where_it_has_more_cores(monkeypatch, n_cores, place):
    monkeypatch.setattr("cmlmi_spark.runners.processes.usable_cores", lambda: n_cores)
    with runner_for(SparkSettings()) as runner:
        runner.expect(Work.READ, 5000)
        assert runner.place == place


def test_spark_starts_at_the_first_task_and_only_once(events):
    with runner_for(SparkSettings(master="local[1]")) as runner:
        assert (runner.map("T", abs, []), events) == ([], [])
        assert runner.map("T", abs, [-1]) == runner.map("T", abs, [1]) == [1]
    assert events == ["started", "stopped"]


def test_a_submitted_job_starts_spark_with_nothing_to_do(events, monkeypatch):
    monkeypatch.setenv(SUBMITTED, "1")
    with runner_for(SparkSettings()):
        assert events == ["started"]


def test_a_spark_that_is_only_set_up_replaces_the_processes():
    with runner_for(SparkSettings(conf={"spark.driver.memory": "4g"})) as runner:
        assert runner.place == Place.HERE
        runner.expect(Work.READ, 100)
        assert runner.place == Place.SPARK
