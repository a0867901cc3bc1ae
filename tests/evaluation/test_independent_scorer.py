import csv
import runpy
import shutil

import pytest

from tests.commands.studio import QUICK, json_lines, succeed, write_config, write_labels

N_WORDS = 12


def test_evaluate_equals_the_independent_scorer_on_annotates_output(spark, shared_data, tmp_path):
    with (shared_data / "corel5k" / "labels.csv").open(encoding="utf-8", newline="") as file:
        rows = [(row["image"], row["tags"], row["split"]) for row in csv.DictReader(file)]
    training, tests = ([row for row in rows if row[2] == split] for split in ("train", "test"))
    rows, images = training[::60] + tests[::12], tmp_path / "images"
    images.mkdir()
    for name, *_ in rows:
        shutil.copy(shared_data / "corel5k" / "images" / name, images)
    labels, workspace = write_labels(tmp_path / "labels.csv", rows), tmp_path / "workspace"
    config = write_config(tmp_path, f'{QUICK}\nfeatures.extractors = ["colour"]')
    succeed("extract", images, "-w", workspace, "--config", config)
    succeed(
        "train", "--labels", labels, "-w", workspace, "--config", config, "--top-words", N_WORDS
    )

    options = "--top", "all", "--rank", "distinctive", "--format", "jsonl"
    (tmp_path / "tags.jsonl").write_text(succeed("annotate", images, "-w", workspace, *options)[0])
    score = runpy.run_path(str(shared_data / "score.py"))["score"]
    expected = score(labels, tmp_path / "tags.jsonl", N_WORDS)
    [evaluation] = json_lines("evaluate", "-w", workspace, "--json")

    # Five places must be too few for all words, or their order would not be tested.
    assert expected["words"] > 5
    assert {key: evaluation[key] for key in expected} == pytest.approx(expected, abs=1e-4)
