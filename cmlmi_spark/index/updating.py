"""Brings an index up to date with a catalogue, scoring only the contents and texts that are new."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from cmlmi_spark.errors import CmlmiError
from cmlmi_spark.index.drift import measure_drift
from cmlmi_spark.index.file_rows import (
    COMPARED,
    TEXT,
    compare_files,
    heard_of,
    stored_files,
    touched_contents,
)
from cmlmi_spark.index.file_tables import Pile, with_changes
from cmlmi_spark.index.manifest import Manifest, Segment
from cmlmi_spark.index.scoring import ContentsByShard, Scoring, plan_scoring
from cmlmi_spark.index.segments import Piece, Source, due_for_compaction
from cmlmi_spark.progress import Stopwatch
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import Difference
from cmlmi_spark.workspace.feature_store import content_digest
from cmlmi_spark.workspace.running_jobs import PUBLISH, announce
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_numpy, read_sound, tables_in
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

RunTasks = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]
"""A runner's `map`."""

# A `source` is a file of scores that a task has left, or a segment that is to be replaced.
SCORED = pa.schema(
    [("content", pa.string()), TEXT, ("source", pa.string()), ("source_row", pa.int32())]
)
PLANNED_AT_ONCE = 2**20
TASKS_PER_CORE = 32
"""So that the cores finish together, and each task still opens the model for many batches."""


@dataclass(frozen=True)
class Indexed:
    manifest: Manifest
    heard: dict[str, Any]
    counts: dict[str, int]
    tidy_up: Callable[[], None]
    """To call once a version names the segments."""


def update_index(
    db: Database,
    runner: Runner,
    workspace: Workspace,
    version: Version,
    manifest: Manifest,
    earlier: Manifest | None,
    segment_size: int,
    changes: Difference | None = None,
    rewrite: Collection[str] = (),
    watch: Stopwatch | None = None,
) -> Indexed:
    """Gives `manifest` its segments. Those of `earlier` hold unless another joint model made them.

    `version` says which verdicts count. `changes` lead from the earlier catalogue to the new one,
    and spare comparing every file. `rewrite` names segments to write anew from their scores.
    """
    folder, watch = workspace.folder, watch or Stopwatch()
    scoring = Scoring(folder, manifest.model)
    keep_case, kept = scoring.vocabulary.keep_case, holding(earlier, scoring, manifest.top_words)
    if version.heard_so_far.get("keep_case") != keep_case:  # It decides the verdicts' terms.
        kept = [replace(segment, tables=()) for segment in kept]
    with watch.stage("write"):
        heard = heard_of(folder, version, keep_case)
        verdicts, contents = Verdicts.of(workspace, version, manifest.model), None
        if changes and earlier and _is_plain_night(version, heard, manifest, earlier, kept):
            contents = touched_contents(db, verdicts, changes, earlier, manifest)
        found = compare_files(db, verdicts, manifest, earlier, kept, contents, scoring.text_columns)
        kept = [it if it.tables else replace(it, files=0, tables=()) for it in kept]
        kept = _write_tables(db, scoring, kept, found.changed)
    with watch.stage("score"):
        manifest = replace(manifest, segments=tuple(kept))
        kept = _updated(runner.map, scoring, manifest)
        identity = ["scores and texts", scoring.joint, scoring.basis, manifest.top_words]
        scratch = "work/" + content_digest(json.dumps(identity).encode())
        new, n_scored = _score(db, runner, scoring, manifest.top_words, scratch, found.unscored)

        live = {it.name: Pile(folder, it.tables).n_contents for it in kept}
        due = due_for_compaction(kept, live, segment_size) | (set(rewrite) & set(live))
        old = [segment for segment in kept if segment.name in due]
        files = f"""(
            FROM {new} UNION ALL BY NAME
            SELECT {", ".join(COMPARED)}, segment AS source, "row" AS source_row
            FROM {stored_files(db, folder, old)})"""
        made = _make_segments(db, runner, scoring, files, old, segment_size)

    segments = sorted([*(it for it in kept if it.name not in due), *made], key=lambda it: it.name)
    manifest = replace(manifest, segments=tuple(segments))
    if earlier and (earlier.layers, version.heard) == (manifest.layers, heard):
        manifest = replace(manifest, tables=earlier.tables)
    if earlier:
        indexed = replace(version, index=manifest.to_json(), heard=heard)
        drift = measure_drift(db, workspace, indexed, found.arrivals, earlier.drift)
        manifest = replace(manifest, drift=drift)

    def tidy_up() -> None:
        with suppress(OSError):  # gc removes whatever stays
            folder.delete(scratch)

    return Indexed(manifest, heard, {"scored": n_scored, "compacted": len(due)}, tidy_up)


