"""Copies of remote or converted files, which the processes of one machine share."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cmlmi_spark.storage import local

SECONDS_KEPT_UNUSED = 7 * 24 * 3600


@contextmanager
def cached(identity: str) -> Iterator[Path]:
    """A folder for copies of what `identity` stands for. One process at a time fills it."""
    root = local.private_folder("downloads")
    entry = root / hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
    if not entry.exists():
        _forget_unused(root)
    entry.mkdir(exist_ok=True)
    os.utime(entry)
    with local.locked(entry):
        yield entry


def _forget_unused(root: Path) -> None:
    for entry in root.iterdir():
        with suppress(OSError):  # another process was quicker
            if time.time() - entry.stat().st_mtime > SECONDS_KEPT_UNUSED:
                shutil.rmtree(entry)
