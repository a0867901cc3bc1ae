"""The verdict log's files, and the entries in them."""

import getpass
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cmlmi_spark.numerics.arrow_columns import Bools, map_distinct, true_at, whole
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.journal import ROWS_PER_GROUP, Batches, Journal, new_batch
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.catalogue import FILE, IMAGES
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import Where, matching
from cmlmi_spark.workspace.versions import IMPORTS

YES, NO, WITHDRAWN = "yes", "no", "withdrawn"
UNDONE = "undone"
"""The answer of an entry that `undoes` a batch."""
TRAIN, REINDEX = "train", "reindex"
"""The sources that a version brings in and a rollback takes out. All others are answers."""
ROLLBACK = "rollback"
ROW = ""
"""The word of an entry that describes a label row. It is WITHDRAWN when the file drops the row."""
MOST_IMPORTS_IN_A_VERSION = 16

REPEATED = pa.dictionary(pa.int32(), pa.string())
BOXES = pa.list_(pa.struct([(edge, pa.float32()) for edge in ("left", "top", "right", "bottom")]))
ENTRIES = pa.schema(
    [
        # The same for every spelling of the word, in any case.
        ("key", pa.string()),
        # By its name before any rename. `asked` has the name that was used, if that is another.
        ("word", pa.string()),
        ("asked", pa.string()),
        ("image", pa.string()),
        ("content", pa.string()),
        ("answer", pa.string()),
        ("source", pa.string()),
        ("file", REPEATED),
        ("who", REPEATED),
        ("when", pa.timestamp("ms", "UTC")),
        # These three give the order. A stamp is above all that its writer could see.
        ("stamp", pa.int64()),
        ("batch", pa.int64()),
        ("place", pa.int32()),
        ("undoes", pa.int64()),
        # Whether it is, or is part of, a row that denies the words which it leaves out.
        ("complete", pa.bool_()),
        ("split", pa.string()),
        ("group", pa.string()),
        ("id", pa.string()),
        ("boxes", BOXES),
    ]
)
IDENTIFIED = pa.schema([*ENTRIES, ("term", pa.string()), ("photograph", pa.string())])
# Two files that hold one photograph: before and after a rename or an edit.
MOVES = pa.schema(
    [
        *((name, pa.string()) for name in ("image", "content", "to_image", "to_content")),
        *((name, pa.int64()) for name in ("stamp", "batch")),
    ]
)
ORDER = ("key", "split", "content")


@dataclass(frozen=True)
class Import:
    """A file of entries that is yet to be written. Millions take little memory in this form."""

    data: pa.Buffer
    n_entries: int
    stamp: int

    @classmethod
    def of(
        cls, db: Database, entries: str, finish: Callable[[pa.Table], pa.Table] = lambda it: it
    ) -> "Import":
        file, count, stamp = pa.BufferOutputStream(), 0, 0
        query = f"SELECT COLUMNS({ENTRIES.names}) FROM {entries} ORDER BY {', '.join(ORDER)}, place"
        with pq.ParquetWriter(
            file, ENTRIES, compression="zstd", write_page_checksum=True
        ) as writer:
            for table in db.batches(query, ROWS_PER_GROUP):
                writer.write_table(table := finish(table.select(ENTRIES.names).cast(ENTRIES)))
                count, stamp = count + len(table), max(stamp, pc.max(table["stamp"]).as_py())
        return cls(file.getvalue(), count, stamp)

    def __len__(self) -> int:
        return self.n_entries

    def tables(self, where: Where) -> Iterator[pa.Table]:
        return matching(pq.ParquetFile(pa.BufferReader(self.data)), where, ENTRIES)


