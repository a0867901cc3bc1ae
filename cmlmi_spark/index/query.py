"""Queries: words, filters, AND, OR, NOT and brackets, as probabilities of independent events."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple, NoReturn

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.query_repair import OPERATORS, UnknownPiece
from cmlmi_spark.words.spelling import tidy_spelling
from cmlmi_spark.words.vocabulary import NO_WORDS, Vocabulary, parts_of

QUOTED = '"(?:[^"]|"")*"'
TOKEN = re.compile(rf'(?:{QUOTED}|[^\s()"]+):{QUOTED}|{QUOTED}(?!:)|[()]|(?:{QUOTED}:)?[^\s()]+')
MOST_TOKENS, MOST_CHARACTERS, MOST_REPAIRS = 100, 4000, 4
FOLDER, TAKEN = "folder", "taken"
"""The columns that need no records."""


@dataclass(frozen=True)
class Operation:
    operator: str
    operands: tuple["Query", ...]


class Filter(NamedTuple):
    column: str
    text: str
    is_quoted: bool


Query = int | Filter | Operation
"""A number is a word's."""
Token = int | Filter | str


class Parsed(NamedTuple):
    query: Query
    passed_over: dict[str, str]
    """Phrases that were read as several words, each with the one word that it could also be."""


class UnknownWord(InputError):
    def __init__(
        self, message: str, corrections: dict[str, str], nearest: Sequence[str] = ()
    ) -> None:
        super().__init__(f"{message}: {', '.join(map(repr, corrections or nearest))}.")
        self.corrections = corrections
        """What may have been meant, each with the whole query that choosing it gives."""
        self.nearest = list(nearest or corrections)


def quote(word: str) -> str:
    """The query for exactly this word, whatever it holds."""
    if word.isalnum() and word.upper() not in OPERATORS:
        return word
    return '"' + word.replace('"', '""') + '"'


def parse(text: str, vocabulary: Vocabulary, columns: Sequence[str] = ()) -> Parsed:
    """NOT binds tightest, then AND, then OR. Words side by side mean AND."""
    try:
        reading = _Reading(text, vocabulary, columns)
        tokens = list(reading.tokens())[::-1]
        query = _any_of(tokens)
        if tokens:
            raise InputError("The query has a ')' that closes nothing: remove it.")
        return Parsed(query, reading.passed_over)
    except InputError:
        # Some words, such as "NOT FOR SALE", only look like queries.
        if (number := vocabulary.find(text)) is None:
            raise
        return Parsed(number, {})


def offers(error: UnknownWord, vocabulary: Vocabulary, columns: Sequence[str] = ()) -> list[str]:
    """Its corrections as queries that work. Further unknown words become their nearest."""

    def repaired(text: str, n_repairs: int) -> str | None:
        try:
            parse(text, vocabulary, columns)
        except UnknownWord as further:
            first = next(iter(further.corrections.values()), None)
            return repaired(first, n_repairs + 1) if first and n_repairs < MOST_REPAIRS else None
        except InputError:
            return None
        return text

    queries = (repaired(it, 1) for it in error.corrections.values())
    return list(dict.fromkeys(filter(None, queries)))


def probabilities(
    query: Query, of_word: Callable[[int], np.ndarray], keeps: Callable[[Filter], np.ndarray]
) -> np.ndarray:
    """Each image's, from its probability of a word and whether a filter keeps it: (n_images,)."""
    if isinstance(query, int):
        return of_word(query)
    if isinstance(query, Filter):
        return keeps(query).astype(np.float64)
    result = probabilities(query.operands[0], of_word, keeps)
    if query.operator == "NOT":
        return 1 - result
    for operand in query.operands[1:]:
        other = probabilities(operand, of_word, keeps)
        result = result * other if query.operator == "AND" else result + other * (1 - result)
    return result


def wanted_words(query: Query, is_wanted: bool = True) -> set[int]:
    """The words that count in an image's favour."""
    if not isinstance(query, Operation):
        return {query} if is_wanted and isinstance(query, int) else set()
    is_wanted ^= query.operator == "NOT"
    return {word for operand in query.operands for word in wanted_words(operand, is_wanted)}


