"""The training job: learn a model, measure it, and publish it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from cmlmi_spark.errors import InputError
from cmlmi_spark.evaluation.stage import evaluate_on_labels, evaluate_out_of_fold
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.models.model import load_model
from cmlmi_spark.models.training import train_model
from cmlmi_spark.progress import log
from cmlmi_spark.settings import Settings
from cmlmi_spark.spark.labels import collect_labels
from cmlmi_spark.spark.runner import SparkRunner
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.labels import write_labels
from cmlmi_spark.workspace.stopwatch import Stopwatch
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

Promotion = Literal["always", "if-better", "never"]


def train(
    spark: SparkSession,
    workspace: Workspace,
    source: str,
    settings: Settings,
    vocabulary: Sequence[str] = (),
    promotion: Promotion = "always",
) -> tuple[Version, dict[str, Any]]:
    """The version that holds the new model, and the model's evaluation."""
    runner, folder, watch = SparkRunner(spark), workspace.folder, Stopwatch()
    settings = settings.model_copy(update={"features": pinned(settings.features)})
    with workspace.running("train"):
        base, name = workspace.current(), f"models/{unique_name()}"
        with watch.stage("labels"):
            labels = collect_labels(spark, workspace, base, source, settings.labels)
            _warn_of_shared_images(labels)
        with watch.stage("train"):
            trained = train_model(runner, folder, labels, settings, folder.child(name), vocabulary)
        with watch.stage("evaluate"):
            model, tests = load_model(folder.child(name)), _test_rows(labels)
            evaluation = evaluate_on_labels(runner, folder, model, tests)
            evaluation = evaluation or evaluate_out_of_fold(runner, folder, model, trained)
            model.folder.write_json("evaluation.json", evaluation)
        is_promoted = promotion == "always" or (
            promotion == "if-better" and _is_no_worse(runner, workspace, base, tests, evaluation)
        )
        summary = {
            "model": settings.training.model,
            "words": len(model.words),
            "map": evaluation["map"],
            "promoted": is_promoted,
            "seconds": watch.seconds,
        }
        changes = {"model": name, "candidate": None} if is_promoted else {"candidate": name}
        rows = write_labels(folder, labels)
        version = workspace.publish(base, "train", summary, labels=rows, **changes)
        trained.job.work.delete("")
    return version, evaluation


def evaluate(
    spark: SparkSession, workspace: Workspace, model_folder: Folder, source: str, settings: Settings
) -> dict[str, Any]:
    """A model on a label file's test rows, or on all of them if it marks none."""
    with workspace.running("evaluate"):
        version = workspace.current()
        model = load_model(model_folder)
        labels = collect_labels(spark, workspace, version, source, settings.labels)
        tests = _test_rows(labels)
        if not len(tests):
            log.warning("No row says 'test', so all are used: training images will flatter it.")
        rows = tests if len(tests) else labels
        evaluation = evaluate_on_labels(SparkRunner(spark), workspace.folder, model, rows)
    if evaluation is None:
        raise InputError(f"{source} has none of the model's words: 'cmlmi labels' shows its tags.")
    return evaluation


def _test_rows(labels: pa.Table) -> pa.Table:
    return labels.filter(pc.equal(labels["split"], "test"))


def _warn_of_shared_images(labels: pa.Table) -> None:
    training, tests = labels.filter(pc.equal(labels["split"], "train")), _test_rows(labels)
    shared = tests.filter(pc.is_in(tests["content"], training["content"]))
    if len(shared):
        log.warning(
            "%d test images, such as %s, are identical to training images, which flatters the "
            "evaluation.",
            len(shared),
            shared["image"][0].as_py(),
        )


def _is_no_worse(
    runner: SparkRunner, workspace: Workspace, base: Version, tests: pa.Table, new: dict[str, Any]
) -> bool:
    """By mean average precision over the words that both have, on the same rows if possible."""
    if base.model is None:
        return True
    current = load_model(workspace.model_folder(base))
    try:
        old = evaluate_on_labels(runner, workspace.folder, current, tests)
    except InputError:  # The test images have only another preset's features.
        old = None
    old = old or current.folder.read_json("evaluation.json")
    before, after = (
        {entry["word"]: entry["average_precision"] for entry in evaluation["per_word"]}
        for evaluation in (old, new)
    )
    common = sorted(before.keys() & after.keys())
    old_map, new_map = (fmean(it[word] for word in common or it) for it in (before, after))
    log.info("mAP is %.4f for the new model, and %.4f for the current one", new_map, old_map)
    return new_map >= old_map - 1e-6
