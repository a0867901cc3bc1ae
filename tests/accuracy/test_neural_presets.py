import pytest
from PIL import Image
from skimage import data

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.registry import pinned
from cmlmi_spark.settings import load_settings
from cmlmi_spark.workspace.feature_store import View
from tests.commands.studio import (
    QUICK,
    current_model,
    json_lines,
    succeed,
    write_config,
    write_labels,
)

PHOTOGRAPHS = {"cat": data.chelsea, "coffee": data.coffee, "astronaut": data.astronaut}


@pytest.fixture
def run_on_crops(spark, tmp_path):
    """Learns from a few crops of each word's photograph, and returns the workspace."""

    def run(words, n_crops, *options):
        (tmp_path / "images").mkdir()
        rows = [
            (f"{word}{number}.jpg", word, "train") for word in words for number in range(n_crops)
        ]
        for number, (name, word, _) in enumerate(rows):
            photograph = Image.fromarray(PHOTOGRAPHS[word]()).resize((260, 200))
            shift = 10 * (number % n_crops)
            photograph.crop((shift, shift, shift + 220, shift + 165)).save(
                tmp_path / "images" / name
            )
        labels = write_labels(tmp_path / "labels.csv", rows)
        config = write_config(tmp_path, f"{QUICK}\nfeatures.dinov2_patches = 48")
        workspace = tmp_path / "workspace"
        succeed(
            "run",
            tmp_path / "images",
            "--labels",
            labels,
            "-w",
            workspace,
            "--config",
            config,
            *options,
        )
        return workspace

    return run


def tags_of(word, workspace):
    """Of the word's whole photograph, mirrored."""
    path = workspace.parent / f"{word}.png"
    Image.fromarray(PHOTOGRAPHS[word]()[:, ::-1]).save(path)
    return json_lines("annotate", path, "-w", workspace, "--format", "jsonl")[0]["tags"]


def test_deep_learns_tags_with_boxes_and_pins_its_network(run_on_crops):
    workspace = run_on_crops(PHOTOGRAPHS, 4, "--preset", "deep")
    assert current_model(workspace).features.dinov2.revision
    for word in PHOTOGRAPHS:
        first = tags_of(word, workspace)[0]
        assert first["word"] == word
        left, top, right, bottom = first["box"]
        assert 0 <= left < right <= 1
        assert 0 <= top < bottom <= 1
        assert first["boxes"][0] == {
            "box": first["box"],
            "score": pytest.approx(first["probability"], 1e-4),
        }

    assert not list(workspace.glob("features/band_mixture*"))
    config = workspace.parent / "settings.toml"
    succeed("train", "-w", workspace, "--model", "mixhier", "--config", config)
    assert len(list(workspace.glob("features/dinov2*"))) == 1
    assert current_model(workspace).views == [View("band_mixture", 1)]
    assert [tags_of(word, workspace)[0]["word"] for word in PHOTOGRAPHS] == list(PHOTOGRAPHS)


def test_best_tags_and_marks_a_word_that_has_no_example(run_on_crops, tmp_path):
    try:
        pinned(load_settings(None, {"preset": "best"}).features)
    except InputError as error:
        pytest.skip(str(error))
    (tmp_path / "words.txt").write_text("astronaut\nsubmarine\nCat\n")
    options = "--preset", "best", "--vocabulary", tmp_path / "words.txt"
    workspace = run_on_crops(["cat", "coffee"], 4, *options)

    astronaut, cat = (
        {it["word"]: it for it in tags_of(word, workspace)} for word in ("astronaut", "cat")
    )

    assert next(iter(cat)) == "cat"
    assert {word for word, tag in cat.items() if tag.get("zero_shot")} == {"astronaut", "submarine"}
    assert astronaut["astronaut"]["box"] is None
    for rival in (astronaut["submarine"], cat["astronaut"]):
        assert astronaut["astronaut"]["probability"] > 3 * rival["probability"]
    assert "no example" in succeed("annotate", tmp_path / "cat.png", "-w", workspace)[0]
    assert json_lines("status", "-w", workspace, "--json")[0]["words"] == 4

    by_text = ["search", "--text", "a cup on a saucer", "-w", workspace, "--format", "jsonl"]
    assert all(it["image"].startswith("coffee") for it in json_lines(*by_text, "--limit", "4"))
    [taught] = json_lines("teach", "espresso", "-w", workspace, "--json")
    assert (taught["yes"], taught["found"][0]["image"][:6]) == (0, "coffee")
    assert "no example" in taught["note"]
