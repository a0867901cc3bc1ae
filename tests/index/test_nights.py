"""What a night reads, writes, requests and starts."""

import json
import os

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cmlmi_spark.collection import listing
from cmlmi_spark.collection.exclusion import Exclusions
from cmlmi_spark.features import cataloguing
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.jobs.extraction import extract
from cmlmi_spark.jobs.reindex import reindex
from cmlmi_spark.migrate import untagged_files
from cmlmi_spark.settings.sections import IndexSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.upkeep.garbage import collect_garbage
from cmlmi_spark.upkeep.verification import inspect
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.verdicts.training_data import basis_images
from cmlmi_spark.workspace import feature_locations
from cmlmi_spark.workspace.catalogue import CATALOGUE, Catalogue, read_catalogue, write_catalogue
from cmlmi_spark.workspace.feature_store import content_digest
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.versions import Workspace
from tests.index.library import Library, picture
from tests.storage.s3_server import unavailable


@pytest.fixture
def in_parts(tmp_path, no_jvm, monkeypatch):
    monkeypatch.setattr("cmlmi_spark.workspace.layers.BASE_FILE_ROWS", 16)
    labels = [{"image": f"{number:02d}.png", "tags": ["sky"]} for number in range(0, 60, 3)]
    return Library(tmp_path, no_jvm, segment_size=30).fill(60).run(labels=labels)


def test_a_night_writes_only_the_rows_that_changed(in_parts):
    library, before = in_parts, in_parts.stored_files()
    library.put("03.png", 70)
    library.delete("06.png")
    library.reindex([{"image": "10.png", "tags": ["snow"]}])

    def rows(place, ending):
        names = (it for it in library.stored_files() - before if it.startswith(place))
        tables = (pq.read_table(library.location / it) for it in names if it.endswith(ending))
        return [row for table in tables for row in table.to_pylist()]

    assert sorted(it["image"] for it in rows("catalogues", ".parquet")) == ["03.png", "06.png"]
    assert sorted(it["image"] for it in rows("index/tables", "files.parquet")) == [
        "03.png",
        "10.png",
    ]
    assert [len(rows("index/tables", f"{it}.parquet")) for it in ("removed", "verdicts")] == [3, 2]
    sky, snow = (set(library.index.names(library.index.judged(it).given)) for it in ("sky", "snow"))
    assert (sky, snow) == ({it for it in library.names() if int(it[:2]) % 3 == 0}, {"10.png"})


def test_a_damaged_part_of_the_catalogue_costs_only_its_own_files(in_parts, cmlmi, monkeypatch):
    library, folder = in_parts, in_parts.workspace.folder
    catalogue = Catalogue.open(folder, library.workspace.current().catalogue)
    expected, layer, asked = read_catalogue(folder, catalogue.name), catalogue.base[1], []
    (library.location / layer.name).write_bytes(b"")
    extract_files = cataloguing.extract_files

    def counted(*arguments):
        asked.append(arguments[0].count(arguments[-1]))
        return extract_files(*arguments)

    monkeypatch.setattr(cataloguing, "extract_files", counted)
    monkeypatch.setattr("cmlmi_spark.runners.on_demand.OnDemand.expect", lambda *_: None)
    assert cmlmi("verify", "--repair", "-w", library.location).status == 0
    assert (len(catalogue.base), asked) == (4, [layer.rows])
    assert read_catalogue(folder, library.workspace.current().catalogue) == expected


def test_spark_starts_only_for_images_to_read_or_score(library, cmlmi, monkeypatch):
    library.put("layers.psd", b"no picture that can be read")
    (library.images / "link.png").symlink_to("nothing")
    library.settings = library.settings.model_copy(update={"index": IndexSettings()})
    library.fill(6).run()
    monkeypatch.setattr("cmlmi_spark.spark.session.spark_session", None)

    def night():
        outcome = cmlmi("reindex", "-w", library.location, "--json")
        assert outcome.status == 0, outcome.err
        return [json.loads(outcome.out)[it] for it in ("unchanged", "removed", "skipped")]

    assert night() == [6, 0, 2]
    library.delete("00.png")
    assert night() == [5, 1, 2]


def test_features_that_vanish_are_extracted_again_from_the_directory(tmp_path, no_jvm, monkeypatch):
    monkeypatch.setattr(feature_locations, "MOST_LOOSE", 0)
    monkeypatch.setattr("cmlmi_spark.workspace.feature_directory.ENTRIES_PER_ROW_GROUP", 2)
    library = Library(tmp_path, no_jvm).fill(20).run()
    lost = max(library.location.glob("features/*/level=1/*"))
    n_lost = pq.read_metadata(lost).num_rows
    lost.unlink()
    library.put("copy.png", 3)
    assert [library.reindex().summary["extracted"] for _ in range(2)] == [n_lost, 0]


def test_nights_do_not_add_files_of_features_for_ever(library):
    library.fill(2).run()
    first, n_files = library.workspace.latest_number(), []
    for night in range(2, 11):
        library.fill(1, night).reindex()
        collect_garbage(library.workspace, keep=100, grace_seconds=0, dry_run=False)
        n_files.append(len(list(library.location.glob("features/*/level=1/*"))))
    assert n_files == [2, 3, 4, 5, 6, 7, 8, 2, 3]
    assert library.reindex().summary["extracted"] == 0
    for version in map(library.workspace.version, (first, library.workspace.latest_number())):
        assert not inspect(library.workspace.folder, version, thorough=True).damage


