"""The commands, on real Spark and with a real model."""

import json

import pytest

from tests.index.library import WORDS, Library

CONFIG = """
features = {extractors = ["colour"], levels = 2}
training = {model = "cascade", folds = 2}
index = {segment_size = 16}
"""
SIDECAR = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>zebra</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def test_a_run_and_then_a_night(spark, cmlmi, tmp_path):
    library, config = Library(tmp_path, spark), tmp_path / "settings.toml"
    config.write_text(CONFIG)

    def lines(*arguments):
        outcome = cmlmi(*arguments, "-w", library.location)
        assert outcome.status == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    for number in range(24):
        library.put(f"{WORDS[number % 3]}/_{number}: é.png", number)
    library.put("broken.jpg", b"")
    [extracted] = lines("extract", library.images, "--config", config, "--json")
    assert (extracted["extracted"], extracted["skipped"]) == (24, 1)
    lines("run", library.images, "--labels", "folders", "--config", config, "--json")

    library.rename("tiger/_0: é.png", "2024/may/moved.png")
    library.put("2024/new.png", 30)
    library.put("2024/new.png.xmp", SIDECAR.encode())
    library.delete("water/_1: é.png")
    [night] = lines("reindex", "--labels", "embedded", "--json")
    counts = {"version": 5, "added": 2, "changed": 0, "removed": 2, "unchanged": 22}
    assert night.items() >= {**counts, "skipped": 1, "extracted": 1, "scored": 1}.items()
    assert library.index.image("2024/may/moved.png").tags == ["tiger"]
    assert library.index.image("2024/new.png").tags == ["zebra"]

    annotated = {
        row["image"].removeprefix(f"{library.images}/"): tag["probability"]
        for row in lines("annotate", library.images, "--top", "all", "--format", "jsonl")
        for tag in row["tags"]
        if tag["word"] == "tall grass"
    }
    hits = lines("search", "Tall Grass", "--limit", "all", "--format", "jsonl")
    assert len(hits) == 24
    assert {hit["image"]: hit["score"] for hit in hits} == pytest.approx(annotated, abs=1e-4)
