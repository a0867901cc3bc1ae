"""`Version.index`: what an index was built from, and where its files are."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from cmlmi_spark.features.regions import BOX_LISTS

WORDS = pa.list_(pa.string())

FILES = pa.schema(
    [
        ("image", pa.string()),
        ("id", pa.string()),
        ("content", pa.string()),
        ("tags", WORDS),
        ("rejected", WORDS),
        # Those of `tags` where the yes is an answer, not only a label file's tag.
        ("confirmed", WORDS),
        # Where the image's predictions are. A layer is sorted by `row`.
        ("segment", pa.string()),
        ("row", pa.int32()),
        # Among the rows of all the segment's layers.
        ("place", pa.int32()),
        # Of `image`, to find it without reading every name.
        ("checksum", pa.int32()),
    ]
)
REMOVED = pa.schema(map(FILES.field, ["segment", "place"]))

# People's verdicts, sorted by word. `file` is a row of the layer, and `kind` a field of Judged.
VERDICTS = pa.schema([("term", pa.int64()), ("file", pa.int32()), ("kind", pa.int8())])

# One row for each content, with its likeliest word first.
SCORES = pa.schema(
    [
        ("content", pa.string()),
        ("word_numbers", pa.list_(pa.int32())),
        ("probabilities", pa.list_(pa.float32())),
        ("boxes", pa.list_(BOX_LISTS)),
    ]
)

# The same predictions, sorted by word.
POSTINGS = pa.schema(
    [
        ("word_number", pa.int32()),
        ("word", pa.string()),
        ("segment", pa.string()),
        ("row", pa.int32()),
        ("probability", pa.float32()),
        ("boxes", BOX_LISTS),
    ]
)


class Layer(NamedTuple):
    """A folder with a segment's new FILES, the earlier ones REMOVED, and the new ones' VERDICTS."""

    name: str
    rows: int
    n_removed: int
    n_verdicts: int
    """Or -1, if they were not counted."""

    @property
    def size(self) -> int:
        return self.rows + self.n_removed

    @property
    def files(self) -> str:
        return f"{self.name}/files.parquet"

    @property
    def removed(self) -> str:
        return f"{self.name}/removed.parquet"

    @property
    def verdicts(self) -> str:
        return f"{self.name}/verdicts.parquet"

    @property
    def stored_files(self) -> list[str]:
        """A table with no rows is not written."""
        names = self.files, self.removed, self.verdicts
        return [name for name, count in zip(names, self[1:], strict=True) if count]


@dataclass(frozen=True)
class Segment:
    name: str
    contents: int
    """How many rows it has, including those that no file points to any more."""
    files: int
    """How many rows of FILES point to it."""
    suffix: str = ""
    """Of its folder's name."""
    joint: str | None = None
    """The joint model that made its scores and postings. With none, they hold no prediction."""
    basis: str | None = None
    """The frozen basis that made its sketches."""
    sketches: str | None = None
    overlays: tuple[str, ...] = ()
    """Files of the taught words' postings, oldest first."""
    tables: tuple[Layer, ...] = ()
    """The layers that hold its files, oldest first."""
    has_text: bool = False
    """Whether its scores have a column `text`: what the model read beside each picture."""

    @property
    def folder(self) -> str:
        return f"index/segments/{self.name}{self.suffix}"

    @property
    def scores(self) -> str:
        return f"{self.folder}/scores.parquet"

    @property
    def postings(self) -> str:
        return f"{self.folder}/postings.parquet"

    @property
    def derived(self) -> list[str]:
        """Its files outside its folder. They follow from the features, the basis and the heads."""
        return [*filter(None, [self.sketches]), *self.overlays]

    def without(self, damaged: Collection[str]) -> "Segment":
        """Updating the result makes those of its `derived` files and its tables again."""
        changes: dict[str, Any] = {
            "overlays": tuple(it for it in self.overlays if it not in damaged)
        }
        if self.sketches in damaged:
            changes |= {"basis": None, "sketches": None}
        layers = (name for layer in self.tables for name in layer.stored_files)
        if any(name in damaged for name in layers):
            changes["tables"] = ()
        return dataclasses.replace(self, **changes)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Segment":
        values = {it.name: stored[it.name] for it in dataclasses.fields(cls) if it.name in stored}
        tables = tuple(Layer(*it) for it in stored["tables"])
        return cls(**{**values, "overlays": tuple(stored["overlays"]), "tables": tables})

    def to_json(self) -> dict[str, Any]:
        tables = list(map(list, self.tables))
        return {**vars(self), "overlays": list(self.overlays), "tables": tables}


@dataclass(frozen=True)
class Manifest:
    run: str
    """Differs for every reindex, so that of two that overlap only one can publish.

    Teaching keeps it. It is empty if teaching made the first index.
    """
    collection: str
    catalogue: str
    model: str
    labels: str | None
    """The training labels that were last merged into people's tags."""
    top_words: int
    tables: str
    """Changes when a file's number or its verdicts do."""
    segments: tuple[Segment, ...]
    drift: dict[str, Any] | None = None
    """How the newest images compare with the earlier ones."""
    records: dict[str, Any] | None = None
    """Those that gave the files their ids and texts."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Manifest":
        values = {it.name: stored[it.name] for it in dataclasses.fields(cls) if it.name in stored}
        return cls(**{**values, "segments": tuple(map(Segment.from_json, stored["segments"]))})

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "segments": [segment.to_json() for segment in self.segments]}

    @property
    def size(self) -> int:
        return sum(segment.files for segment in self.segments)

    @property
    def layers(self) -> list[Layer]:
        return [layer for segment in self.segments for layer in segment.tables]
