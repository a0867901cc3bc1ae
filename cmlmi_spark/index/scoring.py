"""The tasks that make a segment from stored features, and keep it in step with teaching."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.features.text import TEXT, with_text
from cmlmi_spark.index.field_shares import with_probabilities, within_fields
from cmlmi_spark.index.manifest import SCORES, Segment
from cmlmi_spark.index.overlays import MOST_OVERLAYS, Overlays, write_overlay
from cmlmi_spark.index.row_groups import RowGroups
from cmlmi_spark.index.segments import TAGS, Piece, write_segment
from cmlmi_spark.index.sketches import read_sketches, write_sketches
from cmlmi_spark.numerics.selection import best_columns, places_of
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.feature_store import Features, FeatureStore, View
from cmlmi_spark.workspace.tables import as_numpy, in_schema, read_table, strings, write_table

if TYPE_CHECKING:
    from cmlmi_spark.models.model import Model

CONTENTS_PER_BATCH = 512
SKETCHED_AT_ONCE = 4096

ContentsByShard = list[tuple[str, list[tuple[str, str]]]]
"""Shards, each with the contents to score and their texts."""
Locate = Callable[[np.ndarray, np.ndarray, np.ndarray], pa.ListArray]
"""The boxes of some tags, from their images, words and probabilities."""


def plan_scoring(contents: pa.Table) -> list[ContentsByShard]:
    """`contents` has a `content`, its `text` and its `shard` in each row."""
    by_shard = contents.group_by("shard").aggregate([("content", "list"), ("text", "list")])
    batches: list[ContentsByShard] = []
    size = CONTENTS_PER_BATCH
    for row in by_shard.sort_by("shard").to_pylist():
        pairs = sorted(zip(row["content_list"], row["text_list"], strict=True))
        # A shop's stand-in picture comes with any number of texts.
        for start in range(0, len(pairs), SKETCHED_AT_ONCE):
            some = pairs[start : start + SKETCHED_AT_ONCE]
            if size + len(some) > CONTENTS_PER_BATCH:
                batches.append([])
                size = 0
            batches[-1].append((row["shard"], some))
            size += len(some)
    return batches


@dataclass(frozen=True)
class Scoring:
    """One model's work on the index. It travels to tasks as two names."""

    folder: Folder
    model: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Scoring, (self.folder, self.model)

    @property
    def joint(self) -> str | None:
        return self._description.get("joint", self.model)

    @property
    def basis(self) -> str | None:
        return self._description.get("basis")

    @property
    def text_columns(self) -> Sequence[str]:
        return self._description.get("training", {}).get("text_columns", ())

    @cached_property
    def features(self) -> FeatureSettings:
        return FeatureSettings.model_validate(self._description["features"])

    @cached_property
    def store(self) -> FeatureStore:
        return feature_store(self.folder, self.features)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.of_model(self.folder.child(self.model))

    def score(self, top_words: int, name: str, batch: ContentsByShard) -> None:
        """Write the joint model's SCORES rows of a batch, in its order, with their sketches."""
        joint = self._loaded_joint
        basis, tables = self._loaded.frozen_basis if self.basis else None, []
        views = {*(joint.views if joint else ()), *(basis.sketch_views if basis else ())}
        for shard, pairs in batch:
            contents, texts = map(list, zip(*pairs, strict=True))
            features = with_text(self.store.read(shard, contents, views - {TEXT}), texts)
            table = _scores(joint, contents, features, top_words) if joint else _no_scores(contents)
            table = table.append_column("text", strings(texts))
            if basis:
                sketches = basis.sketch(features)
                lists = pa.FixedSizeListArray.from_arrays(sketches.ravel(), sketches.shape[1])
                table = table.append_column("sketch", lists)
            tables.append(table)
        write_table(self.folder, name, pa.concat_tables(tables))

    def merge(self, name: str, pieces: list[Piece]) -> Segment:
        """A new segment. Rows of other segments bring their sketches and taught words along."""
        folder, heads = self.folder, self.vocabulary.heads
        scores, sketches, tags, new_rows = [], [], [], [np.zeros(0, int)]
        end = 0
        has_text = bool(self.text_columns)
        for source, rows in pieces:
            start, end = end, end + len(rows)
            if isinstance(source, Segment):
                table = read_table(folder, source.scores).take(rows)
                sketches += [read_sketches(folder, source)[rows]] if self.basis else []
                found = Overlays(folder, source, heads).of_rows(np.sort(rows))
                moved = np.zeros(source.contents, np.int32)
                moved[rows] = np.arange(start, end)
                tags.append(found.set_column(1, "row", [moved[as_numpy(found["row"])]]))
            else:
                table = read_table(folder, source).take(rows)
                if self.basis:
                    values = table["sketch"].combine_chunks().flatten().to_numpy()
                    sketches.append(values.reshape(len(rows), -1))
                new_rows.append(np.arange(start, end))
            scores.append(in_schema(table, SCORES.append(pa.field("text", "string"))))
        segment = Segment(name, end, 0, joint=self.joint, basis=self.basis, has_text=has_text)
        write_segment(folder, segment, pa.concat_tables(scores), self.vocabulary.words)
        if self.basis:
            segment = replace(segment, sketches=write_sketches(folder, np.concatenate(sketches)))
        if heads:
            tags += self._tag(segment, np.concatenate(new_rows), heads)
            overlay = write_overlay(folder, segment, tags, self.vocabulary, heads)
            segment = replace(segment, overlays=(overlay,))
        return segment

    def is_current(self, segment: Segment) -> bool:
        overlays = Overlays(self.folder, segment, self.vocabulary.heads)
        is_overlaid = not overlays.lacking and overlays.names == segment.overlays
        return is_overlaid and segment.basis == self.basis

    def update(self, segment: Segment, rows: np.ndarray) -> Segment:
        """With this model's sketches and taught words. `rows` are those in use, in order."""
        if segment.basis != self.basis:
            sketches = self._sketch(segment, rows) if self.basis else None
            segment = replace(segment, basis=self.basis, sketches=sketches)
        heads = self.vocabulary.heads
        overlays = Overlays(self.folder, segment, heads)
        words, kept = overlays.lacking, overlays.names
        if not words:
            return replace(segment, overlays=kept)
        tags = self._tag(segment, rows, words)
        if len(kept) >= MOST_OVERLAYS:
            tags, words, kept = [*tags, overlays.of_rows(rows)], list(heads), ()
        overlay = write_overlay(self.folder, segment, tags, self.vocabulary, words)
        return replace(segment, overlays=(*kept, overlay))

    def _sketch(self, segment: Segment, rows: np.ndarray) -> str:
        """A row that no file points to may have lost its features, and gets zeros."""
        basis = self._loaded.frozen_basis
        assert basis
        batches = (
            self._fetch(segment, rows[start : start + SKETCHED_AT_ONCE], basis.sketch_views)
            for start in range(0, len(rows), SKETCHED_AT_ONCE)
        )
        values = np.concatenate([basis.sketch(features) for features in batches])
        sketches = np.zeros((segment.contents, values.shape[1]), np.int8)
        sketches[rows] = values
        return write_sketches(self.folder, sketches)

    def _tag(self, segment: Segment, rows: np.ndarray, words: Collection[int]) -> list[pa.Table]:
        """TAGS of words with heads. Only the features of their shortlists are read, each once."""
        if not len(rows):
            return []
        sketches, model = read_sketches(self.folder, segment), self._loaded
        tags, shortlists = [], {}
        postings = RowGroups(self.folder, segment.postings)
        views = {view for word in words for view in model.views_of(word)}
        for word in words:
            head = model.heads[word]
            shortlists[word] = head.shortlist(sketches)
            if not head.has_start:  # The joint postings spare scoring the images that they hold.
                held = postings.rows_with_key(word, TAGS.names).cast(TAGS)
                held = held.filter(np.isin(as_numpy(held["row"]), rows))
                own = as_numpy(held["row"])
                shortlists[word][own] = False
                corrected = head.corrected(as_numpy(held["probability"]), sketches[own])
                tags.append(with_probabilities(held, corrected))
        listed = rows[reduce(np.logical_or, shortlists.values())[rows]]
        for start in range(0, len(listed), CONTENTS_PER_BATCH):
            some = listed[start : start + CONTENTS_PER_BATCH]
            features = self._fetch(segment, some, views)
            wanted = np.column_stack([it[some] for it in shortlists.values()])
            found = model.taught_probabilities(features, sketches[some], list(words), wanted)
            numbers = np.array(list(words), np.int32)
            images, places = places_of((found >= model.cutoffs[numbers]) & (found > 0))
            values = numbers[places], some[images].astype(np.int32), found[images, places]
            boxes = model.boxes(features, images, values[0], values[2])
            tags.append(pa.table([*values, boxes], TAGS))
        every = pa.concat_tables([TAGS.empty_table(), *tags])
        return [within_fields(every, self.vocabulary.field_numbers)]

    def _fetch(self, segment: Segment, rows: np.ndarray, views: Collection[View]) -> Features:
        """With the texts that these rows were scored with."""
        columns = ["content", "text"] if segment.has_text else ["content"]
        held = RowGroups(self.folder, segment.scores).take(rows, columns).to_pydict()
        features = self.store.fetch(held["content"], set(views) - {TEXT})
        return with_text(features, held.get("text") or [""] * len(rows))

    @cached_property
    def _description(self) -> dict[str, Any]:
        return self.folder.read_json(f"{self.model}/model.json")

    @cached_property
    def _loaded(self) -> "Model":
        return self._load(self.model)

    @cached_property
    def _loaded_joint(self) -> "Model | None":
        """Once a task: opening a model of many words costs as much as hundreds of images do."""
        return self._load(self.joint) if self.joint else None

    def _load(self, model: str) -> "Model":
        from cmlmi_spark.models.model import load_model

        return load_model(self.folder.child(model))


