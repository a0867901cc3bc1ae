"""A workspace's fields in the table formats. With any, a CSV has a row for each image."""

import json
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.labels.columns import name_key
from cmlmi_spark.models.tagging import TagChoice
from cmlmi_spark.spreadsheet import list_cell
from cmlmi_spark.words.fields import NO_FIELDS, Fields, Value
from cmlmi_spark.words.thesaurus import Thesaurus

VALUE = pa.struct(
    zip(Value._fields, [pa.string(), pa.float64(), pa.bool_(), pa.string()], strict=True)
)
FIRST, LAST = ["image", "id", "action"], ["tags", "people_tags", "model", "uris"]


@dataclass(frozen=True)
class ChosenImage(IndexedImage):
    values: dict[str, Value] = field(default_factory=dict)
    """They are chosen among all that the index holds, since `--top` may leave one out."""

    @property
    def is_empty(self) -> bool:
        return not (self.predicted or self.tags or any(it.accepted for it in self.values.values()))


def values_of(index: Index, image: IndexedImage) -> dict[str, Value]:
    if isinstance(image, ChosenImage):
        return image.values
    return index.vocabulary.fields.choose((it[:2] for it in image.predicted), {}, image.tags)


def with_fields(schema: pa.Schema, fields: Fields) -> pa.Schema:
    values = pa.struct([(name, VALUE) for name in fields.names])
    return schema.append(pa.field("fields", values)) if fields else schema


@dataclass(frozen=True)
class ImageRows:
    fields: Fields = NO_FIELDS
    choice: TagChoice = field(default_factory=TagChoice)
    thesaurus: Thesaurus = field(default_factory=Thesaurus)

    @property
    def header(self) -> list[str]:
        """A field keeps its name even if that is `model`, so that the catalogue's column fits."""
        taken = set(map(name_key, self.fields.names))
        first, last = (
            [f"cmlmi_{it}" if it in taken else it for it in own] for own in (FIRST, LAST)
        )
        ends = "", "_probability", "_source"
        return [*first, *(name + end for name in self.fields.names for end in ends), *last]

    def row(self, record: dict[str, Any]) -> list[Any]:
        values = {name: self._cells(Value(**it)) for name, it in record["fields"].items()}
        lists = [tag["word"] for tag in record["tags"]], record["people_tags"]
        plain = [[it for it in words if not self.fields.of(it)] for words in lists]
        shown = chain((f"{name}:{it[0]}" for name, it in values.items() if it[0]), *plain)
        uris = {word: uri for word in shown if (uri := self.thesaurus.uri(word))}
        last = record["model"], json.dumps(uris, ensure_ascii=False) if uris else None
        return [*map(record.get, FIRST), *chain(*values.values()), *map(list_cell, plain), *last]

    def _cells(self, it: Value) -> list[Any]:
        """Empty where the model abstains."""
        is_likely = it.probability and it.probability >= self.choice.min_probability
        if it.accepted or (is_likely and self.choice.precision is None):
            return [it.value, it.probability, it.source]
        return [None] * 3
