"""A full training from the verdict log: which words are learned together, and which apart."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError, InputError
from cmlmi_spark.features.registry import vector_views
from cmlmi_spark.labels.field_columns import fields_of
from cmlmi_spark.labels.implication import (
    implied_labels,
    without_words,
    worth_learning,
)
from cmlmi_spark.labels.synonyms import read_synonyms
from cmlmi_spark.migrate.descriptions import heard_by
from cmlmi_spark.models.heads.frozen_basis import FrozenBasis
from cmlmi_spark.models.taught_models import (
    empty_model,
    is_by_name,
    read_model,
    with_basis,
    with_lessons,
    write_model,
)
from cmlmi_spark.models.training import Trained, train_model
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.verdicts.digests import NO_VERDICTS
from cmlmi_spark.verdicts.log import Log
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.verdicts.training_data import (
    TrainingData,
    basis_images,
    relatives,
)
from cmlmi_spark.words.fields import Fields
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name


@dataclass(frozen=True)
class Plan:
    workspace: Workspace
    base: Version
    settings: Settings
    evidence: TrainingData
    """As it stood when the training began, with the new label file if there is one."""
    spellings: dict[str, str]
    """By term: the label file's, or else the current model's."""

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        base: Version,
        settings: Settings,
        rows: pa.Table | None = None,
        file: str | None = None,
    ) -> "Plan":
        """`rows` replace the training labels. Without them, words are read as the model's are."""
        facts, known = _read(workspace, base.model)
        facts = facts or base.spelling
        reading, words = settings.labels, [row["word"] for row in known]
        synonyms: dict[str, str] = {}
        if rows is None:
            keep_case = reading.keep_case or facts.get("keep_case", False)
            reading = reading.model_copy(update={"keep_case": keep_case})
            synonyms = facts.get("synonyms") or {}
        fields = Fields.named([*facts.get("fields", ()), *fields_of(reading).names])
        reading = reading.model_copy(update={"known_fields": fields.names})
        if reading.synonyms:
            synonyms = read_synonyms(reading.synonyms, reading.keep_case)
        verdicts = Verdicts(workspace, base, reading.keep_case, synonyms, fields)
        if rows is not None:
            pa.default_memory_pool().release_unused()  # Reading took several times their size.
            verdicts = verdicts.including(training_import(verdicts, rows, str(file)))
            for name in ("rejected", "tags"):
                words += pc.list_flatten(rows[name]).unique().to_pylist()
        words += synonyms.values()
        spellings = {verdicts.term(word): verdicts.name(word) for word in words}
        settings = settings.model_copy(update={"labels": reading})
        evidence = TrainingData(verdicts, settings.features, None, settings.training.text_columns)
        plan = cls(workspace, base, settings, evidence, spellings)
        if rows is None and not plan.evidence.counts and not any(it["head"] for it in known):
            raise _nothing_to_learn(workspace)
        return plan

    @property
    def thesaurus(self) -> Thesaurus:
        return self.evidence.verdicts.thesaurus

    @cached_property
    def labels(self) -> pa.Table:
        return self.evidence.labels(self.spellings)

    @cached_property
    def apart(self) -> list[str]:
        """The terms that silence says too little about to learn them with the others."""
        if not any(view.level == 1 for view in vector_views(self.settings.features)):
            return []  # These features allow no head.
        return sorted(self.evidence.counts.keys() - self.evidence.joint_terms())

    @cached_property
    def chosen(self) -> set[str]:
        """The terms within `top_words`."""
        counts = self.evidence.counts
        ranked = sorted(counts, key=lambda term: (-counts[term], self._spelling(term)))
        return set(ranked[: self.settings.training.top_words])

    def joint_rows(self) -> tuple[pa.Table, Settings]:
        """The complete rows with the words that are learned together, and their settings."""
        settings, n_words = self.settings, len(self.chosen.difference(self.apart))
        is_changed = bool(self.chosen.intersection(self.apart))
        if self.thesaurus.file:
            apart = set(map(self._spelling, self.apart))
            used = set(map(self._spelling, self.chosen)) - apart
            words = worth_learning(used, self.thesaurus) - apart
            rows = without_words(implied_labels(self.labels, self.thesaurus, words), apart)
            is_changed, n_words = True, len(words)
        else:
            rows = self.evidence.labels(self.spellings, self.apart) if self.apart else self.labels
        if settings.training.top_words and n_words and is_changed:
            training = settings.training.model_copy(update={"top_words": n_words})
            settings = settings.model_copy(update={"training": training})
        is_complete = self.evidence.has_complete_row(rows["content"])
        return rows.filter(is_complete), settings

    def train_jointly(
        self, runner: Runner, vocabulary: Sequence[str]
    ) -> tuple[str | None, Trained | None]:
        """Nothing if all words are learned apart, unless it is a label file that fails."""
        has_file = self.evidence.verdicts.unwritten is not None
        is_failing = has_file and self.evidence.n_complete_rows < 2
        if self.chosen.issubset(self.apart) and not is_failing:
            return None, None
        rows, settings = self.joint_rows()
        self.evidence.close()
        folder, name = self.workspace.folder, f"models/{unique_name()}"
        target, catalogue = folder.child(name), self.evidence.verdicts.catalogue
        return name, train_model(
            runner, folder, rows, settings, target, vocabulary, catalogue, self.thesaurus
        )

    def with_basis(self, runner: Runner, joint: str | None) -> str:
        """A model of the joint one's words, with the digests of their verdicts."""
        folder, verdicts = self.workspace.folder, self.evidence.verdicts
        sample, n_images = basis_images(verdicts, self.settings.features)
        if joint is None:
            model = empty_model(
                runner, folder, self.settings, sample, n_images, self.evidence.texts
            )
        else:
            model = with_basis(runner, folder, joint, sample, n_images, self.evidence.texts)
        description, rows = read_model(folder, model)
        for row in self._with_ids(rows):
            row["verdicts"] = self.evidence.digests.get(verdicts.term(row["word"]), NO_VERDICTS)
        folder.delete(model)
        facts = {
            "synonyms": verdicts.synonyms or {},
            "fields": verdicts.fields.among(self.evidence.counts).names,
            "heard": self.evidence.heard,
        }
        return write_model(folder, description | facts, rows)

    def teach(
        self, runner: Runner, model: str, latest: Version, since: Version | None = None
    ) -> str:
        """With the words apart and those of `latest`, and with what was said outside the complete
        rows as corrections. With `since`, only with the words taught after that version.
        """
        folder, verdicts = self.workspace.folder, replace(self.evidence.verdicts)
        description, rows = read_model(folder, model)
        done = {None, *(it["head"] for it in _read(self.workspace, (since or Version()).model)[1])}
        taught = [row for row in _read(self.workspace, latest.model)[1] if row["head"] not in done]
        words = {verdicts.term(row["word"]): row["word"] for row in taught}
        trained = {verdicts.term(it["word"]): it["word"] for it in rows if it["examples"]}
        if since is None:
            said = self.evidence.unlearned_words
            terms = set(map(verdicts.term, [*said, *relatives(verdicts, said, trained.values())]))
            words |= {it: trained[it] for it in terms & trained.keys()}
            words |= {it: self._spelling(it) for it in self.chosen.intersection(self.apart)}
        if not words or not description["basis"]:
            return model
        features = self.settings.features
        columns = self.settings.training.text_columns
        evidence = TrainingData(verdicts, features, list(words.values()), columns)
        basis = FrozenBasis(folder.child(description["basis"]))
        by_name = {
            verdicts.term(it["word"]) for it in taught if is_by_name(it) and basis.knows_names
        }
        due = [
            self.spellings.get(term, word)
            for term, word in sorted(words.items())
            if term in trained or term in by_name or evidence.has_example(word)
        ]
        lessons = evidence.lessons(due, basis.sample, heard_by(description))
        name = with_lessons(
            runner, folder, model, lessons, evidence.backlog, self.thesaurus, evidence.texts
        )
        description, rows = read_model(folder, name)
        folder.delete(name)
        return write_model(folder, description, self._with_ids(rows))

    def write_import(self) -> list[str] | None:
        """The new version's `imports`, if it has a label file."""
        verdicts = self.evidence.verdicts
        if verdicts.unwritten is None:
            return None
        return verdicts.log.extended(self.base.imports, verdicts.unwritten)

    def _with_ids(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A word keeps its id under a new name, and a merged one that of the word it joined."""
        term, known = self.evidence.verdicts.term, _read(self.workspace, self.base.model)[1]
        known.sort(key=lambda row: self.thesaurus.word(row["word"]) == row["word"])
        ids = {term(row["word"]): row["id"] for row in known}
        for row in rows:
            row["id"] = ids.get(term(row["word"]), row["id"])
        return rows

    def _spelling(self, term: str) -> str:
        return self.spellings.get(term) or self.evidence.spellings[term]


def check_verdicts(workspace: Workspace) -> None:
    """Before Spark starts."""
    version = workspace.current()
    has_entries = version.imports or Log(workspace.folder).answers.parts()
    if not has_entries and not _read(workspace, version.model)[1]:
        raise _nothing_to_learn(workspace)


def _nothing_to_learn(workspace: Workspace) -> InputError:
    return InputError(
        f"Nobody has tagged a training image of {workspace.folder} yet: give --labels FILE, or "
        "start with 'cmlmi teach' or 'cmlmi correct'."
    )


def _read(workspace: Workspace, model: str | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Nothing of a damaged model, which a training has to be able to replace."""
    with suppress(DamagedFileError):
        if model:
            return read_model(workspace.folder, model)
    return {}, []
