"""What the index costs and finds.

    python -m benchmarks.index                 searches of a synthetic index, and nightly runs
    python -m benchmarks.index --workspace WS  one-word searches against the model's evaluation

CPU time stands beside wall time, since a busy machine changes it little. The exit status is 1
when a target is missed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.evaluation.measures import average_precision
from cmlmi_spark.features.regions import box_lists
from cmlmi_spark.index.manifest import SCORES, Manifest, Segment
from cmlmi_spark.index.query import quote
from cmlmi_spark.index.reader import Index
from cmlmi_spark.index.segments import write_segment
from cmlmi_spark.index.sketches import write_sketches
from cmlmi_spark.index.updating import update_index
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.models.heads.frozen_basis import SKETCH_BYTES, SKETCH_LENGTH
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings.sections import IndexSettings
from cmlmi_spark.verdicts.recording import training_import
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.catalogue import write_catalogue
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import read_table, write_table
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

N_IMAGES = 1_000_000
N_WORDS = 5_000
DRAWS_PER_IMAGE = 64
QUERIES = ("word0 word1", "word0 OR word1", "word30 NOT word0", "word300 word3000")
MAX_COMMAND_SECONDS = 1.0
MAX_SERVER_SECONDS = 0.1
MAX_MEGABYTES = 500
MAX_LIKE_SECONDS = 0.2
MAX_IDLE_SECONDS = 2.0
N_SCENES = 1000
FEATURES = {"extractors": ["colour"], "levels": 1}
MAX_MAP_GAP = 0.01

# A child's peak memory starts at its parent's, so a small process has to launch it.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(time.monotonic() - start, used.ru_utime + used.ru_stime, megabytes)
"""
CMLMI = (sys.executable, "-m", "cmlmi_spark")


def synthetic_scores(contents: pa.Array, random: np.random.Generator) -> pa.Table:
    """Words drawn by Zipf's law, so that the commonest are on nearly every image."""
    shares = 1 / np.arange(1, N_WORDS + 1)
    words = random.choice(N_WORDS, (len(contents), DRAWS_PER_IMAGE), p=shares / shares.sum())
    words.sort(axis=1)
    is_first = np.diff(words, axis=1, prepend=-1) > 0
    offsets = np.concatenate([[0], np.cumsum(is_first.sum(axis=1))]).astype(np.int32)
    probabilities = -np.sort(-(random.random(words.shape, np.float32) ** 4), axis=1)
    words, probabilities = words[is_first], probabilities[is_first]
    corners = random.integers(0, 500, (len(words), 4)) / 1000 + (0, 0, 0.5, 0.5)
    boxes = box_lists(np.arange(len(words)), corners, probabilities, len(words))
    lists = (pa.ListArray.from_arrays(offsets, it) for it in (words, probabilities, boxes))
    return pa.table([contents, *lists], SCORES.names)


def write_synthetic_index(workspace: Workspace) -> None:
    """With the product's own writers. People have tagged a tenth of the images."""
    folder, random, limits = workspace.folder, np.random.default_rng(0), IndexSettings()
    words, model = [f"word{number}" for number in range(N_WORDS)], f"models/{unique_name()}"
    folder.write_json(
        f"{model}/model.json", {"kind": "synthetic", "keep_case": False, "features": FEATURES}
    )
    vocabulary = pa.table({"word": words, "examples": [1] * N_WORDS, "cutoff": [0.01] * N_WORDS})
    write_table(folder, f"{model}/words.parquet", vocabulary)

    names = [f"shoot {number // 500:04d}/IMG_{number:07d}.jpg" for number in range(N_IMAGES)]
    digests = pa.array([random.bytes(16).hex() for _ in names])
    images = pa.table({"image": names, "content": digests})
    shuffled, segments = digests.take(random.permutation(N_IMAGES)), []
    for start in range(0, N_IMAGES, limits.segment_size):
        contents = shuffled.slice(start, limits.segment_size)
        points = random.standard_normal((len(contents), SKETCH_BYTES), np.float32)
        points *= SKETCH_LENGTH / np.linalg.norm(points, axis=1, keepdims=True)
        sketches = write_sketches(folder, points.clip(-127, 127).astype(np.int8))
        segment = Segment(
            unique_name(), len(contents), len(contents), joint=model, sketches=sketches, tables=()
        )
        write_segment(folder, segment, synthetic_scores(contents, random), words)
        segments.append(segment)

    tagged = images.take(np.arange(0, N_IMAGES, 10)).to_pylist()
    people = pa.Table.from_pylist(
        [row | {"tags": [words[n % 7], words[7 + n % 4000]]} for n, row in enumerate(tagged)],
        LABELS.append(pa.field("content", pa.string())),
    )
    verdicts = Verdicts(workspace, Version())
    imports = verdicts.log.extended([], training_import(verdicts, people, "labels.csv"))
    sized = images.append_column("size", [np.ones(N_IMAGES, int)])  # A row with none removes.
    run, catalogue = unique_name(), write_catalogue(folder, sized)
    tables, version = f"index/tables/{run}", Version(imports=imports)
    manifest = Manifest(run, "", catalogue, model, None, limits.top_words, tables, tuple(segments))
    state = with_tables(workspace, version, manifest) | {"model": model, "imports": imports}
    workspace.publish(workspace.latest(), "reindex", {}, **state)


