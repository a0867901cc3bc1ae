"""What every command and Python entry point takes under `deep`, as a user would call it.

Each collection is a sample of Corel5K. Its workspace is made once and kept in --folder, and
the rows then work on a copy. Pictures from outside it are small, or of 12 megapixels.
"""

import csv
import os
import resource
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import urlopen

import numpy as np
from threadpoolctl import threadpool_limits

import cmlmi_spark
from benchmarks.bench import data_folder, parser, show
from benchmarks.versus import emptied, write_photos

CMLMI = [sys.executable, "-m", "cmlmi_spark"]
N_ROUNDS = 3
COREL_SIZE = 5000

# In the folder of a collection. WORD is its commonest, and FIRST and SECOND are in it.
READING = """
--help
status -w ws
history -w ws
labels labels.csv --images images
search WORD -w ws
search --like FIRST -w ws
review WORD -w ws
audit -w ws
evaluate -w ws
verdicts -w ws
sql -w ws
duplicates -w ws
verify -w ws
gc --dry-run -w ws
reindex -w ws
"""
WRITING = """
report out/report.html -w ws
export out/tags.csv -w ws
export out/tags.parquet -w ws
export out/boxes.json --format coco -w ws
export out/sidecars --format xmp -w ws
evaluate --labels labels.csv -w ws
check -w ws
correct answers.csv -w ws
train --changed -w ws
teach novelty FIRST SECOND -w ws
rename novelty oddity -w ws
rollback -w ws
thesaurus thesaurus.txt -w ws
"""
TRAINING = """
train --labels labels.csv --seed 1 --no-promote -w ws
promote -w ws
reindex --json -w ws
demo -w out/demo
"""
PAGES = ("", "?q=WORD", "words", "review?word=WORD", "image?name=FIRST")

