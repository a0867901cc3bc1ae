"""The driver's time and memory for keeping records: a first file, and the nights after it.

Run as `python -m benchmarks.records [IMAGES]`; the default is 1,000,000. There are no pictures, so
nothing is scored. Each step has a process of its own, so that its memory can be told.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable

import pyarrow.parquet as pq

from cmlmi_spark.jobs.keeping_records import followed, given_records, import_records
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import Catalogue, Difference
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace

N_CHANGED = 1000
NAME = "printf('shoot %05d/IMG_%08d.jpg', range // 500, range)"


def files(start: int, end: int, folder: str = "") -> str:
    return f"""(
        SELECT '{folder}' || {NAME} AS image, 1 AS size, 1 AS modified_ns,
               md5(range::VARCHAR) AS content FROM range({start}, {end}))"""


def changed(db: Database, catalogue: Catalogue, rows: str) -> Catalogue:
    empty = Catalogue(catalogue.folder).relation(db)
    return catalogue.with_changes(db, f"(FROM {empty} UNION ALL BY NAME {rows})")


def plant(workspace: Workspace, n_images: int) -> None:
    with Database() as db:
        catalogue = changed(db, Catalogue(workspace.folder), files(0, n_images))
        workspace.publish(Version(), "extract", {}, images="/photos", catalogue=catalogue.name)
        for name, end, word in (("all", n_images + N_CHANGED, "View"), ("few", N_CHANGED, "New")):
            rows = db.table(f"""
                SELECT {NAME} AS image, 'N-' || range AS id, 1900 + range % 100 AS year,
                       '{word} of the harbour at ' || md5(range::VARCHAR) AS title
                FROM range({end})""")
            pq.write_table(rows, f"{workspace.folder}/{name}.parquet")


def give(name: str) -> Callable[[Workspace, int], None]:
    def step(workspace: Workspace, _: int) -> None:
        settings = load_settings(None, {"records": {"file": f"{workspace.folder}/{name}.parquet"}})
        import_records(workspace, given_records(Runner(), settings), settings)

    return step


def follow(workspace: Workspace, n_images: int) -> None:
    version = workspace.current()
    before = Catalogue.open(workspace.folder, version.catalogue)
    gone = f"(SELECT image FROM {files(0, N_CHANGED)})"
    sides = files(n_images, n_images + N_CHANGED), files(0, N_CHANGED, "moved/"), gone
    with Database() as db:
        after = changed(db, before, " UNION ALL BY NAME ".join(sides))
        records = Records.open(workspace.folder, version.records)
        changes = Difference.between(db, before, after)
        records = followed(db, records, changes, after, Folder("/photos"))
    assert records.of([name := "moved/shoot 00000/IMG_00000007.jpg"])[name]["id"] == "N-7"


def measured(title: str, step: Callable[[Workspace, int], None], place: str, count: int) -> None:
    start = time.process_time()
    step(Workspace.at(place), count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{title:44} {time.process_time() - start:6.1f} s of CPU, {peak:.2f} GB", flush=True)


STEPS = {
    "Planting": plant,
    "The first file": give("all"),
    "The same file again": give("all"),
    f"A file of {N_CHANGED:,} changes": give("few"),
    f"{N_CHANGED:,} awaited files, and as many renamed": follow,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
        for named in STEPS.items():
            process = multiprocessing.get_context("fork").Process(
                target=measured, args=(*named, scratch, size)
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(1)
