"""`train --changed`: new answers are learned unless they do harm, and the checks are applied."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.evaluation.comparison import Comparison, Objection, Side, outcome
from cmlmi_spark.evaluation.figures import extend_trend, trend_of
from cmlmi_spark.evaluation.stored import labels_of
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.jobs.keeping_records import given_records, import_records, with_text_columns
from cmlmi_spark.jobs.retraining import check_verdicts
from cmlmi_spark.jobs.teaching import Taught, teach_words
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.numerics.arrow_columns import first_few, is_among, true_at
from cmlmi_spark.progress import log
from cmlmi_spark.review.checking import apply_checks
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.verdicts.draws import held_out
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.versions import Version, Workspace

Changes = dict[str, Any]


@dataclass
class _HeldBackError(Exception):
    model: str
    objection: Objection
    harmless: list[str]


def import_for_refitting(runner: Runner, workspace: Workspace, settings: Settings) -> None:
    """New records are kept, but only a full training can read other columns of them."""
    version = workspace.current()
    given = given_records(runner, settings)
    if version.model and settings.training.text_columns:
        records = Records.open(workspace.folder, version.records)
        wanted = with_text_columns(records, given, settings).training.text_columns
        if wanted != tuple(read := Scoring(workspace.folder, version.model).text_columns):
            raise InputError(
                f"The model reads {first_few(read) or 'no text'}, and --changed keeps that: "
                "train without --changed to learn from other text columns."
            )
    if import_records(workspace, given, settings)[0].records != version.records:
        log.info("The records are updated. 'cmlmi reindex' brings them to searches.")


def refit_changed(runner: Runner, workspace: Workspace) -> tuple[Taught, Objection | None]:
    """A clearly worse model stays a candidate, and only the words that did not fall are learned.

    So one word's bad answers never keep a scheduled job from learning the others.
    """
    if not workspace.current().model:
        check_verdicts(workspace)
    vet = partial(_vet, runner, workspace)
    try:
        return teach_words(runner, workspace, action="train", vet=partial(vet, None)), None
    except _HeldBackError as held:
        taught = teach_words(runner, workspace, held.harmless, "train", False, partial(vet, held))
        held.objection.report(is_candidate=taught.version.candidate == held.model)
        return taught, held.objection


def _vet(
    runner: Runner,
    workspace: Workspace,
    held: _HeldBackError | None,
    base: Version,
    changes: Changes,
    words: list[str],
) -> tuple[Changes, dict[str, Any]]:
    """What to publish in place of `changes`, and what to add to the summary."""
    folder, model = workspace.folder, str(changes.get("model", base.model))
    if base.model and model != base.model:
        comparison = _comparison(runner, workspace, base, model)
        extend_trend(folder, trend_of(folder, base.model), model, comparison.change, None)
        if not held and (objection := comparison.clearly_worse()):
            fallen = [it for it in words if comparison.term(it) in comparison.fallen] or words
            undone = _taken_back(comparison)
            if fallen := [it for it in fallen if comparison.term(it) not in undone]:
                reason = f"{objection.reason}. The words that fell are {first_few(fallen)}"
                tied = Verdicts.of(workspace, base).fields.alongside(fallen, words)
                harmless = [it for it in words if it not in {*fallen, *tied}]
                raise _HeldBackError(model, objection._replace(reason=reason), harmless)

    changes, summary = apply_checks(workspace, base, dict(changes))
    # A full training's candidate is worth more than one that tomorrow's run can make again.
    joint = Scoring(folder, model).joint
    if not base.candidate or (joint and Scoring(folder, base.candidate).joint == joint):
        changes |= {"candidate": held and held.model, "candidate_labels": held and base.labels}
    return changes, outcome(held.objection if held else None) | summary


def _taken_back(comparison: Comparison) -> set[str]:
    """The terms that have only lost verdicts. However useful those were, they must be unlearned."""

    def counts(model: Model) -> dict[str, tuple[int, int]]:
        """Of yeses and noes."""
        rows = zip(map(comparison.term, model.words), model.vocabulary.to_pylist(), strict=True)
        return {
            term: (it["examples"], it["answers"] - it["examples"])
            for term, it in rows
            if it.get("head")
        }

    old, new = counts(comparison.current.model), counts(comparison.new.model)
    changes = {term: np.subtract(new.get(term, (0, 0)), it) for term, it in old.items()}
    return {term for term, it in changes.items() if it.min() < 0 and it.max() <= 0}


def _comparison(runner: Runner, workspace: Workspace, base: Version, model: str) -> Comparison:
    verdicts = Verdicts.of(workspace, base)
    folders = workspace.model_folder(base), workspace.folder.child(model)
    if (labels := labels_of(workspace, base, folders[0])) is not None:
        # A later label file may have freed some test images, which are then learned from.
        is_test = is_among(labels["content"], verdicts.test_contents())
        labels = labels.filter(is_test | true_at(pc.not_equal(labels["split"], "test")))
    current, new = (Side(load_model(it, verdicts.thesaurus), labels) for it in folders)
    checks = verdicts.placed(held_out(verdicts))
    records = Records.open(workspace.folder, base.records)
    return Comparison(runner, workspace.folder, current, new, checks, verdicts.term, records)
