"""`train --changed` as a scheduled job meets checks, and answers that ruin some words."""

import json
import re
from pathlib import Path

from cmlmi_spark.evaluation.comparison import Comparison, Objection
from cmlmi_spark.jobs.refitting import _comparison, refit_changed
from cmlmi_spark.jobs.whole_job import run_without_labels
from cmlmi_spark.models.checked_thresholds import learned_digest
from cmlmi_spark.review.checking import draw
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.verdicts.recording import Answer, record
from tests.teaching.classroom import SETTINGS


def test_ruined_words_wait_in_a_candidate_while_the_others_are_learned(classroom, cmlmi):
    room, ruined = classroom("trained"), {"brick", "grass", "gravel"}
    scenes = [it for it in room.scenes if it.split == "train"]
    contents = room.index.contents([it.image for it in scenes])

    def answer(word, said):
        answers = (Answer(it.image, contents[it.image], word, said(it)) for it in scenes)
        record(room.workspace, answers, "correct")

    def night():
        outcome = cmlmi("train", "-w", room.location, "--changed", "--json")
        assert outcome.status == 0
        return json.loads(outcome.out)

    def tags():
        return {key: tag.probability for key, tag in room.tags().items() if key[1] in ruined}

    before = tags()
    for word in ruined:
        answer(word, lambda scene, word=word: scene.background != word)
    answer("wall", lambda scene: scene.background == "brick")
    said = night()
    assert (said["promoted"], said["refitted"]) == (False, ["wall"])
    assert "'brick'" in said["reason"]
    assert tags().items() <= before.items()
    first = room.workspace.current()
    assert learned_digest(room.workspace.candidate_folder(first)) != learned_digest(
        room.model.folder
    )

    assert night()["refitted"] == []
    assert room.workspace.current().model == first.model

    for word in ruined:
        answer(word, lambda scene, word=word: scene.background == word)
    assert night()["promoted"]
    assert room.workspace.current().candidate is None


def test_checks_measure_the_model_until_it_is_replaced_and_teach_it_nothing(classroom, cmlmi):
    room = classroom("trained")

    def run(*arguments):
        return json.loads(cmlmi(*arguments, "-w", room.location, "--json").out)

    truth = {it.image: it.tags for it in room.scenes}
    tags = [(it["image"], it["content"], it["word"]) for it in draw(room.index, 0.8, 9).to_pylist()]
    record(room.workspace, (Answer(*it, it[2] in truth[it[0]]) for it in tags), "correct")
    assert run("evaluate", "--precision", 0.8)["at_precision"]["checked"] == 0
    assert run("train", "--changed", "--metrics", "night.prom")["refitted"] == []
    figure = run("evaluate", "--precision", 0.5)["at_precision"]
    assert figure["checked"] == 9
    assert figure["low"] <= figure["precision"] <= figure["high"]
    assert re.search(r"^cmlmi_precision_checked\S+ 9", Path("night.prom").read_text(), re.M)

    room.train()
    assert run("status")["at_precision"]["checked"] == 0


def test_answers_that_are_taken_back_are_unlearned_however_much_they_helped(classroom, monkeypatch):
    room = classroom("trained")
    before = learned_digest(room.model.folder)
    answers = [(it.image, "brick", it.background == "brick") for it in room.scenes[-10:]]
    room.curator.correct(answers)
    assert refit_changed(Runner(), room.workspace)[1] is None
    assert learned_digest(room.model.folder) != before
    monkeypatch.setattr(Comparison, "clearly_worse", lambda _: Objection("labels", "it fell"))
    room.curator.correct((image, word, "withdrawn") for image, word, _ in answers)
    assert refit_changed(Runner(), room.workspace)[1] is None
    assert learned_digest(room.model.folder) == before


def test_a_word_known_by_its_name_outlasts_answers_and_a_mistyped_one_does_not(classroom):
    room = classroom("extracted")
    first, second = (it.image for it in room.scenes[:2])
    Path("titles.csv").write_text(f"image,title\n{first},A windmill")
    settings = SETTINGS | {
        "training": {"text_columns": ["title"]},
        "records": {"file": "titles.csv"},
    }
    run_without_labels(Runner(), room.workspace, str(room.images), load_settings(None, settings))
    room.curator.teach("windmill", [])
    for said in (False, True, "withdrawn"):
        room.curator.correct([(second, "windmill", said), (second, "wndmill", said)])
        room.curator.teach_changed()
        assert room.model.words == ["windmill", *["wndmill"] * (said is True)]


def test_freed_test_images_no_longer_judge_the_words_that_learn_from_them(classroom, cmlmi):
    room = classroom("trained")
    rows = (room.folder / "labels.csv").read_text().splitlines()
    Path("fewer.csv").write_text("\n".join(it for it in rows if not it.endswith(",test")))
    assert cmlmi("train", "-w", room.location, "--changed", "--labels", "fewer.csv").status == 0
    version = room.workspace.current()
    labels = _comparison(Runner(), room.workspace, version, version.model).new.labels
    assert set(labels["split"].to_pylist()) == {"train"}
