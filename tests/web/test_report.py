import pytest
from lxml import html

from cmlmi_spark.web.findings import Findings
from cmlmi_spark.web.plots import count_axis
from tests.export.shelf import AWKWARD_NAMES
from tests.web.evaluated import WORDS, evaluate, evaluated


@pytest.fixture
def shelf(tmp_path):
    return evaluated(tmp_path)


@pytest.fixture
def report(cmlmi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(shelf, *options):
        outcome = cmlmi("report", "-w", shelf.location, *options)
        assert (outcome.status, outcome.out) == (0, "report.html\n"), outcome.err
        return html.parse("report.html").getroot()

    return run


def test_the_page_shows_the_evaluation(shelf, report):
    page, evaluation = report(shelf), shelf.evaluation
    tiles = dict(zip(page.xpath("//dt/text()"), page.xpath("//dd/strong/text()"), strict=True))
    assert tiles["mAP"] == f"{evaluation['map']:.3f}"
    assert tiles["Recall"] == f"{evaluation['recall']:.3f}"
    assert len(page.xpath("//*[@id='examples']//circle")) == len(WORDS) - 1
    assert len(page.xpath("//*[@id='reliability']//circle")) == len(evaluation["reliability"])
    ranked = sorted(evaluation["per_word"], key=lambda word: -word["average_precision"])
    for section, words in (("best", ranked[:5]), ("worst", ranked[:-6:-1])):
        titles = page.xpath(f"//*[@id='{section}']//h3/text()[1]")
        assert [title.strip() for title in titles] == [word["word"] for word in words]
    first = page.xpath("//article")[0]
    assert sorted(first.xpath(".//img/@alt")) == sorted(AWKWARD_NAMES)
    assert (len(first.xpath(".//svg")), len(first.find_class("right"))) == (4, 2)
    last_row = page.xpath("//*[@id='words']//tr")[-1].text_content()
    assert f"{WORDS[-1]} one example" in last_row


def test_the_page_is_self_contained_and_words_stay_text(shelf, report):
    page = report(shelf)
    assert {link[:23] for link in page.xpath("//@src | //@href")} == {"data:image/jpeg;base64,"}
    assert len(page.xpath("//script")) == 1
    assert {word.strip() for word in page.xpath("//th[@scope='row']/text()[1]")} == set(WORDS)


def test_a_deleted_image_leaves_a_gap(shelf, report):
    shelf.images.delete(AWKWARD_NAMES[0])
    first = report(shelf).xpath("//article")[0]
    assert (len(first.xpath(".//img")), len(first.find_class("gone"))) == (4, 1)


def test_a_candidate_measured_out_of_fold_says_so(shelf, report):
    evaluate(shelf.train(["only", "unmeasured"], field="candidate"), "out-of-fold")
    assert "out-of-fold" not in report(shelf).text_content()
    page = report(shelf, "--candidate")
    assert "out-of-fold" in page.text_content()
    assert (len(page.xpath("//article")), page.xpath("//*[@id='worst']")) == (1, [])


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["labels.csv"], "in .html"),
        (["--candidate"], "--no-promote"),
        (["ws/versions/00000001.json/report.html"], "choose"),
        (["-w", "nowhere"], "cmlmi run"),
    ],
)
def test_a_wrong_call_gets_one_line(shelf, cmlmi, monkeypatch, arguments, remedy):
    monkeypatch.chdir(shelf.folder)
    outcome = cmlmi("report", "-w", shelf.location, *arguments)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert remedy in outcome.err


def test_findings_of_a_small_evaluation():
    columns = ("word", "true", "examples", "average_precision")
    rows = [("lucky", 1, 0, 1.0), ("good", 9, 40, 0.7), ("fair", 5, 60, 0.3), ("poor", 5, 2, 0.1)]
    bins = [(100, 0.75, 0.1), (10, 0.85, 0.6), (30, 0.95, 1.0)]
    evaluation = {
        "images": 10,
        "words": 4,
        "per_word": [dict(zip(columns, row, strict=True)) for row in rows],
        "reliability": [
            dict(zip(("tags", "probability", "right"), it, strict=True)) for it in bins
        ],
    }
    found = Findings(evaluation, [])
    assert (found.grades, found.n_uncertain, found.chance) == ((2, 1, 1), 1, 0.5)
    assert found.confident == pytest.approx({"tags": 40, "probability": 0.925, "right": 0.9})
    assert found.bands == [(0, 0, 1, 0, 1.0), (2, 2, 1, 2, 0.1), (40, 60, 2, 50, 0.5)]
    shown = [[word["word"] for word in words] for words in found.best_and_worst]
    assert shown == [["good", "fair"], ["poor"]]


def test_the_axis_of_examples_holds_zero_and_the_most():
    axis = count_axis("Examples", 1001)
    assert list(axis.ticks.values())[-3:] == ["300", "1k", "3k"]
    assert (axis.place(0), axis.place(3000)) == (0, 1)
