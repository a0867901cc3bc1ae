"""Segments: immutable runs of predictions, kept both by content and by word."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.features.regions import BOX_FIELDS
from cmlmi_spark.index.manifest import POSTINGS, SCORES, Segment
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import as_numpy, write_table

# Small enough that a query reads little besides its words, and a page little besides its image.
POSTINGS_PER_ROW_GROUP = 8192
SCORES_PER_ROW_GROUP = 1024

TAGS = pa.schema(it for it in POSTINGS if it.name not in ("word", "segment"))

# Edges are thousandths, so each takes ten bits.
EDGE_COLUMNS = [f"list.element.{edge}" for edge in BOX_FIELDS[:4]]

MOST_DEAD_SHARE = 0.3
MOST_SMALL_SEGMENTS = 8

Source = Segment | str
"""A segment, or a file of SCORES that a scoring task has left."""
Piece = tuple[Source, np.ndarray]
"""With the numbers of the rows to take from it."""


def due_for_compaction(segments: Sequence[Segment], live: dict[str, int], size: int) -> set[str]:
    """Those that are too dead, and all the small ones once they have piled up.

    `live` counts the contents of each segment that are still in the collection.
    """
    in_use = [segment for segment in segments if live.get(segment.name)]
    dead = {it.name for it in in_use if live[it.name] < (1 - MOST_DEAD_SHARE) * it.contents}
    small = {it.name for it in in_use if 2 * live[it.name] < size}
    return dead | small if len(small) >= MOST_SMALL_SEGMENTS else dead


def write_segment(folder: Folder, segment: Segment, scores: pa.Table, words: Sequence[str]) -> None:
    texts = scores["text"] if segment.has_text else None
    scores = scores.select(SCORES.names).cast(SCORES).combine_chunks()
    write_table(
        folder,
        segment.scores,
        scores if texts is None else scores.append_column("text", texts),
        row_group_size=SCORES_PER_ROW_GROUP,
        use_dictionary=[f"boxes.list.element.{it}" for it in EDGE_COLUMNS],
    )
    numbers, probabilities = (pc.list_flatten(it).to_numpy() for it in scores.columns[1:3])
    rows = pc.list_parent_indices(scores["word_numbers"]).to_numpy()
    boxes = pc.list_flatten(scores["boxes"])
    tags = pa.table([numbers, rows.astype(np.int32), probabilities, boxes], TAGS)
    write_postings(folder, segment.postings, segment, tags, words)


def write_postings(
    folder: Folder, name: str, segment: Segment, tags: pa.Table, words: Sequence[str]
) -> None:
    """`tags` has the columns of TAGS, and any metadata to keep."""
    order = np.argsort(as_numpy(tags["word_number"]), kind="stable")
    numbers, *others = tags.take(order).columns
    spelt = pa.array(words, pa.string()).take(numbers)
    columns = [numbers, spelt, pa.repeat(segment.name, len(order)), *others]
    write_table(
        folder,
        name,
        pa.table(columns, POSTINGS).replace_schema_metadata(tags.schema.metadata),
        row_group_size=POSTINGS_PER_ROW_GROUP,
        use_dictionary=["word_number", "word", "segment", *(f"boxes.{it}" for it in EDGE_COLUMNS)],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=["word_number", "word"],
        compression="none",  # These encodings leave little to gain, and queries would pay for it.
    )
