import csv
import errno
import io
import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cmlmi_spark.export import table_formats
from cmlmi_spark.export.destinations import Parts
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.recording import Answer, record
from cmlmi_spark.workspace.arrays import Arrays
from tests.export.shelf import AWKWARD_NAMES, AWKWARD_WORDS, BOX, Shelf, awkward, picture, zoo


def records(cmlmi, shelf, *options):
    outcome = cmlmi("export", "-w", shelf.location, "--format", "jsonl", *options)
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


def by_image(rows):
    return {row["image"]: row for row in rows}


def test_a_record_keeps_predictions_apart_from_peoples_verdicts(shelf, cmlmi):
    exported = by_image(records(cmlmi, shelf, "--min-probability", 0.5))
    assert exported.keys() == shelf.entries.keys()
    assert exported["zoo/tiger.jpg"] == {
        "image": "zoo/tiger.jpg",
        "id": "T1",
        "action": "upsert",
        "tags": [
            {
                "word": "tiger",
                "probability": 0.875,
                "box": list(BOX),
                "boxes": [{"box": list(BOX), "score": 0.875}],
                "uri": None,
            },
            {
                "word": "tall grass",
                "probability": 0.75,
                "box": list(BOX),
                "boxes": [{"box": list(BOX), "score": 0.75}],
                "uri": None,
            },
        ],
        "people_tags": ["tiger"],
        "rejected": [],
        "people_uris": [None],
        "model": shelf.workspace.current().model,
    }
    assert (exported["zoo/cat.jpg"]["tags"], exported["zoo/cat.jpg"]["rejected"]) == ([], ["tiger"])


def test_parquet_holds_the_same_as_json_lines(shelf, cmlmi, tmp_path, monkeypatch):
    monkeypatch.setattr(table_formats, "ROW_GROUP_BYTES", 200)
    assert cmlmi("export", tmp_path / "new/tags.PARQUET", "-w", shelf.location).status == 0
    file = pq.ParquetFile(tmp_path / "new/tags.PARQUET")
    assert file.read().to_pylist() == records(cmlmi, shelf)
    assert file.num_row_groups > 1


def test_csv_has_a_row_for_each_tag_and_for_an_image_without_any(shelf, cmlmi):
    lines = cmlmi("export", "-w", shelf.location, "--min-probability", 0.8).out.splitlines()
    assert lines[0] == "image,id,action,word,source,probability,box,boxes,uri,model"
    assert sorted(it.removesuffix(f",,{shelf.workspace.current().model}") for it in lines[1:]) == [
        "lake.jpg,,upsert,water,model,0.9375,0.5 0 1 0.5,0.5 0 1 0.5",
        "zoo/cat.jpg,,upsert,pet,person,,,",
        "zoo/swim.jpg,,upsert,,,,,",
        "zoo/tiger.jpg,T1,upsert,tiger,model,0.875,0.5 0 1 0.5,0.5 0 1 0.5",
        "zoo/tiger.jpg,T1,upsert,tiger,person,,,",
    ]


