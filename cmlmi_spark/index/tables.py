"""The index's tables that have a row for each file, or for each of people's tags."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.index.manifest import FILES, VERDICTS, WORDS, Manifest
from cmlmi_spark.index.people import file_keys
from cmlmi_spark.index.vocabulary import Vocabulary
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import look_up
from cmlmi_spark.workspace.tables import write_table

FILES_PER_ROW_GROUP = 2048
VERDICTS_PER_ROW_GROUP = 16_384


def files_table(
    images: pa.Table, places: pa.Table, people: pa.Table, vocabulary: Vocabulary
) -> pa.Table:
    """`images` is sorted by name; `places` gives each `content` a `segment` and a `row`."""
    place = look_up(places, "content", images["content"])
    own = people.take(pc.index_in(file_keys(images), file_keys(people)))
    columns = [
        images["image"],
        own["id"],
        images["content"],
        _spelt_as_in(vocabulary, own["tags"]),
        _spelt_as_in(vocabulary, own["rejected"]),
        place["segment"],
        place["row"],
        np.arange(images.num_rows, dtype=np.int32),
    ]
    return pa.table(columns, FILES).sort_by([("segment", "ascending"), ("row", "ascending")])


def write_tables(
    folder: Folder, manifest: Manifest, files: pa.Table, people: pa.Table, vocabulary: Vocabulary
) -> None:
    write_table(folder, manifest.people, people)
    write_table(
        folder,
        manifest.verdicts,
        _verdicts(files, vocabulary),
        row_group_size=VERDICTS_PER_ROW_GROUP,
    )
    write_table(
        folder,
        manifest.files,
        files,
        row_group_size=FILES_PER_ROW_GROUP,
        use_dictionary=["segment", "tags.list.element", "rejected.list.element"],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=["segment"],
    )


def _spelt_as_in(vocabulary: Vocabulary, lists: pa.ChunkedArray) -> pa.Array:
    """Words that the model lacks stay as they are, and a missing list becomes an empty one."""
    words = pc.list_flatten(lists).combine_chunks().dictionary_encode()
    spellings = [
        word if (number := vocabulary.number(word)) is None else vocabulary.words[number]
        for word in words.dictionary.to_pylist()
    ]
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    values = pa.array(spellings, pa.string()).take(words.indices)
    return pa.ListArray.from_arrays(offsets, values, WORDS)


def _verdicts(files: pa.Table, vocabulary: Vocabulary) -> pa.Table:
    known, tables = pa.array(vocabulary.words, pa.string()), []
    for column in ("tags", "rejected"):
        numbers = pc.index_in(pc.list_flatten(files[column]), known)
        rows = pc.list_parent_indices(files[column]).cast(pa.int32())
        table = pa.table([numbers, rows, pa.repeat(column == "rejected", len(rows))], VERDICTS)
        tables.append(table.drop_null())
    return pa.concat_tables(tables).sort_by("word_number")
