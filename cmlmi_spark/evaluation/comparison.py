"""Whether a new model may replace the current one: both on the same words, images and checks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.evaluation.measuring import evaluate_as_unseen, evaluate_on_labels
from cmlmi_spark.evaluation.stored import is_learned, measurable, rows_of
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.features.text import TEXT, with_text
from cmlmi_spark.models.learning.examples import gather_examples
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.training import Trained
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.records import Records

MOST_LOST = 1 / 3
# A fall is clear if it is this large, and this many standard errors.
LEAST_FALL, STANDARD_ERRORS = 0.03, 2
LEAST_MISCALIBRATION = 0.1
# Harder folds alone have been seen to halve a model's mAP.
LEAST_UNDER_HARDER_FOLDS = 1 / 4

Evaluation = dict[str, Any]


class Objection(NamedTuple):
    kind: str
    """`vocabulary`, `labels`, `probabilities`, `checks` or `incomparable`."""
    reason: str

    def report(self, is_candidate: bool = True) -> None:
        fate = "stays a candidate, until 'cmlmi promote'" if is_candidate else "is not used"
        log.warning("The new model %s: %s.", fate, self.reason)


def outcome(objection: Objection | None) -> dict[str, Any]:
    """As a run's summary and JSON give it."""
    if objection is None:
        return {"promoted": True}
    return {"promoted": False, "held_back": objection.kind, "reason": objection.reason}


class Side(NamedTuple):
    model: Model
    labels: pa.Table | None
    """The label rows that it was trained with."""
    trained: Trained | None = None
    evaluation: Evaluation | None = None
    """On those rows, if it has just been made."""


class _Pair(NamedTuple):
    before: Evaluation
    after: Evaluation
    handicap: int = 0
    """Above 0 if the new model's folds were the harder, and under 0 if they were the easier."""


