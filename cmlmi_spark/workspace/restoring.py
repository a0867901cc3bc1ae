"""Versions that only rearrange what earlier ones stored: rollback, promotion and recovery."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cmlmi_spark.errors import DamagedFileError, InputError
from cmlmi_spark.workspace.formats import is_converted, older_formats
from cmlmi_spark.workspace.versions import Version, Workspace, commit_name

# Not `images` or `listing`: where the collection is, and what is left out of it, stay as they are.
STATE = (
    *("extraction", "catalogue", "records"),
    *("model", "labels", "candidate", "candidate_labels", "index"),
    *("imports", "candidate_imports", "corrections", "heard"),
    *("thesaurus", "renames"),
)

Check = Callable[[Version], None]
"""Is shown what is about to be published, and raises to prevent it."""
Prepare = Callable[[Version, Version], Version]
"""Is shown the earlier version and the current one, and gives what to publish."""


def roll_back(
    workspace: Workspace, number: int | None = None, prepare: Prepare | None = None
) -> Version:
    """Publish an earlier version again: by default, the one before the latest real change."""
    workspace.current()
    with workspace.running("rollback"):
        current = workspace.current()
        target = _previous(workspace) if number is None else workspace.version(number)
        target = prepare(target, current) if prepare else target
        state = {name: getattr(target, name) for name in STATE}
        state |= {"images": current.images, "listing": current.listing}
        if target.index:
            state["index"] = target.index | {"collection": current.images}
        return workspace.publish(current, "rollback", {"restored": target.number}, **state)


def promote(workspace: Workspace, check: Check | None = None) -> Version:
    """Make the candidate the current model."""
    workspace.current()
    with workspace.running("promote"):
        current = workspace.current()
        if current.candidate is None:
            raise InputError(
                f"No model waits in {workspace.folder}: make one with 'cmlmi train --no-promote'."
            )
        summary = {"model": current.candidate}
        changes: dict[str, Any] = {
            "model": current.candidate,
            "labels": older_formats("descriptions").labels_of_candidate(current),
            "candidate": None,
            "candidate_labels": None,
        }
        if current.candidate_imports is not None:
            changes |= {"imports": current.candidate_imports, "candidate_imports": None}
        if check:
            check(replace(current, **changes))
        return workspace.publish(current, "promote", summary, **changes)


def index_lags(version: Version) -> bool:
    """Whether searches still answer from another model than the current one."""
    return version.index is not None and version.index["model"] != version.model


def _previous(workspace: Workspace) -> Version:
    history = {version.number: version for version in workspace.history()}
    current = start = history[max(history)]
    # A second rollback goes further back, rather than undoing the first.
    while start.summary.get("restored") in history:
        start = history[start.summary["restored"]]
    before = start.summary.get("restored", start.number)
    for version in reversed(history.values()):
        # Going back to between a training and its reindex would undo only half of the change.
        is_halfway = _is_settled(current) and not _is_settled(version)
        differs = _answers(version) != _answers(current)
        if version.number < before and version.model and differs and not is_halfway:
            return version
    raise InputError(
        "No earlier version has another model or index: name one that 'cmlmi history' lists."
    )


def _is_settled(version: Version) -> bool:
    return version.index is not None and not index_lags(version)


def _answers(version: Version) -> tuple[object, ...]:
    imports = [name for name in version.imports if not is_converted(name)]
    indexed = [(version.index or {}).get(it) for it in ("tables", "records")]
    return version.model, indexed, imports, version.thesaurus, version.renames


def take_up(workspace: Workspace, sound: Version, summary: dict[str, Any]) -> None:
    """Publish a version again, with what `verdicts/` knows of later commits that are lost."""
    known = workspace.curated_number()
    state = replace(sound, **workspace.curated()) if known > sound.number else sound
    # Under a new number, since exports may have passed the lost one on.
    workspace.commit(state, max(workspace.latest_number(), known) + 1, "repair", summary)


def drop_damaged_commits(workspace: Workspace) -> list[str]:
    """If the latest is one, the last readable version is published again. Says what is lost."""
    latest, sound, damaged = workspace.latest_number(), Version(), []
    for number in sorted({*workspace.numbers(), latest}):
        try:
            sound = workspace.version(number)
        except DamagedFileError:
            damaged.append(number)
    lost = [
        f"{commit_name(number)} cannot be rebuilt, and is dropped from the history. "
        "The current version does not need it."
        for number in damaged
        if number != latest
    ]
    if latest in damaged:
        summary = {"restored": sound.number} if sound.number else {}
        take_up(workspace, sound, summary)
        lost.append(
            f"{commit_name(latest)} cannot be rebuilt. "
            + (
                f"The workspace is back at version {sound.number}: run the commands that followed "
                "it again, such as 'cmlmi reindex'."
                if sound.number
                else "No other version is left: 'cmlmi run' starts anew, with the stored features."
            )
        )
    for number in damaged:
        workspace.folder.delete(commit_name(number))
    return lost
