"""Only what is new, all but some words, and what an export says of its words' origins."""

import csv
import io
import json
import re

import pytest

from cmlmi_spark import Curator
from cmlmi_spark.images.xmp import MODEL, URIS, parse_xmp, property_values
from tests.export.shelf import Shelf

SKOS = """
@prefix : <https://example.org/> . @prefix s: <http://www.w3.org/2004/02/skos/core#> .
:life s:prefLabel "Life" . :birds s:prefLabel "Birds" . <relative> s:prefLabel "Boats" .
:peoples s:prefLabel "Peoples"; s:broader :life .
:ainu s:prefLabel "Ainu"; s:altLabel "Aynu"; s:broader :peoples .
:crow1 s:prefLabel "Crow"; s:broader :peoples . :crow2 s:prefLabel "Crow"; s:broader :birds .
:heron s:prefLabel "Heron"; s:broader :birds . :tern s:prefLabel "Tern"; s:broader :birds .
"""


@pytest.fixture
def shelf(tmp_path):
    shelf = Shelf(tmp_path, ["Boats", "Aynu", "Crow", "Heron", "Tern", "Life"], top_words=6)
    shelf.put("a.jpg", {"Aynu": 0.875, "Crow": 0.75, "Boats": 0.625, "Life": 0.25})
    shelf.put("b.jpg", {"Heron": 0.875, "Tern": 0.75}, tags=["Heron", "Aynu"], rejected=["Crow"])
    shelf.put("c.jpg", {"Boats": 0.75}, tags=["Boats"]).reindex()
    (tmp_path / "words.ttl").write_text(SKOS)
    Curator(shelf.location).set_thesaurus(tmp_path / "words.ttl")
    return shelf


def rows(cmlmi, shelf, *options):
    outcome = cmlmi("export", "-w", shelf.location, "--min-probability", 0.2, *options)
    assert outcome.status == 0, outcome.err
    return list(csv.DictReader(io.StringIO(outcome.out)))


def tags(*arguments):
    return {(it["image"], it["word"], it["source"]) for it in rows(*arguments)}


def test_new_is_what_no_label_file_gave_or_implied(shelf, cmlmi):
    def new(*options):
        return {it for it in tags(cmlmi, shelf, "--new", *options) if it[0] != "a.jpg"}

    assert new("--top", 1) == {("b.jpg", "Tern", "model")}
    Curator(shelf.location).correct([("b.jpg", "tern", True), ("c.jpg", "Boats", True)])
    assert new() == {("b.jpg", "Tern", "person")}
    shelf.entries["b.jpg"].tags.append("Tern")  # The catalogue has taken it in.
    since = shelf.workspace.current().number
    shelf.reindex()
    assert new() == set()
    assert ("b.jpg", "", "") in new("--since", since)


@pytest.mark.parametrize("form", ["csv", "jsonl", "coco", "label-studio", "xmp"])
def test_a_branch_is_left_out_of_every_format(shelf, cmlmi, tmp_path, form):
    def exported(*options):
        target = tmp_path / "out" / "tags"
        outcome = cmlmi("export", target, "-w", shelf.location, "--format", form, *options)
        assert outcome.status == 0, outcome.err
        return "".join(it.read_text() for it in target.parent.rglob("*") if it.is_file()).lower()

    assert "ainu" in exported()
    text = exported("--overwrite", "--leave-out", "peoples")
    assert set(re.findall(r"a[iy]nu|\bcrow|peoples|heron", text)) == {"heron"}
    assert "https://example.org/heron" in text
    assert shelf.workspace.current().model.lower() in text


def test_a_word_that_is_left_out_implies_nothing_and_takes_no_place(shelf, cmlmi, tmp_path):
    (tmp_path / "words.txt").write_text("\ufeffaynu\r\n\r\nCrow\r\n")
    exported = rows(cmlmi, shelf, "--leave-out-file", tmp_path / "words.txt", "--top", 2)
    words = {it["word"]: it["probability"] for it in exported if it["image"] == "a.jpg"}
    assert words == {"Boats": "0.625", "Life": "0.25"}
    assert {it["word"] for it in exported if it["image"] == "b.jpg"} == {"Heron", "Tern", "Birds"}


def test_a_misspelt_word_is_refused(shelf, cmlmi):
    outcome = cmlmi("export", "-w", shelf.location, "--leave-out", "Peeples")
    assert (outcome.status, outcome.out, "'Peoples'" in outcome.err) == (2, "", True)


def test_a_sidecar_is_not_copied_with_a_word_that_is_left_out(shelf, cmlmi, tmp_path):
    export = "export", "-w", shelf.location, "--format", "xmp", "--json"
    cmlmi(*export)
    sidecar = tmp_path / "images/c.jpg.xmp"
    sidecar.write_text(sidecar.read_text().replace("Boats", "Ainu"))
    summary = json.loads(cmlmi(*export, tmp_path / "out", "--leave-out", "Peoples").out)
    assert [it["image"] for it in summary["skipped"]] == ["c.jpg"]
    assert not any("Ainu" in it.read_text() for it in (tmp_path / "out").iterdir())


def test_an_answer_to_a_partial_task_denies_no_other_word(shelf, cmlmi, tmp_path):
    target = tmp_path / "tasks.json"
    cmlmi("export", target, "-w", shelf.location, "--format", "label-studio", "--new")
    tasks = [it | {"annotations": it["predictions"]} for it in json.loads(target.read_text())]
    target.write_text(json.dumps(tasks))
    read = cmlmi("labels", target, "--format", "jsonl").out.splitlines()
    assert {json.loads(it)["complete"] for it in read} == {False}


def test_uris_outlast_a_rename_and_a_thesaurus_edited_as_a_table(shelf, cmlmi, tmp_path):
    def uris():
        return {it["word"]: it["uri"] for it in rows(cmlmi, shelf)}

    before = uris()
    assert (before["Ainu"], before["Crow"], before["Boats"]) == ("https://example.org/ainu", "", "")
    (tmp_path / "words.csv").write_text(cmlmi("thesaurus", "-w", shelf.location).out)
    Curator(shelf.location).set_thesaurus(tmp_path / "words.csv")
    assert uris() == before
    Curator(shelf.location).rename("Heron", "Egret")
    cmlmi("export", "-w", shelf.location, "--format", "xmp", "--leave-out", "Peoples")
    xmp = parse_xmp((tmp_path / "images/b.jpg.xmp").read_bytes())
    assert property_values(xmp, MODEL) == [shelf.workspace.current().model]
    assert property_values(xmp, URIS)[0].split() == [
        f"https://example.org/{it}" for it in ("birds", "heron", "tern")
    ]
