"""Records in a workspace: how they change, whom they follow, and what that rescores."""

import zlib

import numpy as np
import pytest

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.text import TEXT, text_of
from cmlmi_spark.index.changes import changes_between
from cmlmi_spark.jobs.file_records import with_records
from cmlmi_spark.jobs.reindex import reindex
from cmlmi_spark.jobs.repair import repair
from cmlmi_spark.models.annotation import find_files
from cmlmi_spark.settings.sections import RecordSettings
from cmlmi_spark.upkeep.garbage import collect_garbage
from cmlmi_spark.upkeep.verification import verify
from cmlmi_spark.verdicts import edit_detection
from cmlmi_spark.verdicts.edit_detection import Likeness
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.restoring import roll_back
from tests.index.library import DiceModel, picture

CATALOGUE = "image,id,title,year\n" + "".join(
    f"{it:02d}.png,A{it},Title {it},190{it}\n" for it in range(6)
)


def give(library, text):
    (path := library.folder / "records.csv").write_text(text)
    settings = library.settings.model_copy(update={"records": RecordSettings(file=str(path))})
    return reindex(library.spark, library.workspace, settings).summary


def stored(library, *names):
    return Records.open(library.workspace.folder, library.index.manifest.records).of(names)


def ids(library):
    return {name: it.id for name, it in library.indexed().items()}


def by_text(text):
    return 0.5 + zlib.crc32(text.encode()) % 1000 / 2048


@pytest.fixture
def described(library, monkeypatch):
    """Its model reads the titles, and gives every word a probability that follows from them."""

    def probabilities(self, features):
        return np.array([[by_text(it)] * self.n_words for it in features[TEXT]], np.float32)

    monkeypatch.setattr(DiceModel, "probabilities", probabilities)
    library.fill(6).extract()
    name, folder = f"{library.train().model}/model.json", library.workspace.folder
    folder.write_json(name, folder.read_json(name) | {"training": {"text_columns": ["title"]}})
    give(library, CATALOGUE)
    return library


def assert_scored_by_titles(library):
    records = stored(library, *library.names())
    found = {name: it.predicted[0].probability for name, it in library.indexed().items()}
    texts = {it: text_of(records.get(it, {}), ["title"]) for it in library.names()}
    assert found == pytest.approx({name: by_text(it) for name, it in texts.items()})


def test_a_later_file_changes_only_its_cells_and_rescores_only_new_texts(described):
    before = described.index
    summary = give(described, "File,Title,Note\n01.png,Heron,\n02.png,Title 2,torn\n03.png,,\n")
    assert [summary[it] for it in ("records", "scored", "files_read")] == [3, 2, 0]
    assert stored(described, "00.png", "01.png", "02.png", "03.png") == {
        "00.png": {"id": "A0", "title": "Title 0", "year": "1900"},
        "01.png": {"id": "A1", "title": "Heron", "year": "1901"},
        "02.png": {"id": "A2", "title": "Title 2", "year": "1902", "Note": "torn"},
        "03.png": {"id": "A3", "year": "1903"},
    }
    assert_scored_by_titles(described)
    changed = changes_between(before, described.index).changed
    assert changed["image"].to_pylist() == ["01.png", "03.png"]

    files = described.stored_files()
    assert give(described, "image,title\n01.png,Heron\n")["records"] == 0
    assert {it.partition("/")[0] for it in described.stored_files() - files} == {"versions"}
    assert give(described, "image,id\n04.png,B4\n")["scored"] == 0
    assert ids(described)["04.png"] == "B4"


def test_copies_get_their_own_scores_and_records_wait_for_their_images(described):
    give(described, "image,id,title\nhttps://shop.example/a/copy.png?v=2,C,Copy\nlater,L,Late\n")
    described.put("copy.png", 0)
    described.put("later.png", 9)
    described.put("bare.png", 0)
    assert described.reindex().summary["scored"] == 3
    found = ids(described)
    assert [found[it] for it in ("00.png", "copy.png", "later.png", "bare.png")] == [
        *("A0", "C", "L", None)
    ]
    assert_scored_by_titles(described)


