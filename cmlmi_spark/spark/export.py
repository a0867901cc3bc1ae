"""The export job: each share of the index is written by one task."""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import SparkSession

from cmlmi_spark.export.destinations import Destination
from cmlmi_spark.export.outcome import Outcome
from cmlmi_spark.export.shares import Share
from cmlmi_spark.spark.tasks import run_tasks


def export(spark: SparkSession, shares: Sequence[Share], destination: Destination) -> Outcome:
    return destination.write(shares, partial(run_tasks, spark))
