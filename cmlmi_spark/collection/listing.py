"""Finding a collection's images, and reading their bytes."""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
from pyarrow import fs

from cmlmi_spark.collection.decoding import CAMERA_RAW, UnreadableImage
from cmlmi_spark.collection.files import FAULTS, read_file
from cmlmi_spark.collection.names import (
    is_camera_raw,
    is_clutter_folder,
    is_image_name,
    local_path,
    name_as_text,
)
from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.storage import Folder

LISTING = pa.schema(
    [
        ("image", pa.string()),
        ("size", pa.int64()),
        ("modified_ns", pa.int64()),
        ("etag", pa.string()),
    ]
)

Entry = tuple[str, tuple[int, int] | None]
"""A name, with a file's size and time of change, or None for a folder."""


def list_folder(root: Folder, subfolder: str = "") -> tuple[pa.Table, list[str]]:
    """One folder's images (as LISTING) and its subfolders, both sorted and relative to `root`."""
    try:
        entries = sorted((_local_entries if root.is_local else _remote_entries)(root, subfolder))
    except OSError as error:
        place = posixpath.join(root.location, subfolder).rstrip("/")
        if error.errno in FAULTS:
            raise InputError(
                f"Cannot list the folder {place}: {FAULTS[error.errno]}. "
                "Check its name, and that you may read it."
            ) from error
        raise CmlmiError(f"Cannot list the folder {place} ({error}). Try again.") from error
    prefix = posixpath.join(subfolder, "")
    files = [(prefix + name, *facts, None) for name, facts in entries if facts]
    table = (
        pa.table(list(zip(*files, strict=True)), LISTING.names) if files else LISTING.empty_table()
    )
    return table.cast(LISTING), [prefix + name for name, facts in entries if not facts]


def list_images(root: Folder, subfolder: str = "") -> pa.Table:
    """Every image below a folder (as LISTING), sorted by name."""
    tables, pending = [], [subfolder]
    while pending:
        files, subfolders = list_folder(root, pending.pop())
        tables.append(files)
        pending += subfolders
    return pa.concat_tables(tables).sort_by("image")


def read_image(root: Folder, image: str) -> bytes:
    """Raises UnreadableImage when the file is at fault, and OSError when the storage is."""
    if is_camera_raw(image):
        raise UnreadableImage(CAMERA_RAW)  # Such files are large, so they are not even read.
    try:
        return read_file(root, image)
    except OSError as error:
        if error.errno in FAULTS:
            raise UnreadableImage(f"cannot be opened: {FAULTS[error.errno]}") from error
        raise


def _local_entries(root: Folder, subfolder: str) -> Iterator[Entry]:
    with os.scandir(local_path(root, subfolder)) as entries:
        for entry in entries:
            name = name_as_text(entry.name)
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                if not (is_clutter_folder(name) or _leads_back(entry, root, subfolder)):
                    yield name, None
            elif is_image_name(name):
                with suppress(FileNotFoundError):  # It was deleted while we listed.
                    facts = _follow_if_possible(entry)
                    # Reading a pipe or a device might never end.
                    if stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
                        yield name, (facts.st_size, facts.st_mtime_ns)


def _follow_if_possible(entry: os.DirEntry[bytes]) -> os.stat_result:
    """A broken link is listed as itself, so that it is skipped with a reason."""
    try:
        return entry.stat()
    except OSError as error:
        if error.errno not in FAULTS:
            raise
        return entry.stat(follow_symlinks=False)


def _leads_back(entry: os.DirEntry[bytes], root: Folder, subfolder: str) -> bool:
    """Whether this links to a folder that holds any folder on the way here."""
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry.path)
    parts = subfolder.split("/")
    way = (local_path(root, "/".join(parts[:depth])) for depth in range(len(parts) + 1))
    return any(os.path.commonpath([target, os.path.realpath(step)]) == target for step in way)


def _remote_entries(root: Folder, subfolder: str) -> Iterator[Entry]:
    entries = root.entries(subfolder)
    if not entries and not root.exists(subfolder):
        raise FileNotFoundError(errno.ENOENT, subfolder)
    for entry in entries:
        if entry.type == fs.FileType.Directory:
            if not is_clutter_folder(entry.base_name):
                yield entry.base_name, None
        elif is_image_name(entry.base_name):
            yield entry.base_name, (entry.size, entry.mtime_ns or 0)
