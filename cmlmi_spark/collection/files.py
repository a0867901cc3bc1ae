"""Reading users' files, and telling a file's own fault from a failure of the storage."""

import errno

from cmlmi_spark.collection.names import local_path
from cmlmi_spark.storage import Folder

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
