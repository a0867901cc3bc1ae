"""Writes a file on a disk so that it appears whole or not at all."""

import errno
import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cmlmi_spark.errors import CmlmiError, InputError

NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}
NO_ROOM = {errno.ENOSPC, errno.EDQUOT}


@contextmanager
def writing(target: Path, only_if_absent: bool = False) -> Iterator[BinaryIO]:
    # The leading dot hides it from Spark and other readers of a folder of Parquet files.
    aside = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _create(aside) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (_link if only_if_absent else os.replace)(aside, target)
        # Or a power cut could lose this file's name, and keep a later commit that needs it.
        with suppress(OSError), _opened(target.parent) as folder:
            os.fsync(folder)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise CmlmiError(
            f"The disk that holds {target.parent} is full: "
            "make room, then run the same command again."
        ) from error
    finally:
        with suppress(OSError):
            aside.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Exclude this machine's other processes. The lock ends with its holder, even a killed one."""
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _create(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("wb")
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        in_the_way = error.errno in (errno.EEXIST, errno.ENOTDIR)
        cause = "a file is where a folder should be" if in_the_way else error.strerror
        raise InputError(
            f"Cannot write in {path.parent} ({cause}): choose a folder that you may write to."
        ) from error


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in NO_HARD_LINKS:
            raise
        with locked(target.parent):  # exFAT drives and some network shares
            if target.exists():
                raise FileExistsError(errno.EEXIST, "File exists", str(target)) from None
            os.replace(source, target)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
