"""Mends the log from its packs, and goes on without what they lack."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.index.file_tables import Files
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.labels.table import label_rows
from cmlmi_spark.numerics.arrow_columns import whole
from cmlmi_spark.verdicts.journal import NUMBERED, Journal
from cmlmi_spark.verdicts.log import Import, Log, with_values
from cmlmi_spark.verdicts.recording import corrections_import
from cmlmi_spark.verdicts.rules import PAIR
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import FILE
from cmlmi_spark.workspace.file_checks import damage_among
from cmlmi_spark.workspace.restoring import take_up
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import no_rows, read_table
from cmlmi_spark.workspace.versions import KEPT, Workspace


def repair_log(workspace: Workspace, damaged: Sequence[str]) -> list[str]:
    """Says what is lost."""
    folder, lost = workspace.folder, set(damaged)
    with workspace.running("repair"):
        for journal in Log(folder).journals:
            lost -= _mend(journal, lost)
        if kept := {it for it in damaged if it.startswith(KEPT)}:
            lost -= kept
            for name in kept:
                if folder.exists(name) and damage_among(folder, [name], thorough=True):
                    folder.delete(name)
            take_up(workspace, workspace.latest(), {})
        return _salvage(workspace, sorted(lost)) if lost else []


def _mend(journal: Journal, damaged: set[str]) -> set[str]:
    """Returns the files that are whole again, and the packs that were damaged."""
    folder, mended = journal.workspace, set()
    for pack in journal.packs():
        if pack.name in damaged:
            folder.delete(pack.name)
            mended.add(pack.name)
        elif due := [n for n in range(pack.first, pack.last + 1) if journal.name_of(n) in damaged]:
            rows = read_table(folder, pack.name)
            for number in due:
                folder.delete(journal.name_of(number))
                journal.put(number, rows.filter(pc.equal(rows["number"], number)))
            mended.update(map(journal.name_of, due))
    return mended


def _salvage(workspace: Workspace, damaged: Sequence[str]) -> list[str]:
    """Set these files aside, and take back from the index what only it still shows."""
    folder, base = workspace.folder, workspace.latest()
    for name in damaged:
        if name.startswith("verdicts/") and folder.info(name).is_file:
            with folder.writing(f"{name}.damaged") as file:
                file.write(folder.read_bytes(name))
            folder.delete(name)
        for journal in Log(folder).journals:
            if number := NUMBERED.fullmatch(name.removeprefix(f"{journal.place}/")):
                journal.put(int(number[1]), no_rows(journal.schema))  # It closes the gap.

    def sound(names: list[str]) -> list[str]:
        return [it for it in names if it not in damaged]

    state = replace(
        base,
        imports=sound(base.imports),
        corrections=sound(base.corrections),
        candidate_imports=base.candidate_imports and sound(base.candidate_imports),
        heard=base.heard and base.heard | {"answers": -1},
    )
    verdicts, n_recovered = Verdicts(workspace, state), 0
    with suppress(DamagedFileError):
        shown = _shown_by_the_index(verdicts)
        n_recovered = len(shown)
        state = replace(state, corrections=verdicts.log.extended(state.corrections, shown))
    fields = ("imports", "corrections", "candidate_imports", "heard")
    changes = {name: getattr(state, name) for name in fields}
    workspace.publish(base, "repair", {"recovered": n_recovered}, **changes)
    return [
        f"{', '.join(damaged)} cannot be rebuilt. The index still showed {n_recovered:,} of the "
        "verdicts, which now stand as corrections. Any others are lost: give your label files to "
        "'cmlmi train --labels', and your answers to 'cmlmi correct', again."
    ]


def _shown_by_the_index(verdicts: Verdicts) -> Import:
    """Entries for the verdicts that no answer since the index was written has overruled."""
    if not verdicts.version.index:
        return Import(pa.py_buffer(b""), 0, 0)
    manifest = Manifest.from_json(verdicts.version.index)
    files = Files(verdicts.workspace.folder, manifest).read([*FILE, "tags", "rejected", "id"])
    columns = {it: whole(files[it]) for it in ("image", "tags", "rejected", "id")}
    labels = label_rows(**columns).append_column("content", files["content"])
    shown = corrections_import(verdicts, labels, manifest.tables).tables({})
    heard = verdicts.version.heard_so_far["stamp"]
    with Database() as db:
        since = (
            f"(FROM {verdicts.identified(db, verdicts.log.answers.read())} WHERE stamp > {heard})"
        )
        entries = f"(FROM {verdicts.identified(db, shown)} ANTI JOIN {since} USING ({PAIR}))"
        return Import.of(db, entries, lambda it: with_values(it, who=None))
