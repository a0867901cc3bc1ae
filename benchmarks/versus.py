"""Whole commands beside the script that users would write instead, and beside earlier releases.

Each pair runs in turn on all cores, so the machine must be idle.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks import shortlist
from benchmarks.baselines import peer_ranking
from benchmarks.bench import Collection, cmlmi, data_folder, measured, parser, show
from benchmarks.boxes import with_drawn_boxes
from cmlmi_spark.demo.scenes import compose_scenes
from cmlmi_spark.evaluation.measuring import evaluate_on_labels
from cmlmi_spark.evaluation.stored import rows_of
from cmlmi_spark.features.extraction import decode, extract_features
from cmlmi_spark.features.extractor import grid_of
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings

RELEASE, WITH_TORCH = "b5daa86", "ca5d314"
# The peer's network is slower in torch than in either.
PEERS = {"onnx": "benchmarks.peer", "openvino": "benchmarks.peer_on_openvino"}
# The speed beside the peer, the mAP and the CorLoc.
TARGETS = {
    "corel5k": ("2 times", "0.66", ""),
    "archive": ("1.7 times", "0.316", ""),
    "voc07": ("1.7 times", "0.937", "0.674"),
}
PHOTO_SIZE, N_SUBJECTS = (4000, 3000), 8
N_PHOTOS, N_SCENES, N_FOR_BEST = 1024, 1000, 1000

Rows = Iterator[list[Any]]
"""The work, the other's figure, ours, and the target."""


def timed(module: str, *arguments: object, code: Path | None = None) -> tuple[float, str]:
    """Elapsed seconds, and what it printed. `code` is a folder with another copy of the module."""
    start, command = time.monotonic(), [sys.executable, "-m", module, *map(str, arguments)]
    printed = subprocess.run(command, cwd=code, check=True, stdout=subprocess.PIPE, text=True)
    return time.monotonic() - start, printed.stdout


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def released(folder: Path, commit: str) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, "cmlmi_spark"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as packed:
        packed.extractall(release := emptied(folder / commit), filter="data")
    return release


@cache
def peers_graph(folder: Path) -> Path:
    from benchmarks import peer

    with warnings.catch_warnings(action="ignore"):
        peer.export(graph := folder / "peer.onnx")
    return graph


def compile_for(images: Path, preset: str) -> None:
    """A machine does that once, so it is not counted, and nor is exporting the peer's graph."""
    settings = pinned(load_settings(None, {"preset": preset}).features)
    files = {}
    for file in images.iterdir():
        with Image.open(file) as image:
            files[grid_of(image, settings.dinov2_patches)] = file
    extract_features((decode(it.read_bytes(), settings) for it in files.values()), settings)


def job(name: str, peers: list[str], folder: Path) -> Rows:
    collection = Collection.of(folder, name, "deep")
    images, labels = collection.source / "images", ("--labels", collection.source / "labels.csv")
    compile_for(images, "deep")
    options = "-w", emptied(collection.location), "--preset", "deep", "--json"
    ours, evaluation = timed("cmlmi_spark", "run", images, *labels, *options)
    extraction = next(it for it in collection.workspace.history() if it.action == "extract")
    model, theirs = collection.default_model(), folder / f"{name}-peer"
    speed, least_map, least_corloc = TARGETS[name]
    for runtime in peers:
        graph = "--graph", peers_graph(folder)
        peer, facts = timed(PEERS[runtime], images, emptied(theirs), *labels, *graph)
        target = speed if runtime == "onnx" else "1 time"
        yield [
            f"{name} from nothing to an index, beside the peer on {runtime}, s",
            peer,
            ours,
            target,
        ]
        seconds = json.loads(facts)["extract"], extraction.summary["seconds"]["extract"]
        yield ["  of which extraction", *seconds, ""]
        ranking = peer_ranking(collection, theirs, model.words)
        of_peer = measured(model.words, *ranking, collection.truth("test", model.words))
        yield ["  mAP", f"{of_peer['map']:.4f}", None, ""]
    yield [f"{name}: our mAP", None, f"{json.loads(evaluation)['map']:.4f}", least_map]
    if least_corloc:
        tests = rows_of(with_drawn_boxes(collection), "test")
        found = evaluate_on_labels(Runner(), collection.workspace.folder, model, tests) or {}
        yield ["  our CorLoc", None, f"{found['boxes']['corloc']:.4f}", least_corloc]
    stored = sum(it.stat().st_size for it in collection.location.glob("features/**/*.*"))
    yield ["  stored features, kB an image", None, stored / 1000 / len([*images.iterdir()]), "16"]


