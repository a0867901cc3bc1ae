"""Makes converted files: in the workspace for a writer, and in a private folder for a reader."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from cmlmi_spark.errors import DamagedFileError, InputError
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.migrate.features import convert_features
from cmlmi_spark.migrate.imports import convert_imports, store_what_only_older_versions_have
from cmlmi_spark.migrate.index_files import convert_layer, convert_segment
from cmlmi_spark.storage import Folder
from cmlmi_spark.storage.downloads import cached
from cmlmi_spark.workspace.formats import FORMAT, is_converted
from cmlmi_spark.workspace.versions import Version, Workspace

Convert = Callable[[Folder], None]
"""Writes some converted files into the folder that it is given."""


def migrate(workspace: Workspace, *versions: Version) -> None:
    """Store the features, and the files that these versions name. No reader can tell.

    A file whose source is damaged stays missing, for the usual checks to report.
    """
    folder = workspace.folder
    named = {name for it in versions for name in (*it.all_imports, *_conversions(folder, it))}
    try:
        convert_features(workspace)  # First, since verdicts follow edited files by them.
        if due := sorted(it for it in named if is_converted(it) and not folder.exists(it)):
            store_what_only_older_versions_have(workspace)
            conversions = _of_older_commits(workspace)
            for name in (it for it in due if it in conversions and not folder.exists(it)):
                _store(folder, name, conversions[name])
    except InputError as error:
        raise InputError(
            f"{folder} is from an earlier release, and this command needs it converted: run "
            f"'cmlmi verify --quick' once, as a user who may write there. {error}"
        ) from error


def private_copy(workspace: Folder, name: str) -> Folder:
    """A folder of this user's that has the file, or the workspace if the file is simply lost."""
    with _private_folder(workspace) as copy:
        if not copy.exists(name):
            if not (convert := _of_older_commits(Workspace(workspace)).get(name)):
                return workspace
            try:
                convert(copy)
            except DamagedFileError as error:
                cause = f"it follows from {error.place}, and {error.cause}"
                raise DamagedFileError.at(workspace.child(name), cause) from error
    return copy


def sources(versions: Iterable[Version]) -> set[str]:
    """The folders that these may yet be converted from, besides those that they name."""
    older = (Manifest.from_json(it.index) for it in versions if it.index and it.format < FORMAT)
    return {replace(segment, suffix="").folder for it in older for segment in it.segments}


def _store(workspace: Folder, name: str, convert: Convert) -> None:
    try:
        convert(workspace)
    except DamagedFileError:
        with _private_folder(workspace) as copy:
            copy.delete(name)  # It would hide the damage from this run's checks.


@contextmanager
def _private_folder(workspace: Folder) -> Iterator[Folder]:
    with cached(f"converted {workspace}") as path:
        yield Folder(str(path))


def _of_older_commits(workspace: Workspace) -> dict[str, Convert]:
    """A later commit may name a file too, but only the one that first did has its sources."""
    older = [it for it in workspace.readable_versions() if it.format < FORMAT]
    folder = workspace.folder
    return {name: how for it in reversed(older) for name, how in _conversions(folder, it).items()}


def _conversions(folder: Folder, version: Version) -> dict[str, Convert]:
    found: dict[str, Convert] = {}
    if version.index:
        manifest = Manifest.from_json(version.index)
        for it in manifest.segments:
            tables = (name for layer in it.tables for name in layer.stored_files)
            found |= dict.fromkeys(tables, partial(convert_layer, folder, manifest, it))
            both = it.scores, it.postings
            found |= dict.fromkeys(both, partial(convert_segment, folder, manifest, it))
    if version.format == 1:
        found |= dict.fromkeys(version.all_imports, partial(convert_imports, folder, version))
    return {name: it for name, it in found.items() if is_converted(name)}
