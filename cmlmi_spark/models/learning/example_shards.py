"""Examples divided among tasks by the shards that hold their features."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.text import with_text
from cmlmi_spark.workspace.feature_store import Features, FeatureStore, View


class ShardExamples(NamedTuple):
    shard: str
    rows: np.ndarray
    """Which examples."""
    contents: np.ndarray

    def keeping(self, wanted: np.ndarray) -> "ShardExamples":
        return ShardExamples(self.shard, self.rows[wanted], self.contents[wanted])


class TaskShare(NamedTuple):
    """One task's share."""

    number: int
    pieces: list[ShardExamples]


def locate(store: FeatureStore, contents: np.ndarray) -> list[ShardExamples]:
    wanted = pa.array(contents).cast(pa.string())
    stored = store.contents(wanted)
    places = pc.index_in(wanted, stored["content"].combine_chunks())
    if places.null_count:
        raise InputError(
            f"{places.null_count} labelled images have no stored features for this preset: "
            "run 'cmlmi extract' first."
        )
    shards = stored["shard"].take(places).combine_chunks().dictionary_encode()
    codes = shards.indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    rows = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    names = shards.dictionary.to_pylist()
    return [ShardExamples(name, it, contents[it]) for name, it in zip(names, rows, strict=True)]


def divide(pieces: Sequence[ShardExamples], n_parts: int) -> list[TaskShare]:
    largest_first = sorted((it for it in pieces if len(it.rows)), key=lambda it: -len(it.rows))
    n_parts = min(n_parts, len(largest_first))
    return [TaskShare(number, largest_first[number::n_parts]) for number in range(n_parts)]


def read_part(
    store: FeatureStore,
    part: TaskShare,
    views: Collection[View],
    at_least: int = 1,
    texts: pa.Array | None = None,
) -> Iterator[tuple[np.ndarray, Features]]:
    """Examples and their features, `at_least` at a time while there are that many left."""
    rows, features = [], []
    for piece in part.pieces:
        rows.append(piece.rows)
        features.append(store.read(piece.shard, piece.contents.astype(str).tolist(), views))
        if sum(map(len, rows)) >= at_least or piece is part.pieces[-1]:
            joined = {view: np.concatenate([it[view] for it in features]) for view in views}
            some = np.concatenate(rows)
            yield some, joined if texts is None else with_text(joined, texts.take(some).to_pylist())
            rows, features = [], []


def subset(features: Features, rows: np.ndarray | slice) -> Features:
    return {view: values[rows] for view, values in features.items()}
