"""Teaching: words are learned from the verdict log, and model and index published together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.index.query import quote
from cmlmi_spark.index.reader import Hit, Index
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.index.updating import under_model, update_index
from cmlmi_spark.jobs.example_images import Example, Finder, store_features
from cmlmi_spark.migrate.descriptions import heard_by
from cmlmi_spark.models.heads.frozen_basis import FrozenBasis
from cmlmi_spark.models.taught_models import (
    TextsOf,
    empty_model,
    is_by_name,
    read_model,
    trained_rows,
    with_basis,
    with_lessons,
    without_heads,
)
from cmlmi_spark.numerics.arrow_columns import first_few, is_among
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.settings.sections import FeatureSettings, IndexSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.checking import refuse_lost_verdicts
from cmlmi_spark.verdicts.recording import Answer, record
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.verdicts.training_data import (
    TrainingData,
    basis_images,
    changed_words,
)
from cmlmi_spark.words.spelling import typed_word
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.catalogue import Catalogue, readable, write_catalogue
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

# A basis of fewer images is made again when the collection has grown by this factor.
SETTLED_BASIS, GROWTH = 10_000, 4
FOUND_TO_SHOW = 5

Vet = Callable[[Version, dict[str, Any], list[str]], tuple[dict[str, Any], dict[str, Any]]]
"""From a version, its changes and the taught words: the changes to publish, and more summary."""


class Taught(NamedTuple):
    version: Version
    words: list[str]


@dataclass(frozen=True)
class TaughtWord:
    version: int
    word: str
    yes: int
    no: int
    quality: float | None
    """An estimate of its average precision on the collection."""
    note: str | None
    """Why its probabilities and thresholds are rough, if they are."""
    images: int
    likely: int
    """How many of the images have it with a probability of 0.5 or more."""
    found: list[Hit]
    """The likeliest that nobody has given the word."""


def teach(
    runner: Runner,
    workspace: Workspace,
    word: str,
    yes: Sequence[str] = (),
    no: Sequence[str] = (),
    who: str | None = None,
) -> TaughtWord:
    """Record images that show the word and images that do not, learn it, and tag with it."""
    workspace.current()
    with workspace.running("teach"):
        word = record_examples(workspace, word, yes, no, who)
        return describe_word(workspace, teach_words(runner, workspace, [word]).version, word)


def record_examples(
    workspace: Workspace, word: str, yes: Sequence[str], no: Sequence[str], who: str | None = None
) -> str:
    """Record all the images or none. Returns the word as the model spells it."""
    version = workspace.current()
    word = typed_word(word)
    verdicts = Verdicts.of(workspace, version)
    known = Scoring(workspace.folder, version.model).vocabulary.words if version.model else []
    word = next((it for it in known if verdicts.term(it) == verdicts.term(word)), word)
    word = verdicts.name(word)
    if not yes and not no:
        return word
    finder = Finder(workspace.folder, version, features_of(workspace, version))
    examples, others = finder.find(yes), finder.find(no)
    refused = {it.content for it in others}
    if both := [it.image for it in examples if it.content in refused]:
        raise InputError(f"{first_few(both)} cannot both show {word!r} and not: name each once.")
    said = dict.fromkeys(examples, True) | dict.fromkeys(others, False)
    record(workspace, (Answer(*it, word, answer) for it, answer in said.items()), "teach", who)
    is_test = is_among(pa.array([it.content for it in said]), verdicts.test_contents())
    if tests := [it.image for it, flag in zip(said, is_test, strict=True) if flag]:
        log.warning("Test images are recorded but not learned from: %s.", first_few(tests))
    return word


def teach_words(
    runner: Runner,
    workspace: Workspace,
    words: Sequence[str] | None = None,
    action: str = "teach",
    is_strict: bool = True,
    vet: Vet | None = None,
) -> Taught:
    """By default, the words whose verdicts have changed. With nothing to do, nothing is published.

    If another run publishes first, this starts again from its version, and finds its own heads
    and overlays. Unless `is_strict`, a named word that has no example is unlearned, and no error.
    """
    refuse_lost_verdicts(workspace, workspace.current())
    with workspace.running(action):
        attempt = None
        while True:
            attempt = _Attempt(runner, workspace, workspace.current(), words, attempt)
            base, changes = attempt.base, attempt.changes(is_strict)
            taught = list(map(Thesaurus.of(workspace, base).word, attempt.taught))
            changes, said = vet(base, changes, taught) if vet else (changes, {})
            if all(getattr(base, name) == value for name, value in changes.items()):
                return Taught(base, taught)
            summary: dict[str, Any] = {"refitted": taught, **said}
            if len(taught) == 1:
                summary["word"] = taught[0]
            try:
                return Taught(workspace.publish(base, action, summary, **changes), taught)
            except CmlmiError:
                if workspace.latest_number() == base.number:
                    raise


def start_model(runner: Runner, workspace: Workspace, settings: Settings) -> None:
    """Give an extracted workspace a model for its features, unless it has one from labels."""
    version = workspace.current()
    earlier = Scoring(workspace.folder, version.model) if version.model else None
    inputs = settings.features, settings.training.text_columns
    if earlier and (earlier.features, tuple(earlier.text_columns)) == inputs:
        return
    if earlier and earlier.joint:
        log.warning("The model keeps its features and text columns until the next 'cmlmi train'.")
        return
    words = earlier.vocabulary.words if earlier else []
    attempt = _Attempt(runner, workspace, version, words)
    model = attempt.learn(attempt.empty_model(settings), is_strict=False)
    workspace.publish(version, "start", {"words": len(attempt.taught)}, model=model)


def describe_word(workspace: Workspace, version: Version, word: str) -> TaughtWord:
    index = Index(workspace, version)
    vocabulary, query = index.vocabulary, quote(word)
    number = vocabulary.find(word)
    assert number is not None
    return TaughtWord(
        version.number,
        vocabulary.words[number],
        vocabulary.examples[number],
        vocabulary.answers[number] - vocabulary.examples[number],
        vocabulary.qualities[number],
        vocabulary.notes[number],
        index.size,
        index.search(query, 0).likely,
        index.search(query, FOUND_TO_SHOW, untagged=True).hits,
    )


def features_of(workspace: Workspace, version: Version) -> FeatureSettings:
    """Those that a word is taught from."""
    if version.model:
        return Scoring(workspace.folder, version.model).features
    return load_settings(remembered=version.extraction).features


@dataclass
class _Attempt:
    runner: Runner
    workspace: Workspace
    base: Version
    words: Sequence[str] | None
    earlier: "_Attempt | None" = None
    taught: list[str] = field(default_factory=list)
    manifest: Manifest | None = None

    @property
    def folder(self) -> Folder:
        return self.workspace.folder

    def changes(self, is_strict: bool) -> dict[str, Any]:
        base = self.base
        model = self.learn(base.model or self.empty_model(self._remembered()), is_strict)
        if base.index is None:
            return {"model": model, **self._first_index(model)}
        manifest, indexed = Manifest.from_json(base.index), model
        if manifest.model != base.model:
            # Until a reindex, search answers from an older training, which learns the words too.
            indexed = replace(self, words=self.taught).learn(manifest.model, is_strict=False)
        if (model, indexed) == (base.model, manifest.model):
            return {}
        size = _size(self.folder, base)
        self.runner.expect(Work.TAGS, size * len(self.taught))
        if Scoring(self.folder, indexed).basis != Scoring(self.folder, manifest.model).basis:
            self.runner.expect(Work.SKETCH, size)
        self.manifest = under_model(self.runner.map, self.folder, self._overlaid(manifest), indexed)
        return {"model": model, "index": self.manifest.to_json()}

    def empty_model(self, settings: Settings) -> str:
        texts_of = self._texts_of(settings.training.text_columns)
        sample, n_images = self._sample(settings.features)
        return empty_model(self.runner, self.folder, settings, sample, n_images, texts_of)

    def learn(self, model: str, is_strict: bool = True) -> str:
        """If `is_strict`, a named word that has no example is an error."""
        scoring, verdicts = (
            Scoring(self.folder, model),
            Verdicts.of(self.workspace, self.base, model),
        )
        vocabulary = scoring.vocabulary
        had = [vocabulary.words[number] for number in vocabulary.heads]
        named = (
            changed_words(self.workspace, self.base, model) if self.words is None else self.words
        )
        renewed = self._with_fit_basis(scoring)
        words = [*had, *named] if renewed != model else named
        # A field's values share one probability, so they are learned together.
        words = [*words, *vocabulary.fields.alongside(map(verdicts.term, words), vocabulary.words)]
        words = list({verdicts.term(word): word for word in reversed(words)}.values())[::-1]
        self.taught = []
        if not words:
            return renewed
        if not (basis := Scoring(self.folder, renewed).basis):
            raise InputError(
                "A word cannot be taught from these features: it needs an image that is no test "
                "image, and an extractor that is no mixture."
            )
        evidence = TrainingData(verdicts, scoring.features, words, scoring.text_columns)
        self._store_lacking_features(scoring, evidence.answers)
        # A trained word needs no example, and one that was asked for says so if it has none.
        description = read_model(self.folder, renewed)[0]
        kept = [it["word"] for it in trained_rows(self.folder, description) if it["examples"]]
        frozen = FrozenBasis(self.folder.child(basis))
        rows = read_model(self.folder, model)[1]
        by_name = [it["word"] for it in rows if is_by_name(it) and frozen.knows_names]
        required = set(
            map(verdicts.term, [*kept, *by_name, *(self.words or () if is_strict else ())])
        )
        self.taught = [
            it for it in words if verdicts.term(it) in required or evidence.can_learn(it)
        ]
        lessons = evidence.lessons(self.taught, frozen.sample, heard_by(description))
        if emptied := set(had).intersection(words).difference(self.taught):
            log.warning("No example is left of %s, so it is unlearned.", first_few(sorted(emptied)))
            renewed = without_heads(self.folder, renewed, emptied)
        if not lessons:
            return renewed
        self.runner.expect(Work.NEW_WORDS, len({it.word for it in lessons}.difference(kept)))
        return with_lessons(
            self.runner,
            self.folder,
            renewed,
            lessons,
            evidence.backlog,
            verdicts.thesaurus,
            evidence.texts,
        )

    def _remembered(self) -> Settings:
        columns = Records.open(self.folder, self.base.records).text_columns
        return load_settings(None, {"training": {"text_columns": columns}}, self.base.extraction)

    def _with_fit_basis(self, scoring: Scoring) -> str:
        if not _needs_basis(self.folder, scoring.model, _size(self.folder, self.base)):
            return scoring.model
        # Copies and test images are no growth.
        sample, n_images = self._sample(scoring.features)
        if not _needs_basis(self.folder, scoring.model, n_images):
            return scoring.model
        if scoring.vocabulary.heads:
            log.info("The collection has grown, so every taught word is learned again")
        texts_of = self._texts_of(scoring.text_columns)
        return with_basis(self.runner, self.folder, scoring.model, sample, n_images, texts_of)

    def _texts_of(self, columns: Sequence[str]) -> TextsOf:
        records = Records.open(self.folder, self.base.records)
        return lambda contents: records.texts_by_content(contents, columns)

    def _sample(self, features: FeatureSettings) -> tuple[list[str], int]:
        return basis_images(Verdicts.of(self.workspace, self.base), features)

    def _store_lacking_features(self, scoring: Scoring, answers: pa.Table) -> None:
        # A store of its own, since one that has looked for a content remembers its absence.
        store = feature_store(self.folder, scoring.features)
        lacking = answers.filter(~store.holds(answers["content"].to_pylist()))
        examples = [Example(**row) for row in lacking.select(Example._fields).to_pylist()]
        store_features(store, scoring.features, Folder(str(self.base.images)), examples)

    def _overlaid(self, manifest: Manifest) -> Manifest:
        """With the overlays of an earlier attempt on the same images. They count if they fit."""
        made = self.earlier and self.earlier.manifest
        if not made or made.tables != manifest.tables:
            return manifest
        segments = (
            replace(segment, overlays=(*own.overlays, *segment.overlays))
            for segment, own in zip(manifest.segments, made.segments, strict=True)
        )
        return replace(manifest, segments=tuple(segments))

    def _first_index(self, model: str) -> dict[str, Any]:
        """Of the images whose features the model can read."""
        scoring, catalogue = Scoring(self.folder, model), str(self.base.catalogue)
        listed, settings = readable(Catalogue.open(self.folder, catalogue).read()), IndexSettings()
        images = listed.filter(is_among(listed["content"], scoring.store.contents()["content"]))
        if len(images) < len(listed):
            catalogue = write_catalogue(self.folder, images)
        manifest = Manifest(
            run="",
            collection=str(self.base.images),
            catalogue=catalogue,
            model=model,
            labels=None,
            top_words=settings.top_words,
            tables=f"index/tables/{unique_name()}",
            segments=(),
            records=self.base.records,
        )
        with Database() as db:
            made = update_index(
                db, self.runner, self.workspace, self.base, manifest, None, settings.segment_size
            )
        return {"index": made.manifest.to_json(), "heard": made.heard}


def _size(folder: Folder, version: Version) -> int:
    return Catalogue.open(folder, version.catalogue).size


def _needs_basis(folder: Folder, model: str, n_images: int) -> bool:
    if not (basis := Scoring(folder, model).basis):
        return True
    made_of = FrozenBasis(folder.child(basis)).n_images
    return made_of < SETTLED_BASIS and n_images >= GROWTH * made_of
