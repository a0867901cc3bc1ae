import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmlmi_spark.collection.words import tidy_spelling
from cmlmi_spark.errors import InputError
from cmlmi_spark.index.query import UnknownWord, parse, quote, wanted_words
from cmlmi_spark.index.vocabulary import Vocabulary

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
    assert spelt_out(parse(text, vocabulary())) == expected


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
    assert wanted_words(parse("sky NOT (sea NOT black)", vocabulary())) == {0, 2}


@given(st.text(' "()aNOT%\\', min_size=1).map(tidy_spelling).filter(bool))
def test_any_word_can_be_quoted(word):
    query = parse(f"sky AND {quote(word)}", vocabulary(["sky", word]))
    assert query.operands == (0, 1)
