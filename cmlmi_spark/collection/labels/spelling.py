"""One spelling for each word."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.labels.arrays import map_distinct, pack, true_at, unpack
from cmlmi_spark.collection.labels.schema import LABELS
from cmlmi_spark.collection.labels.synonyms import read_synonyms
from cmlmi_spark.collection.words import tidy_spelling, word_key
from cmlmi_spark.settings.labels import LabelSettings


def respell(labels: pa.Table, settings: LabelSettings) -> pa.Table:
    """Every word as the synonyms file has it, or else in its commonest spelling.

    Test rows decide only the words that training rows lack.
    """
    keep_case = settings.keep_case
    chosen = read_synonyms(settings.synonyms, keep_case) if settings.synonyms else {}
    for split in ("train", "test"):
        for name in ("tags", "rejected"):
            lists = labels[name].filter(pc.equal(labels["split"], split))
            for spelling in _commonest_first(unpack(lists)[1]):
                chosen.setdefault(word_key(spelling, keep_case), spelling)
    for name in ("tags", "rejected"):
        rows, spellings = unpack(labels[name])
        words = map_distinct(spellings, lambda word: chosen[word_key(word, keep_case)], pa.string())
        is_word = true_at(pc.not_equal(words, ""))
        lists = pack(rows[is_word], words.filter(is_word), len(labels))
        labels = labels.set_column(LABELS.get_field_index(name), name, lists)
    return labels


def _commonest_first(spellings: pa.Array) -> list[str]:
    """Ties go to lower case, and never depend on the order of the rows."""
    counts: Counter[str] = Counter()
    for item in spellings.value_counts().to_pylist():
        counts[tidy_spelling(item["values"])] += item["counts"]
    return sorted(counts, key=lambda word: (-counts[word], sum(map(str.isupper, word)), word))