def test_records_follow_their_files_though_the_catalogue_lags(described):
    described.rename("00.png", "old/first.png")
    described.put("00.png", 20)  # The camera counts from 0 again.
    described.rename("01.png", "x.png")
    described.rename("02.png", "01.png")
    described.rename("x.png", "02.png")
    described.rename("03.png", "third.png")
    described.delete("04.png")
    described.extract()
    described.put("back.png", 4)
    assert described.reindex().summary["scored"] == 1
    expected = {"old/first.png": "A0", "00.png": None, "02.png": "A1", "01.png": "A2"}
    expected |= {"third.png": "A3", "back.png": "A4", "05.png": "A5"}
    assert ids(described) == expected

    assert give(described, CATALOGUE.replace("Title 3", "Third"))["records"] == 1
    assert ids(described) == expected
    assert stored(described, "third.png")["third.png"]["title"] == "Third"
    give(described, "image,id,title\n00.png,N,New\n")
    assert ids(described) == expected | {"00.png": "N"}
    assert_scored_by_titles(described)


def test_rollback_gc_and_verify_know_the_records(described):
    workspace = described.workspace
    give(described, "image,year\n01.png,1850\n")
    roll_back(workspace)
    collect_garbage(workspace, keep=1, grace_seconds=0, dry_run=False)
    assert stored(described, "01.png")["01.png"]["year"] == "1901"

    [file] = (described.location / "records").iterdir()
    file.write_bytes(b"")
    [lost] = repair(described.spark, workspace, verify(workspace), described.settings)
    assert "--records" in lost
    assert not verify(workspace).damage
    assert give(described, CATALOGUE)["scored"] == 0
    assert described.index.manifest.records == workspace.current().records


def test_first_records_that_match_nothing_are_refused(library):
    library.fill(2).run()
    with pytest.raises(InputError, match="No record matches an image"):
        give(library, "image,title\nelsewhere/a.png,Heron\n")


def test_a_replaced_picture_leaves_its_record_to_no_older_copy(described, monkeypatch):
    monkeypatch.setattr(
        edit_detection, "compare_photographs", lambda *_: np.array([Likeness.OTHER])
    )
    described.put("placeholder.png", 0)
    described.put("spare.png", 1)
    described.reindex()
    described.put("00.png", 20)
    described.delete("01.png")
    described.reindex()
    found = ids(described)
    assert [found[it] for it in ("00.png", "placeholder.png", "spare.png")] == ["A0", None, "A1"]
    assert_scored_by_titles(described)


def test_a_named_file_never_gets_the_record_of_a_namesake_in_the_collection(described, tmp_path):
    for place in (described.images / "box", tmp_path / "inbox"):
        place.mkdir()
        for name in ("00.png", "01.png"):
            (place / name).write_bytes(picture(30))
    (path := tmp_path / "given.csv").write_text(CATALOGUE + "box/00.png,B,Boxed,1950\n")

    def ids_in(folder):
        workspace, files = described.workspace, find_files([str(folder)])
        return [it.id for it in with_records(workspace, workspace.current(), files, [], str(path))]

    assert ids_in(described.images / "box") == ["B", None]
    assert ids_in(tmp_path / "inbox") == ["A0", "A1"]


def test_a_new_file_that_two_waiting_addresses_could_mean_gets_neither(described, caplog):
    rows = (f"https://shop.example/{it}/1.png,{it}\n" for it in ("red", "blue"))
    give(described, "image,id\n" + "".join(rows))
    described.put("1.png", 20)
    described.reindex()
    assert ids(described)["1.png"] is None
    assert "It is unclear which new file" in caplog.text
    described.put("red/1.png", 21)
    described.reindex()
    assert ids(described)["red/1.png"] == "red"
