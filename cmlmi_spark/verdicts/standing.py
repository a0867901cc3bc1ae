"""The verdicts that stand in one version of a workspace."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.images.raw_pairs import IS_RAW, stems_of, twins_of
from cmlmi_spark.numerics.arrow_columns import Bools, map_distinct, true_at, whole
from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.log import (
    ENTRIES,
    IDENTIFIED,
    ROW,
    Import,
    Log,
    as_table,
    with_keys,
    with_values,
)
from cmlmi_spark.verdicts.moves import follow_files
from cmlmi_spark.verdicts.names import (
    first_name,
    join_of,
    put_sides_in_order,
    text_pairs,
    withdraw_outdated_noes,
)
from cmlmi_spark.verdicts.photographs import Photographs
from cmlmi_spark.verdicts.rules import PAIR, last
from cmlmi_spark.words.fields import NO_FIELDS, Fields
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.catalogue import FILE, IMAGES, Catalogue, Difference
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import Where, joined, no_rows
from cmlmi_spark.workspace.versions import Version, Workspace

if TYPE_CHECKING:
    from cmlmi_spark.settings.sections import FeatureSettings

Words = Sequence[str] | None
MOST_FILES_SOUGHT = 10_000
"""For more than these, it is quicker to read all of the log."""


@dataclass(frozen=True)
class Verdicts:
    """The log as one version sees it: the label files that it names, and every answer so far.

    Methods that take a Database give relations, as in `rules`. The others give tables of ENTRIES,
    with their `photograph` and `term`.
    """

    workspace: Workspace
    version: Version
    keep_case: bool = False
    synonyms: Mapping[str, str] | None = None
    fields: Fields = NO_FIELDS
    unwritten: Import | None = None
    """It counts as well, though the log does not have it yet."""

    @classmethod
    def of(cls, workspace: Workspace, version: Version, model: str | None = None) -> "Verdicts":
        """Words are the same where they are for the model, by default the version's."""
        model = model or version.model
        facts = workspace.folder.read_json(f"{model}/model.json") if model else version.spelling
        fields = Fields.named(facts.get("fields"))
        return cls(workspace, version, facts.get("keep_case", False), facts.get("synonyms"), fields)

    def including(self, entries: Import) -> "Verdicts":
        return replace(self, unwritten=entries)

    def under(self, renames: list[list[str]]) -> "Verdicts":
        return replace(self, version=replace(self.version, renames=renames))

    @property
    def log(self) -> Log:
        return Log(self.workspace.folder)

    @cached_property
    def thesaurus(self) -> Thesaurus:
        return Thesaurus.of(self.workspace, self.version, self.keep_case)

    @cached_property
    def photographs(self) -> Photographs:
        return Photographs(self.log.moves.read())

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.open(self.workspace.folder, self.version.catalogue)

    def files_with(self, column: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
        with Database() as db:
            sought = db.arrow(pa.table({column: values}))
            return db.table(f"FROM {self.catalogue.images(db)} SEMI JOIN {sought} USING ({column})")

    def term(self, word: str) -> str:
        word = self.fields.spelling(word)
        kept = (self.synonyms or {}).get(word_key(word, self.keep_case), word)
        return word_key(self.thesaurus.word(kept), self.keep_case)

    def terms_above(self, word: str) -> list[str]:
        return list(map(self.term, self.thesaurus.above(word)))

    def name(self, word: str) -> str:
        return self.thesaurus.word(self.fields.spelling(word))

    def field(self, word: str) -> str | None:
        return self.fields.of(self.term(word)) if self.fields else None

    def values(self, db: Database, entries: str) -> str:
        """Each `word` of the entries that is a value, with its `field`."""
        pairs = ((it, field) for it in words_in(db, entries) if (field := self.field(it)))
        return text_pairs(db, pairs, "word", "field")

    def about(self, words: Words = None, files: pa.Table | None = None) -> Where:
        """Finds the entries on these words and these files' photographs, and some more."""
        where: Where = {}
        # A yes to any other value of its field may have replaced one to a value.
        if words is not None and not any(map(self.field, words)):
            terms = set(map(self.term, words))
            synonyms = [it for it in self.synonyms or {} if self.term(it) in terms]
            synonyms += chain(*self.thesaurus.synonyms(words).values())
            where["key"] = [word_key(it) for it in (*terms, *synonyms)]
        if files is not None and len(files) <= MOST_FILES_SOUGHT:
            where["content"] = self.photographs.contents_of(files).to_pylist()
        return where

    def bearing_on(self, words: Words, files: pa.Table | None) -> Where:
        """As `about`. Under a thesaurus, a yes to another word may have outdated a no to these."""
        return self.about(None if self.thesaurus.file and words != [ROW] else words, files)

    def stored(self, where: Where) -> Iterator[pa.Table]:
        yield from self.log.read(self.version.counted, where)
        yield from self.unwritten.tables(where) if self.unwritten else ()

    def identified(self, db: Database, entries: pa.Table | Iterable[pa.Table]) -> str:
        return rules.identified(db, entries, self.photographs, cache(self.term))

    def entries(self, db: Database, where: Where) -> str:
        """All that count, with what Undo, merges and the thesaurus make of them."""
        return self._settled(db, self.identified(db, self.stored(where)))

    def _settled(self, db: Database, entries: str) -> str:
        entries = rules.without_undone(entries)
        if self.version.joins or self.thesaurus.file or self.fields:
            entries = db.keep(f"FROM {entries}")
        for join in self.version.joins:
            put_sides_in_order(db, entries, join)
        if self.fields:
            replaced = rules.replaced_values(entries, self.values(db, entries))
            db.rows(f"INSERT INTO {entries} FROM {replaced}")
        if self.thesaurus.file:
            withdraw_outdated_noes(db, entries, self.above(db, entries))
        return entries

    def above(self, db: Database, entries: str) -> str:
        """Each `word` of the entries, with each `term` above it."""
        pairs = ((it, up) for it in words_in(db, entries) for up in self.terms_above(it))
        return text_pairs(db, pairs, "word", "term")

    def among(self, db: Database, entries: str, words: Words, files: pa.Table | None) -> str:
        """Those on these words and these files' photographs. With no words, all but label rows."""
        if words is None:
            entries = rules.words(entries)
        else:
            terms = text_pairs(db, ((it, self.term(it)) for it in words), "word", "term")
            entries = f"(FROM {entries} SEMI JOIN {terms} USING (term))"
        if files is None:
            return entries
        sought = self.photographs.beside(db, db.arrow(files.select(FILE)))
        return f"(FROM {entries} SEMI JOIN {sought} USING (photograph))"

    def entries_on(self, db: Database, words: Words = None, files: pa.Table | None = None) -> str:
        return self.among(db, self.entries(db, self.bearing_on(words, files)), words, files)

    def in_place(self, db: Database, entries: str) -> str:
        """Kept, with the file and the word of now, and whether the photograph is `present`."""
        files = self.photographs.beside(db, self.catalogue.images(db))
        holders = f"(FROM {files} SEMI JOIN {entries} USING (photograph))"
        if self.thesaurus:
            entries = respelled(db, entries, self.thesaurus.word)
        return db.keep(f"""
            SELECT entry.* REPLACE (
                coalesce(now.image, entry.image) AS image,
                coalesce(now.content, entry.content) AS content
            ), now.image IS NOT NULL AS present
            FROM {entries} entry
            LEFT JOIN {last(holders, "photograph", "image")} now USING (photograph)""")

    def follow(
        self, db: Database, changes: Difference, after: Catalogue, features: "FeatureSettings"
    ) -> None:
        """Record the renames and edits that led to a new catalogue."""
        judged = self.log.files(db, self.version.counted)
        follow_files(db, self.log.moves, judged, changes, after, features)

    def said(self, db: Database, files: str, spelling: Callable[[str], str]) -> str:
        """For the index: each of `files` that has entries, with its `id`, and its words in lists.

        Those are `tags`, `rejected`, and the tags that an answer has `confirmed`.
        """
        few = db.table(f"SELECT image, content FROM {files} LIMIT {MOST_FILES_SOUGHT + 1}")
        entries = self.entries(db, self.about(None, few))
        spelled = respelled(db, rules.words(entries), spelling)
        standing = f"""(
            SELECT *, bool_or(channel = 'answer') OVER (PARTITION BY {PAIR}) AS is_answered
            FROM {rules.voices(spelled)})"""
        kinds = {
            "tags": "answer = 'yes'",
            "rejected": "answer = 'no'",
            "confirmed": "answer = 'yes' AND is_answered",
        }
        own = self.photographs.beside(db, f"(SELECT image, content FROM {files})")
        return db.keep(f"""
            SELECT image, content, id, coalesce(COLUMNS({list(kinds)}), [])
            FROM {own} SEMI JOIN {entries} USING (photograph)
            LEFT JOIN {rules.ids(entries)} USING (photograph)
            LEFT JOIN {rules.as_lists(db, last(standing), "word", **kinds)} USING (photograph)""")

    def voices(self, words: Words) -> pa.Table:
        """For each standing verdict, an entry from every channel that agrees with it."""
        with Database() as db:
            return as_table(db, rules.voices(self.entries_on(db, words)))

    def standing(self, words: Words = None, files: pa.Table | None = None) -> pa.Table:
        """The latest yes or no of each, under the file that now holds its photograph, if any."""
        with Database() as db:
            standing = db.keep(f"FROM {rules.standing(self.entries_on(db, words, files))}")
            return as_table(db, self.in_place(db, standing))

    def standing_of(self, questions: pa.Table, condition: str = "true") -> pa.Table:
        """For each `image`, `content` and `word`, the latest voice that meets the SQL condition.

        Where none does, the row has nulls.
        """
        words = questions["word"].to_pylist()
        where = self.bearing_on(list(set(words)), questions)
        found = no_rows(IDENTIFIED)
        if stored := list(filter(len, self.stored(where))):  # Most questions are new.
            with Database() as db:
                voices = rules.voices(self._settled(db, self.identified(db, stored)))
                found = as_table(db, last(f"(FROM {voices} WHERE {condition})"))
        pairs = zip(*(found[it].to_pylist() for it in ("photograph", "term")), strict=True)
        places = {pair: place for place, pair in enumerate(pairs)}
        asked = zip(self.photographs.of(questions).to_pylist(), map(self.term, words), strict=True)
        return found.select(IDENTIFIED.names).take(pa.array(map(places.get, asked), pa.int64()))

    def are_answered(self, questions: pa.Table) -> Bools:
        """Whether a correction or an answer stands."""
        return true_at(self.standing_of(questions, "channel <> 'train'")["answer"].is_valid())

    def placed(self, entries: pa.Table) -> pa.Table:
        """As `in_place`."""
        with Database() as db:
            numbered = entries.append_column("turn", pa.array(np.arange(len(entries))))
            return as_table(db, self.in_place(db, db.arrow(numbered)))

    def only(self, entries: pa.Table, words: Iterable[str]) -> pa.Table:
        return entries.filter(pc.is_in(entries["term"], pa.array(map(self.term, words), "string")))

    def rows(self) -> pa.Table:
        """For each photograph that a label row names, what the row says of it."""
        with Database() as db:
            return as_table(db, rules.label_rows(self.entries_on(db, [ROW])))

    def test_contents(self) -> pa.Array:
        """Those that must never be asked about or learned from."""
        tests = joined(ENTRIES, self.stored({"key": [ROW], "split": ["test"]})).select(FILE)
        if len(tests):
            with Database() as db:
                rows = rules.label_rows(self.entries_on(db, [ROW], tests))
                tests = db.table(f"SELECT image, content FROM {rows} WHERE split = 'test'")
                tests = joined(IMAGES, [tests, self._twins_of(db, tests["content"])])
        return self.photographs.contents_of(tests)

    def _twins_of(self, db: Database, contents: pa.ChunkedArray) -> pa.Table:
        """A camera-raw file shows the same as its JPEG."""
        files = self.catalogue.images(db)
        if not db.rows(f"FROM {files} WHERE regexp_matches(image, $raw) LIMIT 1", raw=IS_RAW):
            return joined(IMAGES, ())
        stems = stems_of(self.files_with("content", contents)["image"])
        every = db.batches(f"FROM {files}")
        alike = (it.filter(pc.is_in(stems_of(it["image"]), stems)) for it in every)
        return twins_of(contents, joined(IMAGES, alike))

    def joins_under(self, after: "Verdicts", words: Words = None) -> list[dict[str, Any]]:
        """`Version.joins` for a version that names the words, or only these, as `after` does."""
        stamp = self.log.last_stamp()
        with Database() as db:
            used = words_in(db, rules.words(self.entries(db, self.about(words))))
        join = join_of(((it, self.term(it)) for it in used), after.term, stamp)
        return [*self.version.joins, *filter(None, [join])]

    def with_first_names(self, entries: pa.Table) -> pa.Table:
        """As the log stores them."""
        if not self.version.renames:
            return entries
        given = whole(entries["word"])
        words = map_distinct(given, first_name(self.version, self.keep_case), pa.string())
        words = pc.if_else(entries["undoes"].is_valid(), given, words)
        asked = pc.if_else(pc.equal(words, given), entries["asked"], given)
        return with_keys(with_values(entries, word=words, asked=asked))

    def imported(self, db: Database, entries: str, **facts: Any) -> Import:
        """As the log's next batch, with these values in all entries."""
        facts = self.log.next_batch() | facts
        return Import.of(db, entries, lambda it: with_values(self.with_first_names(it), **facts))


def words_in(db: Database, entries: str) -> list[str]:
    return [word for (word,) in db.rows(f"SELECT DISTINCT word FROM {entries}")]


def respelled(db: Database, entries: str, spelling: Callable[[str], str]) -> str:
    names = text_pairs(db, ((it, spelling(it)) for it in words_in(db, entries)), "word", "name")
    return f"(SELECT entry.* REPLACE (name AS word) FROM {entries} entry JOIN {names} USING (word))"
