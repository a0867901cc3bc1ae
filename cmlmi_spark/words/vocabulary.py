"""A model's words, read without loading the model."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.fields import NO_FIELDS, Fields
from cmlmi_spark.words.spelling import tidy_spelling, word_finder, word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.tables import read_table

JOINERS = re.compile(r"(?<=\S)[ _-]+(?=\S)")
MOST_COMPLETED, MOST_MISSPELT = 10, 3
NO_WORDS = (
    "This workspace has no words yet: 'cmlmi teach WORD IMAGE...' adds one, and "
    "'cmlmi search --like IMAGE' finds images without any."
)


def with_words(model: Folder) -> Folder:
    """The model, for a command that has nothing to say without words."""
    if not read_table(model, "words.parquet", ["word"]).num_rows:
        raise InputError(NO_WORDS)
    return model


def parts_of(word: str) -> list[str]:
    """The same for `Red-Bell-Pepper`, `red_bell_pepper` and `red bell pepper`."""
    return JOINERS.split(word_key(word))


@dataclass(frozen=True)
class Vocabulary:
    """A word's number is its place in `words`."""

    words: Sequence[str]
    cutoffs: Sequence[float]
    examples: Sequence[int]
    keep_case: bool
    synonyms: Mapping[str, str] = field(default_factory=dict)
    heads: Mapping[int, str] = field(default_factory=dict)
    """The file of each taught word's head, by the word's number."""
    answers: Sequence[int] = ()
    """How many verdicts each word learned from. Of a trained word, only its tags count."""
    qualities: Sequence[float | None] = ()
    """An estimate of a taught word's average precision."""
    notes: Sequence[str | None] = ()
    thesaurus: Thesaurus = field(default_factory=Thesaurus)
    n_implied: int = 0
    """How many broader words follow the model's own."""
    fields: Fields = NO_FIELDS

    @classmethod
    def of_model(cls, model: Folder) -> "Vocabulary":
        stored, facts = (
            read_table(model, "words.parquet").to_pydict(),
            model.read_json("model.json"),
        )
        words, examples = stored["word"], stored["examples"]
        heads, answers, qualities, notes = (
            stored.get(it, [None] * len(words)) for it in ("head", "answers", "quality", "note")
        )
        return cls(
            words,
            stored["cutoff"],
            examples,
            facts["keep_case"],
            facts.get("synonyms") or {},
            {number: head for number, head in enumerate(heads) if head},
            [count or tags for count, tags in zip(answers, examples, strict=True)],
            qualities,
            notes,
            fields=Fields.named(facts.get("fields")),
        )

    @cached_property
    def field_numbers(self) -> np.ndarray:
        return self.fields.numbers(self.words)

    def under(self, thesaurus: Thesaurus) -> "Vocabulary":
        """By the names that it prefers. Words that were merged have the same."""
        return replace(self, words=list(map(thesaurus.word, self.words)), thesaurus=thesaurus)

    def with_implied(self) -> "Vocabulary":
        """With the words that the model's own imply."""
        more = self.with_unlearned(self.words)
        return replace(more, n_implied=len(more.words) - len(self.words))

    def with_unlearned(self, words: Sequence[str]) -> "Vocabulary":
        """With these words and their broader ones after its own, unless it has them by any name."""
        reached = self.thesaurus.with_broader(map(self.spelling, words))
        new = [it for it in reached if self.number(it) is None]
        return replace(self, words=[*self.words, *new], examples=[*self.examples, *[0] * len(new)])

    def is_learned(self, number: int) -> bool:
        return number < len(self.cutoffs)

    def is_predicted(self, number: int) -> bool:
        """Whether the model has it, or a word below it."""
        return number < len(self.cutoffs) + self.n_implied

    def number(self, word: str) -> int | None:
        """The word that the model takes for the same one."""
        return self._finder(word)

    def spelling(self, word: str) -> str:
        """As the model has it. A word that the model lacks is as the thesaurus has it."""
        if (number := self.number(word := self.fields.spelling(word))) is None:
            number = self._synonym(word)
        return self.thesaurus.word(word) if number is None else self.words[number]

    def find(self, text: str) -> int | None:
        """A word or a synonym of one: as it is written, or else in the commonest letter case."""
        for number in (self.number(text), self._synonym(text)):
            if number is not None:
                return number
        spelling = tidy_spelling(text).casefold()
        return max(
            self._names.get(word_key(text), ()),
            key=lambda n: (self.words[n].casefold() == spelling, self.examples[n]),
            default=None,
        )

    def joined_otherwise(self, text: str) -> list[int]:
        """The words that are this one but for spaces, hyphens and underscores."""
        return self._by_parts.get(" ".join(parts_of(text)), [])

    def complete(self, start: str, limit: int = 10) -> list[str]:
        """Words that start so, then those with a later part or a synonym that does.

        Each of the two lists has the commonest first.
        """
        key, spaced = word_key(start), " ".join(parts_of(start))
        first = self._where(self._by_key, lambda name: name.startswith(key))
        later = self._where(self._by_parts, lambda name: f" {spaced}" in f" {name}")
        ranked = sorted((n not in first, -self.examples[n], self.words[n]) for n in first | later)
        return [word for _, _, word in ranked[:limit]]

    def near(self, text: str) -> list[str]:
        """What `text` may be the start of, then what it may be a misspelling of."""
        found = self.complete(text, MOST_COMPLETED) + self._spelt_like(text, likeness=0.6)
        return list(dict.fromkeys(found))

    def nearest(self, text: str) -> list[str]:
        """Never empty: when nothing is near, the least distant words show what there is."""
        return self.near(text) or list(dict.fromkeys(self._spelt_like(text, likeness=0)))

    def _synonym(self, text: str) -> int | None:
        kept = self.synonyms.get(word_key(text, self.keep_case), text)
        return self.number(self.thesaurus.word(kept))

    def _spelt_like(self, text: str, likeness: float) -> list[str]:
        names = difflib.get_close_matches(word_key(text), self._names, MOST_MISSPELT, likeness)
        return [self.words[self._names[name][0]] for name in names]

    @staticmethod
    def _where(names: dict[str, list[int]], test: Callable[[str], bool]) -> set[int]:
        return {number for name, numbers in names.items() if test(name) for number in numbers}

    @cached_property
    def _finder(self) -> Callable[[str], int | None]:
        return word_finder(self.words, self.keep_case)

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = defaultdict(list)
        for number, word in enumerate(self.words):
            alike = numbers[word_key(word)]
            if all(self.words[it] != word for it in alike):  # Merged words share a name.
                alike.append(number)
        return dict(numbers)

    @cached_property
    def _names(self) -> dict[str, list[int]]:
        """`_by_key`, and the synonyms of the words that were learned."""
        numbers = defaultdict(list)
        names = [(kept, [synonym]) for synonym, kept in self.synonyms.items()]
        for word, synonyms in [*names, *self.thesaurus.synonyms(self.words).items()]:
            if synonyms and (number := self._synonym(word)) is not None:
                for synonym in synonyms:
                    numbers[word_key(synonym)].append(number)
        return {**numbers, **self._by_key}

    @cached_property
    def _by_parts(self) -> dict[str, list[int]]:
        found = defaultdict(set)
        for name, numbers in self._names.items():
            found[JOINERS.sub(" ", name)].update(numbers)
        return {name: sorted(numbers) for name, numbers in found.items()}
