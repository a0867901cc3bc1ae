"""Training's tasks on Spark: plain maps, and groups of words as a grouped pandas UDF."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from cmlmi_spark.models.learning.runner import FitGroup, GroupRow, Machine
from cmlmi_spark.progress import quietly
from cmlmi_spark.spark.machine import usable_cores, usable_memory
from cmlmi_spark.spark.tasks import run_tasks, task_threads, tracked

T = TypeVar("T")
R = TypeVar("R")

ROWS = pa.schema([("slot", pa.int32()), ("example", pa.int32()), ("packed", pa.binary())])
BATCH_BYTES = 2**24


@dataclass(frozen=True)
class SparkRunner:
    spark: SparkSession

    @property
    def n_cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    def machine(self) -> Machine:
        with quietly():
            [found] = self.map("Sizing", lambda _: Machine(usable_memory(), usable_cores()), [0])
        return Machine(found.memory, min(found.cores, self.n_cores))

    def map(self, title: str, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return run_tasks(self.spark, title, function, items)

    def by_group(
        self,
        title: str,
        rows_of: Callable[[T], Iterable[GroupRow]],
        items: Sequence[T],
        fit: FitGroup,
        groups: Sequence[int],
    ) -> None:
        shared_items = self.spark.sparkContext.broadcast(list(items))
        slots = {group: slot for slot, group in enumerate(groups)}

        def send(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for number in batch["id"].to_pylist():
                    rows = rows_of(shared_items.value[number])
                    yield from _batches((slots[group], *rest) for group, *rest in rows)

        def fit_group(rows: pd.DataFrame) -> pd.DataFrame:
            rows = rows.sort_values("example")
            packed = dict(zip(rows["example"].tolist(), rows["packed"], strict=True))
            with task_threads():
                fit(groups[rows["slot"].iloc[0]], packed)
            return rows[["slot"]].head(1)

        # A group to a partition, in order: hashing would leave some cores idle.
        fitted = (
            self.spark.range(len(items), numPartitions=len(items))
            .mapInArrow(send, "slot int, example int, packed binary")
            .repartitionById(len(groups), "slot")
            .groupBy("slot")
            .applyInPandas(fit_group, "slot int")
        )
        with tracked(self.spark, title):
            fitted.collect()
        shared_items.destroy()


def _batches(rows: Iterable[tuple]) -> Iterator[pa.RecordBatch]:
    waiting, size = [], 0
    for row in rows:
        waiting.append(row)
        size += len(row[2]) + 16
        if size >= BATCH_BYTES:
            yield pa.record_batch(list(zip(*waiting, strict=True)), schema=ROWS)
            waiting, size = [], 0
    if waiting:
        yield pa.record_batch(list(zip(*waiting, strict=True)), schema=ROWS)
