import json
import shlex
import shutil

import pytest
from PIL import Image

from cmlmi_spark.workspace.versions import Workspace
from tests.commands.studio import (
    COLOUR_ONLY,
    current_model,
    json_lines,
    succeed,
    write_config,
)


def test_run_prints_the_measures_and_keeps_its_progress_apart(studio):
    n_tests = sum(scene.split == "test" for scene in studio.scenes)
    assert f"{n_tests} test images" in studio.out
    assert all(measure in studio.out for measure in ("Precision", "Recall", "F1", "mAP"))
    assert "Learning" in studio.err
    assert "Learning" not in studio.out
    assert "warn" not in studio.err.lower()


def test_run_indexes_unlabelled_images_too_and_leaves_no_scratch_files(studio):
    [status] = json_lines("status", "-w", studio.workspace, "--json")
    words = {word for scene in studio.scenes if scene.split == "train" for word in scene.tags}
    assert (status["images"], status["words"], status["skipped"]) == (60, len(words), [])
    assert not [path for path in studio.workspace.glob("work/**/*") if path.is_file()]


def test_search_scores_are_annotates_probabilities(studio):
    hits = json_lines("search", "grass", "-w", studio.workspace, "--limit", 5, "--format", "jsonl")
    backgrounds = {scene.image: scene.background for scene in studio.scenes}
    assert [backgrounds[hit["image"]] for hit in hits] == ["grass"] * 5
    tagged = studio.annotate(*(studio.images / hit["image"] for hit in hits))
    found = [tag["probability"] for it in tagged for tag in it["tags"] if tag["word"] == "grass"]
    assert found == pytest.approx([hit["score"] for hit in hits], abs=1e-3)


def test_folder_names_serve_as_labels_and_the_evaluation_says_it_is_out_of_fold(studio, tmp_path):
    for scene in studio.scenes:
        if scene.background in ("grass", "stars"):
            (tmp_path / "images" / scene.background).mkdir(parents=True, exist_ok=True)
            shutil.copy(studio.images / scene.image, tmp_path / "images" / scene.background)
    config, workspace = write_config(tmp_path, COLOUR_ONLY), tmp_path / "workspace"

    out, _ = succeed(
        "run", tmp_path / "images", "--labels", "folders", "-w", workspace, "--config", config
    )

    assert "out-of-fold" in out
    assert sorted(current_model(workspace).words) == ["grass", "stars"]
    assert json_lines("evaluate", "-w", workspace, "--json")[0]["map"] > 0.95


def test_every_real_format_is_indexed_and_embedded_keywords_are_learned(
    spark, shared_data, tmp_path
):
    folder, workspace = shared_data / "formats", tmp_path / "workspace"
    files = [it for it in folder.rglob("*.*") if it.suffix not in (".xmp", ".txt")]
    options = "--top-words", 4, "--config", write_config(tmp_path, "training.folds = 2"), "--json"
    options += "--preset", "classic"

    [evaluation] = json_lines("run", folder, "--labels", "embedded", "-w", workspace, *options)

    [status] = json_lines("status", "-w", workspace, "--json")
    assert (status["images"], status["words"], status["skipped"]) == (len(files), 4, [])
    assert evaluation["source"] == "out-of-fold"
    small = [it for it in files if it.parent.name in ("png", "gif", "tiff", "avif")]
    tagged = json_lines("annotate", *small, "-w", workspace, "--format", "jsonl")
    assert [it["image"] for it in tagged] == list(map(str, small))
    assert all(0 <= tag["probability"] <= 1 for it in tagged for tag in it["tags"])


def test_a_bad_image_is_skipped_with_a_reason_and_the_workspace_remembers_its_preset(
    spark, tmp_path
):
    (tmp_path / "images").mkdir()
    for name in ("red", "darkred", "blue", "navy"):
        Image.new("RGB", (30, 20), name).save(tmp_path / "images" / f"{name}.png")
    (tmp_path / "images" / "broken.jpg").write_bytes(b"no image")
    rows = "red.png,warm", "darkred.png,warm", "blue.png,cold", "navy.png,cold", "broken.jpg,lost"
    (tmp_path / "labels.csv").write_text("\n".join(["image,tags", *rows]))
    options = "--labels", tmp_path / "labels.csv", "-w", tmp_path / "workspace"

    succeed("run", tmp_path / "images", *options, "--preset", "paper")
    [status] = json_lines("status", *options[2:], "--json")
    assert [it["image"] for it in status["skipped"]] == ["broken.jpg"]
    assert current_model(options[3]).settings.model == "cascade"

    succeed("train", *options, "--model", "mixhier")
    model = current_model(options[3])
    assert model.folder.read_json("model.json")["preset"] == "paper"
    assert model.words == ["cold", "warm"]
    [tagged] = json_lines(
        "annotate", tmp_path / "images" / "red.png", *options[2:], "--format", "jsonl"
    )
    assert [(tag["word"], tag["box"]) for tag in tagged["tags"]] == [("warm", None), ("cold", None)]


def test_the_demo_runs_the_whole_job_and_its_suggestions_work(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("cmlmi_spark.cli.commands.demo.N_SCENES", 12)
    monkeypatch.chdir(tmp_path)
    out, _ = succeed("demo", "-w", "my demo")
    assert "mAP" in out
    assert Workspace.at("my demo").current().index
    annotate, search, *_ = (shlex.split(it)[1:] for it in out.split("Try next:\n")[1].splitlines())
    assert len(json.loads(succeed(*annotate, "--format", "jsonl")[0])["tags"]) == 5
    assert "scene-" in succeed(*search)[0]
