"""A tag implies its broader words, and a rejection its narrower ones."""

from collections import Counter, defaultdict
from collections.abc import Collection

import pyarrow as pa

from cmlmi_spark.labels.table import (
    LABELS,
    with_words_replaced,
)
from cmlmi_spark.numerics.arrow_columns import unpack
from cmlmi_spark.words.thesaurus import Thesaurus


def implied_labels(labels: pa.Table, thesaurus: Thesaurus, words: Collection[str]) -> pa.Table:
    """LABELS in the thesaurus's words, with all that they imply about `words`."""
    if not thesaurus:
        return labels
    for name in {"rejected", "boxes"}.difference(labels.column_names):
        labels = labels.append_column(name, pa.nulls(len(labels), LABELS.field(name).type))
    labels = with_words_replaced(labels, lambda it: [thesaurus.word(it)])
    wanted, below = set(words), defaultdict(list)
    for word in sorted(wanted.union(unpack(labels["tags"])[1].unique().to_pylist())):
        for above in thesaurus.above(word):
            below[above].append(word)
    # First the rejections, so that a tag which one overrides implies nothing.
    labels = with_words_replaced(labels, lambda it: [it], lambda it: [it, *below[it]])
    return with_words_replaced(
        labels, lambda it: [it, *filter(wanted.__contains__, thesaurus.above(it))], lambda it: [it]
    )


def without_words(labels: pa.Table, words: Collection[str]) -> pa.Table:
    return with_words_replaced(labels, lambda it: [] if it in words else [it])


def worth_learning(used: Collection[str], thesaurus: Thesaurus) -> set[str]:
    """Those that people used, and each word where two of their branches meet.

    Any other broader word has the same images as one below it.
    """
    n_below = Counter(it for word in used for it in (word, *thesaurus.above(word)))
    repeats = {up for it, n in n_below.items() for up in thesaurus.above(it) if n_below[up] == n}
    return {*used, *(n_below.keys() - repeats)}