def best(folder: Path) -> Rows:
    (images := emptied(folder / "best") / "images").mkdir(parents=True)
    for file in sorted((data_folder() / "corel5k/images").iterdir())[:N_FOR_BEST]:
        shutil.copy(file, images)
    compile_for(images, "best")
    seconds = [
        timed("cmlmi_spark", "extract", images, "-w", images.parent / it, "--preset", it, code=code)
        for it, code in (("deep", released(folder, WITH_TORCH)), ("best", None))
    ]
    work = f"Extracting {N_FOR_BEST:,} images under best, beside {WITH_TORCH}'s deep, s"
    yield [work, seconds[0][0], seconds[1][0], "0.5 times"]


def write_photos(folder: Path, count: int = N_PHOTOS) -> None:
    """Photographs enlarged under grain, to be as large as a phone's. No two files are equal."""
    folder.mkdir(parents=True)
    grain = Image.effect_noise(PHOTO_SIZE, 40).convert("RGB")
    for first, path in enumerate(sorted((data_folder() / "voc07/images").iterdir())[:N_SUBJECTS]):
        enlarged = Image.open(path).convert("RGB").resize(PHOTO_SIZE, Image.Resampling.BICUBIC)
        file = io.BytesIO()
        Image.blend(enlarged, grain, 0.12).save(file, "JPEG", quality=92)
        for number in range(first, count, N_SUBJECTS):
            (folder / f"{number}.jpg").write_bytes(file.getvalue() + bytes(number))


def photos(peers: list[str], folder: Path) -> Rows:
    scratch = emptied(folder / "photos")
    write_photos(images := scratch / "images")
    os.sync()  # Or writing them out would slow whichever side runs first.
    compile_for(images, "deep")
    ours = timed("cmlmi_spark", "extract", images, "-w", scratch / "ws", "--preset", "deep")[0]
    for runtime in peers:
        peer = timed(PEERS[runtime], images, scratch / "peer", "--graph", peers_graph(folder))[0]
        work = f"Extracting {N_PHOTOS:,} JPEGs of 12 megapixels, beside the peer on {runtime}, s"
        yield [work, peer, ours, "1.7 times" if runtime == "onnx" else "1 time"]
    emptied(scratch)


def words(folder: Path) -> Rows:
    corel = Collection.corel(folder, "deep")
    model = shortlist.train_as_part_of_many(corel, "fused", has_screen=True)
    bare, _, with_boxes, _ = shortlist.costs(model, corel.features("test", model.views))
    yield [f"Tagging with {shortlist.N_WORDS:,} words, CPU ms an image", None, bare, "3"]
    yield ["  with the boxes of all that the index keeps", None, with_boxes, ""]


def night(folder: Path) -> Rows:
    scratch = emptied(folder / "night")
    scenes, workspace = compose_scenes(scratch, N_SCENES + 10), ("-w", scratch / "ws")
    (scratch / "later").mkdir()
    for scene in scenes[N_SCENES:]:
        shutil.move(scratch / "images" / scene.image, scratch / "later")
    cmlmi(
        "run",
        scratch / "images",
        "--labels",
        scratch / "labels.csv",
        *workspace,
        "--preset",
        "classic",
    )
    idle = sorted(timed("cmlmi_spark", "reindex", *workspace)[0] for _ in range(3))[1]
    yield [f"A night with nothing new, on {N_SCENES:,} images, s", None, idle, "2"]
    shutil.move(scratch / "later", scratch / "images")
    yield ["  with ten new ones", None, timed("cmlmi_spark", "reindex", *workspace)[0], ""]


def demo(folder: Path) -> Rows:
    """The faster of two runs each, since a first one compiles."""
    seconds = [
        timed("cmlmi_spark", "demo", "-w", emptied(folder / "demo"), code=code)[0]
        for code in (released(folder, RELEASE), None) * 2
    ]
    yield [f"cmlmi demo, beside {RELEASE}'s, s", min(seconds[::2]), min(seconds[1::2]), "2 times"]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("steps", nargs="*", help="such as corel5k, archive, voc07 or photos")
    arguments.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    given = arguments.parse_args()
    steps: dict[str, Callable[[Path], Rows]] = {
        **{name: partial(job, name, given.peers) for name in TARGETS},
        "photos": partial(photos, given.peers),
        **{it.__name__: it for it in (best, words, night, demo)},
    }
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in given.steps or steps:
        table = [
            [work, other, ours, other / ours if isinstance(other, float) else None, target]
            for work, other, ours, target in steps[name](given.folder.resolve())
        ]
        show("On all cores", ["Work", "The other", "Ours", "Times as fast", "Target"], table)
