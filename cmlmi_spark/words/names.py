"""What a word may be called in a record's text."""

from collections.abc import Mapping, Sequence

from cmlmi_spark.words.fields import Fields
from cmlmi_spark.words.thesaurus import Thesaurus

Names = tuple[tuple[str, ...], ...]
"""For each word, its own name first."""


def word_names(
    thesaurus: Thesaurus, synonyms: Mapping[str, str], fields: Fields, words: Sequence[str]
) -> Names:
    """`synonyms` are a synonyms file's: the word that is kept, by each of its other names."""
    others = thesaurus.synonyms(words)
    for name, kept in synonyms.items():
        others.get(thesaurus.word(kept), []).append(name)
    every = ([word, thesaurus.word(word), *others[thesaurus.word(word)]] for word in words)
    return tuple(tuple(dict.fromkeys(fields.value(it).casefold() for it in own)) for own in every)
