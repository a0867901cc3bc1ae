"""The whole job on a tenth of Corel5K, and MI-SVM on its benchmarks, must not get clearly worse."""

import csv
import json
import shutil

import pytest

from benchmarks.misvm import REFERENCE, accuracy, meets_target

# The rows are in order of topic, so every nth of them covers all the topics.
STEPS = {"train": 15, "test": 3}
N_WORDS = 15
MEASURED = {"classic": {"map": 0.525, "f1": 0.468}, "deep": {"map": 0.762, "f1": 0.491}}
MARGIN = 0.04


@pytest.fixture(scope="module")
def corel(shared_data, tmp_path_factory):
    source, folder = shared_data / "corel5k", tmp_path_factory.mktemp("corel")
    with (source / "labels.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    chosen = [
        row for split, n in STEPS.items() for row in [it for it in rows if it[2] == split][::n]
    ]
    (folder / "images").mkdir()
    for image, *_ in chosen:
        shutil.copy(source / "images" / image, folder / "images")
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *chosen])
    return folder


@pytest.mark.parametrize("preset", ["classic", "deep"])
def test_a_preset_keeps_its_accuracy_on_corel5k(corel, spark, cmlmi, tmp_path, preset):
    given = corel / "images", "--labels", corel / "labels.csv", "-w", tmp_path / "workspace"

    outcome = cmlmi("run", *given, "--preset", preset, "--top-words", N_WORDS, "--json")

    assert outcome.status == 0, outcome.err
    evaluation = json.loads(outcome.out)
    assert (evaluation["source"], evaluation["words"]) == ("test", N_WORDS)
    found = {measure: evaluation[measure] for measure in MEASURED[preset]}
    assert all(found[it] >= MEASURED[preset][it] - MARGIN for it in found), found


@pytest.mark.parametrize("name", REFERENCE)
def test_misvm_is_near_the_misvm_package(shared_data, name):
    measured = accuracy(shared_data / "mil" / f"{name}.npz")
    assert meets_target(name, measured), measured
