"""Which entries stand, and what a label file changes, as SQL.

People speak through three channels: the training labels, the corrections of `reindex --labels`,
and answers. Of a word on a photograph, each channel's last entry counts, and the latest of those
decides. A label file that drops a tag takes back only its own voice, while an answer that is
withdrawn leaves the word unjudged.

The functions take and give relations of ENTRIES with four more columns: a `photograph` and a
`term`, which are equal for one photograph and for one word, the `channel`, and the `turn`, which is
greater for what counts as later. An entry whose `key` is empty describes a label row.
"""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from cmlmi_spark.numerics.arrow_columns import whole
from cmlmi_spark.verdicts.log import ENTRIES
from cmlmi_spark.verdicts.photographs import Photographs
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings

PAIR = "photograph, term"
CHANNEL = "CASE WHEN source IN ('train', 'reindex') THEN source ELSE 'answer' END"
WRITTEN = """(
    (coalesce(stamp, 0)::HUGEINT << 64) + ((coalesce(batch, 0) >> 31)::HUGEINT << 32)
    + coalesce(place, 0))"""
"""The order of writing as one number. It is the `turn`, unless words have been joined."""
SAYING = """concat_ws(chr(10), answer, list_sort(nullif(boxes, []))::VARCHAR,
    if(key = '', concat(complete, chr(10), split, chr(10), "group", chr(10), id), NULL))"""
IMPLIED, LATER_THAN_ANY = "thesaurus", "(1::HUGEINT << 125)"
"""The source and the added turn of an entry that nobody wrote, and that follows from others."""
ITEMS_AT_ONCE = 1_000_000


def identified(
    db: Database,
    entries: pa.Table | Iterable[pa.Table],
    photographs: Photographs,
    term: Callable[[str], str],
) -> str:
    """Tables of ENTRIES as a relation."""

    def with_terms() -> Iterator[pa.Table]:
        for table in filter(len, [entries] if isinstance(entries, pa.Table) else entries):
            words = whole(table["word"]).dictionary_encode()
            terms = strings(list(map(term, words.dictionary.to_pylist())))
            yield table.select(ENTRIES.names).append_column("term", terms.take(words.indices))

    read = db.spool(ENTRIES.append(pa.field("term", pa.string())), with_terms())
    return (
        f"(SELECT *, {CHANNEL} AS channel, {WRITTEN} AS turn FROM {photographs.beside(db, read)})"
    )


def last(entries: str, of: str = PAIR, order: str = "turn DESC") -> str:
    return f"(FROM {entries} QUALIFY row_number() OVER (PARTITION BY {of} ORDER BY {order}) = 1)"


def words(entries: str) -> str:
    return f"(FROM {entries} WHERE key <> '')"


def heads(entries: str) -> str:
    """Each channel's last entry on each pair, unless a label file dropped it."""
    return f"""(
        FROM {last(entries, f"{PAIR}, channel")}
        WHERE answer <> 'withdrawn' OR channel = 'answer')"""


def voices(entries: str) -> str:
    """The entries that say what stands: for each verdict, one from every channel that agrees."""
    return f"""(
        FROM {heads(entries)}
        QUALIFY answer <> 'withdrawn'
            AND answer = first_value(answer) OVER (PARTITION BY {PAIR} ORDER BY turn DESC))"""


def standing(entries: str) -> str:
    return f"(FROM {last(heads(entries))} WHERE answer <> 'withdrawn')"


def replaced_values(entries: str, values: str) -> str:
    """An entry that withdraws each yes which a later yes to another value of its field replaces.

    `values` has each `word` that is a value, with its `field`. Nothing is written, so when the
    later yes is undone, the earlier one stands again.
    """
    return f"""(
        SELECT * EXCLUDE (field) REPLACE (
            'withdrawn' AS answer, '{IMPLIED}' AS source, 'answer' AS channel,
            first_value(complete) OVER rivals AS complete, turn + {LATER_THAN_ANY} AS turn)
        FROM (FROM {standing(f"(FROM {entries} JOIN {values} USING (word))")} WHERE answer = 'yes')
        WINDOW rivals AS (PARTITION BY photograph, field ORDER BY turn DESC)
        QUALIFY row_number() OVER rivals > 1)"""


def ids(entries: str) -> str:
    """A photograph keeps its last `id`, even if the label file drops its row."""
    given = f"(SELECT photograph, id, turn FROM {entries} WHERE id IS NOT NULL)"
    return f"(SELECT photograph, id FROM {last(given, 'photograph')})"


