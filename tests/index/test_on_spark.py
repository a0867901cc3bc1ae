"""The commands, on real Spark and with a real model."""

import json
import tomllib

import pytest

from cmlmi_spark import Indexer, InputError, Tagger
from cmlmi_spark.jobs import whole_job
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.spark.runner import SparkRunner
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


def test_a_run_and_then_nights(spark, cmlmi, tmp_path, monkeypatch):
    library, config = Library(tmp_path, SparkRunner(spark)), tmp_path / "settings.toml"
    config.write_text(CONFIG)

    def lines(*arguments):
        outcome = cmlmi(*arguments, "-w", library.location)
        assert outcome.status == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    for number in range(24):
        library.put(f"{WORDS[number % 3]}/_{number}: é.png", number)
    library.put("broken.jpg", b"")
    with monkeypatch.context() as patch:  # Too many for the driver, so Spark lists them.
        patch.setattr("cmlmi_spark.collection.listing.FILES_HERE", 16)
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

    library.rename("2024/may/moved.png", "2025/moved.png")
    library.put("2024/new.png", 31)
    files = [
        (f"file:{it}", it.stat().st_size, it.stat().st_mtime_ns)
        for it in library.images.rglob("*.*")
    ]
    inventory = spark.createDataFrame(files, "path string, size long, modified_ns long")
    labels = spark.createDataFrame([("2024/NEW", ["okapi"])], "image string, tags array<string>")
    indexer = Indexer(spark, library.location, settings=tomllib.loads(CONFIG))
    night = indexer.reindex(labels=labels, inventory=inventory)
    counts = {"renamed": 1, "changed": 1, "unchanged": 22, "files_read": 2, "extracted": 1}
    assert night.items() >= counts.items()
    assert not spark.sparkContext._jsc.getPersistentRDDs()
    tags = {row.image: row.people_tags for row in indexer.tags(since=5).collect()}
    assert tags == {
        "2024/may/moved.png": [],
        "2025/moved.png": ["tiger"],
        "2024/new.png": ["zebra", "okapi"],
    }
    with pytest.raises(InputError, match="last came from a DataFrame"):
        indexer.reindex()

    spark.sql(f"CREATE DATABASE photos LOCATION '{tmp_path}/database'")
    try:
        assert lines("export", "table:photos.tags", "--json")[0]["upserts"] == 24
        assert "--overwrite" in cmlmi("export", "table:photos.tags", "-w", library.location).err
        read = cmlmi(
            "labels", "table:photos.tags", "--tags-column", "people_tags", "--format", "csv"
        )
        assert "2025/moved.png,tiger,train" in read.out
        assert "cannot read the table photos.x" in cmlmi("labels", "table:photos.x").err
    finally:
        spark.sql("DROP DATABASE photos CASCADE")


def test_a_changed_record_is_scored_as_without_spark(spark, tmp_path):
    library, catalogue = Library(tmp_path, Runner()).fill(16), tmp_path / "catalogue.csv"
    rows = (f"{n:02d}.png,A {kind},{kind}" for n, kind in enumerate(["hat", "shoe"] * 7))
    catalogue.write_text("\n".join(["image,name,kind", *rows]))
    settings = {
        "features": {"extractors": ["colour"], "levels": 1},
        "training": {"folds": 2, "text_columns": ["name"]},
        "labels": {"fields": ["kind"]},
        "records": {"file": str(catalogue)},
    }
    given = str(library.images), str(catalogue), load_settings(None, settings)
    whole_job.run(Runner(), library.workspace, *given)

    indexer = Indexer(spark, library.location)
    records = spark.createDataFrame([("15.png", "'; =1%", "Shoe")], ["image", "id", "name"])
    assert indexer.reindex(records=records)["scored"] == 1
    [row] = indexer.tags().where("image = '15.png'").collect()
    here = Tagger(library.location).tag(library.images / "15.png", record={"name": "Shoe"})
    assert (row.id, row.fields.kind.value) == ("'; =1%", "shoe")
    assert row.fields.kind.probability == pytest.approx(here.fields["kind"].probability)
