"""The export job: each share of the index is written by one task, to files or to a Spark table."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Observation, SparkSession, functions

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.exporting import Outcome, Share
from cmlmi_spark.export.field_values import with_fields
from cmlmi_spark.export.table_formats import SCHEMA, records_of
from cmlmi_spark.spark.tasks import task_frame, tracked
from cmlmi_spark.words.fields import NO_FIELDS


def export_table(
    spark: SparkSession, shares: Sequence[Share], name: str, overwrite: bool
) -> Outcome:
    """In the session's catalogue, and in its default format."""
    seen, counts = Observation(), functions.expr("concat_ws(',', collect_list(counts)) AS counts")
    frame = task_frame(spark, _rows, shares, _schema(shares)).observe(seen, counts)
    with tracked(spark, "Exporting"):
        try:
            if not overwrite and spark.catalog.tableExists(name):
                raise InputError(f"The table {name} exists: add --overwrite, or name another.")
            _records(frame).write.saveAsTable(name, mode="overwrite" if overwrite else "error")
        except AnalysisException as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Spark cannot write the table {name}: {cause}") from error
    return Outcome.of_all(Outcome(Counter(it)) for it in json.loads(f"[{seen.get['counts']}]"))


def as_frame(spark: SparkSession, shares: Sequence[Share]) -> DataFrame:
    """With the columns of a Parquet export."""
    return _records(task_frame(spark, _rows, shares, _schema(shares)))


def _schema(shares: Sequence[Share]) -> pa.Schema:
    fields = shares[0].index.vocabulary.fields if shares else NO_FIELDS
    return with_fields(SCHEMA, fields).append(pa.field("counts", pa.string()))


def _rows(share: Share) -> Iterator[pa.RecordBatch]:
    """Its records, and then a row of their counts."""
    outcome = Outcome()
    schema = _schema([share])
    for records in records_of([share], outcome):
        yield pa.RecordBatch.from_pylist(records, schema)
    yield pa.RecordBatch.from_pylist([{"counts": json.dumps(outcome.counts)}], schema)


def _records(frame: DataFrame) -> DataFrame:
    return frame.where("counts IS NULL").drop("counts")
