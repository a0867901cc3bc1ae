"""Every setting, by its section of the file. None that decides a model follows the machine."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

ModelKind = Literal["cascade", "mixhier", "fused"]
Int8 = bool | Literal["by-token"]
"""Whether products take 8 bits. `by-token` is true, as larger networks' stores are named."""


class Section(BaseModel):
    """Immutable, and a misspelt key is an error rather than a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CollectionSettings(Section):
    """The workspace remembers the inventory, and the patterns add to those that it has."""

    exclude: tuple[str, ...] = ()
    """Files and folders to leave out."""
    include: tuple[str, ...] = ()
    """Takes back a pattern of `exclude`, or makes an exception to what is left out."""
    inventory: str | None = None
    """A table of the files, to take in place of a listing; `none` goes back to listing."""
    inventory_days: float = Field(8, gt=0)
    """The age at which a schedule refuses an inventory. The clouds write one at least weekly."""


ColumnNames = Annotated[
    tuple[str, ...], BeforeValidator(lambda it: (it,) if isinstance(it, str) else it or ())
]


class LabelSettings(Section):
    image_column: str | None = None
    """The column that names the image, when it has none of the usual names."""
    folder_column: ColumnNames = ()
    """The columns whose folders go before the image's name, the outermost first."""
    tags_column: ColumnNames = ()
    """The columns that hold the tags, when they have none of the usual names."""
    fields: ColumnNames = ()
    """The columns with one value an image."""
    known_fields: ColumnNames = ()
    """More of them, which a label file need not have. A workspace adds its own."""
    tag_separator: str | None = Field(default=None, min_length=1)
    """What parts the tags in a cell: any text, `space`, `tab` or `none`. Unset, it is found."""
    keep_case: bool = False
    """Keep Turkey apart from turkey."""
    synonyms: str | None = None
    """A file of words to merge: one set a line, the word to keep first."""
    class_names: str | None = None
    """A file of one name a line, for labels that give classes by number."""
    sheet: str | None = None
    """The sheet to read, when several of a workbook's sheets hold labels."""


class RecordSettings(Section):
    """What is not set here is as for labels, if the file has it."""

    file: str | None = None
    """A table of the images' records, which updates those that the workspace keeps."""
    image_column: str | None = None
    folder_column: ColumnNames = ()
    sheet: str | None = None


class Network(Section):
    name: str
    """A hub name or a local folder."""
    revision: str | None = None
    """A branch, tag or commit. Extraction pins it to the weights that it found."""


class FeatureSettings(Section):
    extractors: tuple[str, ...] = Field(min_length=1)
    levels: Literal[1, 2, 3] = 2
    """The finest grid."""
    regions: int = Field(0, ge=0, le=127)
    """How many regions that follow the picture DINOv2's patches are clustered into."""
    compact: bool = False
    """Whether values are rounded, so that they take under a third of the room."""
    dinov2: Network = Network(name="facebook/dinov2-small")
    dinov2_patches: int = Field(300, ge=16, le=1600)
    dinov2_int8: Int8 = False
    """Pinning turns true into `by-token` for any network but DINOv2-small."""
    siglip: Network = Network(name="google/siglip-base-patch16-224")
    siglip_resizing: Literal["own", "bilinear", "bicubic"] = "bicubic"
    """Pinning turns `own` into the network's. The default is that of stored settings with none."""
    siglip_int8: bool = False


class KernelSettings(Section):
    gamma: float = Field(1.0, gt=0)
    linear_weight: float = Field(0.1, ge=0)
    landmarks: int = Field(5000, ge=1)
    region_landmarks: int = Field(256, ge=1)


class CascadeSettings(Section):
    views: tuple[str, ...] | None = Field(None, min_length=1)
    cost: float = Field(1.0, gt=0)
    region_cost: float = Field(0.5, gt=0)
    cluster_cost: float = Field(0.1, gt=0)
    balance: float = Field(0.5, ge=0, le=1)
    negatives: Literal["rank", "uniform"] = "rank"
    negative_bags: int = Field(300, ge=1)
    positive_bags: int = Field(300, ge=1)
    max_rounds: int = Field(20, ge=1)
    prior_examples: float = Field(30.0, ge=0)
    boxes: Literal["locator", "witness"] = "locator"
    shortlist: bool = True


class MixHierSettings(Section):
    components: int = Field(128, ge=1)
    virtual_samples: float = Field(30.0, gt=0)
    steps: int = Field(8, ge=1)
    smoothing: float = Field(1.5, ge=0)
    most_words_in_fusion: int | None = Field(None, ge=0)
    rank_by_likelihood: bool = False


class RidgeSettings(Section):
    penalty: float = Field(0.25, gt=0)
    linear_weight: float = Field(0.1, ge=0)
    landmarks: int = Field(2048, ge=1)


class ScreenSettings(Section):
    above_words: int = Field(1000, ge=0)
    dimensions: int = Field(512, ge=1)


class CalibrationSettings(Section):
    rows: int = Field(2_000_000, ge=1)
    hardest: int = Field(100, ge=1)


class TrainingSettings(Section):
    model: ModelKind = "fused"
    text_columns: ColumnNames = ()
    """The records' columns to learn from."""
    top_words: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)
    folds: int = Field(5, ge=2, le=20)
    pool: int = Field(5000, ge=2)
    max_positives: int = Field(1000, ge=1)
    distinctiveness: float = Field(0.5, ge=0, le=1)
    distinctive_lift: float = Field(20.0, ge=0)
    evaluation_images: int = Field(20_000, ge=1)
    kernel: KernelSettings = KernelSettings()
    cascade: CascadeSettings = CascadeSettings()
    mixhier: MixHierSettings = MixHierSettings()
    ridge: RidgeSettings = RidgeSettings()
    screen: ScreenSettings = ScreenSettings()
    calibration: CalibrationSettings = CalibrationSettings()


class IndexSettings(Section):
    top_words: int = Field(10, ge=0)
    """How many of an image's likeliest words are kept even when below their cut-offs."""
    segment_size: int = Field(65_536, ge=1, le=1_048_576)
    """The most images in one segment, which one task sorts in memory."""
    max_lost_files: int = Field(1000, ge=0)
    max_lost_share: float = Field(0.01, ge=0, le=1)
    """A run refuses when half of the images have vanished, or more than both of these."""


class SparkSettings(Section):
    master: str | None = None
    """The default is what spark-submit gave, or else all local cores."""

    conf: dict[str, str] = {}
    """Spark's own settings, such as `"spark.driver.memory" = "4g"`. spark-submit's come first."""

    @field_validator("conf", mode="before")
    @classmethod
    def _as_spark_spells_them(cls, conf: Any) -> Any:
        return _flatten(conf) if isinstance(conf, dict) else conf


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted `spark.task.cpus = 2` as nested tables that hold a number."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat
