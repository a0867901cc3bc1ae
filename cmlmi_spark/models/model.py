"""A model, as stored: it maps its arrays into memory, and so opens at once.

Words that were trained together share the arrays of one folder, the joint model. A word that has
learned from answers has a head of its own, which corrects a joint word or adds a new one.
"""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from cmlmi_spark.features.registry import vector_views
from cmlmi_spark.models.basis import Basis
from cmlmi_spark.models.boxes import RegionScores
from cmlmi_spark.models.calibration.thresholds import row_of
from cmlmi_spark.models.checked_thresholds import checked_thresholds
from cmlmi_spark.models.field_shares import at_most_one
from cmlmi_spark.models.heads.frozen_basis import FrozenBasis
from cmlmi_spark.models.heads.head import Head
from cmlmi_spark.models.learning.example_shards import subset
from cmlmi_spark.models.members.registry import make_members
from cmlmi_spark.models.scorer import WITH_TEXT, Scorer, distinctiveness
from cmlmi_spark.models.text_evidence import find_evidence
from cmlmi_spark.settings.sections import FeatureSettings, TrainingSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.fields import Fields
from cmlmi_spark.words.hierarchy import Hierarchy
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import Features, View
from cmlmi_spark.workspace.tables import read_table

# A skill is how far a word's average precision has come from chance towards 1.
LEAST_SKILL, MOST_OF_IT = 0.2, 0.75


