"""Format 1 had no log: each version's `labels` and `people` tables held people's verdicts."""

from contextlib import suppress
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import DamagedFileError
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.migrate.descriptions import import_name
from cmlmi_spark.numerics.arrow_columns import is_among, unpack
from cmlmi_spark.numerics.seeds import digest
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts import rules
from cmlmi_spark.verdicts.label_entries import entries_of_labels
from cmlmi_spark.verdicts.log import (
    ENTRIES,
    MOVES,
    NO,
    REINDEX,
    ROW,
    TRAIN,
    WITHDRAWN,
    YES,
    Log,
    as_table,
    new_entries,
    with_values,
)
from cmlmi_spark.verdicts.moves import Pairing
from cmlmi_spark.verdicts.photographs import Photographs, file_keys
from cmlmi_spark.verdicts.rules import PAIR
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.catalogue import FILE, IMAGES, Catalogue, readable
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import no_rows, read_table
from cmlmi_spark.workspace.versions import Version, Workspace

UNMOVED = Photographs(no_rows(MOVES))
OLDER = 4
"""A stamp after those of the indexed verdicts, the waiting labels and the candidate's."""


def convert_imports(source: Folder, version: Version, target: Folder) -> None:
    with Database() as db:
        for name, entries in _convert(db, source, version).items():
            if not target.exists(name):
                Log(target).imports.write(entries, name)


def _convert(db: Database, folder: Folder, version: Version) -> dict[str, pa.Table]:
    """Every verdict goes under the name that its file has in the version's catalogue."""
    keep_case = False
    with suppress(DamagedFileError):
        keep_case = folder.read_json(f"{version.model}/model.json")["keep_case"]
    term = partial(word_key, keep_case=keep_case)
    identify = partial(rules.identified, db, photographs=UNMOVED, term=term)
    follow = partial(_follow, db, folder, version)
    files = _files(folder, version.catalogue)
    converted: dict[str, pa.Table] = {}

    def add(name: str, entries: str, stamp: int, rank: int = 0) -> None:
        batch = (digest(name) >> 2) + (rank << 62)
        table = as_table(db, entries).select(ENTRIES.names)
        converted[name] = _stamped(table, version, stamp, batch)

    if version.index:
        tables = version.index["tables"]
        indexed = _files(folder, f"{tables}/files.parquet")
        people = follow(read_table(folder, f"{tables}/people.parquet"), indexed, files)
        files = pa.concat_tables(
            [files, people.select(FILE).filter(~is_among(file_keys(people), file_keys(files)))]
        )
        trained = identify(_words(people, "trained_", TRAIN))
        standing = identify(_words(people, "", REINDEX))
        labels = _labels(folder, version.index["labels"])
        rows = identify(entries_of_labels(follow(labels, labels, people), TRAIN, None))
        with_id = people.filter(people["id"].is_valid())
        ids = new_entries(with_id, word=ROW, answer=YES, source=REINDEX, id=with_id["id"])
        imported = f"""(
            SELECT * REPLACE (NULL AS id) FROM {rows} WHERE key = '' UNION ALL
            SELECT tag.* REPLACE (coalesce(shown.place, 0) AS place)
            FROM {trained} tag LEFT JOIN {rules.last(standing)} shown USING ({PAIR}))"""
        corrected = f"FROM {standing} ANTI JOIN {trained} USING ({PAIR}, answer)"
        add(version.imports[0], imported, stamp=1)
        add(
            version.corrections[0], f"(FROM {identify(ids)} UNION ALL {corrected})", stamp=1, rank=1
        )
    pending = (
        (version.imports, version.labels),
        (version.candidate_imports, version.candidate_labels),
    )
    for stamp, (names, table) in enumerate(pending, start=2):
        if names and names[-1] not in converted:
            labels = _labels(folder, table)
            given = identify(entries_of_labels(follow(labels, labels, files), TRAIN, None))
            add(
                names[-1], rules.training_difference(db, given, identify(converted.values())), stamp
            )
    return converted


def _files(folder: Folder, name: str | None) -> pa.Table:
    """No rows if it is damaged: it holds no verdict, and only tells where files went."""
    with suppress(DamagedFileError):
        return readable(Catalogue.open(folder, name).read(FILE))
    return no_rows(IMAGES)


def _labels(folder: Folder, name: str | None) -> pa.Table:
    return read_table(folder, name) if name else no_rows(LABELS.append(IMAGES.field("content")))


def _words(people: pa.Table, prefix: str, source: str) -> pa.Table:
    tables = []
    for answer, column in ((YES, "tags"), (NO, "rejected")):
        rows, words = unpack(people[prefix + column])
        tables.append(
            new_entries(people.select(FILE).take(rows), word=words, answer=answer, source=source)
        )
    return pa.concat_tables(tables)


def _follow(
    db: Database,
    folder: Folder,
    version: Version,
    rows: pa.Table,
    before: pa.Table,
    after: pa.Table,
) -> pa.Table:
    features = FeatureSettings.model_validate((version.extraction or {}).get("features", {}))
    old, new, judged = (db.arrow(it.select(FILE)) for it in (before, after, rows))
    came, gone = f"(FROM {new} EXCEPT FROM {old})", f"(FROM {old} EXCEPT FROM {new})"
    moves = db.table(
        f"FROM {Pairing(db, folder, features, UNMOVED, new, came, gone, judged).run()}"
    )
    moves = moves.take(pc.index_in(file_keys(rows), file_keys(moves)))
    return with_values(rows, **{it: pc.coalesce(moves[f"to_{it}"], rows[it]) for it in FILE})


def _stamped(entries: pa.Table, version: Version, stamp: int, batch: int) -> pa.Table:
    when = datetime.fromisoformat(version.created)
    return with_values(entries, when=when, stamp=stamp, batch=batch)


def store_what_only_older_versions_have(workspace: Workspace) -> None:
    """The verdicts that only a rollback could bring back, as history that no version names."""
    folder = workspace.folder
    versions = [it for it in reversed(workspace.readable_versions()) if it.format == 1]
    indexes = {it.index["tables"]: it for it in versions if it.index}
    if len(indexes) < 2 or folder.exists(name := import_name(["older than", versions[0].number])):
        return

    def keys(entries: pa.Table, column: str) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(entries[column], entries["key"], entries["answer"], "\n")

    met = ENTRIES.empty_table()
    n_latest = None
    for tables, version in indexes.items():
        with suppress(DamagedFileError):
            entries = _words(read_table(folder, f"{tables}/people.parquet"), "", REINDEX)
            is_met = np.logical_or(*(is_among(keys(entries, it), keys(met, it)) for it in FILE))
            entries = _stamped(entries.filter(~is_met), version, OLDER, digest(name) >> 2)
            met = pa.concat_tables([met, entries])
        n_latest = len(met) if n_latest is None else n_latest
    older = met[n_latest:]
    notes = with_values(older, answer=WITHDRAWN, source="migrate")
    notes = _stamped(notes, versions[0], OLDER, (digest(name) >> 2) + 1)
    Log(folder).imports.write(pa.concat_tables([older, notes]), name)
