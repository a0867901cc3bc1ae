"""Checks: a random sample of the backlog's tags, and the thresholds that its answers give."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.reader import Index
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.models.calibration.thresholds import PRECISIONS
from cmlmi_spark.models.checked_thresholds import learned_digest
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.taught_models import read_model, write_model
from cmlmi_spark.numerics.precision_curve import (
    EDGES,
    N_BINS,
    STEP,
    PrecisionCurve,
    bins_of,
    draw_chances,
    draw_places,
)
from cmlmi_spark.review.backlog import Backlog, Tags, count_by_bin
from cmlmi_spark.verdicts.draws import draw_files, held_out, store_draw
from cmlmi_spark.verdicts.log import YES, says
from cmlmi_spark.words.vocabulary import NO_WORDS
from cmlmi_spark.workspace.tables import read_table
from cmlmi_spark.workspace.versions import Version, Workspace

ENOUGH_CHECKS = 100
"""Fewer can refute the thresholds from held-out labels, but say too little to replace them."""
MOST_WORDS, OTHER_GROUPS = 300, 32


def draw(
    index: Index, precision: float, size: int, random: np.random.Generator | None = None
) -> pa.Table:
    """Up to `size` unanswered tags in random order, as `Backlog.named` gives them.

    The draw is stored, so that its answers count as checks however they come back.
    """
    folder, model, random = (
        index.workspace.folder,
        index.manifest.model,
        np.random.default_rng(random),
    )
    if not index.vocabulary.words:
        raise InputError(NO_WORDS)
    joint = Scoring(folder, model).joint
    if joint != Scoring(folder, str(index.version.model)).joint:
        raise InputError("The index has an earlier model's tags: run 'cmlmi reindex' first.")
    backlog = Backlog(index)
    counts = sum((count_by_bin(it.probabilities) for it in backlog.tags()), np.zeros(N_BINS, int))
    if not counts.any():
        return pa.table({})
    chances = draw_chances(counts, _Sample(backlog).curve.draw_weights(counts, precision), size)
    places, found = draw_places(counts, chances, random), []
    passed = np.cumsum(counts) - counts
    for tags in backlog.tags():
        order, own = np.argsort(tags.probabilities, kind="stable"), count_by_bin(tags.probabilities)
        ranks = np.arange(len(order)) + np.repeat(passed - (np.cumsum(own) - own), own)
        found.append(tags.take(order[np.isin(ranks, places)]))
        passed += own
    order = random.permutation(len(places))
    chosen = Tags.joined(found).take(order)
    rows = backlog.named(chosen)
    stored = rows.append_column("chance", [chances[bins_of(chosen.probabilities)]])
    store_draw(folder, stored, precision=precision, model=model, joint=joint)
    return rows


def latest_draw(index: Index) -> list[dict[str, Any]]:
    """Its rows, in the order to ask them. None of them if it was another training's."""
    folder = index.workspace.folder
    rows = [row for it in draw_files(folder)[-1:] for row in read_table(folder, it).to_pylist()]
    joint = Scoring(folder, index.manifest.model).joint
    return [it for it in rows if it["joint"] == joint]


