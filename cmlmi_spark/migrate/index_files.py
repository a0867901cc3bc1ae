"""Format 1's index named a grid's cell for each prediction, and had one table of all files."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.features.regions import REGIONS, box_lists
from cmlmi_spark.index.file_tables import write_layer
from cmlmi_spark.index.manifest import FILES, VERDICTS, Manifest, Segment
from cmlmi_spark.index.row_groups import RowGroups
from cmlmi_spark.index.segments import write_segment
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.tables import in_schema, no_rows, read_table, write_table

CELLS = np.array([*REGIONS[1], *REGIONS[2], *REGIONS[3]])
"""A prediction's `region` is a place in this list, or -1."""


def convert_segment(source: Folder, manifest: Manifest, segment: Segment, target: Folder) -> None:
    scores = read_table(source, replace(segment, suffix="").scores)
    cells, values = (pc.list_flatten(scores[it]).to_numpy() for it in ("regions", "probabilities"))
    placed = np.flatnonzero(cells >= 0)
    boxes = box_lists(placed, CELLS[cells[placed]], values[placed], len(cells))
    offsets = np.cumsum([0, *pc.list_value_length(scores["regions"]).to_numpy()], dtype=np.int32)
    scores = scores.set_column(3, "boxes", pa.ListArray.from_arrays(offsets, boxes))
    write_segment(target, segment, scores, Vocabulary.of_model(source.child(manifest.model)).words)


def convert_layer(source: Folder, manifest: Manifest, segment: Segment, target: Folder) -> None:
    start = sum(it.files for it in manifest.segments if it.name < segment.name)
    rows = RowGroups(source, f"{manifest.tables}/files.parquet").take(
        start + np.arange(segment.files)
    )
    [layer] = segment.tables
    keep_case = Vocabulary.of_model(source.child(manifest.model)).keep_case
    if not write_layer(target, layer.name, segment, in_schema(rows, FILES), keep_case).n_verdicts:
        write_table(target, layer.verdicts, no_rows(VERDICTS))  # The commit could not tell.
