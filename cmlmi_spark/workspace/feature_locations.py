"""Which shards the feature stores hold at one moment, and so where each image's features lie."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.extractor_store import ExtractorStore
from cmlmi_spark.workspace.feature_directory import (
    Entries,
    entries_of,
    files_of,
    layers_in,
    sortable,
    summarised,
    write_layer,
)
from cmlmi_spark.workspace.layers import layers_kept
from cmlmi_spark.workspace.shard_lists import ShardLists, list_name
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import FILES_AT_ONCE, as_indices, as_numpy, strings

SHARD_FILE = re.compile(r"[0-9a-f]+\.parquet")
LOCATED = pa.schema([("content", pa.string()), ("shard", pa.string())])
MOST_LOOSE = 32
"""Shards that the directory lacks. Each reader opens their lists."""
CONTENTS_AT_ONCE = 262_144


@dataclass(frozen=True)
class Stock:
    """A listing of the stores, with an entry for each shard."""

    folder: Folder
    stores: tuple[ExtractorStore, ...]
    sizes: dict[str, dict[str, int]]
    """Of the files, by folder and then by name without the extension."""
    left_out: frozenset[str] = frozenset()
    """Shards, and layers of the directory."""

    @classmethod
    def take(cls, folder: Folder, stores: tuple[ExtractorStore, ...]) -> "Stock":
        """Lists each folder once, and opens no file."""

        def sizes_in(place: str) -> dict[str, int]:
            files = ((it.base_name, it.size) for it in folder.entries(place))
            return {_split(name)[1]: size for name, size in files if SHARD_FILE.fullmatch(name)}

        places = {place for store in stores for place in _folders(store)}
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            sizes = dict(zip(places, pool.map(sizes_in, places), strict=True))
        return cls(folder, stores, sizes)

    @property
    def digest(self) -> str:
        """It changes when a file comes, goes or changes its size."""
        return hashlib.sha256(json.dumps(self.sizes, sort_keys=True).encode()).hexdigest()

    @cached_property
    def held(self) -> list[set[str]]:
        """For each store, the shards that have a list and all its levels."""
        return [set.intersection(*self._listed(it)) - self.left_out for it in self.stores]

    @cached_property
    def shards(self) -> list[str]:
        return sorted(set().union(*self.held))

    @cached_property
    def n_contents(self) -> dict[str, int]:
        return {
            shard: count
            for shards in self._described
            for shard, count in zip(*shards.select([0, 1]).to_pydict().values(), strict=True)
        }

    @cached_property
    def directory(self) -> "Directory":
        # Of two that hold a content, the larger is used, so that gc can remove the other.
        order = sorted(self.shards, key=lambda it: (-self.n_contents[it], it))
        shards, holds = strings(order), [[it in own for it in order] + [False] for own in self.held]
        ranks = {shard: rank for rank, shard in enumerate(order)}

        def ranked(table: pa.Table) -> np.ndarray:
            return np.array([ranks.get(it, len(order)) for it in table["shard"].to_pylist()], "i4")

        layers = {layer: ranked(table) for layer, table in self._layers.items()}
        loose = entries_of(self._loose), ranked(self._loose)
        source = self.folder, self.stores, self.left_out
        return Directory(*source, shards, np.array(holds), layers, *loose)

    @cached_property
    def written(self) -> dict[str, int]:
        """The size that each file had when it was written."""
        written: dict[str, int] = {}
        for shards in self._described:
            names, sizes = (pc.list_flatten(shards[it]).to_pylist() for it in ("files", "sizes"))
            written.update(zip(names, sizes, strict=True))
        return written

    def without(self, shards: Iterable[str]) -> "Stock":
        return replace(self, left_out=frozenset(shards))

    def entered(self, db: Database) -> "Stock":
        """The same, with few shards that the directory lacks, so that tasks can be given it."""
        if len(self._loose_shards) <= MOST_LOOSE:
            return self
        layers = sorted(self._layers, key=lambda it: -len(self._layers[it]))
        sizes = [len(self._layers[it]) for it in layers]
        replaced = layers[layers_kept(sizes, len(self._loose_shards)) :]
        shards = {it for layer in replaced for it in self._layers[layer]["shard"].to_pylist()}
        shards = {it for it in shards if self._size(list_name(it)) is not None}
        write_layer(db, self.folder, sorted(shards.union(self._loose_shards)))
        for name in (name for layer in replaced for name in files_of(layer)):
            self.folder.delete(name)
        return replace(self)

    def places(self, db: Database, contents: str) -> Iterator["Places"]:
        """Of a relation's `content`s. They go in order, so the directory is read once."""
        # Sorting straight from a base and its deltas can run out of memory instead of spilling.
        kept = db.keep(f"SELECT content FROM {contents} WHERE content IS NOT NULL")
        batches = db.batches(f"SELECT DISTINCT content FROM {kept} ORDER BY 1", CONTENTS_AT_ONCE)
        return (self.directory.places(it["content"]) for it in batches)

    def in_use(self, db: Database, contents: str) -> tuple[set[str], set[str]]:
        """The lists and the files from which the features of a relation's `content`s are read."""
        used = [set[str]() for _ in self.stores]
        for places in self.places(db, contents):
            for shards, more in zip(used, places.used(), strict=True):
                shards.update(more)
        stores = zip(self.stores, used, strict=True)
        files = {name for store, shards in stores for it in shards for name in store.files(it)}
        return set(map(list_name, set().union(*used))), files

    def gaps(self) -> Iterator[tuple[str, str]]:
        """Each shard and file that a store lacks, though it has the shard's list or other files."""
        for store in self.stores:
            for shard in sorted(set.union(*self._listed(store))):
                names = list_name(shard), *store.files(shard)
                yield from ((shard, it) for it in names if self._size(it) is None)

    def changed_size(self) -> list[str]:
        """The files that their lists do not show to be as long as when they were written."""
        stores = zip(self.stores, self.held, strict=True)
        names = {name for store, held in stores for shard in held for name in store.files(shard)}
        return sorted(name for name in names if self.written.get(name) != self._size(name))

    def _listed(self, store: ExtractorStore) -> list[set[str]]:
        return [set(self.sizes[place]) for place in _folders(store)]

    def _size(self, file: str) -> int | None:
        place, shard = _split(file)
        return self.sizes.get(place, {}).get(shard)

    @cached_property
    def _layers(self) -> dict[str, pa.Table]:
        return {
            name: it for name, it in layers_in(self.folder).items() if name not in self.left_out
        }

    @cached_property
    def _loose_shards(self) -> list[str]:
        entered = (it["shard"].to_pylist() for it in self._layers.values())
        return sorted(set(self.shards).difference(*entered))

    @cached_property
    def _loose(self) -> pa.Table:
        return ShardLists(self.folder).read(self._loose_shards)

    @property
    def _described(self) -> list[pa.Table]:
        return [*self._layers.values(), summarised(self._loose)]


