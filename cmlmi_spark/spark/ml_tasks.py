"""What the pyspark.ml estimator and model do with a partition's rows."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from cmlmi_spark.api.image_sources import URI, file_bytes
from cmlmi_spark.api.tagger import tag_sources
from cmlmi_spark.features.extraction import decode, extract_features
from cmlmi_spark.features.extractor import Picture
from cmlmi_spark.features.regions import PUBLIC_BOX_FIELDS, boxes_as_json
from cmlmi_spark.features.registry import shard_size
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.labels.records import text_given
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.tagging import TagChoice
from cmlmi_spark.settings import Settings
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.workspace.feature_store import FeatureStore, content_digest

Source = str | bytes | None

EXTRACTED = pa.schema(
    [
        ("image", pa.string()),
        ("content", pa.string()),
        ("skipped", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("text", pa.string()),
    ]
)
TAGS = pa.list_(
    pa.struct(
        [
            ("word", pa.string()),
            ("probability", pa.float64()),
            PUBLIC_BOX_FIELDS[0],
            ("examples", pa.int32()),
            PUBLIC_BOX_FIELDS[1],
        ]
    )
)


def extract_rows(
    store: FeatureStore,
    settings: Settings,
    directory: str,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Store the features of rows of `image`, `tags` and `record`, and give each as EXTRACTED."""
    features = settings.features
    columns = settings.training.text_columns
    rows = (
        (_source(image.as_py(), directory), tags.as_py(), _text(record.as_py(), columns))
        for batch in batches
        for image, tags, record in zip(*batch.columns, strict=True)
    )
    while extracted := _extract_shard(store, features, islice(rows, shard_size(features))):
        yield pa.RecordBatch.from_pylist(extracted, EXTRACTED)


def tag_column(
    model: Model,
    choice: TagChoice,
    directory: str,
    images: Iterable[Source],
    records: Iterable[str],
) -> list[list[dict[str, Any]] | None]:
    """A value of the type TAGS for each image."""
    texts = (_text(record, model.settings.text_columns) for record in records)
    tagged = tag_sources(model, (_source(image, directory) for image in images), choice, texts)
    return [
        None if tags is None else [tag._asdict() | boxes_as_json(tag.boxes) for tag in tags]
        for tags in tagged
    ]


def _extract_shard(
    store: FeatureStore, settings: FeatureSettings, rows: Iterable[tuple[Any, list[str], str]]
) -> list[dict[str, Any]]:
    extracted: list[dict[str, Any]] = []
    contents: list[str] = []

    def unseen_images() -> Iterator[Picture]:
        for source, tags, text in rows:
            try:
                data = file_bytes(source)
                content = content_digest(data)
                image = None if content in contents else decode(data, settings)
            except UnreadableImage as error:
                reason = f"{source}: {error}" if isinstance(source, str) else str(error)
                extracted.append({"skipped": reason})
                continue
            name = source if isinstance(source, str) else content
            extracted.append({"image": name, "content": content, "tags": tags, "text": text})
            if image is not None:
                contents.append(content)
                yield image

    if features := extract_features(unseen_images(), settings):
        store.write(contents, features)
    return extracted


def _text(record: str, columns: Sequence[str]) -> str:
    return text_given(json.loads(record), columns) if columns else ""


def _source(image: Source, directory: str) -> Source:
    """A relative path starts from the driver's `directory`: an executor has one of its own."""
    if isinstance(image, str) and not (URI.match(image) or image.startswith("~")):
        return os.path.join(directory, image)
    return image if isinstance(image, str | bytes) else None  # pandas has several nulls.
