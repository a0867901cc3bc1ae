"""Folders of Parquet files that are only ever added to.

A journal numbers its files, so a gap shows. Since it has a file for every answer, readers use
*packs*: merged copies, which are kept with the index. Each of the two can restore the other.
"""

import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import CmlmiError, DamagedFileError
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.layers import layers_kept
from cmlmi_spark.workspace.tables import (
    Where,
    as_indices,
    as_numpy,
    joined,
    matching,
    only,
    open_table,
    read_table,
    write_table,
)

STAMPED = re.compile(r"(?P<stamp>\d{20})-(?P<rows>\d+)-[0-9a-f]{12}\.parquet")
NUMBERED = re.compile(r"(\d{8,})\.parquet")
PACK = re.compile(r"(\d{8,})-(\d{8,})-(\d+)-(\d+)\.parquet")
NUMBER = pa.field("number", pa.int64())
ROWS_PER_GROUP = 32_768
MOST_ROWS_MERGED_BY_A_WRITER = 50_000
"""A person is waiting, so larger packs are left to gc."""


class Part(NamedTuple):
    """A file or a pack, with the numbers that it holds. A file with no number has 0."""

    first: int
    last: int
    rows: int
    stamp: int
    """The latest in it."""
    name: str


@dataclass(frozen=True)
class Batches:
    """Files that each hold whole batches of rows. Readers skip a batch that they have met."""

    workspace: Folder
    place: str
    schema: pa.Schema
    """It has the columns `stamp` and `batch`."""
    order: tuple[str, ...] = ()
    """Files are sorted by these columns, so that a filter on them skips most row groups."""

    def parts(self) -> list[Part]:
        return sorted(
            Part(0, 0, int(it["rows"]), int(it["stamp"]), f"{self.place}/{it[0]}")
            for it in self._listed(self.place, STAMPED)
        )

    def read(self, where: Where | None = None, columns: Sequence[str] = ()) -> pa.Table:
        return self.read_files((it.name for it in self.parts()), where, columns)

    def read_files(
        self, names: Iterable[str], where: Where | None = None, columns: Sequence[str] = ()
    ) -> pa.Table:
        return joined(self._schema_of(columns), self.tables(names, where or {}, columns))

    def tables(
        self, names: Iterable[str], where: Where, columns: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """The same, a row group at a time."""
        met = set[int]()
        for name in names:
            earlier = set(met)
            with open_table(self.workspace, name) as parquet:
                for table in matching(parquet, where, self._schema_of(columns)):
                    batches = set(pc.unique(table["batch"]).to_pylist())
                    met |= batches
                    is_repeat = batches & earlier
                    yield only(table, {"batch": list(batches - earlier)}) if is_repeat else table

    def write(self, rows: pa.Table, name: str | None = None, only_if_absent: bool = False) -> str:
        """Durable on return."""
        name = name or self.name_for(_stamp(rows), len(rows))
        if self.order:
            rows = rows.sort_by([(column, "ascending") for column in self.order])
        return write_table(
            self.workspace, name, rows, only_if_absent, row_group_size=ROWS_PER_GROUP
        )

    def name_for(self, stamp: int, n_rows: int) -> str:
        return f"{self.place}/{stamp:020d}-{n_rows}-{secrets.token_hex(6)}.parquet"

    def _listed(self, place: str, shape: re.Pattern[str]) -> list[re.Match[str]]:
        found = (shape.fullmatch(it.base_name) for it in self.workspace.entries(place))
        return list(filter(None, found))

    def _schema_of(self, columns: Sequence[str]) -> pa.Schema:
        stored = self.schema.append(NUMBER)
        return pa.schema(map(stored.field, [*columns, "batch"])) if columns else self.schema


class Journal(Batches):
    """Until it has a file 1 it is plain Batches, and the first writer copies those into one."""

    @property
    def place_of_packs(self) -> str:
        return f"index/{self.place}"

    def name_of(self, number: int) -> str:
        return f"{self.place}/{number:08d}.parquet"

    def numbers(self) -> set[int]:
        return {int(it[1]) for it in self._listed(self.place, NUMBERED)}

    def packs(self) -> list[Part]:
        return sorted(
            Part(int(it[1]), int(it[2]), int(it[3]), int(it[4]), f"{self.place_of_packs}/{it[0]}")
            for it in self._listed(self.place_of_packs, PACK)
        )

    def parts(self, without: Collection[str] = ()) -> list[Part]:
        """Those that hold each number once, in order: the widest packs, and files where none is."""
        packs = self.packs()
        widest = {it.first: it for it in packs if it.name not in without}
        last = max([it.last for it in packs] or self.numbers(), default=0)
        parts, number = [], 1
        while number <= last or (last and self.workspace.exists(self.name_of(number))):
            parts.append(widest.get(number) or self._file(number))
            number = parts[-1].last + 1
        return parts or super().parts()

    def read(self, where: Where | None = None, columns: Sequence[str] = ()) -> pa.Table:
        """It does without a pack that is damaged, or that a writer has just replaced."""
        unreadable: list[str] = []
        while True:
            names = [it.name for it in self.parts(unreadable)]
            try:
                return self.read_files(names, where, columns)
            except DamagedFileError as error:
                name = error.place.removeprefix(f"{self.workspace}/")
                if not name.startswith(self.place_of_packs):
                    raise
                unreadable.append(name)

    def since(self, stamp: int, n_earlier: int) -> pa.Table:
        """The later rows. All, if a slow writer's have arrived among the `n_earlier`."""
        rows = self.read()
        is_later = as_numpy(rows["stamp"]) > stamp
        later = rows.take(as_indices(np.flatnonzero(is_later)))
        return later if n_earlier + len(later) == len(rows) else rows

    def append(self, rows: pa.Table) -> None:
        """Durable on return."""
        while True:
            with suppress(FileExistsError):  # Another writer has taken the number.
                parts = self._numbered_parts()
                self.put(parts[-1].last + 1 if parts else 1, rows)
                break
        with suppress(CmlmiError, OSError):  # The rows are safe, and a later writer tries again.
            self.pack()

    def put(self, number: int, rows: pa.Table) -> None:
        """Raises FileExistsError if the number is taken."""
        rows = rows.select(self.schema.names).append_column(NUMBER, pa.repeat(number, len(rows)))
        self.write(rows, self.name_of(number), only_if_absent=True)

    def pack(self, everything: bool = False) -> None:
        """Packs merge as the layers of a table do."""
        parts = self._numbered_parts()
        packs = [it.rows for it in takewhile(lambda it: PACK.search(it.name), parts)]
        if len(packs) == len(parts) and not (everything and len(parts) > 1):
            return
        n_kept = layers_kept(packs, sum(it.rows for it in parts[len(packs) :]))
        while sum(packs[n_kept:]) > MOST_ROWS_MERGED_BY_A_WRITER:
            n_kept += 1
        merged = parts[0 if everything else n_kept :]
        columns = [it for it in (*self.schema.names, NUMBER.name) if it != "batch"]
        rows = self.read_files((it.name for it in merged), columns=columns)
        first, last = merged[0].first, merged[-1].last
        name = f"{self.place_of_packs}/{first:08d}-{last:08d}-{len(rows)}-{_stamp(rows)}.parquet"
        self.write(rows, name)
        for pack in self.packs():
            if first <= pack.first and pack.last <= last and pack.name != name:
                self.workspace.delete(pack.name)

    def _numbered_parts(self) -> list[Part]:
        if (parts := self.parts()) and not parts[0].first:
            with suppress(FileExistsError):
                self.put(1, self.read_files(it.name for it in parts))
            return self.parts()
        return parts

    def _file(self, number: int) -> Part:
        rows = read_table(self.workspace, self.name_of(number), ["stamp"])
        return Part(number, number, len(rows), _stamp(rows), self.name_of(number))


def new_batch() -> int:
    return secrets.randbits(63)


def _stamp(rows: pa.Table) -> int:
    return pc.max(rows["stamp"]).as_py() or 0
