"""Keeps a workspace's records up to date, with a file of them and with the collection."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.jobs.label_sources import spark_rows
from cmlmi_spark.labels.columns import name_key
from cmlmi_spark.labels.matching import REMEDY, closest_files, no_match, shared_by_addresses
from cmlmi_spark.labels.records import match_records, read_records, repeats_tags, text_columns_among
from cmlmi_spark.numerics.arrow_columns import first_few, whole
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings
from cmlmi_spark.settings.sections import RecordSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.log import Log
from cmlmi_spark.verdicts.photographs import Photographs
from cmlmi_spark.workspace.catalogue import FILE, Catalogue, Difference
from cmlmi_spark.workspace.records import ID, Records, layout_of
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings
from cmlmi_spark.workspace.versions import Version, Workspace

NO_TEXT = "none"
ROWS_COMPARED = 2000


def given_records(runner: Runner, settings: Settings) -> pa.Table | None:
    """Those that the settings name, as `read_records` gives them."""
    if (source := settings.records.file) is None:
        return None
    own = settings.records.model_dump(exclude={"file"}, exclude_defaults=True)
    return read_records(source, settings.labels.model_copy(update=own), spark_rows(runner, source))


def with_text_columns(records: Records, given: pa.Table | None, settings: Settings) -> Settings:
    """With those that they name, spelt as in the records, or else those that these remember."""
    wanted = settings.training.text_columns or records.text_columns
    columns = _all_columns(records, given)
    is_off = wanted == (NO_TEXT,) and NO_TEXT not in columns
    wanted = () if is_off else text_columns_among(columns, wanted, settings.labels)
    training = settings.training.model_copy(update={"text_columns": wanted})
    return settings.model_copy(update={"training": training})


def import_records(
    workspace: Workspace, given: pa.Table | None, settings: Settings
) -> tuple[Version, Settings]:
    """Publishes the records and the text columns, if they are new.

    Returns the current version, and the settings to train with.
    """
    with workspace.running("records"), Database() as db:
        base = workspace.current()
        records = Records.open(workspace.folder, base.records)
        settings = with_text_columns(records, given, settings)
        n_changed = 0
        if given is not None:
            catalogue = Catalogue.open(workspace.folder, base.catalogue)
            records, n_changed = updated(db, records, given, catalogue, Folder(str(base.images)))
        stored = replace(records, text_columns=settings.training.text_columns).to_json()
        if stored != base.records:
            base = workspace.publish(base, "records", {"records": n_changed}, records=stored)
    return base, without_records(settings)


def without_records(settings: Settings) -> Settings:
    """For a later step of a job that has read them."""
    return settings.model_copy(update={"records": RecordSettings()})


def updated(
    db: Database, records: Records, given: pa.Table, catalogue: Catalogue, root: Folder
) -> tuple[Records, int]:
    """With the given cells in place of theirs, and how many records that changes.

    The rows and the columns that a file lacks stay as they are, and an empty cell is emptied.
    """
    columns = _all_columns(records, given)
    records = replace(records, columns=columns, layout=layout_of(columns))
    stored = {name_key(name): it for name, it in records.stored_names.items()}
    cells = [stored[name_key(it)] for it in given.column_names[1:]]
    held = records.relation(db)
    files = catalogue.relation(db, FILE)
    renamed = db.keep(f"FROM {held} WHERE given <> image")
    names = f"(SELECT image FROM {files} UNION ALL SELECT given FROM {renamed})"
    rows = db.arrow(matched(db, records, given, names, root).rename_columns(["given", *cells]))

    # A catalogue may go on naming a file as it was. If another has that name now, only a row that
    # is still the old one's stays with it.
    is_same = " AND ".join(f"new.{it} IS NOT DISTINCT FROM old.{it}" for it in cells)
    is_same = f"coalesce(new.id = old.id, {is_same})" if ID in cells else is_same
    reused = db.keep(f"""
        SELECT image FROM {files} file SEMI JOIN {renamed} old ON file.image = old.given""")
    former = db.keep(f"""
        SELECT given, min(image) AS image FROM {rows} new JOIN {renamed} old USING (given)
        WHERE given NOT IN (FROM {reused}) OR {is_same} GROUP BY given""")
    former = db.keep(f"""
        FROM {former} WHERE image NOT IN (
            SELECT given FROM {rows} new SEMI JOIN {former} old ON new.given = old.image
            WHERE given NOT IN (SELECT given FROM {former}))""")
    placed = f"""(
        SELECT new.*, coalesce(image, given) AS image FROM {rows} new
        LEFT JOIN {former} USING (given))"""

    compared = ", ".join(["image", "given", *cells])
    digest = f"SELECT image, md5_number(to_json([{compared}])::VARCHAR) AS digest FROM"
    same = f"({digest} {records.relation(db, ['image', 'given', *cells])})"
    due = db.keep(f"SELECT image FROM ({digest} {placed}) ANTI JOIN {same} USING (digest)")
    kept = "".join(f"old.{it}, " for it in stored.values() if it not in cells)
    changes = db.keep(f"""
        SELECT new.*, {kept} file.content
        FROM (FROM {placed} SEMI JOIN {due} USING (image)) new
        LEFT JOIN (FROM {files} SEMI JOIN {due} USING (image)) file USING (image)
        LEFT JOIN (FROM {held} SEMI JOIN {due} USING (image)) old USING (image)""")
    return records.with_changes(db, changes), db.count(due)


def followed(
    db: Database, records: Records, changes: Difference, catalogue: Catalogue, root: Folder
) -> Records:
    """Records go with renamed files, and those that waited for a file meet it.

    Call it once the log has the moves that led to `catalogue`.
    """
    if not (records.layers and (changes.n_came or changes.n_gone)):
        return records
    photographs = Photographs(Log(records.folder).moves.read())
    sides = changes.came, changes.gone, db.arrow(photographs.links)
    contents = db.keep(" UNION ".join(f"SELECT content FROM {it}" for it in sides))
    came = db.keep(f"SELECT image, content FROM {changes.came}")
    files = db.keep(f"FROM {catalogue.images(db)} SEMI JOIN {contents} USING (content)")
    held = db.keep(f"""
        FROM {records.relation(db, FILE)}
        WHERE content IS NULL OR content IN (FROM {contents})
        OR image IN (SELECT image FROM {came})""")
    loose = f"(FROM {held} ANTI JOIN {files} USING (image, content) WHERE content IS NOT NULL)"
    free = f"(FROM {files} ANTI JOIN {held} USING (image, content))"
    loose, free = (db.keep(f"FROM {photographs.beside(db, it)}") for it in (loose, free))

    # Each pair is the path of a record, as its `source`, and the file that it is now about.
    pairs = db.keep(f"SELECT *, 0 AS rank FROM {_arrivals(db, held, came, root)}")
    new = f"(FROM {free} SEMI JOIN {came} USING (image))"
    # A path keeps a record that has not moved. Only then may a copy that was there before have it.
    for key, among in (("photograph", new), ("content", new), ("image", new), ("content", free)):
        turn = f"SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY image) AS turn FROM"
        db.rows(f"""
            INSERT INTO {pairs} SELECT old.image, new.image, new.content, 1
            FROM ({turn} {loose} WHERE image NOT IN (SELECT source FROM {pairs})) old
            JOIN ({turn} {among} WHERE image NOT IN (SELECT image FROM {pairs} WHERE rank)) new
            USING ({key}, turn)""")
    if not db.count(pairs):
        return records
    sources = f"(SELECT source AS image FROM {pairs})"
    old = db.keep(f"FROM {records.relation(db)} SEMI JOIN {sources} USING (image)")
    cells = ", ".join(
        f"arg_min(old.{it}, (rank, source <> new.image, source)) AS {it}"
        for it in records.stored_names.values()
    )
    rows = f"""
        SELECT new.image, min(new.content) AS content,
               arg_min(if(rank, old.given, new.image), rank) AS given, {cells}
        FROM {pairs} new JOIN {old} old ON source = old.image GROUP BY new.image
        UNION ALL BY NAME SELECT DISTINCT image FROM {sources} ANTI JOIN {pairs} USING (image)"""
    return records.with_changes(db, db.keep(rows))


def warn_of_useless_text(records: Records, labels: pa.Table, columns: Sequence[str]) -> None:
    """By a sample of the rows that a model is about to learn from."""
    rows = labels.filter(pc.greater(pc.list_value_length(labels["tags"]), 0))
    rows = rows.take(pc.bottom_k_unstable(rows["content"], ROWS_COMPARED)) if rows else rows
    images = rows["image"].to_pylist()
    found = records.of(images) if columns else {}
    for column in columns:
        texts = [found.get(it, {}).get(column, "") for it in images]
        if repeats_tags(texts, rows["tags"].to_pylist()):
            log.warning(
                "The text column %r merely repeats the tags. The model will look perfect, and "
                "fail on images whose records lack them: leave it out of --text-column.",
                column,
            )
        elif images and not any(texts):
            log.warning("The text column %r is empty on the labelled images.", column)


def _all_columns(records: Records, given: pa.Table | None) -> tuple[str, ...]:
    known = set(map(name_key, records.stored_names))
    names = given.column_names[1:] if given else ()
    return (*records.columns, *(it for it in names if name_key(it) not in known))


def matched(db: Database, records: Records, given: pa.Table, files: str, root: Folder) -> pa.Table:
    """A later file may hold only images that are yet to come, but a first one must match some."""
    rows, missing = match_records(db, given, files, root)
    if len(missing) == len(rows) and not records.layers:
        raise no_match(db, "record", missing, files, root)
    if len(missing):
        log.warning(
            "%d of %d records match no image, and wait for it: %s. %s",
            *(len(missing), len(rows), first_few(missing, 5), REMEDY),
        )
    return rows


def _arrivals(db: Database, held: str, came: str, root: Folder) -> str:
    """The `source` of each record that has waited for a file that came, and that file."""
    found = names = whole(db.table(f"SELECT image FROM {held} WHERE content IS NULL")["image"])
    if len(names):
        found, rivals = closest_files(db, names, came, root)
        shared = strings(shared_by_addresses(names, found))
        is_unclear = pc.or_(rivals.is_valid(), pc.is_in(found, shared))
        if len(unclear := pc.filter(names, is_unclear)):
            log.warning(
                "It is unclear which new file the records of %s are about, so none gets them. "
                "Give them again, with the files' exact names.",
                first_few(unclear),
            )
        found = pc.if_else(is_unclear, None, found)
    pairs = db.arrow(pa.Table.from_arrays([names, found], ["source", "image"]))
    return f"(SELECT source, image, content FROM {pairs} JOIN {came} USING (image))"
