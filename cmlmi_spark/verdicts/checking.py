"""Finds what the verdict log has lost."""

from contextlib import suppress

import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.verdicts.draws import PLACE as DRAWS
from cmlmi_spark.verdicts.journal import Journal
from cmlmi_spark.verdicts.log import Log
from cmlmi_spark.workspace.file_checks import damage_among
from cmlmi_spark.workspace.tables import tables_in
from cmlmi_spark.workspace.versions import KEPT, Version, Workspace, commit_name

LOST = (
    "restore it from a backup, or run 'cmlmi verify --repair' to go on with what the index holds "
    "of it"
)
MOST_FOOTERS = 64
"""A journal has a file for each answer, so of the older ones a quick check reads only the names."""


def check_log(workspace: Workspace, version: Version, thorough: bool) -> tuple[int, dict[str, str]]:
    """How many files it checked, and the cause of each one that is damaged."""
    folder, log, kept = workspace.folder, Log(workspace.folder), workspace.curated_number()
    names = [*version.all_imports, *tables_in(folder, DRAWS), *tables_in(folder, KEPT)]
    names += [commit_name(kept, KEPT)] if kept else []
    packs = [it.name for journal in log.journals for it in journal.packs()]
    names += (*packs, *(it for journal in log.journals for it in _files(journal, thorough)))
    causes = damage_among(folder, names, thorough)
    # A writer may have replaced a pack meanwhile.
    causes = {name: it for name, it in causes.items() if name not in packs or folder.exists(name)}
    if kept > workspace.latest_number() > 0:
        causes[commit_name(kept, KEPT)] = "the commit of that number is missing"
    if version.heard and not causes:
        with suppress(DamagedFileError):  # Whoever reads that file next will name it.
            stamps = log.answers.read(columns=["stamp"])["stamp"]
            n_held = pc.sum(pc.less_equal(stamps, version.heard["stamp"])).as_py() or 0
            if (n_lost := version.heard["answers"] - n_held) > 0:
                causes[log.answers.place] = f"it lacks {n_lost:,} of the answers in the index"
    return len(names), causes


def refuse_lost_verdicts(workspace: Workspace, version: Version) -> None:
    """For a job that needs no other check."""
    for name, cause in check_log(workspace, version, thorough=False)[1].items():
        raise DamagedFileError.at(workspace.folder.child(name), cause, LOST)


def _files(journal: Journal, thorough: bool) -> list[str]:
    """With those that a pack, or a later number, shows to be missing."""
    packed, present = [it.last for it in journal.packs()], journal.numbers()
    if not (last := max([*packed, *present], default=0)):
        return [it.name for it in journal.parts()]
    unread = 0 if thorough else last - MOST_FOOTERS
    return [journal.name_of(it) for it in range(1, last + 1) if it > unread or it not in present]
