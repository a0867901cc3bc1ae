"""JSON Lines, a JSON array of objects, and COCO instances."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa

from cmlmi_spark.collection.labels.arrays import whole
from cmlmi_spark.collection.labels.cells import Cells, cell_text
from cmlmi_spark.errors import InputError

RECORDS_PER_BATCH = 500


def read_json(text: TextIO, source: str) -> Cells:
    first, second = islice(chain(filter(str.strip, text), ["", ""]), 2)
    text.seek(0)
    if first.strip().endswith("}") and second:
        return _cells(_lines(text, source), source, "JSON Lines", "line")
    try:
        document = json.load(text, object_hook=_without_geometry)
    except json.JSONDecodeError as error:
        raise _not_json(source, error.lineno, error) from error
    if isinstance(document, dict) and document.keys() & {"annotations", "categories"}:
        return _cells(enumerate(_coco_records(document, source), 1), source, "COCO", "image")
    records = document if isinstance(document, list) else [document]
    return _cells(enumerate(records, start=1), source, "JSON", "item")


def _lines(text: TextIO, source: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text, start=1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except json.JSONDecodeError as error:
                raise _not_json(source, number, error) from error


def _not_json(source: str, line: int, error: json.JSONDecodeError) -> InputError:
    return InputError(
        f"{source}, line {line}: not valid JSON ({error.msg}). Mend it, or write the file again."
    )


def _without_geometry(item: dict[str, Any]) -> dict[str, Any]:
    """Outlines are most of a COCO file, and would fill the memory."""
    if "image_id" in item and "category_id" in item:
        item.pop("segmentation", None)
        item.pop("keypoints", None)
        item.pop("bbox", None)
    return item


def _coco_records(document: dict[str, Any], source: str) -> list[dict[str, Any]]:
    try:
        words = {category["id"]: category["name"] for category in document["categories"]}
        tags = defaultdict(list)
        for annotation in document["annotations"]:
            tags[annotation["image_id"]].append(words[annotation["category_id"]])
        return [
            {"image": image["file_name"], "tags": tags[image["id"]], "split": image.get("split")}
            for image in document["images"]
        ]
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{source} is not a whole COCO instances file ({error} was not found). It needs images "
            "(id, file_name), categories (id, name) and annotations (image_id, category_id)."
        ) from error


def _cells(records: Iterable[tuple[int, Any]], source: str, form: str, unit: str) -> Cells:
    """A key that a record lacks is an empty cell."""
    chunks: dict[str, list[pa.Array]] = {}
    numbers: list[int] = []
    records = iter(records)
    while batch := list(islice(records, RECORDS_PER_BATCH)):
        for number, record in batch:
            if not isinstance(record, dict):
                raise InputError(
                    f"{source}, {unit} {number}: not an object. "
                    'Write each image as {"image": "a.jpg", "tags": ["tiger"]}.'
                )
            if not record.keys() <= chunks.keys():
                for key in record:
                    chunks.setdefault(key, [pa.repeat("", len(numbers))])
        for key, column in chunks.items():
            column.append(_strings([cell_text(record.get(key)) for _, record in batch]))
        numbers += (number for number, _ in batch)
    columns = [whole(pa.chunked_array(column)) for column in chunks.values()]
    return Cells(source, form, list(chunks), columns, pa.array(numbers, pa.int64()), unit)


def _strings(texts: list[str]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # JSON can spell half a character, which a table cannot hold.
        return pa.array([text.encode("utf-8", "backslashreplace") for text in texts], pa.string())
