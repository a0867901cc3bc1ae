import itertools
import json

import numpy as np
import pytest

from cmlmi_spark.export.selection import Selection
from cmlmi_spark.export.word_choice import Chooser
from cmlmi_spark.index.reader import Index
from cmlmi_spark.models.model import load_model
from cmlmi_spark.models.scorer import Prediction, distinctiveness
from cmlmi_spark.models.tagging import TagChoice, choose_words
from cmlmi_spark.workspace.arrays import Arrays
from tests.export.shelf import Shelf


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    words = [f"word{number}" for number in range(12)]
    shelf = Shelf(tmp_path_factory.mktemp("crowd"), words, top_words=3, segment_size=100)
    random = np.random.default_rng(0)
    for number in range(40):
        draws = random.random(len(words)) ** random.integers(4, 30)
        rejected = [words[draws.argmax()]] if number % 5 == 0 else []
        shelf.put(f"{number}.jpg", dict(zip(words, draws.tolist(), strict=True)), rejected=rejected)
    return shelf.reindex()


def test_an_image_gets_the_words_of_annotate_unless_it_is_flagged(crowd):
    index, model = Index.open(crowd.workspace), load_model(crowd.model)
    images = next(index.read_part(0))
    probabilities = crowd.predictions([image.image for image in images])
    for row, image in enumerate(images):
        probabilities[row, np.isin(crowd.words, image.rejected)] = -1
    merits = distinctiveness(probabilities, crowd.priors, model.settings)
    n_flagged = n_different = 0
    for values in itertools.product(
        [1, 3, 5, None], [0, 0.001, 0.05, 0.5], [None, 0.02, 0.8], ["likely", "distinctive"]
    ):
        choice = TagChoice(*values)
        chooser = Chooser(index, Selection(choice), has_text=False)
        annotated = choose_words(
            model, Prediction(probabilities, merits), choice, [False] * len(images)
        )
        for image, words in zip(images, annotated, strict=True):
            chosen = chooser.choose(image)
            is_flagged = chooser.may_lack_tags(image, chosen)
            differs = [it.word for it in chosen.predicted] != words
            assert is_flagged or not differs, (choice, image)
            if choice.min_probability >= 0.05 or choice.precision == 0.8:
                assert not is_flagged
            n_flagged, n_different = n_flagged + is_flagged, n_different + differs
    assert n_flagged / 2 < n_different


def test_the_warning_names_a_remedy_that_ends_it(crowd, cmlmi):
    export = ("export", "-w", crowd.location, "--top", "all")
    assert "may lack unlikely tags" in (warning := cmlmi(*export).err)
    assert "--min-probability 0.05," in warning
    assert "Warning" not in cmlmi(*export, "--min-probability", "0.05").err


def test_no_warning_for_no_more_words_than_the_index_keeps(tmp_path, cmlmi):
    shelf = Shelf(tmp_path).put("a.jpg", {"sky": 0.02, "tree": 0.01, "water": 0.005}).reindex()
    assert "Warning" not in cmlmi("export", "-w", shelf.location, "--top", 2).err
    assert "1 of 1 images may lack" in cmlmi("export", "-w", shelf.location, "--top", 3).err


def test_the_indexed_model_chooses_until_the_next_reindex(shelf, cmlmi):
    shelf.train(["other", "words"])
    options = ("--format", "jsonl", "--rank", "distinctive", "--top", 1)
    lines = cmlmi("export", "-w", shelf.location, *options).out.splitlines()
    words = {it["image"]: it["tags"][0]["word"] for it in map(json.loads, lines)}
    assert words["zoo/tiger.jpg"] == "tall grass"


def test_mixhier_warns_that_its_distinctive_order_is_not_stored(shelf, cmlmi):
    shelf.train(model="mixhier", mixhier={"rank_by_likelihood": True}).reindex()
    assert "likelihoods" in cmlmi("export", "-w", shelf.location, "--rank", "distinctive").err
    assert "likelihoods" not in cmlmi("export", "-w", shelf.location).err


def test_an_export_with_no_bar_counts_its_unlikely_tags(shelf, cmlmi):
    export = ("export", "-w", shelf.location)
    assert "6 likely, and 2 unlikely, which --min-probability 0.5 leaves out" in cmlmi(*export).err
    assert cmlmi(*export).out.count(",model,") == 8
    assert cmlmi(*export, "--min-probability", 0.5).out.count(",model,") == 6
    for bar in (("--min-probability", 0.1), ("--precision", 0.1)):
        assert "likely, and" not in cmlmi(*export, *bar).err


@pytest.mark.parametrize(
    ("form", "written"),
    [("xmp", "out/zoo/swim.jpg.xmp"), ("coco", "out"), ("label-studio", "out")],
)
def test_other_tools_get_only_likely_tags_unless_asked(tmp_path, cmlmi, form, written):
    shelf = Shelf(tmp_path).put("zoo/swim.jpg", {"water": 0.625, "tiger": 0.25}).reindex()

    def n_mentions(*options):
        given = tmp_path / "out", "-w", shelf.location, "--format", form, "--overwrite", *options
        assert cmlmi("export", *given).status == 0
        text = (tmp_path / written).read_text()
        return text.count('"category_id": 2' if form == "coco" else "tiger")

    assert n_mentions() == 0
    assert n_mentions("--min-probability", 0) > 0


def test_a_word_that_abstains_is_left_out_and_counted(shelf, cmlmi):
    bars = np.where(np.array(shelf.words) == "water", np.inf, 0.5)
    Arrays(shelf.model)["thresholds"] = np.tile(bars, (100, 1))
    outcome = cmlmi("export", "-w", shelf.location, "--precision", 0.8)
    assert "1 of 5 words abstain" in outcome.err
    assert (",tiger,model" in outcome.out, "water" in outcome.out) == (True, False)
