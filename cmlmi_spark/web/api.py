"""The JSON API of openapi.yaml. Its routes and keys are public: add to them, but keep them."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from flask import Blueprint, Response, g, request, send_file
from pydantic import validate_call

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.json_records import as_json
from cmlmi_spark.index.query_repair import words_meant
from cmlmi_spark.labels.columns import name_key
from cmlmi_spark.labels.records import text_given
from cmlmi_spark.models.tagging import TagChoice, tag_choice, tags_as_json
from cmlmi_spark.review.questions import review
from cmlmi_spark.web.access import require_person, sessions
from cmlmi_spark.web.bodies import as_input_error
from cmlmi_spark.web.live_index import in_turn
from cmlmi_spark.web.parameters import (
    Search,
    asked_image,
    await_learning,
    current_index,
    flag,
    uploads,
    whole_number,
)
from cmlmi_spark.web.uploads import LARGEST_UPLOAD, current_model, tag_upload
from cmlmi_spark.words.spelling import typed_word

MOST_RESULTS = 1000
CHOICE: dict[str, Any] = {"top": None, "min_probability": 0, "precision": None, "rank": "likely"}

_tag_choice: Callable[..., TagChoice] = validate_call(tag_choice)  # It reads numbers from texts.
api = Blueprint("api", __name__, url_prefix="/api")


@api.get("/search")
def search() -> dict[str, Any]:
    asked = Search.asked()
    if not asked:
        raise InputError("There is no query: add one, as in /api/search?q=tiger.")
    limit, offset = whole_number("limit", 20, 1, MOST_RESULTS), whole_number("offset", 0, 0)
    found = asked.run(limit, offset, people=flag("people"))
    hits = [hit._asdict() for hit in found.hits]
    return _versioned(total=found.total, likely=found.likely, results=hits, warnings=found.warnings)


@api.post("/pictures")
def upload() -> dict[str, Any]:
    """The body is an image file. Nothing is stored, so this needs no --edit."""
    request.max_content_length = LARGEST_UPLOAD
    return _versioned(picture=uploads().add(current_index(), request.stream))


@api.post("/tag")
def tag() -> dict[str, Any]:
    """The body is an image file, or a form with one. Nothing is stored."""
    request.max_content_length = LARGEST_UPLOAD
    model = current_model(current_index())
    cells = request.args.copy()
    if request.mimetype == "multipart/form-data":
        if len(files := [file for _, file in request.files.items(multi=True)]) != 1:
            raise InputError("The form needs one file, as with curl -F image=@photo.jpg.")
        name, file = files[0].filename or "", files[0].stream
        cells.update(request.form)
    else:
        name, file = "", request.stream
    columns = model.settings.text_columns
    record = {it: cells.poplist(it) for it in list(cells) if name_key(it) in map(name_key, columns)}
    with as_input_error():
        choice = _tag_choice(**{it: cells.pop(it, usual) for it, usual in CHOICE.items()})
    tags = tag_upload(model, name, file, text_given(record, columns), choice)
    return _versioned(image=name, **tags_as_json(tags), ignored=sorted(cells.keys() - {"token"}))


@api.get("/openapi.yaml")
def description() -> Response:
    return send_file("openapi.yaml", "application/yaml")


@api.get("/questions")
def questions() -> dict[str, Any]:
    word, limit = request.args.get("word"), whole_number("limit", 20, 1)
    is_fresh = await_learning(word)
    asked = in_turn(review, current_index(), word or None, limit)
    return _versioned(questions=[it._asdict() for it in asked], learning=not is_fresh)


@api.get("/image")
def image() -> dict[str, Any]:
    index = current_index()
    shown = asked_image()
    record = index.records.of([shown.image]).get(shown.image, {})
    return _versioned(**as_json(index, shown), record=record)


@api.get("/words")
def words() -> dict[str, Any]:
    vocabulary = current_index().searchable
    limit = whole_number("limit", max(len(vocabulary.words), 1), 1)
    return _versioned(words=vocabulary.complete(request.args.get("start", ""), limit))


@api.get("/spelling")
def spelling() -> dict[str, Any]:
    """For a typed word that is new, the lists of words that it may stand for."""
    vocabulary = current_index().full_vocabulary
    word = vocabulary.spelling(typed_word(request.args.get("word", "")))
    offers = words_meant(word, vocabulary) if vocabulary.number(word) is None else []
    new = [it for it in dict.fromkeys(chain([word], *offers)) if vocabulary.number(it) is None]
    return _versioned(word=word, offers=offers, new_words=new)


@api.get("/status")
def status() -> dict[str, Any]:
    index = current_index()
    return _versioned(images=index.size, words=len(index.vocabulary.words))


@api.post("/session")
def sign_in() -> dict[str, Any]:
    """Trades the request's token for a cookie."""
    require_person()
    sessions().begin(g.person)
    return {"who": g.person}


@api.delete("/session")
def sign_out() -> dict[str, Any]:
    sessions().end()
    return {"who": None}


def _versioned(**answer: Any) -> dict[str, Any]:
    return {"version": current_index().version.number, **answer}
