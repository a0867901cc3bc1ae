"""Which words a model has."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.opening import lines_of
from cmlmi_spark.models.learning.examples import gather_examples, has_any
from cmlmi_spark.settings import Settings
from cmlmi_spark.words.spelling import tidy_spelling, word_key


def read_vocabulary(path: str) -> list[str]:
    """One word a line."""
    return list(filter(None, map(tidy_spelling, lines_of(path))))


def choose_words(
    labels: pa.Table, listed: Sequence[str], settings: Settings
) -> tuple[list[str], list[str]]:
    """The words with examples, commonest first and then alphabetical; and listed ones with none."""
    counts = pc.value_counts(pc.list_flatten(labels["tags"])).to_pylist()
    words = [it["values"] for it in sorted(counts, key=lambda it: (-it["counts"], it["values"]))]
    if pc.any(has_any(labels["rejected"])).as_py():
        # A copy of an image can reject a word's only example.
        left = gather_examples(labels, words, n_folds=1, seed=0).counts()
        words = [word for word, count in zip(words, left, strict=True) if count]
    if not words:
        raise InputError("Every tag is also rejected: there is nothing to learn from.")
    keep_case = settings.labels.keep_case
    known = {word_key(word, keep_case) for word in words}
    new = {word_key(word, keep_case): word for word in reversed(listed)}
    named = sorted(word for key, word in new.items() if key not in known)
    if named and not can_tag_by_name(settings):
        raise InputError(
            f"{len(named)} words of --vocabulary, such as {named[0]!r}, have no example: "
            "tagging by name alone needs --text-column or --preset best, with --model fused."
        )
    return words[: settings.training.top_words], named


def can_tag_by_name(settings: Settings) -> bool:
    can_read = settings.training.text_columns or "siglip" in settings.features.extractors
    return bool(can_read) and settings.training.model == "fused"
