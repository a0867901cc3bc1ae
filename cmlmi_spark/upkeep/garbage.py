"""Removes what no kept version, running job or recent reader needs."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import pairwise

from pyarrow import fs

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.migrate.descriptions import FORMER_PLACES
from cmlmi_spark.migrate.storing import migrate, sources
from cmlmi_spark.progress import log
from cmlmi_spark.storage import DiskFullError, Folder
from cmlmi_spark.storage.local import PARTIAL
from cmlmi_spark.upkeep.needed_files import (
    Role,
    contents_of,
    layers_of,
    model_folders,
    named_by,
    named_in,
    stores_of,
)
from cmlmi_spark.upkeep.verification import inspect
from cmlmi_spark.verdicts.draws import PLACE as DRAWS
from cmlmi_spark.verdicts.log import Log
from cmlmi_spark.workspace.feature_directory import directory_files
from cmlmi_spark.workspace.running_jobs import GC, Announcement, announced_jobs
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import KEPT, Version, Workspace, commit_name

# A workspace may share its folder with other files, so only names of these shapes are touched.
UNIQUE = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}(-\w+)?(\.parquet|\.json)?")
DIGEST = re.compile(r"[0-9a-f]{16,}(\.parquet)?")
DIGEST_OR_UNIQUE = re.compile(f"{DIGEST.pattern}|{UNIQUE.pattern}")
STORE = re.compile(r"(\w+-)?[0-9a-f]{16,}")
INSIDE_A_STORE = re.compile(r"level=\d+|_shards|_receipts")
SHAPES = {
    "versions": PARTIAL,
    "running": PARTIAL,
    "catalogues": UNIQUE,
    "labels": UNIQUE,
    "records": UNIQUE,
    "thesauri": UNIQUE,
    "models": UNIQUE,
    "bases": UNIQUE,
    "heads": re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.npz"),
    "index/sketches": re.compile(r"[0-9a-f]{32}\.npy"),
    "index/overlays": UNIQUE,
    **dict.fromkeys(FORMER_PLACES, UNIQUE),
    "index/tables": UNIQUE,
    "index/segments": UNIQUE,
    "index": PARTIAL,
    "work": DIGEST_OR_UNIQUE,
}


@dataclass
class Garbage:
    versions: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Files and folders, in an order that leaves the workspace sound if removal is cut short."""
    n_bytes: int = 0
    running: list[Announcement] = field(default_factory=list)
    """The jobs that kept anything from being removed."""


def collect_garbage(
    workspace: Workspace, keep: int, grace_seconds: float, dry_run: bool
) -> Garbage:
    """Keep the last `keep` versions, and all that was current or was written during the grace."""
    find = partial(_find, workspace, keep, grace_seconds, dry_run)
    workspace.current()
    if dry_run:
        return find()
    with ExitStack() as stack:
        removed = Garbage()
        if not _announce(stack, workspace):
            # On a full disk, remove just enough to be announced. No other job can start either.
            found = find()
            for name in found.names:
                _remove(workspace.folder, found, name, removed)
                if _announce(stack, workspace):
                    break
        found = find()
        for name in found.names:
            _remove(workspace.folder, found, name, removed)
        removed.running = found.running
        _tidy_log(Log(workspace.folder))
        return removed


def _tidy_log(log: Log) -> None:
    """Safe beside any reader or writer."""
    for place in (log.imports.place, KEPT, DRAWS):
        log.folder.remove_abandoned(place)
    for journal in log.journals:
        log.folder.remove_abandoned(journal.place)
        log.folder.remove_abandoned(journal.place_of_packs)
        if journal.packs():
            with suppress(DiskFullError):
                journal.pack(everything=True)


def _announce(stack: ExitStack, workspace: Workspace) -> bool:
    try:
        stack.enter_context(workspace.running(GC))
    except DiskFullError:
        return False
    return True


def _remove(folder: Folder, found: Garbage, name: str, removed: Garbage) -> None:
    removed.n_bytes += sum(it.size for it in _files(folder, name))
    folder.delete(name)
    removed.names.append(name)
    if name.startswith("versions/"):
        removed.versions += [it for it in found.versions if commit_name(it) == name]


