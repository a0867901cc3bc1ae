"""The stores of features: scattered reads, rounding, and what other settings can reuse."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.merging import merge_small_shards
from cmlmi_spark.features.patch_clusters import SHAPES
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.migrate.storing import migrate
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.garbage import collect_garbage
from cmlmi_spark.workspace import feature_directory, feature_files, feature_locations
from cmlmi_spark.workspace.extractor_store import key_of
from cmlmi_spark.workspace.feature_files import N_STEPS, Precision
from cmlmi_spark.workspace.feature_store import View, content_digest
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Version, Workspace

WHOLE, REGIONS, LAB = View("dinov2", 1), View("dinov2", 4), View("lab", 1)
CONTENTS = np.array([content_digest(bytes([number])) for number in range(60)])
SIZES = {WHOLE: (1, 40), REGIONS: (4, 33), SHAPES: (1, 6), LAB: (1, 20)}
VALUES = {
    view: np.random.default_rng(size).standard_normal((len(CONTENTS), *size), np.float32)
    for view, size in SIZES.items()
}


def store_in(path, extractors=("dinov2", "lab"), **others):
    settings = FeatureSettings(extractors=extractors, **{"levels": 1, "regions": 4, **others})
    return feature_store(Folder.at(path), settings)


def fill(store, size, views=SIZES):
    for start in range(0, len(CONTENTS), size):
        rows = slice(start, start + size)
        store.write(CONTENTS[rows].tolist(), {view: VALUES[view][rows] for view in views})
    return store


def assert_fetches(store, rows=(59, 3, 4, 31, 3, 0)):
    precisions = {view: it for own in store.stores for view, it in own.views.items()}
    found = store.fetch(CONTENTS[list(rows)].tolist(), precisions)
    for view, precision in precisions.items():
        assert found[view].dtype == np.float32
        assert_array_equal(found[view], precision.rounded(VALUES[view][list(rows)]))


@pytest.fixture
def opened(monkeypatch):
    names, open_file = [], Folder.open
    monkeypatch.setattr(Folder, "open", lambda it, name: names.append(name) or open_file(it, name))
    return names


@pytest.mark.parametrize("compact", [False, True])
def test_scattered_images_come_in_the_order_asked_for(tmp_path, monkeypatch, compact):
    monkeypatch.setattr(feature_files, "ROW_GROUP_BYTES", 2000)
    store = fill(store_in(tmp_path, compact=compact), 25)
    assert max(pq.read_metadata(it).num_row_groups for it in tmp_path.glob("*/*/level=4/*")) > 3
    assert_fetches(store)
    assert store.holds([CONTENTS[7], "0" * 32]).tolist() == [True, False]
    with pytest.raises(InputError, match="1 of the images"):
        store.fetch([CONTENTS[7], "0" * 32], [LAB])


def test_an_image_is_held_once_every_extractor_has_it_in_any_shard(tmp_path):
    store = fill(store_in(tmp_path), 25, [LAB])
    assert len(store.contents()) == 0
    assert not store.holds(CONTENTS).any()
    assert store_in(tmp_path, ["lab"]).holds(CONTENTS).all()
    assert_fetches(fill(store, 7, [WHOLE, REGIONS, SHAPES]))
    assert sorted(store.contents()["content"].to_pylist()) == sorted(CONTENTS)


def test_steps_are_small_beside_each_regions_own_values():
    values = VALUES[REGIONS] * np.float32([0, 0.1, 1, 500])[:, None]
    rounded = Precision.STEPS.rounded(values)
    step = np.abs(values[..., :-1]).max(axis=2, keepdims=True) / N_STEPS
    assert (np.abs(rounded - values)[..., :-1] <= 0.501 * step).all()
    assert_array_equal(rounded[..., -1], values[..., -1].astype(np.float16))
    assert_array_equal(Precision.STEPS.rounded(rounded), rounded)


def test_the_directory_keeps_few_the_lists_that_are_opened(tmp_path, monkeypatch, opened):
    monkeypatch.setattr(feature_locations, "MOST_LOOSE", 1)
    monkeypatch.setattr(feature_directory, "ENTRIES_PER_ROW_GROUP", 3)
    store = store_in(tmp_path, ["lab"])
    for size in (30, 20, 15, 12):
        with Database() as db:
            fill(store, size, [LAB]).stock().entered(db)
    opened.clear()
    assert len(store.contents()) == len(CONTENTS)
    assert [name.partition("/")[0] for name in set(opened)] == ["_directory"] * 2
    expected = store.contents().to_pylist()
    assert [store.contents(pa.array([it["content"]])).to_pylist()[0] for it in expected] == expected
    entries = max(tmp_path.glob("features/_directory/*"))
    entries.write_bytes(bytes(entries.stat().st_size))
    assert_fetches(store_in(tmp_path, ["lab"]))
    for file in tmp_path.glob("features/_directory/*"):
        file.write_bytes(b"")
    assert_fetches(store)


@pytest.mark.parametrize("compact", [False, True])
def test_merged_shards_hold_the_same_values_and_readers_outlast_the_small_ones(tmp_path, compact):
    store, reader = (store_in(tmp_path, compact=compact) for _ in range(2))
    fill(fill(store, 4, [LAB]), 3, [WHOLE, REGIONS, SHAPES])
    assert_fetches(reader)
    small = set(tmp_path.glob("features/**/*.parquet"))
    merge_small_shards(Runner(), store, store.stock(), largest=32, n_extracted=60)
    for file in small:
        file.unlink()
    assert len(store.stock().shards) == 4
    assert_fetches(reader, range(len(CONTENTS)))


def test_a_fetch_imports_no_pandas(tmp_path):
    fill(store_in(tmp_path, ["lab"]), 25, [LAB])
    script = f"""
