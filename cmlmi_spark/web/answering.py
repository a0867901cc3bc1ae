"""The routes that take answers and skips, undo answers, and say which stand."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, Any, Literal

from flask import Blueprint, abort, g
from pydantic import Field

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.reader import Index
from cmlmi_spark.jobs.answering import Said, give, said_of, undo
from cmlmi_spark.review.skips import skip
from cmlmi_spark.verdicts.log import NO, REINDEX, TRAIN, WITHDRAWN, YES, person
from cmlmi_spark.verdicts.recording import Answer
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.web.access import require_writer
from cmlmi_spark.web.bodies import MOST_ITEMS, Body, Word, body
from cmlmi_spark.web.learner import SOURCE
from cmlmi_spark.web.parameters import current_index, learner, live_index

MEANINGS = {YES: True, NO: False, WITHDRAWN: None}

answering = Blueprint("answering", __name__, url_prefix="/api")
answering.before_request(require_writer)

Choice = Literal["yes", "no", "withdrawn"]


class Question(Body):
    image: str
    word: Word


class Given(Question):
    answer: Choice
    replaces: Choice | None = None
    """It counts only while this stands, so that a stale page spares what was said since."""
    undoes: Annotated[str, Field(pattern=r"^\d{1,19}$")] | None = None
    """The batch that it takes back. JavaScript's numbers are too short for it."""


class Questions(Body):
    questions: list[Question] = Field(min_length=1, max_length=MOST_ITEMS)


class Answers(Body):
    answers: list[Given] = Field(min_length=1, max_length=MOST_ITEMS)


@answering.post("/answers")
def answers() -> dict[str, Any]:
    """All or none. They are on the disk before this returns."""
    given = body(Answers).answers
    if len({it.undoes is None for it in given}) > 1:
        raise InputError("Send an undo and new answers in two requests.")
    sheet = _Sheet(given)
    reply = sheet.undo(given) if given[0].undoes else sheet.give(given)
    live_index().expire()
    words, vocabulary = reply.pop("words"), sheet.index.vocabulary
    implied = sheet.index.thesaurus.with_broader(words)
    learner().add(it for it in implied if it in words or vocabulary.number(it) in vocabulary.heads)
    new_words = [word for word in words if vocabulary.find(word) is None]
    return {"version": sheet.index.version.number, "new_words": new_words, **reply}


@answering.post("/skips")
def skips() -> dict[str, Any]:
    questions = body(Questions).questions
    skip(live_index().held.workspace.folder, ((it.image, it.word) for it in questions))
    return {"skipped": len(questions)}


@answering.post("/standing")
def standing() -> dict[str, Any]:
    questions = body(Questions).questions
    sheet = _Sheet(questions)
    return {"version": sheet.index.version.number, "standing": sheet.standing(questions)}


class _Sheet:
    """A request's questions in one index. It spells their words as that does."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.index, self._contents = _located({it.image for it in questions})
        index = self.index
        self._verdicts = Verdicts.of(index.workspace, index.version, index.manifest.model)
        for it in questions:
            it.word = index.full_vocabulary.spelling(it.word)

    def standing(self, questions: Sequence[Question]) -> list[dict[str, str]]:
        said = said_of(self._verdicts, list(map(self._answer, questions)))
        return list(map(_entry, questions, map(_choice, said)))

    def give(self, given: list[Given]) -> dict[str, Any]:
        # Copies are one photograph, of which the last answer counts.
        last = {(self._contents[it.image], self._verdicts.term(it.word)): it for it in given}
        due, fills = list(last.values()), all(it.replaces == WITHDRAWN for it in given)
        if any(it.replaces for it in due):
            due = list(compress(due, map(self._is_due, due, self.standing(due))))
        new = [self._answer(it, MEANINGS[it.answer]) for it in due]
        done = give(self._verdicts, new, SOURCE, g.who, only_unjudged=fills)
        kept = list(compress(zip(due, done.before, strict=True), done.recorded))
        is_whole = len(kept) == len(given)
        return {
            "words": list(dict.fromkeys(it.word for it, _ in kept)),
            "recorded": len(kept),
            "standing": [_entry(it, it.answer) for it in given]
            if is_whole
            else self.standing(given),
            "overruled": [
                _entry(it, was.answer) | {"by": author}
                for it, was in kept
                if was and was.answer != it.answer and (author := _other_author(was))
            ],
            "undo": [
                _entry(it, _choice(was)) | {"replaces": it.answer, "undoes": str(done.batch)}
                for it, was in kept
            ],
        }

    def undo(self, given: list[Given]) -> dict[str, Any]:
        undone = []
        for batch in dict.fromkeys(it.undoes for it in given):
            only = [self._answer(it) for it in given if it.undoes == batch]
            undone += undo(self.index.workspace, int(str(batch)), SOURCE, g.who, only)
        return {
            "words": list(dict.fromkeys(it.word for it in given)),
            "recorded": len(undone),
            "standing": self.standing(given),
            "overruled": [],
            "undo": [],
        }

    def _is_due(self, given: Given, stands: dict[str, str]) -> bool:
        """A yes to a narrower word or another value, or a no to a broader word, is one too."""
        if given.replaces == WITHDRAWN and (self.index.thesaurus or self._verdicts.fields):
            index = current_index()
            file, implied = index.file_number(given.image), index.judged(given.word)
            if file in implied.given or file in implied.rejected:
                return False
        return given.replaces in (None, stands["answer"])

    def _answer(self, question: Question, meaning: bool | None = None) -> Answer:
        return Answer(question.image, self._contents[question.image], question.word, meaning)


def _located(names: set[str]) -> tuple[Index, dict[str, str]]:
    """An index, and each name's content in it. An answer waits for a newer one only if it must."""
    for get in (lambda: live_index().held, current_index):
        index = get()
        if len(contents := index.contents(names)) == len(names):
            return index, contents
    abort(404, f"The index has no image named {min(names - contents.keys())!r}.")


def _entry(question: Question, answer: str) -> dict[str, str]:
    return {"image": question.image, "word": question.word, "answer": answer}


def _choice(said: Said | None) -> str:
    return said.answer if said else WITHDRAWN


def _other_author(said: Said) -> str | None:
    if said.source in (TRAIN, REINDEX):
        return "the label file"
    return None if said.who == person(g.who) else said.who or "somebody"