def label_rows(entries: str) -> str:
    """For each photograph that a label row names, one entry with all that its rows say.

    The training labels decide its `split`. Its `stamp` tells when it was last written as complete.
    """
    rows = f"(FROM {entries} WHERE key = '')"
    return f"""(
        SELECT head.* REPLACE (
            bool_or(complete IS TRUE) OVER own AS complete,
            max(if(complete, stamp, NULL)) OVER own AS stamp,
            CASE WHEN channel = 'train' THEN split
                WHEN bool_or(split = 'test') OVER own THEN 'test' ELSE 'train' END AS split,
            coalesce("group", arg_max("group", turn) OVER own) AS "group",
            kept.id AS id)
        FROM {heads(rows)} head LEFT JOIN {ids(rows)} kept USING (photograph)
        WINDOW own AS (PARTITION BY photograph)
        QUALIFY row_number() OVER (own ORDER BY channel = 'train' DESC, turn DESC) = 1)"""


def without_undone(entries: str) -> str:
    """Neither the entries that were undone, nor those that say so."""
    return f"""(
        FROM {entries} ANTI JOIN (
            SELECT undoes AS batch, key, content, image FROM {entries} WHERE answer = 'undone'
        ) USING (batch, key, content, image)
        WHERE answer <> 'undone')"""


def news(given: str, held: str) -> str:
    """Those of `given` that do not just repeat what `held` has on their pair."""
    return f"""(
        SELECT * EXCLUDE (saying) FROM (SELECT *, {SAYING} AS saying FROM {given})
        ANTI JOIN (SELECT {PAIR}, {SAYING} AS saying FROM {held}) USING ({PAIR}, saying))"""


def withdrawals(entries: str) -> str:
    """They come first in their batch."""
    return f"""(
        SELECT * REPLACE (
            'withdrawn' AS answer, 0 AS place, 0 AS turn, NULL AS complete, NULL AS split,
            NULL AS "group", NULL AS id, NULL AS boxes)
        FROM {entries})"""


def difference(db: Database, given: str, held: str, keeps_rows: bool = False) -> str:
    """What turns a label file's last import into `given`. `held` is what stands of that import.

    A word is withdrawn if its image's row is complete, or empty, and lacks it. Images that the
    file no longer names keep their words, and lose their row unless `keeps_rows`.
    """
    gone = f"""(
        FROM {held} ANTI JOIN {given} USING ({PAIR})
        WHERE (key = '' AND NOT {keeps_rows}) OR photograph IN (
            SELECT photograph FROM {given} GROUP BY photograph
            HAVING bool_or(key = '') AND bool_and(key = '' OR complete IS TRUE)))"""
    changes = db.keep(f"FROM {news(given, held)} UNION ALL FROM {withdrawals(gone)}")
    # A row's entry is written again with each change, to tell which words its author knew.
    return f"""(
        FROM {changes} WHERE key <> '' OR answer = 'withdrawn'
        UNION ALL FROM {given} SEMI JOIN {changes} USING (photograph) WHERE key = '')"""


def training_difference(db: Database, given: str, earlier: str) -> str:
    """A tag that the training labels drop is also taken from a correction that only repeats it."""
    if not db.count(earlier):
        return given
    held, corrections = (
        db.keep(f"FROM {heads(earlier)} WHERE channel = '{it}'") for it in ("train", "reindex")
    )
    changes = difference(db, given, held)
    dropped = f"(FROM {held} SEMI JOIN (FROM {changes} WHERE answer = 'withdrawn') USING ({PAIR}))"
    repeats = f"(FROM {words(corrections)} SEMI JOIN {dropped} USING ({PAIR}, answer))"
    return f"(FROM {withdrawals(repeats)} UNION ALL FROM {changes})"


def as_lists(db: Database, entries: str, item: str, **conditions: str) -> str:
    """For each `photograph`, a list for each condition: the `item` of its entries, as written.

    A list that would be empty is null.
    """
    flags = ", ".join(f"{condition} AS {name}" for name, condition in conditions.items())
    items = db.keep(
        f"SELECT photograph, {WRITTEN} AS written, {item} AS item, {flags} FROM {entries}"
    )
    lists = ", ".join(
        f"[it[2] FOR it IN list_sort(list((written, item)) FILTER ({name}))] AS {name}"
        for name in conditions
    )
    n_shares = db.count(items) // ITEMS_AT_ONCE + 1  # DuckDB cannot spill unfinished lists.
    shares = [
        db.keep(f"""
            SELECT photograph, {lists} FROM {items}
            WHERE hash(photograph) % {n_shares} = {share} GROUP BY photograph""")
        for share in range(n_shares)
    ]
    db.drop(items)
    return f"(FROM {' UNION ALL FROM '.join(shares)})"
