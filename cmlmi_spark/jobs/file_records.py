"""The records of the files that a user names, which may lie outside the collection."""

import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.text import text_of
from cmlmi_spark.models.annotation import File
from cmlmi_spark.numerics.arrow_columns import first_few
from cmlmi_spark.progress import log, quietly
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.records import ID, Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings
from cmlmi_spark.workspace.versions import Version, Workspace


def with_records(
    workspace: Workspace,
    version: Version,
    files: Sequence[File],
    columns: Sequence[str],
    source: str | None = None,
    settings: LabelSettings | None = None,
) -> list[File]:
    """With each one's id and text: the workspace's, under any cells that the file `source` has."""
    if not (version.records or source):
        return list(files)
    root = posixpath.join(_real(Folder(str(version.images))), "")
    folders = {it: _real(Folder(it)) for it in {file.folder.location for file in files}}
    places = [posixpath.join(folders[it.folder.location], it.name) for it in files]
    names = [it.removeprefix(root) for it in places]
    kept = Records.open(workspace.folder, version.records).of(names)
    records: list[Mapping[str, str | None]] = [kept.get(it, {}) for it in names]
    if source:
        namings = [names, places]
        for written in ([it.shown for it in files], [it.name for it in files]):
            # In the collection, a name without its subfolder is another file's.
            ways = zip(written, names, places, strict=True)
            namings.append([it if own == at or it.endswith(own) else own for it, own, at in ways])
        given = _given(source, settings or LabelSettings(), namings, [ID, *columns])
        records = [{**old, **new} for old, new in zip(records, given, strict=True)]
    texts = [text_of(it, columns) for it in records]
    if columns and not any(texts):
        log.warning(
            "The model also reads %s, which no record gives these files: see --records.",
            first_few(columns),
        )
    return [
        file._replace(text=text, id=record.get(ID))
        for file, text, record in zip(files, texts, records, strict=True)
    ]


def _given(
    source: str, settings: LabelSettings, namings: Sequence[list[str]], columns: Sequence[str]
) -> list[dict[str, str | None]]:
    """By whichever way of naming the files finds most of them in the table."""
    from cmlmi_spark.labels.columns import name_key
    from cmlmi_spark.labels.records import match_records, read_records

    table = read_records(source, settings)
    spelt = {name_key(it): it for it in columns}
    used = [it for it in table.column_names[1:] if name_key(it) in spelt]
    table = table.select(["", *used]).rename_columns(["", *(spelt[name_key(it)] for it in used)])

    def rows_of(names: list[str]) -> dict[str, dict[str, str | None]]:
        sought = pa.table({"image": strings(set(names))})
        with quietly(), Database() as db:
            rows = match_records(db, table, db.arrow(sought), None)[0]
        rows = rows.filter(pc.is_in(rows[0], sought["image"]))
        return {row.pop(""): row for row in rows.to_pylist()}

    distinct = dict.fromkeys(map(tuple, namings))
    names, rows = max(((it, rows_of(list(it))) for it in distinct), key=lambda it: len(it[1]))
    if not rows:
        raise InputError(
            f"No record in {source} is about these files: its rows name {first_few(table[0])}, "
            f"and the files are {first_few(namings[-1])}."
        )
    counts = Counter(dict(zip(namings[0], names, strict=True)).values())
    if shared := [it for it in rows if counts[it] > 1]:
        raise InputError(
            f"The row for {shared[0]!r} in {source} could mean several of these files: annotate "
            "one folder at a time, or write the rows' paths as the files are given."
        )
    return [rows.get(it, {}) for it in names]


def _real(folder: Folder) -> str:
    return os.path.realpath(folder.location) if folder.is_local else folder.location
