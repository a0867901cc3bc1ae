"""Queries: words, phrases, AND, OR, NOT and brackets, as probabilities of independent events."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.vocabulary import Vocabulary

TOKEN = re.compile(r'"(?:[^"]|"")*"|[()]|[^\s()]+')
OPERATORS = ("AND", "OR", "NOT")
MOST_TOKENS = 100


@dataclass(frozen=True)
class Operation:
    operator: str
    operands: tuple["Query", ...]


Query = int | Operation
"""A word's number, or an operation on queries."""


class UnknownWord(InputError):
    def __init__(self, word: str, nearest: list[str]) -> None:
        super().__init__(
            f"The model has not learned {word!r}. "
            f"The nearest words that it knows: {', '.join(map(repr, nearest))}."
        )
        self.word, self.nearest = word, nearest


def quote(word: str) -> str:
    """The query for exactly this word, whatever it holds."""
    if word.isalnum() and word.upper() not in OPERATORS:
        return word
    return '"' + word.replace('"', '""') + '"'


def parse(text: str, vocabulary: Vocabulary) -> Query:
    """NOT binds tightest, then AND, then OR. Words side by side mean AND."""
    try:
        tokens = list(_tokens(text, vocabulary))[::-1]
        query = _any_of(tokens)
        if tokens:
            raise InputError("The query has a ')' that closes nothing: remove it.")
        return query
    except InputError:
        # Some words, such as "NOT FOR SALE", only look like queries.
        if (number := vocabulary.find(text)) is None:
            raise
        return number


def probabilities(query: Query, of_word: Callable[[int], np.ndarray]) -> np.ndarray:
    """`of_word` gives each image's probability of one word: (n_images,)."""
    if isinstance(query, int):
        return of_word(query)
    result = probabilities(query.operands[0], of_word)
    if query.operator == "NOT":
        return 1 - result
    for operand in query.operands[1:]:
        other = probabilities(operand, of_word)
        result = result * other if query.operator == "AND" else result + other * (1 - result)
    return result


def wanted_words(query: Query, is_wanted: bool = True) -> set[int]:
    """The words that count in an image's favour."""
    if isinstance(query, int):
        return {query} if is_wanted else set()
    is_wanted ^= query.operator == "NOT"
    return {word for operand in query.operands for word in wanted_words(operand, is_wanted)}


def _tokens(text: str, vocabulary: Vocabulary) -> Iterator[int | str]:
    """Word numbers, operators and brackets."""
    pieces = list(TOKEN.finditer(text))
    if len(pieces) > MOST_TOKENS:
        raise InputError(f"The query is too long: keep it to {MOST_TOKENS} words and operators.")
    while pieces:
        length, token = _known_phrase(text, pieces, vocabulary) or (
            1,
            _single_token(pieces[0].group(), vocabulary),
        )
        del pieces[:length]
        yield token


def _known_phrase(
    text: str, pieces: list[re.Match[str]], vocabulary: Vocabulary
) -> tuple[int, int] | None:
    """The longest run of pieces that is one word, since a shell strips the quotes off a phrase."""
    longest = next((n for n, it in enumerate(pieces) if it.group() in OPERATORS), len(pieces))
    for length in range(longest, 1, -1):
        number = vocabulary.find(text[pieces[0].start() : pieces[length - 1].end()])
        if number is not None:
            return length, number
    return None


def _single_token(piece: str, vocabulary: Vocabulary) -> int | str:
    if piece in ("(", ")", *OPERATORS):
        return piece
    is_quoted = len(piece) > 1 and piece[0] == piece[-1] == '"'
    word = piece[1:-1].replace('""', '"') if is_quoted else piece
    for spelling in (word, piece):
        if (number := vocabulary.find(spelling)) is not None:
            return number
    if piece.upper() in OPERATORS:
        return piece.upper()
    if piece.startswith('"') and not is_quoted:
        raise InputError('The query opens a phrase with " and never closes it: add the other ".')
    raise UnknownWord(word, vocabulary.nearest(word))


def _any_of(tokens: list[int | str]) -> Query:
    """Like the functions below, this takes tokens from the end of the list."""
    operands = [_all_of(tokens)]
    while tokens and tokens[-1] == "OR":
        tokens.pop()
        operands.append(_all_of(tokens))
    return Operation("OR", tuple(operands)) if len(operands) > 1 else operands[0]


def _all_of(tokens: list[int | str]) -> Query:
    operands = [_term(tokens)]
    while tokens and tokens[-1] not in ("OR", ")"):
        if tokens[-1] == "AND":
            tokens.pop()
        operands.append(_term(tokens))
    return Operation("AND", tuple(operands)) if len(operands) > 1 else operands[0]


def _term(tokens: list[int | str]) -> Query:
    token = tokens.pop() if tokens else None
    if isinstance(token, int):
        return token
    if token == "NOT":
        return Operation("NOT", (_term(tokens),))
    if token == "(":
        inside = _any_of(tokens)
        if not tokens:
            raise InputError("The query has a '(' that is never closed: add a ')'.")
        tokens.pop()
        return inside
    place = f"before {token!r}" if token else "at its end"
    raise InputError(f"The query lacks a word {place}: write it like 'sky AND (sea OR lake)'.")
