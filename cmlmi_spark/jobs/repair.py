"""The repair job: rebuilds the damaged files that follow from others, and publishes the result."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from cmlmi_spark.collection.exclusion import Exclusions
from cmlmi_spark.collection.inventory import list_collection
from cmlmi_spark.collection.listing import LISTING, LeftOut, Listing, Walkers
from cmlmi_spark.errors import InputError
from cmlmi_spark.features.cataloguing import Catalogued, Cataloguing
from cmlmi_spark.index.file_rows import stored_files
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.index.updating import holding, update_index
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.needed_files import CONTENTS, Role, Store, without_features
from cmlmi_spark.upkeep.verification import Findings
from cmlmi_spark.workspace.catalogue import Catalogue, Difference
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.shard_lists import shard_of
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name


def repair(
    runner: Runner, workspace: Workspace, findings: Findings, settings: Settings
) -> list[str]:
    """Returns what is lost for good, each with what to do. Models and labels stay as they are."""
    with workspace.running("repair"), Database() as db:
        base = findings.version
        workspace.unless_overtaken(base, "repair", ["catalogue", "index"])
        job = _Repair(db, runner, workspace, findings, settings, base)
        job.run()
        changed = (
            it
            for it in ("catalogue", "records", "index", "heard")
            if getattr(job.state, it) != getattr(base, it)
        )
        if changes := {name: getattr(job.state, name) for name in changed}:
            workspace.publish(base, "repair", job.counts, **changes)
        for tidy_up in job.tidy_ups:
            tidy_up()
        return job.lost


@dataclass
class _Repair:
    db: Database
    runner: Runner
    workspace: Workspace
    findings: Findings
    settings: Settings
    state: Version
    """The version to publish, as far as it is mended."""
    counts: dict[str, int] = field(default_factory=lambda: {"extracted": 0, "scored": 0})
    lost: list[str] = field(default_factory=list)
    tidy_ups: list[Callable[[], None]] = field(default_factory=list)

    @property
    def folder(self) -> Folder:
        return self.workspace.folder

    @property
    def damaged(self) -> set[str]:
        return {it.name for it in self.findings.damage}

    def run(self) -> None:
        self._discard_records()
        findings, base = self.findings, self.state
        manifest = Manifest.from_json(base.index) if base.index else None
        models = [manifest.model, base.model] if manifest else []
        model = next((it for it in models if it and findings.can_tag(it)), None)
        index_store = Store.of_model(self.folder, model) if model else None

        emptied = self._discard_features()
        if findings.of(Role.CATALOGUE):
            self._list_again(index_store or next(iter(findings.stores.values())))
        for store, contents in emptied:
            self._extract(store, self.state.catalogue, str(base.images), contents)
        if manifest is None or model is None or index_store is None:
            return
        catalogue = self._catalogue_of(manifest)
        lacking = self._extract(index_store, catalogue, manifest.collection, None)
        if lacking:
            self.lost.append(
                f"The features of {lacking:,} indexed images cannot be rebuilt, since the files "
                f"have changed or are gone from {manifest.collection}: run 'cmlmi reindex', naming "
                "the folder if it has moved."
            )
        mended = replace(manifest, catalogue=catalogue)
        if findings.of(Role.SEGMENT) or not self._has_its_tables(manifest):
            mended = self._index(mended, model, index_store)
        if mended.model != manifest.model:
            self.lost += (
                f"{it.name} cannot be rebuilt, so the index now answers from the current model: "
                "run 'cmlmi reindex' to bring in that model's labels too."
                for it in findings.damage
                if f"{it.name}/".startswith(
                    tuple(f"{part}/" for part in findings.parts[manifest.model])
                )
            )
        if mended != manifest:
            index = replace(mended, run=unique_name()).to_json()
            self.state = replace(self.state, index=index)

    def _discard_records(self) -> None:
        """The index keeps its ids and scores until the next reindex."""
        for damage in self.findings.of(Role.RECORDS):
            self.lost.append(
                f"{damage.name} cannot be rebuilt, so some records are gone or out of date: run "
                "'cmlmi reindex --records FILE' with all of them."
            )

        def sound(stored: dict[str, Any] | None) -> dict[str, Any] | None:
            return Records.open(self.folder, stored).without(self.damaged).to_json()

        if self.findings.of(Role.RECORDS):
            index = self.state.index
            index = index and index | {"records": sound(index.get("records")), "run": unique_name()}
            self.state = replace(self.state, records=sound(self.state.records), index=index)

    def _discard_features(self) -> list[tuple[Store, str | None]]:
        """The contents that each store may lose, or None where no file can tell."""
        names = [it.name for it in self.findings.of(Role.FEATURES) if "/" in it.name]
        shards = {shard_of(name.removeprefix("features/")) for name in names}
        stores, lost = list(self.findings.stores.values()), []
        for shard in shards:
            lost.append(next(filter(None, (it.shards.held_by(shard) for it in stores)), []))
        for name in names:
            self.folder.delete(name)
        contents = self.db.spool(CONTENTS, (pa.table([strings(it)], CONTENTS) for it in lost))
        return [(store, contents if all(lost) else None) for store in stores if names]

    def _list_again(self, store: Store) -> None:
        """A damaged part's files are read, since only it knew which bytes they hold."""
        root, sound = Folder(str(self.state.images)), Catalogue(self.folder)
        if self.state.catalogue not in self.damaged:
            sound = Catalogue.open(self.folder, self.state.catalogue).without(self.damaged)
        state = replace(self.state, catalogue=None)
        try:
            walkers = Walkers(self.runner, self.folder)
            listing = list_collection(
                self.db, walkers, root, state.listing, self.settings.collection
            )
            found = self._catalogue(sound, root, listing, store)
        except InputError as error:
            log.warning("%s", error)
            self.lost.append(
                f"{self.state.catalogue} cannot be rebuilt without the images of {root}: run "
                "'cmlmi reindex IMAGES' or 'cmlmi extract IMAGES' once they can be read."
            )
        else:
            self.tidy_ups.append(found.tidy_up)
            state = replace(state, catalogue=found.catalogue.name)
        self.state = state

    def _catalogue(
        self, before: Catalogue, root: Folder, files: Listing, store: Store
    ) -> Catalogued:
        job = Cataloguing(
            self.db, self.runner, self.workspace, before, None, root, files, store.settings
        )
        found = job.run()
        self.counts["extracted"] += found.counts["extracted"]
        return found

    def _has_its_tables(self, manifest: Manifest) -> bool:
        return all(self.findings.is_sound(layer.name) for layer in manifest.layers)

    def _extract(self, store: Store, catalogue: str | None, root: str, among: str | None) -> int:
        """Features for the catalogue's images that lack them. Returns how many still do."""
        db, before = self.db, Catalogue.open(self.folder, catalogue)
        rows = before.relation(db)
        if among:
            rows = f"(FROM {rows} SEMI JOIN {among} USING (content))"
        if not db.count(rows := self._lacking(store, rows)):
            return 0
        files = f"(SELECT {', '.join(LISTING.names)} FROM {rows})"
        listing = Listing(files, {}, LeftOut(Exclusions(), {}))
        # Its receipts pair the times of then with the bytes of now.
        self._catalogue(before, Folder(root), listing, store).tidy_up()
        return db.count(self._lacking(store, rows))

    def _lacking(self, store: Store, files: str) -> str:
        contents = without_features(self.db, store.shards.stock(), files)
        return self.db.keep(f"FROM {files} SEMI JOIN {contents} USING (content)")

    def _catalogue_of(self, manifest: Manifest) -> str:
        """A sound catalogue of the indexed images, or failing that, of those there are now."""
        if self.findings.is_sound(manifest.catalogue):
            return manifest.catalogue
        db, latest = self.db, self.state.catalogue
        images = Catalogue.open(self.folder, latest).images(db)
        if self._has_its_tables(manifest):
            stored = stored_files(db, self.folder, manifest.segments)
            indexed = f"(SELECT image, content FROM {stored})"
            difference = Difference.of(db, indexed, images)
            if difference.n_gone or difference.n_came:
                return self._write_catalogue(indexed)
        return latest or self._write_catalogue(images)

    def _write_catalogue(self, images: str) -> str:
        """With no times, so no run takes these files for unchanged."""
        empty = Catalogue(self.folder)
        rows = (
            f"(FROM {empty.relation(self.db)} UNION ALL BY NAME SELECT *, 0 AS size FROM {images})"
        )
        return str(empty.with_changes(self.db, rows).name)

    def _index(self, manifest: Manifest, model: str, store: Store) -> Manifest:
        folder, is_sound = self.folder, self.findings.is_sound
        segments = tuple(
            it.without(self.damaged) for it in manifest.segments if is_sound(it.scores)
        )
        earlier = replace(manifest, segments=segments)

        db, held = self.db, holding(earlier, Scoring(folder, model), manifest.top_words)
        images = Catalogue.open(folder, manifest.catalogue).images(db)
        scored = db.parquet(folder, [it.scores for it in held], CONTENTS)
        unscored = db.keep(
            f"FROM {self._lacking(store, images)} ANTI JOIN {scored} USING (content)"
        )
        if count := db.count(unscored):
            catalogue = self._write_catalogue(f"(FROM {images} ANTI JOIN {unscored} USING (image))")
            manifest = replace(manifest, catalogue=catalogue)
            self.lost.append(f"Until then, search leaves out {count:,} images.")

        made = update_index(
            self.db,
            self.runner,
            self.workspace,
            self.state,
            replace(manifest, model=model),
            earlier,
            self.settings.index.segment_size,
            rewrite=[it.name for it in segments if not is_sound(it.postings)],
        )
        self.counts["scored"] += made.counts["scored"]
        self.tidy_ups.append(made.tidy_up)
        self.state = replace(self.state, heard=made.heard)
        # Files may have been renumbered by the loss of a whole segment.
        tables = f"index/tables/{unique_name()}"
        return replace(made.manifest, tables=tables, drift=manifest.drift)
