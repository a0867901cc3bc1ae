"""Works out each file's row of the index, with people's tags, and what that changes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cmlmi_spark.index.file_tables import SAID, Pile
from cmlmi_spark.index.manifest import FILES, Manifest, Segment
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.log import Log
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.catalogue import FILE, Catalogue, Difference
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_arrow, in_schema, read_table, strings
from cmlmi_spark.workspace.versions import Version

DESCRIBED = [*FILE, "id", *SAID]
"""The columns of FILES that do not depend on where an image's predictions are."""
TEXT = pa.field("text", pa.string())
"""With its `content`, all that a file's predictions follow from. Empty if the model read none."""
STORED = pa.schema([*map(FILES.field, [*DESCRIBED, "segment", "row", "place"]), TEXT])
COMPARED = [*DESCRIBED, "text"]


class Comparison(NamedTuple):
    """Relations."""

    changed: str
    """STORED rows to add, which have no `place` yet, and to remove."""
    unscored: str
    """COMPARED files whose content and text have no predictions."""
    arrivals: str
    """Those among them whose contents are new to the index."""


def heard_of(folder: Folder, version: Version, keep_case: bool) -> dict[str, Any]:
    """For `Version.heard`. Take it first: an answer that tables hold uncounted is applied twice."""
    parts = Log(folder).answers.parts()
    return {
        "imports": version.counted,
        "answers": sum(it.rows for it in parts),
        "stamp": max((it.stamp for it in parts), default=0),
        "keep_case": keep_case,
        "merges": version.merges,
        "thesaurus": version.thesaurus,
    }


def touched_contents(
    db: Database, verdicts: Verdicts, changes: Difference, earlier: Manifest, manifest: Manifest
) -> str | None:
    """All whose rows can differ after new files, records and answers, under the same labels."""
    old, new = (Records.open(verdicts.workspace.folder, it.records) for it in (earlier, manifest))
    if not (described := new.changed_since(db, old)):
        return None
    answers = db.arrow(verdicts.log.answers.read(columns=["content"]))
    sources = changes.came, changes.gone, described, answers, db.arrow(verdicts.photographs.links)
    return db.keep(" UNION ".join(f"SELECT content FROM {it}" for it in sources))


def compare_files(
    db: Database,
    verdicts: Verdicts,
    manifest: Manifest,
    earlier: Manifest | None,
    kept: Collection[Segment],
    contents: str | None,
    text_columns: Sequence[str],
) -> Comparison:
    """How the `earlier` tables differ from those of the manifest's catalogue and model.

    `kept` are the segments whose predictions hold; those with no `tables` get all their files.
    With `contents`, all other files are taken to be as they were.
    """
    folder = verdicts.workspace.folder
    files = Catalogue.open(folder, manifest.catalogue).images(db)
    held = {it.name for it in kept}
    segments = [
        it if it.name in held else replace(it, has_text=False)  # Its scores may be damaged.
        for it in (earlier.segments if earlier else ())
    ]
    stored = stored_files(db, folder, segments)
    records = Records.open(folder, manifest.records).texts(db, text_columns)
    if contents:
        files, stored = (
            db.keep(f"SELECT * FROM {it} SEMI JOIN {contents} USING (content)")
            for it in (files, stored)
        )
        records = f"(FROM {records} SEMI JOIN {files} USING (image))"
    said = verdicts.said(db, files, Vocabulary.of_model(folder.child(manifest.model)).spelling)
    lists = ", ".join(f"coalesce({it}, []) AS {it}" for it in SAID)
    files = db.keep(f"""
        SELECT *, {digest_of(COMPARED)} AS digest FROM (
            SELECT image, file.content, coalesce(record.id, said.id) AS id, {lists},
                   coalesce(text, '') AS text
            FROM {files} file LEFT JOIN {said} said USING (image, content)
            LEFT JOIN {records} record USING (image))
    """)
    scored, layered = (
        db.arrow(pa.Table.from_arrays([strings([it.name for it in segments])], ["segment"]))
        for segments in (kept, [it for it in kept if it.tables])
    )
    stored = db.keep(f"""
        SELECT content, text, segment, "row", place, image IS NOT NULL AS is_used,
               CASE WHEN segment IN (FROM {layered}) THEN {digest_of(COMPARED)} END AS digest
        FROM {stored}
    """)
    new = db.keep(f"SELECT * EXCLUDE digest FROM {files} ANTI JOIN {stored} USING (digest)")
    places = db.keep(f"""
        SELECT content, text, segment, "row"
        FROM {stored} SEMI JOIN {scored} USING (segment) SEMI JOIN {new} USING (content, text)
        QUALIFY 1 = row_number() OVER (
            PARTITION BY content, text ORDER BY is_used DESC, segment DESC)
    """)
    changed = f"""(
        SELECT * FROM {new} JOIN {places} USING (content, text)
        UNION ALL BY NAME
        SELECT segment, place FROM {stored} ANTI JOIN {files} USING (digest)
        WHERE digest IS NOT NULL
    )"""
    return Comparison(
        changed,
        unscored=f"(SELECT * FROM {new} ANTI JOIN {places} USING (content, text))",
        arrivals=f"(SELECT * FROM {new} ANTI JOIN {stored} USING (content))",
    )


def digest_of(columns: Sequence[str]) -> str:
    """SQL for a number that stands for some columns of FILES, and is far smaller to join by."""
    # Reading labels turns every kind of space into a plain one, so no word has a line break.
    texts = (f"array_to_string({it}, chr(10))" if it in SAID else it for it in columns)
    return f"md5_number(concat({', chr(0), '.join(texts)}))"


def stored_files(db: Database, folder: Folder, segments: Sequence[Segment]) -> str:
    """STORED. If a segment's tables are lost, its scores still tell where each content is."""

    def read() -> Iterator[pa.Table]:
        for segment in segments:
            if segment.tables:
                rows = Pile(folder, segment.tables).read(STORED.names[:-1])
            else:
                rows = read_table(folder, segment.scores, ["content"])
                rows = rows.append_column("row", as_arrow(np.arange(len(rows))))
                rows = rows.append_column("segment", pa.repeat(segment.name, len(rows)))
            yield in_schema(with_texts(folder, segment, rows), STORED)

    return db.stream(STORED, read)


def with_texts(folder: Folder, segment: Segment, files: pa.Table) -> pa.Table:
    """The segment's files, each with the TEXT of its `row`."""
    if not segment.has_text:
        return files.append_column(TEXT, pa.repeat(strings([""])[0], len(files)))
    texts = read_table(folder, segment.scores, ["text"])["text"]
    return files.append_column(TEXT, texts.take(files["row"]))
