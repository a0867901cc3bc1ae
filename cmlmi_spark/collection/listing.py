"""Finding a collection's images, accounting for all its other files, and reading their bytes."""

import errno
import math
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.collection.exclusion import HIDDEN, Exclusions, excluded_by, left_out_with
from cmlmi_spark.collection.links import Links, real_path
from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.images.file_names import (
    UNSUPPORTED_FORMATS,
    extension,
    has_image_extension,
    has_unnamed_folder,
    local_path,
    name_as_text,
)
from cmlmi_spark.images.files import FAULTS, read_file
from cmlmi_spark.numerics.arrow_columns import map_distinct, true_at, whole
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.storage import Folder, Listed
from cmlmi_spark.storage.folder import IN_A_BUCKET
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_arrow, joined, read_batches, strings, write_table
from cmlmi_spark.workspace.versions import unique_name

LISTING = pa.schema(
    [
        ("image", pa.string()),
        ("size", pa.int64()),
        ("modified_ns", pa.int64()),
        ("etag", pa.string()),
    ]
)
NOT_AN_IMAGE = "not an image"
LISTED_ALREADY = "a link to a folder that is listed already"
# Snapshots can be a hundred times the collection, so only so many are opened for each reason.
FOLDERS_TO_COUNT = 200
EXTENSIONS_TO_COUNT, MOST_EXTENSIONS = 50, 1000
# A task hands back the subfolders that it has not reached, so one deep branch is shared out again.
DEEPER_FOLDERS_PER_TASK, FOLDERS_PER_TASK, TASKS_PER_CORE = 500, 100, 2
FILES_PER_TASK = 262_144
FILES_HERE = 131_072
FOLDERS_HERE, REMOTE_FOLDERS_HERE = 5000, 50
"""About what can be listed while Spark would start."""
KEYS_A_PAGE, NAMES_IN_A_FLAT_PAGE = 1000, 100
ROWS_AT_ONCE = 20_000


class Entry(NamedTuple):
    name: str
    is_folder: bool = False
    is_link: bool = False
    facts: tuple[Any, ...] | None = None
    """An image's size, time of change and ETag."""


class TooManyFiles(Exception):
    """One folder holds more than its caller has room for."""


