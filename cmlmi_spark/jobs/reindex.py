"""The reindexing job: brings the index up to date with the folder and the current model."""

from dataclasses import replace
from typing import Any

from cmlmi_spark.collection.deletion_guards import check_collection
from cmlmi_spark.collection.inventory import list_collection
from cmlmi_spark.collection.listing import Walkers
from cmlmi_spark.features.cataloguing import Cataloguing
from cmlmi_spark.index.drift_alerts import drift_report
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.index.updating import (
    Indexed,
    holding,
    publish_with_taught_words,
    unless_reindexed,
    update_index,
)
from cmlmi_spark.index.verdict_lookup import has_new_answers, lacks_imports
from cmlmi_spark.jobs.keeping_records import followed, given_records, updated
from cmlmi_spark.jobs.label_sources import in_known_words, labels_for, source_name, with_contents
from cmlmi_spark.progress import Stopwatch, log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.verification import refuse_damage
from cmlmi_spark.verdicts.recording import corrections_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import Catalogue, Difference
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name


def reindex(
    runner: Runner,
    workspace: Workspace,
    settings: Settings,
    images: str | None = None,
    *,
    labels: str | None = None,
    allow_deletions: bool = False,
    read_dates: bool = False,
) -> Version:
    """`images` defaults to the workspace's folder; `labels` adds to and corrects people's tags."""
    images = check_reindex(workspace, images, allow_deletions)
    with workspace.running("reindex"), Database() as db:
        base = workspace.current()
        # In an object store, a look at the features costs requests that grow with the shards.
        refuse_damage(workspace, base, "reindex", features=workspace.folder.is_local)
        try:
            return _reindex(
                db,
                runner,
                workspace,
                base,
                Folder.at(images),
                settings,
                labels,
                allow_deletions,
                read_dates,
            )
        except Exception:
            # The winner of an overlap removes scratch files, which is not the cause to report.
            unless_reindexed(workspace, base)
            raise


def check_reindex(workspace: Workspace, images: str | None, allow_deletions: bool = False) -> str:
    """The checks that are cheap enough to make before Spark starts. Returns the folder to index."""
    version = workspace.current()
    workspace.model_folder(version)
    images = str(version.images) if images is None else images
    check_collection(images, workspace, allow_deletions)
    return images


def _reindex(
    db: Database,
    runner: Runner,
    workspace: Workspace,
    base: Version,
    root: Folder,
    settings: Settings,
    labels: str | None,
    allow_deletions: bool,
    read_dates: bool,
) -> Version:
    folder, watch, top_words = workspace.folder, Stopwatch(), settings.index.top_words
    scoring, before = Scoring(folder, str(base.model)), Catalogue.open(folder, base.catalogue)
    earlier = Manifest.from_json(base.index) if base.index else None
    is_scored = earlier is not None and (
        (earlier.catalogue, earlier.model, earlier.top_words)
        == (before.name, base.model, top_words)
        and len(holding(earlier, scoring, top_words)) == len(earlier.segments)
    )

    with watch.stage("list"):
        walkers = Walkers(runner, folder)
        corrections = None
        given = given_records(runner, settings)
        listing = list_collection(db, walkers, root, base.listing, settings.collection)
        if labels is not None:
            reading = settings.labels.model_copy(update={"keep_case": scoring.vocabulary.keep_case})
            corrections = labels_for(db, runner, root, listing.files, labels, reading)
            corrections = in_known_words(workspace, base, corrections)
    with watch.stage("extract"):
        limits = None if allow_deletions else settings.index
        job = Cataloguing(
            db,
            runner,
            workspace,
            before,
            base.stocked,
            root,
            listing,
            scoring.features,
            limits,
            read_dates=read_dates,
        )
        if not folder.is_local and is_scored and job.is_idle:
            found = job.unchanged()
        else:
            if not folder.is_local:
                refuse_damage(workspace, base, "reindex")
            found = job.run()
        catalogue, changes, state = found.catalogue, found.changes, base
        if not earlier or earlier.catalogue != before.name:
            indexed = Catalogue.open(folder, earlier.catalogue if earlier else None)
            changes = Difference.between(db, indexed, catalogue)

    with watch.stage("write"):
        verdicts = Verdicts.of(workspace, base)
        is_heard = base.heard is not None and not (
            lacks_imports(base) or has_new_answers(folder, base)
        )
        is_same = is_heard and not (changes.n_gone or changes.n_came)
        if not is_same:
            verdicts.follow(db, found.changes, catalogue, scoring.features)
        if corrections is not None:
            rows = with_contents(db, corrections, catalogue.images(db))
            name = source_name(str(labels))
            added = verdicts.log.extended(
                base.corrections, corrections_import(verdicts, rows, name)
            )
            state = replace(base, corrections=added)
        records = Records.open(folder, base.records)
        records = followed(db, records, found.changes, catalogue, root)
        n_records = 0
        if given is not None:
            records, n_records = updated(db, records, given, catalogue, root)
    run = unique_name()
    manifest = Manifest(
        run=run,
        collection=root.location,
        catalogue=str(catalogue.name),
        model=scoring.model,
        labels=base.labels,
        top_words=top_words,
        tables=f"index/tables/{run}",
        segments=(),
        records=records.to_json(),
    )
    is_same = is_same and state == base and (earlier or manifest).records == manifest.records
    if earlier and base.heard and is_scored and is_same:
        watch.seconds["score"] = 0.0
        manifest = replace(
            manifest, tables=earlier.tables, segments=earlier.segments, drift=earlier.drift
        )
        made = Indexed(manifest, base.heard, {"scored": 0, "compacted": 0}, lambda: None)
    else:
        size = settings.index.segment_size
        made = update_index(
            db, runner, workspace, state, manifest, earlier, size, changes, watch=watch
        )

    manifest, state = made.manifest, replace(state, index=made.manifest.to_json(), heard=made.heard)
    reported = drift_report(workspace, state)
    for alert in reported["alerts"]:
        log.warning("%s", alert)

    counts = changes.counts(db, found.n_images) | found.counts | made.counts
    counts |= {} if given is None else {"records": n_records}
    summary: dict[str, Any] = {**counts, "drift": reported, "seconds": watch.seconds}
    version = publish_with_taught_words(
        runner.map,
        workspace,
        base,
        manifest,
        summary,
        images=root.location,
        catalogue=catalogue.name,
        records=manifest.records,
        listing=listing.facts,
        stocked=found.stocked,
        corrections=state.corrections,
        heard=made.heard,
    )
    found.tidy_up()
    made.tidy_up()
    return version
