"""One Parquet file of features: a row for each image and region, in floats or in fewer bits."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import open_table

ROW_GROUP_BYTES = 2**17
"""What is decoded to read one image."""
N_STEPS = 15
"""On each side of zero. Compressed, a value then takes about four bits."""


class Precision(StrEnum):
    FULL = "float32"
    HALF = "float16"
    STEPS = "steps"
    """A region's values are multiples of its own step, except the last, which is in other units."""

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """The values as they are read back. Rounding twice changes nothing."""
        return self.decoded(self.encoded(values))

    def encoded(self, values: np.ndarray) -> np.ndarray:
        if self is not Precision.STEPS:
            return np.ascontiguousarray(values, self.value)
        head, last = values[..., :-1], values[..., -1:].astype("<f2")
        step = (np.abs(head).max(axis=-1, keepdims=True) / N_STEPS).astype("<f2")
        steps = np.rint(head / np.where(step > 0, step, 1)).astype(np.int8)
        return np.concatenate([steps, step.view(np.int8), last.view(np.int8)], axis=-1)

    def decoded(self, stored: np.ndarray) -> np.ndarray:
        """From the last axis's bytes, whatever their type."""
        if self is not Precision.STEPS:
            return stored.view(self.value).astype(np.float32, copy=False)
        tail = stored[..., -4:].view("<f2").astype(np.float32)
        values = stored[..., :-3].view(np.int8) * tail[..., :1]
        values[..., -1] = tail[..., 1]
        return values


def write_features(
    folder: Folder,
    name: str,
    contents: Sequence[str],
    columns: Mapping[str, tuple[np.ndarray | None, Precision]],
) -> int:
    """Each array is (n_images, n_regions, n_dimensions); None gives nulls. Returns the size."""
    [n_regions] = {values.shape[1] for values, _ in columns.values() if values is not None}
    n_rows = len(contents) * n_regions
    table = pa.table(
        {
            "content": pa.array(np.repeat(contents, n_regions), pa.string()),
            "region": np.tile(np.arange(n_regions, dtype=np.int8), len(contents)),
            **{column: _column(*it, n_rows) for column, it in columns.items()},
        }
    )
    images_a_group = max(1, ROW_GROUP_BYTES * len(contents) // table.nbytes)
    with folder.writing(name) as file:
        pq.write_table(
            # So that the footer alone tells which row groups to read.
            table.replace_schema_metadata({"contents": " ".join(contents)}),
            file,
            row_group_size=images_a_group * n_regions,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
        return file.tell()


def read_features(
    folder: Folder, name: str, contents: Sequence[str], columns: Mapping[str, Precision]
) -> Iterator[np.ndarray]:
    """Each column's values for these contents."""
    # Reading ahead saves an object store's requests, and on a disk only wakes another thread.
    with open_table(folder, name, pre_buffer=not folder.is_local) as parquet:
        place_of = {content: place for place, content in enumerate(_contents(parquet))}
        footer = parquet.metadata
        n_regions = footer.num_rows // len(place_of)
        images_a_group = footer.row_group(0).num_rows // n_regions
        places = [divmod(place_of[content], images_a_group) for content in contents]
        groups = sorted({group for group, _ in places})
        table = parquet.read_row_groups(groups, list(columns), use_threads=False)
    rows = [groups.index(group) * images_a_group + inside for group, inside in places]
    for column, precision in columns.items():
        chunks = table[column].chunks
        array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        shape = len(array) // n_regions, n_regions, -1
        if pa.types.is_list(array.type):
            yield np.from_dlpack(array.flatten()).reshape(shape)[rows]
        else:
            _, offsets, data = array.buffers()
            n_bytes = np.frombuffer(offsets, np.int32, len(array) + 1)[-1]
            yield precision.decoded(np.frombuffer(data, np.int8, n_bytes).reshape(shape)[rows])


def contents_in(folder: Folder, name: str) -> list[str]:
    with open_table(folder, name) as parquet:
        return _contents(parquet)


def _contents(parquet: pq.ParquetFile) -> list[str]:
    return parquet.metadata.metadata[b"contents"].decode().split()


def _column(values: np.ndarray | None, precision: Precision, n_rows: int) -> pa.Array:
    """Spark reads no half floats, and Parquet's lists of bytes are slow, so those are binary."""
    if values is None:
        return pa.nulls(n_rows, pa.list_(pa.float32()) if precision is Precision.FULL else "binary")
    encoded, starts = precision.encoded(values).ravel(), np.arange(n_rows + 1, dtype=np.int32)
    if precision is Precision.FULL:
        return pa.ListArray.from_arrays(starts * (encoded.size // n_rows), encoded)
    buffers = map(pa.py_buffer, (starts * (encoded.nbytes // n_rows), encoded))
    return pa.Array.from_buffers(pa.binary(), n_rows, [None, *buffers])
