"""A field is a set of words of which one holds. Its words are `NAME:VALUE`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from cmlmi_spark.words.spelling import tidy_spelling, word_key

REMEMBERED = 100_000


class Value(NamedTuple):
    """A field's value on one image."""

    value: str | None
    probability: float | None
    accepted: bool
    """Whether a person gave it, or it meets the precision that was asked for."""
    source: Literal["model", "person"]


@dataclass(frozen=True)
class Fields:
    names: tuple[str, ...] = ()

    @classmethod
    def named(cls, names: Iterable[str] | None) -> "Fields":
        """Each once, as it was first spelt."""
        firsts: dict[str, str] = {}
        for name in filter(word_key, names or ()):
            firsts.setdefault(word_key(name), tidy_spelling(name))
        return cls(tuple(firsts.values()))

    def __bool__(self) -> bool:
        return bool(self.names)

    def among(self, words: Iterable[str]) -> "Fields":
        """Those that have a value among the words."""
        used = set(map(self.of, words))
        return Fields(tuple(it for it in self.names if it in used))

    def of(self, word: str) -> str | None:
        """The field that the word is a value of."""
        return _parts(self.names, word)[0]

    def value(self, word: str) -> str:
        """Without its field's name."""
        return _parts(self.names, word)[1]

    def spelling(self, word: str) -> str:
        """`Colour: Red` is `colour:Red`."""
        name, value = _parts(self.names, word)
        return word if name is None else f"{name}:{value}"

    def numbers(self, words: Sequence[str]) -> np.ndarray:
        """(n_words,): 0 for a plain word, and from 1 up for the fields' values."""
        if not self.names:
            return np.zeros(len(words), np.int32)
        places = {name: place for place, name in enumerate((None, *self.names))}
        return np.array([places[self.of(word)] for word in words], np.int32)

    def alongside(self, words: Iterable[str], among: Iterable[str]) -> list[str]:
        """Those of `among` that are values of the same field as one of `words`."""
        names = set(map(self.of, words)) - {None}
        return [it for it in among if self.of(it) in names] if names else []

    def rules_out(self, given: Sequence[str], word: str) -> bool:
        """Whether one of the `given` words is another value of the word's field."""
        return bool(self) and word not in given and bool(self.alongside([word], given))

    def choose(
        self,
        predicted: Iterable[tuple[str, float]],
        bars: Mapping[str, float],
        given: Iterable[str] = (),
    ) -> dict[str, Value]:
        """Each field's value: the `given` one, or else the likeliest. With no bar, none is met."""
        values = dict.fromkeys(self.names, Value(None, None, False, "model"))
        for word, probability in predicted if self else ():
            if (name := self.of(word)) and probability > (values[name].probability or 0):
                is_met = bool(np.float32(probability) >= bars.get(word, np.inf))
                values[name] = Value(self.value(word), probability, is_met, "model")
        for word in given:
            if name := self.of(word):
                values[name] = Value(self.value(word), 1.0, True, "person")
        return values


NO_FIELDS = Fields()


@lru_cache(REMEMBERED)
def _parts(names: tuple[str, ...], word: str) -> tuple[str | None, str]:
    """Its field, if any, and the rest. A field's name may hold a colon too, as `dc:type` does."""
    for name in sorted(names, key=len, reverse=True):
        *start, value = word.split(":", name.count(":") + 1)
        if value.strip() and word_key(":".join(start)) == word_key(name):
            return name, value.strip()
    return None, word


def values_as_json(values: Mapping[str, Value]) -> dict[str, dict[str, object]]:
    """The key `fields`, or none if the workspace has no fields."""
    return {"fields": {name: it._asdict() for name, it in values.items()}} if values else {}