def holding(manifest: Manifest | None, scoring: Scoring, top_words: int) -> list[Segment]:
    """The segments whose predictions are still right."""
    if manifest is None or manifest.top_words != top_words:
        return []
    return [segment for segment in manifest.segments if segment.joint == scoring.joint]


def under_model(run: RunTasks, folder: Folder, manifest: Manifest, model: str) -> Manifest:
    """The same images, with the sketches and taught words of a model of the same joint part."""
    segments = _updated(run, Scoring(folder, model), manifest)
    return replace(manifest, model=model, segments=tuple(segments))


def publish_with_taught_words(
    run: RunTasks,
    workspace: Workspace,
    base: Version,
    manifest: Manifest,
    summary: dict[str, Any],
    **changes: Any,
) -> Version:
    """Publish a reindex that began at `base`, with the words that were taught while it ran."""
    folder, joint = workspace.folder, Scoring(workspace.folder, manifest.model).joint
    with announce(folder, PUBLISH):
        while True:
            latest = unless_reindexed(workspace, base, *changes.keys() - {"heard"})
            models = filter(None, [latest.model, (latest.index or {}).get("model")])
            alike = (it for it in models if Scoring(folder, it).joint == joint)
            model = next(alike, manifest.model)
            if model != manifest.model:
                manifest = under_model(run, folder, manifest, model)
            try:
                return workspace.publish(
                    latest, "reindex", summary, index=manifest.to_json(), **changes
                )
            except CmlmiError:
                if workspace.latest_number() == latest.number:
                    raise


def unless_reindexed(workspace: Workspace, base: Version, *fields: str) -> Version:
    """The latest version, if since `base` `fields` are the same and the index was only taught."""
    latest = workspace.unless_overtaken(base, "reindex", fields)
    if len({(it.index or {}).get("run", "") for it in (base, latest)}) > 1:
        workspace.unless_overtaken(base, "reindex", ["index"])
    return latest


def _is_plain_night(
    version: Version,
    heard: dict[str, Any],
    manifest: Manifest,
    earlier: Manifest,
    kept: list[Segment],
) -> bool:
    """Whether only files, records and answers can have changed, and not the labels or the words."""
    before = version.heard_so_far | {it: heard[it] for it in ("answers", "stamp")}
    is_whole = tuple(it for it in kept if it.tables) == earlier.segments
    return is_whole and (earlier.model, before) == (manifest.model, heard)


def _write_tables(
    db: Database, scoring: Scoring, segments: list[Segment], changed: str
) -> list[Segment]:
    """The segments that have files after this. Rows of `changed` with a `place` are removed."""
    by_name = {segment.name: segment for segment in segments}
    for rows in _runs(db.batches(f"FROM {changed} ORDER BY segment"), "segment"):
        name, places = rows["segment"][0].as_py(), rows["place"]
        added, removed = rows.filter(places.is_null()), as_numpy(places.drop_null())
        by_name[name] = with_changes(
            scoring.folder, by_name[name], added, removed, scoring.vocabulary.keep_case
        )
    return [segment for segment in by_name.values() if segment.tables]


def _updated(run: RunTasks, scoring: Scoring, manifest: Manifest) -> list[Segment]:
    def update(segment: Segment) -> Segment:
        rows = Pile(scoring.folder, segment.tables).read(["row"])["row"]
        return scoring.update(segment, np.unique(as_numpy(rows)))

    due = [segment for segment in manifest.segments if not scoring.is_current(segment)]
    by_name = {segment.name: segment for segment in (run("Tagging", update, due) if due else [])}
    return [by_name.get(segment.name, segment) for segment in manifest.segments]


