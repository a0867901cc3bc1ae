"""Reading users' files, and telling a file's own fault from a failure of the storage."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from cmlmi_spark.collection.names import local_path
from cmlmi_spark.errors import CmlmiError
from cmlmi_spark.storage import Folder

T = TypeVar("T")

SECONDS_BEFORE_RETRIES = (0.2, 1.0, 4.0)
# What will fail again however often it is tried. Any other error may pass.
FAULTS = {
    errno.EACCES: "permission denied",
    errno.EPERM: "permission denied",
    errno.ENOENT: "it does not exist, or is a link to nothing",
    errno.ENOTDIR: "a file is where a folder should be",
    errno.EISDIR: "it is a folder",
    errno.ELOOP: "it is a link to itself",
    errno.ENAMETOOLONG: "its path is too long",
}


def read_file(root: Folder, name: str, limit: int | None = None) -> bytes:
    """A file, or its start. Unlike `Folder.read_bytes`, this opens names that are not UTF-8."""
    with open(local_path(root, name), "rb") if root.is_local else root.open(name) as file:
        return file.read(limit)


def with_retries(read: Callable[[Folder, str], T], root: Folder, image: str) -> T:
    """A failure of the storage says nothing of the image, so one that lasts stops the job."""
    for seconds in SECONDS_BEFORE_RETRIES:
        try:
            return read(root, image)
        except OSError:
            time.sleep(seconds)
    try:
        return read(root, image)
    except OSError as error:
        raise CmlmiError(
            f"Cannot read {root}/{image} ({error}). Run again once the storage is back: "
            "finished batches are kept."
        ) from error
