"""Runs work on Spark with a progress bar, and with failures that fit on one line."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from py4j.protocol import Py4JError
from pyspark import SparkContext, TaskContext
from pyspark.sql import SparkSession
from threadpoolctl import threadpool_limits

from cmlmi_spark.progress import Report, progress
from cmlmi_spark.spark.failures import SPARK_ERRORS, explain, follows_interrupt

T = TypeVar("T")
R = TypeVar("R")

SECONDS_BETWEEN_POLLS = 0.5
JOB_PROPERTIES = ("spark.jobGroup.id", "spark.job.description", "spark.job.interruptOnCancel")


def run_tasks(
    spark: SparkSession, title: str, function: Callable[[T], R], items: Sequence[T]
) -> list[R]:
    """`function` of each item, as one task each. Tasks start in order: put the heaviest first."""
    if len(items) == 0:
        return []

    def task(item: T) -> R:
        with task_threads():
            return function(item)

    with tracked(spark, title):
        return spark.sparkContext.parallelize(list(items), len(items)).map(task).collect()


@contextmanager
def tracked(spark: SparkSession, title: str) -> Iterator[None]:
    """Show the progress of the Spark actions in the block, and raise their failures as ours."""
    context = spark.sparkContext
    try:
        with progress(title) as report, _job_group(context, title) as group:
            finished = threading.Event()
            watcher = threading.Thread(target=_watch, args=(context, group, report, finished))
            watcher.start()
            try:
                yield
            finally:
                finished.set()
                watcher.join()
    except SPARK_ERRORS as error:
        if follows_interrupt(error):
            raise KeyboardInterrupt from error
        if os.environ.get("CMLMI_DEBUG"):
            print(error, file=sys.stderr)
        raise explain(title, error) from error


@contextmanager
def task_threads() -> Iterator[None]:
    """Keep BLAS and OpenMP to the task's cores. Outside a task, it changes nothing."""
    task = TaskContext.get()
    if task is None:
        yield
        return
    with threadpool_limits(max(1, int(task.cpus()))):
        yield


@contextmanager
def _job_group(context: SparkContext, title: str) -> Iterator[str]:
    group = f"cmlmi-{uuid.uuid4().hex}"
    callers = {name: context.getLocalProperty(name) for name in JOB_PROPERTIES}
    context.setJobGroup(group, title)
    try:
        yield group
    except BaseException:
        with suppress(Py4JError, ConnectionError):
            context.cancelJobGroup(group)
        raise
    finally:
        with suppress(Py4JError, ConnectionError):
            for name, value in callers.items():
                context.setLocalProperty(name, value)  # type: ignore[arg-type]


def _watch(context: SparkContext, group: str, report: Report, finished: threading.Event) -> None:
    with suppress(Py4JError, ConnectionError):  # the action itself reports a JVM that died
        tracker = context.statusTracker()
        while not finished.wait(SECONDS_BETWEEN_POLLS):
            jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
            ids = [stage for job in jobs if job.status == "RUNNING" for stage in job.stageIds]
            stages = filter(None, map(tracker.getStageInfo, ids))
            # A stage that has not started may be one that Spark skips.
            started = [s for s in stages if s.numActiveTasks or s.numCompletedTasks]
            if started:
                report(sum(s.numCompletedTasks for s in started), sum(s.numTasks for s in started))
