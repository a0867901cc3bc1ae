"""Reading and replacing a sidecar, on a disk or in an object store."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from cmlmi_spark.collection.files import read_file
from cmlmi_spark.collection.names import local_path
from cmlmi_spark.storage import Folder, local


def exists(root: Folder, name: str) -> bool:
    return os.path.exists(local_path(root, name)) if root.is_local else root.exists(name)


def read_if_present(root: Folder, name: str) -> bytes | None:
    try:
        return read_file(root, name)
    except FileNotFoundError:
        return None


def replace(root: Folder, name: str, data: bytes) -> None:
    """Whole or not at all. A link stays a link, and a file keeps its owner and permissions."""
    if not root.is_local:
        with root.writing(name) as file:
            file.write(data)
        return
    path = Path(os.fsdecode(os.path.realpath(local_path(root, name))))
    before = path.stat() if path.exists() else None
    # Renaming over a file needs no permission on it, but photo tools lock files this way.
    if before and not (before.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only")
    with local.writing(path) as file:
        file.write(data)
        if before:
            with suppress(OSError):  # Some drives have no permissions, and only root gives away.
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
                os.fchown(file.fileno(), -1, before.st_gid)
                os.fchown(file.fileno(), before.st_uid, -1)
