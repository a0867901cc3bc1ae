"""Features, in immutable Parquet shards: a store for each extractor, partitioned by level.

A shard is the images of one batch. It has a file in each store that lacked them, and one list,
which is written last.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from cmlmi_spark.errors import DamagedFileError, InputError, MissingFileError
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.extractor_store import ExtractorStore, View, key_of
from cmlmi_spark.workspace.feature_files import (
    Precision,
    contents_in,
    read_features,
    write_features,
)
from cmlmi_spark.workspace.feature_locations import LOCATED, Directory, Stock
from cmlmi_spark.workspace.shard_lists import ShardLists
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import FILES_AT_ONCE

Features = Mapping[View, np.ndarray]
"""Each array is float32, (n_images, n_regions, n_dimensions)."""

LOCAL_READERS = 2


def content_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@dataclass(frozen=True)
class FeatureStore:
    """The stores of some settings' extractors, as one.

    Where an image's extractors lie in different shards, its `shard` here names them all: the first
    extractor's, and then the exceptions, as in `0a1b,siglip=2c3d`.
    """

    folder: Folder
    """It holds the stores of all settings."""
    stores: tuple[ExtractorStore, ...]
    _seen: list[Directory] = field(default_factory=list, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureStore, (self.folder, self.stores)  # What it has seen stays out of tasks.

    @property
    def key(self) -> str:
        """A digest of all that decides the values."""
        return key_of({it.extractor: it.name for it in self.stores})

    def write(self, contents: Sequence[str], features: Features) -> str:
        """Store one shard, in the stores of the extractors that `features` come from."""
        stores = [it for it in self.stores if it.views.keys() & features.keys()]
        shard = content_digest("".join([*contents, *(it.name for it in stores)]).encode())[:20]
        sizes = {}
        for store in stores:
            for level in store.levels:
                # Every level has every column, so that Spark reads the store as one table.
                columns = {it.extractor: (None, store.views[it]) for it in store.views} | {
                    view.extractor: (features[view], precision)
                    for view, precision in store.views.items()
                    if view.level == level
                }
                name = store.file(level, shard)
                sizes[name] = write_features(self.folder, name, contents, columns)
        ShardLists(self.folder).write(shard, contents, sizes)
        return shard

    def contents(self, among: pa.Array | pa.ChunkedArray | None = None) -> pa.Table:
        """Each content that has all its features, once, with its `shard`."""
        return self.stock().directory.places(among).complete()

    def located(self, db: Database, contents: str) -> str:
        """As `contents`, among a relation's `content`s, and as a relation."""
        return db.spool(LOCATED, (it.complete() for it in self.stock().places(db, contents)))

    def some(self, count: int) -> list[str]:
        """Contents that have all their features, from as few shards as can be."""
        stock, found = self.stock(), dict[str, str]()
        for shard in stock.shards:
            if len(found) < count:
                found |= stock.directory.locate(ShardLists(self.folder).contents(shard))
        return sorted(found, key=lambda content: (found[content], content))[:count]

    def read(self, shard: str, contents: Sequence[str], views: Collection[View]) -> Features:
        """The features of some of a shard's contents, in the order asked for."""
        usual, *exceptions = shard.split(",")
        shard_of = dict(it.split("=") for it in exceptions)
        in_file: dict[str, dict[View, Precision]] = defaultdict(dict)
        for view in views:
            [store] = (it for it in self.stores if view in it.views)
            name = store.file(view.level, shard_of.get(store.extractor, usual))
            in_file[name][view] = store.views[view]
        features: dict[View, np.ndarray] = {}
        for name, wanted in in_file.items():
            columns = {view.extractor: precision for view, precision in wanted.items()}
            features |= zip(
                wanted, read_features(self.folder, name, contents, columns), strict=True
            )
        return {view: features[view] for view in sorted(views, key=lambda it: it.level)}

    def holds(self, contents: Sequence[str]) -> np.ndarray:
        """Whether each content has all its features."""
        shard_of = self._locate(contents)
        return np.array([content in shard_of for content in contents], bool)

    def fetch(self, contents: Sequence[str], views: Collection[View]) -> Features:
        """The features of one or more contents, wherever they lie, in the order asked for."""
        try:
            return self._fetch(contents, views)
        except MissingFileError:  # Since the last listing, gc may have removed a merged shard.
            self._seen.clear()
            if not self.holds(contents).all():
                raise
            return self._fetch(contents, views)

    def _fetch(self, contents: Sequence[str], views: Collection[View]) -> Features:
        shard_of = self._locate(contents)
        if absent := {content for content in contents if content not in shard_of}:
            raise InputError(
                f"{len(absent):,} of the images have no stored features: run 'cmlmi reindex' first."
            )
        rows_in = defaultdict(list)
        for row, content in enumerate(contents):
            rows_in[shard_of[content]].append(row)

        def read(shard: str) -> Features:
            return self.read(shard, [contents[row] for row in rows_in[shard]], views)

        features: dict[View, np.ndarray] = {}
        with ThreadPoolExecutor(LOCAL_READERS if self.folder.is_local else FILES_AT_ONCE) as pool:
            for rows, some in zip(rows_in.values(), pool.map(read, rows_in), strict=True):
                for view, values in some.items():
                    if view not in features:
                        features[view] = np.empty((len(contents), *values.shape[1:]), np.float32)
                    features[view][rows] = values
        return features

    def stock(self) -> Stock:
        return Stock.take(self.folder, self.stores)

    def held_by(self, shard: str) -> list[str] | None:
        """A damaged shard's contents, if any of its files can still tell."""
        with suppress(DamagedFileError):
            return ShardLists(self.folder).contents(shard)
        for name in (name for store in self.stores for name in store.files(shard)):
            with suppress(DamagedFileError):
                return contents_in(self.folder, name)
        return None

    def lost_files(self, stock: Stock, lacking: set[str]) -> list[str]:
        """Those that held features of these contents, and are gone."""
        lost = []
        for shard, name in stock.gaps() if lacking else ():
            with suppress(DamagedFileError):
                files = ShardLists(self.folder).one(shard)["files"][0].as_py()
                if name not in files:
                    continue  # The shard was written for other extractors.
            if lacking.intersection(self.held_by(shard) or ()):
                lost.append(name)
        return list(dict.fromkeys(lost))

    def _locate(self, contents: Sequence[str]) -> dict[str, str]:
        """The stores are listed again only if the last listing lacks one of the contents."""
        for directory in self._seen:
            if len(found := directory.locate(contents)) == len(set(contents)):
                return found
        self._seen[:] = [directory := self.stock().directory]
        return directory.locate(contents)
