"""What a catalogue says of each image, as a base and deltas with a row for each path."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import look_up
from cmlmi_spark.workspace.layers import Layer, LayeredTable, Layout
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import matching, open_table, strings

PLACE = "records"
ID = "id"
TITLE = re.compile(r"(?i)(.*[ ._:])?title(\[.*)?|(product.?)?name|caption")
FIXED = [
    "image",
    # The bytes that the path last held. Null while no file has had the name.
    "content",
    # The path that the row was given under, which a rename leaves. Null in a row that removes.
    "given",
    ID,
]

Record = dict[str, str]
"""The cells that say something, by the names of their columns."""


def layout_of(columns: Sequence[str]) -> Layout:
    """Columns are stored by number, which keeps users' names out of SQL. An empty cell is null."""
    names = [*FIXED, *(f"cell_{number}" for number in range(len(columns)))]
    schema = pa.schema((name, pa.string()) for name in names)
    return Layout(PLACE, schema, key=("image",), present="given")


@dataclass(frozen=True)
class Records(LayeredTable):
    columns: tuple[str, ...] = ()
    """As users named them, apart from `id`. New ones come last, and older files lack them."""
    text_columns: tuple[str, ...] = ()
    """Those that the next training learns from."""

    @classmethod
    def open(cls, folder: Folder, stored: Mapping[str, Any] | None) -> Self:
        """`stored` is a version's `records`, or an index's."""
        if not stored:
            return cls(folder, layout_of(()))
        base, deltas = (tuple(Layer(*it) for it in stored[key]) for key in ("base", "deltas"))
        columns, text_columns = tuple(stored["columns"]), tuple(stored["text_columns"])
        return cls(folder, layout_of(columns), base, deltas, columns, text_columns)

    @staticmethod
    def files_of(stored: Mapping[str, Any] | None) -> list[str]:
        return [name for name, _ in (*stored["base"], *stored["deltas"])] if stored else []

    def to_json(self) -> dict[str, Any] | None:
        stored = {
            "base": list(map(list, self.base)),
            "deltas": list(map(list, self.deltas)),
            "columns": list(self.columns),
            "text_columns": list(self.text_columns),
        }
        return stored if self.layers or self.columns else None

    @property
    def stored_names(self) -> dict[str, str]:
        """By each column's name, `id` first."""
        return dict(
            zip([ID, *self.columns], self.layout.schema.names[len(FIXED) - 1 :], strict=True)
        )

    def texts(self, db: Database, columns: Sequence[str]) -> str:
        """A relation of `image`, `content`, `id`, and the `text` that `text_of` would give."""
        cells = list(filter(None, map(self.stored_names.get, columns)))
        rows = self.relation(db, ["image", "content", ID, *cells])
        text = f"concat_ws(chr(10), {', '.join(cells)})" if cells else "''"
        return f"(SELECT image, content, id, {text} AS text FROM {rows})"

    def with_texts(self, files: pa.Table, columns: Sequence[str]) -> pa.Table:
        """With the `text` that a model of these columns reads, in place of any that they have."""
        texts = pa.repeat("", len(files))
        if columns:
            with Database() as db:
                names = db.arrow(files.select(["image"]))
                found = db.table(f"FROM {self.texts(db, columns)} SEMI JOIN {names} USING (image)")
            texts = look_up(found, "image", files["image"])["text"].fill_null("")
        others = [it for it in files.column_names if it != "text"]
        return files.select(others).append_column("text", texts)

    def texts_by_content(self, contents: Collection[str], columns: Sequence[str]) -> dict[str, str]:
        """Of those that have any. Copies count as one example, with the text that sorts last."""
        if not columns:
            return {}
        with Database() as db:
            sought = db.arrow(pa.Table.from_arrays([strings(contents)], ["content"]))
            texts = f"{self.texts(db, columns)} SEMI JOIN {sought} USING (content)"
            firsts = db.rows(f"""
                SELECT content, max(text) FROM {texts} WHERE text <> ''
                GROUP BY content ORDER BY content""")
        return dict(firsts)

    def changed_since(self, db: Database, earlier: "Records") -> str | None:
        """A relation with the `content` of every file whose record may differ, unless all may."""
        if self.base != earlier.base:
            return None
        names = [it.name for it in set(self.deltas) ^ set(earlier.deltas)]
        return db.parquet(self.folder, names, pa.schema([self.layout.schema.field("content")]))

    def of(self, images: Collection[str]) -> dict[str, Record]:
        """By path, for those that have one. Only the row groups that may hold them are read."""
        found = dict[str, Any]()
        names = self.stored_names
        sought = [it for it in images if it.encode(errors="ignore").decode() == it]
        for layer in self.layers if sought else ():
            with open_table(self.folder, layer.name) as parquet:
                for rows in matching(parquet, {"image": sought}, self.layout.schema):
                    found |= {row["image"]: row for row in rows.to_pylist()}
        return {
            image: {name: row[stored] for name, stored in names.items() if row[stored]}
            for image, row in found.items()
            if row["given"]
        }

    def title_of(self, record: Record) -> str | None:
        """For a person, on one line: its text, or else what a column of a usual name says."""
        columns = self.text_columns or [it for it in self.columns if TITLE.fullmatch(it)][:1]
        return " | ".join(" ".join(record[it].split()) for it in columns if it in record) or None
