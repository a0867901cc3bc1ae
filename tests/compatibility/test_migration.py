"""The first release's verdicts move to the log on the first write, all of them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cmlmi_spark.migrate.storing import migrate
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.verdicts.training_data import changed_words
from cmlmi_spark.workspace.versions import FORMAT, Workspace
from tests.compatibility.answers import EVERYTHING, answer, printed
from tests.compatibility.comparing import assert_same_tags, differences, unpack
from tests.index.interference import failing_write, nth

pytestmark = pytest.mark.usefixtures("inputs")

ANSWER = ("scene-0002.jpg", "heron", "yes")


def verdicts(options=""):
    rows = answer(f"verdicts {options} --format jsonl -w paper")
    return {(it["image"], it["word"], it["answer"]) for it in rows}


def correct():
    Path("answers.csv").write_text(f"image,word,answer\n{','.join(ANSWER)}")
    printed("correct answers.csv -w paper")


def latest_format():
    return json.loads(max(Path("paper/versions").iterdir()).read_text())["format"]


def test_every_verdict_is_read_unchanged_and_then_migrated(monkeypatch):
    index = unpack("paper")["reading"][EVERYTHING]
    released = {
        (it["image"], word, said)
        for it in index
        for column, said in (("people_tags", "yes"), ("rejected", "no"))
        for word in it[column]
    }
    before = verdicts()
    assert {it[0] for it in before - released} == {"scene-0007.jpg"}  # It has been deleted.
    assert (released <= before, Path("paper/verdicts").exists()) == (True, False)

    for step in range(5):
        with failing_write(monkeypatch, nth(0 if step == 0 else 1)), pytest.raises(AssertionError):
            correct()
        assert verdicts() == before
        if latest_format() == FORMAT:
            break
    correct()
    printed("gc --keep 1 --grace-hours 0 -w paper")
    assert (verdicts(), latest_format()) == (before | {ANSWER}, FORMAT)
    now = answer(f"{EVERYTHING} -w paper")
    next(it for it in now if it["image"] == ANSWER[0])["people_tags"].remove("heron")
    assert differences(index, now) == []


def test_corrections_count_as_changed_and_nothing_else_does():
    unpack("paper")
    workspace = Workspace.at("paper")
    corrected = {word for _, word, _ in verdicts("--source reindex")}
    assert {"favourite"} < set(changed_words(workspace, workspace.current())) <= corrected


def test_what_only_an_older_version_had_outlasts_gc():
    unpack("paper")
    corrections = verdicts("--source reindex")
    restored = json.loads(Path("paper/versions/00000004.json").read_text())
    Path("paper/versions/00000007.json").write_text(json.dumps(restored | {"number": 7}))
    assert verdicts("--source reindex") == set()
    printed("gc --keep 1 --grace-hours 0 -w paper")
    assert verdicts("--withdrawn --source migrate") == corrections != set()


def index_of(workspace):
    return answer(f"{EVERYTHING} -w {workspace}")


def test_writers_convert_at_once_and_change_no_old_file():
    released, workspace = unpack("paper"), Workspace.at("paper")
    old = {it: it.read_bytes() for it in Path("paper").rglob("*") if it.is_file()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(migrate, [workspace] * 3, [workspace.current()] * 3))
    assert {it: it.read_bytes() for it in old} == old
    assert differences(released["reading"][EVERYTHING], index_of("paper")) == []
    printed("verify -w paper")


def test_gc_frees_the_old_files_only_once_it_has_room_to_convert_them(monkeypatch):
    released, gc = unpack("paper"), "gc --keep 1 --grace-hours 0 -w paper"
    old = {*Path("paper/features").iterdir(), *Path("paper/index/segments").iterdir()}
    with failing_write(monkeypatch, lambda name: True):
        printed(gc)
    assert all(map(Path.exists, old))
    shutil.rmtree("photos")
    Path("answers.csv").write_text(f"image,word,answer\n{','.join(ANSWER)}")
    for command in ("correct answers.csv -w paper", gc, "verify -w paper"):
        printed(command)
    assert not any(map(Path.exists, old))
    assert len(index_of("paper")) == len(released["reading"][EVERYTHING])


def test_damage_to_an_old_segment_is_named_and_repaired():
    released = unpack("paper")["reading"][EVERYTHING]
    scores = min(Path("paper").glob("index/segments/*/scores.parquet"))
    scores.write_bytes(b"")
    with pytest.raises(AssertionError, match=f"{scores}, and it is cut short"):
        index_of("paper")
    printed("verify --repair -w paper")
    tags = {it["image"]: it["tags"] for it in index_of("paper")}
    assert_same_tags([it["tags"] for it in released], [tags[it["image"]] for it in released], 1e-3)


def test_labels_that_are_restored_after_a_failed_job_are_converted_whole():
    unpack("paper")
    labels, before = min(Path("paper/labels").iterdir()), verdicts()
    labels.rename("backup")
    with pytest.raises(AssertionError, match="is damaged"):
        printed("reindex -w paper")
    Path("backup").rename(labels)
    printed("reindex -w paper")
    workspace = Workspace.at("paper")
    assert verdicts() == before
    assert len(Verdicts.of(workspace, workspace.current()).test_contents()) > 0


def test_a_workspace_in_a_bucket_is_read_and_converted(bucket):
    released, folder = unpack("paper")["reading"][EVERYTHING], Folder.at(f"{bucket}/paper")
    for path in filter(Path.is_file, Path("paper").rglob("*")):
        with folder.writing(str(path.relative_to("paper"))) as file:
            file.write(path.read_bytes())
    assert differences(released, index_of(folder)) == []
    [summary] = answer(f"reindex --json -w {folder}")
    assert (summary["files_read"], summary["scored"]) == (0, 0)
    assert differences(released, index_of(folder)) == []