@dataclass
class Found:
    """What some folders hold. Paths are relative to the root."""

    files: list[pa.Table] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    """Those still to be listed."""
    links: list[str] = field(default_factory=list)
    """To folders."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for images, and for folders, whose paths then end in `/`. See `summary`."""
    passed_over: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Files, by reason and extension."""
    counted: set[str] = field(default_factory=set)
    """The folders of `left_out` whose files are in `passed_over` already."""
    more_folders: Counter[str] = field(default_factory=Counter)
    """By reason, those that `left_out` no longer names."""

    def add(self, other: "Found") -> None:
        self.files += other.files
        self.folders += other.folders
        self.links += other.links
        self.left_out |= other.left_out
        self.passed_over.update(other.passed_over)
        self.counted |= other.counted
        self.more_folders.update(other.more_folders)

    def table(self) -> pa.Table:
        return joined(LISTING, self.files)

    def summary(self) -> "Found":
        """For the driver: no files or folders, and only the first few paths for each reason."""
        summary = Found(links=self.links, more_folders=self.more_folders.copy())
        named = Counter[tuple[str, bool]]()
        for path, reason in sorted(self.left_out.items()):
            is_folder = path.endswith("/")
            if named[reason, is_folder] <= FOLDERS_TO_COUNT * is_folder or reason == LISTED_ALREADY:
                summary.left_out[path] = reason
                named[reason, is_folder] += 1
            elif is_folder:
                summary.more_folders[reason] += 1
        summary.counted = self.counted & summary.left_out.keys()
        for place, ((reason, ending), count) in enumerate(self.passed_over.most_common()):
            summary.passed_over[reason, ending if place < MOST_EXTENSIONS else "*"] += count
        return summary


@dataclass(frozen=True)
class Lister:
    root: Folder
    exclusions: Exclusions = field(default_factory=Exclusions)
    trees: frozenset[bytes] = frozenset()
    """The real paths of the folders that followed links lead to."""

    def folder(self, subfolder: str, most: float = math.inf) -> Found:
        """In a bucket, it may take in the folders below. Past `most` names, raises TooManyFiles."""
        try:
            keys = _all_keys_below(self.root, subfolder)
            if not keys:
                return self._sorted_out(subfolder, _at_most(_entries(self.root, subfolder), most))
            found = Found()
            keys = _at_most(keys, most)
            while some := list(islice(keys, ROWS_AT_ONCE)):
                listed = [(_path(subfolder, it.name), *it[2:]) for it in some]
                found.add(self.sift(_as_table(listed)))
            return found
        except OSError as error:
            place = self.root.child(subfolder)
            if error.errno in FAULTS:
                remedy = ", or leave it out with --exclude" if subfolder else ""
                raise InputError(
                    f"Cannot list the folder {place}: {FAULTS[error.errno]}. "
                    f"Check its name, and that you may read it{remedy}."
                ) from error
            raise CmlmiError(f"Cannot list the folder {place} ({error}). Try again.") from error

    def _sorted_out(self, subfolder: str, entries: Iterable[Entry]) -> Found:
        found, rows, links = Found(), [], Links(self.root, self.exclusions)
        for entry in entries:
            path = _path(subfolder, entry.name)
            reason = self.exclusions.reason(path, entry.is_folder)
            if not reason and (entry.is_link or self.trees):
                reason = links.reason(path, entry.is_folder, entry.is_link)
            if not entry.is_folder:
                if entry.facts and not reason:
                    rows.append((path, *entry.facts))
                    if len(rows) == ROWS_AT_ONCE:
                        found.files.append(_as_table(rows))
                        rows = []
                    continue
                found.passed_over[reason or NOT_AN_IMAGE, extension(entry.name.lstrip("."))] += 1
                if entry.facts and reason:
                    found.left_out[path] = reason
            elif reason:
                found.left_out[f"{path}/"] = reason
            elif entry.is_link:
                found.links.append(path)
            elif self.trees and real_path(self.root, path) in self.trees:
                found.left_out[f"{path}/"] = LISTED_ALREADY
            else:
                found.folders.append(path)
        found.files += [_as_table(rows)] if rows else []
        found.folders.sort()
        return found

    def unless_deleted(self, subfolder: str, most: float = math.inf) -> Found:
        """People go on deleting folders during a run. The guards catch a mount that has dropped."""
        try:
            return self.folder(subfolder, most)
        except InputError:
            if not subfolder:
                raise
            above = self.unless_deleted(subfolder.rpartition("/")[0])
            if subfolder in above.folders or subfolder in above.links:
                raise
            return Found()

    def walk(self, folders: list[str], n_folders: int, n_files: int, is_strict: bool) -> Found:
        """Until it has listed so many. If `is_strict`, it stops before a folder that has more."""
        found = Found(folders=list(folders))
        with suppress(TooManyFiles):
            while found.folders and n_folders > 0 and n_files > 0:
                part = self.unless_deleted(found.folders[-1], n_files if is_strict else math.inf)
                found.folders.pop()
                found.add(part)
                n_files -= sum(map(len, part.files)) + len(part.folders) + len(part.left_out)
                n_folders -= 1
        return found

    def sift(self, files: pa.Table) -> Found:
        """The images that a walk would reach, among rows of LISTING for files at any depth."""
        found, paths = Found(), whole(files["image"])
        folders, names = _cut_at_last(paths, "/")
        stems, endings = _cut_at_last(pc.utf8_ltrim(names, "."), ".")
        endings = pc.if_else(pc.equal(stems, ""), "", pc.utf8_lower(endings))
        is_image = true_at(map_distinct(endings, lambda it: has_image_extension(f".{it}"), "bool"))

        def reason_above(folder: str) -> str | None:
            if top := left_out_with(self.exclusions, folder):
                found.left_out[f"{top[0]}/"] = top[1]
                found.counted.add(f"{top[0]}/")
            return top and top[1]

        above = map_distinct(folders, reason_above, pa.string())
        own = pc.if_else(pc.starts_with(names, "."), HIDDEN, None)
        if self.exclusions.rules:
            links, reason = Links(self.root, self.exclusions), self.exclusions.reason
            own = pa.array(
                (reason(it, False) or links.reason(it, False) for it in paths.to_pylist()), "string"
            )
        is_named = is_image & true_at(own.is_valid()) & true_at(above.is_null())
        found.left_out.update(
            zip(*(pc.filter(it, is_named).to_pylist() for it in (paths, own)), strict=True)
        )
        reasons = pc.coalesce(above, own)
        is_kept = is_image & true_at(reasons.is_null())
        others = (
            pc.filter(it, ~is_kept).to_pylist() for it in (reasons.fill_null(NOT_AN_IMAGE), endings)
        )
        found.passed_over.update(zip(*others, strict=True))
        found.files += [files.filter(is_kept)] if is_kept.any() else []
        return found


class LeftOut(NamedTuple):
    exclusions: Exclusions
    paths: dict[str, str]
    """As in `Found.summary`."""
    links: Links | None = None

    def reason(self, image: str) -> str | None:
        """Why an image would not be listed even if it were there."""
        if not self.paths:
            return None
        ends = (place + 1 for place, letter in enumerate(image) if letter == "/")
        if named := next(filter(None, (self.paths.get(image[:end]) for end in ends)), None):
            return named
        top = left_out_with(self.exclusions, image.rpartition("/")[0])
        own = top[1] if top else self.exclusions.reason(image, is_folder=False)
        return own or (self.links.reason(image, is_folder=False) if self.links else None)


class Listing(NamedTuple):
    files: str
    """Every image of the collection: a relation, as LISTING. An inventory may repeat a name."""
    facts: dict[str, Any]
    """For `Version.listing`."""
    left_out: LeftOut

    @classmethod
    def of(cls, files: str, lister: Lister, found: Found) -> "Listing":
        rules = [list(rule) for rule in lister.exclusions.rules]
        facts = {"rules": rules, "passed_over": _passed_over(lister.root, found)}
        links = Links(lister.root, lister.exclusions)
        return cls(files, facts, LeftOut(lister.exclusions, found.left_out, links))

    def table(self, db: Database) -> pa.Table:
        return db.table(f"FROM {self.files} ORDER BY image")


def list_images(root: Folder) -> pa.Table:
    """Every image below a folder (as LISTING), sorted by name."""
    return joined(LISTING, _find(Lister(root), Found(), None)).sort_by("image")


class Walkers(NamedTuple):
    """For a collection that is too large to list in one process."""

    runner: Runner
    workspace: Folder
    """Tasks leave their rows in its scratch, since together they may not fit in the driver."""


def list_tree(
    db: Database, root: Folder, exclusions: Exclusions, walkers: Walkers | None = None
) -> Listing:
    lister, found = Lister(root, exclusions), Found()
    return Listing.of(db.spool(LISTING, _find(lister, found, walkers)), lister, found.summary())


def report_passed_over(listing: Listing, earlier: Mapping[str, Any] | None = None) -> None:
    """Mention what the `earlier` facts do not have: idle patterns, and pictures left out."""
    known = {it["reason"] for it in (earlier or {}).get("passed_over", ())}
    reasons = {it["reason"]: it for it in listing.facts["passed_over"]}
    for pattern in Exclusions.remembered(listing.facts).patterns("exclude"):
        is_new = pattern not in Exclusions.remembered(earlier).patterns("exclude")
        if (is_new or excluded_by(pattern) in known) and excluded_by(pattern) not in reasons:
            log.warning("--exclude %r leaves nothing out: patterns start inside IMAGES.", pattern)
    for reason, entry in reasons.items():
        n_images = sum(n for it, n in entry["extensions"].items() if has_image_extension(f".{it}"))
        if n_images and entry["example"] and reason not in known:
            count = f"{'' if entry['complete'] else 'at least '}{n_images:,}"
            log.info("Images left out (%s): %s, as in %r", reason, count, entry["example"])


def read_image(root: Folder, image: str) -> bytes:
    """Raises UnreadableImage when the file is at fault, and OSError when the storage is."""
    if reason := unreadable_by_name(root, image):
        raise UnreadableImage(reason)
    try:
        return read_file(root, image)
    except OSError as error:
        if error.errno in FAULTS:
            raise UnreadableImage(f"cannot be opened: {FAULTS[error.errno]}") from error
        raise


def unreadable_by_name(root: Folder, image: str) -> str | None:
    """The reason to skip a file without opening it."""
    if name := UNSUPPORTED_FORMATS.get(extension(image)):
        return f"{name} is not a supported format: export it as JPEG or TIFF"
    if has_unnamed_folder(root, image):
        return "its key contains '//': copy it to a key with single slashes"
    return None


def _find(lister: Lister, found: Found, walkers: Walkers | None) -> Iterator[pa.Table]:
    """The images, while `found` gains the rest.

    Links wait until no real folder is left, so that an image keeps its own name.
    """
    found.folders = [""]
    while found.folders:
        waiting, found.folders = found.folders, []
        is_first = True
        while waiting:
            if walkers and not is_first:
                waiting = yield from _walk_in_tasks(lister, found, waiting, *walkers)
                continue
            n_folders = FOLDERS_HERE if lister.root.is_local else REMOTE_FOLDERS_HERE
            part = lister.walk(waiting, n_folders, FILES_HERE, is_strict=bool(walkers))
            yield from part.files
            found.add(part.summary())
            waiting, is_first = part.folders, False
        lister = _follow_links(lister, found)


def _walk_in_tasks(
    lister: Lister, found: Found, folders: list[str], runner: Runner, workspace: Folder
) -> Generator[pa.Table, None, list[str]]:
    """One round. It returns the folders that were not reached."""
    runner.expect(Work.FILES, len(folders))
    n_tasks = min(
        max(TASKS_PER_CORE * runner.n_cores, len(folders) // FOLDERS_PER_TASK), len(folders)
    )
    scratch, waiting = f"work/{unique_name()}", []
    tasks = [(f"{scratch}/{it}.parquet", sorted(folders[it::n_tasks])) for it in range(n_tasks)]
    try:
        for summary, unreached in runner.map("Listing", partial(_walk, lister, workspace), tasks):
            found.add(summary)
            waiting += unreached
        yield from read_batches(workspace, [name for name, _ in tasks], LISTING)
    finally:
        workspace.delete(scratch)
    return waiting


def _walk(
    lister: Lister, workspace: Folder, task: tuple[str, list[str]]
) -> tuple[Found, list[str]]:
    name, folders = task
    found = lister.walk(folders, len(folders) + DEEPER_FOLDERS_PER_TASK, FILES_PER_TASK, False)
    write_table(workspace, name, found.table(), row_group_size=ROWS_AT_ONCE, use_dictionary=False)
    return found.summary(), found.folders


def _follow_links(lister: Lister, found: Found) -> Lister:
    """Queue one link to each folder that no other name reaches."""
    root, trees = lister.root, set(lister.trees)
    links, found.links = found.links, []
    # A folder sorts before those inside it.
    for target, link in sorted((real_path(root, link), link) for link in links):
        if reason := _reason_not_to_follow(lister, link, target, trees):
            found.left_out[f"{link}/"] = reason
        else:
            trees.add(target)
            found.folders.append(link)
    return replace(lister, trees=frozenset(trees))


def _reason_not_to_follow(
    lister: Lister, link: str, target: bytes, trees: set[bytes]
) -> str | None:
    parts, top = link.split("/"), real_path(lister.root, "")
    way = (real_path(lister.root, "/".join(parts[:depth])) for depth in range(len(parts)))
    if any(os.path.commonpath([target, step]) == target for step in way):
        return LISTED_ALREADY
    # Climb from the target, for as long as a listing would come down the same way.
    place, is_reached = target, True
    while place != top and not (is_reached and place in trees):
        above, name = os.path.split(place)
        if above == place:
            return None
        is_reached = is_reached and not lister.exclusions.reason(name_as_text(name), True)
        place = above
    return LISTED_ALREADY if is_reached else None


def _passed_over(root: Folder, found: Found) -> list[dict[str, Any]]:
    """For each reason, the files by extension, with those inside the folders left out."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (reason, ending), count in found.passed_over.items():
        counts[reason][ending] = count
    paths: dict[str, list[str]] = defaultdict(list)
    for path, reason in sorted(found.left_out.items()):
        paths[reason].append(path)
    entries = []
    for reason in sorted({*counts, *paths}):
        folders = [path[:-1] for path in paths[reason] if path.endswith("/")]
        unopened = [it for it in folders if f"{it}/" not in found.counted]
        is_complete = reason == LISTED_ALREADY or _count_inside(root, unopened, counts[reason])
        commonest = sorted(counts[reason].items(), key=lambda it: (-it[1], it[0]))
        entries.append(
            {
                "reason": reason,
                "files": counts[reason].total(),
                "extensions": dict(commonest[:EXTENSIONS_TO_COUNT]),
                "folders": len(folders) + found.more_folders[reason],
                "complete": is_complete,
                "example": next(iter(paths[reason]), None),
            }
        )
    return entries


