"""The model's tags on the images that nobody has labelled, read from the index part by part."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.index.reader import Index
from cmlmi_spark.numerics.arrow_columns import is_among, true_at
from cmlmi_spark.numerics.precision_curve import EDGES, N_BINS, bins_of
from cmlmi_spark.verdicts.standing import Verdicts


class Tags(NamedTuple):
    keys: np.ndarray
    """One number for a word on a content."""
    words: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Tags"]) -> "Tags":
        none = [np.empty(0, it) for it in (np.int64, np.int32, np.float32)]
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Tags":
        return Tags(*(column[rows] for column in self))


@dataclass(frozen=True)
class Backlog:
    """Copies count once, and so do words that were merged."""

    index: Index

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts.of(self.index.workspace, self.index.version, self.index.manifest.model)

    def tags(
        self, also: np.ndarray | None = None, parts: Collection[int] | None = None
    ) -> Iterator[Tags]:
        """Those that nobody has answered, and those with a key in `also`."""
        answered = self._people[1] if also is None else np.setdiff1d(self._people[1], also)
        firsts = self._firsts
        for words, entries, probabilities in self.index.postings(range(len(firsts)), parts):
            kept = np.flatnonzero((probabilities >= EDGES[0]) & self._people[0][entries])
            keys = self._keys(entries[kept], firsts[words[kept]])
            if (firsts != np.arange(len(firsts))).any():
                order = np.argsort(-probabilities[kept], kind="stable")
                likeliest = order[np.unique(keys[order], return_index=True)[1]]
                kept, keys = kept[likeliest], keys[likeliest]
            is_open = ~np.isin(keys, answered)
            yield Tags(keys[is_open], words[kept[is_open]], probabilities[kept[is_open]])

    @property
    def n_answered(self) -> int:
        is_open, keys = self._people
        return int(is_open[np.unique(keys) // len(self._firsts)].sum())

    def keys_on(self, files: np.ndarray, word: int) -> np.ndarray:
        return self._keys(self.index.entries[files], self._firsts[word])

    def entries_of(self, tags: Tags) -> np.ndarray:
        return tags.keys // len(self._firsts)

    def keys_of(self, answers: pa.Table) -> np.ndarray:
        """Of the log's entries, under today's names. Negative for what the index lacks."""
        vocabulary, answers = self.index.vocabulary, self.verdicts.placed(answers)
        files = pc.index_in(answers["content"], self._contents).fill_null(-1).to_numpy()
        # Copies with different records have different tags.
        names = answers["image"].to_pylist()
        own = self.index.file_numbers(names)
        files = np.array(
            [own.get(*it) if it[1] >= 0 else -1 for it in zip(names, files, strict=True)], int
        )
        numbers = (vocabulary.number(vocabulary.spelling(it)) for it in answers["word"].to_pylist())
        words = np.array([-1 if it is None else it for it in numbers], int)
        keys = self._keys(self.index.entries[files], self._firsts[words])
        return np.where((files < 0) | (words < 0), -1, keys)

    def named(self, tags: Tags) -> pa.Table:
        """Each tag's `image`, `content`, `word` and `probability`."""
        entries, files = np.unique(self.index.entries, return_index=True)
        files = files[np.searchsorted(entries, self.entries_of(tags))]
        return pa.table(
            {
                "image": self.index.names(files),
                "content": self._contents.take(files),
                "word": [self.index.vocabulary.words[it] for it in tags.words],
                "probability": [float(f"{it:.6g}") for it in tags.probabilities],
            }
        )

    def _keys(self, entries: np.ndarray, words: np.ndarray | int) -> np.ndarray:
        return entries.astype(np.int64) * len(self._firsts) + words

    @cached_property
    def _firsts(self) -> np.ndarray:
        """For each word, the first of those that have its name."""
        words = self.index.vocabulary.words
        firsts: dict[str, int] = {}
        return np.array([firsts.setdefault(word, number) for number, word in enumerate(words)])

    @cached_property
    def _contents(self) -> pa.ChunkedArray:
        return self.index.files(["content"])["content"]

    @cached_property
    def _people(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each entry is unlabelled, and the keys of the tags that have a verdict."""
        index, rows = self.index, self.verdicts.rows()
        labelled = self.verdicts.photographs.contents_of(rows.filter(true_at(rows["complete"])))
        is_labelled = is_among(self._contents, labelled)
        is_labelled |= is_among(self._contents, self.verdicts.test_contents())
        judged = index.people.of_words(index.vocabulary.words, by_labels=False)
        for said in judged.values():
            is_labelled[np.setdiff1d(said.given, said.confirmed)] = True
        is_open = np.zeros(index.n_entries, bool)
        is_open[index.entries] = True
        is_open[index.entries[is_labelled]] = False
        keys = [np.empty(0, np.int64)]
        for word, first in zip(index.vocabulary.words, self._firsts, strict=True):
            if word in judged:
                said = judged[word]
                keys.append(
                    self._keys(index.entries[np.append(said.confirmed, said.rejected)], first)
                )
        return is_open, np.concatenate(keys)


def count_by_bin(probabilities: np.ndarray) -> np.ndarray:
    return np.bincount(bins_of(probabilities), minlength=N_BINS)
