"""The log as people read it: what stands, what was withdrawn, and everything in order."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.log import ENTRIES, as_table
from cmlmi_spark.verdicts.rules import PAIR, last
from cmlmi_spark.verdicts.standing import Verdicts, Words, words_in
from cmlmi_spark.workspace.catalogue import FILE
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import Where, joined

AS_WRITTEN = "stamp, batch, place, key, image"


def files_named(verdicts: Verdicts, names: Sequence[str]) -> pa.Table:
    """In the collection or, failing that, in the log."""
    files = verdicts.files_with("image", pa.array(names, pa.string()))
    if others := sorted(set(names).difference(files["image"].to_pylist())):
        earlier = joined(ENTRIES, _everything(verdicts, {"image": others})).select(FILE)
        if unknown := sorted(set(others).difference(pc.unique(earlier["image"]).to_pylist())):
            raise InputError(
                f"No image is named {first_few(unknown)}: give its path inside the collection."
            )
        files = pa.concat_tables([files, earlier])
    return files


def history(verdicts: Verdicts, words: Words, files: pa.Table | None) -> pa.Table:
    """Oldest first, with the label files that this version does not name, and words as asked."""
    with Database() as db:
        entries = verdicts.identified(db, _everything(verdicts, verdicts.about(words, files)))
        own = verdicts.among(db, entries, words, files)
        placed = verdicts.in_place(
            db, f"(SELECT * REPLACE (coalesce(asked, word) AS asked) FROM {own})"
        )
        return as_table(db, f"(SELECT * REPLACE (asked AS word) FROM {placed})", AS_WRITTEN)


def withdrawn(verdicts: Verdicts, words: Words, files: pa.Table | None) -> pa.Table:
    """Each withdrawal that nothing has followed, with the `answer` that it took back."""
    with Database() as db:
        entries = verdicts.identified(db, _everything(verdicts, verdicts.about(words, files)))
        own = verdicts.among(db, rules.without_undone(entries), words, files)
        given = f"(FROM {own} WHERE answer <> 'withdrawn' AND source <> 'rollback')"
        taken_back = f"""(
            SELECT latest.* REPLACE (given.answer AS answer)
            FROM {last(own, order="stamp DESC, batch DESC, place DESC")} latest
            JOIN {last(given)} given USING ({PAIR}) WHERE latest.answer = 'withdrawn')"""
        standing = rules.standing(verdicts.entries_on(db, words, files))
        found = db.keep(f"FROM {taken_back} ANTI JOIN {standing} USING ({PAIR}, answer)")
        return as_table(db, verdicts.in_place(db, found), AS_WRITTEN)


def answered_words(verdicts: Verdicts) -> list[str]:
    with Database() as db:
        answers = verdicts.identified(db, verdicts.log.answers.read())
        return words_in(db, rules.words(rules.without_undone(answers)))


def _everything(verdicts: Verdicts, where: Where) -> Iterator[pa.Table]:
    names = {*verdicts.version.all_imports, *verdicts.log.every_import()}
    return verdicts.log.read(sorted(names), where)
