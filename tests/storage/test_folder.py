"""What a folder promises wherever it is."""

import errno
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.storage import Folder


def no_hard_links(source, target):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.fixture(params=["disk", "disk without hard links", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    if request.param == "disk without hard links":
        monkeypatch.setattr(os, "link", no_hard_links)
    root = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path
    return Folder.at(f"{root}/a folder #1/")


def names(folder, subfolder=""):
    return sorted(entry.base_name for entry in folder.entries(subfolder))


def test_what_is_written_is_listed_and_read(folder):
    name = "été 100%41?+.json"
    folder.write_json(f"deep/{name}", {"word": "été"})
    travelled = pickle.loads(pickle.dumps(folder.child("deep")))
    assert travelled.read_json(name) == {"word": "été"}
    assert (names(folder), names(folder, "deep")) == (["deep"], [name])


def test_parquet_is_written_and_read(folder):
    table = pa.table({"image": ["a.jpg", "b.jpg"]})
    with folder.writing("table.parquet") as file:
        pq.write_table(table, file)
    assert pq.read_table(folder.path("table.parquet"), filesystem=folder.filesystem) == table


def test_an_array_can_be_memory_mapped(folder):
    with folder.writing("block.npy") as file:
        np.save(file, np.arange(1000))
    assert np.load(folder.local_path("block.npy"), mmap_mode="r")[-1] == 999


def test_what_is_missing_is_said_to_be(folder):
    assert not folder.exists("nothing")
    assert folder.entries("nothing") == []
    with pytest.raises(FileNotFoundError):
        folder.read_bytes("nothing")
    with pytest.raises(FileNotFoundError):
        folder.local_path("nothing").read_bytes()


def test_a_failed_write_leaves_the_old_file(folder):
    def fail_halfway():
        with folder.writing("file") as file:
            file.write(b"half")
            raise RuntimeError

    folder.write_json("file", "old")
    with pytest.raises(RuntimeError):
        fail_halfway()
    assert (names(folder), folder.read_json("file")) == (["file"], "old")


def test_of_racing_writers_one_commits(folder):
    def commits(writer):
        try:
            folder.write_json("1.json", writer, only_if_absent=True)
        except FileExistsError:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(commits, range(6)))
    assert sum(won) == 1
    assert (names(folder), folder.read_json("1.json")) == (["1.json"], won.index(True))


def test_delete_takes_a_file_or_a_subfolder_and_nothing_else(folder):
    for name in ("a/b/c", "ab", "d"):
        folder.write_json(name, 0)
    for name in ("a", "d", "never there"):
        folder.delete(name)
    assert names(folder) == ["ab"]


def test_spellings_of_one_place_are_equal(tmp_path):
    assert Folder.at("s3a://bucket/photos/") == Folder.at("s3://bucket/photos")
    assert Folder.at((tmp_path / "a b").as_uri()) == Folder.at(tmp_path / "a b")


@pytest.mark.parametrize("location", ["s3://", "s3:///photos", "s3://a//b", "nonsense://a"])
def test_a_wrong_uri_is_wrong_input(location):
    with pytest.raises(InputError, match="s3://"):
        Folder.at(location).exists()


def test_a_file_in_the_way_is_not_taken_for_a_rival_commit(tmp_path):
    (tmp_path / "versions").touch()
    with pytest.raises(InputError, match="a file is where a folder should be"):
        Folder.at(tmp_path).write_json("versions/1.json", 0, only_if_absent=True)


def test_a_full_disk_is_named(tmp_path):
    with pytest.raises(CmlmiError, match="is full"), Folder.at(tmp_path).writing("file"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())
