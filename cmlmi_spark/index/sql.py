"""The SQL view of an index's current rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.regions import BOX_FIELDS
from cmlmi_spark.index.reader import Index
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.formats import holder_of

VIEW = """\
CREATE OR REPLACE TEMPORARY VIEW {name} AS
WITH files AS ({files}),
postings AS (
{postings}
){tags};"""
TAGS = """
SELECT f.image, f.id, f.content, p.word, 'model' AS source, p.probability,
       p.best.left AS box_left, p.best.top AS box_top,
       p.best.right AS box_right, p.best.bottom AS box_bottom, p.boxes
FROM (SELECT *, {best} AS best FROM postings) p
JOIN files f ON f.segment = p.segment AND f.row = p.row
WHERE NOT array_contains(f.rejected, p.word){of_fields}
UNION ALL
SELECT image, id, content, {unnest}(tags), 'person', NULL, NULL, NULL, NULL, NULL, NULL
FROM files"""
# A person's value of a field is a no to its other values.
NO_OTHER_VALUE = """
AND (instr(p.word, {start}) <> 1 OR array_contains(f.tags, p.word)
     OR instr(chr(10) || {join}(f.tags, chr(10)), chr(10) || {start}) = 0)"""
# A stored word stands for its name in the thesaurus and for all above that.
WITH_THESAURUS = """,
stored AS ({tags}
),
meanings AS (SELECT * FROM (VALUES
{meanings}
) AS m(stored, own, word)),
rejections AS (
SELECT r.image, m.word FROM (SELECT image, {unnest}(rejected) AS stored FROM files) r
JOIN meanings m ON m.stored = r.stored AND m.own
),
ranked AS (
SELECT s.*, m.word AS meant,
       row_number() OVER (
         PARTITION BY s.image, m.word, s.source ORDER BY s.probability DESC, m.own DESC, s.word
       ) AS place
FROM stored s JOIN meanings m ON m.stored = s.word
ANTI JOIN (SELECT r.image, m.stored FROM rejections r JOIN meanings m ON m.word = r.word) denied
  ON denied.image = s.image AND denied.stored = s.word
)
SELECT image, id, content, meant AS word, source, probability,
       box_left, box_top, box_right, box_bottom, boxes
FROM ranked WHERE place = 1"""

WITH_ANSWERS = """
SELECT f.image, f.id, f.content, f.segment, f.row,
       coalesce(a.tags, f.tags) AS tags, coalesce(a.rejected, f.rejected) AS rejected
FROM {table} f LEFT JOIN (VALUES
{rows}
) AS a(image, tags, rejected) ON a.image = f.image
"""
LAYERED = """\
(SELECT f.* FROM {files} f
ANTI JOIN {removed} r ON r.segment = f.segment AND r.place = f.place)"""
NO_FILES = """\
(SELECT '' AS image, '' AS id, '' AS content, {none} AS tags, {none} AS rejected,
        '' AS segment, 0 AS row WHERE false)"""
POSTINGS = "SELECT word, segment, row, probability, boxes FROM {table}"
NO_POSTINGS = """\
(SELECT '' AS word, '' AS segment, 0 AS row, CAST(0 AS FLOAT) AS probability,
        CAST(NULL AS {boxes}) AS boxes WHERE false)"""


class Dialect(NamedTuple):
    quote: str
    table: Callable[[str, Iterable[str]], str]
    unnest: str
    join: str
    best: str
    boxes: str
    text: str
    """From hexadecimal digits, which no quotation mark or variable can hide in."""
    texts: str


def view_sql(index: Index, dialect: str, name: str) -> str:
    """One statement for `spark` or `duckdb`. It names the files of this version alone."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"{name!r} cannot name a view: use letters, digits and underscores.")
    manifest = index.manifest
    syntax = DIALECTS[dialect]
    taught = frozenset(index.vocabulary.heads)
    by_outdated = defaultdict(list, {taught: [it.postings for it in manifest.segments]})
    for overlays in index.overlays:
        for overlay in overlays.in_use:
            by_outdated[overlay.outdated].append(overlay.name)
    selects = [
        POSTINGS.format(table=_table(index, syntax, names)) + _without(outdated)
        for outdated, names in by_outdated.items()
        if names
    ] or [POSTINGS.format(table=NO_POSTINGS.format(boxes=syntax.boxes))]
    starts = (syntax.text.format(f"{it}:".encode().hex()) for it in index.vocabulary.fields.names)
    of_fields = "".join(NO_OTHER_VALUE.format(start=it, join=syntax.join) for it in starts)
    tags = TAGS.format(best=syntax.best, unnest=syntax.unnest, of_fields=of_fields)
    if index.thesaurus and (meanings := _meanings(index, syntax)):
        tags = WITH_THESAURUS.format(tags=tags, meanings=meanings, unnest=syntax.unnest)
    return VIEW.format(
        name=f"{syntax.quote}{name}{syntax.quote}",
        files=_files(index, syntax),
        postings="\nUNION ALL\n".join(selects),
        tags=tags,
    )


