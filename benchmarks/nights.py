"""Nightly runs over millions of planted files: CPU time, memory, and the bytes written.

    python -m benchmarks.nights [--only inventory s3 listing] [--files N] [--folder FOLDER]

Planted: an inventory of files that do not exist, their catalogue, a feature and three predictions
for each, and labels on a tenth. Real: the model, the files that change, and all that
`cmlmi reindex` does. The exit status is 1 when a target is missed.
"""

import argparse
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.index import cost_of, with_tables
from benchmarks.planted_index import linked_copy
from cmlmi_spark.demo.scenes import compose_scenes
from cmlmi_spark.features.regions import box_lists
from cmlmi_spark.index.manifest import SCORES, Manifest, Segment
from cmlmi_spark.index.scoring import Scoring
from cmlmi_spark.index.segments import write_segment
from cmlmi_spark.index.sketches import write_sketches
from cmlmi_spark.jobs import training
from cmlmi_spark.jobs.extraction import extract
from cmlmi_spark.labels.table import label_rows
from cmlmi_spark.models.heads.frozen_basis import SKETCH_BYTES
from cmlmi_spark.progress import quietly
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.settings.sections import IndexSettings
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import Catalogue, read_catalogue, write_catalogue
from cmlmi_spark.workspace.feature_store import View
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_arrow
from cmlmi_spark.workspace.versions import Workspace, unique_name
from tests.storage.s3_server import running_s3_server

N_CHANGED, N_TRAINING, SHARD_SIZE, LABELLED_EVERY, TAGS_AN_IMAGE = 100, 40, 512, 10, 3
SETTINGS = {
    "features": {"extractors": ["colour"], "levels": 1},
    "training": {"model": "cascade", "folds": 2},
}
MAX_CPU_SECONDS, MAX_MEGABYTES, MAX_WRITTEN, MAX_SECONDS_FOR_ONE = 40, 2000, 0.02, 3


class Night(NamedTuple):
    cpu: float
    megabytes: float
    written: float
    """As a share of the catalogue and the index's tables."""
    has_jvm: bool

    @property
    def is_within_targets(self) -> bool:
        return self.megabytes < MAX_MEGABYTES and self.cpu < MAX_CPU_SECONDS and not self.has_jvm


def hexadecimal(count: int, random: np.random.Generator) -> pa.Array:
    offsets = as_arrow(np.arange(count + 1, dtype=np.int32) * 32).buffers()[1]
    return pa.StringArray.from_buffers(
        count, offsets, pa.py_buffer(random.bytes(16 * count).hex().encode())
    )