def apply_checks(
    workspace: Workspace, base: Version, changes: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A version's changes with the thresholds that the checks give, and what its summary gains."""
    version = replace(base, **changes)
    if not (index := version.index):
        return changes, {}
    if (checked := with_checks(Index(workspace, version))) == index["model"]:
        return changes, {}
    model = checked if index["model"] == version.model else version.model
    checks = workspace.folder.read_json(f"{checked}/model.json").get("checks", {})
    checked_changes = changes | {"index": index | {"model": checked}, "model": model}
    return checked_changes, {"checked": checks.get("checked", 0)}


def with_checks(index: Index) -> str:
    """The index's model with the thresholds that its checks give: the same name if it has them."""
    folder, name = index.workspace.folder, index.manifest.model
    if not draw_files(folder):
        return name
    sample, (description, rows) = _Sample(Backlog(index)), read_model(folder, name)
    earlier = description.pop("checks", None)
    if sample.is_replaced or (earlier and earlier["digest"] == sample.digest):
        return name
    if len(sample.found[0]):
        description["checks"] = sample.summary()
    return name if description.get("checks") == earlier else write_model(folder, description, rows)


class _Bars(NamedTuple):
    curve: PrecisionCurve
    firsts: np.ndarray
    """For each of PRECISIONS, the lowest bin that is given."""
    counts: list[np.ndarray]
    """For each of PRECISIONS, the tags in each bin that nothing else holds back."""
    shifts: dict[str, int]


@dataclass(frozen=True)
class _Sample:
    """The answered checks of one index, under the probabilities that it has now."""

    backlog: Backlog

    @cached_property
    def model(self) -> Model:
        index = self.backlog.index
        return load_model(index.workspace.folder.child(index.manifest.model), index.thesaurus)

    @cached_property
    def _held_out(self) -> pa.Table:
        return held_out(self.backlog.verdicts)

    @property
    def is_replaced(self) -> bool:
        """Whether another model has been checked since, so that this one's answers are learned."""
        index, joints = self.backlog.index, set(self._held_out["joint"].to_pylist())
        return bool(joints - {Scoring(index.workspace.folder, index.manifest.model).joint})

    @cached_property
    def answers(self) -> pa.Table:
        """With the `tag` that each is about, in that order."""
        answers = self._held_out.slice(0, 0) if self.is_replaced else self._held_out
        return answers.append_column("tag", [self.backlog.keys_of(answers)]).sort_by("tag")

    @property
    def digest(self) -> str:
        """Of all that decides the thresholds, but for images that have come or gone."""
        said = self.answers.sort_by([("stamp", "ascending"), ("place", "ascending")])
        answers = said.select(["stamp", "place", "answer"]).to_pydict()
        facts = answers, self.model.words, learned_digest(self.model.folder)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    @cached_property
    def found(self) -> tuple[pa.Table, Tags]:
        """The answers whose tags are still in the backlog, and those tags."""
        keys = self.answers["tag"].to_numpy()
        parts = self.backlog.tags(keys) if len(keys) else ()
        tags = Tags.joined(it.take(np.isin(it.keys, keys)) for it in parts)
        return self.answers.take(np.searchsorted(keys, tags.keys)), tags

    @cached_property
    def curve(self) -> PrecisionCurve:
        """With all words alike."""
        answers, tags = self.found
        return PrecisionCurve.fit(bins_of(tags.probabilities), says(answers, YES), self._doubt)

    def summary(self) -> dict[str, Any]:
        """What a model keeps as its `checks`: for each of PRECISIONS, a bar and what it gives."""
        answers = self.found[0]
        are_few, figures = len(answers) < ENOUGH_CHECKS, []
        curve, firsts, given, shifts = self._raised() if are_few else self._replaced()
        for first, counts in zip(firsts, given, strict=True):
            tags = counts * (np.arange(N_BINS) >= first)
            share = [round(it, 4) for it in curve.share(tags)] if tags.any() else [None] * 3
            figures.append([*share, int(tags.sum())])
        latest = max(answers.select(["when", "precision"]).to_pylist(), key=lambda it: it["when"])
        return {
            "digest": self.digest,
            "learned": learned_digest(self.model.folder),
            "answered": len(self.answers),
            "checked": len(answers),
            "when": latest["when"].isoformat(timespec="seconds"),
            "asked": latest["precision"],
            "heads": self._heads,
            "only_raise": are_few,
            "shifts": shifts,
            "bars": [float(EDGES[it]) if it < N_BINS else None for it in firsts],
            "figures": figures,
        }

    def _replaced(self) -> _Bars:
        """Words with no answer are dealt into a few groups, each with an unknown error."""
        answers, sampled = self.found
        n_answers = np.bincount(sampled.words, minlength=self.model.n_words)
        own = np.argsort(-n_answers, kind="stable")[: min(np.count_nonzero(n_answers), MOST_WORDS)]
        groups = len(own) + np.arange(self.model.n_words) % OTHER_GROUPS
        groups[own] = np.arange(len(own))
        counts = np.zeros((len(own) + OTHER_GROUPS, N_BINS), int)
        for _, words, probabilities in self._tags():
            np.add.at(counts, (groups[words], bins_of(probabilities)), 1)
        said = bins_of(sampled.probabilities), groups[sampled.words], says(answers, YES)
        curve, moved, shifts = PrecisionCurve.fit_by_word(*said, counts, self._doubt)
        names = self.model.vocabulary["word"].to_pylist()
        shifted = {name: int(it) for name, it in zip(names, shifts[groups], strict=True) if it}
        given = (
            self._given(False, shifts[groups]) if self.model.fields else [moved] * len(PRECISIONS)
        )
        return _Bars(curve, curve.first_bins(moved, PRECISIONS), given, shifted)

    def _raised(self) -> _Bars:
        """The words' own bars stay wherever their tags are likely to have the precision."""
        counts = sum((count_by_bin(it.probabilities) for it in self._tags()), np.zeros(N_BINS, int))
        given = self._given(True, np.zeros(self.model.n_words, int))
        likely = [self.curve.share(it).precision if it.any() else 0 for it in given]
        firsts = np.where(likely >= PRECISIONS, 0, self.curve.first_bins(counts, PRECISIONS))
        return _Bars(self.curve, firsts, given, {})

    def _given(self, only_raise: bool, shifts: np.ndarray) -> list[np.ndarray]:
        """As `_Bars.counts`, once each word's tags have moved by its shift."""
        model = self.model
        given = np.zeros((len(PRECISIONS), N_BINS), int)
        own = [[model.held_out_thresholds(it, kind) for kind in (False, True)] for it in PRECISIONS]
        floors = model.floors(np.array(own), only_raise)
        for tags in self._tags():
            kinds = self.backlog.index.have_text[self.backlog.entries_of(tags)].astype(int)
            bins = np.minimum(bins_of(tags.probabilities) + shifts[tags.words], N_BINS - 1)
            for counts, floor in zip(given, floors, strict=True):
                passes = (tags.probabilities >= floor[kinds, tags.words]) & (bins >= 0)
                counts += np.bincount(bins[passes], minlength=N_BINS)
        return list(given)

    def _tags(self) -> Iterator[Tags]:
        """All that the sample speaks for."""
        are_checked = self.model.are_checked(self._heads)
        return (it.take(are_checked[it.words]) for it in self.backlog.tags(self.found[1].keys))

    @cached_property
    def _heads(self) -> list[str]:
        heads = self.backlog.index.vocabulary.heads
        return sorted({heads[it] for it in self.found[1].words.tolist() if it in heads})

    @cached_property
    def _doubt(self) -> float:
        """Corrections since the draw bring up tags that it seldom saw."""
        answers, tags = self.found
        moved = bins_of(tags.probabilities) - bins_of(answers["probability"].to_numpy())
        return float(STEP * np.abs(moved).mean() / 2) if len(moved) else 0
