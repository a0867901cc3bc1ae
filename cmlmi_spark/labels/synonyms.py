"""One spelling for each word: the one that a synonyms file gives, or else the commonest."""

import csv
import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.opening import lines_of
from cmlmi_spark.labels.table import (
    with_words_replaced,
)
from cmlmi_spark.numerics.arrow_columns import first_few, unpack
from cmlmi_spark.progress import log
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.words.spelling import tidy_spelling, word_key
from cmlmi_spark.words.vocabulary import Vocabulary

INNER_MARK = re.compile(r"(?<=\S) ?(,|-)-? ?(?=\w)")


def respell(labels: pa.Table, settings: LabelSettings) -> pa.Table:
    """Every word once, as the synonyms file has it, or else in its commonest spelling.

    Test rows decide only the words that training rows lack.
    """
    keep_case = settings.keep_case
    chosen = read_synonyms(settings.synonyms, keep_case) if settings.synonyms else {}
    twins = {_unpunctuated(key): word for key, word in chosen.items()}
    for split in ("train", "test"):
        for name in ("tags", "rejected"):
            lists = labels[name].filter(pc.equal(labels["split"], split))
            for spelling in _commonest_first(unpack(lists)[1]):
                key = word_key(spelling, keep_case)
                chosen.setdefault(key, twins.setdefault(_unpunctuated(key), spelling))
    kept = {key: [word] for key, word in chosen.items() if word}
    return with_words_replaced(labels, lambda word: kept.get(word_key(word, keep_case), []))


def as_known(labels: pa.Table, vocabulary: Vocabulary) -> pa.Table:
    """A new word that differs from a known one only in its punctuation is that one."""
    keep_case = vocabulary.keep_case
    given = (it for name in ("tags", "rejected") for it in unpack(labels[name])[1].unique())
    new = [it for it in map(str, given) if vocabulary.number(vocabulary.spelling(it)) is None]
    if not new:
        return labels
    known = {_unpunctuated(word_key(it, keep_case)): it for it in reversed(vocabulary.words)}
    twins = {it: twin for it in new if (twin := known.get(_unpunctuated(word_key(it, keep_case))))}
    if not twins:
        return labels
    log.info("Read as known words: %s", first_few([f"{it} -> {to}" for it, to in twins.items()]))
    return with_words_replaced(labels, lambda word: [twins.get(word, word)])


def _unpunctuated(key: str) -> str:
    """Catalogues close a heading with a full stop or not, and space its parts as they like."""
    return INNER_MARK.sub(r"\1", key).rstrip(" .,;:") or key


def _commonest_first(spellings: pa.Array) -> list[str]:
    """Ties go to lower case, and never depend on the order of the rows."""
    counts: Counter[str] = Counter()
    for item in spellings.value_counts().to_pylist():
        counts[tidy_spelling(item["values"])] += item["counts"]
    return sorted(counts, key=lambda word: (-counts[word], sum(map(str.isupper, word)), word))


def read_synonyms(source: str, keep_case: bool) -> dict[str, str]:
    """The word to keep, by the key of each word in its set."""
    kept: dict[str, str] = {}
    for number, line in enumerate(lines_of(source), start=1):
        delimiter = next((mark for mark in "\t;|" if mark in line), ",")
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{source}, line {number}: {error}. Write one set a line.") from error
        words = list(filter(None, map(tidy_spelling, cells)))
        if not words or words[0].startswith("#"):
            continue
        if len(words) == 1:
            raise InputError(
                f"{source}, line {number}: {words[0]!r} has no synonym. Write the word to keep "
                "and then the others, parted by commas; start a comment with #."
            )
        for word in words:
            earlier = kept.setdefault(word_key(word, keep_case), words[0])
            if word_key(earlier, keep_case) != word_key(words[0], keep_case):
                raise InputError(
                    f"{source}, line {number}: {word!r} is merged into both {earlier!r} and "
                    f"{words[0]!r}. Put the whole set on one line, the word to keep first."
                )
    return kept
