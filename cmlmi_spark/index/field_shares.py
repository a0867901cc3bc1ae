"""Keeps a field's corrected values from summing to more than 1, as `Model` does."""

import numpy as np
import pyarrow as pa

from cmlmi_spark.features.regions import box_lists
from cmlmi_spark.numerics.arrow_columns import unpack
from cmlmi_spark.workspace.tables import as_numpy


def within_fields(tags: pa.Table, numbers: np.ndarray) -> pa.Table:
    """tags: TAGS of whole fields, whose values are taught together. numbers: `Fields.numbers`."""
    if not numbers.any() or not len(tags):
        return tags
    words, rows, probabilities = map(as_numpy, tags.columns[:3])
    fields = numbers[words]
    owners = np.unique(rows.astype(np.int64) * (numbers.max() + 1) + fields, return_inverse=True)[1]
    totals = np.maximum(np.bincount(owners, probabilities * (fields > 0)), 1)[owners]
    return with_probabilities(tags, (probabilities / totals).astype(np.float32))


def with_probabilities(tags: pa.Table, probabilities: np.ndarray) -> pa.Table:
    """A box's score is a share of its tag's probability."""
    owners, boxes = unpack(tags["boxes"])
    *edges, scores = (it.to_numpy() for it in boxes.flatten())
    scores = scores * (probabilities / as_numpy(tags["probability"]))[owners]
    lists = box_lists(owners, np.column_stack(edges), scores, len(tags))
    return pa.table([*tags.columns[:2], probabilities, lists], tags.schema)
