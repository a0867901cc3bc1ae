"""What large inputs cost: a label file of a million rows, and a 24-megapixel JPEG.

Run as `python -m benchmarks.inputs`. Times are CPU times, so a busy machine changes them little.
The exit status is 1 when a target is missed.
"""

import csv
import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from PIL import Image
from threadpoolctl import threadpool_limits

from cmlmi_spark.labels.matching import match_files
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.settings import load_settings
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.sql import Database

N_ROWS = 1_000_000
N_WORDS = 5_000
MAX_SECONDS = 20
MAX_GIGABYTES = 2
PHOTO_SIZE = (6000, 4000)
THUMBNAIL_SIZE = (192, 128)
MAX_RATIO = 2


def image_name(number: int) -> str:
    return f"shoot {number // 500}/été_{number}.jpg"


def rows() -> Iterator[tuple[str, list[str], str]]:
    random = np.random.default_rng(0)
    for number, words in enumerate(random.zipf(1.3, (N_ROWS, 5)) % N_WORDS):
        tags = [f"word {word}" for word in words[: 3 + number % 3].tolist()]
        yield image_name(number), tags, "train" if number % 10 else "test"


def write_label_files(folder: Path) -> list[Path]:
    """A clean CSV; one whose every name and tag needs mending; JSON Lines; Parquet."""
    paths = [folder / name for name in ("clean.csv", "untidy.csv", "rows.jsonl", "rows.parquet")]
    with (
        paths[0].open("w", encoding="utf-8", newline="") as clean,
        paths[1].open("w", encoding="utf-8-sig", newline="") as untidy,
        paths[2].open("w", encoding="utf-8") as lines,
    ):
        write_clean, write_untidy = csv.writer(clean).writerow, csv.writer(untidy).writerow
        write_clean(["image", "tags", "split"])
        write_untidy(["File Name", "Keywords", "Split"])
        for image, tags, split in rows():
            write_clean([image, ";".join(tags), split])
            on_windows = "C:\\photos\\" + image.removesuffix(".jpg").replace("/", "\\")
            write_untidy([on_windows, ", ".join(tags).capitalize(), split])
            print(json.dumps({"image": image, "tags": tags, "split": split}), file=lines)
    pq.write_table(pyarrow.json.read_json(paths[2]), paths[3])
    return paths


def measure_labels(path: Path) -> tuple[float, float, float]:
    """Seconds to read, seconds to match, and the process's peak gigabytes."""
    images = pa.array(map(image_name, range(N_ROWS)), pa.string())
    start = time.process_time()
    labels = read_labels(str(path), LabelSettings())
    read = time.process_time()
    with Database() as db:
        files = db.arrow(pa.table({"image": images}))
        matched = match_files(db, labels, files, Folder.at(path.with_name("photos")))[0]
    end = time.process_time()
    assert len(matched) == N_ROWS
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return read - start, end - read, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def write_photo(folder: Path) -> None:
    """Shapes under grain, so that the file is as large as a camera's."""
    random = np.random.default_rng(0)
    shapes = Image.fromarray(random.integers(0, 256, (40, 60, 3), np.uint8))
    grain = Image.effect_noise(PHOTO_SIZE, 40).convert("RGB")
    photo = Image.blend(shapes.resize(PHOTO_SIZE, Image.Resampling.BICUBIC), grain, 0.15)
    photo.save(folder / "photo.jpg", quality=92)
    photo.resize(THUMBNAIL_SIZE).save(folder / "thumbnail.jpg", quality=92)


def least_seconds(job: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def measure_photo(folder: Path) -> tuple[float, float, float]:
    """Seconds for the photo's features, its bare decode at 1/8, and a thumbnail's features."""
    from cmlmi_spark.features.extraction import decode, extract_features

    write_photo(folder)
    settings = load_settings(None, {"preset": "classic"}).features

    def bare_decode() -> None:
        with Image.open(folder / "photo.jpg") as photo:
            photo.draft("RGB", THUMBNAIL_SIZE)
            photo.load()

    def extract(name: str) -> None:
        extract_features([decode((folder / name).read_bytes(), settings)], settings)

    extract("thumbnail.jpg")  # Loads the libraries whose threads are limited next.
    with threadpool_limits(1):  # As in a Spark task; idle threads would spin and count as CPU.
        return (
            least_seconds(lambda: extract("photo.jpg")),
            least_seconds(bare_decode),
            least_seconds(lambda: extract("thumbnail.jpg")),
        )


def main() -> int:
    met = []
    # A process for each measurement, so that the peak memory is that measurement's own.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        folder = Path(scratch)
        print(f"{N_ROWS:,} label rows; targets {MAX_SECONDS} s and {MAX_GIGABYTES} GB")
        for path in pool.submit(write_label_files, folder).result():
            read, match, gigabytes = pool.submit(measure_labels, path).result()
            print(f"  {path.name:12} read {read:4.1f} s, match {match:4.1f} s, {gigabytes:.2f} GB")
            met.append(read < MAX_SECONDS and gigabytes < MAX_GIGABYTES)
        photo, decode, thumbnail = pool.submit(measure_photo, folder).result()
        megabytes = (folder / "photo.jpg").stat().st_size / 1e6
    ratio = photo / (decode + thumbnail)
    print(f"A 24-megapixel JPEG of {megabytes:.1f} MB; target {MAX_RATIO} times")
    print(
        f"  features {1000 * photo:.0f} ms = {ratio:.2f} times "
        f"(decode at 1/8 {1000 * decode:.0f} ms + thumbnail's features {1000 * thumbnail:.0f} ms)"
    )
    return 0 if all(met) and ratio <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
