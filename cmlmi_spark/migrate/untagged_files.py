"""Earlier catalogues noted no ETag for a file on a disk, so their age has to tell of a change."""

from datetime import datetime

from cmlmi_spark.workspace.catalogue import Catalogue
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import unique_name


def is_touched(db: Database, catalogue: Catalogue, paired: str) -> str:
    """A condition on listed files, each `paired` with the catalogue's row as `known`.

    If every file's status is newer than the catalogue, they were copied, and their times hold.
    """
    # A disk's tag starts with the time of the file's status.
    is_newer = f"coalesce(etag > '{written_ns(catalogue):d}', false)"
    is_untagged = "known.size IS NOT NULL AND known.etag IS NULL"
    if db.count(f"{paired} WHERE {is_untagged} AND NOT {is_newer}"):
        return f"({is_untagged} AND {is_newer})"
    return "false"


def written_ns(catalogue: Catalogue) -> int:
    """When its oldest layer was."""
    oldest = min((it.name for it in catalogue.layers), default=unique_name())
    time = datetime.fromisoformat(oldest.rpartition("/")[2].partition("-")[0] + "Z")
    return int(time.timestamp()) * 10**9
