"""A thesaurus as its file gives it, checked for cycles and clashes and made into a table."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import pyarrow as pa

from cmlmi_spark.errors import InputError
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.progress import log
from cmlmi_spark.words.spelling import tidy_spelling, word_key

T = TypeVar("T")

MAX_CONCEPTS = 500_000
MAX_LEVELS = 100
MAX_WORD_CHARACTERS = 1000

NAMES = pa.schema(
    [
        # Sorted by this, the `word_key` of the name, so that a look-up needs no dictionary.
        ("key", pa.string()),
        ("name", pa.string()),
        # Row numbers: that of the concept's word, and on that row those of its broader words.
        ("concept", pa.int32()),
        ("broader", pa.list_(pa.int32())),
        ("search_only", pa.bool_()),
        ("uri", pa.string()),
        # Of a word with several meanings, the words directly above any of them.
        ("maybe_broader", pa.list_(pa.int32())),
    ]
)


@dataclass(eq=False)
class Concept:
    word: str | None
    """None for a heading that only groups others."""
    synonyms: list[str] = field(default_factory=list)
    broader: list["Concept"] = field(default_factory=list)
    search_only: list[str] = field(default_factory=list)
    """Names that find it, but never rename a tag: a `plane` is not the German for a tarpaulin."""
    uri: str | None = None


def names_table(concepts: Sequence[Concept], keep_case: bool, source: str) -> pa.Table:
    if len(concepts) > MAX_CONCEPTS:
        raise InputError(
            f"{source} is over the limit of {MAX_CONCEPTS:,} concepts. Load the branches you use."
        )
    key = cache(partial(word_key, keep_case=keep_case))
    places: dict[str, list[Concept]] = defaultdict(list)
    for concept in concepts:
        if concept.word and key(concept.word):
            places[key(concept.word)].append(concept)
    if not places:
        raise InputError(f"{source} holds no words. Check that it is the right file.")
    words = {name: tidy_spelling(str(its[0].word)) for name, its in places.items()}
    word_of = {it: words[name] for name, its in places.items() for it in its}
    broader, maybe = _broader_words(concepts, word_of, source)
    check_levels(broader, source)
    names = _synonyms(word_of, words, keep_case, source) + [(it, it) for it in words.values()]
    search_only = _search_only(word_of, {key(name) for name, _ in names}, keep_case)
    names += search_only.items()
    if len(longest := max((name for name, _ in names), key=len)) > MAX_WORD_CHARACTERS:
        raise InputError(
            f"{source}: {longest[:40]!r}... is over the limit of {MAX_WORD_CHARACTERS:,} "
            "characters for a word. Shorten it."
        )
    rows = sorted((word_key(name) if keep_case else key(name), name, it) for name, it in names)
    row_of = {word: row for row, (_, name, word) in enumerate(rows) if name == word}
    uris = {words[name]: its[0].uri for name, its in places.items() if len(its) == 1}
    columns = [
        [it[0] for it in rows],
        [it[1] for it in rows],
        [row_of[word] for _, _, word in rows],
        [[row_of[it] for it in broader[word]] if name == word else [] for _, name, word in rows],
        [name in search_only for _, name, _ in rows],
        [uris.get(name) for _, name, _ in rows],
        [[row_of[it] for it in maybe.get(name, ())] for _, name, _ in rows],
    ]
    return pa.table(columns, NAMES.with_metadata({"keep_case": str(int(keep_case))}))


def check_levels(broader: dict[str, list[str]], source: str) -> None:
    levels: dict[str, int] = {}
    for word in _broadest_first(broader, {it: it for it in broader}, source):
        levels[word] = 1 + max(map(levels.__getitem__, broader.get(word, ())), default=0)
        if levels[word] > MAX_LEVELS:
            raise InputError(
                f"{source}: {word!r} lies deeper than the limit of {MAX_LEVELS} levels. "
                "Check its broader words."
            )


def _broadest_first(broader: dict[T, list[T]], names: dict[T, str], source: str) -> list[T]:
    try:
        return list(TopologicalSorter(broader).static_order())
    except CycleError as error:
        cycle = [repr(names[it]) for it in reversed(error.args[1]) if it in names]
        shown = cycle if len(cycle) <= 10 else [*cycle[:8], "...", cycle[-1]]
        raise InputError(
            f"{source} has a cycle: {' is under '.join(shown) or 'among unnamed concepts'}. "
            "Remove one of these links."
        ) from error


def _broader_words(
    concepts: Sequence[Concept], word_of: dict[Concept, str], source: str
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """A word with two meanings, as Orange under fruit and under colours, implies what both do.

    Such words come a second time, each with the words above either meaning.
    """
    places: dict[str, list[Concept]] = defaultdict(list)
    for concept, word in word_of.items():
        places[word] += [concept] if concept.broader else []
    homonyms = {word for word, its in places.items() if len(its) > 1}
    nearest: dict[Concept, list[str]] = {}
    for concept in _broadest_first({it: it.broader for it in concepts}, word_of, source):
        found = []
        for above in concept.broader:
            found += [word_of[above]] if above in word_of else []
            if above not in word_of or word_of[above] in homonyms:
                found += nearest[above]
        nearest[concept] = [it for it in dict.fromkeys(found) if it != word_of.get(concept)]
    broader = {word: nearest[its[0]] if its else [] for word, its in places.items()}
    unclear = []
    for word in sorted(homonyms):
        meanings = [[word_of[it] for it in _above(one) if it in word_of] for one in places[word]]
        shared = set.intersection(*map(set, meanings)) - {word}
        broader[word] = [it for it in dict.fromkeys(meanings[0]) if it in shared]
        if any(set(meaning) - shared - {word} for meaning in meanings):
            under = dict.fromkeys(it for one in places[word] for it in nearest[one][:1])
            unclear.append(f"{word} (under {' and '.join(list(under)[:3])})")
    if unclear:
        log.warning(
            "%s: %d of the words clash with others of the same name: %s. Each implies only what "
            "all its places do. Give them distinct names.",
            *(source, len(unclear), first_few(unclear)),
        )
    return broader, {it: [up for one in places[it] for up in nearest[one]] for it in homonyms}


def _above(concept: Concept) -> Iterable[Concept]:
    found, seen = [concept], set()
    for one in found:
        new = [it for it in one.broader if it not in seen]
        found += new
        seen.update(new)
    return found[1:]


def _meanings(names: Iterable[tuple[str, str]], keep_case: bool) -> dict[str, dict[str, str]]:
    """By a name's key, its spelling for each word that it is a name of."""
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for name, word in names:
        if (key := word_key(name, keep_case)) and key != word_key(word, keep_case):
            meanings[key].setdefault(word, tidy_spelling(name))
    return meanings


def _search_only(word_of: dict[Concept, str], taken: set[str], keep_case: bool) -> dict[str, str]:
    """Each with its word. One that could also mean another word is left out."""
    names = ((it, word) for concept, word in word_of.items() for it in concept.search_only)
    return {
        name: word
        for key, spellings in _meanings(names, keep_case).items()
        if key not in taken and len(spellings) == 1
        for word, name in spellings.items()
    }


def _synonyms(
    word_of: dict[Concept, str], words: dict[str, str], keep_case: bool, source: str
) -> list[tuple[str, str]]:
    """Each with its word. One that could mean two words is left out."""
    names = ((it, word) for concept, word in word_of.items() for it in concept.synonyms)
    kept, clashes = [], []
    for key, spellings in _meanings(names, keep_case).items():
        (word, synonym), *others = spellings.items()
        if others or key in words:
            clashes.append(f"{synonym} ({word}, or {others[0][0] if others else words[key]})")
        else:
            kept.append((synonym, word))
    if clashes:
        log.warning(
            "%s: %d of the synonyms clash, since they could mean two words, and are left out: %s.",
            *(source, len(clashes), first_few(clashes)),
        )
    return kept
