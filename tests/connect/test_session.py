"""A Connect session that the caller gives."""

import json
import os
import shutil
import time
from contextlib import contextmanager

import pytest
from pyspark.ml import Pipeline, PipelineModel

from cmlmi_spark import Indexer, TagEstimator, Tagger, TagModel
from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.spark import tasks
from cmlmi_spark.spark.runner import SparkRunner
from tests.compatibility.answers import transformed
from tests.compatibility.comparing import TAG_TOLERANCES, assert_same_tags, unpack


def test_frames_go_in_and_out_and_a_table_is_exported(spark, scenes, cmlmi, tmp_path):
    workspace = shutil.copytree(scenes / "classic", tmp_path / "workspace")
    files = [
        (f"file:{it}", it.stat().st_size, it.stat().st_mtime_ns) for it in scenes.glob("images/*")
    ]
    inventory = spark.createDataFrame(files, "path string, size long, modified_ns long")
    labels = spark.createDataFrame(
        [("scene-0001.jpg", ["okapi"])], "image string, tags array<string>"
    )
    indexer = Indexer(spark, workspace)

    assert indexer.reindex(labels=labels, inventory=inventory)["images"] == len(files)
    tags = {row.image: row.people_tags for row in indexer.tags().collect()}
    assert (len(tags), "okapi" in tags["scene-0001.jpg"]) == (len(files), True)

    spark.sql(f"CREATE DATABASE photos LOCATION '{tmp_path}/database'")
    exported = cmlmi("export", "table:photos.tags", "-w", workspace, "--json")
    assert exported.status == 0, exported.err
    assert json.loads(exported.out)["upserts"] == spark.table("photos.tags").count() == len(files)
    assert "cannot read the table photos.x" in cmlmi("labels", "table:photos.x").err


def test_a_pipeline_is_fitted_saved_and_loaded(spark, scenes, tmp_path):
    rows = [(str(it), [f"word {n % 2}"]) for n, it in enumerate(sorted(scenes.glob("images/*")))]
    frame = spark.createDataFrame(rows[:12], "image string, tags array<string>")
    settings = {
        "features": {"extractors": ["colour"], "levels": 1},
        "training": {"model": "cascade", "folds": 2},
    }
    with pytest.raises(InputError, match="set workDir"):
        TagEstimator(settings=settings).fit(frame)
    estimator = TagEstimator(settings=settings, workDir=tmp_path, top="all")
    fitted, place = Pipeline(stages=[estimator]).fit(frame), str(tmp_path / "saved")
    expected = fitted.transform(frame).collect()
    assert {tag.word for tag in expected[0].prediction} == {"word 0", "word 1"}

    fitted.save(place)
    assert PipelineModel.load(place).transform(frame).collect() == expected
    fitted.stages[0].write().overwrite().save(place)
    assert TagModel.load(place).words == fitted.stages[0].words
    estimator.write().overwrite().save(place)
    assert TagEstimator.load(place).getSettings() == settings


def test_a_workspaces_model_tags_as_its_tagger_does(spark, scenes):
    image, model = str(min(scenes.glob("images/*"))), TagModel.from_workspace(scenes / "classic")
    [row] = model.transform(spark.createDataFrame([(image,)], "image string")).collect()
    expected = {it.word: it.probability for it in Tagger(scenes / "classic").tag(image)}
    assert {it.word: it.probability for it in row.prediction} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("saved", ["pipeline", "pipeline-2"])
def test_a_releases_pipeline_gives_the_same_tags(spark, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack("inputs")
    released = unpack(saved)
    pipeline = PipelineModel.load(os.path.abspath(f"{saved}/model"))
    assert_same_tags(released["tags"], transformed(spark, pipeline), TAG_TOLERANCES["classic"])


def test_failures_are_one_line(spark):
    def refuse(name):
        raise InputError(f"Cannot read {name}: fix it.")

    runner = SparkRunner(spark)
    with pytest.raises(InputError, match=r"^Cannot read été\.jpg: fix it\.$"):
        runner.map("Reading", refuse, ["été.jpg"])
    with pytest.raises(CmlmiError, match=r"^Counting failed: KeyError: 'tiger' \(.*\)$"):
        runner.map("Counting", lambda word: {}[word], ["tiger"])
    with pytest.raises(CmlmiError, match="Counting failed because a Python worker died"):
        runner.map("Counting", os._exit, [9])


def test_the_server_tells_its_cores_and_its_progress(spark, tmp_path, monkeypatch):
    seen = tmp_path / "two of three"

    @contextmanager
    def progress(title):
        yield lambda done, total: (int(done), total) == (2, 3) and seen.touch()

    def last_waits_to_be_seen(item):
        for _ in range(600 if item == 2 else 0):
            if not seen.exists():
                time.sleep(0.1)

    monkeypatch.setattr(tasks, "progress", progress)
    SparkRunner(spark).map("T", last_waits_to_be_seen, range(3))
    assert seen.exists()
    assert SparkRunner(spark).n_cores == 2
