"""Which files a query's filter keeps: by their record, their folder or their capture date."""

import re
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.file_tables import Files
from cmlmi_spark.index.manifest import Manifest
from cmlmi_spark.index.query import FOLDER, TAKEN, Filter, quote
from cmlmi_spark.index.ranges import Range
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.spelling import LOOK_ALIKES, tidy_spelling, word_key
from cmlmi_spark.workspace.catalogue import Catalogue
from cmlmi_spark.workspace.layers import Layer, LayeredTable
from cmlmi_spark.workspace.records import ID, Records
from cmlmi_spark.workspace.tables import as_arrow, as_numpy, joined, read_batches

READERS = 4
# What else stands for these, beyond the letter cases that a regular expression knows.
SPELLINGS = {
    "ss": "(?:ss|\u00df)",
    "i\u0307": "(?:i\u0307?|\u0130)",
    "i": "[i\u0130\u0131]",
    "\u0131": "[i\u0131]",
    " ": "[\\s\\pZ]+",
    **{plain: f"[{plain}{marks}]" for plain, marks in LOOK_ALIKES.items() if plain},
}
LETTER = re.compile("ss|.[\u0300-\u036f]*", re.DOTALL)
NO_ACCENT = "(?:[^\u0300-\u036f]|$)"

Test = Callable[[pa.ChunkedArray], np.ndarray]


@dataclass(frozen=True)
class Filtering:
    folder: Folder
    manifest: Manifest
    names: pa.Array
    """Of the index's files."""
    files: Files

    def keeps(self, wanted: Filter) -> np.ndarray:
        """(n_files,). A record's own column named `folder` or `taken` counts as well."""
        records = Records.open(self.folder, self.manifest.records)
        span = _range(wanted)
        test = span.holds if span else partial(_has, f"{_pattern(wanted.text)}{NO_ACCENT}")
        if wanted.column == ID:  # Labels give ids too.
            return test(self.files.read([ID])[ID])
        is_kept = np.zeros(len(self.names), bool)
        if stored := records.stored_names.get(wanted.column):
            is_kept |= self._among(_passing(records, stored, test))
        if wanted.column.lower() == FOLDER:
            is_kept |= self._in_folder(wanted.text, span)
        if wanted.column.lower() == TAKEN:
            if span := span or Range.between(wanted.text, wanted.text):
                is_kept |= self._taken_in(span)
            elif not stored:
                raise InputError(
                    f"{wanted.text!r} is no date: write taken:2019 or taken:2019-07-14."
                )
        return is_kept

    def _in_folder(self, text: str, span: Range | None) -> np.ndarray:
        if span:
            folders = pc.extract_regex(self.names, "(?s)^(?P<folder>.*)/")
            return span.holds(pa.chunked_array([folders.flatten()[0]]))
        # box2 is not in box20, and a slash marks where a folder's name starts or ends.
        text = text.replace("\\", "/").removeprefix("./")
        inner = text.strip("/")
        start = "(?:^|/)" if text[:1] == "/" else r"(?:^|\D)" * inner[:1].isdigit()
        end = "" if text[-1:] == "/" else r"(?:\D.*)?" if inner[-1:].isdigit() else ".*"
        return _has(f"(?s){start}{_pattern(inner)}{end}/", self.names)

    def _taken_in(self, span: Range) -> np.ndarray:
        catalogue = Catalogue.open(self.folder, self.manifest.catalogue)
        rows = _passing(catalogue, TAKEN, lambda it: span.holds(it) | as_numpy(it.is_null()))
        if rows[TAKEN].null_count and self._among(rows.filter(rows[TAKEN].is_null())).any():
            raise InputError(
                "Some images were indexed before capture dates were kept: run 'cmlmi reindex "
                "--read-dates' once, which reads those files again."
            )
        return self._among(rows)

    def _among(self, rows: pa.Table) -> np.ndarray:
        return as_numpy(pc.is_in(self.names, rows["image"].cast(self.names.type)))


def _passing(table: LayeredTable, column: str, test: Test) -> pa.Table:
    """The current rows whose cell passes. Starting DuckDB would take longer than this does."""
    schema = pa.schema(map(table.layout.schema.field, ["image", column]))

    def passing(rows: pa.Table) -> pa.Table:
        return rows.filter(as_arrow(test(rows[column]).view(np.uint8)).cast(pa.bool_()))

    def of_base(layer: Layer) -> pa.Table:
        return joined(schema, map(passing, read_batches(table.folder, [layer.name], schema)))

    with ThreadPoolExecutor(READERS) as pool:
        kept = joined(schema, pool.map(of_base, table.base))
    for delta in table.deltas:
        rows = joined(schema, read_batches(table.folder, [delta.name], schema))
        older = kept.filter(pc.invert(pc.is_in(kept["image"], rows["image"])))
        kept = joined(schema, [older, passing(rows)])
    return kept


def _range(wanted: Filter) -> Range | None:
    low, dots, high = wanted.text.partition("..")
    if not dots or wanted.is_quoted:
        return None
    if not (span := Range.between(low, high)):
        raise InputError(
            f"{wanted.text!r} is no range: give two dates or two numbers, the lower first, as in "
            f"1900..1910-06. For that very text, write {wanted.column}:{quote(wanted.text)}."
        )
    return span


def _pattern(text: str) -> str:
    """Every spelling of the text. That is far quicker than to normalise a million cells."""

    def spellings(letter: str) -> str:
        forms = {unicodedata.normalize(it, letter) for it in ("NFC", "NFD")}
        escaped = ("".join(f"\\x{{{ord(it):x}}}" for it in form) for form in sorted(forms))
        return SPELLINGS.get(letter) or f"(?:{'|'.join(escaped)})"

    typed = dict.fromkeys([word_key(text), tidy_spelling(text)])
    return f"(?:{'|'.join(''.join(map(spellings, LETTER.findall(it))) for it in typed)})"


def _has(pattern: str, cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern, ignore_case=True)
    return as_numpy(pc.and_kleene(found, found.is_valid()))