@dataclass(frozen=True, eq=False)
class Directory:
    """Finds contents in a Stock. It takes some 30 bytes a shard, so it can travel to tasks."""

    folder: Folder
    stores: tuple[ExtractorStore, ...]
    left_out: frozenset[str]
    shards: pa.Array
    """In order of preference. A shard's rank is its place here, or one past the last for none."""
    holds: np.ndarray
    """(n_stores, n_ranks)"""
    layers: dict[str, np.ndarray]
    """The ranks of each one's shards."""
    loose: pa.Table
    """The entries that are in no layer."""
    loose_ranks: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return Directory, tuple(getattr(self, it.name) for it in fields(self))

    def locate(self, contents: Sequence[str]) -> dict[str, str]:
        """The `shard` of those that have all their features."""
        found = self.places(strings(contents)).complete()
        return dict(zip(*found.to_pydict().values(), strict=True))

    def lacking(self, content: str) -> tuple[str, ...]:
        """The extractors that have no features of it."""
        stores = zip(self.stores, self.places(strings([content])).is_held, strict=True)
        return tuple(it.extractor for it, is_held in stores if not is_held.any())

    def places(self, among: pa.Array | pa.ChunkedArray | None = None) -> "Places":
        if stand_in := vars(self).get("_stand_in"):
            return stand_in.places(among)
        contents = None if among is None else among.unique().drop_null()
        keys = None if contents is None else sortable(contents)
        found = [(self.loose, self.loose_ranks)]
        for layer, ranks in self.layers.items():
            try:
                found.append((self._entries[layer].near(keys), ranks))
            except DamagedFileError:  # Or another run has merged it into a newer one.
                stock = Stock.take(self.folder, self.stores)
                vars(self)["_stand_in"] = stock.without({*self.left_out, layer}).directory
                return self.places(among)
        entries = pa.concat_tables(it for it, _ in found)["content"]
        contents = entries.unique() if contents is None else contents
        matches = pc.index_in(entries, contents)
        ranks = np.concatenate([ranks[as_numpy(it["shard"])] for it, ranks in found])
        numbers, ranks = as_numpy(matches.drop_null()), ranks[as_numpy(matches.is_valid()) > 0]
        chosen = np.full((len(self.stores), len(contents)), len(self.shards), np.int32)
        for own, holds in zip(chosen, self.holds, strict=True):
            np.minimum.at(own, numbers[holds[ranks]], ranks[holds[ranks]])
        return Places(self.stores, self.shards, contents, chosen)

    @cached_property
    def _entries(self) -> dict[str, Entries]:
        return {layer: Entries(self.folder, files_of(layer)[1]) for layer in self.layers}


