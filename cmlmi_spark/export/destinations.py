"""Where an export goes: standard output, one file, or a folder of parts, checked beforehand."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from pyarrow import fs

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.exporting import Outcome, Share
from cmlmi_spark.images.file_names import is_image_name
from cmlmi_spark.progress import Report, progress
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder

FINISHED = "_SUCCESS"
OUR_PART = re.compile(r"cmlmi-\d+\.\w+|\.\w+\.partial")


@dataclass(frozen=True)
class TargetFile:
    folder: Folder
    name: str

    @classmethod
    def at(cls, location: str, overwrite: bool) -> "TargetFile":
        place = Folder.at(location)
        if place.is_local:  # Write through a link, not over it.
            place = Folder(os.path.realpath(place.location))
        parent, name = posixpath.split(place.location)
        kind = _kind(place)
        if kind not in (fs.FileType.File, fs.FileType.NotFound) or location.endswith("/"):
            raise InputError(f"{location} is a folder or a device: name a file to write.")
        if is_image_name(name):
            raise InputError(f"{location} is an image's name: choose another.")
        if kind == fs.FileType.File and not overwrite:
            raise InputError(f"{location} exists: choose another name, or add --overwrite.")
        return cls(Folder(parent), name)

    def writing(self) -> AbstractContextManager[BinaryIO]:
        """The file appears whole when the block ends, or not at all."""
        self.folder.remove_abandoned()
        return self.folder.writing(self.name)


def check_folder(folder: Folder) -> None:
    if _kind(folder) not in (fs.FileType.Directory, fs.FileType.NotFound):
        raise InputError(f"{folder} is a file: name a folder to write in.")


def check_images(collection: Folder) -> None:
    if not collection.exists():
        raise InputError(
            f"The images are not at {collection}: mount them, or give their new place to "
            "'cmlmi reindex'."
        )


def _kind(place: Folder) -> fs.FileType:
    try:
        return place.info().type
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write to {place} ({cause}): choose another place.") from error


class Format(Protocol):
    @property
    def ending(self) -> str: ...

    def write(self, file: BinaryIO, shares: Iterable[Share], outcome: Outcome) -> None: ...


@dataclass(frozen=True)
class OneFile:
    target: TargetFile | None
    """None for standard output."""
    format: Format

    def write(self, shares: Sequence[Share], runner: Runner) -> Outcome:
        outcome = Outcome()
        if self.target is None:
            self.format.write(sys.stdout.buffer, shares, outcome)
            sys.stdout.flush()
            return outcome
        with progress("Exporting") as report, self.target.writing() as file:
            self.format.write(file, _reported(shares, report), outcome)
        return outcome


def _reported(shares: Sequence[Share], report: Report) -> Iterator[Share]:
    for done, share in enumerate(shares):
        report(done, len(shares))
        yield share


@dataclass(frozen=True)
class Parts:
    """A file for each share, and then a marker that says that all are there."""

    folder: Folder
    format: Format

    def __post_init__(self) -> None:
        check_folder(self.folder)
        if not all(OUR_PART.fullmatch(it.base_name) for it in self.folder.entries()):
            raise InputError(f"{self.folder} is not empty: name a new folder for the parts.")

    def write(self, shares: Sequence[Share], runner: Runner) -> Outcome:
        for unfinished in self.folder.entries():
            if OUR_PART.fullmatch(unfinished.base_name):
                self.folder.delete(unfinished.base_name)
        outcomes = runner.map("Exporting", self._write_part, list(enumerate(shares)))
        if not shares:  # Readers need a file to learn the columns from.
            with self.folder.writing(self._name(0)) as file:
                self.format.write(file, [], Outcome())
        with self.folder.writing(FINISHED):
            return Outcome.of_all(outcomes)

    def _write_part(self, numbered: tuple[int, Share]) -> Outcome:
        (number, share), outcome = numbered, Outcome()
        with self.folder.writing(self._name(number)) as file:
            self.format.write(file, [share], outcome)
        return outcome

    def _name(self, number: int) -> str:
        return f"cmlmi-{number:05d}.{self.format.ending}"
