"""What every export does: cut the index into shares to write side by side, and sum up."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.cursors import exported_version
from cmlmi_spark.export.json_records import Action
from cmlmi_spark.export.selection import Selection
from cmlmi_spark.export.word_choice import Chooser, indexed_model
from cmlmi_spark.index.changes import changes_between
from cmlmi_spark.index.reader import LIKELY, Index, IndexedImage
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.tagging import TagChoice, report_abstentions
from cmlmi_spark.progress import log
from cmlmi_spark.storage import DiskFullError
from cmlmi_spark.workspace.versions import Workspace

IMAGES_A_BATCH = 1000

SKIPPED_NAMED = 10


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    skipped: dict[str, str] = field(default_factory=dict)
    """Images that were left out, or whose sidecars were left alone, with the reason."""

    @classmethod
    def of_all(cls, outcomes: Iterable["Outcome"]) -> "Outcome":
        whole = cls()
        for outcome in outcomes:
            whole.counts += outcome.counts
            whole.skipped |= outcome.skipped
        return whole


@dataclass(frozen=True)
class Upserts:
    action: ClassVar[Action] = "upsert"

    index: Index
    selection: Selection
    keeps_empty: bool
    """Whether an image with no tag is exported."""
    part: int
    only: pa.Array | None
    """The names to export, if not all of the part."""

    def batches(self, outcome: Outcome) -> Iterator[list[IndexedImage]]:
        chooser = cache(partial(Chooser, self.index, self.selection))
        choice = self.selection.choice
        left_out = self.selection.left_out or ()
        for images in self.index.read_part(self.part, IMAGES_A_BATCH, self.only, left_out):
            chosen: list[IndexedImage] = []
            for image in images:
                own = chooser(image.has_text).choose(image)
                outcome.counts["incomplete"] += chooser(image.has_text).may_lack_tags(image, own)
                if self.keeps_empty or not own.is_empty:
                    chosen.append(own)
            outcome.counts["read"] += len(images)
            outcome.counts["upserts"] += len(chosen)
            if not choice.min_probability and choice.precision is None:
                outcome.counts.update(
                    "likely" if tag.probability >= LIKELY else "unlikely"
                    for image in chosen
                    for tag in image.predicted
                )
            yield chosen


@dataclass(frozen=True)
class Deletions:
    action: ClassVar[Action] = "delete"

    index: Index
    removed: pa.Table

    def batches(self, outcome: Outcome) -> Iterator[list[IndexedImage]]:
        outcome.counts["deletions"] += self.removed.num_rows
        for batch in self.removed.to_batches(IMAGES_A_BATCH):
            yield [IndexedImage(it["image"], it["id"], "", [], [], []) for it in batch.to_pylist()]


Share = Upserts | Deletions


def upserted(shares: Iterable[Share], outcome: Outcome) -> Iterator[IndexedImage]:
    """For the formats that cannot say that an image has gone."""
    for share in shares:
        for images in share.batches(outcome) if isinstance(share, Upserts) else ():
            yield from images


def plan_shares(index: Index, selection: Selection, since: int | str | None) -> list[Share]:
    """Deletions come first: a renamed image keeps its id, and a consumer may key on that."""
    model = indexed_model(index)
    choice = selection.choice
    report_abstentions(model, choice)
    _warn_of_another_order(model, choice)
    version = exported_version(index.workspace, "0" if since is None else str(since))
    # An upsert replaces an earlier one, so it is sent even with nothing new.
    upserts = partial(Upserts, index, selection, selection.answered is None or since is not None)
    if version.index is None:
        return [upserts(part, None) for part in range(index.n_parts)]
    older = Index(index.workspace, version)
    changed, removed = changes_between(older, index)
    shares: list[Share] = [Deletions(index, removed)] if removed.num_rows else []
    if choice.precision is not None and _bars_moved(older, index, choice.precision):
        changed = None
    for part, segment in enumerate(index.manifest.segments):
        if changed is None:
            shares.append(upserts(part, None))
        elif len(names := changed["image"].filter(pc.equal(changed["segment"], segment.name))):
            shares.append(upserts(part, names.combine_chunks()))
    return shares


def _bars_moved(older: Index, newer: Index, precision: float) -> bool:
    """Checks move a word's bar, and with it the tags of images whose scores have not changed."""

    def bars(index: Index) -> dict[tuple[str, object], object]:
        words, heads = index.vocabulary.words, index.vocabulary.heads
        model = indexed_model(index)
        thresholds = zip(
            model.thresholds(precision), model.thresholds(precision, True), strict=True
        )
        return {(words[it], heads.get(it)): bar for it, bar in enumerate(thresholds)}

    before, after = bars(older), bars(newer)
    return any(before[word] != after[word] for word in before.keys() & after.keys())


def _warn_of_another_order(model: Model, choice: TagChoice) -> None:
    settings = model.settings
    by_likelihood = settings.model == "mixhier" and settings.mixhier.rank_by_likelihood
    if by_likelihood and choice.rank == "distinctive":
        log.warning(
            "The index does not hold Mix-Hier's likelihoods, so words are ranked by probability "
            "and rarity, and may differ from those of 'cmlmi annotate --rank distinctive'."
        )


@contextmanager
def kept_from_gc(workspace: Workspace) -> Iterator[None]:
    """A workspace that is read-only, or whose disk is full, can still be exported."""
    workspace.current()
    with ExitStack() as stack:
        with suppress(InputError, DiskFullError):
            stack.enter_context(workspace.running("export"))
        yield


def summarise(index: Index, outcome: Outcome) -> dict[str, Any]:
    """Also warns of what the export lacks, and of unlikely tags that no bar kept out."""
    counts = outcome.counts
    if counts["unlikely"]:
        log.info(
            "%s",
            f"Predicted tags: {counts['likely']:,} likely, and {counts['unlikely']:,} unlikely, "
            f"which --min-probability {LIKELY} leaves out. Or add --precision 0.8, for tags that "
            "are right about that often.",
        )
    if counts["incomplete"]:
        log.warning(
            "%s",
            f"{counts['incomplete']:,} of {counts['read']:,} images may lack unlikely tags that "
            f"'cmlmi annotate' would give: below a word's cut-off, the index keeps only an image's "
            f"{index.manifest.top_words} likeliest words. Add --min-probability "
            f"{_rounded_up(max(index.vocabulary.cutoffs)):g}, or reindex with a larger "
            "index.top_words.",
        )
    for image, reason in list(outcome.skipped.items())[:SKIPPED_NAMED]:
        log.warning("Skipped %s: %s", image, reason)
    if len(outcome.skipped) > SKIPPED_NAMED:
        log.warning("Skipped %d images in all: --json lists them.", len(outcome.skipped))
    return {
        "version": index.version.number,
        **{name: counts[name] for name in ("upserts", "deletions", "incomplete", "sidecars")},
        "skipped": [{"image": image, "reason": why} for image, why in outcome.skipped.items()],
    }


def _rounded_up(cutoff: float) -> float:
    """To three places, without float32's noise turning 0.05 into 0.051."""
    return math.ceil(round(cutoff * 1000, 4)) / 1000