def planted_files(count: int) -> pa.Table:
    random, numbers = np.random.default_rng(0), np.arange(count)
    shoots, frames = (
        pc.utf8_lpad(pa.array(it).cast("string"), 8, "0") for it in (numbers // 500, numbers)
    )
    return pa.table(
        {
            "image": pc.binary_join_element_wise("shoot ", shoots, "/IMG_", frames, ".jpg", ""),
            "size": random.integers(10**6, 10**7, count),
            "modified_ns": (1_700_000_000 + numbers) * 10**9,
            "etag": hexadecimal(count, random),
            "content": hexadecimal(count, random),
        }
    )


def trained(folder: Path) -> Path:
    """A workspace with a model of a few composed scenes. The other scenes are the night's."""
    if not (folder / "trained").exists():
        scenes = compose_scenes(folder / "scenes", N_TRAINING + N_CHANGED)
        (folder / "later").mkdir(exist_ok=True)
        for scene in scenes[N_TRAINING:]:
            (folder / "scenes/images" / scene.image).replace(folder / "later" / scene.image)
        workspace, settings = Workspace.at(str(folder / "trained")), load_settings(None, SETTINGS)
        extract(Runner(), workspace, str(folder / "scenes/images"), settings)
        with quietly():
            training.train(Runner(), workspace, str(folder / "scenes/labels.csv"), settings)
    return folder / "trained"


def plant(folder: Path, source: Path, count: int) -> None:
    workspace, files = linked_copy(source, folder / "workspace"), planted_files(count)
    base, random, limits = workspace.current(), np.random.default_rng(1), IndexSettings()
    scoring, contents = Scoring(workspace.folder, str(base.model)), files["content"]
    words, shuffled = scoring.vocabulary.words, contents.take(random.permutation(count))

    changed = np.sort(random.choice(count, N_CHANGED, replace=False))
    for name, scene in zip(
        files["image"].take(changed).to_pylist(),
        sorted(source.with_name("later").iterdir()),
        strict=True,
    ):
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scene, folder / "images" / name)
    inventory = files.drop_columns("content").rename_columns(
        ["path", "size", "modified_ns", "etag"]
    )
    etags = pc.if_else(np.isin(np.arange(count), changed), "changed", files["etag"])
    for name, table in (("same", inventory), ("changed", inventory.set_column(3, "etag", etags))):
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=100_000)

    def write_shard(start: int) -> None:
        own = shuffled.slice(start, SHARD_SIZE).to_pylist()
        scoring.store.write(own, {View("colour", 1): np.zeros((len(own), 1, 1), np.float32)})

    def write_predictions(start: int) -> Segment:
        own = shuffled.slice(start, limits.segment_size).combine_chunks()
        offsets = np.arange(len(own) + 1, dtype=np.int32) * TAGS_AN_IMAGE
        numbers, nowhere = np.arange(offsets[-1]) % len(words), np.arange(0)
        boxes = box_lists(nowhere, np.zeros((0, 4)), nowhere, len(numbers))
        lists = (numbers, np.full(len(numbers), 0.3), boxes)
        scores = pa.table(
            [own, *(pa.ListArray.from_arrays(offsets, it) for it in lists)], SCORES.names
        )
        sketches = write_sketches(workspace.folder, np.ones((len(own), SKETCH_BYTES), np.int8))
        made = {"joint": scoring.joint, "basis": scoring.basis, "sketches": sketches}
        segment = Segment(unique_name(), len(own), len(own), tables=(), **made)  # type: ignore[arg-type]
        write_segment(workspace.folder, segment, scores, words)
        return segment

    list(map(write_shard, range(0, count, SHARD_SIZE)))
    with Database() as db:
        scoring.store.stock().entered(db)
    segments = tuple(map(write_predictions, range(0, count, limits.segment_size)))

    labelled = files.take(np.arange(0, count, LABELLED_EVERY)).combine_chunks()
    tags = pa.array(words).take(np.arange(2 * len(labelled)) % len(words))
    rows = label_rows(
        labelled["image"].chunk(0),
        tags=pa.ListArray.from_arrays(np.arange(len(labelled) + 1, dtype=np.int32) * 2, tags),
        split=pa.repeat("train", len(labelled)),
        complete=pa.repeat(True, len(labelled)),
    ).append_column("content", labelled["content"])
    verdicts = Verdicts(workspace, replace(base, imports=[]))
    imports = verdicts.log.extended([], training_import(verdicts, rows, "labels.csv"))

    run, images, catalogue = (
        unique_name(),
        str(folder / "images"),
        write_catalogue(workspace.folder, files),
    )
    manifest = Manifest(
        run,
        images,
        catalogue,
        scoring.model,
        base.labels,
        limits.top_words,
        f"index/tables/{run}",
        segments,
    )
    indexed = with_tables(workspace, replace(base, imports=imports), manifest)
    workspace.publish(
        base, "reindex", {}, images=images, catalogue=catalogue, imports=imports, **indexed
    )


def make_stand_ins(images: Path, inventory: Path) -> None:
    """Sparse files with the planted sizes and times, so that none is read."""
    for batch in pq.ParquetFile(inventory).iter_batches(columns=["path", "size", "modified_ns"]):
        rows = list(zip(*batch.to_pydict().values(), strict=True))
        for folder in {os.path.dirname(name) for name, _, _ in rows}:
            (images / folder).mkdir(exist_ok=True)
        for name, size, modified in rows:
            file = os.open(f"{images}/{name}", os.O_CREAT | os.O_WRONLY)
            os.ftruncate(file, size)
            os.utime(file, ns=(modified, modified))
            os.close(file)


