"""A workspace, and the numbered commits that say which of its files belong together."""

import dataclasses
import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.storage import Folder

FORMAT = 1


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
    model: str | None = None
    candidate: str | None = None
    """A model that was trained but not promoted."""
    labels: str | None = None
    """People's own tags."""
    index: dict[str, Any] | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    """The counts and stage times of the run that made this version."""


@dataclass(frozen=True)
class Workspace:
    folder: Folder

    @classmethod
    def at(cls, location: str) -> "Workspace":
        return cls(Folder.at(location))

    def numbers(self) -> list[int]:
        names = (entry.base_name for entry in self.folder.entries("versions"))
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d+\.json", name))

    def version(self, number: int) -> Version:
        stored = self.folder.read_json(_commit_name(number))
        if stored.pop("format") > FORMAT:
            raise InputError(f"{self.folder} is from a newer cmlmi-spark: upgrade to open it.")
        return Version(**stored)

    def latest(self) -> Version:
        numbers = self.numbers()
        return self.version(numbers[-1]) if numbers else Version()

    def current(self) -> Version:
        """The latest version of a workspace that has to exist already."""
        version = self.latest()
        if not version.number:
            raise InputError(f"There is no workspace at {self.folder}: make one with 'cmlmi run'.")
        return version

    def model_folder(self, version: Version) -> Folder:
        if not version.model:
            raise InputError(f"{self.folder} has no model yet: run 'cmlmi train' first.")
        return self.folder.child(version.model)

    def publish(self, base: Version, action: str, summary: dict[str, Any], **changes: Any) -> Version:
        """Commit `changes`, keeping what other runs have changed in other fields since `base`."""
        while True:
            latest = self.latest()
            if any(getattr(latest, name) != getattr(base, name) for name in changes):
                raise CmlmiError(
                    f"Another {latest.action} published version {latest.number} first, so this "
                    f"{action} published nothing. Run it again if it is still needed."
                )
            version = dataclasses.replace(
                latest,
                number=latest.number + 1,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                action=action,
                summary=summary,
                **changes,
            )
            stored = {"format": FORMAT, **dataclasses.asdict(version)}
            try:
                self.folder.write_json(_commit_name(version.number), stored, only_if_absent=True)
            except FileExistsError:
                continue
            return version


def unique_name() -> str:
    """For files that no other run writes; sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


def _commit_name(number: int) -> str:
    return f"versions/{number:08d}.json"