Row = tuple[str, Callable[[], object], int]
"""The work, how to do it, and how many times: work that changes the workspace is done once."""


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU in this process and those that it has waited for."""

    def now() -> np.ndarray:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.monotonic(), time.process_time() + sum(children[:2])])

    start = now()
    work()
    return tuple(1000 * (now() - start))


def run(line: str) -> None:
    ended = subprocess.run([*CMLMI, *shlex.split(line)], capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"cmlmi {line}: {ended.stderr}")


def commands(lines: str, names: Callable[[str], str], rounds: int) -> Iterator[Row]:
    for line in lines.strip().splitlines():
        yield f"cmlmi {line.removesuffix(' -w ws')}", partial(run, names(line)), rounds


def link_images(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        with suppress(FileExistsError):
            (folder / file.name).symlink_to(file)


def collection(n_images: int, extracted: Path | None) -> Callable[[str], str]:
    """Lays one out in this folder, with a copy of its workspace. Gives what fills in its names."""
    corel = data_folder() / "corel5k"
    with (corel / "labels.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    rows = rows[:: COREL_SIZE // n_images][:n_images]
    with open("labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    if n_images < COREL_SIZE:
        link_images([corel / "images" / row[0] for row in rows], Path("images"))
    elif not os.path.exists("images"):
        os.symlink(corel / "images", "images")
    if extracted and not os.path.exists("kept"):
        shutil.copytree(extracted, "kept")
    if not os.path.exists("kept/index/segments"):
        images = Path("images").resolve()
        whole = cost(partial(run, f"run '{images}' --labels labels.csv -w kept"))
        show(
            f"Making {n_images:,} images' workspace", ["Wall ms", "CPU ms"], [[*map(round, whole)]]
        )
    shutil.copytree("kept", emptied(Path("ws")))
    emptied(Path("out")).mkdir()
    word, first, second = cmlmi_spark.Tagger("ws").words[0], rows[0][0], rows[1][0]
    Path("answers.csv").write_text(f"image,word,answer\n{first},{word},yes\n{second},{word},no\n")
    Path("thesaurus.txt").write_text(f"things\n\t{word}\n")
    return lambda it: it.replace("WORD", word).replace("FIRST", first).replace("SECOND", second)


def outside(inbox: Path, size: str) -> Iterator[Row]:
    files = sorted(inbox.iterdir())
    tagger, many = cache(partial(cmlmi_spark.Tagger, "ws")), f"{len(files)} {size} pictures"
    script = f"from cmlmi_spark import Tagger; Tagger('ws').tag({str(files[0])!r})"
    for name in ("annotate", "search --like"):
        yield (
            f"cmlmi {name}, a {size} picture",
            partial(run, f"{name} '{files[0]}' -w ws"),
            N_ROUNDS,
        )
    whole_script = partial(subprocess.check_call, [sys.executable, "-c", script])
    yield f"A script that tags a {size} picture", whole_script, N_ROUNDS
    yield f"Tagger.tag, warm, a {size} picture", lambda: tagger().tag(files[0]), 7 * N_ROUNDS
    yield f"cmlmi extract, {many}", partial(run, f"extract '{inbox}' -w out/{size}"), 1
    yield f"cmlmi annotate, {many}", partial(run, f"annotate '{inbox}' -w ws"), 1
    yield f"Tagger.tag_many, {many}", lambda: list(tagger().tag_many(files)), 1


def gallery(names: Callable[[str], str]) -> Iterator[Row]:
    """The server's CPU time is not counted."""
    command = [*CMLMI, "serve", "-w", "ws", "--public", "--port", "0"]
    start = partial(subprocess.Popen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    server: Any = cache(partial(start, command))
    address = cache(lambda: server().stdout.readline().strip())

    def fetch(page: str) -> bytes:
        return urlopen(address() + names(page)).read()

    try:
        yield "cmlmi serve, until it listens", address, 1
        for page in PAGES:
            yield f"cmlmi serve, /{page}", partial(fetch, page), 1
    finally:
        if server.cache_info().currsize:
            server().terminate()
            server().wait()


def in_python(names: Callable[[str], str]) -> Iterator[Row]:
    curator, (word, first, second) = cmlmi_spark.Curator("ws"), names("WORD FIRST SECOND").split()
    yield "Curator.search", partial(curator.search, word), N_ROUNDS
    yield "Curator.search, like", partial(curator.search, like=[first]), N_ROUNDS
    yield "Curator.review", partial(curator.review, word), N_ROUNDS
    yield "Curator.verdicts", curator.verdicts, N_ROUNDS
    yield "Curator.correct", partial(curator.correct, [(second, word, True)]), 1
    yield "Curator.teach_changed", curator.teach_changed, 1
    yield "Curator.teach", partial(curator.teach, "rarity", [first, second]), 1
    yield "Curator.rename", partial(curator.rename, "rarity", "curio"), 1
    bags = np.random.default_rng(0).normal(size=(200, 8, 100))
    bags[::2, 0] += 0.5
    yield "MISVM.fit, 200 bags", lambda: cmlmi_spark.MISVM().fit(list(bags), [1, 0] * 100), N_ROUNDS


def on_spark() -> Iterator[Row]:
    from cmlmi_spark.settings.sections import SparkSettings
    from cmlmi_spark.spark.session import spark_session

    with spark_session(SparkSettings()) as spark:
        labels = spark.read.csv(os.path.abspath("labels.csv"), header=True)
        rows = labels.selectExpr("'images/' || image AS image", "split(tags, ';') AS tags")
        indexer, fit = cmlmi_spark.Indexer(spark, "ws"), cache(cmlmi_spark.TagEstimator().fit)
        yield "Indexer.reindex", indexer.reindex, 1
        yield "Indexer.tags", lambda: indexer.tags().collect(), 1
        yield "TagEstimator.fit", partial(fit, rows), 1
        yield "TagModel.transform", lambda: fit(rows).transform(rows).collect(), 1
        kept = cmlmi_spark.TagModel.from_workspace
        yield "TagModel.from_workspace", partial(kept, "ws"), 1


def rows_of(names: Callable[[str], str], inboxes: dict[str, Path], slow: bool) -> Iterator[Row]:
    yield from commands(READING, names, N_ROUNDS)
    for size, inbox in inboxes.items():
        yield from outside(inbox, size)
    yield from gallery(names)
    yield from commands(WRITING, names, 1)
    yield from in_python(names)
    if slow:
        yield from commands(TRAINING, names, 1)
        yield from on_spark()


def make_inboxes(folder: Path, count: int) -> dict[str, Path]:
    small, large = folder / f"small-{count}", folder / f"large-{count}"
    link_images(sorted((data_folder() / "voc07/images").iterdir())[:count], small)
    if not large.exists():
        write_photos(large, count)
    return {"small": small, "large": large}


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("only", nargs="*", help="the rows that hold any of these texts")
    arguments.add_argument("--images", type=int, nargs="+", default=[400, COREL_SIZE])
    arguments.add_argument("--outside", type=int, default=400, help="how many in a folder")
    arguments.add_argument("--extracted", type=Path, help="a workspace with Corel5K's features")
    arguments.add_argument("--slow", action="store_true", help="train again, the demo, and Spark")
    given = arguments.parse_args()
    for limit in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # A user's shell sets none.
        os.environ.pop(limit, None)
    threadpool_limits(os.cpu_count())
    home, extracted = (
        given.folder.resolve() / "speed",
        given.extracted and given.extracted.resolve(),
    )
    inboxes, table = make_inboxes(home, given.outside), dict[str, list[int]]()
    for n_images in given.images:
        (home / str(n_images)).mkdir(exist_ok=True)
        with chdir(home / str(n_images)):
            names = collection(n_images, extracted if n_images == COREL_SIZE else None)
            for title, work, rounds in rows_of(names, inboxes, given.slow):
                if not given.only or any(it in title for it in given.only):
                    costs = zip(*(cost(work) for _ in range(rounds)), strict=True)
                    table.setdefault(title, []).extend(round(median(it)) for it in costs)
                    print(title, *table[title][-2:], sep="\t", file=sys.stderr)
    header = [f"{count:,}: {kind} ms" for count in given.images for kind in ("wall", "CPU")]
    show("On all cores", ["Work", *header], ([title, *it] for title, it in table.items()))