def test_no_csv_cell_is_a_formula(tmp_path, cmlmi):
    shelf = Shelf(tmp_path, ["=1+1", "@SUM(A1)"])
    shelf.put("-2+3.jpg", {"=1+1": 0.5, "@SUM(A1)": 0.25}, id="+44", tags=["=A1"])
    shelf.put("a\r=2.jpg", {"=1+1": 0.75}).reindex()
    cmlmi("export", tmp_path / "tags.csv", "-w", shelf.location)
    with open(tmp_path / "tags.csv", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=1+1", "'@SUM(A1)", "'-2+3.jpg", "'+44", "'=A1", "a\r=2.jpg"} <= cells
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_awkward_names_and_words_come_back_unchanged(tmp_path, cmlmi):
    out = cmlmi("export", "-w", awkward(tmp_path).location, "--top", "all").out
    rows = list(csv.DictReader(io.StringIO(out)))
    assert {row["image"] for row in rows} == set(AWKWARD_NAMES)
    assert {row["word"] for row in rows} == set(AWKWARD_WORDS)


def test_changes_bring_an_earlier_export_up_to_date(shelf, cmlmi):
    mirror, since = by_image(records(cmlmi, shelf)), shelf.number
    tiger = shelf.entries["zoo/tiger.jpg"]
    shelf.delete("zoo/tiger.jpg").put("a.jpg", tiger.probabilities, id="T1").reindex()
    shelf.put("lake.jpg", {"tree": 0.5}, picture("red"))
    shelf.entries["zoo/swim.jpg"].rejected = ["sky"]
    shelf.reindex()
    changes = records(cmlmi, shelf, "--since", since)
    assert [changes[0][key] for key in ("action", "image", "id")] == [
        "delete",
        "zoo/tiger.jpg",
        "T1",
    ]
    assert sorted(it["image"] for it in changes[1:]) == ["a.jpg", "lake.jpg", "zoo/swim.jpg"]
    del mirror[changes[0]["image"]]
    assert mirror | by_image(changes[1:]) == by_image(records(cmlmi, shelf))


def test_since_a_version_without_an_index_or_with_another_model_gives_all(shelf, cmlmi):
    earlier = shelf.number
    shelf.train().reindex()
    for since in (0, 1, earlier):
        assert records(cmlmi, shelf, "--since", since) == records(cmlmi, shelf)


def test_a_bar_that_has_moved_changes_every_image(shelf, cmlmi):
    since, tables = shelf.number, shelf.workspace.current().index
    shelf.train()
    Arrays(shelf.model)["thresholds"] = np.full((100, len(shelf.words)), 0.9)
    index = tables | {"model": shelf.workspace.current().model}
    shelf.workspace.publish(shelf.workspace.current(), "train", {}, index=index)
    assert records(cmlmi, shelf, "--since", since) == []
    options = "--precision", 0.5
    assert records(cmlmi, shelf, "--since", since, *options) == records(cmlmi, shelf, *options)


@pytest.mark.parametrize("key", ["version", "cursor"])
@pytest.mark.parametrize("lost", ["version", "answer"])
def test_since_is_refused_after_a_restore(shelf, cmlmi, tmp_path, monkeypatch, key, lost):
    def export(*options):
        target = tmp_path / "out.jsonl"
        return cmlmi("export", target, "-w", shelf.location, "--overwrite", "--json", *options)

    def change(word):
        if lost == "version":
            shelf.put(f"{word}.jpg", {word: 0.5}).reindex()
        else:
            record(
                shelf.workspace, [Answer("lake.jpg", shelf.contents["lake.jpg"], word, True)], ""
            )

    shutil.copytree(shelf.location, tmp_path / "backup")
    change("sky")
    since = json.loads(export().out)[key]
    assert export("--since", since).status == 0
    shutil.rmtree(shelf.location)
    shutil.move(tmp_path / "backup", shelf.location)
    change("tree")
    if key == "cursor":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    outcome = export("--since", since)
    assert (outcome.status, "restored" in outcome.err) == (2, True)
    since = json.loads(export().out)[key]
    shelf.delete("zoo/swim.jpg").reindex()
    assert json.loads(export("--since", since).out)["deletions"] == 1


def test_a_number_that_was_not_exported_here_gets_a_warning(shelf, cmlmi):
    def warned():
        return "no record" in cmlmi("export", "-w", shelf.location, "--since", shelf.number).err

    assert [warned(), warned()] == [True, False]


def test_no_change_gives_an_empty_table_and_the_version(shelf, cmlmi, tmp_path):
    since, target = shelf.number, tmp_path / "changes.parquet"
    shelf.reindex()
    summary = json.loads(
        cmlmi("export", target, "-w", shelf.location, "--since", since, "--json").out
    )
    assert (summary["version"], summary["upserts"], summary["deletions"]) == (since + 1, 0, 0)
    assert pq.read_table(target).equals(table_formats.SCHEMA.empty_table())


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["tags.txt"], "add --format"),
        (["labels.csv"], "add --overwrite"),
        (["labels.csv/tags.csv"], "choose"),
        (["images", "--format", "csv", "--overwrite"], "name a file"),
        (["images/lake.jpg", "--format", "csv", "--overwrite"], "an image's name"),
        (["link.csv", "--overwrite"], "an image's name"),
        (["images", "--format", "csv", "--spark"], "name a new folder"),
        (["labels.csv", "--format", "xmp"], "name a folder"),
        (["--format", "parquet"], "name a TARGET"),
        (["--json"], "name a TARGET"),
        (["--spark"], "name a TARGET"),
        (["--sidecar-name", "a.xmp"], "add --format xmp"),
        (["tags.csv", "--since", "99"], "without --since"),
        (["tags.csv", "--since", "-1"], "cursor or version"),
    ],
)
def test_a_wrong_call_gets_one_line_and_changes_nothing(
    shelf, cmlmi, tmp_path, monkeypatch, arguments, remedy
):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("precious")
    (tmp_path / "link.csv").symlink_to("images/lake.jpg")
    before = files()
    outcome = cmlmi("export", "-w", shelf.location, *arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert remedy in outcome.err
    assert files() == before


def test_a_workspace_without_an_index_is_refused(tmp_path, cmlmi):
    assert "run 'cmlmi reindex'" in cmlmi("export", "-w", Shelf(tmp_path).location).err
    assert cmlmi("export", "-w", tmp_path / "none").status == 2
    assert not (tmp_path / "none").exists()


def test_a_failed_export_keeps_the_earlier_file(shelf, cmlmi, tmp_path, monkeypatch):
    def fill_the_disk(file, *_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    target = tmp_path / "out/tags.csv"
    cmlmi("export", target, "-w", shelf.location)
    earlier = target.read_text()
    monkeypatch.setattr(table_formats, "_write_csv", fill_the_disk)
    outcome = cmlmi("export", target, "-w", shelf.location, "--overwrite")
    assert outcome.status == 1
    assert "make room" in outcome.err
    assert (os.listdir(target.parent), target.read_text()) == (["tags.csv"], earlier)


def test_parts_replace_those_of_an_unfinished_export(tmp_path):
    (tmp_path / "cmlmi-00007.csv").write_text("stale")
    Parts(Folder.at(tmp_path), table_formats.Table("csv")).write([], Runner())
    assert sorted(os.listdir(tmp_path)) == ["_SUCCESS", "cmlmi-00000.csv"]


def test_the_spark_job_writes_the_same_records_and_sidecars(shelf, cmlmi, tmp_path, spark):
    shelf.delete("lake.jpg").put("new.jpg", {"sky": 0.5}).reindex()
    job = ("export", "-w", shelf.location, "--spark", "--json")
    for name, since in (("all", 0), ("changes", shelf.number - 1)):
        assert cmlmi(*job, tmp_path / name, "--format", "parquet", "--since", since).status == 0
        assert pq.read_table(tmp_path / name).to_pylist() == records(cmlmi, shelf, "--since", since)
        assert sorted(os.listdir(tmp_path / name))[::2] == ["_SUCCESS", "cmlmi-00001.parquet"]
    assert "is not empty" in cmlmi(*job, tmp_path / "all", "--format", "parquet").err
    assert json.loads(cmlmi(*job, "--format", "xmp").out)["sidecars"] == 4
    assert len(list(tmp_path.rglob("*.jpg.xmp"))) == 4


def test_tables_and_sidecars_in_s3(bucket, cmlmi):
    shelf = zoo(bucket)
    assert cmlmi("export", f"{bucket}/out/tags.parquet", "-w", shelf.location).status == 0
    data = Folder.at(bucket).read_bytes("out/tags.parquet")
    assert pq.read_table(pa.BufferReader(data)).to_pylist() == records(cmlmi, shelf)
    for n_written in (4, 0):
        outcome = cmlmi("export", "-w", shelf.location, "--format", "xmp", "--json")
        assert json.loads(outcome.out)["sidecars"] == n_written
    assert b">water<" in shelf.images.read_bytes("lake.jpg.xmp")
