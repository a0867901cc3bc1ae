"""A text's terms: its words, its pairs of words, and runs of letters, hashed to a fixed width."""

import unicodedata
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import regex
import scipy

N_TERMS = 2**20
MOST_WORDS = 256
GRAMS = 3, 5
# These scripts put no space between words, so each letter counts as one, and pairs do the rest.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(
    rf"[[{_UNSPACED}]&&\p{{L}}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}\xad]--[{_UNSPACED}]]+", regex.V1
)
# Accents, soft hyphens and the vowel points of Hebrew and Arabic, are written or left out at will.
_OPTIONAL_MARKS = regex.compile("[\xad\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def words_of(text: str) -> list[str]:
    """As they are written."""
    return _WORD.findall(text[: 32 * MOST_WORDS])[:MOST_WORDS]


def terms_of(texts: Iterable[str]) -> "scipy.sparse.csr_array":
    """(n_texts, N_TERMS) of ones. Words and pairs take the first half, runs of letters the rest."""
    split = [words_of(_plain(text)) for text in texts]
    words = [word for own in split for word in own]
    owners = np.repeat(np.arange(len(split)), [len(own) for own in split])
    codes = np.array([zlib.crc32(word.encode()) for word in words], np.uint64)
    is_pair = owners[:-1] == owners[1:]
    keys = [_keys(owners, codes), _keys(owners[1:], codes[:-1] * _MIXER + codes[1:])[is_pair]]

    padded = "".join(f" {word} " for word in words).encode("utf-32-le")
    letters = np.frombuffer(padded, np.uint32).astype(np.uint64)
    word_of = np.repeat(np.arange(len(words)), [len(word) + 2 for word in words])
    runs = letters
    for last in range(1, max(GRAMS)):
        runs = runs[:-1] * _MIXER + letters[last:]
        if last + 1 in GRAMS:
            is_inside = word_of[last:] == word_of[: len(runs)]
            keys.append(_keys(owners[word_of[last:]], runs)[is_inside] + N_TERMS // 2)

    rows, terms = np.divmod(np.unique(np.concatenate(keys)), N_TERMS)
    starts = np.searchsorted(rows, np.arange(len(split) + 1))
    parts = np.ones(len(terms), np.float32), terms.astype(np.int32), starts.astype(np.int32)
    return scipy.sparse.csr_array(parts, shape=(len(split), N_TERMS))


def weighed(terms: "scipy.sparse.csr_array", weights: np.ndarray) -> "scipy.sparse.csr_array":
    """Rows of unit length, half of it in words and half in runs of letters. weights: (N_TERMS,)"""
    values = weights[terms.indices].astype(np.float32)
    halves = 2 * row_of_each(terms) + (terms.indices >= N_TERMS // 2)
    values /= np.sqrt(2 * np.bincount(halves, values**2))[halves]
    return scipy.sparse.csr_array((values, terms.indices, terms.indptr), shape=terms.shape)


def name_terms(names: Sequence[str]) -> "scipy.sparse.csr_array":
    """Rows that sum to 1. What many of the names share, such as "History of", weighs little."""
    terms = terms_of(names)
    sharing = np.bincount(terms.indices)[terms.indices]
    weights = np.square(1 + np.log((1 + len(names)) / (1 + sharing)))
    rows = row_of_each(terms)
    terms.data = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
    return terms


def rarities(counts: np.ndarray, n_texts: int) -> np.ndarray:
    """The weights of terms that so many of the texts have."""
    return np.sqrt(1 + np.log((1 + n_texts) / (1 + counts))).astype(np.float16)


def folded(terms: "scipy.sparse.csr_array", width: int) -> np.ndarray:
    """(n_texts, width), with roughly the terms' products: collisions cancel by their signs."""
    signs, columns = np.divmod(terms.indices % (2 * width), width)
    places = row_of_each(terms) * width + columns
    size = terms.shape[0] * width
    return np.bincount(places, terms.data * (1 - 2 * signs), size).astype(float).reshape(-1, width)


def row_of_each(matrix: "scipy.sparse.csr_array") -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _plain(text: str) -> str:
    return _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())


def _keys(owners: np.ndarray, codes: np.ndarray) -> np.ndarray:
    mixed = (codes ^ codes >> np.uint64(29)) * _MIXER >> np.uint64(32)
    return owners * N_TERMS + (mixed % np.uint64(N_TERMS // 2)).astype(np.int64)
