"""What differs between two versions' indexes."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cmlmi_spark.index.file_rows import TEXT, digest_of, with_texts
from cmlmi_spark.index.file_tables import Pile
from cmlmi_spark.index.manifest import FILES, Segment
from cmlmi_spark.index.reader import Index
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_arrow, as_numpy

COLUMNS = ["image", "id", "content", "tags", "rejected"]
FLAGGED = pa.schema(
    [*map(FILES.field, [*COLUMNS, "segment", "row"]), TEXT, ("is_stale", pa.bool_())]
)


class Changes(NamedTuple):
    """Both are sorted by `image`."""

    changed: pa.Table | None
    """`image` and `segment` of what is new, or has other bytes, id, text, tags or taught words.

    None if all have, as after a full training or a change of thesaurus.
    """
    removed: pa.Table
    """`image` and `id` of what has left the index."""


def changes_between(older: Index, newer: Index) -> Changes:
    stale = _stale(older, newer), _stale(newer, older)
    # A segment with the same layers has the same files, so it is not read.
    settled = set.intersection(*({it.tables for it in own if not own[it].any()} for own in stale))
    with Database() as db:
        before, after = (
            _digested(db, index, own, settled)
            for index, own in zip((older, newer), stale, strict=True)
        )
        came = db.keep(f"""
            SELECT image, segment FROM {after}
            WHERE is_stale OR digest NOT IN (SELECT digest FROM {before} WHERE NOT is_stale)
        """)
        removed = db.table(f"""
            SELECT image, id FROM {before} ANTI JOIN {after} USING (digest)
            ANTI JOIN {came} USING (image) ORDER BY image
        """)
        is_alike = _origin(older) == _origin(newer)
        return Changes(db.table(f"FROM {came} ORDER BY image") if is_alike else None, removed)


def _origin(index: Index) -> tuple[object, ...]:
    joints = {segment.joint for segment in index.manifest.segments}
    return joints, index.manifest.top_words, index.thesaurus


def _stale(index: Index, other: Index) -> dict[Segment, np.ndarray]:
    """Whether each file has a word that `other` spells or has learned otherwise, or an answer that
    its row lacks: a version may have been exported at any time since its tables were written.
    """
    own, others = (
        {(word, it.heads.get(number)): number for number, word in enumerate(it.words)}
        for it in (index.vocabulary, other.vocabulary)
    )
    is_stale, segments = np.zeros(index.size, np.uint8), index.manifest.segments
    for key in own.keys() - others.keys() if _origin(index) == _origin(other) else ():
        is_stale |= index.predictions(own[key]) > 0
    if index.people.recent:
        is_stale[as_numpy(index.people.recent["file"])] = True
    ends = np.cumsum([it.files for it in segments], dtype=int)
    return dict(zip(segments, np.split(is_stale, ends), strict=False))


def _digested(
    db: Database, index: Index, stale: dict[Segment, np.ndarray], settled: Collection[object]
) -> str:
    def read() -> Iterator[pa.Table]:
        for segment in (it for it in stale if it.tables not in settled):
            files = Pile(index.workspace.folder, segment.tables).read(FLAGGED.names[:-2])
            files = with_texts(index.workspace.folder, segment, files)
            yield files.append_column("is_stale", as_arrow(stale[segment]))

    return db.keep(f"""
        SELECT image, id, segment, is_stale, {digest_of([*COLUMNS, "text"])} AS digest
        FROM {db.stream(FLAGGED, read)}
    """)
