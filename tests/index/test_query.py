import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.query import UnknownWord, offers, parse, quote, wanted_words
from cmlmi_spark.words.spelling import tidy_spelling
from cmlmi_spark.words.vocabulary import Vocabulary

WORDS = [
    *("sky", "sea", "black", "white", "black and white", "tall grass", "grass", "Turkey"),
    *("turkey", "mercury (planet)", '5" nail', "NOT FOR SALE", "Straße"),
]


def vocabulary(words=WORDS):
    return Vocabulary(words, [0.1] * len(words), range(len(words), 0, -1), keep_case=True)


def spelt_out(query):
    if isinstance(query, int):
        return WORDS[query]
    return (query.operator, *map(spelt_out, query.operands))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  SKY ", "sky"),
        ("STRASSE", "Straße"),
        ("sky sea", ("AND", "sky", "sea")),
        ("sky and sea or grass", ("OR", ("AND", "sky", "sea"), "grass")),
        ("sky NOT sea grass", ("AND", "sky", ("NOT", "sea"), "grass")),
        ("NOT(sky OR sea)", ("NOT", ("OR", "sky", "sea"))),
        ('"Tall  Grass" sky', ("AND", "tall grass", "sky")),
        ("sky tall grass", ("AND", "sky", "tall grass")),
        ("black and white", "black and white"),
        ("black AND white", ("AND", "black", "white")),
        ("(mercury (planet) OR sky)", ("OR", "mercury (planet)", "sky")),
        ('5" nail OR "5"" nail"', ("OR", '5" nail', '5" nail')),
        ("NOT FOR SALE", "NOT FOR SALE"),
        ("turkey Turkey TURKEY", ("AND", "turkey", "Turkey", "Turkey")),
    ],
)
def test_parses(text, expected):
    assert spelt_out(parse(text, vocabulary()).query) == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "lacks a word at its end"),
        ("sky AND", "lacks a word at its end"),
        ("OR sky", "lacks a word before 'OR'"),
        ("sky ()", "lacks a word before"),
        ("(sky", "never closed"),
        ("sky)", "closes nothing"),
        ('"tall grass', "never closes it"),
        ("(" * 5000, "too long"),
    ],
    ids=range(8),
)
def test_says_what_is_wrong(text, complaint):
    with pytest.raises(InputError, match=complaint):
        parse(text, vocabulary())


def test_an_unknown_word_gets_the_nearest():
    with pytest.raises(UnknownWord) as raised:
        parse("sky AND gras", vocabulary())
    assert raised.value.nearest[:2] == ["grass", "tall grass"]
    assert len(vocabulary().nearest("zzzz")) == 3


def test_completes_starts_of_words_before_later_parts():
    assert vocabulary().complete("GR") == ["grass", "tall grass"]
    assert vocabulary().complete("s", limit=2) == ["sky", "sea"]


def test_a_word_under_two_nots_is_wanted():
    assert wanted_words(parse("sky NOT (sea NOT black)", vocabulary()).query) == {0, 2}


@given(st.text(' "()aNOT%\\', min_size=1).map(tidy_spelling).filter(bool))
def test_any_word_can_be_quoted(word):
    query = parse(f"sky AND {quote(word)}", vocabulary(["sky", word])).query
    assert query.operands == (0, 1)


PANTRY = [
    *("Red-Bell-Pepper", "hot", "dog", "hot-dog", "ice-cream", "ice_cream", "tall grass", "cat"),
    *("bird's nest", "bird\u2019s nest", "big", "red", "T-shirt", "5"),
]
SYNONYMS = {"cat": "cat", "kitty": "cat", "big cat": "cat", "hound": "wolf", "hot": "dog"}


