"""A shop's export gives a product several rows, of which only the first has its cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.labels.cells import Cells
from cmlmi_spark.labels.columns import (
    CONFIDENCE,
    TAG_NAMES,
    columns_named,
    is_verdict_name,
    may_be_word,
    name_key,
)
from cmlmi_spark.labels.table import first_given
from cmlmi_spark.numerics.arrow_columns import Bools, Ints, true_at
from cmlmi_spark.settings.sections import LabelSettings

KEYS = ("id", "handle", "urlhandle", "productid")
"""The first of these that a table has is its `id`."""


def with_products(cells: Cells, image: int, own: Sequence[int] = ()) -> Cells:
    """An empty cell takes the value that the other rows of its `id` agree on.

    A row that fills one of the columns `own` speaks for itself, and is left as it is.
    """
    keys = list(map(name_key, cells.names))
    found = (keys.index(it) for it in KEYS if it in keys)
    key = next((it for it in found if it != image and not may_be_word(cells, it)), None)
    if key is None:
        return cells
    if "id" not in keys:
        cells = replace(
            cells, names=[*cells.names, "id"], columns=[*cells.columns, cells.columns[key]]
        )
    ids = cells.columns[key].dictionary_encode()
    owners = ids.indices.to_numpy()
    n_products = len(ids.dictionary)
    # Where each row judges one word, an empty cell is an open question.
    is_judging = any(it == "word" or is_verdict_name(it) or CONFIDENCE.fullmatch(it) for it in keys)
    if is_judging or n_products == len(owners):
        return cells
    has_key, has_image = cells.filled(key), cells.filled(image)
    is_further = np.logical_and.reduce([has_key, *(~cells.filled(it) for it in own)])
    for column, name in enumerate(keys):
        if column != image and name != "rejected":
            values, is_disputed = agreed(cells.columns[column], owners, n_products)
            takes = is_further & ~cells.filled(column) & ~is_disputed[owners]
            shared = values.fill_null("").take(owners)
            cells = cells.with_column(column, pc.if_else(takes, shared, cells.columns[column]))
    is_shown = np.bincount(owners[has_image], minlength=n_products) > 0
    return cells.only(has_image | ~(has_key & is_shown[owners]))  # A variant needs no image.


def word_bearing(cells: Cells, settings: LabelSettings) -> list[int]:
    """The columns by which a row may have words of its own."""
    every = range(len(cells.names))
    tags = columns_named(cells.names, settings.tags_column, TAG_NAMES)
    rejected = [it for it in every if name_key(cells.names[it]) == "rejected"]
    return rejected + (tags or [it for it in every if may_be_word(cells, it)])


def agreed(column: pa.Array, owners: Ints, n_owners: int) -> tuple[pa.Array, Bools]:
    """Each owner's first filled cell or null, and whether another of its rows differs from that."""
    filled = pc.if_else(pc.equal(column, ""), None, column)
    firsts = first_given(filled, owners, n_owners)
    differs = true_at(pc.not_equal(filled, firsts.take(owners)))
    return firsts, np.bincount(owners[differs], minlength=n_owners) > 0
