"""A workspace, and the numbered commits that say which of its files belong together."""

import dataclasses
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pyarrow import fs

from cmlmi_spark.errors import CmlmiError, DamagedFileError, InputError
from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder
from cmlmi_spark.storage.failures import CUT_OR_CORRUPT
from cmlmi_spark.workspace.formats import FORMAT, older_formats
from cmlmi_spark.workspace.running_jobs import GC, announce
from cmlmi_spark.workspace.tables import tables_in

LATEST = "index/latest-version"
"""Holds the highest number published. Without it, a lost commit would pass for an older version."""
IMPORTS = "verdicts/imports"
KEPT = "verdicts/current"
"""Holds what each commit that changed them says of CURATED, so that `verdicts/` needs no commit."""
CURATED = ("imports", "corrections", "renames", "renamings", "joins", "thesaurus", "spelling")
SPELLING = ("keep_case", "synonyms", "fields")
PUBLISH_NOTHING = (GC, "export", "evaluate")


class DamagedCommitError(DamagedFileError, InputError):
    """With no commit to go by, the folder is no usable workspace: the input is wrong."""


@dataclass(frozen=True)
class Version:
    """Paths are relative to the workspace. Number 0 stands for a workspace with no commit."""

    number: int = 0
    created: str = ""
    action: str = ""
    images: str | None = None
    """Where the collection is."""
    extraction: dict[str, Any] | None = None
    """The `preset` and the `features` settings that training uses."""
    catalogue: str | None = None
    listing: dict[str, Any] | None = None
    """What the listing leaves out of the collection."""
    stocked: str | None = None
    """A digest of the catalogue and the feature stores when every image last had its features."""
    records: dict[str, Any] | None = None
    """The files and the columns of the images' records."""
    model: str | None = None
    candidate: str | None = None
    """A model that was trained but not promoted."""
    labels: str | None = None
    """The label rows that the current model learned from."""
    candidate_labels: str | None = None
    """Those of the candidate."""
    index: dict[str, Any] | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    """The counts and stage times of the run that made this version."""
    imports: list[str] = field(default_factory=list)
    """The files of the verdict log that make up the training labels."""
    candidate_imports: list[str] | None = None
    """The same for the candidate, if it has labels of its own."""
    corrections: list[str] = field(default_factory=list)
    """Those that `reindex --labels` added."""
    heard: dict[str, Any] | None = None
    """How much of the log the index's tables hold."""
    thesaurus: str | None = None
    renames: list[list[str]] = field(default_factory=list)
    """Each word's old name and its new one, oldest first."""
    renamings: list[dict[str, Any]] = field(default_factory=list)
    """An account of every rename that was ever made, even if it was undone or rolled back."""
    joins: list[dict[str, Any]] = field(default_factory=list)
    """Each time that a merge or a thesaurus made one of several judged words: the log's last
    `stamp`, and as `sides` the term that each name had until then."""
    spelling: dict[str, Any] = field(default_factory=dict)
    """In a workspace that is built on a backup: the last model's SPELLING."""
    format: int = FORMAT

    @property
    def merges(self) -> list[list[str]]:
        """Those of `renames` that may have made one word of two."""
        plain = {(it["old"], it["new"]): not it["merged"] for it in self.renamings}
        return [[old, new] for old, new in self.renames if not plain.get((old, new))]

    @property
    def heard_so_far(self) -> dict[str, Any]:
        return self.heard or {"stamp": 0, "answers": 0, "merges": [], "thesaurus": None}

    @property
    def counted(self) -> list[str]:
        """The imports whose entries count."""
        return [*self.imports, *self.corrections]

    @property
    def all_imports(self) -> list[str]:
        return sorted({*self.counted, *(self.candidate_imports or ())})


