"""The pyspark.ml Estimator."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import keyword_only
from pyspark.ml import Estimator
from pyspark.ml.param import Param, TypeConverters
from pyspark.ml.param.shared import HasLabelCol
from pyspark.ml.util import DefaultParamsReadable, MLWritable, MLWriter
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.pandas.types import from_arrow_schema

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.features.registry import feature_store, pinned
from cmlmi_spark.labels.embedded import labels_from_keywords
from cmlmi_spark.labels.table import with_column
from cmlmi_spark.models.tagging import Rank, Top
from cmlmi_spark.models.training import train_model
from cmlmi_spark.progress import log
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.spark.ml_archive import pack
from cmlmi_spark.spark.ml_model import TagModel
from cmlmi_spark.spark.ml_params import (
    ParamsWriter,
    TagParams,
    accessors,
    find_column,
    param,
    records_column,
)
from cmlmi_spark.spark.ml_tasks import EXTRACTED, extract_rows
from cmlmi_spark.spark.runner import SparkRunner
from cmlmi_spark.spark.session import kind_of
from cmlmi_spark.spark.tasks import task_resources, tracked
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.versions import unique_name


def _to_dict(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"Give a dict that is nested like a settings file, not {value!r}.")
    return dict(value)


class TagEstimator(Estimator[TagModel], TagParams, HasLabelCol, DefaultParamsReadable, MLWritable):
    """Learns words from a column of image paths or bytes, and an array<string> column of tags."""

    # Saved pipelines name their stages' classes, so they must get the name that will last.
    __module__ = "cmlmi_spark"
    _input_kwargs: dict[str, Any]

    textCols: Param[list[str] | None] = param(
        "textCols", "columns of text to learn from too", TypeConverters.toListString, None
    )
    preset: Param[str | None] = param(
        "preset", "classic, paper, deep or best, as in --preset", TypeConverters.toString, None
    )
    settings: Param[dict[str, Any] | None] = param(
        "settings", "changes to the preset, nested like a settings file", _to_dict, None
    )
    workDir: Param[str | None] = param(
        "workDir",
        "a folder or URI for scratch files that all executors reach; a cluster needs one",
        os.fspath,
        None,
    )

    setLabelCol = accessors(HasLabelCol.labelCol)[1]
    getTextCols, setTextCols = accessors(textCols)
    getPreset, setPreset = accessors(preset)
    getSettings, setSettings = accessors(settings)
    getWorkDir, setWorkDir = accessors(workDir)

    @keyword_only
    def __init__(
        self,
        *,
        inputCol: str = "image",
        labelCol: str = "tags",
        predictionCol: str = "prediction",
        textCols: Sequence[str] | None = None,
        preset: str | None = None,
        settings: Mapping[str, Any] | None = None,
        workDir: str | os.PathLike[str] | None = None,
        top: Top = None,
        minProbability: float = 0.0,
        precision: float | None = None,
        rank: Rank = "likely",
    ) -> None:
        super().__init__()
        self._setDefault(labelCol="tags", textCols=None, preset="deep", settings=None, workDir=None)
        self._set(**self._input_kwargs)

    def setParams(self, **params: Any) -> Self:
        """Takes the constructor's keywords."""
        return self._set(**params)

    def write(self) -> MLWriter:
        return ParamsWriter(self)

    def _fit(self, dataset: DataFrame) -> TagModel:
        # What the model would refuse should fail now, not after the training.
        self._choice()
        self._output(dataset)
        settings = self._settings()
        rows = self._tagged_rows(dataset, settings.training.text_columns)
        with _scratch(dataset.sparkSession, self.getWorkDir()) as scratch:
            labels, target = _extract(rows, scratch, settings), scratch.child("model")
            train_model(SparkRunner(dataset.sparkSession), scratch, labels, settings, target)
            return self._copyValues(TagModel(pack(target)))

    def _settings(self) -> Settings:
        named = self.getPreset() if self.isSet(self.preset) else None
        # Spark saves a stage's defaults with it: one saved with no default preset means classic.
        saved = None if self._defaultParamMap[self.preset] else {"preset": "classic"}
        chosen: dict[str, Any] = (self.getSettings() or {}) | ({"preset": named} if named else {})
        if columns := self.getTextCols():
            chosen["training"] = {**chosen.get("training", {}), "text_columns": columns}
        settings = load_settings(None, chosen, saved)
        return settings.model_copy(update={"features": pinned(settings.features)})

    def _tagged_rows(self, dataset: DataFrame, text_columns: Sequence[str]) -> DataFrame:
        column, kind = find_column(dataset, self.labelCol.name, self.getLabelCol())
        if kind.simpleString() != "array<string>":
            raise InputError(
                f"The column {self.getLabelCol()!r} is {kind.simpleString()}: labelCol must be "
                "array<string>, which pyspark.sql.functions.split makes from text."
            )
        tags = functions.filter(column, lambda tag: tag.rlike(r"(?U)\S"))
        rows = dataset.select(
            self._images(dataset).alias("image"),
            tags.alias("tags"),
            records_column(dataset, text_columns).alias("record"),
        )
        return rows.where("image IS NOT NULL AND size(tags) > 0")


@contextmanager
def _scratch(spark: SparkSession, work_dir: str | None) -> Iterator[Folder]:
    """Each fit has its own, because a CrossValidator runs several at once."""
    if work_dir:
        scratch = Folder.at(work_dir).child(f"cmlmi-fit-{unique_name()}")
        scratch.write_json("started.json", True)  # Finds out early whether it can be written to.
    elif kind_of(spark).is_on_this_machine(spark):
        scratch = Folder.at(tempfile.mkdtemp(prefix="cmlmi-fit-"))
    else:
        raise InputError(
            "On a cluster or through Spark Connect, set workDir to a mounted folder or an object "
            "store's URI that the driver and all executors can write to."
        )
    try:
        yield scratch
    finally:
        with suppress(OSError, CmlmiError):  # Left-over files must not cost the model.
            scratch.delete("")


def _extract(rows: DataFrame, scratch: Folder, settings: Settings) -> pa.Table:
    """Tasks store the features. The driver gets only each image's path, digest, tags and text."""
    store, directory = feature_store(scratch, settings.features), os.getcwd()

    def extract(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with task_resources():
            yield from extract_rows(store, settings, directory, batches)

    with tracked(rows.sparkSession, "Extracting"):
        collected = rows.mapInArrow(extract, from_arrow_schema(EXTRACTED)).collect()
    extracted = pa.Table.from_pylist([row.asDict() for row in collected], EXTRACTED)
    skipped = extracted["skipped"].drop_null()
    readable = extracted.filter(pc.is_valid(extracted["content"]))
    if not len(extracted):
        raise InputError("No row has both an image and a tag: check inputCol and labelCol.")
    if not len(readable):
        raise InputError(f"None of the tagged images can be read ({skipped[0].as_py()}).")
    if len(skipped):
        log.warning("Skipped %d unreadable images (%s)", len(skipped), skipped[0].as_py())
    tags = readable["tags"].to_pylist()
    labels = labels_from_keywords(readable["content"], tags, settings.labels)
    # The folds follow the order of paths. Of copies, one with text speaks for all.
    named = readable.sort_by([("text", "descending"), ("image", "ascending")])
    chosen = named.take(pc.index_in(labels["image"], named["content"]))
    labels = with_column(labels, "image", chosen["image"])
    return labels.append_column("content", chosen["content"]).append_column("text", chosen["text"])