def test_a_basis_takes_the_same_sample_in_any_number_of_parts(library, monkeypatch):
    monkeypatch.setattr("cmlmi_spark.models.heads.new_basis.SAMPLE", 5)
    library.put("copy.png", 1)
    library.fill(12).extract()
    version = library.train(labels=[{"image": "00.png", "tags": ["sky"], "split": "test"}])
    verdicts = Verdicts(library.workspace, version)
    expected = sorted(content_digest(picture(number)) for number in range(1, 12))[:5], 11
    assert basis_images(verdicts, library.settings.features) == expected


class Bucket:
    def __init__(self, library, s3, uri):
        self.library, self.s3, self.uri = library, s3, uri
        self.client = boto3.Session().client("s3", endpoint_url=s3.endpoint)

    def put(self, key, data):
        self.client.put_object(Bucket=self.uri[5:], Key=f"photos/{key}", Body=data)

    def index(self):
        library = self.library
        for number in range(3):
            self.put(f"{number}.png", picture(number))
        extract(library.spark, library.workspace, f"{self.uri}/photos", library.settings)
        library.train()
        library.reindex()
        return self


def test_an_idle_nights_requests_do_not_grow_with_the_shards(library, s3, bucket):
    library.workspace = Workspace.at(f"{bucket}/ws")
    Bucket(library, s3, bucket).index()

    def requests():
        s3.requests.clear()
        assert library.reindex().summary["unchanged"] == 3
        return [it for it in s3.requests if "running" not in it[1]]  # A heartbeat may add one.

    few = requests()
    store = feature_store(library.workspace.folder, library.settings.features)
    features = {view: it[:1] for view, it in library.fill(1).features_of(["00.png"]).items()}
    for number in range(5):
        store.write([f"{number:032x}"], features)
    s3.fail(unavailable, path="features%2F_shards")
    s3.fail(unavailable, path="features/_shards")
    assert len(requests()) == len(few)
    assert [fault.times for fault in s3.faults] == [
        1,
        1,
    ]  # So no page of a listing is added either.


@pytest.mark.parametrize("has_tags", [True, False], ids=["today's", "an earlier release's"])
def test_a_file_that_changes_but_keeps_its_size_and_time_is_read(library, monkeypatch, has_tags):
    library.put("edited.png", picture(7).ljust(2000))
    before, workspace = library.fill(3).run().indexed()["edited.png"], library.workspace
    if not has_tags:
        rows = read_catalogue(workspace.folder, workspace.current().catalogue).drop_columns("etag")
        name = write_catalogue(workspace.folder, rows)
        workspace.publish(workspace.current(), "extract", {}, catalogue=name)
        last_write = (library.images / "02.png").stat().st_ctime_ns
        monkeypatch.setattr(untagged_files, "written_ns", lambda _: last_write + 1)
    facts = (file := library.images / "edited.png").stat()
    file.write_bytes(picture(8).ljust(2000))
    os.utime(file, ns=(facts.st_atime_ns, facts.st_mtime_ns))

    assert [library.reindex().summary["files_read"] for _ in range(2)] == [1, 0]
    assert library.indexed()["edited.png"].content != before.content


def test_an_objects_etag_decides_whether_it_is_read(library, s3, bucket):
    photos, workspace = Bucket(library, s3, bucket).index(), library.workspace

    def night(**columns):
        """With other values in the catalogue."""
        rows = read_catalogue(workspace.folder, workspace.current().catalogue).to_pylist()
        table = pa.Table.from_pylist([row | columns for row in rows], CATALOGUE)
        name = write_catalogue(workspace.folder, table)
        workspace.publish(workspace.current(), "extract", {}, catalogue=name)
        return reindex(library.spark, workspace, library.settings).summary["files_read"]

    assert night(etag=None) == 0  # As the first release left it.
    assert read_catalogue(workspace.folder, workspace.current().catalogue)["etag"].null_count == 0
    assert night(modified_ns=1) == 0
    assert night(etag="other") == 3
    photos.put("0.png", picture(0))
    assert library.reindex().summary["files_read"] == 0


def test_a_bucket_is_listed_alike_by_folder_and_in_one_go(library, s3, bucket, monkeypatch):
    keys = ["a.png", "a.xmp", "._a.png", "b/c/d.JPG", "b/@eaDir/d.jpg", "b//e.png", "old/x/f.png"]
    for key in keys:
        Bucket(library, s3, bucket).put(key, b"x")
    root, rules = (
        Folder.at(f"{bucket}/photos"),
        Exclusions.remembered({"rules": [["exclude", "old"]]}),
    )
    db = Database()
    in_one_go = listing.list_tree(db, root, rules)
    monkeypatch.setattr(listing, "KEYS_A_PAGE", 1)
    by_folder = listing.list_tree(db, root, rules)
    assert in_one_go.table(db)["image"].to_pylist() == ["a.png", "b//e.png", "b/c/d.JPG"]
    assert (in_one_go.table(db), in_one_go.facts) == (by_folder.table(db), by_folder.facts)
