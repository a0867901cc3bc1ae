"""The releases' workspaces and saved models go on working. `make compatibility-test`."""

import os
from pathlib import Path

import pytest
from pyspark.ml import PipelineModel

from cmlmi_spark import TagEstimator, Tagger, TagModel
from tests.compatibility.answers import (
    EVERYTHING,
    MODIFIED_NS,
    TRAINING,
    answer,
    printed,
    transformed,
)
from tests.compatibility.comparing import (
    PRESETS,
    TAG_TOLERANCES,
    assert_same_tags,
    differences,
    keys_of,
    unpack,
)

pytestmark = pytest.mark.usefixtures("spark", "inputs")


@pytest.fixture
def blank_photos(inputs):
    """The same names, sizes and times. A picture that is read again is lost to the index."""
    for picture in Path("photos").rglob("*.jpg"):
        picture.write_bytes(bytes(picture.stat().st_size))
        os.utime(picture, ns=(MODIFIED_NS, MODIFIED_NS))


def without_reading(command):
    [summary] = answer(f"{command} --json")
    assert (summary["extracted"], summary["files_read"]) == (0, 0)
    return summary


def peoples_part(index):
    return {it["image"]: (it["id"], it["people_tags"], it["rejected"]) for it in index}


@pytest.mark.usefixtures("blank_photos")
@pytest.mark.parametrize("preset", PRESETS)
def test_a_reindex_changes_nothing_until_the_candidate_is_promoted(preset):
    released = unpack(preset)
    promoted = released["promoted"]

    assert without_reading(f"reindex -w {preset}")["scored"] == 0
    assert differences(released["reading"][EVERYTHING], answer(f"{EVERYTHING} -w {preset}")) == []

    printed(f"promote -w {preset}")
    summary = without_reading(f"reindex -w {preset}")
    assert differences(keys_of(promoted["summary"]), keys_of(summary)) == []
    index = answer(f"{EVERYTHING} -w {preset}")
    assert peoples_part(index) == peoples_part(promoted["index"])
    assert_same_tags(*([row["tags"] for row in it] for it in (promoted["index"], index)), 1e-3)


@pytest.mark.usefixtures("blank_photos")
@pytest.mark.parametrize("preset", PRESETS)
def test_the_stored_features_train_a_new_model_and_corrections_stand(inputs, preset):
    released = unpack(preset)
    extraction = without_reading(f"extract photos -w {preset}")

    [evaluation] = answer(f"train {TRAINING} --top-words 6 --json -w {preset}")
    summary = without_reading(f"reindex -w {preset}")

    keys = keys_of({"extract": extraction, "train": evaluation})
    assert differences(keys_of({it: inputs["keys"][it] for it in keys}), keys) == []
    assert list(Tagger(preset).words) == released["words"][:6]
    assert evaluation["map"] > 0.7
    assert summary["scored"] == released["promoted"]["summary"]["scored"]
    before, after = released["reading"][EVERYTHING], answer(f"{EVERYTHING} -w {preset}")
    assert peoples_part(after) == peoples_part(before)


@pytest.mark.parametrize(
    "command",
    [
        f"run photos {TRAINING} --top-words 6",
        "evaluate --labels labels.csv --synonyms synonyms.txt",
    ],
)
def test_a_job_keeps_its_json_keys(inputs, command):
    unpack("paper")
    [now] = answer(f"{command} --json -w paper")
    assert differences(keys_of(inputs["keys"][command.split()[0]]), keys_of(now)) == []


@pytest.mark.parametrize("saved", ["pipeline", "pipeline-2"])
def test_a_saved_model_loads_and_gives_the_same_tags(spark, saved):
    released = unpack(saved)

    pipeline = PipelineModel.load(os.path.abspath(f"{saved}/model"))

    assert_same_tags(released["tags"], transformed(spark, pipeline), TAG_TOLERANCES["classic"])
    [stage] = Path(f"{saved}/model/stages").absolute().iterdir()
    assert list(TagModel.load(str(stage)).words) == released["words"]
    estimator = TagEstimator.load(os.path.abspath(f"{saved}/estimator"))
    assert (estimator.getTop(), estimator.getSettings()["training"]) == ("all", {"folds": 2})