def _find(workspace: Workspace, keep: int, grace_seconds: float, dry_run: bool) -> Garbage:
    folder = workspace.folder
    jobs = announced_jobs(folder)
    if running := [job for job in jobs if job.is_alive and job.action != GC]:
        return Garbage(running=running)
    horizon = time.time() - grace_seconds
    history = workspace.history()
    try:
        if not dry_run:  # What is yet to be converted may be all that holds verdicts or features.
            migrate(workspace, history[-1], *(it for it in history if it.format > 1))
    except DiskFullError:
        log.warning("Only scratch is removed until there is room to convert this older workspace.")
        scratch = _listed(folder, "work", SHAPES["work"])
        return Garbage(names=[it for it in scratch if _is_expired(folder, it, horizon)])
    # An older version may be all that is left of a model or of people's tags.
    for damage in inspect(folder, history[-1], thorough=False, features=False).damage:
        if damage.role in (Role.MODEL, Role.LABELS, Role.VERDICTS):
            raise damage.as_error(folder)
    dropped = [
        version.number
        for version, successor in pairwise(history[: max(len(history) - keep + 1, 0)])
        if datetime.fromisoformat(successor.created).timestamp() <= horizon
    ]
    kept = [version for version in history if version.number not in dropped]
    names = [
        *map(commit_name, dropped),
        *(job.name for job in jobs if not job.is_alive),
        *_unneeded(folder, kept, horizon),
    ]
    try:
        names += list(_unneeded_features(folder, kept, horizon))
    except DamagedFileError as error:
        log.warning(
            "%s is damaged, so no features are removed while a kept version needs it. "
            "'cmlmi verify' checks the current one.",
            error.place,
        )
    files = {it.path: it.size for name in names for it in _files(folder, name)}
    return Garbage(dropped, names, sum(files.values()))


def _unneeded(folder: Folder, kept: list[Version], horizon: float) -> Iterator[str]:
    needed = {name for version in kept for name in named_by(version)} | sources(kept)
    needed |= {part for model in named_in("models", kept) for part in model_folders(folder, model)}
    needed |= {it for name in named_in("catalogues", kept) for it in layers_of(folder, name)}
    for place, shape in SHAPES.items():
        for name in _listed(folder, place, shape):
            if name not in needed and _is_expired(folder, name, horizon):
                yield name


def _unneeded_features(folder: Folder, kept: list[Version], horizon: float) -> Iterator[str]:
    """Stores and files that hold no kept image. None while a killed extraction may be resumed."""
    stores = stores_of(folder, kept, named_in("models", kept))
    with Database() as db:
        catalogued = contents_of(db, folder, named_in("catalogues", kept))
        # An example may lie outside the collection, where nothing could extract it again.
        judged = Log(folder).files(db, Log(folder).every_import())
        wanted = f"(FROM {catalogued} UNION ALL SELECT content FROM {judged})"
        in_use = [it for store in stores.values() for it in store.shards.stock().in_use(db, wanted)]
    live = {f"features/{name}" for names in in_use for name in names}

    roots = [it for it in _listed(folder, "features", STORE) if not it.endswith(".partial")]
    places = [it for root in ("features", *roots) for it in _listed(folder, root, INSIDE_A_STORE)]
    found = [it for place in places for it in _listed(folder, place, DIGEST_OR_UNIQUE)]
    halves = [it for it in (*places, *found) if it.endswith(".partial")]
    directory = {f"features/{it}" for it in directory_files(folder.child("features"))}
    yield from halves
    yield from (it for it in _listed(folder, "features/_directory", UNIQUE) if it not in directory)
    files = sorted(set(found).difference(halves, live), key=lambda it: ("/level=" in it, it))
    if not all(_is_old(folder, it, horizon) for it in files if "/_receipts/" in it):
        return
    needed = {"/".join(name.split("/")[:2]) for name in live}
    unused = [it for it in roots if it not in needed and _is_old(folder, it, horizon)]
    dead = [it for it in files if "/".join(it.split("/")[:2]) not in unused]
    # A shard goes whole or not at all, though its files were written at different times.
    young = {it.rpartition("/")[2] for it in dead if not _is_old(folder, it, horizon)}
    yield from (it for it in dead if it.rpartition("/")[2] not in young)
    yield from unused


def _listed(folder: Folder, place: str, shape: re.Pattern[str]) -> list[str]:
    if folder.info(place).type != fs.FileType.Directory:
        return []
    names = sorted(entry.base_name for entry in folder.entries(place))
    return [f"{place}/{it}" for it in names if shape.fullmatch(it) or PARTIAL.fullmatch(it)]


def _is_expired(folder: Folder, name: str, horizon: float) -> bool:
    """The grace is for what can be read or resumed, which half a file and an evaluation cannot."""
    place, _, base_name = name.rpartition("/")
    is_scratch = PARTIAL.fullmatch(base_name) or (place == "work" and UNIQUE.fullmatch(base_name))
    # A job that is starting, and gc itself, write in `running`.
    return bool(is_scratch and place != "running") or _is_old(folder, name, horizon)


def _is_old(folder: Folder, name: str, horizon: float) -> bool:
    return all(file.mtime_ns / 1e9 <= horizon for file in _files(folder, name))


def _files(folder: Folder, name: str) -> list[fs.FileInfo]:
    found = [folder.info(name)]
    if found[0].type == fs.FileType.Directory:
        with suppress(FileNotFoundError):
            found = folder.entries(name, recursive=True)
    return [it for it in found if it.type == fs.FileType.File]
