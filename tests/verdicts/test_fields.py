"""Fields, from a catalogue to an export, on pictures whose colour can be seen."""

import csv
import io
import json
import shutil
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cmlmi_spark.api.tagger import Tagger
from cmlmi_spark.cli.main import main
from cmlmi_spark.export.word_choice import indexed_model
from cmlmi_spark.index.reader import Index
from cmlmi_spark.index.sql import view_sql
from cmlmi_spark.jobs.answering import undo
from cmlmi_spark.models.calibration.fields import HeldOut, field_bars, fit_shares
from cmlmi_spark.models.calibration.thresholds import PRECISIONS, row_of
from cmlmi_spark.models.field_shares import log_shares
from cmlmi_spark.models.tagging import first_words
from cmlmi_spark.verdicts.recording import Answer, record
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.verdicts.training_data import TrainingData
from cmlmi_spark.web.access import Access
from cmlmi_spark.web.app import create_app
from cmlmi_spark.words.fields import Fields
from cmlmi_spark.words.hierarchy import Hierarchy
from cmlmi_spark.workspace.versions import Workspace

PAINTS = {"Red": (200, 30, 30), "Navy Blue": (20, 30, 120), "Green, dark": (20, 110, 40)}
COLOURS = list(PAINTS)
N_TRAINING, N_LABELLED, N_IMAGES = 45, 57, 63
ONCE = 44


