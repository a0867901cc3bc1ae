"""The extraction job: features for every image that lacks them."""

from dataclasses import replace

from cmlmi_spark.collection.deletion_guards import check_collection
from cmlmi_spark.collection.inventory import list_collection
from cmlmi_spark.collection.listing import Walkers
from cmlmi_spark.features.cataloguing import Cataloguing
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.index.keeping_out import without_newly_excluded
from cmlmi_spark.jobs.keeping_records import followed
from cmlmi_spark.jobs.label_sources import labelled_images, labels_for
from cmlmi_spark.progress import Stopwatch
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.verification import refuse_damage
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import Catalogue
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace


def extract(
    runner: Runner,
    workspace: Workspace,
    images: str,
    settings: Settings,
    *,
    labels: str | None = None,
    allow_deletions: bool = False,
) -> Version:
    """With `labels`, read only the images that it names; the others keep their catalogue rows."""
    check_collection(images, workspace, allow_deletions)
    root, features, watch = Folder.at(images), pinned(settings.features), Stopwatch()
    with workspace.running("extract"), Database() as db:
        base = workspace.latest()
        refuse_damage(workspace, base, "training")
        before = Catalogue.open(workspace.folder, base.catalogue)
        with watch.stage("list"):
            walkers, only = Walkers(runner, workspace.folder), None
            listing = list_collection(db, walkers, root, base.listing, settings.collection)
            if labels is not None:
                only = labelled_images(
                    labels_for(db, runner, root, listing.files, labels, settings.labels)
                )
        with watch.stage("extract"):
            limits = None if allow_deletions else settings.index
            found = Cataloguing(
                db, runner, workspace, before, base.stocked, root, listing, features, limits, only
            ).run()
        if found.catalogue != before:
            Verdicts(workspace, base).follow(db, found.changes, found.catalogue, features)
        records = Records.open(workspace.folder, base.records)
        records = followed(db, records, found.changes, found.catalogue, root)
        summary = found.changes.counts(db, found.n_images) | found.counts
        state = replace(
            base, images=root.location, catalogue=found.catalogue.name, listing=listing.facts
        )
        indexed = without_newly_excluded(workspace, state, base)
        version = workspace.publish(
            base,
            "extract",
            {**summary, "seconds": watch.seconds},
            images=root.location,
            extraction={"preset": settings.preset, "features": features.model_dump(mode="json")},
            catalogue=found.catalogue.name,
            records=records.to_json(),
            listing=listing.facts,
            stocked=found.stocked,
            **indexed,
        )
        found.tidy_up()
    return version