@dataclass(frozen=True)
class Workspace:
    folder: Folder

    @classmethod
    def at(cls, location: str) -> "Workspace":
        return cls(Folder.at(location))

    def numbers(self) -> list[int]:
        if self.folder.is_local and self.folder.info().type == fs.FileType.File:
            raise InputError(f"The workspace {self.folder} is a file: name a folder with -w.")
        return self._numbers_in("versions")

    def _numbers_in(self, place: str) -> list[int]:
        names = (entry.base_name for entry in self.folder.entries(place))
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{8,}\.json", name))

    def version(self, number: int) -> Version:
        name = commit_name(number)
        try:
            stored = self.folder.read_json(name)
            if stored["format"] < FORMAT:
                stored = older_formats("descriptions").upgraded(stored)
        except FileNotFoundError as error:
            if number == self._announced_number():
                raise DamagedCommitError.at(self.folder.child(name), "it is missing") from error
            raise InputError(
                f"{self.folder} has no version {number}: 'cmlmi history' lists those it has."
            ) from error
        except (DamagedFileError, KeyError, TypeError) as error:
            raise DamagedCommitError.at(self.folder.child(name), CUT_OR_CORRUPT) from error
        if stored["format"] > FORMAT:
            raise InputError(f"{self.folder} is from a newer cmlmi-spark: upgrade to open it.")
        known = {it.name for it in dataclasses.fields(Version)}
        return Version(**{key: value for key, value in stored.items() if key in known})

    def latest_number(self) -> int:
        """Even if its commit is lost."""
        return max([*self.numbers(), self._announced_number()])

    def latest(self) -> Version:
        number = self.latest_number()
        return self.version(number) if number else Version(**self.curated())

    def curated_number(self) -> int:
        return max(self._numbers_in(KEPT), default=0)

    def curated(self) -> dict[str, Any]:
        """CURATED as `verdicts/` alone tells it. A new workspace starts from this."""
        if number := self.curated_number():
            return self.folder.read_json(commit_name(number, KEPT))
        return {"imports": tables_in(self.folder, IMPORTS)}  # With no such account, all count.

    def current(self) -> Version:
        """The latest version of a workspace that has to exist already."""
        version = self.latest()
        if not version.number:
            raise InputError(f"There is no workspace at {self.folder}: make one with 'cmlmi run'.")
        return version

    def history(self) -> list[Version]:
        """Every version that is kept, oldest first, of a workspace that has to exist already."""
        self.current()
        return [self.version(number) for number in self.numbers()]

    def readable_versions(self) -> list[Version]:
        """The same, without those whose commits are damaged or have just been removed."""
        versions = []
        for number in self.numbers():
            with suppress(InputError):
                versions.append(self.version(number))
        return versions

    def model_folder(self, version: Version) -> Folder:
        if not version.model:
            raise InputError(f"{self.folder} has no model yet: run 'cmlmi train' first.")
        return self.folder.child(version.model)

    def candidate_folder(self, version: Version) -> Folder:
        if not version.candidate:
            raise InputError("No model awaits promotion: 'cmlmi train --no-promote' makes one.")
        return self.folder.child(version.candidate)

    @contextmanager
    def running(self, action: str) -> Iterator[None]:
        """Enclose all of a job that writes here, from before it reads a version: gc then waits."""
        latest = self.latest()  # Write nothing into a workspace that this release cannot read.
        with announce(self.folder, action):
            if not self.folder.is_local and action not in PUBLISH_NOTHING:
                # A store that cannot take a commit should say so now, not after hours.
                self.folder.check_one_winner("running")
            if latest.format < FORMAT and action not in (GC, "export"):
                older_formats("storing").migrate(self, latest)
            yield

    def taken_over(self) -> Version:
        """The current version, in today's format, which older releases refuse."""
        if (version := self.current()).format == FORMAT:
            return version
        with self.running("migrate"):
            return self.publish(version, "migrate", {"format": FORMAT})

    def unless_overtaken(self, base: Version, action: str, fields: Iterable[str]) -> Version:
        """The latest version, if no other run has changed `fields` since `base`."""
        latest = self.latest()
        fields = set(fields) - {"stocked"}  # Whoever wrote it, it is true of what it digests.
        if any(getattr(latest, name) != getattr(base, name) for name in fields):
            raise CmlmiError(
                f"Another run ({latest.action}) published version {latest.number} first, so this "
                f"{action} published nothing. Run it again if it is still needed."
            )
        return latest

    def publish(
        self, base: Version, action: str, summary: dict[str, Any], **changes: Any
    ) -> Version:
        """Commit `changes`, keeping what other runs have changed in other fields since `base`."""
        while True:
            latest = self.unless_overtaken(base, action, changes)
            with suppress(FileExistsError):
                state = dataclasses.replace(latest, **changes)
                # A workspace that is built on a backup goes on from that one's numbers.
                last = latest.number or self.curated_number()
                if latest.number or not self.numbers():
                    return self.commit(state, last + 1, action, summary)

    def commit(self, state: Version, number: int, action: str, summary: dict[str, Any]) -> Version:
        """Raises FileExistsError if another run has taken the number."""
        created = datetime.now(UTC).isoformat(timespec="seconds")
        version = dataclasses.replace(
            state, number=number, created=created, action=action, summary=summary, format=FORMAT
        )
        stored = dataclasses.asdict(version)
        self.folder.write_json(commit_name(number), stored, only_if_absent=True)
        with suppress(CmlmiError):  # The version stands without it.
            self.folder.write_json(LATEST, number)
        try:
            self._keep_with_the_verdicts(version)
        except CmlmiError as error:
            log.warning("Until the next version, a backup of verdicts/ lacks this one: %s", error)
        return version

    def _keep_with_the_verdicts(self, version: Version) -> None:
        curated = {name: getattr(version, name) for name in CURATED}
        if version.model:
            with suppress(DamagedFileError):
                facts = self.folder.read_json(f"{version.model}/model.json")
                curated["spelling"] = {it: facts[it] for it in SPELLING if facts.get(it)}
        if version.thesaurus:
            curated["thesaurus"] = copy = f"{KEPT}/{version.thesaurus.rpartition('/')[2]}"
            if not self.folder.exists(copy):
                with self.folder.parsing(version.thesaurus), self.folder.writing(copy) as file:
                    file.write(self.folder.read_bytes(version.thesaurus))
        with suppress(DamagedFileError):
            if curated == self.curated():
                return
        self.folder.write_json(commit_name(version.number, KEPT), curated)

    def _announced_number(self) -> int:
        """It may lag or be absent, as after a kill, but it is never ahead of the commits."""
        with suppress(DamagedFileError):
            return int(self.folder.read_json(LATEST))
        return 0


def unique_name() -> str:
    """For files that no other run writes; sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def commit_name(number: int, place: str = "versions") -> str:
    return f"{place}/{number:08d}.json"
