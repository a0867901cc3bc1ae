"""The training job: learn a model, measure it, and publish it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import pyarrow as pa

from cmlmi_spark.errors import CmlmiError, DamagedFileError, InputError
from cmlmi_spark.evaluation.comparison import Comparison, Objection, Side, outcome
from cmlmi_spark.evaluation.copies import count_copies
from cmlmi_spark.evaluation.figures import extend_trend, trend_of
from cmlmi_spark.evaluation.measuring import evaluate_on_labels, evaluate_out_of_fold
from cmlmi_spark.evaluation.stored import labels_of, rows_of
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.jobs.extraction import extract
from cmlmi_spark.jobs.keeping_records import given_records, import_records, warn_of_useless_text
from cmlmi_spark.jobs.label_sources import check_labels, collect_labels, source_name
from cmlmi_spark.jobs.retraining import Plan
from cmlmi_spark.models.checked_thresholds import learned_digest
from cmlmi_spark.models.model import joint_folder, load_model
from cmlmi_spark.progress import Stopwatch, log
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.settings import Settings
from cmlmi_spark.settings.presets import MIXTURE_ON_DEMAND
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.verification import refuse_damage
from cmlmi_spark.verdicts.draws import held_out
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.file_checks import record_fingerprints
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.running_jobs import PUBLISH, announce
from cmlmi_spark.workspace.tables import write_table
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

Promotion = Literal["unless-worse", "if-better", "never"]


def train(
    runner: Runner,
    workspace: Workspace,
    source: str | None,
    settings: Settings,
    vocabulary: Sequence[str] = (),
    promotion: Promotion = "unless-worse",
) -> tuple[Version, dict[str, Any] | None]:
    """The version that holds the new model, and its evaluation, if anything can measure it.

    `source` replaces the training labels. With or without it, all standing verdicts are learned.
    The evaluation also says whether the model was `promoted`, and if not the `reason`.
    """
    folder, watch = workspace.folder, Stopwatch()
    settings = settings.model_copy(update={"features": pinned(settings.features)})
    with workspace.running("train"):
        settings = import_records(workspace, given_records(runner, settings), settings)[1]
        base = _with_mixtures(runner, workspace, source, settings)
        refuse_damage(workspace, base, "training")
        with watch.stage("labels"):
            rows = source and collect_labels(runner, workspace, base, source, settings.labels)
            plan = Plan.of(workspace, base, settings, rows or None, source and source_name(source))
            del rows  # The plan has them, and there may be millions.
            tests = rows_of(plan.labels, "test")
            records = Records.open(folder, base.records)
            warn_of_useless_text(records, plan.labels, settings.training.text_columns)
        runner.expect(Work.TRAIN, len(plan.labels))
        with watch.stage("train"):
            joint, trained = plan.train_jointly(runner, vocabulary)
            taught = _same_joint(workspace, base)
            name = plan.teach(runner, plan.with_basis(runner, joint), taught)
        with watch.stage("evaluate"):
            model = load_model(folder.child(name), plan.thesaurus)
            if evaluation := evaluate_on_labels(runner, folder, model, tests):
                n_copies = count_copies(runner, folder, model, tests, plan.labels)
                evaluation |= {"copies": n_copies, "learned": learned_digest(model.folder)}
            elif trained and model.joint:
                evaluation = evaluate_out_of_fold(runner, folder, model.joint, trained)
            if joint:
                folder.write_json(f"{joint}/evaluation.json", evaluation)
                record_fingerprints(folder.child(joint))
            objection = _judge(
                runner, plan, name, Side(model, plan.labels, trained, evaluation), promotion
            )
        is_promoted = promotion != "never" and not objection
        fate = outcome(objection) | {"promoted": is_promoted}
        labels, imports = write_labels(folder, plan.labels), plan.write_import()
        with announce(folder, PUBLISH):
            while True:
                summary = {
                    "model": settings.training.model,
                    "words": len(load_model(folder.child(name)).words),
                    "map": evaluation and evaluation["map"],
                    **fate,
                    "seconds": watch.seconds,
                }
                made = {"candidate": name, "candidate_labels": labels, "candidate_imports": imports}
                changes: dict[str, Any] = made
                if is_promoted:
                    changes = {"model": name, "labels": labels, **dict.fromkeys(made)}
                    changes |= {} if imports is None else {"imports": imports}
                try:
                    version = workspace.publish(
                        replace(base, model=taught.model), "train", summary, **changes
                    )
                    break
                except CmlmiError:
                    earlier, taught = taught, _same_joint(workspace, base)
                    if taught.model == earlier.model:
                        raise
                    name = plan.teach(runner, name, taught, since=earlier)
        if trained:
            trained.job.work.delete("")
    if objection:
        objection.report()
    return version, evaluation and evaluation | fate


def import_labels(
    workspace: Workspace, source: str, settings: Settings, runner: Runner | None = None
) -> None:
    """Replace the training labels, and leave the model."""
    check_labels(source)
    with workspace.running("train"):
        base = workspace.current()
        verdicts = Verdicts.of(workspace, base)
        for name in settings.labels.fields:
            if not verdicts.fields.of(f"{name}:any"):
                raise InputError(f"{name!r} is a new field, so train without --changed.")
        reading = settings.labels.model_copy(update={"keep_case": verdicts.keep_case})
        rows = collect_labels(runner or Runner(), workspace, base, source, reading)
        if len(entries := training_import(verdicts, rows, source_name(source))):
            imports = verdicts.log.extended(base.imports, entries)
            workspace.publish(base, "import", {"entries": len(entries)}, imports=imports)


def _with_mixtures(
    runner: Runner, workspace: Workspace, source: str | None, settings: Settings
) -> Version:
    """The current version, once it has the mixtures that its preset leaves until Mix-Hier asks."""
    version = workspace.current()
    stored = (version.extraction or {}).get("features", {}).get("extractors", ())
    if set(settings.features.extractors) - set(stored) != {MIXTURE_ON_DEMAND}:
        return version
    log.info("Mix-Hier needs the images' mixtures, which have not been extracted yet")
    return extract(runner, workspace, str(version.images), settings, labels=source)


def _same_joint(workspace: Workspace, base: Version) -> Version:
    """The latest version if words have only been taught since `base`, and otherwise `base`."""
    latest, folder = workspace.latest(), workspace.folder
    if latest.model == base.model:
        return latest
    joints = {it.model and joint_folder(folder.child(it.model)) for it in (base, latest)}
    return latest if len(joints) == 1 else base


def _judge(
    runner: Runner, plan: Plan, name: str, new: Side, promotion: Promotion
) -> Objection | None:
    """Why the model may not replace the current one. Either way, its trend is written."""
    workspace, base, verdicts = plan.workspace, plan.base, plan.evidence.verdicts
    objection, earlier, change = None, [], None
    with suppress(DamagedFileError):  # A training has to be able to replace a damaged model.
        folder = workspace.model_folder(base) if base.model else None
        if folder and (model := load_model(folder, plan.thesaurus)).words:
            current = Side(model, labels_of(workspace, base, folder))
            checks = verdicts.placed(held_out(verdicts))
            records = Records.open(workspace.folder, base.records)
            comparison = Comparison(
                runner, workspace.folder, current, new, checks, verdicts.term, records
            )
            earlier, change = trend_of(workspace.folder, base.model), comparison.change
            if promotion == "if-better":
                objection = comparison.any_worse()
            elif promotion == "unless-worse":
                objection = comparison.unless_chosen(plan.settings.training.top_words)
    extend_trend(workspace.folder, earlier, name, change, (new.evaluation or {}).get("map"))
    return objection


def evaluate(
    runner: Runner, workspace: Workspace, model_folder: Folder, source: str, settings: Settings
) -> dict[str, Any]:
    """A model on a label file's test rows, or on all of them if it marks none."""
    with workspace.running("evaluate"):
        version = workspace.current()
        model = load_model(model_folder, Thesaurus.of(workspace, version))
        labels = collect_labels(runner, workspace, version, source, settings.labels)
        records = Records.open(workspace.folder, version.records)
        labels = records.with_texts(labels, model.settings.text_columns)
        tests = rows_of(labels, "test")
        if not len(tests):
            log.warning("No row says 'test', so all are used: training images will flatter it.")
        rows = tests if len(tests) else labels
        runner.expect(Work.SCORE, len(rows))
        evaluation = evaluate_on_labels(runner, workspace.folder, model, rows)
        learned_from = labels_of(workspace, version, model_folder)
        if evaluation and learned_from is not None:
            evaluation["copies"] = count_copies(runner, workspace.folder, model, rows, learned_from)
    if evaluation is None:
        raise InputError(f"{source} has none of the model's words: 'cmlmi labels' shows its tags.")
    return evaluation


def write_labels(folder: Folder, table: pa.Table) -> str:
    """A model's label rows, each with its `content`. Returns the name for `Version.labels`."""
    return write_table(folder, f"labels/{unique_name()}.parquet", table)
