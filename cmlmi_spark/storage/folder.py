"""One way to read and write a folder, wherever it is."""

import json
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import fs

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.storage import local
from cmlmi_spark.storage.downloads import cached
from cmlmi_spark.storage.failures import (
    EMPTY_FOLDER_NAME,
    UnreadableObjectError,
    blaming_the_file,
    blaming_the_store,
)
from cmlmi_spark.storage.listed import Listed

if TYPE_CHECKING:
    from cmlmi_spark.storage.bucket import Bucket

PLACES = (
    "a folder, s3://BUCKET/…, gs://BUCKET/… or abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/…"
)
# A key may hold `#`, `?` or `%`, so it is not parsed. A URI with pyarrow's options is left to it.
IN_A_BUCKET = re.compile(
    r"((s3|az)://|gs://(?!.*\?(scheme|endpoint_override|project_id|retry_limit_seconds)=)"
    r"|(az|abfss?|wasbs?)://[\w$-]+@)[\w.-]+(?=/|$)"
)
DOWNLOAD_CHUNK_BYTES = 32 << 20
_DISK = fs.LocalFileSystem()
_CONNECTING = threading.Lock()
_first_to_connect = cache(os.getpid)


@dataclass(frozen=True)
class Folder:
    """Small and picklable, so it travels to Spark tasks. Names use `/` and are relative to it.

    An object store's passing errors are retried. One that lasts is a StorageError, and never
    looks like a missing file or an empty folder.
    """

    location: str
    """An absolute path, or a URI."""

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        """The folder that a user named, by path or by URI."""
        text = re.sub(r"^s3a?://", "s3://", os.fspath(location), flags=re.IGNORECASE)
        if text.startswith("file://"):
            text = _from_uri(text)[1]
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
        is_ours = text.startswith(("s3://", "az://")) or IN_A_BUCKET.match(text)
        if is_ours and not re.fullmatch(f"{IN_A_BUCKET.pattern}(/[^/]+)*/*", text):
            raise InputError(f"{location} is not a place in a store: give {PLACES}.")
        return cls(text.rstrip("/"))

    def __str__(self) -> str:
        return self.location

    @property
    def is_local(self) -> bool:
        return "://" not in self.location

    @property
    def filesystem(self) -> fs.FileSystem:
        if bucket := _bucket_of(self.location):
            return fs.PyFileSystem(bucket)
        return _DISK if self.is_local else _from_uri(self.location)[0]

    def path(self, name: str = "") -> str:
        """`name` as `filesystem` knows it."""
        root = self.location
        if not self.is_local:
            root = root.partition("://")[2] if IN_A_BUCKET.match(root) else _from_uri(root)[1]
        return posixpath.join(root, name) if name else root

    def child(self, name: str) -> "Folder":
        return Folder(posixpath.join(self.location, name).rstrip("/")) if name else self

    def local_path(self, name: str) -> Path:
        """The file on this machine's disk, for memory-mapping. A remote one is downloaded once."""
        if self.is_local:
            return Path(self.path(name))

        # Stored files never change, but a whole workspace may be deleted and made again.
        info = self.info(name)
        with cached(f"{self.child(name)} {info.size} {info.mtime_ns}") as place:
            if not (path := place / posixpath.basename(name)).exists():
                with local.writing(path) as copy, self.reading(name) as file:
                    shutil.copyfileobj(file, copy, DOWNLOAD_CHUNK_BYTES)
        return path

    def info(self, name: str = "") -> fs.FileInfo:
        with self._reaching(name):
            return self.filesystem.get_file_info(self.path(name))

    def exists(self, name: str = "") -> bool:
        return self.info(name).type != fs.FileType.NotFound

    def entries(self, name: str = "", recursive: bool = False) -> list[fs.FileInfo]:
        """What is in a subfolder; nothing if it does not exist."""
        selector = fs.FileSelector(self.path(name), allow_not_found=True, recursive=recursive)
        with self._reaching(name):
            return self.filesystem.get_file_info(selector)

    def scan(self, name: str = "", recursive: bool = False) -> Iterator[Listed]:
        """As `entries`, with ETags, and names relative to the subfolder, in no set order.

        A recursive scan gives only files, and from a bucket it comes a page at a time.
        """
        if bucket := _bucket_of(self.location):
            yield from bucket.scan(self.path(name), recursive)
            return
        for it in self.entries(name, recursive):
            if it.is_file or not recursive:
                relative = posixpath.relpath(it.path, self.path(name))
                yield Listed(relative, not it.is_file, it.size or 0, it.mtime_ns or 0)

    def open(self, name: str) -> pa.NativeFile:
        with self._reaching(name):
            return self.filesystem.open_input_file(self.path(name))

    @contextmanager
    def reading(self, name: str) -> Iterator[pa.NativeFile]:
        """As `open`, but the store's failures during the block are explained too."""
        with self._reaching(name), self.open(name) as file:
            yield file

    @contextmanager
    def parsing(self, name: str) -> Iterator[None]:
        """Enclose the reading of a file that cmlmi wrote: a bad one is a DamagedFileError."""
        with self._reaching(name), blaming_the_file(self._place(name)):
            yield

    def read_bytes(self, name: str) -> bytes:
        with self.reading(name) as file:
            return file.read()

    def read_json(self, name: str) -> Any:
        """What `write_json` wrote."""
        with self.parsing(name):
            return json.loads(self.read_bytes(name))

    def writing(self, name: str, only_if_absent: bool = False) -> AbstractContextManager[Any]:
        """A binary file that appears whole when the block ends, or not at all.

        With `only_if_absent`, of two writers one gets FileExistsError.
        """
        if self.is_local:
            return local.writing(Path(self.path(name)), only_if_absent)
        if bucket := _bucket_of(self.location):
            return bucket.writing(self.path(name), only_if_absent)
        raise InputError(f"Cannot write to {self}: give {PLACES}.")

    def write_json(self, name: str, value: Any, only_if_absent: bool = False) -> None:
        with self.writing(name, only_if_absent) as file:
            file.write(json.dumps(value, ensure_ascii=False, indent=1).encode())

    def delete(self, name: str) -> None:
        """Remove a file or a whole subfolder, if it is there."""
        with suppress(FileNotFoundError), self._reaching(name):
            if self.info(name).type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path(name))
            else:
                self.filesystem.delete_file(self.path(name))

    def check_one_winner(self, subfolder: str) -> None:
        """Refuses a store in which two writers could both publish one name, or nothing can go."""
        trial = f"{subfolder}/{local.partial_name()}"
        self.write_json(trial, None, only_if_absent=True)
        try:
            self.write_json(trial, None, only_if_absent=True)
        except FileExistsError:
            return
        finally:
            self.delete(trial)
        raise InputError(
            f"The store of {self} ignores If-None-Match, which keeps two runs from publishing the "
            "same version: upgrade it, or keep the workspace elsewhere."
        )

    def remove_abandoned(self, name: str = "") -> None:
        """Remove what killed writers left half written in a subfolder. A bucket has none."""
        if self.is_local:
            local.remove_abandoned(Path(self.path(name)))

    def _place(self, name: str) -> str:
        return f"{self.location.rstrip('/')}/{name}" if name else self.location

    def _reaching(self, name: str) -> AbstractContextManager[None]:
        place = self._place(name)
        if not IN_A_BUCKET.match(place):  # A bucket explains its own failures.
            return nullcontext() if self.is_local else blaming_the_store(place)
        if "//" in place.partition("://")[2]:
            raise UnreadableObjectError.at(place, EMPTY_FOLDER_NAME)
        return nullcontext()


def _bucket_of(location: str) -> "Bucket | None":
    if not (uri := IN_A_BUCKET.match(location)):
        return None
    if _first_to_connect() != os.getpid():  # obstore's threads are gone, so it would hang.
        raise CmlmiError(
            f"Cannot reach {uri[0]} from a fork of a process that has used an object store: "
            "start processes with the method 'spawn'."
        )
    variables = [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]
    with _CONNECTING:
        return _connect(uri[0], *((name, os.environ[name]) for name in variables))


@lru_cache
def _connect(uri: str, *variables: tuple[str, str]) -> "Bucket":
    """Imported only now, so that a command on a local folder does not pay for the libraries."""
    if uri.startswith("s3://"):
        from cmlmi_spark.storage.s3 import S3Bucket as Kind
    else:
        from cmlmi_spark.storage.bucket import Bucket as Kind  # type: ignore[assignment]
    try:
        return Kind(uri)
    except (OSError, *Kind.failures) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot open {uri} ({cause}): check the store's variables.") from error


@lru_cache
def _from_uri(uri: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot open {uri} ({error}): give {PLACES}.") from error