@dataclass(frozen=True)
class Log:
    folder: Folder

    @property
    def answers(self) -> Journal:
        """They count from the moment that they are written."""
        return Journal(self.folder, "verdicts/answers", ENTRIES, ORDER)

    @property
    def imports(self) -> Batches:
        """A file counts for the versions that name it, and is history for the others."""
        return Batches(self.folder, IMPORTS, ENTRIES, ORDER)

    @property
    def moves(self) -> Journal:
        return Journal(self.folder, "verdicts/moves", MOVES)

    @property
    def journals(self) -> tuple[Journal, ...]:
        return self.answers, self.moves

    def read(
        self, imports: Iterable[str], where: Where, columns: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        """The entries of these imports, and then every answer."""
        yield from self.imports.tables(imports, where, columns)
        yield self.answers.read(where, columns)

    def files(self, db: Database, imports: Sequence[str]) -> str:
        """The `image` and `content` of the same entries, with repeats."""
        return db.stream(IMAGES, lambda: self.read(imports, {}, FILE))

    def every_import(self) -> list[str]:
        return [it.name for it in self.imports.parts()]

    def last_stamp(self) -> int:
        return max((it.stamp for it in (*self.answers.parts(), *self.imports.parts())), default=0)

    def next_batch(self, who: str | None = None) -> dict[str, Any]:
        """The values that make entries one batch, which is later than all the log has now."""
        # The time, unless a clock has stepped back or another writer's is ahead.
        stamp = max(time.time_ns(), self.last_stamp() + 1)
        return {"who": person(who), "when": datetime.now(UTC), "stamp": stamp, "batch": new_batch()}

    def stamped(self, entries: pa.Table, who: str | None = None) -> pa.Table:
        return with_values(entries, **self.next_batch(who), place=places(len(entries)))

    def extended(self, imports: Sequence[str], entries: Import) -> list[str]:
        """Write an import, and return the files that a version has to name for all of them."""
        if len(entries) == 0:
            return list(imports)
        if len(imports) >= MOST_IMPORTS_IN_A_VERSION:  # The first is usually far the largest.
            tables = chain(self.imports.tables(imports[1:], {}), entries.tables({}))
            with Database() as db:
                imports, entries = imports[:1], Import.of(db, db.stream(ENTRIES, lambda: tables))
        with self.folder.writing(
            name := self.imports.name_for(entries.stamp, len(entries))
        ) as file:
            file.write(entries.data)
        return [*imports, name]


def new_entries(files: pa.Table, **values: Any) -> pa.Table:
    """An entry for each row of `files`, which gives its `image` and `content`."""
    empty = pa.table([pa.nulls(len(files), it.type) for it in ENTRIES], schema=ENTRIES)
    given = {"image": files["image"], "content": files["content"], "place": places(len(files))}
    return with_keys(with_values(empty, **given | values))


def places(count: int, first: int = 0) -> pa.Array:
    return pa.array(np.arange(first, first + count, dtype=np.int32))


def as_table(db: Database, entries: str, order: str = "turn") -> pa.Table:
    """A relation of entries, with the types of ENTRIES."""
    table = db.table(f"SELECT * EXCLUDE (turn) FROM {entries} ORDER BY {order}")
    types = {it.name: it for it in ENTRIES}
    return table.cast(pa.schema(types.get(it.name, it) for it in table.schema))


def says(entries: pa.Table, answer: str) -> Bools:
    return true_at(pc.equal(entries["answer"], answer))


def with_keys(entries: pa.Table) -> pa.Table:
    return with_values(entries, key=map_distinct(whole(entries["word"]), word_key, pa.string()))


def with_values(table: pa.Table, **values: Any) -> pa.Table:
    """Each is a column, or one value for every row."""
    for name, value in values.items():
        field = table.field(name)
        if not isinstance(value, pa.Array | pa.ChunkedArray):
            value = pa.repeat(pa.scalar(value, field.type), len(table))
        table = table.set_column(table.schema.get_field_index(name), field, value.cast(field.type))
    return table


def person(who: str | None) -> str | None:
    """By default, the user of this machine."""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return who or getpass.getuser()
    return None
