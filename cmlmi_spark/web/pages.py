"""The gallery's pages, and what they load."""

import math
import sys
from contextlib import suppress
from dataclasses import replace
from decimal import ROUND_DOWN, Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from flask import Blueprint, Response, abort, g, render_template, request

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.features.text import text_of
from cmlmi_spark.images.decoding import TooLargeForMemory, UnreadableImage
from cmlmi_spark.index.drift_alerts import Alerts
from cmlmi_spark.index.query import OPERATORS, TOKEN, parse, quote, wanted_words
from cmlmi_spark.index.reader import LIKELY, Group, Index, IndexedImage, PredictedTag, Results
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.web import grid
from cmlmi_spark.web.grid import Page, Tile, with_answers
from cmlmi_spark.web.live_index import in_turn, search_in_turn
from cmlmi_spark.web.parameters import (
    Search,
    asked_image,
    current_index,
    flag,
    live_index,
    uploads,
    whole_number,
)
from cmlmi_spark.web.thumbnails import PIXELS, ChangedImage, ImageFile
from cmlmi_spark.web.word_health import alerts_of
from cmlmi_spark.words.vocabulary import Vocabulary, parts_of
from cmlmi_spark.workspace.records import Record
from cmlmi_spark.workspace.versions import Workspace

N_GROUPS, IMAGES_A_GROUP = 24, 8
WORDS_WITH_COVERS = 12
WORDS_AT_HOME, WORDS_ON_AN_IMAGE = 300, 40
# A box on an image that lacks the word would only mislead.
BOXED_FROM, BOXED_IF_SOUGHT_FROM = LIKELY, 0.1

pages = Blueprint("pages", __name__)

MOST_COMPLETIONS = 8
LONGEST_PHRASE = 6
LEAST_WITH_EVIDENCE = 0.1


@pages.app_template_filter("score")
def as_score(probability: float) -> str:
    """In the filter's unit, and rounded down, so that filtering by a score keeps its image."""
    if 0 < probability < 0.01:
        return "<0.01"
    return str(Decimal(str(probability)).quantize(Decimal("0.01"), ROUND_DOWN))


@pages.app_template_global()
def abilities() -> dict[str, Any]:
    """What the header can offer. A page that has failed may have no index."""
    index = g.get("index") or live_index().held
    return {
        "words": bool(index.full_vocabulary.words),
        "examples": index.has_sketches,
        "sentences": index.has_sketches and _embeds_words(index.workspace, index.manifest.model),
        "tree": bool(index.thesaurus.file),
    }


@pages.app_template_global()
def records_of(tiles: list[Tile]) -> dict[str, Record]:
    return current_index().records.of([it.image for it in tiles])


@pages.app_template_global()
def current_alerts() -> Alerts:
    return alerts_of(current_index())


@pages.get("/")
def search() -> str:
    asked, index = Search.asked(), current_index()
    if not asked:
        if not index.vocabulary.words and index.has_sketches:
            return explore()
        words = index.vocabulary.complete("", WORDS_AT_HOME)
        return render_template("home.html", words=words, covers=_covers(index))
    typed, asked = asked, _without_idle_filters(asked)
    offset = Page.asked(sys.maxsize).rows.start
    results = asked.run(grid.IMAGES_A_PAGE, offset, people=True, grouped=True)
    if (page := Page.asked(results.total)).rows.start < offset:
        results = asked.run(page.size, page.rows.start, people=True, grouped=True)
    return render_template(
        "results.html",
        asked=asked,
        results=results,
        has_idle_filter=typed != asked,
        tiles=_tiles(asked, results),
        word=_only_word(asked),
        page=page,
        likely_from=LIKELY,
    )


@pages.get("/explore")
def explore() -> str:
    groups = [(list(map(Tile, it.images)), it.share) for it in _groups(current_index())]
    return render_template("explore.html", groups=groups)


@pages.get("/image")
def image() -> str:
    shown, asked, place = asked_image(), Search.asked(), whole_number("place", 1, 1)
    sought, neighbours = _sought(asked), {}
    most = sys.maxsize if flag("all") else WORDS_ON_AN_IMAGE
    predicted = [it for n, it in enumerate(shown.predicted) if n < most or it.word in sought]
    with suppress(InputError):  # With no query, or one from an older model, the image still shows.
        neighbours = _neighbours(asked, shown, place)
    record = current_index().records.of([shown.image]).get(shown.image, {})
    return render_template(
        "image.html",
        record=record,
        evidence=_evidence(record, predicted) if record else {},
        image=shown,
        predicted=predicted,
        most=most,
        problem=_problem_of(shown),
        asked=asked,
        word=_only_word(asked),
        place=place,
        page=math.ceil(place / grid.IMAGES_A_PAGE),
        neighbours=neighbours,
        boxed=_boxed(predicted, sought),
        overruled=[
            it for it in shown.tags if current_index().thesaurus.is_among(it, shown.rejected)
        ],
    )


@pages.get("/upload")
def upload() -> Response:
    return Response(uploads().thumbnail(request.args.get("picture", "")), mimetype="image/jpeg")


@pages.get("/thumbnail")
def thumbnail() -> Response:
    index = current_index(is_patient=False)
    shown, size = asked_image(), request.args.get("size", "small")
    if size not in PIXELS:
        raise InputError(f"size is {size!r}: give small or large.")
    file = ImageFile.of(index.collection, shown)
    response = Response(mimetype="image/jpeg")
    response.set_etag(etag := f"{file.content}-{file.size}-{file.changed_ns}-{size}")
    if etag in request.if_none_match:
        response.status_code = 304
        return response
    try:
        response.data = file.thumbnail(size)
    except UnreadableImage as error:
        abort(404, _explained(error))
    return response


