"""The answers that an index's tables do not hold yet."""

from collections.abc import Callable
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.log import NO
from cmlmi_spark.verdicts.rules import PAIR, WRITTEN, last
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_arrow, strings
from cmlmi_spark.workspace.versions import Version, Workspace


def recent_answers(
    workspace: Workspace, version: Version, files: pa.Table, spelling: Callable[[str], str]
) -> pa.Table:
    """As `VerdictLookup.recent`, oldest first. `files` has the index's `image` and `content`."""
    verdicts = Verdicts.of(workspace, version, (version.index or {})["model"])
    with Database() as db:
        touched = db.table(f"""
            SELECT {PAIR}, image, content, word
            FROM {last(_touched(db, verdicts), order=f"{WRITTEN} DESC")}
            ORDER BY {WRITTEN}""")
        words = touched["word"].to_pylist()
        where = verdicts.bearing_on(list(set(words)), touched)
        touched = _numbered(
            touched.append_column("name", strings(list(map(cache(spelling), words))))
        )
        photographs, files = verdicts.photographs, _numbered(files)
        files = files.filter(pc.is_in(files["content"], photographs.contents_of(touched)))
        files = files.append_column("photograph", photographs.of(files))
        return db.table(f"""
            SELECT name AS word, answer, confirmed IS TRUE AS confirmed, held.number AS file,
                held.image
            FROM {db.arrow(touched)} touched JOIN {db.arrow(files)} held USING (photograph)
            LEFT JOIN (
                SELECT {PAIR}, answer, bool_or(channel = 'answer' AND answer = 'yes') AS confirmed
                FROM {rules.voices(verdicts.entries(db, where))} GROUP BY ALL
            ) USING ({PAIR})
            ORDER BY touched.number""")


def _numbered(table: pa.Table) -> pa.Table:
    return table.append_column("number", as_arrow(np.arange(len(table))))


def _touched(db: Database, verdicts: Verdicts) -> str:
    """Entries on each word and photograph on which the tables may be out of date."""
    version = verdicts.version
    heard = version.heard_so_far
    answers = verdicts.log.answers.since(heard["stamp"], heard["answers"])
    relations = [verdicts.identified(db, answers)]
    if merges := set(map(tuple, heard["merges"])) ^ set(map(tuple, version.merges)):
        relations.append(verdicts.entries(db, verdicts.about(list(chain(*merges)))))
    if heard["thesaurus"] != version.thesaurus:
        relations.append(verdicts.entries(db, {"answer": [NO]}))
    entries = f"(FROM {' UNION ALL FROM '.join(relations)})"
    if version.thesaurus or heard["thesaurus"] or verdicts.fields:  # A verdict bears on others.
        return verdicts.entries_on(db, None, db.table(f"SELECT image, content FROM {entries}"))
    return rules.words(entries)
