"""The table of the collection's files, as a base and deltas."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.storage import Folder
from cmlmi_spark.storage.failures import CUT_OR_CORRUPT
from cmlmi_spark.workspace.formats import older_formats
from cmlmi_spark.workspace.layers import Layer, LayeredTable, Layout
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import in_schema, open_table
from cmlmi_spark.workspace.versions import unique_name

CATALOGUE = pa.schema(
    [
        ("image", pa.string()),
        ("size", pa.int64()),
        # Null when the file could not be opened, so that every run tries it again.
        ("modified_ns", pa.int64()),
        ("etag", pa.string()),
        # A digest of the file's bytes; null when the file was skipped.
        ("content", pa.string()),
        ("skipped", pa.string()),
        # The capture date; empty if the file tells none, and null if it was never looked for.
        ("taken", pa.string()),
    ]
)
FILE = ["image", "content"]
IMAGES = pa.schema(map(CATALOGUE.field, FILE))
NAMES = pa.schema([CATALOGUE.field("image")])
LAYOUT = Layout(
    "catalogues", CATALOGUE, key=("image",), present="size", repeating=("skipped", "taken")
)


@dataclass(frozen=True)
class Catalogue(LayeredTable):
    layout: Layout = LAYOUT
    name: str | None = None
    """A list of the layers or, if there is only one, that file itself."""

    @classmethod
    def open(cls, folder: Folder, name: str | None) -> Self:
        if name is None:
            return cls(folder)
        if name.endswith(".parquet"):
            with open_table(folder, name) as only:
                return cls(folder, base=(Layer(name, only.metadata.num_rows),), name=name)
        try:
            stored = folder.read_json(name)
            if "base" not in stored:
                stored = older_formats("descriptions").catalogue(stored)
            base, deltas = (tuple(Layer(*it) for it in stored[key]) for key in ("base", "deltas"))
            return cls(folder, base=base, deltas=deltas, name=name)
        except (KeyError, TypeError) as error:
            raise DamagedFileError.at(folder.child(name), CUT_OR_CORRUPT) from error

    @property
    def stored_files(self) -> list[str]:
        return list(dict.fromkeys([*filter(None, [self.name]), *(it.name for it in self.layers)]))

    def images(self, db: Database) -> str:
        """The `image` and `content` of the files that can be read."""
        return f"(FROM {self.relation(db, FILE)} WHERE content IS NOT NULL)"

    def without(self, names: Collection[str]) -> Self:
        return replace(super().without(names), name=None)

    def with_changes(self, db: Database, changes: str) -> Self:
        """The next catalogue, under a name that a version can have."""
        made = super().with_changes(db, changes)
        if made.layers == self.layers and self.name:
            return self
        if not made.layers:
            made = replace(made, base=(made.write(iter(())),))
        if len(made.base) == len(made.layers) == 1:
            return replace(made, name=made.base[0].name)
        name = f"catalogues/{unique_name()}.json"
        self.folder.write_json(name, {"base": made.base, "deltas": made.deltas})
        return replace(made, name=name)


@dataclass(frozen=True)
class Difference:
    """The pairs of a name and its bytes that only one of two catalogues has."""

    gone: str
    came: str
    """Relations of `image`, `content` and `is_edit`: the name has other bytes on the other side."""
    n_gone: int
    n_came: int
    n_changed: int

    @classmethod
    def between(cls, db: Database, before: Catalogue, after: Catalogue) -> Self:
        if before.layers == after.layers:
            return cls.of(db, *[Catalogue(after.folder).images(db)] * 2)
        old, new = before.images(db), after.images(db)
        if before.base == after.base:
            deltas = [it.name for it in set(before.deltas) ^ set(after.deltas)]
            names = db.parquet(after.folder, deltas, NAMES)
            old, new = (f"(FROM {it} SEMI JOIN {names} USING (image))" for it in (old, new))
        return cls.of(db, old, new)

    @classmethod
    def of(cls, db: Database, old: str, new: str) -> Self:
        """From catalogue rows, among which are all that differ."""
        pairs = db.keep(f"""
            SELECT image, old.content AS old, new.content AS new
            FROM {new} new FULL JOIN {old} old USING (image)
            WHERE old.content IS DISTINCT FROM new.content""")
        gone, came = (
            f"""(SELECT image, {own} AS content, {other} IS NOT NULL AS is_edit
                FROM {pairs} WHERE {own} IS NOT NULL)"""
            for own, other in (("old", "new"), ("new", "old"))
        )
        [counts] = db.rows(f"SELECT count(old), count(new), count(old || new) FROM {pairs}")
        return cls(gone, came, *counts)

    def counts(self, db: Database, n_images: int) -> dict[str, int]:
        """A renamed file counts as added and as removed too; one that went bad, as removed."""
        added, removed = self.n_came - self.n_changed, self.n_gone - self.n_changed
        sides = [f"(FROM {it} WHERE NOT is_edit)" for it in (self.gone, self.came)]
        matched = (db.count(f"{a} SEMI JOIN {b} USING (content)") for a, b in (sides, sides[::-1]))
        return {
            "images": n_images,
            "added": added,
            "changed": self.n_changed,
            "removed": removed,
            "renamed": min(matched) if added and removed else 0,
            "unchanged": n_images - self.n_came,
        }


def read_catalogue(folder: Folder, name: str | None, columns: list[str] | None = None) -> pa.Table:
    """All of it, sorted by `image`."""
    catalogue, columns = Catalogue.open(folder, name), columns or CATALOGUE.names
    if len(catalogue.stored_files) <= 1:
        return catalogue.read(columns)
    return catalogue.read(list(dict.fromkeys(["image", *columns]))).sort_by("image").select(columns)


def write_catalogue(folder: Folder, rows: pa.Table) -> str:
    with Database() as db:
        return str(Catalogue(folder).with_changes(db, db.arrow(in_schema(rows, CATALOGUE))).name)


def readable(catalogue: pa.Table) -> pa.Table:
    contents = catalogue["content"]
    return catalogue.filter(pc.is_valid(contents)) if contents.null_count else catalogue


def look_up(table: pa.Table, key: str, values: pa.ChunkedArray) -> pa.Table:
    """For each value, the first row of `table` with that `key`, or a row of nulls."""
    return table.take(pc.index_in(values, table[key]))
