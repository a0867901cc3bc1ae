"""Extraction, training and indexing, one after another."""

from collections.abc import Sequence
from typing import Any

from cmlmi_spark.collection.deletion_guards import check_collection
from cmlmi_spark.collection.inventory import list_collection
from cmlmi_spark.collection.listing import Walkers
from cmlmi_spark.errors import InputError
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.jobs.extraction import extract
from cmlmi_spark.jobs.keeping_records import (
    given_records,
    import_records,
    matched,
    with_text_columns,
    without_records,
)
from cmlmi_spark.jobs.label_sources import check_labels, labels_for
from cmlmi_spark.jobs.reindex import reindex
from cmlmi_spark.jobs.teaching import start_model, teach_words
from cmlmi_spark.jobs.training import train
from cmlmi_spark.models.learning.word_selection import can_tag_by_name
from cmlmi_spark.models.training import check_trainable
from cmlmi_spark.progress import quietly
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace


def run(
    runner: Runner,
    workspace: Workspace,
    images: str,
    labels: str,
    settings: Settings,
    vocabulary: Sequence[str] = (),
    allow_deletions: bool = False,
) -> dict[str, Any] | None:
    """Returns the new model's evaluation, if anything can measure it."""
    check_collection(images, workspace, allow_deletions)
    check_labels(labels, settings.labels)
    settings = settings.model_copy(update={"features": pinned(settings.features)})
    with workspace.running("run"):
        _check_inputs(runner, workspace, Folder.at(images), labels, settings, vocabulary)
        extract(runner, workspace, images, settings, allow_deletions=allow_deletions)
        evaluation = train(runner, workspace, labels, settings, vocabulary)[1]
        reindex(runner, workspace, without_records(settings), allow_deletions=allow_deletions)
    return evaluation


def run_without_labels(
    runner: Runner,
    workspace: Workspace,
    images: str,
    settings: Settings,
    vocabulary: Sequence[str] = (),
    allow_deletions: bool = False,
) -> Version:
    """Any words are kept, and those of `vocabulary` are taught by name."""
    check_collection(images, workspace, allow_deletions)
    if vocabulary and not can_tag_by_name(settings):
        raise InputError(
            "With no --labels, the words of --vocabulary need --text-column or --preset best."
        )
    settings = settings.model_copy(update={"features": pinned(settings.features)})
    with workspace.running("run"):
        _check_inputs(runner, workspace, Folder.at(images), None, settings, vocabulary)
        extract(runner, workspace, images, settings, allow_deletions=allow_deletions)
        settings = import_records(workspace, given_records(runner, settings), settings)[1]
        start_model(runner, workspace, settings)
        reindex(runner, workspace, settings, allow_deletions=allow_deletions)
        return teach_words(runner, workspace, vocabulary).version


def _check_inputs(
    runner: Runner,
    workspace: Workspace,
    root: Folder,
    labels: str | None,
    settings: Settings,
    vocabulary: Sequence[str],
) -> None:
    """Wrong labels, records or settings must not come to light only after hours of extraction."""
    version = workspace.latest()
    records = Records.open(workspace.folder, version.records)
    rows = None
    with quietly(), Database() as db:
        given = given_records(runner, settings)
        settings = with_text_columns(records, given, settings)
        if labels in (None, "embedded") and given is None:
            return
        walkers = Walkers(runner, workspace.folder)
        files = list_collection(db, walkers, root, version.listing, settings.collection).files
        if given is not None:
            matched(db, records, given, files, root)
        if labels not in (None, "embedded"):
            rows = labels_for(db, runner, root, files, str(labels), settings.labels)
    if rows is not None:
        check_trainable(rows.append_column("content", rows["image"]), settings, vocabulary)
