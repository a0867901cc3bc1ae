"""A label file's columns with one value an image."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.cells import Cells
from cmlmi_spark.labels.columns import name_key, no_column, only_one
from cmlmi_spark.labels.separators import split_cells
from cmlmi_spark.numerics.arrow_columns import first_few, map_distinct, pack, true_at, unpack
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.words.fields import Fields
from cmlmi_spark.words.spelling import tidy_spelling


def fields_of(settings: LabelSettings) -> Fields:
    return Fields.named([*settings.known_fields, *settings.fields])


def field_columns(cells: Cells, image: int, settings: LabelSettings) -> dict[int, str]:
    """The field of each column that holds one. A file may lack those that are only remembered."""
    keys = list(map(name_key, cells.names))
    found = dict[int, str]()
    required = set(map(name_key, settings.fields))
    taken = {keys[image], *map(name_key, settings.tags_column)}
    for name in fields_of(settings).names:
        key = name_key(name)
        columns = [at for at, it in enumerate(keys) if key and it == key]
        if key in required and not columns:
            raise no_column(cells, name, "--field")
        if key in required and key in taken:
            raise InputError(f"{cells.source}: --field names the column of the images or the tags.")
        if columns and key not in taken:
            found.setdefault(only_one(columns, cells, f"the field {name!r}"), name)
    return found


def with_values(cells: Cells, fields: dict[int, str], tags: pa.Array) -> pa.Array:
    """Each row's tags, and then its values as words. Only a list or a line break parts a cell."""
    found = [unpack(tags)]
    for column, name in fields.items():
        rows, values = unpack(split_cells(cells.columns[column], None))
        values = map_distinct(values, tidy_spelling, pa.string())
        is_filled = true_at(pc.not_equal(values, ""))
        words = pc.binary_join_element_wise(name, pc.filter(values, is_filled), ":")
        found.append((rows[is_filled], words))
    owners, words = zip(*found, strict=True)
    return pack(np.concatenate(owners), pa.concat_arrays(words), len(tags))


def check_one_value(labels: pa.Table, fields: Fields) -> None:
    """labels: a row for each image, with each word once."""
    if not fields:
        return
    rows, words = unpack(labels["tags"])
    tags = pa.table({"row": rows, "field": map_distinct(words, fields.of, pa.string())})
    counts = (
        tags.drop_null()
        .group_by(["row", "field"], use_threads=False)
        .aggregate([([], "count_all")])
    )
    if len(several := counts.filter(pc.greater(counts["count_all"], 1))):
        row, name = several["row"][0].as_py(), several["field"][0].as_py()
        values = [fields.value(it) for it in labels["tags"][row].as_py() if fields.of(it) == name]
        n_others = pc.count_distinct(several["row"]).as_py() - 1
        raise InputError(
            f"The labels give {labels['image'][row].as_py()!r} several values of {name!r}: "
            f"{first_few(values)}"
            + (f", and several to {n_others:,} more of the images" if n_others else "")
            + ". A field has one value an image: keep one, or make them tags."
        )
