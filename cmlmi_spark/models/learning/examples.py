"""Labelled images as arrays, in an order that follows from their content alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from cmlmi_spark.images.raw_pairs import shared_groups
from cmlmi_spark.labels.table import unpack_boxes, with_column
from cmlmi_spark.numerics.arrow_columns import unpack, whole
from cmlmi_spark.numerics.seeds import digest, scramble
from cmlmi_spark.words.fields import NO_FIELDS, Fields
from cmlmi_spark.workspace.arrays import Arrays

TAGGED, REJECTED = 1, -1


@dataclass(frozen=True)
class Examples:
    """They are shuffled, so any prefix of them is a fair sample."""

    contents: np.ndarray
    """(n_examples,) digests, as bytes."""
    folds: np.ndarray
    marks: "scipy.sparse.csr_array"
    """(n_examples, n_words) of TAGGED and REJECTED."""
    drawn: np.ndarray
    """(n_boxes, 6): a word, an example and the edges of a box that a person drew, sorted."""
    fields: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """(n_words,): 0 for a plain word, or its field's number. Without fields it may be empty."""
    silent: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), bool))
    """(n_examples, n_fields + 1): where a row has no such word, and so denies none of them."""

    def __len__(self) -> int:
        return len(self.contents)

    def is_silent(self, rows: np.ndarray, words: np.ndarray | int) -> np.ndarray:
        """For pairs of example and word, which are broadcast."""
        if not self.fields.any():
            return np.zeros(np.broadcast(rows, words).shape, bool)
        return self.silent[rows, self.fields[words]]

    def counts(self, without_fold: int | None = None) -> np.ndarray:
        """How many examples have each word."""
        marks = self.marks.tocoo()
        counted = (marks.data == TAGGED) & (self.folds[marks.row] != without_fold)
        return np.bincount(marks.col[counted], minlength=self.marks.shape[1])

    def boxes_of(self, word: int) -> dict[int, np.ndarray]:
        """The boxes that people drew for a word, (n_boxes, 4) for each example that has any."""
        own = self.drawn[slice(*np.searchsorted(self.drawn[:, 0], [word, word + 1]))]
        examples, starts = np.unique(own[:, 1].astype(int), return_index=True)
        return dict(zip(examples.tolist(), np.split(own[:, 2:], starts[1:]), strict=False))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "contents": self.contents,
            "folds": self.folds,
            "marks": self.marks.data,
            "words": self.marks.indices,
            "starts": self.marks.indptr,
            "shape": np.array(self.marks.shape),
            "drawn": self.drawn,
            "fields": self.fields,
            "silent": self.silent,
        }

    @classmethod
    def load(cls, arrays: Arrays) -> "Examples":
        parts = arrays["marks"], arrays["words"], arrays["starts"]
        marks = scipy.sparse.csr_array(parts, shape=tuple(arrays["shape"]))
        rest = arrays["drawn"], arrays["fields"], arrays["silent"]
        return cls(arrays["contents"], arrays["folds"], marks, *rest)


def complete_rows(labels: pa.Table) -> pa.Table:
    """Those on which a word that is not among the tags counts against the image."""
    return labels.filter(pc.and_(labels["complete"], has_any(labels["tags"])))


def has_any(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.greater(pc.list_value_length(lists), 0)


def gather_examples(
    labels: pa.Table, words: Sequence[str], n_folds: int, seed: int, fields: Fields = NO_FIELDS
) -> Examples:
    """Copies become one example. The folds are random, but keep each group whole."""
    contents = pc.unique(labels["content"])
    names, keys = np.array(contents.to_pylist(), "S"), _digests(contents.to_pylist())
    order = np.lexsort((names, scramble(keys ^ np.uint64(seed))))
    contents = contents.take(order)
    rows = pc.index_in(labels["content"], contents).to_numpy()
    shape = len(contents), len(words)
    tagged = incidence(labels["tags"], rows, words, shape)
    rejected = incidence(labels["rejected"], rows, words, shape)
    marks = ((tagged > rejected).astype(np.int8) - rejected.astype(np.int8)).tocsr()
    marks.sort_indices()
    folds = deal(group_keys(labels, contents), n_folds, seed)
    drawn = drawn_boxes(labels, rows, words)
    silent = silences(labels, rows, len(contents), fields)
    return Examples(names[order], folds, marks, drawn, fields.numbers(words), silent)


def silences(labels: pa.Table, rows: np.ndarray, n_examples: int, fields: Fields) -> np.ndarray:
    """As `Examples.silent`. rows: the example that each label row is about."""
    silent = np.full((n_examples, len(fields.names) + 1), bool(fields))
    if fields:
        owners, tags = unpack(labels["tags"])
        encoded = tags.dictionary_encode()
        numbers = fields.numbers(encoded.dictionary.to_pylist())[encoded.indices]
        silent[rows[owners], numbers] = False
    return silent


def texts_of(labels: pa.Table) -> pa.Array:
    if "text" not in labels.column_names:
        return pa.repeat("", len(labels))
    return whole(labels["text"]).fill_null("")


def text_arrays(labels: pa.Table, contents: np.ndarray) -> dict[str, np.ndarray]:
    """Each example's text, end to end. Of copies with different records, one speaks for all."""
    rows = pa.table({"content": labels["content"], "text": texts_of(labels)})
    one_each = rows.group_by("content").aggregate([("text", "max")])
    places = pc.index_in(pa.array(contents).cast(pa.string()), whole(one_each["content"]))
    texts = whole(one_each["text_max"].cast(pa.large_string())).take(places)
    starts = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1)
    return {"text_starts": starts, "texts": np.frombuffer(texts.buffers()[2], np.uint8, starts[-1])}


def group_keys(labels: pa.Table, contents: pa.Array) -> np.ndarray:
    """A number for each content, which is equal within a `group` and for a raw file's twins."""
    labels = with_column(labels, "group", shared_groups(labels))
    images = labels.group_by("content").aggregate([("group", "min")])
    groups = images["group_min"].take(pc.index_in(contents, images["content"].combine_chunks()))
    if len(pc.unique(names := pc.coalesce(groups, contents))) == 1:
        names = contents  # One group cannot be held out from itself.
    return _digests(names.to_pylist())


def deal(groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Each example's fold, when whole groups are shuffled and dealt out."""
    keys = scramble(groups.astype(np.uint64) ^ np.uint64(seed + 1))
    return (np.unique(keys, return_inverse=True)[1] % n_folds).astype(np.int8)


def drawn_boxes(labels: pa.Table, rows: np.ndarray, words: Sequence[str]) -> np.ndarray:
    if "boxes" not in labels.column_names:
        return np.zeros((0, 6))
    owners, names, edges = unpack_boxes(labels["boxes"])
    numbers = pc.index_in(names, pa.array(words, pa.string())).fill_null(-1).to_numpy()
    boxes = np.column_stack([numbers, rows[owners], edges])
    return np.unique(boxes[numbers >= 0].astype(np.float64), axis=0)


def _digests(names: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(digest, names), np.uint64, len(names))


def incidence(
    lists: pa.ChunkedArray, rows: np.ndarray, words: Sequence[str], shape: tuple[int, int]
) -> "scipy.sparse.csr_array":
    lists = lists.combine_chunks()
    columns = pc.index_in(lists.flatten(), pa.array(words, pa.string())).fill_null(-1).to_numpy()
    known = columns >= 0
    places = rows[pc.list_parent_indices(lists).to_numpy()[known]], columns[known]
    return scipy.sparse.csr_array((np.ones(known.sum(), bool), places), shape=shape)
