"""Brings the catalogue and a feature store up to date with the collection, publishing nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from cmlmi_spark.collection.deletion_guards import DeletionGuard, no_images
from cmlmi_spark.collection.listing import Listing
from cmlmi_spark.errors import InputError
from cmlmi_spark.features.batches import DUE, extract_files
from cmlmi_spark.features.comparing import Compared, Comparison
from cmlmi_spark.features.merging import merge_small_shards
from cmlmi_spark.features.registry import feature_store, shard_size
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings.sections import FeatureSettings, IndexSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import CATALOGUE, Catalogue, Difference
from cmlmi_spark.workspace.feature_locations import Stock
from cmlmi_spark.workspace.feature_store import FeatureStore, content_digest
from cmlmi_spark.workspace.receipts import Receipts
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Workspace

INCOMPLETE = pa.schema([CATALOGUE.field("content"), DUE.field("shard")])
SKIPPED_TO_NAME = 5


@dataclass(frozen=True)
class Catalogued:
    catalogue: Catalogue
    changes: Difference
    n_images: int
    counts: dict[str, int]
    stocked: str | None
    """For `Version.stocked`."""
    tidy_up: Callable[[], None]
    """To call once a version names the catalogue."""


@dataclass(frozen=True)
class Cataloguing:
    db: Database
    runner: Runner
    workspace: Workspace
    before: Catalogue
    stocked: str | None
    root: Folder
    listing: Listing
    features: FeatureSettings
    limits: IndexSettings | None = None
    """None allows any deletions."""
    only: pa.ChunkedArray | None = None
    """The names of the files to read, if not all."""
    read_dates: bool = False
    """Whether to read again the files whose capture dates were never looked for."""

    @property
    def is_idle(self) -> bool:
        """Whether the files are as the catalogue has them. It does not look at the features."""
        return not (self.db.count(self._compared.due) or self.db.count(self._compared.changes))

    def unchanged(self) -> Catalogued:
        """In place of `run`, if it is idle and no features are needed."""
        (n_images, n_skipped), before = self._known, self.before
        counts = {"skipped": n_skipped, "extracted": 0, "files_read": 0, "bytes_read": 0}
        nothing = Difference.between(self.db, before, before)
        return Catalogued(before, nothing, n_images, counts, self.stocked, lambda: None)

    def run(self) -> Catalogued:
        db, runner, store, compared = self.db, self.runner, self._store, self._compared
        stock, receipts = store.stock().entered(db), self._receipts
        has_receipts = db.count(self._comparison.receipts) > 0
        if self.stocked != self._stocked(self.before, stock) or has_receipts:
            lacking = self._lacking(stock, compared.changes)
            compared = self._comparison.run(self._suspects, lacking) if lacking else compared
        read = extract_files(
            db, runner, self.root, store, self.features, stock.directory, receipts, compared.due
        )
        if n_extracted := read.counts["extracted"]:
            merge_small_shards(runner, store, stock, shard_size(self.features), n_extracted)
            stock = store.stock().entered(db)

        rows = f"(FROM {compared.changes} UNION ALL SELECT * EXCLUDE (extracted) FROM {read.rows})"
        self._refuse_only_bad_files(rows)
        old = f"(FROM {compared.old} SEMI JOIN {rows} USING (image))"
        catalogue = self.before.with_changes(db, db.keep(f"FROM {rows} EXCEPT FROM {old}"))
        changes = Difference.of(db, old, rows)
        n_images, n_skipped = self._known
        counts = {"skipped": n_skipped + self._report_skipped(old, rows), **read.counts}
        if self.limits and self.only is None:
            guard = self._guard(self.limits, compared)
            guard.check_catalogue(changes, catalogue, self.listing.left_out)
        n_images += changes.n_came - changes.n_gone
        stocked = self._stocked(catalogue, stock) if self.only is None else None
        tidy_up = receipts.discard if counts["files_read"] or has_receipts else lambda: None
        return Catalogued(catalogue, changes, n_images, counts, stocked, tidy_up)

    @cached_property
    def _store(self) -> FeatureStore:
        return feature_store(self.workspace.folder, self.features)

    @cached_property
    def _receipts(self) -> Receipts:
        return Receipts(self._store.folder)

    @cached_property
    def _known(self) -> tuple[int, int]:
        """How many of the catalogue's files are images, and how many are skipped."""
        files = self.before.relation(self.db, ["content"])
        return self.db.rows(f"SELECT count(content), count(*) - count(content) FROM {files}")[0]

    @cached_property
    def _comparison(self) -> Comparison:
        db, receipts = self.db, self._receipts.left_over(self.db)
        only = None if self.only is None else db.arrow(pa.table({"image": self.only}))
        return Comparison(db, self.root, self.before, self.listing, receipts, only)

    @cached_property
    def _suspects(self) -> str:
        return self._comparison.suspects()

    @cached_property
    def _undated(self) -> str:
        if not self.read_dates:
            return self.db.spool(DUE, [])
        files = self.before.relation(self.db, ["image", "content", "taken"])
        return self.db.keep(
            f"SELECT image, -1 AS shard FROM {files} WHERE content IS NOT NULL AND taken IS NULL"
        )

    @cached_property
    def _compared(self) -> Compared:
        db, is_new = self.db, self.before.name is None
        if (self.limits or is_new) and not db.rows(f"FROM {self.listing.files} LIMIT 1"):
            raise no_images(self.root, is_new, self.listing)
        compared = self._comparison.run(self._suspects, self._undated)
        [(count, image)] = db.rows(f"SELECT count(*), min(image) FROM {compared.left_out}")
        if count:
            log.warning(
                "%d known images are now left out, such as %r (%s). --include takes that back.",
                *(count, image, self.listing.left_out.reason(image)),
            )
        if self.limits:
            self._guard(self.limits, compared).check_listing(compared.missing, compared.arrived)
        return compared

    def _guard(self, limits: IndexSettings, compared: Compared) -> DeletionGuard:
        n_left_out = self.db.value(f"SELECT count(content) FROM {compared.left_out}")
        return DeletionGuard(self.db, self.root, limits, self._known[0] - n_left_out)

    def _stocked(self, catalogue: Catalogue, stock: Stock) -> str:
        return content_digest(f"{catalogue.name} {self._store.key} {stock.digest}".encode())

    def _lacking(self, stock: Stock, from_receipts: str) -> str | None:
        """The `image` and `shard` of the known files that lack some features, if any do."""
        db = self.db
        files = (
            f"(FROM {self.before.images(db)} UNION ALL SELECT image, content FROM {from_receipts})"
        )
        contents = db.spool(INCOMPLETE, (it.incomplete() for it in stock.places(db, files)))
        if not db.count(contents):
            return None
        return db.keep(f"""
            SELECT image, shard FROM {files} JOIN {contents} USING (content)
            UNION ALL SELECT image, shard FROM {self._undated}""")

    def _refuse_only_bad_files(self, rows: str) -> None:
        if not self.before.size:
            first = "SELECT image, content, skipped FROM {} ORDER BY content IS NULL, image LIMIT 1"
            for image, content, reason in self.db.rows(first.format(rows)):
                if content is None:
                    raise InputError(
                        f"No image in {self.root} can be read ({image}: {reason}): "
                        "name a folder of ordinary pictures."
                    )

    def _report_skipped(self, old: str, rows: str) -> int:
        """Names the first files that are newly skipped. Returns by how many the skipped grow."""
        db, (were, are) = self.db, (f"(FROM {it} WHERE skipped IS NOT NULL)" for it in (old, rows))
        named = db.rows(f"""
            SELECT image, skipped, count(*) OVER () FROM {are} ANTI JOIN {were} USING (image)
            ORDER BY image LIMIT {SKIPPED_TO_NAME}""")
        for image, reason, _ in named:
            log.warning("Skipped %r: %s", image, reason)
        if named and (more := named[0][2] - len(named)):
            log.warning("Skipped %d more: 'cmlmi status --json' lists them all.", more)
        return db.count(are) - db.count(were)
