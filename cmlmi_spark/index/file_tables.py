"""The index's tables of files, and of people's verdicts on them.

Each segment has a pile of immutable layers. A layer adds files, and names the places of those
below it that it removes, so a run writes only what changed.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from zlib import crc32

import numpy as np
import pyarrow as pa

from cmlmi_spark.index.manifest import FILES, REMOVED, VERDICTS, Layer, Manifest, Segment
from cmlmi_spark.index.row_groups import RowGroups
from cmlmi_spark.numerics.arrow_columns import map_distinct, unpack
from cmlmi_spark.numerics.seeds import digest
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.layers import layers_kept
from cmlmi_spark.workspace.tables import (
    FILES_AT_ONCE,
    as_indices,
    as_numpy,
    in_schema,
    joined,
    read_table,
    strings,
    write_table,
)
from cmlmi_spark.workspace.versions import unique_name

FILES_PER_ROW_GROUP = 2048
VERDICTS_PER_ROW_GROUP = 16_384
LOCAL_READERS = 2
NOTHING = np.empty(0, np.int32)
SAID = ["tags", "rejected", "confirmed"]
"""In the order of `kind` in VERDICTS."""


def term_number(word: str, keep_case: bool) -> int:
    """Unlike a word's number in the model, it exists before the word is learned."""
    return digest(word_key(word, keep_case)) >> 2


