"""What `cmlmi duplicates` finds, and what it and filtered searches cost on a million images.

    python -m benchmarks.finding copies      planted copies, in the museum's and the shop's images
    python -m benchmarks.finding filters     searches of a synthetic index with records
    python -m benchmarks.finding million     planted features as wide as deep's, in 6 GB

The exit status is 1 when a target is missed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from benchmarks.bench import cmlmi, data_folder, parser, show
from benchmarks.index import CMLMI, MAX_COMMAND_SECONDS, cost_of, write_synthetic_index
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.index.reader import Index
from cmlmi_spark.settings import load_settings
from cmlmi_spark.workspace.catalogue import read_catalogue, write_catalogue
from cmlmi_spark.workspace.feature_store import View, content_digest
from cmlmi_spark.workspace.records import Records, layout_of
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace

EDITS = ("resized", "recompressed", "cropped", "all three")
LEAST_FOUND, MAX_SECONDS = 0.95, 600
WIDTHS, SHARD, COPIES_A_SHARD = {"gist": 1920, "lab": 1152}, 128, 4
QUERIES = (
    *("word30", "word30 title:ainu", "title:photograph", "word30 date:1900..1910"),
    *("price:10..50", "word30 folder:shoot", "word30 taken:2010..2015-06"),
    "word30 title:ainu date:1900..1910 folder:shoot",
)


def edited(source: Path, target: Path, edit: str, random: np.random.Generator) -> None:
    image = Image.open(source).convert("RGB")
    if edit in ("cropped", "all three"):
        margins = random.uniform(0.01, 0.05, 4) * (1, 1, -1, -1) + (0, 0, 1, 1)
        image = image.crop(tuple((margins * np.tile(image.size, 2)).round()))
    if edit in ("resized", "all three"):
        size = np.array(image.size) * random.uniform(0.5, 0.8)
        image = image.resize(size.round().astype(int).tolist(), Image.Resampling.LANCZOS)
    qualities = {"recompressed": int(random.integers(30, 71)), "all three": 75}
    image.save(target, quality=qualities.get(edit, 90))


def groups_in(location: Path) -> list[list[str]]:
    lines = cmlmi("duplicates", "-w", location, "--format", "jsonl").splitlines()
    return [json.loads(it)["images"] for it in lines]


def measure_copies(folder: Path, presets: list[str], n_images: int) -> bool:
    """A fifth of the images get a copy."""
    rows: list[list[Any]] = []
    for name in ("archive", "shop"):
        images, random = folder / f"copies-{name}-{n_images}", np.random.default_rng(1)
        sources = sorted((data_folder() / name / "images").iterdir())
        sources = [sources[it] for it in random.permutation(len(sources))[:n_images]]
        copies = {it.name: EDITS[n % 4] for n, it in enumerate(sources[: n_images // 5])}
        if not images.exists():
            (images / "copy").mkdir(parents=True)
            for source in sources:
                shutil.copy(source, images)
                if source.name in copies:
                    edited(source, images / "copy" / source.name, copies[source.name], random)
        for preset in presets:
            cmlmi(
                "extract",
                images,
                "-w",
                (location := Path(f"{images}-{preset}")),
                "--preset",
                preset,
            )
            groups = groups_in(location)
            found = [copies[it] for group in groups for it in group if f"copy/{it}" in group]
            originals = [sum("/" not in it for it in group) for group in groups]
            shares = [found.count(it) / [*copies.values()].count(it) for it in EDITS]
            others = sum(it for it in originals if it > 1) / len(sources)
            rows.append([name, preset, len(found) / len(copies), *shares, others, max(originals)])
    show("Planted copies", ["set", "preset", "found", *EDITS, "others grouped", "most"], rows)
    return all(it[2] >= LEAST_FOUND for it in rows)


def add_records(workspace: Workspace) -> None:
    folder, base, random = workspace.folder, workspace.current(), np.random.default_rng(0)
    files = read_catalogue(folder, Index.open(workspace).manifest.catalogue, ["image", "content"])
    words = np.array(["Ainu", "Айны", "café", *(f"subject{it}" for it in range(300))])
    days = (np.datetime64("1880-01-01") + random.integers(50_000, size=len(files))).astype(str)
    forms = ("{:.4}", "{:.7}", "{}", "[{:.4}, approximate]", "Unknown")
    columns = {
        "title": [f"Photograph of {' '.join(it)}" for it in random.choice(words, (len(files), 4))],
        "date": [forms[number % 5].format(day) for number, day in enumerate(days.tolist())],
        "price": (random.integers(100_000, size=len(files)) / 100).astype(str),
    }
    layout = layout_of(list(columns))
    rows = pa.table(
        [*files.columns, files["image"], files["content"], *columns.values()], layout.schema
    )
    with Database() as db:
        records = Records(folder, layout, columns=tuple(columns)).with_changes(db, db.arrow(rows))
    files = files.append_column("taken", [days]).append_column("size", [np.ones(len(files), int)])
    changes = {"records": records.to_json(), "catalogue": write_catalogue(folder, files)}
    workspace.publish(base, "reindex", {}, index={**(base.index or {}), **changes}, **changes)


def measure_filters(folder: Path) -> bool:
    workspace = Workspace.at(str(location := folder / "filters"))
    if not workspace.latest().index:
        write_synthetic_index(workspace)
    if not workspace.current().records:
        add_records(workspace)
    index, rows = Index.open(workspace), list[list[Any]]()
    for query in QUERIES:
        costs = np.median([cost_of("search", query, "-w", location) for _ in range(3)], axis=0)
        rows.append([query, index.search(query).total, *costs])
    show(f"Commands on {index.size:,} images", ["query", "matches", "seconds", "CPU", "MB"], rows)
    return all(it[1] and it[2] < MAX_COMMAND_SECONDS for it in rows)


def plant_features(workspace: Workspace, n_shards: int) -> None:
    """Each image has one of 2,000 subjects. The last few of a shard are copies of its first."""
    chosen = {"extractors": list(WIDTHS), "levels": 1, "compact": True}
    features, random = load_settings(None, {"features": chosen}).features, np.random.default_rng(0)
    store, names = feature_store(workspace.folder, features), list[str]()
    looks = {name: random.random((2000, width), np.float32) for name, width in WIDTHS.items()}
    for shard in range(n_shards):
        names += (f"{shard}/{it % (SHARD - COPIES_A_SHARD)}/{it}.jpg" for it in range(SHARD))
        subjects, values = random.integers(2000, size=SHARD), {}
        for name, width in WIDTHS.items():
            points = looks[name][subjects] + random.random((SHARD, width), np.float32)
            noise = random.random((COPIES_A_SHARD, width), np.float32)
            points[-COPIES_A_SHARD:] = points[:COPIES_A_SHARD] + 0.8 * (noise - 0.5)
            values[View(name, 1)] = (points[:, None] + 1) ** 2
        store.write([content_digest(it.encode()) for it in names[-SHARD:]], values)
    with Database() as db:
        store.stock().entered(db)
    contents = [content_digest(it.encode()) for it in names]
    files = pa.table({"image": names, "content": contents, "size": np.ones(len(names), int)})
    extraction = {"preset": "classic", "features": features.model_dump(mode="json")}
    catalogue = write_catalogue(workspace.folder, files)
    workspace.publish(Version(), "extract", {}, extraction=extraction, catalogue=catalogue)


def measure_million(folder: Path, n_images: int) -> bool:
    location, n_shards = folder / f"features-{n_images}", -(-n_images // SHARD)
    workspace = Workspace.at(str(location))
    if not workspace.latest().catalogue:
        plant_features(workspace, n_shards)
    command = [*CMLMI, "duplicates", "-w", str(location), "--format", "jsonl"]
    with tempfile.TemporaryFile("w+") as printed:
        start, process = time.monotonic(), subprocess.Popen(command, stdout=printed)
        used, seconds = os.wait4(process.pid, 0)[2], time.monotonic() - start
        printed.seek(0)
        groups = [json.loads(it)["images"] for it in printed]
    n_right = sum(len({it.rpartition("/")[0] for it in group}) == 1 for group in groups)
    found, cpu = n_right / (n_shards * COPIES_A_SHARD), used.ru_utime + used.ru_stime
    row = [seconds, cpu, used.ru_maxrss // 1000, found, len(groups) - n_right]
    show("Duplicates", ["seconds", "driver's CPU", "driver's MB", "found", "other groups"], [row])
    return seconds < MAX_SECONDS and found >= LEAST_FOUND


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", default=["copies", "filters", "million"])
    options.add_argument("--presets", nargs="+", default=["classic", "deep"])
    options.add_argument("--images", type=int, default=1000, help="of each set, for `copies`")
    options.add_argument("--planted", type=int, default=10**6, help="images, for `million`")
    asked = options.parse_args()
    parts = {
        "copies": lambda: measure_copies(asked.folder, asked.presets, asked.images),
        "filters": lambda: measure_filters(asked.folder),
        "million": lambda: measure_million(asked.folder, asked.planted),
    }
    met = [parts[it]() for it in asked.parts]
    sys.exit(not all(met))
