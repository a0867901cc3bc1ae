"""What a training takes from the log."""

import json

import pytest

from cmlmi_spark import Curator
from cmlmi_spark.jobs import retraining
from cmlmi_spark.jobs.label_sources import collect_labels
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.verdicts.training_data import TrainingData
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.catalogue import readable
from cmlmi_spark.workspace.tables import read_table
from tests.index.library import picture

ROWS = [
    {
        "image": f"{n:02d}.png",
        "tags": [("sky", "snow")[n % 2]],
        "split": "train" if n < 8 else "test",
    }
    for n in range(10)
]


@pytest.fixture
def trained(library, ask):
    library.fill(14).extract()
    ask("train", "--labels", library.label_file(ROWS))
    library.reindex()
    return library


def words(library):
    """Each with its number of examples, and whether it has a head."""
    known = Vocabulary.of_model(library.workspace.model_folder(library.workspace.current()))
    return {word: (known.examples[n], n in known.heads) for n, word in enumerate(known.words)}


def lesson(library, word):
    """With the images' numbers in place of their contents."""
    verdicts = Verdicts.of(library.workspace, library.workspace.current())
    files = readable(verdicts.catalogue.read())
    numbers = {it["content"]: int(it["image"][:2]) for it in files.to_pylist()}
    [found] = TrainingData(verdicts, library.settings.features, [word]).lessons(
        [word], list(numbers), 0
    )
    return {
        it: sorted(map(numbers.get, getattr(found, it))) for it in ("yes", "no", "denied", "tests")
    }


def test_a_first_label_file_reaches_training_as_it_was_read(library, ask):
    library.fill(4).extract()
    (path := library.folder / "boxes.csv").write_text(
        "image,word,left,top,right,bottom,group,id,split,complete\n"
        "00.png,sky,0,0,0.5,0.5,g,A,,\n00.png,sky,0.5,0,1,1,g,A,,\n00.png,snow,,,,,g,A,,\n"
        "01.png,snow,0,0,1,0.25,,,,\n02.png,sky,,,,,,,test,\n03.png,sky,,,,,,,,no\n"
    )
    workspace, version = library.workspace, library.workspace.current()
    read = collect_labels(library.spark, workspace, version, str(path), library.settings.labels)
    plan = retraining.Plan.of(workspace, version, library.settings, read, str(path))
    assert plan.labels.drop_columns("text").to_pylist() == read.to_pylist()


def test_training_gets_every_images_text_and_keeps_a_product_together(trained, answer, ask):
    (path := trained.folder / "records.csv").write_text(
        "image,id,title\n00.png,P,Dawn\n02.png,P,\n01.png,Q,Sleet\n10.png,R,=Noon\n"
    )
    answer("10.png,sky,yes")
    ask("train", "--records", path, "--text-column", "TITLE")
    rows = read_table(trained.workspace.folder, trained.workspace.current().labels).to_pylist()
    assert {it["image"]: (it["text"], it["group"]) for it in rows if it["text"]} == {
        "00.png": ("Dawn", "id P"),
        "02.png": ("Dawn", "id P"),
        "01.png": ("Sleet", None),
        "10.png": ("=Noon", None),
    }
    assert ask("train", "--changed")[0]["refitted"] == []
    path.write_text("image,title\n10.png,Midday\n")
    assert ask("train", "--changed", "--records", path)[0]["refitted"] == ["sky"]


def test_questions_and_annotations_show_the_record(trained, ask, cmlmi):
    (path := trained.folder / "records.csv").write_text(
        "image,id,name\n" + "".join(f"{n:02d}.png,00{n},=Sky {n}\n" for n in range(14))
    )
    ask("reindex", "--records", path)
    place = "-w", trained.location, "--format"
    header, row = cmlmi("review", "--limit", 1, *place, "csv").out.splitlines()
    assert header == "image,id,title,word,probability,answer"
    assert row.startswith(f"{row[:2]}.png,00{int(row[:2])},'=Sky {int(row[:2])},")
    path.write_text(f"{header}\n{row.replace(',00', ',', 1)}yes\n")  # As a spreadsheet saves it.
    assert ask("correct", path)[0]["yes"] == 1

    path.write_text("file,id\n01.png,new\n")
    files = (trained.images / it for it in ("01.png", "02.png"))
    lines = cmlmi("annotate", *files, "--records", path, *place, "jsonl").out.splitlines()
    assert [json.loads(it)["id"] for it in lines] == ["new", "002"]


def test_every_training_learns_from_answers_but_none_on_a_test_image(trained, answer, ask):
    trained.put("copy.png", 9)
    trained.reindex()
    answer("10.png,sky,y", "11.png,SKY,y", "01.png,snow,n", "08.png,snow,y", "copy.png,sky,y")
    answer("12.png,heron,y", "08.png,heron,y", "09.png,egret,y", "00.png,stork,n")
    [result] = ask("train")
    assert words(trained) == {"sky": (6, True), "snow": (3, False), "heron": (1, True)}
    assert result["refitted"] == ["sky", "snow", "heron"]
    rows = read_table(trained.workspace.folder, trained.workspace.current().labels).to_pylist()
    rows = {it["image"]: (it["tags"], it["complete"]) for it in rows}
    assert (rows["08.png"], rows["10.png"]) == ((["sky"], True), (["sky"], False))
    assert ask("train", "--changed")[0]["refitted"] == []