def checksums(names: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.fromiter(map(crc32, names.cast(pa.binary()).to_pylist()), np.uint32, len(names))


class Pile:
    """The files of some layers, numbered in the order of their `row`."""

    def __init__(self, folder: Folder, layers: Sequence[Layer]) -> None:
        self._folder, self._all = folder, layers
        self._layers = [it for it in layers if it.rows]
        self._files = [RowGroups(folder, it.files) for it in self._layers]
        self._verdicts = [RowGroups(folder, it.verdicts) for it in self._layers]
        self._starts = np.cumsum([0, *(it.rows for it in self._layers)])
        self._small: dict[int, list[np.ndarray]] = {}

    @property
    def n_contents(self) -> int:
        return len(self.read(["row"])["row"].unique())

    def read(self, columns: list[str]) -> pa.Table:
        table = joined(_schema(columns), (it.read(columns) for it in self._files))
        return table if self._places is None else table.take(as_indices(self._places))

    def take(self, files: np.ndarray, columns: list[str]) -> pa.Table:
        places = files if self._places is None else self._places[files]
        return _gather(self._files, self._starts, places, columns)

    def judged(self, terms: Sequence[int]) -> Iterator[list[np.ndarray]]:
        for number, layer in enumerate(self._layers):
            if layer.n_verdicts:
                keys, files, values = self._with_terms(number, terms)
                files = files + self._starts[number]
                files = files if self._places is None else self._numbers[files]
                yield [it[files >= 0] for it in (keys, files, values)]

    def _with_terms(self, number: int, terms: Sequence[int]) -> list[np.ndarray]:
        """A table of one row group would be read whole each time, so it is kept."""
        if not 0 < self._layers[number].n_verdicts <= VERDICTS_PER_ROW_GROUP:
            return self._verdicts[number].with_keys(terms, ["file", "kind"])
        if number not in self._small:
            self._small[number] = list(map(as_numpy, self._verdicts[number].read(None).columns))
        is_wanted = np.isin(self._small[number][0], np.array(terms, np.int64))
        return [it[is_wanted] for it in self._small[number]]

    @cached_property
    def _places(self) -> np.ndarray | None:
        """Each file's place among the rows of all layers, or None if that is its number."""
        if len(self._all) < 2:
            return None
        rows = np.concatenate([as_numpy(it.read(["row"])["row"]) for it in self._files])
        is_live = np.ones(len(rows), bool)
        for layer in self._all:
            is_live[_removed_by(self._folder, layer)] = False
        places = np.flatnonzero(is_live)
        return places[np.argsort(rows[places], kind="stable")].astype(np.int32)

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The inverse of `_places`, with -1 for what is removed."""
        assert self._places is not None
        numbers = np.full(self._starts[-1], -1, np.int32)
        numbers[self._places] = np.arange(len(self._places))
        return numbers


class Files:
    """FILES as one table, in which a file's number is its place by segment and row."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._is_local = folder.is_local
        self._piles = [Pile(folder, it.tables) for it in manifest.segments]
        self._starts = np.cumsum([0, *(it.files for it in manifest.segments)])

    def read(self, columns: list[str]) -> pa.Table:
        with ThreadPoolExecutor(LOCAL_READERS if self._is_local else FILES_AT_ONCE) as pool:
            return joined(_schema(columns), pool.map(lambda it: it.read(columns), self._piles))

    def take(self, files: np.ndarray, columns: list[str]) -> pa.Table:
        """The rows with these numbers, in this order."""
        return _gather(self._piles, self._starts, files, columns)

    def numbers(self, names: Sequence[str]) -> dict[str, int]:
        """Of those that are in the index."""
        names = [name for name in names if name.encode(errors="ignore").decode() == name]
        known, sought = self._checksums, checksums(strings(names))
        files = np.flatnonzero(known == sought[0] if len(sought) == 1 else np.isin(known, sought))
        found = dict(
            zip(self.take(files, ["image"])["image"].to_pylist(), files.tolist(), strict=True)
        )
        return {name: found[name] for name in names if name in found}

    def judged(self, terms: Sequence[int]) -> list[np.ndarray]:
        """The columns of these terms' VERDICTS, sorted by term."""
        found = [[np.empty(0, np.int64)] * 3]
        for start, pile in zip(self._starts, self._piles, strict=False):
            found += ([keys, start + it, values] for keys, it, values in pile.judged(terms))
        columns = [np.concatenate(it) for it in zip(*found, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return [it[order] for it in columns]

    @cached_property
    def _checksums(self) -> np.ndarray:
        return as_numpy(self.read(["checksum"])["checksum"]).astype(np.uint32)


def with_changes(
    folder: Folder, segment: Segment, added: pa.Table, removed: np.ndarray, keep_case: bool
) -> Segment:
    """With a new layer. `added` needs no `place` or `checksum`; `removed` has earlier places."""
    layers = list(segment.tables)
    n_files = segment.files + len(added) - len(removed)
    if not n_files:
        return replace(segment, files=0, tables=())
    rows = in_schema(added, FILES)
    for _ in layers[layers_kept([it.size for it in layers], len(rows) + len(removed)) :]:
        top = layers.pop()
        if top.rows:
            older = read_table(folder, top.files).cast(FILES)
            rows = joined(FILES, [older.filter(~np.isin(as_numpy(older["place"]), removed)), rows])
        removed = np.concatenate([removed, _removed_by(folder, top)])
        removed = removed[removed < sum(it.rows for it in layers)]
    if len(rows) or len(removed):
        name = f"index/tables/{unique_name()}"
        start = sum(it.rows for it in layers)
        layers.append(write_layer(folder, name, segment, rows, keep_case, start, np.sort(removed)))
    return replace(segment, files=n_files, tables=tuple(layers))


def _by_word(lists: Sequence[pa.Array | pa.ChunkedArray], keep_case: bool) -> pa.Table:
    tables = []
    for kind, (files, words) in enumerate(map(unpack, lists)):
        terms = map_distinct(words, partial(term_number, keep_case=keep_case), pa.int64())
        tables.append(pa.table([terms, files, np.full(len(files), kind)], VERDICTS))
    return pa.concat_tables(tables).sort_by("term")


def write_layer(
    folder: Folder,
    name: str,
    segment: Segment,
    rows: pa.Table,
    keep_case: bool,
    start: int = 0,
    removed: np.ndarray = NOTHING,
) -> Layer:
    rows = rows.drop_columns("segment").sort_by([("row", "ascending"), ("image", "ascending")])
    verdicts = _by_word([rows[it] for it in SAID], keep_case)
    layer = Layer(name, len(rows), len(removed), len(verdicts))
    columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {
        "segment": pa.repeat(segment.name, len(rows)),
        "place": start + np.arange(len(rows)),
        "checksum": checksums(rows["image"]).view(np.int32),
    }
    if layer.rows:
        write_table(
            folder,
            layer.files,
            pa.table(columns, FILES),
            row_group_size=FILES_PER_ROW_GROUP,
            use_dictionary=["segment", *(f"{it}.list.element" for it in SAID)],
            column_encoding=dict.fromkeys(["row", "place"], "DELTA_BINARY_PACKED"),
            write_statistics=False,
        )
    if layer.n_removed:
        places = pa.table([pa.repeat(segment.name, len(removed)), removed], REMOVED)
        write_table(folder, layer.removed, places)
    if layer.n_verdicts:
        write_table(folder, layer.verdicts, verdicts, row_group_size=VERDICTS_PER_ROW_GROUP)
    return layer


def _removed_by(folder: Folder, layer: Layer) -> np.ndarray:
    if not layer.n_removed:
        return NOTHING
    return as_numpy(read_table(folder, layer.removed, ["place"])["place"])


def _gather(
    tables: Sequence[RowGroups | Pile], starts: np.ndarray, rows: np.ndarray, columns: list[str]
) -> pa.Table:
    """Rows by their numbers among those of all the tables."""
    owners = np.searchsorted(starts, rows, side="right") - 1
    found = [tables[it].take(rows[owners == it] - starts[it], columns) for it in np.unique(owners)]
    table = joined(_schema(columns), found)
    if len(found) < 2:
        return table
    return table.take(as_indices(np.argsort(np.argsort(owners, kind="stable"))))


def _schema(columns: Sequence[str]) -> pa.Schema:
    return pa.schema(map(FILES.field, columns))