def _count_inside(root: Folder, folders: list[str], counts: Counter[str]) -> bool:
    """Add the files to `counts`. Returns whether that was all of them."""
    pending, is_complete = folders[::-1], True
    for _ in range(FOLDERS_TO_COUNT):
        if not pending:
            break
        folder, below = pending.pop(), list[str]()
        try:
            for entry in _entries(root, folder, with_facts=False):
                if not entry.is_folder:
                    counts[extension(entry.name.lstrip("."))] += 1
                elif not entry.is_link and len(below) <= FOLDERS_TO_COUNT:
                    below.append(f"{folder}/{entry.name}")
        except (CmlmiError, OSError):  # That may be why it is left out.
            is_complete = False
        pending += sorted(below)
    return is_complete and not pending


def _entries(root: Folder, subfolder: str, with_facts: bool = True) -> Iterator[Entry]:
    if root.is_local:
        return _local_entries(root, subfolder, with_facts)
    return _remote_entries(root, subfolder)


def _local_entries(root: Folder, subfolder: str, with_facts: bool) -> Iterator[Entry]:
    with os.scandir(local_path(root, subfolder)) as entries:
        for entry in entries:
            name = name_as_text(entry.name)
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield Entry(name, is_folder=True, is_link=entry.is_symlink())
            elif with_facts and has_image_extension(name):
                with suppress(FileNotFoundError):  # It was deleted while we listed.
                    facts = _follow_if_possible(entry)
                    # Reading a pipe or a device might never end.
                    is_file = stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)
                    # For an ETag: tools can put a file's time back, but not that of its status.
                    etag = f"{facts.st_ctime_ns} {facts.st_mtime_ns}"
                    known = facts.st_size, facts.st_mtime_ns, etag
                    yield Entry(name, False, entry.is_symlink(), known if is_file else None)
            else:
                yield Entry(name)