def night(title: str, workspace: Workspace, inventory: Path | str, n_read: int) -> Night:
    """Memory is that of all processes together, sampled, or the driver's exact peak if higher."""
    folder, version = workspace.folder, workspace.current()
    before = {it.name: it.size for it in folder.scan(recursive=True)}
    names = Catalogue.open(folder, version.catalogue).stored_files
    layers = Manifest.from_json(version.index or {}).layers
    tables = sum(map(before.__getitem__, names + [it for own in layers for it in own.stored_files]))
    finished, totals, programs = threading.Event(), [0], set[str]()

    def watch() -> None:
        while not finished.wait(0.2):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                totals.append(sum(it.memory_info().rss for it in processes))
                programs.update(it.name() for it in processes)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            wall, cpu, driver = cost_of("reindex", "-w", folder, "--inventory", inventory)
        finally:
            finished.set()
    written = sum(it.size for it in folder.scan(recursive=True) if it.name not in before)
    summary, megabytes = workspace.current().summary, max(driver, max(totals) / 1e6)
    assert [summary["added"] + summary["changed"], summary["scored"]] == [n_read, n_read]
    print(
        f"  {title}: CPU {cpu:.1f} s ({wall:.1f} elapsed), {megabytes:,.0f} MB; wrote "
        f"{written / 1e3:,.0f} kB, {written / tables:.2%} of {tables / 1e6:,.0f} MB of tables; "
        f"{summary['images']:,} images; stages {summary['seconds']}",
        flush=True,
    )
    return Night(cpu, megabytes, written / tables, "java" in programs)


def three_nights(own: Path, workspace: Workspace) -> list[Night]:
    return [
        night("nothing new; a disk has all features checked", workspace, own / "same.parquet", 0),
        night("nothing new", workspace, own / "same.parquet", 0),
        night(f"{N_CHANGED} files changed", workspace, own / "changed.parquet", N_CHANGED),
    ]


def from_inventory(own: Path) -> bool:
    nights = three_nights(own, linked_copy(own / "workspace", own / "tonight"))
    return all(it.is_within_targets and it.written < MAX_WRITTEN for it in nights)


def on_s3(own: Path) -> bool:
    """The workspace is in a bucket on this machine, whose own work is not counted."""
    with running_s3_server() as s3, patch.dict(os.environ, s3.environment):
        s3.client.create_bucket(Bucket="nights")
        for file in filter(Path.is_file, (own / "workspace").rglob("*")):
            s3.client.put_object(
                Bucket="nights", Key=str(file.relative_to(own)), Body=file.read_bytes()
            )
        nights = three_nights(own, Workspace.at("s3://nights/workspace"))
    return all(it.is_within_targets for it in nights)


def by_listing(own: Path) -> bool:
    workspace, new = linked_copy(own / "workspace", own / "tonight"), own / "images/new.jpg"
    new.unlink(missing_ok=True)
    make_stand_ins(own / "images", own / "same.parquet")
    time.sleep(1)  # A catalogue knows its age only to the second.
    files = read_catalogue(workspace.folder, workspace.current().catalogue)
    name = write_catalogue(workspace.folder, files.drop_columns("etag"))
    workspace.publish(workspace.current(), "extract", {}, catalogue=name)
    night("taking on the disk's tags in place of the ETags", workspace, "none", 0)
    night("nothing new", workspace, "none", 0)
    shutil.copy(min((own.parent / "later").iterdir()), new)
    one = night("one new photograph", workspace, "none", 1)
    return one.cpu < MAX_SECONDS_FOR_ONE and not one.has_jvm


CASES: dict[str, tuple[Callable[[Path], bool], int]] = {
    "inventory": (from_inventory, 10_000_000),
    "s3": (on_s3, 100_000),
    "listing": (by_listing, 100_000),
}


def planted(folder: Path, count: int) -> Path:
    own = folder / f"nights-{count}"
    if not (own / "planted").exists():
        with patch("os.fsync"):
            plant(own, trained(folder), count)
        (own / "planted").touch()
    return own


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--files", type=int, help="in place of each case's own number")
    parser.add_argument("--folder", type=Path, help="keep what is planted here, to use it again")
    arguments, met = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            measure, count = CASES[name]
            print(f"{name}, {arguments.files or count:,} files", flush=True)
            folder = (arguments.folder or Path(scratch)).absolute()
            met.append(measure(planted(folder, arguments.files or count)))
    print(
        f"Targets: no JVM, {MAX_CPU_SECONDS} s of CPU, {MAX_MEGABYTES:,} MB and {MAX_WRITTEN:.0%} "
        f"written; {MAX_SECONDS_FOR_ONE} s for one photograph. {'Met' if all(met) else 'Missed'}."
    )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
