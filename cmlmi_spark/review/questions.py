"""The questions that are best worth answering: on one word, or across the backlog."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.query import UnknownWord
from cmlmi_spark.index.reader import Index
from cmlmi_spark.numerics.arrow_columns import is_among, true_at
from cmlmi_spark.review.backlog import Tags
from cmlmi_spark.review.skips import skipped
from cmlmi_spark.review.word_quality import qualities_of
from cmlmi_spark.review.worth import Progress, Worth
from cmlmi_spark.verdicts.log import YES, says
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.vocabulary import NO_WORDS

MOST_QUESTIONS = 1000
QUESTIONS_A_WORD, MOST_WORDS = 4, 12
CANDIDATES_A_QUESTION, FEWEST_CANDIDATES = 10, 300
MOST_ANSWERED_COMPARED = 10_000
NO_FILES = np.empty(0, np.int64)

NEAR_COPY = 0.92
"""The cosine of two sketches."""
SPREAD = 1.0
"""A picture just like a chosen one falls back by this many times the number of questions."""


class Question(NamedTuple):
    image: str
    word: str
    probability: float


def choose_questions(sketches: np.ndarray, answered: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the candidates, which come best first.

    Each one chosen pushes back those that look like it, and rules out its near copies.
    sketches: (n_candidates, n_bytes) and answered: (n_answered, n_bytes), with rows of unit length.
    """
    is_open = (sketches @ answered.T).max(axis=1, initial=0) < NEAR_COPY
    likeness = np.zeros(len(sketches))
    chosen: list[int] = []
    while len(chosen) < count and is_open.any():
        places = np.arange(len(sketches)) + SPREAD * count * likeness
        chosen.append(best := int(np.argmin(np.where(is_open, places, np.inf))))
        likeness = np.maximum(likeness, sketches @ sketches[best])
        is_open &= likeness < NEAR_COPY
        is_open[best] = False
    return np.array(chosen, int)


def review(index: Index, word: str | None = None, limit: int = 20) -> list[Question]:
    return Reviewer(index).questions(word, limit)


