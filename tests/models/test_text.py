"""Records' text as a view, on planted pictures whose titles tell what no picture shows."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.features.terms import N_TERMS, folded, terms_of, weighed, words_of
from cmlmi_spark.features.text import TEXT, with_text
from cmlmi_spark.models.basis import Batch, joint_points
from cmlmi_spark.models.calibration import sample
from cmlmi_spark.models.heads.lesson import Lesson
from cmlmi_spark.models.heads.new_words import learn_head
from cmlmi_spark.models.members import text_training
from cmlmi_spark.models.members.text import NAME
from cmlmi_spark.models.model import load_model
from cmlmi_spark.models.tagging import TagChoice, tag_as_json, tag_features
from cmlmi_spark.models.taught_models import with_basis, with_lessons
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.tables import read_table
from tests.models.planted import LIMITS, features_of

# A town in the title gives a country that it never names.
TOWNS = {"Cuzco": "Peru", "Лима": "Peru", "京都": "Japan", "Ōsaka": "Japan", "Oslo": "Norway"}
FILLERS = ["view", "seen", "from", "above", "early", "print", "detail", "of", "the", "morning"]


def town_of(picture):
    return list(TOWNS)[int(picture.content[:6], 16) % len(TOWNS)]


def title_of(picture):
    fillers = np.random.default_rng(int(picture.content[6:12], 16)).choice(FILLERS, 3)
    subject = "windmills" if picture.content[12] in "01" else ""
    return f"{fillers[0]} {subject} {fillers[1]}, {town_of(picture)} ({fillers[2]})"


def rows_of(pictures, title=title_of):
    return [it.row(tags=[*it.tags, TOWNS[town_of(it)]], text=title(it)) for it in pictures]


def titled(pictures):
    return with_text(features_of(pictures), map(title_of, pictures))


def precision_of(model, pictures, word, truth):
    found = model.probabilities(titled(pictures))[:, model.words.index(word)]
    return average_precision_score(list(map(truth, pictures)), found)


def is_in_peru(picture):
    return TOWNS[town_of(picture)] == "Peru"


def has_windmills(picture):
    return "windmills" in title_of(picture)


@pytest.fixture(scope="module")
def learned(shelf, pictures):
    return shelf.learn("fused", rows_of(pictures), vocabulary=["Windmill"], text_columns=["title"])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Café CRÈME", "cafe creme"),
        ("cafe\u0301", "café"),
        ("\uff21\uff22", "ab"),
        ("wind\xadmill, b", "windmill\nb"),
    ],
)
def test_case_accents_and_punctuation_make_no_difference(one, other):
    terms = terms_of([one, other])
    assert terms[[0]].indices.tolist() == terms[[1]].indices.tolist() != []


def test_any_script_has_words():
    assert words_of("京都の寺, हिन्दी भाषा; G-7710") == [*"京都の寺", "हिन्दी", "भाषा", "G", "7710"]


def test_terms_are_those_of_a_plain_loop():
    def plain(text):
        words = text.split()
        runs = (f" {it} "[at:][:n] for it in words for n in (3, 5) for at in range(len(it) + 3 - n))
        return {*((it,) for it in words), *zip(words, words[1:], strict=False), *runs}  # noqa: RUF007

    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(FILLERS, size)) for size in random.integers(0, 6, 30)]
    terms = terms_of(texts)
    shared = [[len(plain(one) & plain(other)) for other in texts] for one in texts]
    assert (terms @ terms.T).toarray().tolist() == shared
    points = weighed(terms, np.ones(N_TERMS))
    sketches = folded(points, 256)
    assert np.abs(sketches @ sketches.T - (points @ points.T).toarray()).mean() < 0.05


def test_a_fold_s_ridge_is_the_one_solved_without_it(learned, pictures):
    job, scorer = learned.trained.job, learned.trained.scorers[1]
    by_content = {it.content.encode(): it for it in pictures}
    batch = Batch(titled([by_content[it] for it in job.examples.contents]), job.basis)
    texts = weighed(terms_of(batch.features[TEXT]), job.basis.arrays["text.rarity"])
    points = joint_points([batch.points(it)[:, 0] for it in scorer.text.views]).astype(float)
    of_pictures = np.exp(-np.square(points[:, None] - points).sum(axis=2) / 2)
    of_texts = (texts @ texts.T).toarray()
    kernel = of_texts + of_pictures / 2 + of_texts * of_pictures + 1
    signals, seen = scorer.text_signals(batch), job.examples.folds != 1
    start = text_training.SHARE_OF_NAME * signals[NAME][:, : job.n_learned]
    targets = (job.examples.marks.toarray()[:, : job.n_learned] - start)[seen]
    system = kernel[seen][:, seen] + text_training.PENALTY * np.eye(seen.sum())
    expected = start + kernel[:, seen] @ np.linalg.solve(system, targets)
    np.testing.assert_allclose(signals["root of ridge with text"] ** 2, expected.clip(0), atol=2e-3)


def test_text_tells_what_no_picture_shows_and_costs_the_pictures_nothing(learned, unseen):
    model = learned.model
    assert precision_of(model, unseen, "Peru", is_in_peru) > 0.98
    assert precision_of(model, unseen, "cow", lambda it: "cow" in it.tags) > 0.98
    told = {it: model.told_by(model.words.index(it)) for it in ("Peru", "cow", "Windmill")}
    assert told == {"Peru": "text", "cow": "picture", "Windmill": None}


def test_an_image_with_no_text_gets_what_a_model_without_text_gives(learned, shelf, unseen):
    plain = shelf.learn("fused", rows_of(shelf.pictures)).model
    texts = [title_of(it) if place % 2 else "" for place, it in enumerate(unseen)]
    found = learned.model.probabilities(with_text(features_of(unseen), texts))
    expected = plain.probabilities(features_of(unseen))
    np.testing.assert_allclose(found[::2, :-1], expected[::2], atol=1e-4)
    np.testing.assert_allclose(learned.model.thresholds(0.9)[:-1], plain.thresholds(0.9), atol=1e-4)
    assert plain.told_by(plain.words.index("Peru")) == "neither"

    tagged = tag_features(
        learned.model, with_text(features_of(unseen), texts), TagChoice(None, precision=0.9)
    )
    countries = [[it.word for it in tags if it.word in TOWNS.values()] for tags in tagged]
    assert not any(countries[::2])
    assert countries[1::2] == [[TOWNS[town_of(it)]] for it in unseen[1::2]]


def test_a_name_counts_before_it_has_an_example(learned, unseen):
    assert precision_of(learned.model, unseen, "Windmill", has_windmills) == 1


def test_a_tag_shows_the_words_that_spoke_for_it(learned, unseen):
    features = with_text(features_of(unseen[:1]), ["Early view of windmills, near CUZCO"])
    [tags] = tag_features(learned.model, features, TagChoice(None))
    spoken = {it.word: tag_as_json(it).get("text") for it in tags}
    assert (spoken["Peru"], spoken["Windmill"], spoken["Japan"]) == (["CUZCO"], ["windmills"], None)


def test_beyond_the_landmarks_and_in_blocks_every_example_s_text_counts(shelf, unseen, monkeypatch):
    monkeypatch.setattr(sample, "PAIRS_A_BLOCK", 300)
    monkeypatch.setattr(text_training, "TEXTS_AT_ONCE", 50)
    monkeypatch.setattr(text_training, "WORDS_A_TASK", 4)
    limits = LIMITS | {"kernel": {"landmarks": 4}, "screen": {"above_words": 0, "dimensions": 4}}
    model = shelf.learn("fused", rows_of(shelf.pictures), text_columns=["title"], **limits).model
    assert precision_of(model, unseen, "Peru", is_in_peru) > 0.9


def test_the_audit_believes_a_tag_that_the_title_bears_out(shelf, pictures):
    cowless = [it for it in pictures if "cow" not in it.tags][:2]
    rows = [it.row(text=title_of(it)) for it in pictures if it not in cowless]
    for picture, title in zip(cowless, ["Where cows once stood", "A view"], strict=True):
        rows.append(picture.row(tags=[*picture.tags, "cow"], text=title))
    model = shelf.learn("fused", rows, text_columns=["title"]).model
    doubts = read_table(model.folder, "audit.parquet").to_pylist()
    wrong = [it["content"] for it in doubts if (it["word"], it["problem"]) == ("cow", "wrong")]
    assert wrong == [cowless[1].content]


def test_teaching_reads_the_text(learned, shelf, pictures, unseen):
    titles = {it.content: title_of(it) for it in pictures}
    joint = "models/" + learned.model.folder.location.rsplit("/", 1)[1]
    model = with_basis(Runner(), shelf.folder, joint, titles, None, lambda _: titles)
    in_oslo = [it.content for it in pictures if town_of(it) == "Oslo"]
    lessons = [Lesson("fjord", in_oslo[:8]), Lesson("windmills", [])]
    name = with_lessons(Runner(), shelf.folder, model, lessons, texts_of=lambda _: titles)
    taught = load_model(shelf.folder.child(name))
    assert precision_of(taught, unseen, "fjord", lambda it: town_of(it) == "Oslo") > 0.7
    assert precision_of(taught, unseen, "windmills", has_windmills) == 1
    assert taught.text_evidence("Two Windmills", taught.words.index("windmills")) == ["Windmills"]
    # The gallery warms up on a word with no name in any text.
    pictures_alone = feature_store(shelf.folder, taught.features)
    head = learn_head(taught.frozen_basis, pictures_alone, Lesson("picture", in_oslo[:2]))
    assert head["gate/weights"].shape == (taught.frozen_basis.axes.shape[0] + 1,)