def _scores(joint: "Model", contents: list[str], features: Features, top_words: int) -> pa.Table:
    tables = []
    for rows, some in joint.batches(features):
        probabilities = joint.probabilities(some)
        kept = is_kept(probabilities, joint.cutoffs, top_words)
        tables.append(scores_table(contents[rows], probabilities, kept, partial(joint.boxes, some)))
    return pa.concat_tables(tables)


def _no_scores(contents: list[str]) -> pa.Table:
    return pa.table([contents, *[[[]] * len(contents)] * 3], SCORES)


def is_kept(probabilities: np.ndarray, cutoffs: np.ndarray, top_words: int) -> np.ndarray:
    """Each image's top words, and every word that reaches its cut-off.

    probabilities: (n_images, n_words); cutoffs: (n_words,)
    """
    kept = probabilities >= cutoffs
    np.put_along_axis(kept, best_columns(probabilities, top_words), True, axis=1)
    return kept & (probabilities > 0)


def scores_table(
    contents: Sequence[str], probabilities: np.ndarray, kept: np.ndarray, locate: Locate
) -> pa.Table:
    """probabilities, kept: (n_images, n_words)"""
    images, words = places_of(kept)
    order = np.lexsort((-probabilities[images, words], images))
    images, words = images[order], words[order]
    offsets = np.searchsorted(images, np.arange(len(contents) + 1)).astype(np.int32)
    values = probabilities[images, words]
    lists = (words, values, locate(images, words, values))
    columns = [pa.array(contents), *(pa.ListArray.from_arrays(offsets, it) for it in lists)]
    return pa.table(columns, SCORES.names).cast(SCORES)
