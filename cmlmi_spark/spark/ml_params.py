"""The Params that the pyspark.ml estimator hands on to its model."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pyspark.errors import AnalysisException
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasPredictionCol
from pyspark.ml.util import DefaultParamsWriter
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import BinaryType, DataType, StringType

from cmlmi_spark.errors import InputError
from cmlmi_spark.models.tagging import Rank, TagChoice, Top, tag_choice
from cmlmi_spark.spark.session import kind_of

T = TypeVar("T")
Stage = TypeVar("Stage", bound=Params)


class ParamsWriter(DefaultParamsWriter):
    def _handleOverwrite(self, path: str) -> None:
        """PySpark's own calls the JVM, even through Spark Connect."""
        kind_of(self.sparkSession).clear_saved_stage(self, path)


def param(name: str, doc: str, convert: Callable[[Any], Any], *kept: object) -> Param:
    """`kept` are the values, such as None, that pass without conversion."""
    return Param(Params._dummy(), name, doc, lambda it: it if it in kept else convert(it))


def accessors(of: "Param[T]") -> tuple[Callable[[Any], T], Callable[[Stage, T], Stage]]:
    """A Param's getter and its setter."""

    def getter(self: Any) -> T:
        return self.getOrDefault(of.name)

    def setter(self: Stage, value: T) -> Stage:
        return self._set(**{of.name: value})

    return getter, setter


class TagParams(HasInputCol, HasPredictionCol):
    top: Param[Top] = param(
        "top",
        "at most this many tags an image, or 'all'; None means 5, or all with precision",
        TypeConverters.toInt,
        None,
        "all",
    )
    minProbability: Param[float] = param(
        "minProbability", "only words at least this likely", TypeConverters.toFloat
    )
    precision: Param[float | None] = param(
        "precision", "only tags that are right about this often", TypeConverters.toFloat, None
    )
    rank: Param[Rank] = param(
        "rank",
        "'likely', or 'distinctive' to favour words that are likelier here than in general",
        TypeConverters.toString,
    )

    setInputCol = accessors(HasInputCol.inputCol)[1]
    setPredictionCol = accessors(HasPredictionCol.predictionCol)[1]
    getTop, setTop = accessors(top)
    getMinProbability, setMinProbability = accessors(minProbability)
    getPrecision, setPrecision = accessors(precision)
    getRank, setRank = accessors(rank)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            inputCol="image", top=None, minProbability=0.0, precision=None, rank="likely"
        )

    def _choice(self) -> TagChoice:
        return tag_choice(
            self.getTop(), self.getMinProbability(), self.getPrecision(), self.getRank()
        )

    def _images(self, dataset: DataFrame) -> Column:
        column, kind = find_column(dataset, self.inputCol.name, self.getInputCol())
        if not isinstance(kind, StringType | BinaryType):
            raise InputError(
                f"The column {self.getInputCol()!r} is {kind.simpleString()}: inputCol must hold "
                "paths (string) or the files' bytes (binary)."
            )
        return column

    def _output(self, dataset: DataFrame) -> str:
        name = self.getPredictionCol()
        if name.lower() in map(str.lower, dataset.columns):
            raise InputError(f"There is a column {name!r} already: set predictionCol to another.")
        return name


def records_column(dataset: DataFrame, columns: Sequence[str]) -> Column:
    """Each row's cells of these columns, as a JSON object."""
    if lacking := [it for it in columns if it.lower() not in map(str.lower, dataset.columns)]:
        raise InputError(
            f"The model reads text from a column {lacking[0]!r}, which is not among "
            f"{', '.join(dataset.columns)}. For images with no text, add it with empty strings."
        )
    cells = [dataset[f"`{it.replace('`', '``')}`"].alias(it) for it in columns]
    return functions.to_json(functions.struct(*cells)) if cells else functions.lit("{}")


def find_column(dataset: DataFrame, setting: str, name: str) -> tuple[Column, DataType]:
    try:
        return dataset[name], dataset.select(name).schema[0].dataType
    except AnalysisException as error:
        raise InputError(
            f"Cannot find the column {name!r}: set {setting} to one of "
            f"{', '.join(dataset.columns)}."
        ) from error
