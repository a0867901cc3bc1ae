"""Measuring a model on labelled images that it did not learn from."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from cmlmi_spark.collection.name_order import natural_places
from cmlmi_spark.evaluation.fields import best_values, measure_fields
from cmlmi_spark.evaluation.measures import (
    WANTED_PRECISION,
    Rankings,
    count_given,
    first_words,
    measure_boxes,
    measure_given,
    measure_rankings,
    merged,
    summarise,
    summarise_thresholds,
)
from cmlmi_spark.evaluation.precisions import count_by_stretch, precisions_met, summarise_precisions
from cmlmi_spark.evaluation.stored import measurable
from cmlmi_spark.features.regions import BOX_FIELDS, ScoredBox, boxes_as_json, scored_boxes
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.labels.implication import implied_labels
from cmlmi_spark.models.calibration.sample import held_out_batches
from cmlmi_spark.models.calibration.thresholds import PRECISIONS, row_of
from cmlmi_spark.models.learning.example_shards import (
    ShardExamples,
    TaskShare,
    divide,
    locate,
    read_part,
    subset,
)
from cmlmi_spark.models.learning.examples import TAGGED, drawn_boxes, incidence, silences, texts_of
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.scorer import WITH_TEXT, Scorer
from cmlmi_spark.models.training import Trained
from cmlmi_spark.numerics.selection import best_columns, places_of
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.hierarchy import Hierarchy
from cmlmi_spark.words.spelling import word_finder
from cmlmi_spark.workspace.arrays import read_bundle, write_bundle
from cmlmi_spark.workspace.feature_store import Features, FeatureStore
from cmlmi_spark.workspace.versions import unique_name

TOP_IMAGES = 6
MISSED_IMAGES = 3
# Scores are written by images and measured by words, about this many at a time.
SCORES_AT_ONCE = 2**24

Batches = Iterator[tuple[np.ndarray, Features, Scorer]]
"""Some images' numbers and features, and a scorer that did not learn from them."""


class Truth(NamedTuple):
    contents: np.ndarray
    tags: sparse.csr_array
    """(n_images, n_words)"""
    drawn: np.ndarray
    """(n_boxes, 6): a word, an image and the edges of a box that a person drew."""
    places: np.ndarray
    """(n_images,) in the order of names."""
    values: list[list[str]]
    """Each image's fields' values, as words."""
    silent: np.ndarray
    """As `Examples.silent`."""


def evaluate_on_labels(
    runner: Runner, workspace: Folder, model: Model, labels: pa.Table
) -> dict[str, Any] | None:
    """None when these rows have none of the model's words."""
    truth = _truth(model, rows := measurable(labels, model.settings.evaluation_images))
    if not truth.tags.nnz:
        return None
    pieces = locate(feature_store(workspace, model.features), truth.contents)
    batches = partial(_with_model, workspace, model.folder, texts_of(rows))
    return {"source": "test", **_evaluate(runner, workspace, model, truth, pieces, batches)}


def evaluate_as_unseen(
    runner: Runner, workspace: Folder, model: Model, trained: Trained, rows: pa.Table
) -> dict[str, Any] | None:
    """On all of `rows`. An image that it learned from is scored by the fold that left it out."""
    truth, examples = _truth(model, rows), trained.job.examples
    if not truth.tags.nnz:
        return None
    places = pc.index_in(pa.array(truth.contents), pa.array(np.array(examples.contents)))
    # The last scorer learned from every fold.
    fits = np.append(examples.folds, -1)[places.fill_null(-1).to_numpy()]
    batches = partial(_with_fits, trained.job.store, trained.scorers, fits, texts_of(rows))
    pieces = locate(trained.job.store, truth.contents)
    return _evaluate(runner, workspace, model, truth, pieces, batches)


def evaluate_out_of_fold(
    runner: Runner, workspace: Folder, model: Model, trained: Trained
) -> dict[str, Any]:
    job = trained.job
    count = min(len(job.examples), job.settings.evaluation_images)
    contents, drawn = np.array(job.examples.contents[:count]), job.examples.drawn
    tags, places = job.examples.marks[:count] == TAGGED, trained.folds.runs[:count]
    silent = job.examples.silent[:count]
    values = [list[str]() for _ in range(count)]
    for image, word in zip(*tags.nonzero(), strict=True) if model.fields else ():
        values[image].append(model.words[word])
    truth = Truth(contents, tags, drawn[drawn[:, 1] < count], places, values, silent)
    pieces = [piece.keeping(piece.rows < count) for piece in trained.pieces]
    batches = partial(held_out_batches, job, trained.scorers)
    return {"source": "out-of-fold", **_evaluate(runner, workspace, model, truth, pieces, batches)}


