"""A folder on a local disk or in an object store, through `pyarrow.fs`."""

import json
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from cmlmi_spark.errors import InputError


@dataclass(frozen=True)
class Folder:
    """Small and picklable, so it travels to Spark tasks. Names use `/` and are relative to it."""

    location: str
    """An absolute path, or a URI."""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        """The folder that a user named, by path or by URI."""
        text = os.fspath(location)
        if text.startswith("file://"):
            text = fs.FileSystem.from_uri(text)[1]
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.location

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    @property
    def filesystem(self) -> fs.FileSystem:
        return _connect(self.location)[0]

    def path(self, name: str = "") -> str:
        """`name` as `filesystem` knows it."""
        root = _connect(self.location)[1]
        return posixpath.join(root, name) if name else root

    def child(self, name: str) -> "Folder":
        return Folder(posixpath.join(self.location, name).rstrip("/")) if name else self

    def local_path(self, name: str) -> Path:
        """The file on this machine's disk, for memory-mapping."""
        return Path(self.path(name))

    def info(self, name: str = "") -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path(name))

    def exists(self, name: str = "") -> bool:
        return self.info(name).type != fs.FileType.NotFound

    def entries(self, name: str = "", recursive: bool = False) -> list[fs.FileInfo]:
        """What is in a subfolder; nothing if it does not exist."""
        selector = fs.FileSelector(self.path(name), allow_not_found=True, recursive=recursive)
        return self.filesystem.get_file_info(selector)

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path(name))

    def read_bytes(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def read_json(self, name: str) -> Any:
        return json.loads(self.read_bytes(name))

    @contextmanager
    def writing(self, name: str, only_if_absent: bool = False) -> Iterator[Any]:
        """A binary file that appears whole when the block ends, or not at all.

        With `only_if_absent`, of two writers one gets FileExistsError.
        """
        if not self.is_local:
            raise InputError(f"Cannot write to {self}: use a local or mounted folder.")
        target = Path(self.path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        # The leading dot hides it from Spark and other readers of a folder of Parquet files.
        aside = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with aside.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            (os.link if only_if_absent else os.replace)(aside, target)
        finally:
            aside.unlink(missing_ok=True)

    def write_json(self, name: str, value: Any, only_if_absent: bool = False) -> None:
        with self.writing(name, only_if_absent) as file:
            file.write(json.dumps(value, ensure_ascii=False, indent=1).encode())

    def delete(self, name: str) -> None:
        """Remove a file or a whole subfolder, if it is there."""
        with suppress(FileNotFoundError):
            if self.info(name).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path(name))
            else:
                self.filesystem.delete_file(self.path(name))


@cache
def _connect(location: str) -> tuple[fs.FileSystem, str]:
    if "://" not in location:
        return fs.LocalFileSystem(), location
    try:
        return fs.FileSystem.from_uri(location)
    except pa.ArrowInvalid as error:
        raise InputError(f"Cannot open {location} ({error}): give a folder or a URI.") from error
