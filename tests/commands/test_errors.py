"""A wrong call gets one line with the cause and the remedy, status 2, and damages nothing."""

import json
import re
import shlex

import pytest

from tests.commands.studio import COLOUR_ONLY, files_in, succeed, write_config, write_labels


@pytest.fixture
def refused(studio, cmlmi, tmp_path, monkeypatch):
    """Runs a command in a folder of wrong things, beside the good IMAGES, PHOTO and LABELS."""
    studio.copied(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    texts = {
        "broken.jpg": "no image",
        "words.txt": "unicorn",
        "garbled.toml": "[training",
        "misspelt.toml": "training.fodls = 3",
        "extractor.toml": 'features.extractors = ["color"]',
        "colour.toml": COLOUR_ONLY,
        "views.toml": 'training.cascade.views = ["gist@2"]',
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    write_labels(tmp_path / "strangers.csv", [("a.jpg", "cat", "train"), ("b.jpg", "dog", "train")])
    write_labels(tmp_path / "tests.csv", [(image, "yak", "test") for image, *_ in studio.rows[:3]])
    good = {"IMAGES": studio.images, "PHOTO": studio.photo, "LABELS": studio.labels}

    def run(command, message):
        before = files_in(tmp_path)
        outcome = cmlmi(*(good.get(it, it) for it in shlex.split(command)))
        assert (outcome.status, outcome.out) == (2, ""), outcome.err
        # How a label file was read is logged as soon as it is known.
        [line] = [it for it in outcome.err.splitlines() if not it.startswith("Read ")]
        assert line.startswith("Error: ")
        assert re.search(message, line), line
        assert files_in(tmp_path) == before

    return run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run nowhere --labels LABELS -w new", "nowhere"),
        ("run empty --labels LABELS -w new --preset classic", "no images"),
        ("run IMAGES --labels nowhere.csv -w new --preset classic", r"nowhere\.csv"),
        ("run IMAGES --labels strangers.csv -w new --preset classic", r"a\.jpg"),
        ("run IMAGES --labels LABELS -w words.txt --preset classic", "is a file"),
        ("run IMAGES --labels LABELS -w new --preset fast", "classic"),
        ("run IMAGES --labels LABELS -w new --config garbled.toml", "TOML"),
        ("run IMAGES --labels LABELS -w new --config extractor.toml", "colour"),
        ("run IMAGES -w new --top-words 5", "--labels"),
        ("run IMAGES -w new --vocabulary words.txt", "--preset best"),
        ("train --labels LABELS -w new", "no workspace.*cmlmi run"),
        ("train --labels strangers.csv -w workspace", r"a\.jpg"),
        ("train --labels tests.csv -w workspace", "split"),
        ("train --labels LABELS -w workspace --top-words 0", "top.words"),
        ("train --labels LABELS -w workspace --seed -1", "seed"),
        ("train --labels LABELS -w workspace --model forest", "cascade"),
        ("train --labels LABELS -w workspace --only-if-better --no-promote", "not both"),
        ("train --labels LABELS -w workspace --vocabulary words.txt", "--preset best"),
        ("train --labels LABELS -w workspace --config nowhere.toml", r"nowhere\.toml"),
        ("train --labels LABELS -w workspace --config misspelt.toml", r"training\.fodls"),
        ("train --labels LABELS -w workspace --config colour.toml", "cmlmi extract"),
        ("annotate PHOTO -w new", "no workspace"),
        ("annotate PHOTO nowhere.jpg -w workspace", r"nowhere\.jpg"),
        ("annotate empty -w workspace", "no images"),
        ("annotate broken.jpg -w workspace", r"broken\.jpg"),
        ("annotate PHOTO -w workspace --top 0", "--top"),
        ("annotate PHOTO -w workspace --min-probability nan", "--min-probability"),
        ("annotate PHOTO -w workspace --precision 80", "--precision"),
        ("evaluate -w new", "no workspace"),
        ("evaluate -w workspace --candidate", "--no-promote"),
        ("evaluate -w workspace --labels tests.csv", "none of the model's words"),
        ("audit -w new", "no workspace"),
        ("demo -w workspace", "another collection"),
    ],
)
def test_a_wrong_call_is_explained(refused, command, message):
    refused(command, message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--config colour.toml --model mixhier", "dct_mixture"),
        ("--config views.toml", "gist@1"),
        ("--config colour.toml --vocabulary words.txt", "--preset best"),
    ],
)
def test_settings_that_cannot_train_are_refused_before_extraction(refused, options, message):
    refused(f"run IMAGES --labels LABELS -w new {options}", message)


def test_a_workspace_with_no_model_sends_the_user_to_train(refused, studio, tmp_path):
    succeed("extract", studio.images, "-w", "new", "--config", write_config(tmp_path, COLOUR_ONLY))
    for command in ("annotate PHOTO", "evaluate", "audit"):
        refused(f"{command} -w new", "no model.*cmlmi train")


def test_a_workspace_from_a_newer_release_is_left_alone(refused, tmp_path):
    latest = max((tmp_path / "workspace" / "versions").glob("*.json"))
    latest.write_text(json.dumps({**json.loads(latest.read_text()), "format": 999}))
    for command in (
        "run IMAGES --labels LABELS",
        "train --labels LABELS",
        "annotate PHOTO",
        "evaluate",
        "audit",
        "demo",
    ):
        refused(f"{command} -w workspace", "newer.*upgrade")