def test_a_label_file_replaces_the_training_labels(trained, ask):
    ask("train", "--labels", trained.label_file(ROWS[:4]))
    assert words(trained) == {"sky": (2, False), "snow": (2, False)}
    ask("train")
    assert words(trained) == {"sky": (2, False), "snow": (2, False)}


def test_older_rows_do_not_deny_a_later_word(trained, answer, ask):
    later = [{"image": "10.png", "tags": ["sky", "dusk"]}, {"image": "11.png", "tags": ["sky"]}]
    ask("train", "--labels", trained.label_file([*ROWS, *later]))
    answer("02.png,dusk,no", "12.png,heron,yes")
    assert words(trained)["dusk"] == (1, True)
    assert lesson(trained, "dusk") == {"yes": [10], "no": [2], "denied": [11], "tests": [8, 9]}
    assert lesson(trained, "heron")["denied"] == []
    assert lesson(trained, "snow")["denied"] == [0, 2, 4, 6, 10, 11]


def test_only_changed_words_are_refitted(trained, answer, ask):
    number = trained.workspace.current().number
    trained.rename("00.png", "20.png")
    trained.reindex()
    answer("02.png,sky,yes")
    [result] = ask("train", "--changed")
    assert (result["version"], result["refitted"]) == (number + 1, [])
    snow = trained.index.search("snow", None)
    answer("10.png,sky,no", "11.png,heron,yes")
    assert ask("train", "--changed")[0]["refitted"] == ["heron", "sky"]
    assert trained.index.search("snow", None) == snow
    labels = trained.label_file(
        [*ROWS[1:], ROWS[0] | {"image": "20.png"}, ROWS[1] | {"image": "13.png"}]
    )
    assert ask("train", "--changed", "--labels", labels)[0]["refitted"] == ["snow"]


def test_taught_words_alone_are_trained_and_an_outside_example_outlasts_gc(library, ask, cmlmi):
    library.fill(6).extract()
    assert "--labels" in cmlmi("train", "-w", library.location).err
    (outside := library.folder / "outside.png").write_bytes(picture(40))
    Curator(library.location).teach("heron", [outside, "00.png"])
    outside.unlink()
    ask("gc", "--keep", 1, "--grace-hours", 0)
    assert ask("train")[0]["refitted"] == ["heron"]
    assert words(library) == {"heron": (2, True)}
    library.reindex()
    ask("gc", "--keep", 1, "--grace-hours", 0)
    assert ask("verify")[0]["damaged"] == []
    assert [len(list(library.location.glob(f"{it}/*"))) for it in ("bases", "heads")] == [1, 1]


@pytest.mark.parametrize("step", ["train_jointly", "write_import"])
def test_a_word_taught_during_a_training_is_kept(trained, ask, monkeypatch, step):
    original = getattr(retraining.Plan, step)

    def overlapped(*arguments):
        for word in ("heron", "sky"):
            Curator(trained.location).teach(word, ["11.png"])
        return original(*arguments)

    monkeypatch.setattr(retraining.Plan, step, overlapped)
    ask("train", "--labels", trained.label_file(ROWS))
    assert words(trained) == {"sky": (5, True), "snow": (4, False), "heron": (1, True)}


def test_a_candidates_labels_wait_for_its_promotion(trained, ask, said):
    ask(
        "train",
        "--no-promote",
        "--labels",
        trained.label_file([*ROWS, ROWS[0] | {"image": "12.png"}]),
    )
    assert said("--image", "12.png") == []
    ask("promote")
    assert said("--image", "12.png") == ["12.png,sky,yes"]


def test_an_audit_leaves_out_what_has_been_answered(trained, ask):
    asked = ask("audit")
    lines = map(json.dumps, [asked[0] | {"answer": "no"}, *asked[1:]])
    (path := trained.folder / "audit.jsonl").write_text("\n".join(lines))
    assert ask("correct", path)[0]["recorded"] == 1
    assert ask("audit") == asked[1:]


@pytest.mark.parametrize(
    ("pattern", "is_rebuilt"),
    [
        ("index/sketches/*", True),
        ("index/overlays/*", True),
        ("heads/*", False),
        ("bases/*/*.npy", False),
    ],
)
def test_verify_knows_what_teaching_stores(trained, cmlmi, ask, pattern, is_rebuilt):
    Curator(trained.location).teach("heron", ["11.png"])
    indexed, path = trained.indexed(), max(trained.location.glob(pattern))
    path.write_bytes(path.read_bytes()[:-9])
    assert path.name in cmlmi("verify", "-w", trained.location).out
    assert cmlmi("verify", "--repair", "-w", trained.location).status == (not is_rebuilt)
    if is_rebuilt:
        assert trained.indexed() == indexed
    else:
        ask("train")
        trained.reindex()
        assert (ask("verify")[0]["damaged"], words(trained)["heron"]) == ([], (1, True))
