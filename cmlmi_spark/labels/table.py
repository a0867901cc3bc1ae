"""The table that every form of labels becomes: one row for each image, with each word once."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.images.raw_pairs import photographs
from cmlmi_spark.numerics.arrow_columns import (
    Bools,
    Ints,
    first_few,
    is_among,
    map_distinct,
    pack,
    true_at,
    unpack,
    whole,
)
from cmlmi_spark.progress import log
from cmlmi_spark.words.spelling import word_key

WORDS = pa.list_(pa.string())
EDGES = ("left", "top", "right", "bottom")
BOX = pa.struct([("word", pa.string()), *((edge, pa.float32()) for edge in EDGES)])
"""In fractions of the image. Its word is one of the image's tags."""

LABELS = pa.schema(
    [
        ("image", pa.string()),
        ("tags", WORDS),
        ("rejected", WORDS),
        ("split", pa.string()),  # "train" or "test"
        ("complete", pa.bool_()),
        ("group", pa.string()),
        ("id", pa.string()),
        ("boxes", pa.list_(BOX)),
    ]
)

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
}

Replacing = Callable[[str], Sequence[str]]
"""From a word to those that take its place."""


def label_rows(image: pa.Array, **columns: pa.Array) -> pa.Table:
    """Rows that are yet to be merged. The columns that a source lacks are null."""
    columns["image"] = image
    arrays = [columns.get(field.name, pa.nulls(len(image), field.type)) for field in LABELS]
    return pa.table(arrays, schema=LABELS)


def pack_boxes(rows: Ints, words: pa.Array, edges: np.ndarray, n_rows: int) -> pa.Array:
    """edges: (n_boxes, 4)"""
    arrays = [words, *(pa.array(edge, pa.float32()) for edge in edges.T)]
    return pack(rows, pa.StructArray.from_arrays(arrays, fields=list(BOX)), n_rows)


def unpack_boxes(lists: pa.Array | pa.ChunkedArray) -> tuple[Ints, pa.Array, np.ndarray]:
    rows, boxes = unpack(lists)
    edges = np.column_stack([boxes.field(edge).to_numpy() for edge in EDGES])
    return rows, boxes.field("word"), edges


def with_column(labels: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return labels.set_column(labels.schema.get_field_index(name), name, values)


def with_words_replaced(
    labels: pa.Table, of_tag: Replacing, of_rejection: Replacing | None = None
) -> pa.Table:
    """Boxes go with their tags, and so by default do rejections."""
    for name in {"tags", "rejected", "copied"}.intersection(labels.column_names):
        rows, words = unpack(labels[name])
        replacing = of_rejection if of_rejection and name == "rejected" else of_tag
        owners, words = unpack(map_distinct(words, replacing, WORDS))
        labels = with_column(labels, name, pack(rows[owners], words, len(labels)))
    rows, words, edges = unpack_boxes(labels["boxes"])
    owners, words = unpack(map_distinct(words, of_tag, WORDS))
    boxes = pack_boxes(rows[owners], words, edges[owners], len(labels))
    return without_repeats(with_column(labels, "boxes", boxes))


def resolve_splits(names: pa.Array) -> pa.Array:
    """`train`, `test`, or null for other names. Validation rows stand in for absent test rows."""
    meant = map_distinct(names, lambda name: SPLITS.get(word_key(name).rstrip(".")), pa.string())
    has_test = "test" in meant.unique().to_pylist()
    return pc.if_else(pc.equal(meant, "val"), "train" if has_test else "test", meant)


def in_training(images: pa.Array, splits: pa.Array | pa.ChunkedArray | None) -> Bools:
    if splits is None:
        return np.ones(len(images), bool)
    of_test_image = pc.is_in(images, pc.filter(images, true_at(pc.equal(splits, "test"))))
    return true_at(pc.coalesce(pc.equal(splits, "train"), pc.invert(of_test_image)))


def merge_rows(rows: pa.Table) -> pa.Table:
    """In order of first mention. A row with no split follows the image's other rows."""
    rows = _without_leaking_test_rows(rows)
    encoded = whole(rows["image"]).dictionary_encode()
    owners, n_images = encoded.indices.to_numpy(), len(encoded.dictionary)

    def on_any_row(flags: Bools) -> Bools:
        return np.bincount(owners[flags], minlength=n_images) > 0

    merged = {
        "image": encoded.dictionary,
        "split": pc.if_else(on_any_row(true_at(pc.equal(rows["split"], "test"))), "test", "train"),
        "complete": pa.array(on_any_row(true_at(rows["complete"].fill_null(True)))),
    }
    for name in {"tags", "rejected", "boxes", "copied"}.intersection(rows.column_names):
        positions, words = unpack(rows[name])
        merged[name] = pack(owners[positions], words, n_images)
    for name in ("group", "id"):
        merged[name] = first_given(whole(rows[name]), owners, n_images)
    labels = pa.table({name: merged[name] for name in LABELS.names}, schema=LABELS)
    return labels.append_column("copied", merged["copied"]) if "copied" in merged else labels


def without_repeats(labels: pa.Table) -> pa.Table:
    """Each word and each box once on an image, where a rejection overrides a tag and its boxes."""
    (rejected_rows, rejected), (tag_rows, tags) = unpack(labels["rejected"]), unpack(labels["tags"])
    rows, words = np.concatenate([rejected_rows, tag_rows]), pa.concat_arrays([rejected, tags])
    encoded = words.dictionary_encode()
    pairs = rows * len(encoded.dictionary) + encoded.indices.to_numpy()
    firsts = np.sort(np.unique(pairs, return_index=True)[1])
    is_tag = firsts >= len(rejected)
    for name, kept in (("tags", firsts[is_tag]), ("rejected", firsts[~is_tag])):
        lists = pack(rows[kept], words.take(kept), len(labels))
        labels = with_column(labels, name, lists)
    box_rows, box_words, edges = unpack_boxes(labels["boxes"])
    codes = pc.index_in(box_words, encoded.dictionary).to_numpy()
    box_pairs = box_rows * len(encoded.dictionary) + codes
    kept = np.sort(np.unique(np.column_stack([box_pairs, edges]), axis=0, return_index=True)[1])
    kept = kept[np.isin(box_pairs[kept], pairs[: len(rejected)], invert=True)]
    boxes = pack_boxes(box_rows[kept], box_words.take(kept), edges[kept], len(labels))
    return with_column(labels, "boxes", boxes)


def _without_leaking_test_rows(rows: pa.Table) -> pa.Table:
    """A photograph on both sides stays in training, which a test row must not change."""
    is_test = true_at(pc.equal(rows["split"], "test"))
    if not is_test.any():
        return rows
    names = whole(rows["image"])
    keys = photographs(names)
    leaks = is_test & is_among(keys, pc.filter(keys, in_training(names, rows["split"])))
    if not leaks.any():
        return rows
    images = rows["image"].filter(leaks).unique()
    log.warning(
        "%d of the images are on both sides of the split (%s), so their test rows are ignored. "
        "Give each image one split, and a camera-raw file that of its JPEG.",
        *(len(images), first_few(images)),
    )
    return rows.filter(~leaks)


def first_given(values: pa.Array, owners: Ints, n_images: int) -> pa.Array:
    given = np.flatnonzero(true_at(values.is_valid()))
    first = np.full(n_images, len(values))
    np.minimum.at(first, owners[given], given)
    return values.take(pa.array(first, mask=first == len(values)))
