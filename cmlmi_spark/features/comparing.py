"""How a listing of the collection differs from its catalogue."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from cmlmi_spark.collection.deletion_guards import left_out_among
from cmlmi_spark.collection.listing import LISTING, Listing, unreadable_by_name
from cmlmi_spark.errors import CmlmiError
from cmlmi_spark.images.files import FAULTS, read_file
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import NAMES, Catalogue
from cmlmi_spark.workspace.formats import older_formats
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings

MOST_TRIED_IN_PASSING = 1000
"""Files that could not be opened. More than this are shared out with the new ones."""


class Compared(NamedTuple):
    """Each is a relation."""

    old: str
    """The catalogue's rows of at least the files below."""
    due: str
    """To be read, as DUE."""
    changes: str
    """Catalogue rows that need no reading."""
    missing: str
    """Images that are gone, and not by the user's wish."""
    arrived: str
    left_out: str
    """Known files that are now left out."""


@dataclass(frozen=True)
class Comparison:
    db: Database
    root: Folder
    catalogue: Catalogue
    listing: Listing
    receipts: str
    """Catalogue rows that a killed run left."""
    only: str | None
    """The `image`s to read, if not all."""

    def suspects(self) -> str:
        """Hashes of the names that may have changed. Ten million of these rows fit in memory."""
        db, known = self.db, self.catalogue.relation(self.db, LISTING.names)
        facts = """
            hash(image) AS name, size,
            CASE WHEN etag IS NOT NULL THEN hash(etag) ELSE hash(modified_ns) END AS version"""
        # A file that could not be opened has no time, and so matches none.
        return db.keep(f"""
            SELECT name FROM (SELECT {facts}, true AS is_sound FROM {self.listing.files}) listed
            FULL JOIN (SELECT {facts}, modified_ns IS NOT NULL AS is_sound FROM {known}) known
            USING (name, size, version)
            WHERE NOT coalesce(listed.is_sound AND known.is_sound, false)
            UNION ALL SELECT hash(image) FROM {self.receipts}""")

    def run(self, suspects: str, lacking: str) -> Compared:
        """`lacking` has the `image` and `shard` of the known files that lack some features."""
        db = self.db
        suspects = f"(FROM {suspects} UNION ALL SELECT hash(image) FROM {lacking})"
        listed, known = self.listing.files, self.catalogue.relation(db)
        if not db.count(suspects):
            listed, known = (f"(FROM {it} LIMIT 0)" for it in (listed, known))
        old = db.keep(f"FROM {known} SEMI JOIN {suspects} ON hash(image) = name")
        # An inventory may name several versions of a file.
        paired = db.keep(f"""
            SELECT image, listed.size, listed.modified_ns, listed.etag, known
            FROM (
                FROM {listed} SEMI JOIN {suspects} ON hash(image) = name QUALIFY
                row_number() OVER (PARTITION BY image ORDER BY modified_ns DESC, etag DESC) = 1
            ) listed LEFT JOIN (
                SELECT *, true AS is_receipt FROM {self.receipts}
                UNION ALL SELECT *, false FROM {old} ANTI JOIN {self.receipts} USING (image)
            ) known USING (image)""")
        judged = f"""(
            SELECT *, (NOT is_same OR shard IS NOT NULL) AND {self._is_asked_for} AS is_due
            FROM (SELECT *, {self._is_same(paired)} AS is_same FROM {paired})
            LEFT JOIN (SELECT image, min(shard) AS shard FROM {lacking} GROUP BY ALL) USING (image)
        )"""
        due = db.keep(f"""
            SELECT image, size, modified_ns, etag, coalesce(shard, -1) AS shard
            FROM {judged} WHERE is_due""")
        gone = db.keep(f"FROM {old} ANTI JOIN {paired} USING (image)")
        # A row that lacks an ETag takes one on without reading the file.
        changes = db.keep(f"""
            SELECT image, known.size, known.modified_ns,
                   coalesce(known.etag, if(is_same, etag, NULL)) AS etag,
                   known.content, known.skipped, known.taken
            FROM {judged} WHERE NOT is_due
            AND (known.is_receipt OR is_same AND known.etag IS NULL AND etag IS NOT NULL)
            UNION ALL BY NAME SELECT image FROM {gone}""")
        left_out = left_out_among(db, gone, self.listing.left_out)
        missing = f"(FROM {gone} ANTI JOIN {left_out} USING (image) WHERE content IS NOT NULL)"
        arrived = f"(SELECT image, size FROM {paired} ANTI JOIN {old} USING (image))"
        left_out = f"(FROM {gone} SEMI JOIN {left_out} USING (image))"
        return Compared(old, due, changes, missing, arrived, left_out)

    @property
    def _is_asked_for(self) -> str:
        return f"image IN (SELECT image FROM {self.only})" if self.only else "true"

    def _is_same(self, paired: str) -> str:
        """Whether a file is as it was last seen: by its ETag if both have one, or by its time."""
        still_closed = self.db.spool(NAMES, self._still_closed(paired))
        is_touched = "false"
        if self.root.is_local:
            is_touched = older_formats("untagged_files").is_touched(self.db, self.catalogue, paired)
        return f"""coalesce(
            size = known.size AND NOT {is_touched} AND CASE
                WHEN known.modified_ns IS NULL THEN image IN (FROM {still_closed})
                ELSE coalesce(etag = known.etag, modified_ns = known.modified_ns) END, false)"""

    def _still_closed(self, paired: str) -> Iterator[pa.Table]:
        """Files that still cannot be opened must not make every night a busy one."""
        closed, n_tried = f"{paired} WHERE size = known.size AND known.modified_ns IS NULL", 0
        for rows in self.db.batches(f"SELECT image, known.skipped FROM {closed}"):
            images = []
            for image, skipped in zip(*rows.to_pydict().values(), strict=True):
                if not (reason := unreadable_by_name(self.root, image)):
                    n_tried += 1
                    reason = _fault(self.root, image) if n_tried <= MOST_TRIED_IN_PASSING else None
                if reason and (skipped or "").endswith(reason):
                    images.append(image)
            yield pa.Table.from_arrays([strings(images)], schema=NAMES)


def _fault(root: Folder, image: str) -> str | None:
    """A failure of the storage is left for the reading to retry."""
    try:
        read_file(root, image, limit=1)
    except (OSError, CmlmiError) as error:
        return FAULTS.get(getattr(error, "errno", 0))
    return None
