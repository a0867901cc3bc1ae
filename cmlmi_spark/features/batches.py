"""Splits the files to read into batches, and turns a batch into a shard of features."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cmlmi_spark.collection.listing import LISTING, read_image
from cmlmi_spark.features.extraction import PICTURES_AT_ONCE, decode, extract_features
from cmlmi_spark.features.extractor import Picture
from cmlmi_spark.features.registry import shard_size
from cmlmi_spark.images.capture_date import capture_date
from cmlmi_spark.images.decoding import TooLargeForMemory, UnreadableImage
from cmlmi_spark.images.files import with_retries
from cmlmi_spark.runners.runner import Runner, Work
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import CATALOGUE
from cmlmi_spark.workspace.feature_locations import Directory
from cmlmi_spark.workspace.feature_store import Features, FeatureStore, content_digest
from cmlmi_spark.workspace.receipts import Receipts
from cmlmi_spark.workspace.sql import Database

# `shard` is a number for the shard that has some of the file's features, or else -1.
DUE = LISTING.append(pa.field("shard", pa.int64()))
# `extracted` marks the file from which a batch made a content's features.
READ = CATALOGUE.append(pa.field("extracted", pa.bool_()))
ROUND_FILES = 1_000_000
"""How many the driver holds and hands out at a time."""
SMALLEST_BATCH = 8
OPENING_BATCHES = (SMALLEST_BATCH, 32)
GOLDEN_RATIO_64 = np.uint64(0x9E3779B97F4A7C15)


class Extracted(NamedTuple):
    rows: str
    """A relation, as READ."""
    counts: dict[str, int]


def extract_files(
    db: Database,
    runner: Runner,
    root: Folder,
    store: FeatureStore,
    settings: FeatureSettings,
    stored: Directory,
    receipts: Receipts,
    files: str,
) -> Extracted:
    """`files` is a relation, as DUE."""
    counts = Counter(files_read=(n_files := db.count(files)), bytes_read=0, extracted=0)
    if not n_files:
        return Extracted(db.spool(READ, []), counts)
    runner.expect(Work.READ, n_files)
    extract = partial(extract_batch, root, store, settings, stored, receipts)

    def rounds() -> Iterator[pa.Table]:
        # Copies meet in one round, and so do the files of one shard.
        ordered = f"FROM {files} ORDER BY hash(if(shard < 0, size, shard)), image"
        for number, due in enumerate(db.batches(ordered, ROUND_FILES), 1):
            title = f"Extracting {len(due):,} file{'s' * (len(due) != 1)}"
            title += f" (round {number} of {-(-n_files // ROUND_FILES)})" * (n_files > ROUND_FILES)
            listed, shards = due.select(LISTING.names), due["shard"].to_numpy()
            batches = plan_batches(listed, shard_size(settings), runner.n_cores, shards)
            for rows, n_bytes in runner.map(title, extract, batches, list(map(len, batches))):
                counts["bytes_read"] += n_bytes
                yield rows

    rows = db.spool(READ, rounds())
    # Copies in different batches are extracted more than once.
    counts["extracted"] = db.value(f"SELECT count(DISTINCT content) FROM {rows} WHERE extracted")
    return Extracted(rows, counts)


def plan_batches(
    files: pa.Table, largest: int, n_cores: int, shards: np.ndarray | None = None
) -> list[pa.Table]:
    """Batches that shrink towards the end, so that all cores finish together.

    Each core's first two are small too, so that the pace is known within seconds.

    Files are ordered by a hash of their size. That mixes large and small ones, and puts copies of
    one picture side by side, where one task extracts them once. Files that have some of their
    features stay with the others of their shard, whose number `shards` gives, or else -1.
    """
    keys = files["size"].to_numpy().astype(np.uint64) * GOLDEN_RATIO_64
    if shards is not None:
        keys = np.where(shards < 0, keys, shards.astype(np.uint64))
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    files = files.combine_chunks()
    batches: list[pa.Table] = []
    start = 0
    while start < len(order):
        size = min(largest, max(SMALLEST_BATCH, (len(order) - start) // (2 * n_cores)))
        if (turn := len(batches) // n_cores) < len(OPENING_BATCHES):
            size = min(size, OPENING_BATCHES[turn])
        end = start + size
        if end < len(order) and (first_of_size := np.searchsorted(keys, keys[end])) > start:
            end = int(first_of_size)
        batches.append(files.take(order[start:end]))
        start = end
    return batches


def extract_batch(
    root: Folder,
    store: FeatureStore,
    settings: FeatureSettings,
    stored: Directory,
    receipts: Receipts,
    files: pa.Table,
) -> tuple[pa.Table, int]:
    """Stores the features that are not yet `stored`. Gives READ rows, and the bytes read."""
    rows, extracted, sizes = files.to_pylist(), set[str](), list[int]()

    def unseen_images() -> Iterator[tuple[tuple[str, ...], str, Picture]]:
        for row in rows:
            if (data := _read(root, row)) is None:
                continue
            sizes.append(len(data))
            content = content_digest(data)
            if content not in extracted and (lacking := stored.lacking(content)):
                try:
                    image = decode(data, settings, row["image"])
                except UnreadableImage as error:
                    row["skipped"] = str(error)
                    if isinstance(error, TooLargeForMemory):
                        row["modified_ns"] = None  # The next run tries again.
                    continue
                extracted.add(content)
                row["extracted"] = True
                yield lacking, content, image
            row.update(content=content, taken=capture_date(data))

    waiting = unseen_images()
    parts: dict[tuple[str, ...], list[tuple[tuple[str, ...], Features]]] = defaultdict(list)
    while some := list(islice(waiting, PICTURES_AT_ONCE)):
        for lacking in {it[0] for it in some}:
            _, contents, images = zip(*(it for it in some if it[0] == lacking), strict=True)
            parts[lacking].append((contents, extract_features(images, settings, lacking)))
    for shard in parts.values():
        features = {view: np.concatenate([it[view] for _, it in shard]) for view in shard[0][1]}
        store.write([content for contents, _ in shard for content in contents], features)
    table = pa.Table.from_pylist(rows, READ)
    if any("content" in row for row in rows):
        receipts.write(table.select(CATALOGUE.names))
    return table, sum(sizes)


def _read(root: Folder, row: dict[str, Any]) -> bytes | None:
    try:
        return with_retries(read_image, root, row["image"])
    except UnreadableImage as error:
        # Mending a permission or a link changes no time, so only trying again can find out.
        row.update(skipped=str(error), modified_ns=None)
        return None