@pages.get("/completions")
def completions() -> list[dict[str, str]]:
    queries = complete_query(request.args.get("q", ""), current_index().searchable)
    return [{"word": word, "query": query} for word, query in queries.items()]


def _without_idle_filters(asked: Search) -> Search:
    """A query that is wrong is left for the search to explain."""
    lowest = asked.min_probability if asked.q else None
    return replace(asked, min_probability=lowest, untagged=asked.untagged and bool(_sought(asked)))


def _tiles(asked: Search, results: Results) -> list[Tile]:
    index, word = current_index(), _only_word(asked)
    files = index.file_numbers([hit.image for hit in results.hits])
    given = [index.judged(it).given for it in _sought(asked)]
    return with_answers(
        Tile(
            hit.image,
            hit.score,
            word,
            is_given=any(files[hit.image] in it for it in given),
            predicted=predicted,
        )
        for hit, predicted in zip_longest(results.hits, results.predicted)
    )


def _boxed(predicted: list[PredictedTag], sought: set[str]) -> list[str]:
    """A broader word only repeats the boxes of a word below it."""
    return current_index().thesaurus.narrowest(
        tag.word
        for tag in predicted
        if tag.probability >= (BOXED_IF_SOUGHT_FROM if tag.word in sought else BOXED_FROM)
    )


def _evidence(record: Record, predicted: list[PredictedTag]) -> dict[str, list[str]]:
    """For each tag, the words of the record's text that spoke for it."""
    index = current_index()
    model = _model(index.workspace, index.manifest.model)
    text = text_of(record, model.settings.text_columns)
    plausible = (it.word for it in predicted if text and it.probability >= LEAST_WITH_EVIDENCE)
    numbers = {word: index.vocabulary.number(word) for word in plausible}
    return {word: model.text_evidence(text, it) for word, it in numbers.items() if it is not None}


@lru_cache(maxsize=1)
def _model(workspace: Workspace, name: str) -> Model:
    return load_model(workspace.folder.child(name))


def _sought(asked: Search) -> set[str]:
    vocabulary = current_index().full_vocabulary
    with suppress(InputError):
        query = parse(asked.q, vocabulary, current_index().columns).query
        return {vocabulary.words[word] for word in wanted_words(query)}
    return set()


def _only_word(asked: Search) -> str | None:
    """The word that a yes or a no is about."""
    return sought.pop() if len(sought := _sought(asked)) == 1 else None


@lru_cache(maxsize=1)
def _embeds_words(workspace: Workspace, model: str) -> bool:
    return "siglip" in Scoring(workspace.folder, model).features.extractors


@lru_cache(maxsize=1)
def _groups(index: Index) -> list[Group]:
    return in_turn(
        index.groups, min(N_GROUPS, math.ceil(index.size / IMAGES_A_GROUP)), IMAGES_A_GROUP
    )


def _problem_of(shown: IndexedImage) -> str | None:
    """Why the picture cannot be shown. If it can, it is then ready for the page to load."""
    try:
        ImageFile.of(current_index().collection, shown).thumbnail("large")
    except UnreadableImage as error:
        return _explained(error)
    except (CmlmiError, OSError) as error:
        return f"This file cannot be read just now: {error}"
    return None


def _explained(error: UnreadableImage) -> str:
    if isinstance(error, TooLargeForMemory):
        return f"This file cannot be shown: {error}."
    how = (
        ", and its tags are those of the earlier picture"
        if isinstance(error, ChangedImage)
        else f" ({error})"
    )
    return f"This file has changed since it was indexed{how}. Run cmlmi reindex."


@lru_cache(maxsize=1)
def _covers(index: Index) -> dict[str, str]:
    """A good image for each of the commonest words, and if possible another for each."""
    covers: dict[str, str] = {}
    for word in index.vocabulary.complete("", WORDS_WITH_COVERS):
        if names := [hit.image for hit in search_in_turn(index, quote(word), limit=4).hits]:
            covers[word] = next((it for it in names if it not in covers.values()), names[0])
    return covers


def _neighbours(asked: Search, shown: IndexedImage, place: int) -> dict[int, str]:
    """The matches around this one, by place. None if a newer version has moved it."""
    first = max(place - 1, 1)
    hits = asked.run(3, first - 1, people=True, grouped=True).hits
    names = {number: hit.image for number, hit in enumerate(hits, first)}
    return names if names.get(place) == shown.image else {}


def complete_query(text: str, vocabulary: Vocabulary) -> dict[str, str]:
    """Words that complete a half-typed query, each with the whole query that choosing it gives.

    The longest ending comes first, so that `tall gr` offers "tall grass" before `green`.
    """
    pieces = list(TOKEN.finditer(text))[-LONGEST_PHRASE:]
    queries: dict[str, str] = {}
    for piece in pieces:
        ending = text[piece.start() :]
        start = ending.removeprefix('"').replace('""', '"')
        is_finished = piece is pieces[-1] and piece.end() < len(text)
        if not start.strip() or ending in OPERATORS:
            continue
        for word in vocabulary.complete(start, MOST_COMPLETIONS):
            if len(parts_of(word)) > 1 or not is_finished:
                queries.setdefault(word, text[: piece.start()] + quote(word))
        if queries:
            break
    return queries
