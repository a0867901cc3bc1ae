"""Tasks on Spark: plain maps, and groups of words as a grouped pandas UDF."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.pandas.types import to_arrow_schema

from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import quietly
from cmlmi_spark.runners.machine import usable_cores, usable_memory
from cmlmi_spark.runners.runner import FitGroup, GroupRow, Machine, Runner
from cmlmi_spark.spark.failures import explained
from cmlmi_spark.spark.session import kind_of
from cmlmi_spark.spark.tasks import (
    batched_by_size,
    collected,
    result_frame,
    run_tasks,
    task_frame,
    task_resources,
    tracked,
)

T = TypeVar("T")
R = TypeVar("R")

ROWS = pa.schema([("key", pa.int64()), ("example", pa.int32()), ("packed", pa.binary())])
FRAME = "<a DataFrame of "
"""How the name starts of a table that a caller gave as an object."""
BATCH_BYTES = 2**24
RESULTS_A_MERGE = 32
# The odds that no key is found for a partition are e to the minus this.
KEYS_TRIED_A_PARTITION = 50


@dataclass(frozen=True)
class SparkRunner(Runner):
    spark: SparkSession
    frames: Mapping[str, DataFrame] = field(default_factory=dict)

    @property
    def n_cores(self) -> int:
        return kind_of(self.spark).n_cores(self.spark)

    def table(self, name: str, choose: Callable[[list[str]], list[str]]) -> pa.RecordBatchReader:
        if name.startswith(FRAME) and name not in self.frames:
            raise InputError(
                "The collection last came from a DataFrame: give an inventory again, or "
                "--inventory none to list the folder."
            )
        try:
            frame = self.frames[name] if name in self.frames else self.spark.table(name)
            frame = frame.select(*(f"`{it.replace('`', '``')}`" for it in choose(frame.columns)))
            schema = to_arrow_schema(frame.schema)
        except (PySparkException, TypeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Spark cannot read the table {name}: {cause}") from error
        return pa.RecordBatchReader.from_batches(schema, _fetched(frame, schema, name))

    def machine(self) -> Machine:
        with quietly():
            [found] = self.map("Sizing", lambda _: Machine(usable_memory(), usable_cores()), [0])
        return Machine(found.memory, min(found.cores, self.n_cores))

    def map(
        self,
        title: str,
        function: Callable[[T], R],
        items: Sequence[T],
        weights: Sequence[float] = (),
    ) -> list[R]:
        return run_tasks(self.spark, title, function, items, weights)

    def reduce(
        self,
        title: str,
        function: Callable[[T], R],
        combine: Callable[[R, R], R],
        items: Sequence[T],
    ) -> R:
        def merge(rows: pd.DataFrame) -> pd.DataFrame:
            merged = reduce(combine, map(pickle.loads, rows.sort_values("number")["result"]))
            return pd.DataFrame(
                {"number": rows["merge"].iloc[:1], "result": [cloudpickle.dumps(merged)]}
            )

        results, n_left = result_frame(self.spark, function, items), len(items)
        while n_left > RESULTS_A_MERGE:
            n_left = math.ceil(n_left / RESULTS_A_MERGE)
            merges = results.selectExpr("*", f"number div {RESULTS_A_MERGE} AS merge")
            grouped = merges.repartition(n_left, "merge").groupBy("merge")
            results = grouped.applyInPandas(merge, "number long, result binary")
        with tracked(self.spark, title):
            return reduce(combine, collected(results))

    def by_group(
        self,
        title: str,
        rows_of: Callable[[T], Iterable[GroupRow]],
        items: Sequence[T],
        fit: FitGroup,
        groups: Sequence[int],
    ) -> None:
        key_of = dict(zip(groups, partition_keys(self.spark, len(groups)), strict=True))
        group_of = {key: group for group, key in key_of.items()}

        def send(item: T) -> Iterator[pa.RecordBatch]:
            rows: Iterable[Any] = ((key_of[group], *rest) for group, *rest in rows_of(item))
            for batch in batched_by_size(rows, lambda row: len(row[2]) + 16, BATCH_BYTES):
                yield pa.record_batch(list(zip(*batch, strict=True)), schema=ROWS)

        def fit_group(rows: pd.DataFrame) -> pd.DataFrame:
            rows = rows.sort_values("example")
            packed = dict(zip(rows["example"].tolist(), rows["packed"], strict=True))
            with task_resources():
                fit(group_of[rows["key"].iloc[0]], packed)
            return rows[["key"]].head(1)

        fitted = (
            task_frame(self.spark, send, items, ROWS)
            .repartition(len(groups), "key")
            .groupBy("key")
            .applyInPandas(fit_group, "key long")
        )
        with tracked(self.spark, title):
            fitted.collect()


def _fetched(frame: DataFrame, schema: pa.Schema, name: str) -> Iterator[pa.RecordBatch]:
    """A partition at a time, as Arrow's bytes, so that no row becomes a Python object."""

    def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            typed = pa.Table.from_batches([batch]).cast(schema).to_batches()
            data = [it.serialize().to_pybytes() for it in typed]
            yield pa.record_batch([pa.array(data, pa.binary())], ["rows"])

    with explained(f"Reading the table {name}"):
        for (data,) in frame.mapInArrow(encode, "rows binary").toLocalIterator():
            yield pa.ipc.read_record_batch(pa.py_buffer(data), schema)


def partition_keys(spark: SparkSession, n_partitions: int) -> list[int]:
    """For each partition in turn, a key that `repartition` sends there.

    The groups' own numbers would collide: 64 of them leave 27 of 64 partitions empty.
    """
    keys = spark.range(KEYS_TRIED_A_PARTITION * n_partitions, numPartitions=1)
    partition = functions.pmod(functions.hash("id"), functions.lit(n_partitions))
    return [key for _, key in sorted(keys.groupBy(partition).min("id").collect())]
