"""The pyspark.ml Model, and its saved form."""

import os
import posixpath
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.ml import Model
from pyspark.ml.util import (
    BaseReadWrite,
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import DataFrame
from pyspark.sql.functions import pandas_udf
from pyspark.sql.pandas.types import from_arrow_type

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.exporting import kept_from_gc
from cmlmi_spark.models.tagging import report_abstentions
from cmlmi_spark.spark import SPARK_VERSION, ml_archive
from cmlmi_spark.spark.ml_params import ParamsWriter, TagParams, records_column
from cmlmi_spark.spark.ml_tasks import TAGS, tag_column
from cmlmi_spark.spark.session import kind_of
from cmlmi_spark.spark.tasks import task_resources
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.vocabulary import with_words
from cmlmi_spark.workspace.versions import Workspace

FORMAT = 2
"""Format 1 held the archive as a file, which Spark Connect cannot write."""


class TagModel(Model, TagParams, MLReadable["TagModel"], MLWritable):
    """Adds a column of tags, which is null where the image cannot be read.

    It comes from `TagEstimator.fit`, `TagModel.from_workspace` or `TagModel.load`.
    """

    # Saved pipelines name their stages' classes, so they must get the name that will last.
    __module__ = "cmlmi_spark"

    def __init__(self, _archive: Path) -> None:
        super().__init__()
        self._archive = _archive

    @classmethod
    def from_workspace(cls, workspace: str | os.PathLike[str]) -> "TagModel":
        """A copy of its current model, with the corrections, taught words and thesaurus."""
        opened = Workspace(Folder.at(workspace))
        with kept_from_gc(opened):
            version = opened.current()
            with_words(opened.model_folder(version))
            return cls(ml_archive.pack(opened.folder, version))

    @property
    def words(self) -> tuple[str, ...]:
        """The words that it can give, in the order of `Tagger.words`."""
        return tuple(ml_archive.unpacked_model(self._archive).hierarchy.columns)

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader["TagModel"]:
        return _Reader()

    def _transform(self, dataset: DataFrame) -> DataFrame:
        images, choice, output = self._images(dataset), self._choice(), self._output(dataset)
        model = ml_archive.unpacked_model(self._archive)
        records = records_column(dataset, model.settings.text_columns)
        report_abstentions(model, choice)
        kind_of(dataset.sparkSession).ship(dataset.sparkSession, self._archive)
        name, directory = self._archive.name, os.getcwd()

        def tag(images: pd.Series, records: pd.Series) -> pd.Series:
            with task_resources():
                tags = tag_column(
                    ml_archive.shipped_model(name), choice, directory, images, records
                )
            return pd.Series(tags, dtype=object)

        # PySpark's stubs ask for a function type, and PySpark warns when it is given one.
        udf = pandas_udf(tag, from_arrow_type(TAGS))  # type: ignore[call-overload]
        return dataset.withColumn(output, udf(images, records))


class _Writer(ParamsWriter):
    instance: TagModel

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self.instance, path, _spark_of(self), {"format": FORMAT})
        ml_archive.upload(self.sparkSession, self.instance._archive, posixpath.join(path, "model"))


class _Reader(MLReader[TagModel]):
    def load(self, path: str) -> TagModel:
        spark, metadata = self.sparkSession, DefaultParamsReader.loadMetadata(path, _spark_of(self))
        if metadata["class"] != "cmlmi_spark.TagModel":
            raise InputError(f"{path} holds a {metadata['class']}: load it with that class.")
        if metadata["format"] > FORMAT:
            raise InputError(f"{path} is from a newer cmlmi-spark: upgrade to load it.")
        if metadata["format"] == 1:
            chunks = ml_archive.chunks_of_file(spark, posixpath.join(path, "model.zip"))
        else:
            chunks = spark.read.parquet(posixpath.join(path, "model"))
        model = TagModel(ml_archive.download(chunks))
        model._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(model, metadata)
        return model


def _spark_of(access: BaseReadWrite) -> Any:
    return access.sparkSession if SPARK_VERSION >= (4,) else access.sc
