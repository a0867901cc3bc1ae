"""Training, from labels and stored features to a model's folder."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.registry import feature_store, vector_views, whole_views
from cmlmi_spark.labels.field_columns import fields_of
from cmlmi_spark.labels.synonyms import read_synonyms
from cmlmi_spark.models.basis import strongest
from cmlmi_spark.models.calibration.blocks import Calibrated, calibrate_model, store_calibration
from cmlmi_spark.models.calibration.fields import calibrate_fields
from cmlmi_spark.models.learning.example_shards import ShardExamples, locate
from cmlmi_spark.models.learning.examples import complete_rows, gather_examples, text_arrays
from cmlmi_spark.models.learning.folds import Folds, choose_folds, unlabelled
from cmlmi_spark.models.learning.memory import check_memory, estimate
from cmlmi_spark.models.learning.pool import build_pool
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.learning.word_selection import choose_words
from cmlmi_spark.models.members.cascade import Cascade
from cmlmi_spark.models.members.registry import make_members, member_names
from cmlmi_spark.models.scorer import Scorer
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.names import Names, word_names
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.catalogue import Catalogue

NO_SKILL = (
    "The model learned nothing that shows: it ranks held-out images no better than chance could. "
    "It needs more examples of each word, or words that can be seen in the pictures."
)


@dataclass(frozen=True)
class Trained:
    """What is left of the run, until `job.work` is deleted."""

    job: Job
    pieces: list[ShardExamples]
    scorers: list[Scorer]
    """One for each of the job's fits."""
    folds: Folds


def train_model(
    runner: Runner,
    workspace: Folder,
    labels: pa.Table,
    settings: Settings,
    target: Folder,
    vocabulary: Sequence[str] = (),
    catalogue: Catalogue | None = None,
    thesaurus: Thesaurus | None = None,
) -> Trained:
    """labels: the LABELS columns and `content`. Its test rows are never looked at.

    The folds imitate the images of `catalogue` that are not learned from.
    """
    reading = settings.labels
    synonyms = read_synonyms(reading.synonyms, reading.keep_case) if reading.synonyms else {}
    names_of = partial(word_names, thesaurus or Thesaurus(), synonyms, fields_of(reading))
    job, folds, arrays = _plan(runner, workspace, labels, settings, vocabulary, catalogue, names_of)
    examples = folds.examples
    names = member_names(job.features, job.settings, job.n_learned)
    members = make_members(names, job.features, job.settings)
    scorers = [Scorer(members, job.basis, job.weights(fit), len(job.words)) for fit in job.fits]
    vectors = [view for view in scorers[0].views if view in vector_views(job.features)]
    pieces = locate(job.store, examples.contents)
    first = job.store.read(pieces[0].shard, [pieces[0].contents[0].decode()], vectors)
    shapes = {view: values.shape[1:] for view, values in first.items()}
    check_memory(estimate(job.settings, shapes, len(examples), len(job.words)), runner.machine())
    log.info("Learning %d words from %d images", len(job.words), len(examples))

    job.arrays("examples").update(arrays | {"runs": folds.runs})
    of_cascade = [view for it in members if isinstance(it, Cascade) for view in it.stages]
    build_pool(job, runner, pieces, vectors, of_cascade)
    for member in members:
        member.train(job, runner, pieces)
    calibrated = calibrate_model(job, runner, pieces, scorers)
    if not calibrated.has_skill:
        log.warning(NO_SKILL)
    runner.map("Saving the model", partial(_save, job, target), [calibrated])
    calibrate_fields(job, runner, pieces, scorers, target)
    description = {
        "kind": job.settings.model,
        "preset": settings.preset,
        "members": names,
        "images": len(examples),
        "folds": folds.choice,
        "has_skill": calibrated.has_skill,
        "keep_case": settings.labels.keep_case,
        "synonyms": synonyms,
        "fields": fields_of(reading).among(job.words).names,
        "features": job.features.model_dump(mode="json"),
        "training": job.settings.model_dump(mode="json"),
    }
    target.write_json("model.json", description)
    return Trained(job, pieces, scorers, folds)


def check_trainable(labels: pa.Table, settings: Settings, vocabulary: Sequence[str]) -> None:
    """Refuse now what training would refuse once the features are there."""
    learned = _rows_and_words(labels, settings, vocabulary)[1]
    names = member_names(settings.features, settings.training, len(learned))
    for member in make_members(names, settings.features, settings.training):
        _ = member.views


def _rows_and_words(
    labels: pa.Table, settings: Settings, vocabulary: Sequence[str]
) -> tuple[pa.Table, list[str], list[str]]:
    rows = complete_rows(labels.filter(pc.equal(labels["split"], "train")))
    if pc.count_distinct(rows["content"]).as_py() < 2:
        raise InputError(
            "Fewer than two different images have tags to learn from: add rows that are "
            "neither 'test' in the split column nor 'no' in the complete column."
        )
    return rows, *choose_words(rows, vocabulary, settings)


def _plan(
    runner: Runner,
    workspace: Folder,
    labels: pa.Table,
    settings: Settings,
    vocabulary: Sequence[str],
    catalogue: Catalogue | None,
    names_of: Callable[[Sequence[str]], Names],
) -> tuple[Job, Folds, dict[str, np.ndarray]]:
    training = settings.training
    rows, learned, named = _rows_and_words(labels, settings, vocabulary)
    words = (*learned, *named)
    fields = fields_of(settings.labels).among(words)
    examples = gather_examples(rows, words, training.folds, training.seed, fields)
    store = feature_store(workspace, settings.features)
    views, backlog = (
        strongest(whole_views(settings.features)),
        unlabelled(store, catalogue, examples),
    )
    folds = choose_folds(runner, store, views, rows, examples, backlog, training)
    arrays = folds.examples.arrays()
    names = Names()
    if "text" in member_names(settings.features, training, len(learned)):
        arrays = arrays | text_arrays(rows, folds.examples.contents)
        names = names_of(words)
    identity = [version("cmlmi-spark"), store.key, words, names]
    digest = hashlib.sha256(json.dumps([*identity, training.model_dump()]).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    work = workspace.child(f"work/{digest.hexdigest()[:16]}")
    return Job(work, store, settings.features, training, words, len(learned), names), folds, arrays


def _save(job: Job, target: Folder, calibrated: Calibrated) -> None:
    store_calibration(job, target, calibrated)
    job.basis.arrays.copy_to(target.child("basis"))
    job.weights(job.fits[-1]).copy_to(target.child("weights"))
