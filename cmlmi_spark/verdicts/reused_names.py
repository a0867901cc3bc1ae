"""A label file names images by path, and cameras reuse paths.

A row that has not changed stays with the photograph that it labelled.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.numerics.arrow_columns import first_few, is_among, true_at
from cmlmi_spark.progress import log
from cmlmi_spark.verdicts.label_entries import entries_of_labels
from cmlmi_spark.verdicts.log import TRAIN, with_values
from cmlmi_spark.verdicts.rules import last
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import FILE, look_up
from cmlmi_spark.workspace.sql import Database

OF_THE_IMAGES = ("embedded", "folders")
"""The sources of labels that are read from the files as they now are."""


def with_their_photographs(
    db: Database, verdicts: Verdicts, labels: pa.Table, file: str, earlier: str
) -> pa.Table:
    """`labels`, with the former `content` in such rows. `earlier` is what the file has said."""
    if file in OF_THE_IMAGES or not db.count(earlier):
        return labels
    photographs = verdicts.photographs
    links = photographs.links
    links = db.arrow(links.append_column("turn", pa.array(-1 - np.arange(len(links)))))
    named = f"""(
        SELECT image, content, photograph, turn FROM {earlier} WHERE answer <> 'withdrawn'
        UNION ALL FROM {links} SEMI JOIN {earlier} USING (photograph))"""
    others = db.table(f"""
        SELECT image, was.content FROM {photographs.beside(db, db.arrow(labels.select(FILE)))} now
        JOIN {last(named, "image")} was USING (image) WHERE was.photograph <> now.photograph""")
    if not len(others):
        return labels
    contents = look_up(others, "image", labels["image"])["content"]
    former = with_values(labels, content=pc.coalesce(contents, labels["content"]))
    then, now = photographs.of(former), photographs.of(labels)
    is_reused = true_at(contents.is_valid())
    rows = verdicts.identified(db, entries_of_labels(former.filter(is_reused), TRAIN, None))
    placed = db.rows(f"SELECT photograph FROM {verdicts.in_place(db, rows)} WHERE present")
    given, present = _words(db, rows), {photograph for (photograph,) in placed}
    concerned = pa.concat_arrays([pc.filter(it, is_reused) for it in (then, now)])
    sought = db.arrow(pa.table({"photograph": concerned}))
    said = _words(db, f"(FROM {earlier} SEMI JOIN {sought} USING (photograph))")

    staying: dict[str, int] = {}
    for row in is_reused.nonzero()[0].tolist():
        old, new, is_whole = (it[row].as_py() for it in (then, now, labels["complete"]))
        is_unchanged = given[old] == said[old] if is_whole else given[old] <= said[old]
        if given[old] and is_unchanged and (old in present or given[old] != said[new]):
            staying[old] = row
    is_staying = is_reused & is_among(then, pa.array(staying, pa.string()))
    # A photograph that has another row now was renamed in the file too.
    claimed = pc.filter(now, ~is_staying & is_among(now, concerned)).to_pylist()
    while claimed:
        if (row := staying.pop(claimed.pop(), -1)) >= 0:
            is_staying[row] = False
            claimed.append(now[row].as_py())
    if is_staying.any():
        log.warning(
            "%d unchanged rows of %s stay with the photographs that they labelled, though other "
            "pictures now have their names: %s. To tag those, change the rows, or answer with "
            "'cmlmi correct'.",
            *(is_staying.sum(), file, first_few(labels["image"].filter(is_staying))),
        )
    return with_values(labels, content=pc.if_else(is_staying, former["content"], labels["content"]))


def _words(db: Database, entries: str) -> dict[str, set[tuple[str, str]]]:
    """By photograph, each term with its answer. A row's `id` counts as one more."""
    latest = last(f"(FROM {entries} WHERE key <> '' OR id IS NOT NULL)")
    words = defaultdict(set)
    for photograph, term, answer in db.rows(
        f"SELECT photograph, term, coalesce(id, answer) FROM {latest} WHERE answer <> 'withdrawn'"
    ):
        words[photograph].add((term, answer))
    return words
