"""The names that people give to the two sides of a split."""

import pyarrow as pa

from cmlmi_spark.collection.labels.arrays import map_distinct

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
}


def resolve_splits(names: pa.Array) -> pa.Array:
    """`train`, `test`, or null for other names. Validation rows stand in for absent test rows."""
    has_test = any(SPLITS.get(name.lower()) == "test" for name in names.unique().to_pylist())
    sides = {"train": "train", "test": "test", "val": "train" if has_test else "test"}
    return map_distinct(names, lambda name: sides.get(SPLITS.get(name.lower(), "")), pa.string())
