"""New models that differ from an earlier one in their basis, or in the heads of a few words.

Each function writes a model's folder, which names the files that it shares, and publishes nothing.
"""

import hashlib
import heapq
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from cmlmi_spark.errors import DamagedFileError, InputError
from cmlmi_spark.features.registry import feature_store, vector_views
from cmlmi_spark.features.text_store import StoreWithTexts
from cmlmi_spark.models.heads.frozen_basis import FrozenBasis
from cmlmi_spark.models.heads.lesson import Lesson
from cmlmi_spark.models.heads.new_basis import SAMPLE, make_basis
from cmlmi_spark.numerics.seeds import digest
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.settings.sections import FeatureSettings, TrainingSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.fields import Fields
from cmlmi_spark.words.names import word_names
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.arrays import read_bundle, write_bundle
from cmlmi_spark.workspace.file_checks import record_fingerprints
from cmlmi_spark.workspace.tables import read_table, write_table
from cmlmi_spark.workspace.versions import unique_name

WORDS = pa.schema(
    [
        ("word", pa.string()),
        ("examples", pa.int64()),
        ("prior", pa.float64()),
        ("cutoff", pa.float32()),
        ("note", pa.string()),
        ("id", pa.string()),
        ("head", pa.string()),
        ("verdicts", pa.string()),
        ("answers", pa.int64()),
        ("quality", pa.float64()),
        ("by_name", pa.bool_()),
    ]
)
# With fewer of either kind, a word's probabilities are more assumed than measured.
ENOUGH_ANSWERS = 15
WORDS_A_TASK = 512

Row = dict[str, Any]
TextsOf = Callable[[Collection[str]], dict[str, str]]


def empty_model(
    runner: Runner,
    workspace: Folder,
    settings: Settings,
    contents: Iterable[str],
    n_images: int | None = None,
    texts_of: TextsOf = lambda contents: {},
) -> str:
    description = {
        "kind": "fused",
        "preset": settings.preset,
        "members": [],
        "images": 0,
        "keep_case": settings.labels.keep_case,
        "synonyms": {},
        "features": settings.features.model_dump(mode="json"),
        "training": settings.training.model_dump(mode="json"),
        "joint": None,
    }
    basis = _new_basis(runner, workspace, description, contents, n_images, texts_of)
    return write_model(workspace, description | {"basis": basis}, [])


def with_basis(
    runner: Runner,
    workspace: Folder,
    model: str,
    contents: Iterable[str],
    n_images: int | None = None,
    texts_of: TextsOf = lambda contents: {},
) -> str:
    """Heads belong to the old basis, so only the jointly trained words are kept."""
    description, rows = read_model(workspace, model)
    trained = trained_rows(workspace, description)
    rows = [_untaught(*pair) for pair in zip(trained, rows, strict=False)]
    basis = _new_basis(runner, workspace, description, contents, n_images, texts_of)
    return write_model(workspace, description | {"basis": basis}, rows)


