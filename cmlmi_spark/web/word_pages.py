"""The pages about words: their list, their tree, one word, and the queues of questions."""

from functools import lru_cache
from typing import Any

import numpy as np
from flask import Blueprint, abort, redirect, render_template, request, url_for
from werkzeug import Response

from cmlmi_spark.index.query import UnknownWord, quote
from cmlmi_spark.jobs.renaming import last_renaming
from cmlmi_spark.jobs.thesaurus_editing import Tree
from cmlmi_spark.models.taught_models import ENOUGH_ANSWERS
from cmlmi_spark.review.field_questions import field_choices
from cmlmi_spark.review.questions import Reviewer
from cmlmi_spark.review.worth import OBVIOUS
from cmlmi_spark.web.grid import QUESTIONS_A_ROUND, Page, Tile
from cmlmi_spark.web.learner import PREPARING
from cmlmi_spark.web.live_index import in_turn, search_in_turn
from cmlmi_spark.web.parameters import await_learning, current_index, learning_state, whole_number
from cmlmi_spark.web.word_health import NEEDS, Checkup, alerts_of, predictions
from cmlmi_spark.words.spelling import tidy_spelling

WORDS_A_PAGE = 60
FOUND_TO_SHOW, TAGS_TO_CHECK, VALUES_OFFERED = 12, 3, 3

word_pages = Blueprint("words", __name__)
_tree = lru_cache(maxsize=1)(Tree)


@word_pages.get("/words")
def listing() -> str:
    vocabulary, healths = current_index().full_vocabulary, _checkup().of_all()
    if start := request.args.get("start", "").strip():
        wanted = set(vocabulary.complete(start, len(vocabulary.words)))
        healths = [it for it in healths if it.word in wanted]
    page = Page.asked(len(healths), WORDS_A_PAGE)
    unready = learning_state()["failed"].get(PREPARING)
    return render_template(
        "words.html", healths=healths, page=page, start=start, needs=NEEDS, unready=unready
    )


@word_pages.get("/tree")
def tree() -> str:
    branches = _tree(current_index()).branches()
    return render_template("tree.html", branches=branches, page=Page.asked(len(branches)))


@word_pages.get("/word")
def word() -> str:
    word, index = _asked_word(), current_index()
    hits = search_in_turn(index, quote(word), FOUND_TO_SHOW, untagged=True, people=True).hits
    branches = _tree(index).branches(word)
    return render_template(
        "word.html",
        found=[Tile(hit.image, hit.score, word) for hit in hits],
        renamed=last_renaming(index.workspace, index.version, word),
        paths=_tree(index).paths(word),
        synonyms=_tree(index).synonyms(word),
        branches=branches,
        page=Page.asked(len(branches)),
        **_progress_of(word, _checkup().before_last_teaching(word)),
    )


@word_pages.get("/progress")
def progress() -> str:
    """The part of a page that follows a word's learning."""
    word = _spelt(request.args.get("word", ""))
    return render_template("progress.html", **_progress_of(word, whole_number("since", 0, 0)))


@word_pages.get("/cover")
def cover() -> Response:
    hits = search_in_turn(current_index(), quote(_asked_word()), 1, unlearned=True).hits
    if not hits:
        return redirect(url_for("static", filename="blank.svg"))
    return redirect(url_for("pages.thumbnail", name=hits[0].image))


@word_pages.get("/review")
def review() -> str:
    await_learning(request.args.get("word"))
    word, index = _asked_word() if request.args.get("word") else None, current_index()
    reviewer, questions = Reviewer(index), []
    if index.vocabulary.words and (word is None or index.vocabulary.number(word) is not None):
        questions = in_turn(reviewer.questions, word, QUESTIONS_A_ROUND)
    if word:
        card = _progress_of(word, whole_number("since", 0, 0))
        is_sure = all(max(it.probability, 1 - it.probability) >= OBVIOUS for it in questions)
        card["is_spent"] = is_sure and card["health"].grade in ("good", "fair")
    else:
        card = {"word": None, "backlog": questions and in_turn(reviewer.progress)}
    # Questions on one word are quicker to answer together.
    tiles = [Tile(it.image, word=it.word) for it in sorted(questions, key=lambda it: it.word)]
    return render_template("review.html", tiles=tiles, **card)


@word_pages.get("/field")
def field() -> str:
    index = current_index()
    name = request.args.get("name", "")
    fields = index.vocabulary.fields
    if name not in fields.names:
        abort(404, f"There is no field {name!r}.")
    n_open, offered = in_turn(field_choices, index, name, QUESTIONS_A_ROUND)
    words = [it for it in dict.fromkeys(index.full_vocabulary.words) if fields.of(it) == name]
    tiles = [
        Tile(image, word=tags[0].word if tags else words[0], values=tags[:VALUES_OFFERED])
        for image, tags in offered.items()
    ]
    values = sorted(map(fields.value, words))
    return render_template("field.html", field=name, n_open=n_open, tiles=tiles, values=values)


@word_pages.get("/drift")
def drift() -> str:
    """The new images that nobody has checked: those that are unlike the rest, or a word's."""
    index = current_index()
    alerts, word = alerts_of(index), _asked_word() if request.args.get("word") else None
    if word:
        files = index.file_numbers(alerts.queues.get(word, []))
        scores = in_turn(predictions, index, word)[np.array(list(files.values()), int)].tolist()
        ranked = sorted(zip(files, scores, strict=True), key=lambda it: -it[1])
        page = Page.asked(len(ranked))
        tiles = [Tile(name, score, word) for name, score in ranked[page.rows]]
    else:
        page = Page.asked(len(alerts.unlike))
        images = filter(None, map(index.image, alerts.unlike[page.rows]))
        tiles = [Tile(it.image, tags=it.predicted[:TAGS_TO_CHECK]) for it in images]
    return render_template("drift.html", alerts=alerts, word=word, tiles=tiles, page=page)


def _spelt(text: str) -> str:
    vocabulary = current_index().full_vocabulary
    number = vocabulary.find(text)
    return tidy_spelling(text) if number is None else vocabulary.words[number]


def _asked_word() -> str:
    word, vocabulary = _spelt(request.args.get("word", "")), current_index().full_vocabulary
    if vocabulary.number(word) is None:
        if nearest := {it: it for it in vocabulary.nearest(word)}:
            raise UnknownWord(f"There is no word {word!r}. The nearest words", nearest)
        abort(400, f"There is no word {word!r}, nor any other yet.")
    return word


def _checkup() -> Checkup:
    return Checkup(current_index(), learning_state()["failed"])


def _progress_of(word: str, since: int | None) -> dict[str, Any]:
    index, checkup = current_index(), _checkup()
    health, said = checkup.of(word), index.judged(word)
    n_likely = 0
    if health.kind != "unlearned":
        n_likely = search_in_turn(index, quote(word), 0, people=True).likely
    return {
        "word": word,
        "health": health,
        "learning": learning_state(),
        "n_yes": len(said.given),
        "n_no": len(said.rejected),
        "n_likely": n_likely,
        "since": since,
        "enough": ENOUGH_ANSWERS,
        "change": since and in_turn(checkup.change, word, since),
    }
