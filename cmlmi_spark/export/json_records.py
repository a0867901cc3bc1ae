"""An image's tags as JSON, the same in an export and in the gallery's API."""

import json
from typing import IO, Any, Literal

from cmlmi_spark.export.field_values import values_of
from cmlmi_spark.features.regions import boxes_as_json
from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.words.fields import values_as_json

Action = Literal["upsert", "delete"]


class JsonList:
    """Writes a list an item at a time, one a line."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._separator = file, "\n"

    def __enter__(self) -> "JsonList":
        self._file.write(b"[")
        return self

    def __exit__(self, *raised: object) -> None:
        self._file.write(b"\n]")

    def add(self, item: Any) -> None:
        # In ASCII, because pycocotools opens a file in the locale's encoding.
        self._file.write((self._separator + json.dumps(item)).encode())
        self._separator = ",\n"


def training_of(index: Index) -> str:
    """As `history --json` names it. Teaching keeps it, since `--since` then resends few images."""
    trainings = (segment.joint or segment.basis for segment in index.manifest.segments)
    return next(trainings, None) or index.manifest.model


def as_json(index: Index, image: IndexedImage) -> dict[str, Any]:
    uri = index.thesaurus.uri
    return {
        "image": image.image,
        "id": image.id,
        "tags": [
            {"word": word, "probability": probability, **boxes_as_json(boxes), "uri": uri(word)}
            for word, probability, boxes in image.predicted
        ],
        "people_tags": image.tags,
        "rejected": image.rejected,
        "people_uris": list(map(uri, image.tags)),
        "model": training_of(index),
        **values_as_json(values_of(index, image)),
    }