@dataclass(frozen=True)
class Model(Scorer):
    folder: Folder
    features: FeatureSettings
    settings: TrainingSettings
    vocabulary: pa.Table
    keep_case: bool
    fields: Fields
    basis_name: str | None
    thesaurus: Thesaurus
    checks: dict[str, Any] | None

    @cached_property
    def words(self) -> list[str]:
        """By the names that the thesaurus gives them."""
        return list(map(self.thesaurus.word, self.vocabulary["word"].to_pylist()))

    @cached_property
    def field_numbers(self) -> np.ndarray:
        return self.fields.numbers(self.vocabulary["word"].to_pylist())

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self.words, self.thesaurus)

    @cached_property
    def examples(self) -> list[int]:
        return self.vocabulary["examples"].to_pylist()

    @cached_property
    def cutoffs(self) -> np.ndarray:
        """The index keeps every prediction at or above its word's."""
        return np.array(self.vocabulary["cutoff"].to_pylist(), np.float32)

    @cached_property
    def joint(self) -> "Model | None":
        """As its training left it."""
        folder = joint_folder(self.folder)
        if folder is None:
            return None
        return self if folder == self.folder else load_model(folder, self.thesaurus)

    @cached_property
    def frozen_basis(self) -> FrozenBasis | None:
        name = self.basis_name
        return FrozenBasis(_workspace_of(self.folder).child(name)) if name else None

    @cached_property
    def heads(self) -> dict[int, Head]:
        """By word number."""
        if not (basis := self.frozen_basis):
            return {}
        workspace, names = _workspace_of(self.folder), self.vocabulary["head"].to_pylist()
        return {word: Head(basis, workspace, name) for word, name in enumerate(names) if name}

    @cached_property
    def _with_own_start(self) -> dict[int, Head]:
        return {word: head for word, head in self.heads.items() if head.has_start}

    @cached_property
    def views(self) -> list[View]:
        views = {view for member in self.members for view in member.views}
        views.update(*(head.views for head in self.heads.values()))
        return sorted(views) or vector_views(self.features)[:1]

    def views_of(self, word: int) -> list[View]:
        """Those that a word with a head reads."""
        return self.heads[word].views if word in self._with_own_start else self.views

    def thresholds(self, precision: float, has_text: bool = False) -> np.ndarray:
        """Tags at or above their word's are right that often, by the checks if there are any.

        Images with a text have their own, since more of their tags are sure.
        """
        bars = self.held_out_thresholds(precision, has_text)
        if not self.checks:
            return bars
        checked = checked_thresholds(self.checks, self.vocabulary["word"].to_pylist(), precision)
        checked = np.maximum(checked, self.floors(bars, self.checks["only_raise"]))
        return np.where(self.are_checked(self.checks["heads"]), checked, bars)

    def floors(self, bars: np.ndarray, only_raise: bool) -> np.ndarray:
        """The held-out bars that checks cannot lower, and 0 for the rest.

        Checks pool all words, whereas a precision must hold for each field.
        """
        return np.where(only_raise | (self.field_numbers > 0), bars, 0)

    def are_checked(self, heads: Collection[str]) -> np.ndarray:
        """(n_words,): checks speak for the trained words, and for others with one of `heads`."""
        n_trained = self.joint.n_words if self.joint else 0
        own = (row.get("head") in heads for row in self.vocabulary[n_trained:].to_pylist())
        return np.array([*[True] * n_trained, *own], bool)

    def held_out_thresholds(self, precision: float, has_text: bool = False) -> np.ndarray:
        row, bars = row_of(precision), np.full(self.n_words, np.inf, "f4")
        if self._joint_arrays:
            kind = WITH_TEXT if has_text and self.text else ""
            trained = self._joint_arrays[f"{kind}thresholds"][row]
            bars[: len(trained)] = trained
        for word, head in self._with_own_start.items():
            bars[word] = head.thresholds[row]
        return bars

    def told_by(self, word: int) -> str | None:
        """`picture`, `text` or `neither`, by held-out images. None if there were none to tell."""
        if not self.members or "skills" not in self.weights:
            return None
        skills = self.weights["skills"][:, word : word + 1].ravel()
        if not len(skills) or np.isnan(skills[0]):
            return None
        if skills.max() < LEAST_SKILL:
            return "neither"
        return "picture" if skills[0] >= MOST_OF_IT * skills[-1] else "text"

    def text_evidence(self, text: str, word: int) -> list[str]:
        """The words of the text that speak for a tag, the strongest first."""
        return self.evidence([text], np.zeros(1, int), np.array([word]))[0] if text else []

    def evidence(
        self, texts: Sequence[str], images: np.ndarray, words: np.ndarray
    ) -> list[list[str]]:
        """The same for many tags."""
        return find_evidence(self, self._with_own_start, texts, images, words)

    def locate(
        self, features: Features, images: np.ndarray, words: np.ndarray
    ) -> Iterator[tuple[np.ndarray, RegionScores]]:
        is_taught = np.isin(words, list(self._with_own_start))
        others = np.flatnonzero(~is_taught)
        for tags, scores in super().locate(features, images[others], words[others]):
            yield others[tags], scores
        for tag in np.flatnonzero(is_taught):
            if found := self.heads[words[tag]].locate(features, images[tag]):
                yield np.array([tag]), found

    def taught_probabilities(
        self, features: Features, sketches: np.ndarray, words: list[int], wanted: np.ndarray
    ) -> np.ndarray:
        """Of some words with heads. `wanted` is (n_images, n_words), and the rest are left 0."""
        found = np.zeros(wanted.shape, np.float32)
        trained = [place for place, word in enumerate(words) if not self.heads[word].has_start]
        if self.joint and len(images := np.flatnonzero(wanted[:, trained].any(axis=1))):
            starts = self.joint.probabilities(subset(features, images))
            found[images[:, None], trained] = starts[:, np.take(words, trained)]
        for word, own, column in zip(words, wanted.T, found.T, strict=True):
            column[own] = self.heads[word].probabilities(features, sketches, column, own)
        return found * wanted

    def _score(self, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        if self.members and not self.heads:
            return super()._score(features)
        probabilities = np.zeros((len(features[self.views[0]]), self.n_words), np.float32)
        if self.members:
            trained = super()._score(features)[0]
            probabilities[:, : trained.shape[1]] = trained
        if self.heads and self.frozen_basis:
            sketches = self.frozen_basis.sketch(features)
            for word, head in self.heads.items():
                probabilities[:, word] = head.probabilities(
                    features, sketches, probabilities[:, word]
                )
            at_most_one(probabilities, self.field_numbers)
        return probabilities, None

    def _distinctiveness(self, probabilities: np.ndarray) -> np.ndarray:
        return distinctiveness(probabilities, self._priors, self.settings)

    @cached_property
    def _joint_arrays(self) -> Arrays | None:
        joint = joint_folder(self.folder)
        return Arrays(joint) if joint else None

    @cached_property
    def _priors(self) -> np.ndarray:
        return np.array(self.vocabulary["prior"].to_pylist(), np.float32)


def load_model(folder: Folder, thesaurus: Thesaurus | None = None) -> Model:
    stored = folder.read_json("model.json")
    features = FeatureSettings.model_validate(stored["features"])
    settings = TrainingSettings.model_validate(stored["training"])
    vocabulary, joint = read_table(folder, "words.parquet"), joint_folder(folder) or folder
    return Model(
        members=make_members(stored["members"], features, settings),
        basis=Basis(Arrays(joint.child("basis")), settings.kernel.gamma),
        weights=Arrays(joint.child("weights")),
        n_words=len(vocabulary),
        folder=folder,
        features=features,
        settings=settings,
        vocabulary=vocabulary,
        keep_case=stored["keep_case"],
        fields=Fields.named(stored.get("fields")),
        basis_name=stored.get("basis"),
        thesaurus=thesaurus or Thesaurus(),
        checks=stored.get("checks"),
    )


def joint_folder(model: Folder) -> Folder | None:
    """Where the joint weights are, with their evaluation and audit. None without labels."""
    stored = model.read_json("model.json")
    if "joint" not in stored:
        return model
    return _workspace_of(model).child(stored["joint"]) if stored["joint"] else None


def model_parts(model: Folder) -> list[str]:
    """The folders and files that a model needs, its own first, relative to the workspace."""
    stored, heads = model.read_json("model.json"), []
    if stored.get("basis"):
        heads = read_table(model, "words.parquet", ["head"])["head"].to_pylist()
    return list(filter(None, [_name_of(model), stored.get("joint"), stored.get("basis"), *heads]))


def _name_of(model: Folder) -> str:
    return f"models/{posixpath.basename(model.location)}"


def _workspace_of(model: Folder) -> Folder:
    return Folder(posixpath.dirname(posixpath.dirname(model.location)))