@dataclass(frozen=True)
class Places:
    """Where each extractor's features of some contents are read."""

    stores: tuple[ExtractorStore, ...]
    shards: pa.Array
    contents: pa.Array
    chosen: np.ndarray
    """(n_extractors, n_contents): numbers in `shards`, or one past the last for none."""

    @property
    def is_held(self) -> np.ndarray:
        return self.chosen < len(self.shards)

    def used(self) -> Iterator[list[str]]:
        """Each store's shards."""
        for own, is_held in zip(self.chosen, self.is_held, strict=True):
            yield self.shards.take(as_indices(np.unique(own[is_held]))).to_pylist()

    def complete(self) -> pa.Table:
        """As LOCATED, the contents that have all their features."""
        rows = np.flatnonzero(self.is_held.all(axis=0))
        chosen = self.chosen[:, rows]
        numbers, is_spread = chosen[0].copy(), (chosen != chosen[0]).any(axis=0)
        kinds, kind_of = np.unique(chosen[:, is_spread], axis=1, return_inverse=True)
        numbers[is_spread] = len(self.shards) + kind_of.ravel()
        names = pa.concat_arrays([self.shards, strings(list(map(self._name, kinds.T.tolist())))])
        columns = [self.contents.take(as_indices(rows)), names.take(as_indices(numbers))]
        return pa.Table.from_arrays(columns, schema=LOCATED)

    def incomplete(self) -> pa.Table:
        """The other contents, each with the number of a `shard` that has some features, or -1."""
        rows = np.flatnonzero(~self.is_held.all(axis=0))
        shards = self.chosen[:, rows].min(axis=0)
        shards = as_indices(np.where(shards < len(self.shards), shards, -1))
        return pa.Table.from_arrays([self.contents.take(as_indices(rows)), shards], LOCATED.names)

    def _name(self, numbers: list[int]) -> str:
        usual, *others = (self.shards[it].as_py() for it in numbers)
        rest = zip(self.stores[1:], others, strict=True)
        return ",".join([usual, *(f"{store.extractor}={it}" for store, it in rest if it != usual)])


def _folders(store: ExtractorStore) -> list[str]:
    return [_split(name)[0] for name in (list_name(""), *store.files(""))]


def _split(file: str) -> tuple[str, str]:
    place, _, shard = file.removesuffix(".parquet").rpartition("/")
    return place, shard