class _Reading:
    """Finds the words among a query's pieces. A shell strips quotes, so phrases need none."""

    def __init__(self, text: str, vocabulary: Vocabulary, columns: Sequence[str]) -> None:
        self._text, self._vocabulary, self._columns = text, vocabulary, columns
        self._pieces = list(TOKEN.finditer(text))
        self.passed_over: dict[str, str] = {}
        if len(self._pieces) > MOST_TOKENS or len(text) > MOST_CHARACTERS:
            raise InputError(
                f"The query is too long: keep it to {MOST_TOKENS} words and operators, and "
                f"{MOST_CHARACTERS:,} characters."
            )

    def tokens(self) -> Iterator[Token]:
        """Word numbers, filters, operators and brackets."""
        start = 0
        while start < len(self._pieces):
            found: tuple[int, Token] | None = self._guessed(start) or self._as_written(start)
            if not found and (filtering := self._filter(start)) is not None:
                found = start + 1, filtering
            start, token = found or self._refuse(start)
            yield token

    def _as_written(self, start: int) -> tuple[int, int | str] | None:
        """The longest token that starts at this piece, after the place where it ends."""
        find, is_predicted = self._vocabulary.find, self._vocabulary.is_predicted
        for end in self._ends(start)[:-1]:
            if (number := find(self._word(start, end))) is not None and is_predicted(number):
                return end, number
        piece = self._pieces[start].group()
        if piece in ("(", ")", *OPERATORS):
            return start + 1, piece
        is_operator = piece.upper() in OPERATORS
        for number in (find(self._word(start, start + 1)), find(piece)):
            if number is not None and (is_predicted(number) or not is_operator):
                return start + 1, number
        return (start + 1, piece.upper()) if is_operator else None

    def _guessed(self, start: int) -> tuple[int, int] | None:
        """A word that is joined otherwise, if its pieces make no sense as they are written."""
        for end in self._ends(start):
            phrase = self._word(start, end)
            exact = self._vocabulary.find(phrase)
            numbers = self._vocabulary.joined_otherwise(phrase) if exact is None else [exact]
            if not numbers:
                continue
            words = [self._vocabulary.words[number] for number in numbers]
            if self._reads_as_written(start, end):
                if exact is None:
                    self.passed_over[phrase] = words[0]
                return None
            if len(numbers) > 1:
                corrections = {word: self._with(quote(word), start, end) for word in words}
                raise UnknownWord(f"{phrase!r} could be several words. Write one of", corrections)
            return end, numbers[0]
        return None

    def _filter(self, place: int) -> int | Filter | None:
        """A column's name may hold colons itself, as `dc:title` does."""
        piece = self._pieces[place].group()
        for colon in reversed(list(re.finditer(":", piece))):
            name, typed = _unquoted(piece[: colon.start()]), piece[colon.end() :]
            text = _unquoted(typed)
            alike = [it for it in self._columns if parts_of(it) == parts_of(name)]
            if text != typed and (word := self._vocabulary.find(f"{name}:{text}")) is not None:
                return word
            if alike and tidy_spelling(text) and (text != typed or text[0] != '"'):
                return Filter(name if name in alike else alike[0], text, text != typed)
            if alike:
                raise InputError(f'{piece} lacks its text: write it like {name}:"some words".')
        return None

    def _reads_as_written(self, start: int, end: int) -> bool:
        while start < end and (found := self._as_written(start)):
            start = found[0]
        return start >= end

    def _refuse(self, place: int) -> NoReturn:
        word = self._word(place, place + 1)
        if word == self._pieces[place].group() and word[0] == '"' and not re.match(QUOTED, word):
            raise InputError(
                'The query opens a phrase with " and never closes it: add the other ".'
            )
        unknown = f"The model has not learned {word!r}."
        (name, colon, text) = word.partition(":")
        if colon and self._columns:
            unknown += f" Nor is {name!r} among the columns: {', '.join(self._columns)}."
            for column in get_close_matches(name, self._columns, 1, 0.75):
                meant = f"{'NOT ' * (name[0] == '-')}{quote(column)}:{text}"
                raise UnknownWord(f"{unknown} Try", {meant: self._with(meant, place, place + 1)})
            if not self._vocabulary.near(word):
                raise InputError(unknown)
        if not self._vocabulary.words:
            raise InputError(NO_WORDS)
        if place and isinstance(before := self._filter(place - 1), Filter):
            phrase = f"{quote(before.column)}:{quote(f'{before.text} {word}')}"
            unknown += f" A filter with several words is written {phrase}."
        piece = UnknownPiece([it.group() for it in self._pieces], place, self._vocabulary)
        nearest = self._vocabulary.nearest(word)
        if operators := piece.with_operators():
            query = self._with(operators, place, place + 1)
            parse(query, self._vocabulary, self._columns)  # Its own fault is the one to tell.
            raise UnknownWord(f"{unknown} With AND, OR and NOT, write", {query: query}, nearest)
        spans = piece.meanings()
        corrections = {it: self._with(quote(it), at.start, at.stop) for it, at in spans.items()}
        raise UnknownWord(f"{unknown} The nearest words that it knows", corrections, nearest)

    def _ends(self, start: int) -> range:
        """Where a word that starts at this piece may end, furthest first."""
        pieces = self._pieces
        operators = (n for n in range(start, len(pieces)) if pieces[n].group() in OPERATORS)
        return range(next(operators, len(pieces)), start, -1)

    def _word(self, start: int, end: int) -> str:
        return _unquoted(self._text[self._pieces[start].start() : self._pieces[end - 1].end()])

    def _with(self, text: str, start: int, end: int) -> str:
        before, after = self._pieces[start].start(), self._pieces[end - 1].end()
        return self._text[:before] + text + self._text[after:]


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if re.fullmatch(QUOTED, text) else text


def _any_of(tokens: list[Token]) -> Query:
    """Like the functions below, this takes tokens from the end of the list."""
    operands = [_all_of(tokens)]
    while tokens and tokens[-1] == "OR":
        tokens.pop()
        operands.append(_all_of(tokens))
    return Operation("OR", tuple(operands)) if len(operands) > 1 else operands[0]


def _all_of(tokens: list[Token]) -> Query:
    operands = [_term(tokens)]
    while tokens and tokens[-1] not in ("OR", ")"):
        if tokens[-1] == "AND":
            tokens.pop()
        operands.append(_term(tokens))
    return Operation("AND", tuple(operands)) if len(operands) > 1 else operands[0]


def _term(tokens: list[Token]) -> Query:
    token = tokens.pop() if tokens else None
    if isinstance(token, int | Filter):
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