def pantry():
    return Vocabulary(PANTRY, [0.1] * len(PANTRY), range(len(PANTRY), 0, -1), False, SYNONYMS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("red bell pepper", ["Red-Bell-Pepper"]),
        ('"red bell pepper"', ["Red-Bell-Pepper"]),
        ("red_bell\u2013pepper", ["Red-Bell-Pepper"]),
        ("cat (red bell pepper) red", ["cat", "Red-Bell-Pepper", "red"]),
        ("t shirt OR tall-grass", ["T-shirt", "tall grass"]),
        ("hot dog", ["hot", "dog"]),
        ('"hot dog"', ["hot-dog"]),
        ("ICE-CREAM ice_cream", ["ice-cream", "ice_cream"]),
        ("Bird's Nest OR Bird\u2019s Nest", ["bird's nest", "bird\u2019s nest"]),
        ("KITTY dog", ["cat", "dog"]),
        ("big cat", ["cat"]),
        ("big-cat", ["cat"]),
    ],
)
def test_other_names_find_a_word_and_its_own_spelling_wins(text, words):
    query = parse(text, pantry()).query
    assert [PANTRY[it] for it in getattr(query, "operands", [query])] == words


def test_a_phrase_that_could_be_one_word_is_pointed_out():
    assert parse("cat hot dog", pantry()).passed_over == {"hot dog": "hot-dog"}
    assert parse("hot AND dog OR red bell pepper OR tall grass", pantry()).passed_over == {}


@pytest.mark.parametrize(
    ("text", "word", "corrected"),
    [
        ("cat  AND (dgo OR red)", "dog", "cat  AND (dog OR red)"),
        ('NOT "tal gras" cat', "tall grass", 'NOT "tall grass" cat'),
        ("cat tall gras dog", "tall grass", 'cat "tall grass" dog'),
        ("cat gras", "tall grass", 'cat "tall grass"'),
        ("red bel peper OR red", "Red-Bell-Pepper", '"Red-Bell-Pepper" OR red'),
        ("kity dog", "cat", "cat dog"),
        ("dog ice cream", "ice_cream", 'dog "ice_cream"'),
    ],
)
def test_a_correction_changes_only_the_word_at_fault(text, word, corrected):
    with pytest.raises(UnknownWord) as raised:
        parse(text, pantry())
    assert raised.value.corrections[word] == corrected


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("cat -dog", ["cat NOT dog"]),
        ("cat -dgo", ["cat NOT dog"]),
        ('cat !"tall grass"', ['cat NOT "tall grass"']),
        ("cat -(dog | sofa)", ["cat NOT(dog OR sofa)"]),
        ("cat without dog", ["cat NOT dog"]),
        ("cat NTO dog", ["cat NOT dog"]),
        ("dog+cat", ["dog AND cat"]),
        ("+dog +cat", ["dog AND cat"]),
        ("dog, cat", ["dog AND cat"]),
        ("dog-cat", ["dog AND cat"]),
        ("sofa NOT dog&cat", ["sofa NOT (dog AND cat)"]),
        ("sofa dog|cat", ["sofa (dog OR cat)"]),
        ("dining table", ["diningtable"]),
        ("cat NOT dinning table", ["cat NOT diningtable"]),
        ("air plane", ["aeroplane"]),
        ("sofa d", ["sofa dog", "sofa diningtable"]),
        ("cta dgo", ["cat dog"]),
        ("r&bb", ['"r&b"']),
        ("cta unicorn", []),
    ],
)
def test_an_offer_keeps_the_meaning_and_works(text, offered):
    known = vocabulary(["cat", "dog", "sofa", "diningtable", "aeroplane", "tall grass", "r&b"])
    with pytest.raises(UnknownWord) as raised:
        parse(text, known)
    assert offers(raised.value, known) == offered


def test_what_is_ambiguous_or_unlearned_is_not_guessed():
    with pytest.raises(UnknownWord, match=r"could be several words.*'ice-cream', 'ice_cream'"):
        parse("ice cream", pantry())
    for text in ("hound", "-5"):
        with pytest.raises(UnknownWord, match="has not learned"):
            parse(text, pantry())


def test_words_that_start_so_come_before_those_spelt_alike():
    words = ["car", "cap", "can", "cathedral", "caterpillar", "cattle egret", "catamaran"]
    assert vocabulary(words).nearest("cat")[:4] == words[3:]
    assert pantry().complete("red b") == pantry().complete("pep") == ["Red-Bell-Pepper"]
    assert pantry().complete("kit") == ["cat"]
