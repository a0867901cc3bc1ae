"""Runs tasks on Spark as DataFrames, with a progress bar and failures that fit on one line."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from threadpoolctl import threadpool_limits

from cmlmi_spark.features.devices import assigned_gpu
from cmlmi_spark.progress import progress
from cmlmi_spark.spark.failures import explained
from cmlmi_spark.spark.session import kind_of

T = TypeVar("T")
R = TypeVar("R")

RESULTS = pa.schema([("number", pa.int64()), ("result", pa.binary())])
ROUND_BYTES = 2**25
"""Every task gets all the items of its round, and Spark Connect takes 128 MB at a time."""
MOST_OF_A_RUNNING_TASK = 0.95


def run_tasks(
    spark: SparkSession,
    title: str,
    function: Callable[[T], R],
    items: Sequence[T],
    weights: Sequence[float] = (),
) -> list[R]:
    """`function` of each item, as one task each. Tasks start in order: put the heaviest first.

    `weights` tells the progress bar how much work each item is.
    """
    rounds = list(batched_by_size(map(cloudpickle.dumps, items), len, ROUND_BYTES))
    results: list[R] = []
    for number, packed in enumerate(rounds, 1):
        name = title if len(rounds) == 1 else f"{title}, part {number} of {len(rounds)}"
        with tracked(spark, name, weights[len(results) :][: len(packed)]):
            results += collected(result_frame(spark, lambda it: function(pickle.loads(it)), packed))
    return results


def task_frame(
    spark: SparkSession,
    rows_of: Callable[[T], Iterable[pa.RecordBatch]],
    items: Sequence[T],
    schema: pa.Schema,
) -> DataFrame:
    """A partition for each item, in their order."""
    packed = list(map(cloudpickle.dumps, items))

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with task_resources():
            for number in (it for batch in batches for it in batch["id"].to_pylist()):
                yield from rows_of(pickle.loads(packed[number]))

    numbers = spark.range(len(packed), numPartitions=max(len(packed), 1))
    return numbers.mapInArrow(task, from_arrow_schema(schema))


def result_frame(spark: SparkSession, function: Callable[[T], R], items: Sequence[T]) -> DataFrame:
    """A row of RESULTS for each item."""
    return task_frame(spark, partial(_result, function), list(enumerate(items)), RESULTS)


def collected(results: DataFrame) -> list[Any]:
    return [pickle.loads(result) for _, result in sorted(results.collect())]


@contextmanager
def tracked(spark: SparkSession, title: str, weights: Sequence[float] = ()) -> Iterator[None]:
    """Show the progress of the Spark actions in the block, and raise their failures as ours."""
    stages: dict[int, WorkDone] = {}

    def see(stage: int, n_tasks: int, n_finished: int, n_running: int) -> None:
        work = stages.setdefault(stage, WorkDone(weights or [1] * n_tasks))
        report(work.at(time.monotonic(), n_finished, n_running), work.total)

    with explained(title), progress(title) as report, kind_of(spark).watching(spark, title, see):
        yield


@contextmanager
def task_resources() -> Iterator[None]:
    """Keep to the task's cores and its GPU. Outside a task, it changes nothing."""
    task = TaskContext.get()
    if task is None:
        yield
        return
    gpus = task.resources().get("gpu")
    address = gpus.addresses[0] if gpus and gpus.addresses else None
    with threadpool_limits(max(1, int(task.cpus()))), assigned_gpu(address):
        yield


class WorkDone:
    """Spark tells only when a task ends. A running one is taken to keep the pace of the last."""

    def __init__(self, weights: Sequence[float]) -> None:
        self.weights, self.total = weights, sum(weights)
        self._starts: list[float] = []
        self._n_finished = 0
        self._finished = self._estimate = 0.0
        # The work and the seconds of finished tasks, fading, as the first include starting up.
        self._work = self._seconds = 0.0

    def at(self, now: float, n_finished: int, n_running: int) -> float:
        """Tasks are taken to finish in the order in which they start. It never goes back."""
        n_started = min(n_finished + n_running, len(self.weights))
        self._starts += [now] * (n_started - len(self._starts))
        kept = 1 - 1 / (max(n_running, 1) + 1)
        for task in range(self._n_finished, min(n_finished, n_started)):
            self._finished += self.weights[task]
            self._work = kept * self._work + self.weights[task]
            self._seconds = kept * self._seconds + now - self._starts[task]
            self._n_finished = task + 1
        pace = self._work / self._seconds if self._seconds else 0.0
        running = sum(
            min(pace * (now - self._starts[task]), MOST_OF_A_RUNNING_TASK * self.weights[task])
            for task in range(self._n_finished, n_started)
        )
        self._estimate = max(self._estimate, self._finished + running)
        return self._estimate


def _result(function: Callable[[T], R], numbered: tuple[int, T]) -> list[pa.RecordBatch]:
    number, item = numbered
    return [pa.record_batch([[number], [cloudpickle.dumps(function(item))]], schema=RESULTS)]


def batched_by_size(
    items: Iterable[T], size_of: Callable[[T], int], full: int
) -> Iterator[list[T]]:
    waiting, size = [], 0
    for item in items:
        waiting.append(item)
        if (size := size + size_of(item)) >= full:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting
