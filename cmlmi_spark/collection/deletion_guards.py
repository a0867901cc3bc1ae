"""Refusals that keep a wrong path or a dropped mount from emptying the index."""

from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs

from cmlmi_spark.collection.listing import LeftOut, Lister, Listing
from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.sections import IndexSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import NAMES, Catalogue, Difference
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings
from cmlmi_spark.workspace.versions import Workspace

NAMES_TO_PEEK_AT = 100


def check_collection(images: str, workspace: Workspace, allow_deletions: bool = False) -> None:
    """The checks that are cheap enough to make before Spark starts."""
    is_new = workspace.latest().catalogue is None
    root = Folder.at(images)
    kind = root.info().type if images else fs.FileType.NotFound
    if kind == fs.FileType.NotFound:
        place = root if images else "''"
        raise InputError(f"There is no folder {place}: check its name, and that it is mounted.")
    if kind != fs.FileType.Directory:
        raise InputError(f"{root} is a file: name the folder that holds the images.")
    if (is_new or not allow_deletions) and _is_empty(root):
        raise no_images(root, is_new)


def no_images(root: Folder, is_new: bool, listing: Listing | None = None) -> InputError:
    remedy = (
        "name the folder that holds them"
        if is_new
        else "check that it is mounted, or pass --allow-deletions to drop them all"
    )
    left_out = ""
    if listing and listing.left_out.paths:
        path, reason = min(listing.left_out.paths.items())
        left_out = f" What is left out, such as {path!r} ({reason}), needs --include."
    if listing and (inventory := listing.facts.get("inventory")):
        remedy = f"check that the paths in {inventory} lie inside it"
    return InputError(f"There are no images in {root}: {remedy}.{left_out}")


def left_out_among(db: Database, files: str, left_out: LeftOut) -> str:
    """The `image`s of a relation that are now left out on purpose, which is no loss."""
    tables = db.batches(f"SELECT image FROM {files}") if left_out.paths else ()
    names = (strings(list(filter(left_out.reason, it["image"].to_pylist()))) for it in tables)
    return db.spool(NAMES, (pa.Table.from_arrays([it], schema=NAMES) for it in names))


@dataclass(frozen=True)
class DeletionGuard:
    """Each check takes all that is missing for lost, and looks closer only if that refuses."""

    db: Database
    root: Folder
    limits: IndexSettings
    n_known: int

    def check_listing(self, missing: str, arrived: str) -> None:
        """Before any file is read. A new file of the same `size` may be a lost one, renamed."""
        if self._is_too_many(n_missing := self.db.count(missing)):
            n_alike = self.db.count(f"{missing} SEMI JOIN {arrived} USING (size)")
            self._refuse(n_missing - min(self.db.count(arrived), n_alike), "are gone")

    def check_catalogue(self, changes: Difference, after: Catalogue, left_out: LeftOut) -> None:
        """Once contents are known: an image is lost if neither its name nor its bytes stay."""
        if self._is_too_many(changes.n_gone - changes.n_changed):
            db, removed = self.db, f"(FROM {changes.gone} WHERE NOT is_edit)"
            lost = db.keep(f"FROM {removed} ANTI JOIN {after.images(db)} USING (content)")
            n_lost = db.count(lost) - db.count(left_out_among(db, lost, left_out))
            self._refuse(n_lost, "are gone or unreadable")

    def _is_too_many(self, lost: int) -> bool:
        limits, total = self.limits, self.n_known
        is_many = lost > limits.max_lost_files and lost > limits.max_lost_share * total
        return lost > 0 and (is_many or 2 * lost >= total)

    def _refuse(self, lost: int, fate: str) -> None:
        if self._is_too_many(lost):
            raise InputError(
                f"{lost:,} of {self.n_known:,} known images {fate} in {self.root}, so nothing was "
                "changed: check the folder and its mount, or pass --allow-deletions if this is "
                "meant."
            )


def _is_empty(root: Folder) -> bool:
    """Only if it surely is: the patterns may let in a folder, or leave out one that is closed."""
    try:
        found = Lister(root).walk([""], NAMES_TO_PEEK_AT, NAMES_TO_PEEK_AT, is_strict=True)
    except InputError:
        return False
    return not (found.files or found.links or found.left_out or found.folders)
