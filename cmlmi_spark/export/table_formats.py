"""The table formats. Their columns are public: add to them, but keep them."""

import codecs
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO, TextIO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from cmlmi_spark.export.exporting import Outcome, Share
from cmlmi_spark.export.field_values import ImageRows, with_fields
from cmlmi_spark.export.json_records import as_json
from cmlmi_spark.features.regions import PUBLIC_BOX_FIELDS, box_cells
from cmlmi_spark.spreadsheet import write_csv

Records = list[dict[str, Any]]

CSV_COLUMNS = [
    *("image", "id", "action"),
    *("word", "source", "probability", "box", "boxes", "uri"),
    "model",
]
TAG = pa.struct(
    [("word", pa.string()), ("probability", pa.float64()), *PUBLIC_BOX_FIELDS, ("uri", pa.string())]
)
SCHEMA = pa.schema(
    [
        ("image", pa.string()),
        ("id", pa.string()),
        ("tags", pa.list_(TAG)),
        ("people_tags", pa.list_(pa.string())),
        ("rejected", pa.list_(pa.string())),
        ("action", pa.string()),
        ("people_uris", pa.list_(pa.string())),
        ("model", pa.string()),
    ]
)
ROW_GROUP_BYTES = 32 << 20


@dataclass(frozen=True)
class Table:
    ending: str
    by_image: ImageRows = field(default_factory=ImageRows)

    def write(self, file: BinaryIO, shares: Iterable[Share], outcome: Outcome) -> None:
        batches = records_of(shares, outcome)
        if self.ending == "csv":
            _write_csv(file, batches, self.by_image)
        elif self.ending == "jsonl":
            _write_jsonl(file, batches)
        else:
            _write_parquet(file, batches, with_fields(SCHEMA, self.by_image.fields))


def records_of(shares: Iterable[Share], outcome: Outcome) -> Iterator[Records]:
    return (
        [{**as_json(share.index, image), "action": share.action} for image in images]
        for share in shares
        for images in share.batches(outcome)
    )


def _write_csv(file: BinaryIO, batches: Iterable[Records], by_image: ImageRows) -> None:
    text = cast(TextIO, codecs.getwriter("utf-8")(file))
    records = chain.from_iterable(batches)
    if by_image.fields:
        write_csv(text, by_image.header, map(by_image.row, records))
    else:
        write_csv(text, CSV_COLUMNS, chain.from_iterable(map(_csv_rows, records)))


def _csv_rows(record: dict[str, Any]) -> Iterator[list[Any]]:
    """A row for each tag, because a word may hold any separator that a cell could use."""
    people = zip(record["people_tags"], record["people_uris"], strict=True)
    tags = [[word, "person", None, None, None, uri] for word, uri in people]
    for tag in record["tags"]:
        tags.append([tag["word"], "model", tag["probability"], *box_cells(tag), tag["uri"]])
    for tag in tags or [[None] * 6]:
        yield [record["image"], record["id"], record["action"], *tag, record["model"]]


def _write_jsonl(file: BinaryIO, batches: Iterable[Records]) -> None:
    for records in batches:
        file.write("".join(json.dumps(it, ensure_ascii=False) + "\n" for it in records).encode())


def _write_parquet(file: BinaryIO, batches: Iterable[Records], schema: pa.Schema) -> None:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        group = schema.empty_table()
        for records in batches:
            group = pa.concat_tables([group, pa.Table.from_pylist(records, schema)])
            if group.get_total_buffer_size() >= ROW_GROUP_BYTES:
                writer.write_table(group)
                group = schema.empty_table()
        if group.num_rows:
            writer.write_table(group)
