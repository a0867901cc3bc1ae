"""The pictures of a grid, each with what people have said of its word, and a grid's pages."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from flask import request, url_for

from cmlmi_spark.index.reader import PredictedTag
from cmlmi_spark.web.parameters import current_index, whole_number

IMAGES_A_PAGE, QUESTIONS_A_ROUND = 48, 12


class Tile(NamedTuple):
    image: str
    score: float | None = None
    word: str | None = None
    """The one that its buttons answer for."""
    answer: str | None = None
    is_given: bool = False
    """Whether a person gave it a word that was searched for."""
    predicted: float = 0
    """Its score by the model alone."""
    tags: Sequence[PredictedTag] = ()
    """To ask about, in place of one word."""
    values: Sequence[PredictedTag] = ()
    """Of one field, to choose among."""


def with_answers(tiles: Iterable[Tile]) -> list[Tile]:
    index = current_index()
    tiles, judged = list(tiles), cache(index.people.of_word)
    files = index.file_numbers([tile.image for tile in tiles if tile.word is not None])

    def answer(tile: Tile) -> str | None:
        if tile.word is None:
            return None
        file, said = files.get(tile.image), judged(tile.word)
        return "yes" if file in said.given else "no" if file in said.rejected else None

    return [tile._replace(answer=answer(tile)) for tile in tiles]


@dataclass(frozen=True)
class Page:
    number: int
    count: int
    size: int

    @classmethod
    def asked(cls, total: int, size: int | None = None) -> "Page":
        """Or else the last, since a link may be from a version that had more."""
        size = size or IMAGES_A_PAGE
        count = max(math.ceil(total / size), 1)
        return cls(min(whole_number("page", 1, 1), count), count, size)

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, self.number * self.size)

    def link(self, step: int) -> str:
        known = ("q", "min_probability", "untagged", "like", "picture", "text", "word", "start")
        kept = {name: list(filter(None, request.args.getlist(name))) for name in known}
        return url_for(str(request.endpoint), page=self.number + step, **kept)  # type: ignore[arg-type]
