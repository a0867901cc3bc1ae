"""Overlays: a segment's postings of taught words, which are replaced word by word.

An overlay's footer names the head behind each of its words. A word counts only while that head is
the model's, so teaching a word again adds an overlay and rewrites none.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.index.manifest import SCORES, Segment
from cmlmi_spark.index.row_groups import RowGroups
from cmlmi_spark.index.segments import TAGS, write_postings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.tables import as_indices, as_numpy
from cmlmi_spark.workspace.versions import unique_name

MOST_OVERLAYS = 8
"""One more folds a segment's overlays into one."""


class Overlay(NamedTuple):
    name: str
    postings: RowGroups
    words: list[int]
    outdated: frozenset[int]
    """Its other words, which have another head by now."""


class Overlays:
    """Those of one segment, under a model whose taught words have these `heads`."""

    def __init__(self, folder: Folder, segment: Segment, heads: Mapping[int, str]) -> None:
        self._folder, self._segment, self._heads = folder, segment, heads

    @cached_property
    def in_use(self) -> list[Overlay]:
        """Oldest first. No two have the same word."""
        wanted, overlays = dict(self._heads), []
        for name in reversed(self._segment.overlays):
            postings = RowGroups(self._folder, name)
            held = dict(json.loads(postings.note("heads")))
            if words := [word for word, head in held.items() if wanted.get(word) == head]:
                overlays.append(Overlay(name, postings, words, frozenset(held.keys() - words)))
                for word in words:
                    del wanted[word]
        return overlays[::-1]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(overlay.name for overlay in self.in_use)

    @property
    def lacking(self) -> list[int]:
        return sorted(set(self._heads).difference(*(overlay.words for overlay in self.in_use)))

    def postings(self, word: int) -> RowGroups:
        return next(overlay.postings for overlay in self.in_use if word in overlay.words)

    def of_rows(self, rows: np.ndarray) -> pa.Table:
        """The TAGS of these rows of the segment."""
        tables = [TAGS.empty_table()]
        for overlay in self.in_use:
            words, own = map(as_numpy, overlay.postings.read(["word_number", "row"]).columns)
            wanted = np.flatnonzero(np.isin(own, rows) & np.isin(words, overlay.words))
            tables.append(overlay.postings.take(wanted, TAGS.names).cast(TAGS))
        return pa.concat_tables(tables)

    def laid_over(self, scores: pa.Table, rows: np.ndarray) -> pa.Table:
        """The joint model's SCORES of these rows, with each taught word as its head has it."""
        if not self._heads:
            return scores
        distinct, first, again = np.unique(rows, return_index=True, return_inverse=True)
        scores = scores.select(SCORES.names).cast(SCORES).take(first)
        taught = self.of_rows(distinct)
        words, probabilities, boxes = (pc.list_flatten(it) for it in scores.columns[1:])
        owners = distinct[as_numpy(pc.list_parent_indices(scores["word_numbers"]))]
        joint = pa.table([words, owners.astype(np.int32), probabilities, boxes], TAGS)
        tags = pa.concat_tables(
            [joint.filter(~np.isin(as_numpy(words), list(self._heads))), taught]
        )
        order = [("row", "ascending"), ("probability", "descending"), ("word_number", "ascending")]
        tags = tags.sort_by(order)
        offsets = np.append(np.searchsorted(as_numpy(tags["row"]), distinct), len(tags))
        lists = (
            pa.ListArray.from_arrays(offsets.astype(np.int32), column.combine_chunks())
            for column in tags.drop_columns("row").columns
        )
        return pa.table([scores["content"], *lists], SCORES).take(as_indices(again))


def write_overlay(
    folder: Folder,
    segment: Segment,
    tags: Sequence[pa.Table],
    vocabulary: Vocabulary,
    words: Collection[int],
) -> str:
    """`tags` are all the TAGS that the segment has of `words`."""
    name = f"index/overlays/{unique_name()}.parquet"
    heads = json.dumps([[word, vocabulary.heads[word]] for word in words])
    table = pa.concat_tables([TAGS.empty_table(), *tags]).sort_by("row")
    table = table.replace_schema_metadata({"heads": heads})
    write_postings(folder, name, segment, table, vocabulary.words)
    return name
