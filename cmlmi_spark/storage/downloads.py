"""Copies of remote files, which the processes of one machine share."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from cmlmi_spark.errors import CmlmiError
from cmlmi_spark.storage import local

SECONDS_KEPT_UNUSED = 7 * 24 * 3600


def downloaded(identity: str, name: str, fetch: Callable[[BinaryIO], None]) -> Path:
    """The copy of the file that `identity` stands for. Only the first to ask for it fetches it."""
    root = _private_root()
    entry = root / hashlib.sha256(identity.encode()).hexdigest()[:32]
    entry.mkdir(exist_ok=True)
    os.utime(entry)
    copy = entry / name
    with local.locked(entry):
        if not copy.exists():
            _forget_unused(root)
            with local.writing(copy) as file:
                fetch(file)
    return copy


def _private_root() -> Path:
    root = Path(tempfile.gettempdir(), f"cmlmi-downloads-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise CmlmiError(f"{root} belongs to another user: set TMPDIR to a folder of your own.")
    return root


def _forget_unused(root: Path) -> None:
    for entry in root.iterdir():
        with suppress(OSError):  # another process was quicker
            if time.time() - entry.stat().st_mtime > SECONDS_KEPT_UNUSED:
                shutil.rmtree(entry)