import sys
from cmlmi_spark.features.registry import Folder, FeatureSettings, View, feature_store
store = feature_store(Folder({str(tmp_path)!r}), FeatureSettings(extractors=["lab"]))
store.fetch({CONTENTS[::9].tolist()}, [View("lab", 1)])
sys.exit("pandas" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def combine(store):
    """Moves a store's features to where format 1 kept them."""
    stored, views = store.contents(), [view for it in store.stores for view in it.views]
    contents = stored["content"].to_pylist()
    features = store.fetch(contents, views)
    store.folder.delete("")
    identity = {name: it for own in store.stores for name, it in own.identity.items()}
    combined = store.folder.child(key_of(identity))
    tables = {"_shards": pa.table({"content": contents, "shard": ["ab"] * len(contents)})}
    for level in {view.level for view in views}:
        here = {view.extractor: it for view, it in features.items() if view.level == level}
        columns = {name: list(np.concatenate(values)) for name, values in here.items()}
        n_regions = next(iter(here.values())).shape[1]
        tables[f"level={level}"] = pa.table({"content": np.repeat(contents, n_regions), **columns})
    for place, table in tables.items():
        with combined.writing(f"{place}/ab.parquet") as file:
            pq.write_table(table, file)


def test_a_combined_store_serves_each_extractor_whose_values_it_holds(tmp_path):
    combine(fill(store_in(tmp_path), 25))
    workspace, version = Workspace.at(tmp_path), Version()
    history = {}, {"compact": True}, {"extractors": ["dinov2"], "regions": 0}
    for others in (*history, {"dinov2_patches": 64}):
        features = {"extractors": ["dinov2", "lab"], "levels": 1, "regions": 4} | others
        version = workspace.publish(version, "extract", {}, extraction={"features": features})
    migrate(workspace)
    for others in history:
        assert_fetches(store_in(tmp_path, **others))
    other = store_in(tmp_path, dinov2_patches=64)
    assert not other.holds(CONTENTS).any()
    assert_fetches(fill(other, 9, [WHOLE, REGIONS, SHAPES]))


@pytest.mark.parametrize("is_combined", [False, True])
def test_another_extractor_is_computed_alone_and_collected_alone(library, is_combined):
    def extract(*extractors):
        features = {"extractors": extractors, "levels": 1}
        library.settings = load_settings(overrides={"features": features})
        extracted = library.extract().summary["extracted"]
        return extracted, feature_store(library.workspace.folder, library.settings.features)

    def files():
        paths = library.location.glob("features/*/level=*/*")
        return {str(it.relative_to(library.location)): it.stat().st_mtime_ns for it in paths}

    library.fill(5)
    _, store = extract("colour", "lab")
    contents, colour = store.contents()["content"].to_pylist(), View("colour", 1)
    expected = store.fetch(contents, [colour])[colour]
    if is_combined:
        combine(store)
        migrate(library.workspace)
    before = files()
    assert extract("colour")[0] == 0
    assert extract("colour", "patterns")[0] == 5
    assert before.items() <= files().items()
    assert {it.partition("-")[0] for it in files().keys() - before} == {"features/patterns"}

    collect_garbage(library.workspace, keep=1, grace_seconds=0, dry_run=False)
    assert not any("lab-" in name for name in files())
    extracted, store = extract("colour", "patterns")
    assert extracted == 0
    assert_array_equal(store.fetch(contents, [colour])[colour], expected)
    assert extract("colour", "lab")[0] == 5
    assert all("-" in name for name in files())


@pytest.mark.parametrize("compact", [False, True])
def test_spark_reads_a_store_as_one_table(tmp_path, spark, compact):
    store = fill(store_in(tmp_path, ["dinov2"], compact=compact), 25, [WHOLE, REGIONS, SHAPES])
    table = spark.read.parquet(store.folder.path(store.stores[0].name))
    [row] = table.where(f"level = 4 and region = 2 and content = '{CONTENTS[30]}'").collect()
    precision = store.stores[0].views[REGIONS]
    found = precision.decoded(np.frombuffer(row.dinov2, np.int8)) if compact else row.dinov2
    assert_array_equal(found, precision.rounded(VALUES[REGIONS][30, 2]))
    assert row.shapes is None