def with_lessons(
    runner: Runner,
    workspace: Folder,
    model: str,
    lessons: Sequence[Lesson],
    backlog: Callable[[], Sequence[str]] = tuple,
    thesaurus: Thesaurus | None = None,
    texts_of: TextsOf = lambda contents: {},
) -> str:
    """A trained word is corrected, and any other gets a start of its own too.

    `backlog` gives a sample of the images that no training learned from, and `texts_of` images'
    texts. Words that were merged keep a row each, and each row learns the lesson.
    """
    (description, rows), thesaurus = read_model(workspace, model), thesaurus or Thesaurus()
    if not description["basis"]:
        raise InputError("These features hold only mixtures: teaching needs another extractor.")
    basis, keep_case = FrozenBasis(workspace.child(description["basis"])), description["keep_case"]
    trained, numbers = trained_rows(workspace, description), defaultdict(list)
    for number, row in enumerate(rows):
        numbers[word_key(thesaurus.word(row["word"]), keep_case)].append(number)
    # A field's values get heads together, so that an index can share their probability out.
    known = {thesaurus.word(it["word"]) for it in trained}
    fields = Fields.named(description.get("fields"))
    moved = fields.among(
        it.word for it in lessons if it.unlearned or thesaurus.word(it.word) not in known
    )
    corrected: list[tuple[int, Lesson]] = []
    new: list[tuple[int, Lesson]] = []
    if basis.settings.text_columns:
        called = word_names(thesaurus, description["synonyms"], fields, [it.word for it in lessons])
        lessons = [replace(it, names=own) for it, own in zip(lessons, called, strict=True)]
    for lesson in lessons:
        if not (own := numbers[word_key(thesaurus.word(lesson.word), keep_case)]):
            own.append(len(rows))
            rows.append({"word": lesson.word, "id": _first_id(lesson.word, keep_case)})
        for number in own:
            is_trained = number < len(trained) and trained[number]["examples"]
            if not (is_trained or lesson.yes or basis.knows_names):
                raise InputError(
                    f"No training image is known to show {lesson.word!r}: name one or more. "
                    "To learn a word from its name alone takes --text-column or --preset best."
                )
            said = {"examples": len(lesson.yes), "answers": len(lesson.yes) + len(lesson.no)}
            names = {key: rows[number][key] for key in ("word", "id")}
            names["by_name"] = is_by_name(rows[number])
            rows[number] = (trained[number] if is_trained else {}) | names | said
            rows[number]["verdicts"] = lesson.digest
            if lesson.unlearned or not is_trained or moved.of(lesson.word):
                (corrected if is_trained else new).append((number, lesson))

    others = backlog() if corrected else ()
    named = (it for _, lesson in (*new, *corrected) for it in (*lesson.yes, *lesson.no))
    stored = feature_store(workspace, basis.features)
    texts = texts_of({*named, *others, *basis.sample})
    store = StoreWithTexts(stored.folder, stored.stores, texts)
    facts = runner.map("Learning", partial(_learn, workspace, basis, store), [it for _, it in new])
    if corrected:
        correct = partial(_correct, workspace, basis, store, description["joint"], others)
        shares = [corrected[it:][:WORDS_A_TASK] for it in range(0, len(corrected), WORDS_A_TASK)]
        facts += chain(*runner.map("Correcting", correct, shares))
    for (number, _), learned in zip([*new, *corrected], facts, strict=True):
        rows[number] |= learned
    return write_model(workspace, description, rows)


def is_by_name(row: Row) -> bool:
    """Whether the word has been known by its name alone, and so outlasts its examples."""
    return row.get("examples") == 0 or bool(row.get("by_name"))


def without_heads(workspace: Folder, model: str, words: Collection[str]) -> str:
    """A word of the joint model is again as its training left it, and any other is gone."""
    description, rows = read_model(workspace, model)
    trained = trained_rows(workspace, description)
    kept = [
        _untaught(*it) if it[1]["word"] in words else it[1]
        for it in zip(trained, rows, strict=False)
    ]
    kept += [row for row in rows[len(trained) :] if row["word"] not in words]
    return write_model(workspace, description, kept)


def trained_rows(workspace: Folder, description: Row) -> list[Row]:
    """A model's first rows, as its training left them."""
    return read_model(workspace, description["joint"])[1] if description["joint"] else []


def read_model(workspace: Folder, model: str) -> tuple[Row, list[Row]]:
    """Its description, and its rows of WORDS."""
    description = {"joint": model, "basis": None, **workspace.read_json(f"{model}/model.json")}
    description.pop("files", None)
    stored = read_table(workspace, f"{model}/words.parquet").to_pylist()
    rows = [dict.fromkeys(WORDS.names) | row for row in stored]
    for row in rows:
        row["id"] = row["id"] or _first_id(row["word"], description["keep_case"])
    return description, rows


def write_model(workspace: Folder, description: Row, rows: Sequence[Row]) -> str:
    name = f"models/{unique_name()}"
    write_table(workspace, f"{name}/words.parquet", pa.Table.from_pylist(rows, WORDS))
    workspace.write_json(f"{name}/model.json", description)
    record_fingerprints(workspace.child(name))
    return name


def _untaught(trained: Row, row: Row) -> Row:
    return trained | {key: row[key] for key in ("word", "id")} if row["head"] else row