def _meanings(index: Index, syntax: Dialect) -> str:
    def text(word: str) -> str:
        return syntax.text.format(word.encode().hex())

    learned = Vocabulary.of_model(index.workspace.folder.child(index.manifest.model)).words
    names = {it: index.vocabulary.spelling(it) for it in (*learned, *index.people.written)}
    names |= {word: word for word in names.values()}  # As the answers in the statement have them.
    return ",\n".join(
        f"  ({text(stored)}, {word == own}, {text(word)})"
        for stored, own in names.items()
        for word in index.thesaurus.with_broader([own])
    )


def _files(index: Index, syntax: Dialect) -> str:
    """The statement itself holds the answers given since the tables were written."""
    layers = index.manifest.layers
    table = NO_FILES.format(none=syntax.texts.format(""))
    if layers:
        table = _table(index, syntax, [it.files for it in layers if it.rows])
    if removed := [it.removed for it in layers if it.n_removed]:
        table = LAYERED.format(files=table, removed=_table(index, syntax, removed))
    if not (recent := index.people.recent):
        return f"SELECT * FROM {table}"

    def text(word: str) -> str:
        return syntax.text.format(word.encode().hex())

    def listed(words: list[str]) -> str:
        return syntax.texts.format(", ".join(map(text, words)))

    files = index.files(["image", "tags", "rejected"]).take(recent["file"].unique())
    rows = (
        f"  ({text(it['image'])}, {listed(it['tags'])}, {listed(it['rejected'])})"
        for it in index.people.applied(files)
    )
    return WITH_ANSWERS.format(table=table, rows=",\n".join(rows))


def _without(words: Collection[int]) -> str:
    return f"\nWHERE word_number NOT IN ({', '.join(map(str, sorted(words)))})" if words else ""


def _table(index: Index, syntax: Dialect, names: Iterable[str]) -> str:
    by_location = defaultdict(list)
    for name in names:
        by_location[holder_of(index.workspace.folder, name).location].append(name)
    first, *others = (syntax.table(*it) for it in by_location.items())
    return f"(SELECT * FROM {first} UNION ALL SELECT * FROM {others[0]})" if others else first


def _spark_table(location: str, names: Iterable[str]) -> str:
    """Spark takes one path, so the files become the choices of a Hadoop pattern."""
    literal = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", re.sub("^s3://", "s3a://", location))
    scheme = "" if "://" in location else "file://"
    return f"parquet.`{scheme}{literal.replace('`', '``')}/{{{','.join(names)}}}`"


def _duckdb_table(location: str, names: Iterable[str]) -> str:
    literal = re.sub(r"[*?\[]", r"[\g<0>]", location).replace("'", "''")
    paths = ",\n".join(f"  '{literal}/{name}'" for name in names)
    return f"read_parquet([\n{paths}\n], hive_partitioning = false)"


DIALECTS = {
    "spark": Dialect(
        quote="`",
        table=_spark_table,
        unnest="explode",
        join="array_join",
        best="try_element_at(boxes, 1)",
        boxes=f"ARRAY<STRUCT<{', '.join(f'`{it}`: FLOAT' for it in BOX_FIELDS)}>>",
        text="CAST(X'{}' AS STRING)",
        texts="CAST(array({}) AS ARRAY<STRING>)",
    ),
    "duckdb": Dialect(
        quote='"',
        table=_duckdb_table,
        unnest="unnest",
        join="array_to_string",
        best="boxes[1]",
        boxes="STRUCT({})[]".format(", ".join(f'"{it}" FLOAT' for it in BOX_FIELDS)),
        text="decode(from_hex('{}'))",
        texts="CAST([{}] AS VARCHAR[])",
    ),
}
