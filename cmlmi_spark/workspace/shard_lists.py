"""Which images each shard of features holds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import (
    FILES_AT_ONCE,
    joined,
    read_table,
    write_table,
)

LISTS = pa.schema(
    [
        ("shard", pa.string()),
        ("contents", pa.list_(pa.string())),
        ("files", pa.list_(pa.string())),
        ("sizes", pa.list_(pa.int64())),
    ]
)
LISTS_AT_ONCE = 256


def list_name(shard: str) -> str:
    return f"_shards/{shard}.parquet"


def shard_of(file: str) -> str:
    """From the name of its list, or of one of its files."""
    return file.removesuffix(".parquet").rpartition("/")[2]


@dataclass(frozen=True)
class ShardLists:
    folder: Folder

    def write(self, shard: str, contents: Sequence[str], sizes: Mapping[str, int]) -> None:
        row = [[shard], [list(contents)], [list(sizes)], [list(sizes.values())]]
        write_table(self.folder, list_name(shard), pa.table(row, LISTS), use_dictionary=False)

    def one(self, shard: str) -> pa.Table:
        return read_table(self.folder, list_name(shard)).cast(LISTS)

    def contents(self, shard: str) -> list[str]:
        return self.one(shard)["contents"][0].as_py()

    def read(self, shards: Iterable[str]) -> pa.Table:
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            return joined(LISTS, pool.map(self.one, shards)).combine_chunks()

    def batches(self, shards: Sequence[str]) -> Iterator[pa.Table]:
        for start in range(0, len(shards), LISTS_AT_ONCE):
            yield self.read(shards[start : start + LISTS_AT_ONCE])
