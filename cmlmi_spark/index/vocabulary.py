"""A model's words, read without loading the model."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from cmlmi_spark.collection.words import word_key
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import read_table


class Vocabulary:
    """A word's number is its place in `words`."""

    def __init__(
        self,
        words: Sequence[str],
        cutoffs: Sequence[float],
        examples: Sequence[int],
        keep_case: bool,
    ) -> None:
        self.words, self.cutoffs, self.examples = words, cutoffs, examples
        self.keep_case = keep_case

    @classmethod
    def of_model(cls, model: Folder) -> "Vocabulary":
        table = read_table(model, "words.parquet", ["word", "cutoff", "examples"])
        words, cutoffs, examples = (column.to_pylist() for column in table.columns)
        return cls(words, cutoffs, examples, model.read_json("model.json")["keep_case"])

    def number(self, word: str) -> int | None:
        """The word that the model takes for the same one."""
        key = word_key(word, self.keep_case)
        spellings = self._by_key.get(word_key(word), ())
        return next((n for n in spellings if word_key(self.words[n], self.keep_case) == key), None)

    def find(self, text: str) -> int | None:
        """In any letter case. Of words that differ only in case: the exact, else the commonest."""
        if (number := self.number(text)) is not None:
            return number
        spellings = self._by_key.get(word_key(text), ())
        return max(spellings, key=self.examples.__getitem__, default=None)

    def complete(self, start: str, limit: int = 10) -> list[str]:
        """Words that start so, then those with a later part that does; commonest first."""
        key = word_key(start)
        ranked = sorted(
            (not known.startswith(key), -self.examples[number], self.words[number])
            for known, numbers in self._by_key.items()
            if known.startswith(key) or f" {key}" in known
            for number in numbers
        )
        return [word for _, _, word in ranked[:limit]]

    def nearest(self, text: str, limit: int = 3) -> list[str]:
        """Never empty: when nothing is close, the least distant words show what there is."""
        key = word_key(text)
        close = difflib.get_close_matches(key, self._by_key, limit)
        found = [self.words[self._by_key[it][0]] for it in close] + self.complete(text, limit)
        if not found:
            distant = difflib.get_close_matches(key, self._by_key, limit, cutoff=0)
            found = [self.words[self._by_key[it][0]] for it in distant]
        return list(dict.fromkeys(found))[:limit]

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for number, word in enumerate(self.words):
            numbers[word_key(word)].append(number)
        return dict(numbers)
