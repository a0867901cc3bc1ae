"""The ways into the log: answers, label files, and the account of a rollback."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.copies import without_copies
from cmlmi_spark.verdicts.label_entries import entries_of_labels
from cmlmi_spark.verdicts.log import (
    ENTRIES,
    NO,
    REINDEX,
    ROLLBACK,
    TRAIN,
    WITHDRAWN,
    YES,
    Import,
    as_table,
    new_entries,
    with_values,
)
from cmlmi_spark.verdicts.reused_names import with_their_photographs
from cmlmi_spark.verdicts.rules import PAIR, last
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.spelling import tidy_spelling
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import no_rows
from cmlmi_spark.workspace.versions import Version, Workspace

CORRECT = "correct"
SAYS_SOMETHING = """(key <> '' OR "group" IS NOT NULL OR id IS NOT NULL OR split = 'test')"""


class Answer(NamedTuple):
    image: str
    """Its name in the collection, or the path of a file outside it."""
    content: str
    word: str
    answer: bool | None
    """None withdraws whatever has been said of the word on this image."""


def record(
    workspace: Workspace, answers: Iterable[Answer], source: str, who: str | None = None
) -> int | None:
    """Durable on return. It waits for no job, and conflicts with none. Returns the batch.

    `source` names the command, such as `teach`. `who` is by default the user of this machine.
    """
    return append(workspace, with_values(entries_of_answers(list(answers)), source=source), who)


def entries_of_answers(answers: Sequence[Answer]) -> pa.Table:
    if not answers:
        return no_rows(ENTRIES)
    images, contents, words, said = zip(*answers, strict=True)
    if not all(spellings := list(map(tidy_spelling, words))):
        raise InputError("An answer is about no word: write the word.")
    return new_entries(
        pa.table({"image": images, "content": contents}),
        word=pa.array(spellings),
        answer=pa.array({True: YES, False: NO, None: WITHDRAWN}[it] for it in said),
    )


def append(workspace: Workspace, entries: pa.Table, who: str | None = None) -> int | None:
    if len(entries) == 0:
        return None
    version = workspace.taken_over()
    verdicts = Verdicts.of(workspace, version) if version.renames else Verdicts(workspace, version)
    entries = verdicts.log.stamped(verdicts.with_first_names(entries.select(ENTRIES.names)), who)
    verdicts.log.answers.append(entries)
    return entries["batch"][0].as_py()


def training_import(verdicts: Verdicts, labels: pa.Table, file: str) -> Import:
    """The entries that make `labels` the training labels, as of now."""
    with Database() as db:
        earlier = verdicts.entries(db, {})
        trained = f"(FROM {earlier} WHERE channel = 'train')"
        labels = with_their_photographs(db, verdicts, labels, file, trained)
        given = _entries(db, verdicts, labels, TRAIN, file)
        return verdicts.imported(db, rules.training_difference(db, given, earlier), file=file)


def corrections_import(verdicts: Verdicts, labels: pa.Table, file: str) -> Import:
    """The entries of `reindex --labels`, which adds and overrides, and denies nothing else."""
    with Database() as db:
        labels = _as_last_time(db, verdicts, with_values(labels, complete=False), file)
        given = f"(FROM {_entries(db, verdicts, labels, REINDEX, file)} WHERE {SAYS_SOMETHING})"
        earlier = verdicts.entries(db, verdicts.about(None, labels))
        held = f"""(
            FROM {rules.standing(rules.words(earlier))}
            UNION ALL FROM {last(f"(FROM {earlier} WHERE key = '' AND channel = 'reindex')")})"""
        return verdicts.imported(db, rules.news(given, held))


def answers_in_labels(db: Database, verdicts: Verdicts, labels: pa.Table, file: str) -> pa.Table:
    """The entries of `correct`. Rows that are not complete are answers, however often given.

    A complete row enters as its difference from the one that this file last had.
    """
    whole, others = (labels.filter(pc.equal(labels["complete"], it)) for it in (True, False))
    if not len(whole):
        given = _entries(db, verdicts, labels, CORRECT, file)
        return as_table(db, f"(FROM {given} WHERE {SAYS_SOMETHING})")
    whole = _as_last_time(db, verdicts, whole, file)
    given = _entries(db, verdicts, pa.concat_tables([whole, others]), CORRECT, file)
    named = verdicts.photographs.beside(db, db.arrow(whole.select(["image", "content"])))
    answers = verdicts.log.answers.read(verdicts.about(None, whole))
    earlier = rules.without_undone(verdicts.identified(db, answers))
    own = db.keep(f"FROM {earlier} WHERE file = $file", file=file)
    changes = rules.difference(
        db,
        f"(FROM {given} SEMI JOIN {named} USING (photograph))",
        f"(FROM {last(own)} WHERE answer <> 'withdrawn')",
        keeps_rows=True,
    )
    # What somebody else has said since is not this file's to withdraw.
    return as_table(
        db,
        f"""(
        FROM {changes} WHERE answer <> 'withdrawn' OR ({PAIR}) IN (
            SELECT ({PAIR}) FROM {last(earlier)} SEMI JOIN {own} USING (batch))
        UNION ALL FROM {given} ANTI JOIN {named} USING (photograph) WHERE {SAYS_SOMETHING})""",
    )


def _as_last_time(db: Database, verdicts: Verdicts, labels: pa.Table, file: str) -> pa.Table:
    own = verdicts.entries(db, {"file": [file], "source": [TRAIN, REINDEX, CORRECT]})
    written = f"(FROM {own} WHERE source <> 'thesaurus')"
    return with_their_photographs(db, verdicts, labels, file, written)


def _entries(db: Database, verdicts: Verdicts, labels: pa.Table, source: str, file: str) -> str:
    """Where a file says yes to one name of a word and no to another, the yes counts."""
    given = verdicts.identified(db, entries_of_labels(labels, source, file))
    given = without_copies(db, verdicts, labels, given, is_training=source == TRAIN)
    if not verdicts.thesaurus:
        return given
    return f"""(
        FROM {given} WHERE answer <> 'no' UNION ALL FROM (FROM {given} WHERE answer = 'no')
        ANTI JOIN (FROM {given} WHERE answer <> 'no') USING ({PAIR}))"""


def note_rollback(workspace: Workspace, before: Version, after: Version) -> int:
    """Add to the history what going from one version to the other changes.

    Returns how many verdicts no longer stand.
    """
    if before.counted == after.counted:
        return 0
    verdicts = Verdicts.of(workspace, after)
    with Database() as db:
        stood, stands = (
            db.keep(f"FROM {rules.standing(replace(verdicts, version=it).entries_on(db))}")
            for it in (before, after)
        )
        lost = db.keep(f"FROM {stood} ANTI JOIN {stands} USING ({PAIR}, answer)")
        notes = f"""(
            FROM {rules.withdrawals(lost)}
            UNION ALL FROM {stands} ANTI JOIN {stood} USING ({PAIR}))"""
        verdicts.log.extended([], verdicts.imported(db, notes, source=ROLLBACK))
        return db.count(lost)