def _follow_if_possible(entry: os.DirEntry[bytes]) -> os.stat_result:
    """A broken link is listed as itself, so that it is skipped with a reason."""
    try:
        return entry.stat()
    except OSError as error:
        if error.errno not in FAULTS:
            raise
        return entry.stat(follow_symlinks=False)


def _remote_entries(root: Folder, subfolder: str) -> Iterator[Entry]:
    entries = list(root.scan(subfolder))
    if not entries and not root.exists(subfolder):
        raise FileNotFoundError(errno.ENOENT, subfolder)
    if not all(it.name for it in entries if it.is_folder):  # Keys that go on with `//`.
        entries += (it for it in root.scan(subfolder, recursive=True) if it.name.startswith("/"))
    for name, is_folder, *facts in (it for it in entries if it.name):
        yield Entry(name, is_folder, facts=tuple(facts) if has_image_extension(name) else None)


def _all_keys_below(root: Folder, subfolder: str) -> Iterator[Listed] | None:
    """If they are few, or lie in small folders or none, where a request for each gains nothing."""
    if not IN_A_BUCKET.match(root.location):
        return None
    keys = root.scan(subfolder, recursive=True)
    page = list(islice(keys, KEYS_A_PAGE))
    is_flat = len({it.name.partition("/")[0] for it in page}) >= NAMES_IN_A_FLAT_PAGE
    return chain(page, keys) if is_flat or 0 < len(page) < KEYS_A_PAGE else None


def _at_most(entries: Iterable[Any], most: float) -> Iterator[Any]:
    for count, entry in enumerate(entries):
        if count >= most:
            raise TooManyFiles
        yield entry


def _path(subfolder: str, name: str) -> str:
    return f"{subfolder}/{name}" if subfolder else name


def _as_table(rows: list[tuple[Any, ...]]) -> pa.Table:
    names, sizes, times, etags = zip(*rows, strict=True)
    numbers = (as_arrow(np.array(it, np.int64)) for it in (sizes, times))
    versions = strings(etags) if all(etags) else pa.array(etags, pa.string())
    return pa.Table.from_arrays([strings(names), *numbers, versions], schema=LISTING)


def _cut_at_last(texts: pa.Array, mark: str) -> tuple[pa.Array, pa.Array]:
    """As `str.rpartition`, without the mark."""
    pieces = pc.split_pattern(texts, mark, max_splits=1, reverse=True)
    ends, values = pieces.offsets.to_numpy(), pieces.values
    return pc.if_else(np.diff(ends) == 2, values.take(ends[:-1]), ""), values.take(ends[1:] - 1)