def colour_of(number):
    return "Crimson" if number == ONCE else COLOURS[number % 3]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Most green products have an empty cell, and the last pictures no row."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "images").mkdir()
    rows = [["image", "name", "Colour", "split"]]
    for number in range(N_IMAGES):
        paint = PAINTS.get(colour_of(number), PAINTS["Red"])
        pixels = np.random.default_rng(number).integers(-20, 20, (16, 16, 3)) + paint
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{number:02d}.png")
        is_empty = number % 3 == 2 and (number < 24 or number == N_LABELLED - 1)
        split = "train" if number < N_TRAINING else "test"
        rows.append([f"{number:02d}.png", "A thing", "" if is_empty else colour_of(number), split])
    with (folder / "catalogue.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows[: N_LABELLED + 1])
    (folder / "quick.toml").write_text(
        'features = {extractors = ["colour"], levels = 1}\ntraining = {folds = 3}'
    )
    options = "--labels", folder / "catalogue.csv", "--field", "colour", "-w", folder / "ws"
    with pytest.raises(SystemExit, match="0"):
        main(["run", *map(str, [folder / "images", *options, "--config", folder / "quick.toml"])])
    return folder


@pytest.fixture
def shop(trained, tmp_path, cmlmi):
    """Runs a command on a copy of the workspace."""
    shutil.copytree(trained / "ws", tmp_path / "ws")

    def run(*arguments, status=0):
        outcome = cmlmi(*arguments, "-w", tmp_path / "ws")
        assert outcome.status == status, outcome.err
        return outcome.err if status else outcome.out

    def by_image(*arguments):
        lines = map(json.loads, run(*arguments, "--format", "jsonl").splitlines())
        return {it["image"].rpartition("/")[2]: it for it in lines}

    def correct(text):
        (tmp_path / "more.csv").write_text(text)
        return json.loads(run("correct", tmp_path / "more.csv", "--json"))

    run.by_image, run.correct, run.images = by_image, correct, trained / "images"
    run.workspace = Workspace.at(tmp_path / "ws")
    return run


def value(line):
    return tuple(line["fields"]["colour"][it] for it in ("value", "accepted", "source"))


def standing(shop, image):
    said = Verdicts.of(shop.workspace, shop.workspace.current()).standing().to_pylist()
    return [(it["word"], it["answer"]) for it in said if it["image"] == image]


def test_every_output_gives_one_value(shop, tmp_path):
    annotated = shop.by_image("annotate", shop.images, "--precision", 0.8)
    exported = shop.by_image("export", "--precision", 0.8)
    for number in (2, *range(N_LABELLED, N_IMAGES)):
        name, expected = f"{number:02d}.png", (colour_of(number), True, "model")
        assert value(annotated[name]) == value(exported[name]) == expected
    assert value(exported["00.png"]) == ("Red", True, "person")
    assert value(annotated[f"{ONCE}.png"])[:2] != ("Crimson", True)
    found = Tagger(tmp_path / "ws").tag(shop.images / "58.png").fields["colour"]
    assert (found.value, found.accepted) == ("Navy Blue", False)
    shop("export", tmp_path / "out.parquet", "--precision", 0.8)
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert {it["image"]: it["fields"] for it in rows} == {
        name: it["fields"] for name, it in exported.items()
    }


def test_a_csv_has_a_row_an_image_and_its_guesses_are_no_labels(shop):
    rows = list(csv.DictReader(io.StringIO(shop("export", "--format", "csv", "--precision", 1))))
    cells = {it["image"]: (it["colour"], it["colour_source"]) for it in rows}
    assert len(rows) == len(cells) == N_IMAGES
    assert (cells["26.png"], cells["60.png"]) == (("Green, dark", "person"), ("", ""))
    (words := shop.images.parent / "words.csv").write_text("word,uri\ncolour:Red,urn:red\n")
    shop("thesaurus", words)
    text = shop("export", "--format", "csv")
    assert '"{""colour:Red"": ""urn:red""}"' in text
    assert "60.png,,upsert,Red," in text
    assert shop.correct(text)["recorded"] == 0


def test_a_field_gives_one_value_and_leaves_the_top_to_other_words():
    ranked = [("colour:Pink", 0.2), ("colour:Red", 0.7), ("shiny", 0.1), ("matt", 0.05)]
    flat, fields = Hierarchy([], {}), Fields(("colour",))
    assert first_words(ranked, flat, fields, 1) == ["colour:Red", "shiny"]
    assert len(first_words(ranked, flat, fields, None)) == 4


def test_a_csv_holds_no_unlikely_guess_unless_asked(shop):
    shop.correct("image,word,answer\n60.png,colour:Red,no")
    assert "60.png,,upsert,,,," in shop("export", "--format", "csv")
    assert "60.png,,upsert,,,," not in shop("export", "--format", "csv", "--min-probability", 0)
    for command in (["export"], ["annotate", shop.images]):
        assert [it["word"] for it in shop.by_image(*command)["58.png"]["tags"]] == [
            "colour:Navy Blue"
        ]


def test_checks_never_lower_a_fields_bar(shop):
    model = indexed_model(Index.open(shop.workspace))

    def checked(bar):
        checks = {"bars": [bar] * len(PRECISIONS), "shifts": {}, "heads": [], "only_raise": False}
        return replace(model, checks=checks).thresholds(0.8)

    assert np.array_equal(checked(0.05), model.thresholds(0.8))
    assert np.isinf(checked(None)).all()


def test_an_empty_cell_is_not_measured(shop):
    figures = json.loads(shop("evaluate", "--precision", 0.8, "--json"))
    expected = {"images": 11, "accuracy": 1, "accepted": 1, "right": 1, "confusions": []}
    assert figures["fields"]["colour"].items() >= expected.items()
    assert figures["map"] == figures["at_precision"]["precision"] == 1


def test_a_later_yes_replaces_a_value_until_it_is_undone(shop):
    content = Index.open(shop.workspace).image("00.png").content
    batch = record(
        shop.workspace, [Answer("00.png", content, "Colour: navy blue", True)], "x", "me"
    )
    assert [answer for _, answer in standing(shop, "00.png")] == ["yes"]
    line = shop.by_image("export")["00.png"]
    assert value(line) == ("Navy Blue", True, "person")
    assert line["people_tags"] == ["colour:Navy Blue"]
    assert "00.png" not in shop.by_image("search", '"colour:Red"', "--limit", 100)
    with duckdb.connect() as db:
        db.execute(view_sql(Index.open(shop.workspace), "duckdb", "tags"))
        words = db.sql("SELECT image, list(DISTINCT word) FROM tags GROUP BY image").fetchall()
    assert dict(words)["00.png"] == ["colour:Navy Blue"]
    assert len(dict(words)["60.png"]) == 4
    undo(shop.workspace, batch, "x", "me")
    assert standing(shop, "00.png") == [("colour:Red", "yes")]
    assert "00.png" in shop.by_image("search", '"colour:Red"', "--limit", 100)


@pytest.mark.parametrize(
    "answers",
    [
        "image,colour\n57.png,Navy Blue\n60.png,Navy Blue\n59.png,Teal\n62.png,Teal",
        "image,word,answer\n57.png,colour:Red,no",
    ],
)
def test_corrected_values_still_sum_to_at_most_one(shop, answers):
    shop.correct(answers)
    before = shop.by_image("annotate", shop.images, "--top", "all")
    assert len(json.loads(shop("train", "--changed", "--json"))["refitted"]) >= 4
    annotated = shop.by_image("annotate", shop.images, "--top", "all")
    assert annotated["57.png"] != before["57.png"]
    index = Index.open(shop.workspace)
    held = np.array([index.predictions(it) for it in range(len(index.vocabulary.words))])
    for name, line in annotated.items():
        shares = {it["word"]: it["probability"] for it in line["tags"]}
        own = held[:, index.file_number(name)]
        assert max(sum(shares.values()), own.sum()) <= 1 + 1e-6
        assert own.max() == pytest.approx(max(shares.values()), abs=0.05)
    assert json.loads(shop("train", "--changed", "--json"))["refitted"] == []


def test_a_row_with_only_values_denies_no_tag(shop):
    shop.correct("image,tags,colour\n57.png,shiny,\n58.png,matt,\n59.png,,Red")
    index = Index.open(shop.workspace)
    contents = index.contents(["57.png", "58.png", "59.png"])
    verdicts = Verdicts.of(shop.workspace, shop.workspace.current())
    evidence = TrainingData(verdicts, indexed_model(index).features, ["shiny"])
    [lesson] = evidence.lessons(["shiny"], list(contents.values()), 0)
    assert (lesson.yes, lesson.denied) == ([contents["57.png"]], [contents["58.png"]])


def test_a_value_is_renamed_only_within_its_field(shop):
    assert "leave a field" in shop("rename", "colour:Red", "Scarlet", status=2)
    shop("rename", "colour:Red", "Colour: Scarlet")
    assert value(shop.by_image("annotate", shop.images / "57.png")["57.png"])[0] == "Scarlet"
    shop.correct("image,colour\n01.png,Scarlet")
    assert standing(shop, "01.png") == [("colour:Scarlet", "yes")]


def test_the_gallery_asks_only_where_nobody_gave_a_value(shop):
    shop.correct("image,colour\n57.png,Red")
    client = create_app(shop.workspace, Access(public=True)).test_client()
    page = client.get("/field?name=colour").text
    asked = {it for it in range(N_IMAGES) if f'data-image="{it:02d}.png"' in page}
    assert len(asked) == 12
    assert asked <= {*range(2, 24, 3), *range(N_LABELLED + 1, N_IMAGES)}
    assert client.get("/field?name=size").status_code == 404
    shop.correct("image,word,answer\n58.png,colour:Red,yes")
    assert not shop.by_image("review", "--limit", 100).keys() & {"00.png", "57.png", "58.png"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'image,colour,name\na.jpg,"Red; Blue, dark",x\nb.jpg,,y',
            [["colour:Red; Blue, dark"], []],
        ),
        ("Image, COLOUR ,tags\na.jpg, Red ,x;y\na.jpg,red,z", [["x", "y", "z", "colour:red"]]),
        ("image,colour,sold\na.jpg,Red,1", [["colour:Red"]]),
        ("image,colour\na.jpg,Red\na.jpg,Blue", "'a.jpg' several values of 'colour'"),
        ("image,colour\na.jpg,Red\n./a.jpg,Blue", "several values"),
        ("image,colour,tags\na.jpg,Red,colour:Blue", "several values"),
        ("image,color\na.jpg,Red", "no column named 'colour'"),
        ("image,colour,answer\na.jpg,Red,no", "some values are wrong"),
        ("image,colour\na.jpg,#N/A", "formula's error"),
    ],
)
def test_a_column_is_read_as_values(cmlmi, tmp_path, text, expected):
    (tmp_path / "labels.csv").write_text(text)
    outcome = cmlmi("labels", tmp_path / "labels.csv", "--field", "colour", "--format", "jsonl")
    if isinstance(expected, str):
        assert (outcome.status, expected in outcome.err) == (2, True)
    else:
        tags = [sorted(json.loads(it)["tags"]) for it in outcome.out.splitlines()]
        assert tags == list(map(sorted, expected))


@pytest.mark.parametrize("n_labels", [0, 10, 40, 1000])
def test_the_precision_holds_though_the_words_are_too_sure(n_labels):
    """Even the surest are wrong one time in twelve, which only their outcomes can show."""
    random, n_images = np.random.default_rng(n_labels), 20_000
    logits = np.sort(random.normal(0, 6, (n_images, 3)))[:, ::-1]
    places = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    places[random.random(n_images) < 0.08] = 1
    accepted = {0.8: [], 0.97: []}
    for rows in np.arange(10 * n_labels).reshape(10, n_labels):
        held = HeldOut(rows, logits[rows], places[rows])
        bars = field_bars(held, fit := fit_shares(held), rows)
        best = np.exp(log_shares(logits, fit)[:, 0])
        for precision, outcomes in accepted.items():
            outcomes.extend(places[best >= bars[row_of(precision)]] == 0)
    assert np.mean(accepted[0.8]) >= 0.8 if n_labels else not accepted[0.8]
    assert len(accepted[0.97]) < 0.01 * 10 * n_images
    assert n_labels < 1000 or len(accepted[0.8]) > 0.8 * 10 * n_images
