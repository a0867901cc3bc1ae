"""The file that merges words: one set a line, the word to keep first."""

import csv

from cmlmi_spark.collection.labels.opening import as_text, open_source
from cmlmi_spark.collection.words import tidy_spelling, word_key
from cmlmi_spark.errors import InputError


def read_synonyms(source: str, keep_case: bool) -> dict[str, str]:
    """The word to keep, by the key of each word in its set."""
    with open_source(source) as file:
        lines = as_text(file).readlines()
    kept: dict[str, str] = {}
    for number, line in enumerate(lines, start=1):
        delimiter = next((mark for mark in "\t;|" if mark in line.strip()), ",")
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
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
