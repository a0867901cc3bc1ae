"""A command's settings, and its runner, from the signs that its user has a Spark in mind."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from cmlmi_spark.cli.options import overrides
from cmlmi_spark.jobs.remembering import settings_for
from cmlmi_spark.runners.on_demand import OnDemand, Place
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.settings.sections import SparkSettings
from cmlmi_spark.workspace.versions import Workspace

SUBMITTED = "PYSPARK_GATEWAY_PORT"
OF_CONNECT = {"SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"}


@contextmanager
def job(
    workspace: Workspace, given: dict[str, Any], labels: str | None = None, is_first: bool = False
) -> Iterator[tuple[Runner, Settings]]:
    """Wrong `labels` are refused before any work. Only a first job may make the workspace."""
    version = workspace.latest() if is_first else workspace.current()
    settings = settings_for(workspace, version, given.get("config"), overrides(given))
    if labels is not None:
        from cmlmi_spark.jobs.label_sources import check_labels

        check_labels(labels, settings.labels)
    with runner_for(settings.spark) as runner:
        yield runner, settings


@contextmanager
def runner_for(settings: SparkSettings) -> Iterator[Runner]:
    """A Spark that is named gets all the work. One that is only set up replaces the processes."""
    is_named = bool(
        settings.master
        or settings.conf.keys() & {"spark.master", "spark.remote"}
        or os.environ.keys() & {SUBMITTED, *OF_CONNECT}
    )
    is_set_up = bool(settings.conf or "SPARK_CONF_DIR" in os.environ or _has_session())
    spark_from = Place.HERE if is_named else Place.PROCESSES if is_set_up else Place.SPARK
    with closing(OnDemand(lambda: _on_spark(settings), spark_from)) as runner:
        # YARN fails an application that makes no context, and a wrong master is refused at once.
        if SUBMITTED in os.environ or not _is_local(settings.master):
            runner.start_spark()
        yield runner


@contextmanager
def _on_spark(settings: SparkSettings) -> Iterator[Runner]:
    from cmlmi_spark.spark.runner import SparkRunner
    from cmlmi_spark.spark.session import spark_session

    with spark_session(settings) as spark:
        yield SparkRunner(spark)


def _is_local(master: str | None) -> bool:
    if not master:
        return True
    from cmlmi_spark.spark.master import LOCAL

    return bool(LOCAL.fullmatch(master))


def _has_session() -> bool:
    context = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    return context is not None and context._active_spark_context is not None