def _truth(model: Model, rows: pa.Table) -> Truth:
    rows = implied_labels(rows, model.thesaurus, model.words)
    find = word_finder(model.words, model.keep_case)
    used = pc.unique(pc.list_flatten(rows["tags"])).to_pylist()
    as_used = {find(word): word for word in used}
    words = [as_used.get(place, word) for place, word in enumerate(model.words)]
    tags = incidence(rows["tags"], np.arange(len(rows)), words, (len(rows), len(words)))
    drawn = drawn_boxes(rows, np.arange(len(rows)), words)
    contents = np.array(rows["content"].to_pylist(), "S")
    names = rows["image" if "image" in rows.column_names else "content"]
    spelt = {it: it if (at := find(it)) is None else model.words[at] for it in used}
    values = (
        [list(map(spelt.__getitem__, it)) for it in rows["tags"].to_pylist()]
        if model.fields
        else []
    )
    silent = silences(rows, np.arange(len(rows)), len(rows), model.fields)
    return Truth(contents, tags, drawn, natural_places(names), values, silent)


def _with_model(workspace: Folder, folder: Folder, texts: pa.Array, part: TaskShare) -> Batches:
    model = load_model(folder)
    store = feature_store(workspace, model.features)
    for rows, features in read_part(store, part, model.views, model.batch_size, texts):
        yield rows, features, model


def _with_fits(
    store: FeatureStore,
    scorers: Sequence[Scorer],
    fits: np.ndarray,
    texts: pa.Array,
    part: TaskShare,
) -> Batches:
    for rows, features in read_part(store, part, scorers[0].views, scorers[0].batch_size, texts):
        for fit in np.unique(fits[rows]):
            is_its = fits[rows] == fit
            yield rows[is_its], subset(features, is_its), scorers[fit]


class _Tagged(NamedTuple):
    """Some images: their scores' file, their five words by each protocol, and `best_values`."""

    file: str
    rows: np.ndarray
    blind: np.ndarray
    papers: np.ndarray
    values: np.ndarray


class _Measured(NamedTuple):
    """A block of words."""

    rankings: Rankings
    at_thresholds: np.ndarray
    by_stretch: np.ndarray
    best_boxes: np.ndarray
    """One for each of its drawn boxes."""
    shown: list[dict[str, Any]]
    """For each word that some image has: its top images, and those that were missed."""