def _score(
    db: Database, runner: Runner, scoring: Scoring, top_words: int, scratch: str, files: str
) -> tuple[str, int]:
    """`files` with the columns of SCORED, and how many contents no killed run had left scored."""
    scores = db.stream(SCORED, partial(_scores_in, scoring.folder, scratch))
    due = db.keep(f"""
        SELECT DISTINCT content, text FROM {files} ANTI JOIN {scores} USING (content, text)""")
    if n_due := db.count(due):
        runner.expect(Work.SCORE, n_due)
        located = f"FROM {scoring.store.located(db, due)} JOIN {due} USING (content) ORDER BY shard"
        for contents in db.batches(located, PLANNED_AT_ONCE):
            prefix, batches = f"{scratch}/{unique_name()}", plan_scoring(contents)
            named = [(f"{prefix}-{at:07d}.parquet", it) for at, it in enumerate(batches)]
            n_tasks = min(len(named), TASKS_PER_CORE * runner.n_cores)
            tasks = [named[first::n_tasks] for first in range(n_tasks)]
            sizes = [sum(len(it) for _, batch in task for _, it in batch) for task in tasks]
            runner.map("Tagging", partial(_score_batches, scoring, top_words), tasks, sizes)
    files = db.keep(f"""
        SELECT * FROM {files} LEFT JOIN (
            FROM {scores} QUALIFY row_number() OVER (PARTITION BY content, text ORDER BY source) = 1
        ) USING (content, text)
    """)
    if db.count(f"{files} WHERE source IS NULL"):
        raise CmlmiError("Some features were removed while this job ran: run it again.")
    return files, n_due


def _score_batches(
    scoring: Scoring, top_words: int, batches: list[tuple[str, ContentsByShard]]
) -> None:
    for name, batch in batches:
        scoring.score(top_words, name, batch)


def _scores_in(folder: Folder, scratch: str) -> Iterator[pa.Table]:
    """A batch whose file is damaged is scored again."""
    for name, table in read_sound(folder, tables_in(folder, scratch), ["content", "text"]):
        columns = [*table.columns, pa.repeat(name, len(table)), np.arange(len(table))]
        yield pa.table(columns, SCORED)


def _make_segments(
    db: Database, runner: Runner, scoring: Scoring, files: str, old: list[Segment], size: int
) -> list[Segment]:
    """They are filled in the order of the sources, so each reads few of them."""
    rows = db.keep(f"""
        SELECT *, row_number() OVER (ORDER BY source, source_row) - 1 AS number
        FROM (SELECT DISTINCT source, source_row FROM {files})
    """)
    if not (names := [unique_name() for _ in range(0, db.count(rows), size)]):
        return []
    places = db.keep(
        f"""SELECT source, source_row, $names[number // {size} + 1] AS segment,
                   (number % {size})::INTEGER AS "row" FROM {rows}""",
        names=names,
    )
    sources: dict[str, Source] = {segment.name: segment for segment in old}
    pieces: dict[str, list[Piece]] = {name: [] for name in names}
    in_order = f"SELECT *, segment || source AS piece FROM {places} ORDER BY source, source_row"
    for piece in _runs(db.batches(in_order), "piece"):
        source, name = (piece[it][0].as_py() for it in ("source", "segment"))
        pieces[name].append((sources.get(source, source), as_numpy(piece["source_row"])))
    sizes = [sum(len(taken) for _, taken in own) for own in pieces.values()]
    runner.expect(Work.SKETCH, sum(sizes))
    made = runner.map("Indexing", lambda it: scoring.merge(*it), list(pieces.items()), sizes)
    added = (
        f"(SELECT *, NULL::INTEGER AS place FROM {files} JOIN {places} USING (source, source_row))"
    )
    return _write_tables(db, scoring, made, added)


def _runs(batches: Iterator[pa.Table], key: str) -> Iterator[pa.Table]:
    """Rows that come sorted by `key`, a table for each of its values."""

    def cut(batch: pa.Table) -> Iterator[pa.Table]:
        sizes = as_numpy(batch[key].value_counts().field("counts"))
        return map(batch.slice, np.cumsum(sizes) - sizes, sizes)

    for _, pieces in groupby(chain.from_iterable(map(cut, batches)), lambda it: it[key][0]):
        yield pa.concat_tables(pieces)