def with_tables(workspace: Workspace, version: Version, manifest: Manifest) -> dict[str, Any]:
    """The `index` and `heard` of planted segments, whose `tables` are empty."""
    with Database() as db:
        made = update_index(db, Runner(), workspace, version, manifest, manifest, segment_size=1)
    return {"index": made.manifest.to_json(), "heard": made.heard}


def measure_search(location: Path) -> bool:
    index = Index.open(Workspace.at(str(location)))
    megabytes = sum(it.stat().st_size for it in location.rglob("*.parquet")) / 1e6
    print(
        f"{index.size:,} images, {N_WORDS:,} words, {n_predictions(index) / index.size:.0f} "
        f"predictions an image, {megabytes:.0f} MB; targets {MAX_COMMAND_SECONDS} s, "
        f"{MAX_MEGABYTES} MB, {1000 * MAX_SERVER_SECONDS:.0f} ms"
    )
    met = []
    serve = [*CMLMI, "serve", "-w", str(location), "--port", "0", "--public"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address, process = server.stdout.readline().split()[-1], psutil.Process(server.pid)
            for query in QUERIES:
                runs = [cost_of("search", query, "-w", location) for _ in range(5)]
                wall, cpu, peak = np.median(runs, axis=0)
                url = f"{address}api/search?{urlencode({'q': query, 'limit': 60})}"
                total, served_wall, served_cpu = cost_of_request(url, process)
                print(
                    f"  {query:17}{total:8,} matches; command {wall:.2f} s (CPU {cpu:.2f}), "
                    f"{peak:.0f} MB; server {1000 * served_wall:.0f} ms "
                    f"(CPU {1000 * served_cpu:.0f})"
                )
                met += [wall < MAX_COMMAND_SECONDS, served_wall < MAX_SERVER_SECONDS]
                met.append(peak < MAX_MEGABYTES)
            megabytes = process.memory_info().rss / 1e6
        finally:
            server.terminate()
    print(f"  the server holds {megabytes:.0f} MB")
    return all(met) and megabytes < MAX_MEGABYTES


def measure_sketches(location: Path) -> bool:
    """Search by example, in an index that stays open as the server's does."""
    index, met = Index.open(Workspace.at(str(location))), []
    for query in ("", "word30"):
        costs = []
        for name in index.names(np.arange(7)):
            start = np.array([time.monotonic(), time.process_time()])
            index.search(query, 60, like=[index.toward_image(name)])
            costs.append([time.monotonic(), time.process_time()] - start)
        wall, cpu = np.median(costs, axis=0)
        print(f"  {f'{query} --like'.strip():17}{1000 * wall:.0f} ms (CPU {1000 * cpu:.0f})")
        met.append(wall < MAX_LIKE_SECONDS)
    return all(met)


def cost_of(*arguments: object) -> list[float]:
    """A command's wall seconds, and its CPU seconds and peak megabytes without Spark's JVM."""
    command = [sys.executable, "-c", LAUNCHER, *CMLMI, *map(str, arguments)]
    return [float(number) for number in subprocess.check_output(command).split()]


def cost_of_request(
    url: str, server: psutil.Process, repeats: int = 15
) -> tuple[int, float, float]:
    """The matches, the median wall seconds and the server's mean CPU seconds."""
    opener, walls = build_opener(ProxyHandler({})), []
    total = json.load(opener.open(url))["total"]
    cpu = sum(server.cpu_times()[:2])
    for _ in range(repeats):
        start = time.monotonic()
        opener.open(url).read()
        walls.append(time.monotonic() - start)
    return total, median(walls), (sum(server.cpu_times()[:2]) - cpu) / repeats


def n_predictions(index: Index) -> int:
    folder, segments = index.workspace.folder, index.manifest.segments
    return sum(len(read_table(folder, it.postings, ["row"])) for it in segments)


def measure_nights(folder: Path) -> bool:
    """Real runs on composed scenes, with cheap features."""
    from cmlmi_spark.demo.scenes import compose_scenes

    scenes = compose_scenes(folder, N_SCENES + N_SCENES // 100)
    images, later, config = folder / "images", folder / "later", folder / "settings.toml"
    config.write_text('features = {extractors = ["colour"], levels = 1}\n')
    later.mkdir()
    for scene in scenes[N_SCENES:]:
        shutil.move(images / scene.image, later)

    def cmlmi(*arguments: object) -> dict:
        command = [*CMLMI, *map(str, arguments), "-w", str(folder / "ws"), "--json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def size(place: Path) -> int:
        return sum(path.stat().st_size for path in place.rglob("*.jpg"))

    cmlmi(
        "run", images, "--labels", folder / "labels.csv", "--model", "cascade", "--config", config
    )
    new_bytes = size(later)
    shutil.move(later, images)
    print(f"{N_SCENES:,} images of {size(images) / 1e6:.1f} MB")
    met = []
    for title, expected in (("1% new images", new_bytes), ("nothing new", 0)):
        wall, cpu, _ = cost_of("reindex", "-w", folder / "ws")
        night = Workspace.at(str(folder / "ws")).current().summary
        print(
            f"  {title}: read {night['files_read']} files, {night['bytes_read']:,} bytes "
            f"({night['bytes_read'] / size(images):.2%}), scored {night['scored']}; "
            f"{wall:.1f} s (the driver's CPU {cpu:.1f})"
        )
        met.append(night["bytes_read"] == expected)
    return all(met) and wall < MAX_IDLE_SECONDS


def measure_retrieval(workspace: Workspace) -> bool:
    """Rank the test images by one-word searches. What a search leaves out ties for last place."""
    index, folder = Index.open(workspace), workspace.folder
    evaluation = folder.read_json(f"{index.manifest.model}/evaluation.json")
    labels = read_table(folder, str(index.manifest.labels))
    has_tags = pc.greater(pc.list_value_length(labels["tags"]), 0)
    tests = labels.filter(pc.and_(pc.equal(labels["split"], "test"), has_tags)).to_pylist()
    if not tests:
        raise SystemExit("The workspace's labels have no test rows to search for.")
    precisions, found = [], []
    for word in (entry["word"] for entry in evaluation["per_word"]):
        score_of = {hit.image: hit.score for hit in index.search(quote(word), limit=None).hits}
        scores = np.array([score_of.get(row["image"], 0) for row in tests])
        is_true = np.array([word in row["tags"] for row in tests])
        precisions.append(average_precision(scores, is_true))
        found.append(np.mean(scores[is_true] > 0))
    gap = evaluation["map"] - fmean(precisions)
    print(
        f"{len(precisions)} words, {len(tests)} test images, "
        f"{n_predictions(index) / index.size:.0f} predictions an image; target {MAX_MAP_GAP}\n"
        f"  mAP {fmean(precisions):.4f} by search, {evaluation['map']:.4f} by evaluate: "
        f"{gap:.4f} apart; searches return {fmean(found):.1%} of a word's true images"
    )
    return abs(gap) <= MAX_MAP_GAP


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workspace", metavar="WS", help="made by 'cmlmi run' with test rows")
    parser.add_argument("--only", choices=["search", "sketches", "nights"])
    parser.add_argument("--scratch", type=Path, help="keep the synthetic index in this folder")
    arguments = parser.parse_args()
    if arguments.workspace:
        return 0 if measure_retrieval(Workspace.at(arguments.workspace)) else 1
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        location = arguments.scratch or Path(scratch, "synthetic")
        if arguments.only != "nights" and not location.exists():
            write_synthetic_index(Workspace.at(str(location)))
        if arguments.only in (None, "search"):
            met.append(measure_search(location))
        if arguments.only in (None, "sketches"):
            met.append(measure_sketches(location))
        if arguments.only in (None, "nights"):
            met.append(measure_nights(Path(scratch)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
