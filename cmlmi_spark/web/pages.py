"""The gallery's pages, and what they load."""

import math
import threading
from contextlib import suppress
from functools import lru_cache

from flask import Blueprint, Response, abort, render_template, request

from cmlmi_spark.collection.decoding import UnreadableImage
from cmlmi_spark.errors import InputError
from cmlmi_spark.index.query import parse, quote, wanted_words
from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.storage import Folder
from cmlmi_spark.web.asking import Search, asked_image, current_index, whole_number
from cmlmi_spark.web.completion import complete_query
from cmlmi_spark.web.searching import search_in_turn
from cmlmi_spark.web.thumbnails import make_thumbnail

IMAGES_A_PAGE = 48
WORDS_WITH_COVERS = 12
WORDS_AT_HOME = 300
# A box on an image that lacks the word would only mislead.
BOXED_FROM, BOXED_IF_SOUGHT_FROM = 0.5, 0.1
PIXELS = {"small": 400 * 300, "large": 1600 * 1200}

pages = Blueprint("pages", __name__)
# One large TIFF can take a gigabyte to decode.
_decoders = threading.Semaphore(3)


@pages.get("/")
def search() -> str:
    asked, index = Search.asked(), current_index()
    if not asked.q:
        words = index.vocabulary.complete("", WORDS_AT_HOME)
        return render_template("home.html", words=words, covers=_covers(index))
    page = whole_number("page", 1, 1)
    results = asked.run(IMAGES_A_PAGE, (page - 1) * IMAGES_A_PAGE)
    n_pages = max(math.ceil(results.total / IMAGES_A_PAGE), 1)
    if page > n_pages:  # The link is from a version that had more matches.
        page, results = n_pages, asked.run(IMAGES_A_PAGE, (n_pages - 1) * IMAGES_A_PAGE)
    first = (page - 1) * IMAGES_A_PAGE + 1
    return render_template(
        "results.html", asked=asked, results=results, page=page, n_pages=n_pages, first=first
    )


@pages.get("/image")
def image() -> str:
    shown, asked, place = asked_image(), Search.asked(), whole_number("place", 1, 1)
    vocabulary = current_index().vocabulary
    sought, neighbours = set(), {}
    with suppress(InputError):  # With no query, or one from an older model, the image still shows.
        sought = {vocabulary.words[word] for word in wanted_words(parse(asked.q, vocabulary))}
        neighbours = _neighbours(asked, shown, place)
    return render_template(
        "image.html",
        image=shown,
        asked=asked,
        place=place,
        page=math.ceil(place / IMAGES_A_PAGE),
        neighbours=neighbours,
        boxed={
            tag.word
            for tag in shown.predicted
            if tag.probability >= (BOXED_IF_SOUGHT_FROM if tag.word in sought else BOXED_FROM)
        },
    )


@pages.get("/thumbnail")
def thumbnail() -> Response:
    shown, size = asked_image(), request.args.get("size", "small")
    if size not in PIXELS:
        raise InputError(f"size is {size!r}: give small or large.")
    response = Response(mimetype="image/jpeg")
    response.set_etag(etag := f"{shown.content}-{size}")
    if etag in request.if_none_match:
        response.status_code = 304
        return response
    # Only small ones are kept: large ones are seldom seen twice, and would fill the memory.
    make = _thumbnail if size == "small" else _thumbnail.__wrapped__
    try:
        response.data = make(current_index().collection, shown.image, shown.content, PIXELS[size])
    except UnreadableImage as error:
        abort(404, f"{shown.image} has changed since it was indexed ({error}): reindex.")
    return response


@pages.get("/completions")
def completions() -> list[dict[str, str]]:
    queries = complete_query(request.args.get("q", ""), current_index().vocabulary)
    return [{"word": word, "query": query} for word, query in queries.items()]


@lru_cache(maxsize=2048)
def _thumbnail(collection: Folder, name: str, content: str, pixels: int) -> bytes:
    """`content` is there for the cache, which must miss when the image has been edited."""
    with _decoders:
        return make_thumbnail(collection, name, pixels)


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
    names = dict(enumerate((hit.image for hit in asked.run(3, first - 1).hits), first))
    return names if names.get(place) == shown.image else {}
