"""The table that every form of labels becomes."""

import pyarrow as pa

WORDS = pa.list_(pa.string())

LABELS = pa.schema(
    [
        ("image", pa.string()),
        ("tags", WORDS),
        ("rejected", WORDS),
        ("split", pa.string()),  # "train" or "test"
        ("complete", pa.bool_()),
        ("group", pa.string()),
        ("id", pa.string()),
    ]
)


def label_rows(image: pa.Array, **columns: pa.Array) -> pa.Table:
    """Rows that are yet to be merged. The columns that a source lacks are null."""
    columns["image"] = image
    arrays = [columns.get(field.name, pa.nulls(len(image), field.type)) for field in LABELS]
    return pa.table(arrays, schema=LABELS)