@dataclass(frozen=True)
class Reviewer:
    index: Index

    def questions(self, word: str | None, limit: int) -> list[Question]:
        if not 1 <= limit <= MOST_QUESTIONS:
            raise InputError(f"Ask for 1 to {MOST_QUESTIONS:,} questions, not {limit}.")
        vocabulary = self.index.vocabulary
        if not vocabulary.words:
            raise InputError(NO_WORDS)
        if word is None:
            questions = self._across_backlog(limit)
            return questions + self._beyond_backlog(questions, limit - len(questions))
        if (number := vocabulary.find(word)) is None:
            raise UnknownWord(
                f"The model has not learned {word!r}, which 'cmlmi teach' can add. "
                "The nearest words",
                {it: it for it in vocabulary.nearest(word)},
            )
        return _Asker(self._worth, [number]).ask(number, limit, self._skipped.get(number, NO_FILES))

    def progress(self) -> Progress:
        return self._worth.progress(self._left_out)

    def _across_backlog(self, limit: int) -> list[Question]:
        index, worth = self.index, self._worth
        tags = worth.candidates(self._left_out, _n_candidates(limit))
        # Each word offers more than its share, since near copies leave some words short.
        words, counts = np.unique(tags.words[: 2 * limit], return_counts=True)
        names = [index.vocabulary.words[it] for it in words]
        said = index.people.of_words(names, by_labels=False)
        offered = []
        for word, name, count in zip(words, names, counts, strict=True):
            own, judged = tags.take(tags.words == word), said.get(name)
            answered = np.append(judged.confirmed, judged.rejected) if judged else NO_FILES
            sketches = _sketches(index, worth.backlog.entries_of(own))
            known = _sketches(index, index.entries[answered[-MOST_ANSWERED_COMPARED:]])
            offered.append(own.take(choose_questions(sketches, known, count)))
        rows = worth.backlog.named(worth.best(Tags.joined(offered), limit))
        return [Question(**it) for it in rows.select(Question._fields).to_pylist()]

    def _beyond_backlog(self, asked: list[Question], limit: int) -> list[Question]:
        """When its tags run out, a few each on the words with most to learn."""
        vocabulary, lists = self.index.vocabulary, list[list[Question]]()
        order = np.lexsort((np.array(vocabulary.answers), -self._worth.lessons)).tolist()
        words = [it for it in order if vocabulary.number(vocabulary.words[it]) == it]
        words = words[: min(-(-limit // QUESTIONS_A_WORD), MOST_WORDS)]
        asker = _Asker(self._worth, words)
        for place, word in enumerate(words):
            had = self._files(it.image for it in asked if it.word == vocabulary.words[word])
            share = -(-(limit - sum(map(len, lists))) // (len(words) - place))
            lists.append(asker.ask(word, share, np.append(had, self._skipped.get(word, NO_FILES))))
        return [it for it in chain(*zip_longest(*lists)) if it]

    def _files(self, names: Iterable[str]) -> np.ndarray:
        return np.array(list(self.index.file_numbers(list(names)).values()), int)

    @cached_property
    def _worth(self) -> Worth:
        return Worth(self.index)

    @cached_property
    def _skipped(self) -> dict[int, np.ndarray]:
        """Files, by their words' numbers."""
        names, number = skipped(self.index, with_drawn=True), self.index.vocabulary.number
        files = self.index.file_numbers(list(set().union(*names.values())))
        return {
            found: np.array([files[it] for it in own if it in files], int)
            for word, own in names.items()
            if (found := number(word)) is not None
        }

    @cached_property
    def _left_out(self) -> np.ndarray:
        """The keys of the tags that were skipped, or that answers on other words decide."""
        index, files = self.index, list(self._skipped.items())
        if thesaurus := index.thesaurus:
            said = index.people.of_words(index.people.words(), by_labels=False).items()
            implied = {up for word, it in said if len(it.confirmed) for up in thesaurus.above(word)}
            refused = {word for word, it in said if len(it.rejected)}
            for number, word in enumerate(index.vocabulary.words):
                if word in implied or refused.intersection(thesaurus.above(word)):
                    files.append((number, np.concatenate(index.judged(word))))
        keys = (self._worth.backlog.keys_on(own, word) for word, own in files)
        return np.concatenate([NO_FILES, *keys])


def _n_candidates(count: int) -> int:
    return max(CANDIDATES_A_QUESTION * count, FEWEST_CANDIDATES)


def _sketches(index: Index, entries: np.ndarray) -> np.ndarray:
    if index.has_sketches:
        return index.sketches.take(entries)
    return np.zeros((len(entries), 1), np.float32)


class _Asker:
    """Of one word: the least sure images if it works, or else the likeliest."""

    def __init__(self, worth: Worth, words: Sequence[int]) -> None:
        self.index, self._worth, self._words = worth.index, worth, words

    def ask(self, word: int, count: int, left_out: np.ndarray) -> list[Question]:
        index = self.index
        name, entries = index.vocabulary.words[word], index.entries
        said = self._verdicts.only(self._said, [name])
        answered, examples = self._files_of(said), self._files_of(said.filter(says(said, YES)))
        is_open = self._is_askable.copy()
        is_open[answered] = is_open[left_out] = False
        if index.thesaurus or index.vocabulary.fields.of(name):
            is_open[np.concatenate(index.judged(name))] = False
        # A label row that could have given the word and did not has half answered already.
        is_denied = self._is_labelled if true_at(said["complete"]).any() else np.zeros_like(is_open)

        questions: list[Question] = []
        known = _sketches(index, entries[answered[-MOST_ANSWERED_COMPARED:]])
        for probabilities, merits in self._rankings(word, examples):
            for is_wanted in (~is_denied, is_denied):
                files = np.flatnonzero(is_open & is_wanted & (merits > 0))
                lacking = count - len(questions)
                if len(files) > (size := _n_candidates(lacking)):
                    files = files[np.argpartition(-merits[files], size)[:size]]
                files = files[np.argsort(-merits[files], kind="stable")]
                sketches = _sketches(index, entries[files])
                chosen = choose_questions(sketches, known, lacking)
                files, known = files[chosen], np.concatenate([known, sketches[chosen]])
                is_open[files] = False
                questions += (
                    Question(image, name, float(f"{probability:.6g}"))
                    for image, probability in zip(
                        index.names(files), probabilities[files], strict=True
                    )
                )
                if len(questions) == count:
                    return questions
        return questions

    def _rankings(self, word: int, examples: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each file's probability, and its merit as a question, which is 0 if it is none.

        After the postings, the sketches go on to images that the index left out.
        """
        index = self.index
        held = index.predictions(word)
        yield held, np.minimum(held, 1 - held) if self._worth.works[word] else held
        if word in index.vocabulary.heads and not qualities_of(index)[word].is_trained:
            from cmlmi_spark.models.model import load_model
            from cmlmi_spark.models.scorer import sigmoid

            head = load_model(index.workspace.folder.child(index.manifest.model)).heads[word]
            rough = sigmoid(np.concatenate(list(map(head.scores, index.sketches.parts))))
            rough = rough[index.entries]
            yield np.where(held > 0, held, np.minimum(rough, head.cutoff)), rough
        elif index.has_sketches and len(examples):
            direction = _sketches(index, index.entries[examples[:MOST_ANSWERED_COMPARED]]).mean(0)
            yield held, 2 + index.sketches.cosines(direction)[index.entries]
        else:
            yield held, 1 + np.random.default_rng(word).random(index.size)

    def _files_of(self, entries: pa.Table) -> np.ndarray:
        files, contents = self._judged
        return files[is_among(contents, self._verdicts.photographs.contents_of(entries))]

    @property
    def _verdicts(self) -> Verdicts:
        return self._worth.backlog.verdicts

    @cached_property
    def _said(self) -> pa.Table:
        return self._verdicts.voices([self.index.vocabulary.words[it] for it in self._words])

    @cached_property
    def _files(self) -> pa.Table:
        return self.index.files(["content", "tags"])

    @cached_property
    def _judged(self) -> tuple[np.ndarray, pa.ChunkedArray]:
        """The files with a verdict on any of the words, and their contents."""
        is_judged = pc.is_in(
            self._files["content"], self._verdicts.photographs.contents_of(self._said)
        )
        return np.flatnonzero(true_at(is_judged)), self._files["content"].filter(is_judged)

    @cached_property
    def _is_askable(self) -> np.ndarray:
        """No test image, and only the first of copies, which lie side by side."""
        is_test = is_among(self._files["content"], self._verdicts.test_contents())
        return ~is_test & (np.diff(self.index.entries, prepend=-1) != 0)

    @cached_property
    def _is_labelled(self) -> np.ndarray:
        return true_at(pc.greater(pc.list_value_length(self._files["tags"]), 0))
