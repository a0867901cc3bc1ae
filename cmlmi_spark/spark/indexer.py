"""The jobs from Python, on the caller's Spark session, with DataFrames in and out."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from pyspark.sql import DataFrame, SparkSession

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.cursors import Cursor
from cmlmi_spark.export.exporting import plan_shares
from cmlmi_spark.export.selection import Selection
from cmlmi_spark.index.reader import Index
from cmlmi_spark.jobs import training, whole_job
from cmlmi_spark.jobs.extraction import extract
from cmlmi_spark.jobs.label_sources import check_labels
from cmlmi_spark.jobs.reindex import reindex
from cmlmi_spark.jobs.remembering import settings_for
from cmlmi_spark.jobs.retraining import check_verdicts
from cmlmi_spark.models.tagging import Rank, Top, tag_choice
from cmlmi_spark.runners.runner import SPARK_TABLE
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.spark.export import as_frame
from cmlmi_spark.spark.runner import FRAME, SparkRunner
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.versions import Version, Workspace

Name: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = DataFrame | Name | None
"""A DataFrame, or whatever the command's option takes."""


class _Job(NamedTuple):
    runner: SparkRunner
    settings: Settings
    labels: str | None


class Indexer:
    """Runs a workspace's jobs, as the commands of the same names do, and leaves `spark` running.

    `settings` is nested like a settings file.
    """

    def __init__(
        self, spark: SparkSession, workspace: Name, *, settings: Mapping[str, Any] | None = None
    ) -> None:
        self._spark, self._workspace = spark, Workspace(Folder.at(workspace))
        self._settings = dict(settings or {})
        load_settings(None, self._settings)

    def run(
        self,
        images: Name,
        *,
        labels: Table = None,
        records: Table = None,
        inventory: Table = None,
        allow_deletions: bool = False,
    ) -> dict[str, Any] | None:
        """Extract, train if there are `labels`, and index. Returns the evaluation, if any."""
        workspace, images = self._workspace, os.fsdecode(images)
        runner, settings, source = self._job(labels, inventory, records)
        if source is not None:
            return whole_job.run(runner, workspace, images, source, settings, (), allow_deletions)
        whole_job.run_without_labels(runner, workspace, images, settings, (), allow_deletions)
        return None

    def extract(
        self, images: Name, *, inventory: Table = None, allow_deletions: bool = False
    ) -> dict[str, Any]:
        """Compute the features that are lacking. Returns what `--json` prints."""
        runner, settings, _ = self._job(None, inventory)
        place = self._workspace, os.fsdecode(images)
        return _summary(extract(runner, *place, settings, allow_deletions=allow_deletions))

    def train(self, labels: Table = None, *, records: Table = None) -> dict[str, Any] | None:
        """`labels` replace the training labels. Returns the evaluation, if any."""
        if labels is None:
            check_verdicts(self._workspace)
        runner, settings, source = self._job(labels, None, records)
        return training.train(runner, self._workspace, source, settings)[1]

    def reindex(
        self,
        images: Name | None = None,
        *,
        labels: Table = None,
        records: Table = None,
        inventory: Table = None,
        allow_deletions: bool = False,
    ) -> dict[str, Any]:
        """`labels` add to and correct people's tags. Returns what `--json` prints."""
        folder = None if images is None else os.fsdecode(images)
        runner, settings, source = self._job(labels, inventory, records)
        given: dict[str, Any] = {"labels": source, "allow_deletions": allow_deletions}
        return _summary(reindex(runner, self._workspace, settings, folder, **given))

    def tags(
        self,
        *,
        top: Top = None,
        min_probability: float = 0.0,
        precision: float | None = None,
        rank: Rank = "likely",
        since: int | None = None,
        new: bool = False,
        leave_out: str | Sequence[str] = (),
    ) -> DataFrame:
        """A row for each indexed image, as `cmlmi export` gives, from the version of now."""
        choice = tag_choice(top, min_probability, precision, rank)
        index = Index.open(self._workspace)
        words = [leave_out] if isinstance(leave_out, str) else list(leave_out)
        shares = plan_shares(index, Selection.of(index, choice, new, words), since)
        Cursor.of(index).remember(self._workspace)
        return as_frame(self._spark, shares)

    def _job(self, labels: Table, inventory: Table, records: Table = None) -> _Job:
        frames = {}

        def named(role: str, table: Table) -> str | None:
            if hasattr(table, "mapInArrow"):  # Connect 3.5 has a DataFrame class of its own.
                frames[f"{FRAME}{role}>"] = cast(DataFrame, table)
                return f"{SPARK_TABLE}{FRAME}{role}>"
            if table is None or isinstance(table, str | os.PathLike):
                return None if table is None else os.fsdecode(table)
            raise InputError(
                f"{role} must be a Spark DataFrame or a path, not {type(table).__name__}. "
                "spark.createDataFrame converts pandas's."
            )

        source, given = named("labels", labels), dict(self._settings)
        for section, key, name in (
            ("collection", "inventory", named("inventory", inventory)),
            ("records", "file", named("records", records)),
        ):
            if name is not None:
                given[section] = {**given.get(section, {}), key: name}
        settings = settings_for(self._workspace, self._workspace.latest(), None, given)
        check_labels(source, settings.labels)
        return _Job(SparkRunner(self._spark, frames), settings, source)


def _summary(version: Version) -> dict[str, Any]:
    return {"version": version.number, **version.summary}