def _first_id(word: str, keep_case: bool) -> str:
    return f"{digest(word_key(word, keep_case)):016x}"


def _new_basis(
    runner: Runner,
    workspace: Folder,
    description: Row,
    contents: Iterable[str],
    n_images: int | None,
    texts_of: TextsOf,
) -> str | None:
    """`n_images` is the collection's, if `contents` are only its SAMPLE smallest."""
    features = FeatureSettings.model_validate(description["features"])
    settings = TrainingSettings.model_validate(description["training"])
    distinct = set(map(str, contents))
    if not distinct or not any(view.level == 1 for view in vector_views(features)):
        return None
    name = f"bases/{unique_name()}"
    sample = heapq.nsmallest(SAMPLE, distinct)
    pictures = feature_store(workspace, features)
    store = StoreWithTexts(pictures.folder, pictures.stores, texts_of(sample))
    n_images = n_images or len(distinct)
    make = partial(make_basis, workspace.child(name), store, features, settings, n_images)
    runner.map("Making the basis", make, [sample])
    return name


def _learn(workspace: Folder, basis: FrozenBasis, store: StoreWithTexts, lesson: Lesson) -> Row:
    head = _head_name(basis, store, lesson, _digest_with_texts(store, basis.sample))
    if not _is_whole(workspace, head):
        # Numba takes longer to import than most commands take to run.
        from cmlmi_spark.models.heads.new_words import learn_head

        write_bundle(workspace, head, learn_head(basis, store, lesson))
    arrays = read_bundle(workspace, head)
    return {
        "head": head,
        "prior": float(arrays["prior"]),
        "cutoff": float(arrays["gate/cutoff"]),
        "note": _note(len(lesson.yes), len(lesson.no) + lesson.n_denied),
        "quality": float(arrays["quality"]) if "quality" in arrays else None,
    }


def _correct(
    workspace: Folder,
    basis: FrozenBasis,
    store: StoreWithTexts,
    joint: str,
    backlog: Sequence[str],
    lessons: Sequence[tuple[int, Lesson]],
) -> list[Row]:
    sample = _digest_with_texts(store, backlog)
    heads = {_head_name(basis, store, it[1], joint, it[0], sample): it for it in lessons}
    if due := {head: it for head, it in heads.items() if not _is_whole(workspace, head)}:
        from cmlmi_spark.models.heads.trained_words import correct_words
        from cmlmi_spark.models.model import load_model

        model = load_model(workspace.child(joint))
        corrections = correct_words(model, basis, store, backlog, list(due.values()))
        for head, arrays in zip(due, corrections, strict=True):
            write_bundle(workspace, head, arrays)
    cutoffs = {it: float(read_bundle(workspace, it, "gate/cutoff")[""]) for it in heads}
    return [{"head": head, "cutoff": cutoff} for head, cutoff in cutoffs.items()]


def _digest_with_texts(store: StoreWithTexts, contents: Iterable[str]) -> int:
    return digest("".join(it + store.texts.get(it, "") for it in contents))


def _head_name(basis: FrozenBasis, store: StoreWithTexts, lesson: Lesson, *others: Any) -> str:
    """For all that decides it, so that a second try finds it, and so does an Undo."""
    texts = _digest_with_texts(store, [*lesson.yes, *lesson.no])
    source = json.dumps([str(basis.folder), vars(lesson), texts, others], default=_listed)
    identity = _first_id(lesson.word, keep_case=False)
    return f"heads/{identity}-{hashlib.sha256(source.encode()).hexdigest()[:16]}.npz"


def _is_whole(workspace: Folder, head: str) -> bool:
    with suppress(DamagedFileError):
        return bool(read_bundle(workspace, head))
    return False


def _listed(value: Any) -> list[Any]:
    return value.tolist() if isinstance(value, np.ndarray) else sorted(value)


def _note(n_yes: int, n_no: int) -> str | None:
    if not n_yes:
        return "no example: tagged by its name alone"
    if min(n_yes, n_no) >= ENOUGH_ANSWERS:
        return None
    return (
        f"too few answers ({n_yes} yes, {n_no} no): its probabilities and thresholds are rough "
        f"until it has {ENOUGH_ANSWERS} of each"
    )