def _evaluate(
    runner: Runner,
    workspace: Folder,
    model: Model,
    truth: Truth,
    pieces: Sequence[ShardExamples],
    batches: Callable[[TaskShare], Batches],
) -> dict[str, Any]:
    """Scores pass from task to task through files, so that no process ever holds them all."""
    name, (n_images, n_words) = f"work/{unique_name()}", truth.tags.shape
    scratch, step = workspace.child(name), max(SCORES_AT_ONCE // n_images, 1)
    blocks = [slice(start, start + step) for start in range(0, n_words, step)]
    thresholds = {
        kind: np.array([model.thresholds(it, bool(kind)) for it in PRECISIONS])
        for kind in ("", WITH_TEXT)
    }
    # Labels that never use a taught word say nothing of where it is wrong.
    is_taught = np.arange(n_words) >= (model.joint.n_words if model.joint else 0)
    is_counted = ~is_taught | (truth.tags.sum(axis=0) > 0)
    facts = truth, model.field_numbers, model.cutoffs, thresholds, model.hierarchy
    tag = partial(_tag_part, scratch, batches, *facts, blocks)
    try:
        by_part = runner.map("Tagging for the evaluation", tag, divide(pieces, runner.n_cores))
        tagged = [it for part in by_part for it in part]
        files = {it.file: it.rows for it in tagged}
        measure = partial(_measure_block, scratch, files, truth, is_counted)
        rankings, at_thresholds, by_stretch, best_boxes, shown = zip(
            *runner.map("Measuring", measure, blocks), strict=True
        )
    finally:
        workspace.delete(name)

    order = np.argsort(np.concatenate(list(files.values())))
    blind, papers, values = (
        np.concatenate(it)[order] for it in list(zip(*tagged, strict=True))[2:]
    )
    ranked = Rankings(*map(np.concatenate, zip(*rankings, strict=True)))
    result = summarise(model.words, ranked, blind, truth.tags)
    wanted = thresholds[WITH_TEXT][row_of(WANTED_PRECISION)]
    result = merged(result, summarise_thresholds(np.hstack(at_thresholds), wanted))
    result["precisions"] = summarise_precisions(np.sum(by_stretch, axis=0), truth.tags.sum())
    result["papers"] = measure_given(papers, truth.tags, ranked.average)
    if fields := measure_fields(model.fields, model.words, values, truth.values):
        result["fields"] = fields
    if fit := measure_boxes(truth.drawn, np.concatenate(best_boxes)):
        result["boxes"] = fit
    judged = np.flatnonzero(truth.tags.sum(axis=0)).tolist()
    for entry, word, images in zip(result["per_word"], judged, chain(*shown), strict=True):
        entry |= {"examples": model.examples[word], "told_by": model.told_by(word), **images}
    learned = model.joint.folder.read_json("model.json") if model.joint else {}
    result |= {key: learned[key] for key in ("folds", "has_skill") if key in learned}
    return {"protocol": "blind", "vocabulary": len(model.words), **result}


def _tag_part(
    scratch: Folder,
    batches: Callable[[TaskShare], Batches],
    truth: Truth,
    fields: np.ndarray,
    cutoffs: np.ndarray,
    thresholds: dict[str, np.ndarray],
    hierarchy: Hierarchy,
    blocks: Sequence[slice],
    part: TaskShare,
) -> list[_Tagged]:
    tagged: list[_Tagged] = []
    is_judged = truth.tags.sum(axis=0) > 0
    for rows, features, scorer in batches(part):
        probabilities, distinctiveness = scorer.predict(features)
        # Only these can be measured or shown.
        count = min(TOP_IMAGES, len(rows))
        bars = np.maximum(np.partition(probabilities, -count, axis=0)[-count], cutoffs)
        tags = images, words = places_of(truth.tags[rows].toarray() | (probabilities >= bars))
        lists = scorer.boxes(features, images, words, probabilities[tags])
        owners = pc.list_parent_indices(lists).to_numpy()
        values = (it.to_numpy() for it in lists.flatten().flatten())
        boxes = np.column_stack([words[owners], rows[images[owners]], *values])
        raised = hierarchy.raised(probabilities)
        if fields.any():  # A row that says nothing of a word cannot show it to be wrong.
            raised = np.where(truth.silent[rows][:, fields], 0, raised)
        met = np.zeros(raised.shape, np.uint8)
        for kind, own in scorer.kinds(features).items():
            # A fit that left out a fold has thresholds that were chosen without it too.
            name = f"{kind}thresholds"
            bars = scorer.weights[name] if name in scorer.weights else thresholds[kind]
            met[own] = precisions_met(raised[own], bars)
        arrays: dict[str, np.ndarray] = {}
        for block in blocks:
            is_own = (block.start <= boxes[:, 0]) & (boxes[:, 0] < block.stop)
            arrays |= {
                f"{block.start}/scores": raised[:, block],
                f"{block.start}/met": met[:, block],
                f"{block.start}/boxes": boxes[is_own],
            }
        file = f"{part.number}-{len(tagged)}.npz"
        write_bundle(scratch, file, arrays)
        given = first_words(distinctiveness), first_words(distinctiveness, is_judged)
        tagged.append(_Tagged(file, rows, *given, best_values(raised, met, fields)))
    return tagged


class _BoxesFound:
    def __init__(self, boxes: np.ndarray, n_images: int) -> None:
        """boxes: (n_boxes, 7): a word, an image, the edges and a score; a tag's best first."""
        self._n_images = n_images
        keys = boxes[:, 0] * n_images + boxes[:, 1]
        order = np.argsort(keys, kind="stable")
        self._keys = np.append(keys[order], np.inf)
        self._values = np.vstack([boxes[order, 2:], np.zeros(5)])

    def best(self, words: np.ndarray, images: np.ndarray) -> np.ndarray:
        """(n_tags, 4), and NaN for a tag with no box."""
        keys = words * self._n_images + images
        places = np.searchsorted(self._keys, keys)
        return np.where((self._keys[places] == keys)[:, None], self._values[places, :4], np.nan)

    def of(self, word: int, image: int) -> tuple[ScoredBox, ...]:
        key = word * self._n_images + image
        own = self._values[slice(*np.searchsorted(self._keys, [key, key + 1]))]
        return scored_boxes(dict(zip(BOX_FIELDS, it, strict=True)) for it in own.tolist())


def _measure_block(
    scratch: Folder,
    files: dict[str, np.ndarray],
    truth: Truth,
    is_counted: np.ndarray,
    block: slice,
) -> _Measured:
    is_true = truth.tags[:, block].toarray(order="F")
    met = np.empty(is_true.shape, np.uint8, order="F")
    probabilities, boxed = np.empty(is_true.shape, np.float32, order="F"), []
    for file, rows in files.items():
        part = read_bundle(scratch, file, f"{block.start}/")
        probabilities[rows], met[rows] = part["scores"], part["met"]
        boxed.append(part["boxes"])
    boxes = _BoxesFound(np.concatenate(boxed), len(is_true))
    drawn = truth.drawn[slice(*np.searchsorted(truth.drawn[:, 0], [block.start, block.stop]))]

    def described(rows: np.ndarray, word: int) -> list[dict[str, Any]]:
        return [
            {
                "content": truth.contents[row].decode(),
                "probability": float(probabilities[row, word]),
                **boxes_as_json(boxes.of(block.start + word, row)),
                "right": bool(is_true[row, word]),
            }
            for row in rows
        ]

    is_given = met > row_of(WANTED_PRECISION)
    shown, tops = [], best_columns(probabilities.T, TOP_IMAGES)
    for word in np.flatnonzero(is_true.any(axis=0)).tolist():
        scores = probabilities[:, word]
        missed = np.setdiff1d(np.flatnonzero(is_true[:, word] & ~is_given[:, word]), tops[word])
        missed = missed[np.argsort(-scores[missed], kind="stable")[::-1][:MISSED_IMAGES]]
        shown.append({"top": described(tops[word], word), "missed": described(missed, word)})
    return _Measured(
        measure_rankings(probabilities, is_true),
        count_given(is_given, is_true),
        count_by_stretch(met * is_counted[block], is_true, truth.places),
        boxes.best(*drawn[:, :2].T),
        shown,
    )
