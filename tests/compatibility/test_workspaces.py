"""The releases' workspaces open whole, and give the answers that they gave."""

import os
from pathlib import Path

import pytest

from cmlmi_spark import Tagger
from tests.compatibility.answers import (
    EVERYTHING,
    MODIFIED_NS,
    TAGGING,
    after_rollback,
    answer,
    keywords_in,
    new_pictures,
    printed,
)
from tests.compatibility.comparing import (
    FORMAT_2,
    PRESETS,
    TAG_TOLERANCES,
    assert_same_tags,
    differences,
    keys_of,
    unpack,
)

pytestmark = pytest.mark.usefixtures("inputs")


def stored_files(workspace):
    return {it: it.read_bytes() for it in Path(workspace).rglob("*") if it.is_file()}


@pytest.mark.parametrize("preset", PRESETS + FORMAT_2)
def test_status_history_measures_searches_and_exports_are_the_same(preset):
    released, before = unpack(preset)["reading"], stored_files(preset)

    now = {command: answer(f"{command} -w {preset}") for command in released}

    assert differences(released, now) == []
    assert stored_files(preset) == before


@pytest.mark.parametrize("preset", PRESETS + FORMAT_2)
def test_new_pictures_get_the_same_tags(preset):
    released = unpack(preset)

    now = [row["tags"] for row in answer(f"{TAGGING} -w {preset}")]

    assert_same_tags(released["tagging"], now, TAG_TOLERANCES[preset])
    tagger = Tagger(preset)
    assert list(tagger.words) == released["words"]
    best = tagger.tag(new_pictures()[0])[0]
    assert best.word == now[0][0]["word"]
    assert best.probability == pytest.approx(now[0][0]["probability"], abs=TAG_TOLERANCES[preset])


def test_annotate_keeps_its_columns(inputs):
    unpack("paper")
    now = answer(f"annotate {new_pictures()[0]} --format csv -w paper")[0]
    assert list(now)[: len(inputs["keys"]["annotate"])] == list(inputs["keys"]["annotate"])


@pytest.mark.parametrize("preset", PRESETS + FORMAT_2)
def test_an_earlier_version_comes_back(preset):
    released = unpack(preset)["rolled back"]
    assert differences(released, after_rollback(preset)) == []


def test_gc_keeps_all_that_the_current_version_needs(inputs):
    released = unpack("classic")["reading"]

    [summary] = answer("gc --keep 1 --grace-hours 0 --json -w classic")

    assert summary["versions"] == [1, 2, 3, 4, 5]
    assert differences(keys_of(inputs["keys"]["gc"]), keys_of(summary)) == []
    for command in (EVERYTHING, "status --json", "evaluate --candidate --json"):
        assert differences(released[command], answer(f"{command} -w classic")) == []


@pytest.mark.parametrize("options", ["", "--candidate"])
def test_a_report_is_made_with_its_pictures(options):
    unpack("classic")
    printed(f"report report.html {options} -w classic")
    assert "data:image/" in Path("report.html").read_text()


def test_an_export_replaces_the_predictions_in_the_releases_sidecars(inputs):
    unpack("classic")
    before = keywords_in("sidecars")
    printed("export sidecars --format xmp --top 1 -w classic")
    assert before != keywords_in("sidecars") == inputs["updated sidecars"]


@pytest.mark.parametrize("preset", ["paper", "answered"])
def test_an_earlier_version_comes_back_without_what_is_excluded_now(preset):
    released = unpack(preset)["rolled back"]["index"]
    printed(f"reindex --exclude 'scene-001*' -w {preset}")

    printed(f"rollback 3 -w {preset}")

    wanted = {it["image"]: it for it in released if not it["image"].startswith("scene-001")}
    now = {it["image"]: it for it in answer(f"{EVERYTHING} -w {preset}")}
    assert (now.keys(), differences(wanted, now)) == (wanted.keys(), [])
    with Path("photos/scene-0000.jpg").open("r+b") as picture:
        picture.seek(-300, os.SEEK_END)
        picture.write(b"edit")
    os.utime("photos/scene-0000.jpg", ns=(MODIFIED_NS, MODIFIED_NS))
    assert answer(f"reindex --json -w {preset}")[0]["changed"] == 1