@dataclass(frozen=True)
class Comparison:
    runner: Runner
    workspace: Folder
    current: Side
    new: Side
    checks: pa.Table
    """Each one's `image`, `content`, `word` and `answer`. Neither model has learned from them."""
    term: Callable[[str], str]
    """Equal for all the names of a word."""
    records: Records
    """Each model reads its own columns of them."""

    @property
    def change(self) -> float | None:
        """In mAP over the words that both have, if both could be measured alike."""
        is_fair = self._pair and self._words and not self._pair.handicap
        return float(self._gains.mean()) if is_fair else None

    def unless_chosen(self, top_words: int | None) -> Objection | None:
        """Whoever names another kind of model, other features or fewer words gets them."""
        old, new = self.current.model, self.new.model
        n_had = np.count_nonzero(old.examples)
        if n_had - len(self._lost) < (1 - MOST_LOST) * min(n_had, top_words or n_had) - 1e-9:
            lacking = f"{len(self._lost):,} of the current one's {n_had:,} words"
            return Objection("vocabulary", f"it lacks {lacking}, such as {first_few(self._lost)}")
        objection = self.clearly_worse()
        if objection and (old.settings.model, old.features) != (new.settings.model, new.features):
            log.warning("This kind of model is worse than the one before: %s.", objection.reason)
            return None
        return objection

    def clearly_worse(self) -> Objection | None:
        return self._worse_on_labels() or self._worse_on_checks()

    def any_worse(self) -> Objection | None:
        """The strict form: mAP over the current model's words, where a lost one scores 0."""
        if not self._pair or not self._words:
            return Objection("incomparable", "the two have no words and unseen images in common")
        before, after = (np.array([it[word] for word in self._words]) for it in self._averages)
        # Labels that dropped a word cannot measure it, so its last known figure stands in.
        known = self._by_term(self._stored) | self._averages[0]
        losses = [known.get(self.term(word), before.mean()) for word in self._lost]
        old, new = np.append(before, losses).mean(), after.sum() / (len(after) + len(losses))
        over = f"over {len(after) + len(losses):,} words and {self._pair.after['images']:,} images"
        reason = f"its mAP is {new:.4f} {over}, and the current one's {old:.4f}"
        if losses:
            reason += f". It lacks {first_few(self._lost)}, and each such word scores 0"
        if new < old - 1e-6:
            return Objection("labels", reason)
        log.info("The new model is no worse: %s.", reason)
        return self.clearly_worse()

    @cached_property
    def fallen(self) -> set[str]:
        """The terms that are at all worse, on the labels or on the checks."""
        words, rises = self._check_errors
        on_checks = {it for it in set(words) if rises[words == it].sum() > 0}
        return on_checks | {
            it for it, gain in zip(self._words, self._gains, strict=True) if gain < 0
        }

    def _worse_on_labels(self) -> Objection | None:
        """Over the words that differ, so that many untouched ones hide no ruined one."""
        if not self._pair or not (differs := np.abs(self._gains) > 1e-6).any():
            return None
        (before, after, handicap), words = self._pair, np.array(self._words)[differs]
        old, new = (np.mean([it[word] for word in words]) for it in self._averages)
        n_true = self._by_term(after, "true")
        # As in McNemar's test, a word's gain varies as if each example had been won or lost whole.
        gains = self._gains[differs]
        errors = gains @ np.sqrt([n_true[it] for it in words]) / np.sqrt(np.abs(gains).sum())
        is_clear = errors < -STANDARD_ERRORS and old - new > min(LEAST_FALL, old / 10)
        where = f"on the same {after['images']:,} held-out images"
        if is_clear and (handicap <= 0 or new < LEAST_UNDER_HARDER_FOLDS * old):
            fall = f"mAP over {len(words):,} words falls from {old:.3f} to {new:.3f}"
            return Objection("labels", f"{where}, {fall}")
        old, new = (it["calibration_error"] for it in (before, after))
        n_tags = min(sum(it["tags"] for it in each["reliability"][1:]) for each in (before, after))
        if (
            handicap <= 0
            and n_tags
            and new - old > LEAST_MISCALIBRATION + STANDARD_ERRORS * np.sqrt(0.5 / n_tags)
        ):
            rise = f"the calibration error rises from {old:.3f} to {new:.3f}"
            return Objection("probabilities", f"{where}, {rise}")
        return None

    def _worse_on_checks(self) -> Objection | None:
        rises = self._check_errors[1]
        least = max(LEAST_FALL * len(rises), STANDARD_ERRORS * np.linalg.norm(rises))
        if rises.sum() <= least:
            return None
        rise = f"the squared error of its probabilities is {rises.mean():.3f} higher"
        return Objection("checks", f"on {len(rises):,} checked tags, {rise}")

    @cached_property
    def _check_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """For the checks on which the models differ: each one's term, and its error's rise."""
        contents, words, answers = (
            np.array(self.checks[it].to_pylist(), str) for it in ("content", "word", "answer")
        )
        terms, is_right = np.array(list(map(self.term, words.tolist())), str), answers == "yes"
        old, new = (
            self._probabilities(it.model, contents, terms) for it in (self.current, self.new)
        )
        rises = np.square(new - is_right) - np.square(old - is_right)
        differs = np.abs(rises) > 1e-4
        return terms[differs], rises[differs]

    def _probabilities(self, model: Model, contents: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """NaN where the model lacks the word or the image's features."""
        store, found = feature_store(self.workspace, model.features), np.full(len(terms), np.nan)
        numbers = {self.term(word): number for number, word in enumerate(model.words)}
        texts = self._as_read_by(model, self.checks)["text"]
        rows = np.flatnonzero([it in numbers for it in terms])
        rows = rows[store.holds(contents[rows].tolist())] if len(rows) else rows
        for start in range(0, len(rows), model.batch_size):
            batch = rows[start : start + model.batch_size]
            features = store.fetch(contents[batch].tolist(), set(model.views) - {TEXT})
            scores = model.probabilities(with_text(features, texts.take(batch).to_pylist()))
            found[batch] = scores[np.arange(len(batch)), [numbers[it] for it in terms[batch]]]
        return found

    def _as_read_by(self, model: Model, rows: pa.Table) -> pa.Table:
        return self.records.with_texts(rows, model.settings.text_columns)

    def _evaluated(self, model: Model, rows: pa.Table) -> Evaluation | None:
        return evaluate_on_labels(self.runner, self.workspace, model, self._as_read_by(model, rows))

    @cached_property
    def _lost(self) -> list[str]:
        model, kept = self.current.model, {word_key(self.term(it)) for it in self.new.model.words}
        had = (word for word, count in zip(model.words, model.examples, strict=True) if count)
        return [word for word in had if word_key(self.term(word)) not in kept]

    @cached_property
    def _averages(self) -> list[dict[str, float]]:
        """Each term's average precision, before and after."""
        return list(map(self._by_term, self._pair[:2] if self._pair else (None, None)))

    @cached_property
    def _words(self) -> list[str]:
        return sorted(self._averages[0].keys() & self._averages[1].keys())

    @cached_property
    def _gains(self) -> np.ndarray:
        return np.array([self._averages[1][it] - self._averages[0][it] for it in self._words])

    def _by_term(
        self, evaluation: Evaluation | None, name: str = "average_precision"
    ) -> dict[str, float]:
        words = evaluation["per_word"] if evaluation else ()
        return {self.term(it["word"]): it[name] for it in words}

    @cached_property
    def _stored(self) -> Evaluation | None:
        joint = self.current.model.joint
        return joint.folder.read_json("evaluation.json") if joint else None

    @cached_property
    def _pair(self) -> _Pair | None:
        pair = None
        with suppress(InputError):  # Some images have only the other model's features.
            pair = self._on_new_tests()
        # Test rows on which both models fail are the likelier culprit.
        if not pair or (
            self._stored and max(pair.before["map"], pair.after["map"]) < self._stored["map"] / 2
        ):
            with suppress(InputError):
                return self._on_measured_rows() or pair
        return pair

    def _on_new_tests(self) -> _Pair | None:
        """Less the rows that the current model learned from."""
        if self.new.labels is None:
            return None
        rows = tests = rows_of(self.new.labels, "test")
        if self.current.labels is not None:
            rows = rows.filter(pc.invert(is_learned(rows, self.current.labels)))
        is_known = len(rows) == len(tests) and self.new.evaluation
        rows = measurable(rows, self.new.model.settings.evaluation_images)
        if not (before := self._evaluated(self.current.model, rows)):
            return None
        after = self.new.evaluation if is_known else None
        if not after or after["source"] != "test":
            after = self._evaluated(self.new.model, rows)
        return _Pair(before, after) if after else None

    def _on_measured_rows(self) -> _Pair | None:
        """Those of the current model's stored evaluation, where each answers to its own labels."""
        (current, labels, *_), (new, new_labels, trained, _) = self.current, self.new
        if not (self._stored and trained and new.joint) or labels is None or new_labels is None:
            return None
        rows = _relabelled(_measured_rows(current, labels, self._stored["source"]), new_labels)
        rows = self._as_read_by(new, rows)
        after = evaluate_as_unseen(self.runner, self.workspace, new.joint, trained, rows)
        run = trained.folds.choice["run"]
        if self._stored["source"] != "test":
            handicap = run - self._stored.get("folds", {}).get("run", 1)
        else:
            handicap = (run - 1) * pc.any(is_learned(rows, new_labels), min_count=0).as_py()
        return _Pair(self._stored, after, handicap) if after else None


def _measured_rows(model: Model, labels: pa.Table, source: str) -> pa.Table:
    """The rows of the model's stored evaluation."""
    settings = model.settings
    if source == "test":
        return measurable(rows_of(labels, "test"), settings.evaluation_images)
    rows = measurable(rows_of(labels, "train"), len(labels))
    examples = gather_examples(rows, model.words, settings.folds, settings.seed)
    contents = examples.contents[: settings.evaluation_images]
    return rows.take(pc.index_in(pa.array(contents).cast(pa.string()), rows["content"]))


def _relabelled(rows: pa.Table, labels: pa.Table) -> pa.Table:
    """With the tags that `labels` gives them, if any."""
    columns = ["image", "content", "tags"]
    both = pa.concat_tables(it.select(columns) for it in (measurable(labels, len(labels)), rows))
    return both.take(pc.index_in(rows["content"], both["content"]))
