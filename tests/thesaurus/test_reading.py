import csv
import io
import json

import pytest

from cmlmi_spark.labels import thesauri as reading
from cmlmi_spark.words import concepts
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.versions import Workspace

EXPECTED = {"animal": ("", ""), "big cat": ("animal", ""), "tiger": ("big cat", "Panthera tigris")}
SKOS = "http://www.w3.org/2004/02/skos/core#"
XL = "http://www.w3.org/2008/05/skos-xl#"
PREFIXES = f"@prefix s: <{SKOS}> . @prefix x: <{XL}> . @prefix : <urn:zoo:> .\n"
FILES = {
    "table": "word,broader,synonyms\ntiger,big cat,Panthera tigris\nbig cat,animal,\n",
    "spreadsheet": "\ufeffOur words;;\r\n;;\r\nSynonyms; Word ;Broader Terms;Note\r\n"
    '"Panthera tigris;TIGER";tiger;;old\r\n;Tiger;Big  Cat\r\n;big cat;animal;\r\n;;\r\n',
    "Lightroom": "\ufeff[WHAT]\r\n\tanimal\r\n\t\t[wild]\r\n\t\t\tbig cat\r\n\t\t\t\ttiger\r\n"
    "\t\t\t\t\t{Panthera tigris}\r\n\r\ntiger\r\n",
    "Lightroom with options": "Include On Export,Export Containing Keywords,Export Synonyms,"
    "Person Type Keyword,\nN,Y,Y,N,WHAT\nY,Y,Y,N,\tanimal\nY,Y,Y,N,\t\tbig cat\n"
    "Y,Y,Y,N,\t\t\ttiger\n,,,,\t\t\t\t{Panthera tigris}\n",
    "Turtle": f"""# Our words\n{PREFIXES}
        :all a s:ConceptScheme ; s:prefLabel "Zoo" .
        :a s:prefLabel "animal"@en ; s:narrower :c .
        :c x:prefLabel [ x:literalForm "big cat"@en-GB ] .
        :t s:prefLabel "tiger"@en ; s:altLabel "Panthera tigris" ; s:broader :c, :elsewhere .""",
    "N-Triples": "".join(
        f"<urn:zoo:{subject}> <{SKOS}{name}> {value} .\n"
        for subject, name, value in [
            ("a", "prefLabel", '"animal"'),
            ("c", "prefLabel", '"big cat"'),
            ("c", "broader", "<urn:zoo:a>"),
            ("t", "prefLabel", '"tiger"'),
            ("t", "hiddenLabel", '"Panthera tigris"'),
            ("t", "broader", "<urn:zoo:c>"),
        ]
    ),
    "RDF/XML": f"""<?xml version="1.0"?><!DOCTYPE r:RDF [<!ENTITY s "{SKOS}">]>
        <r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="&s;">
        <Concept r:about="#t"><prefLabel>tiger</prefLabel><altLabel>Panthera tigris</altLabel>
        <broader><Concept><prefLabel>big cat</prefLabel><broader r:resource="#a"/></Concept>
        </broader></Concept><Concept r:about="#a"><prefLabel>animal</prefLabel></Concept>
        </r:RDF>""",
    "JSON-LD": json.dumps(
        {
            "@context": {"@vocab": SKOS},
            "prefLabel": "tiger",
            "altLabel": "Panthera tigris",
            "broader": {"prefLabel": "big cat", "broader": {"prefLabel": "animal"}},
        }
    ),
}


@pytest.fixture
def load(cmlmi, tmp_path):
    def run(text, *options):
        (tmp_path / "words.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cmlmi("thesaurus", tmp_path / "words.txt", "-w", tmp_path / "ws", *options)

    return run


@pytest.fixture
def shown(cmlmi, tmp_path):
    def run():
        rows = csv.reader(io.StringIO(cmlmi("thesaurus", "-w", tmp_path / "ws").out))
        assert next(rows)[:3] == ["word", "broader", "synonyms"]
        rows = list(rows)
        width = 4 if any(row[3:4] not in ([], [""]) for row in rows) else 3  # Without the URIs.
        return {row[0]: tuple(row[1:width]) for row in rows}

    return run


def thesaurus_of(tmp_path):
    workspace = Workspace.at(str(tmp_path / "ws"))
    return Thesaurus.of(workspace, workspace.current())


@pytest.mark.parametrize("form", FILES)
def test_every_format_gives_the_same_words(load, shown, form):
    outcome = load(FILES[form], "--json")
    assert (outcome.status, "Warning" in outcome.err) == (0, False), outcome.err
    assert json.loads(outcome.out)["concepts"] == 3
    assert shown() == EXPECTED


def test_the_printed_table_reads_back(load, cmlmi, tmp_path):
    load('=sum\n\tred; "white", blue\n\t\t{a;b}\n\t\tflag\n')
    load(cmlmi("thesaurus", "-w", tmp_path / "ws").out)
    thesaurus = thesaurus_of(tmp_path)
    assert thesaurus.above("flag") == (thesaurus.word("a;b"), "=sum")
    assert word_key(thesaurus.word("a;b")) == 'red; "white", blue'


def test_a_language_can_be_chosen(load, shown):
    text = PREFIXES + ':t s:prefLabel "tiger"@en, "tigre"@fr . :c s:prefLabel "chat"@fr .'
    load(text)
    assert shown() == {"chat": ("", "", ""), "tiger": ("", "", "tigre")}
    load(text, "--language", "FR")
    assert shown() == {"chat": ("", "", ""), "tigre": ("", "", "tiger")}
    assert "has en, fr" in load(text, "--language", "de").err


def test_other_languages_and_numbers_rename_no_tag(load, shown, cmlmi, tmp_path):
    load(
        PREFIXES
        + """:t s:prefLabel "tarpaulin"@en, "Plane"@de ; s:altLabel "tarp"@en, "Hut"@de, "1925" ;
            s:hiddenLabel 1918 .
        :p s:prefLabel "poison"@en, "Gift"@de . :g s:prefLabel "present"@en ; s:altLabel "gift"@en .
        :c s:prefLabel "Kahn"@de ; s:altLabel "Boot"@de ."""
    )
    tags = ["plane", "hut", "boot", "1918", "1925"]
    for _ in ("as it was set", "as it is printed"):
        thesaurus = thesaurus_of(tmp_path)
        assert list(map(thesaurus.word, [*tags, "tarp", "gift"])) == [*tags, "tarpaulin", "present"]
        assert shown()["tarpaulin"] == ("", "tarp", "1925;Hut;Plane")
        words = Vocabulary(["tarpaulin", "hut"], [0, 0], [1, 1], False).under(thesaurus)
        assert (words.find("plane"), words.find("hut"), words.spelling("plane")) == (0, 1, "plane")
        load(cmlmi("thesaurus", "-w", tmp_path / "ws").out)


def test_a_retired_concept_gives_way_to_its_successor(load, shown):
    load(
        PREFIXES
        + """@prefix o: <http://www.w3.org/2002/07/owl#> . @prefix d: <http://purl.org/dc/terms/> .
        :v s:prefLabel "vehicle" ; o:deprecated false .
        :a s:prefLabel "aircraft" ; s:altLabel "plane", "flyer" ; s:broader :v ; d:replaces :p .
        :p s:prefLabel "plane" ; s:narrower :b . :b s:prefLabel "biplane" .
        :j s:prefLabel "jet" ; o:deprecated true ; d:isReplacedBy :p .
        :f s:prefLabel "flyer" ; o:deprecated "true" .
        :c s:prefLabel "craft" ; d:isReplacedBy :a, :v ."""
    )
    assert shown() == {
        "aircraft": ("vehicle", "flyer;jet;plane"),
        "biplane": ("aircraft", ""),
        "vehicle": ("", ""),
    }


def test_a_name_with_two_meanings_implies_what_both_do(load, tmp_path):
    outcome = load(
        "thing\n\tfruit\n\t\torange\n\t\t\tnavel\n\t\t\t\t{seedless}\n\t\tgrape\n\t\t\t{seedless}\n"
        "\tcolour\n\t\tOrange\nUSA\n\tNew York\n\t\tNew York\n\t\t\tHarlem\n"
    )
    assert "orange (under fruit and colour)" in outcome.err
    assert "seedless (navel, or grape)" in outcome.err
    thesaurus = thesaurus_of(tmp_path)
    assert thesaurus.above("orange") == ("thing",)
    assert set(thesaurus.above("navel")) == {"orange", "fruit", "thing"}
    assert set(thesaurus.above("Harlem")) == {"New York", "USA"}
    assert not thesaurus.knows("seedless")


def test_case_can_be_kept(load, tmp_path):
    load("word,broader\nTurkey,country\nturkey,bird\n", "--keep-case")
    thesaurus = thesaurus_of(tmp_path)
    assert (thesaurus.above("Turkey"), thesaurus.above("turkey")) == (("country",), ("bird",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("word,broader\na,b\nb,c\nc,A\nd,a\n", "cycle: 'a' is under 'b' is under 'c' is under 'a'"),
        ("word,broader\na,a\n", "cycle: 'a' is under 'a'"),
        ("a\n\tb\nb\n\ta\n", "has a cycle: 'a' is under 'b' is under 'a'"),
        (PREFIXES + ':a s:prefLabel "a" ; s:broader :b . :b s:broader :a .', "cycle: 'a'"),
        ("word,synonyms\njaguar,cat\npuma,Cat\n", "line 3: a clash: 'Cat' is a synonym of 'puma'"),
        ("word,synonyms\ncar,auto\nauto,\n", "'auto' is a synonym of 'car', and also a word"),
        ("word,broader\n,animal\n", "line 2: the row has no word"),
        ("word,broader\n", "holds no words"),
        ("term,wider\na,b\n", "header word,broader,synonyms"),
        ("", "neither SKOS"),
        ("\t{cat}\n", "line 1: {cat} has no word above it"),
        ("a\n\té\n".encode("cp1252"), "not UTF-8"),
        (PREFIXES + ":a s:prefLabel", "not valid Turtle"),
        (FILES["RDF/XML"][:-9], "not valid RDF/XML"),
        (PREFIXES + ":a :b :c .", "no skos:prefLabel"),
        ('{"@context": "context.json", "@id": "a"}', "nothing is fetched"),
        ('{"@id": "a", "b": {"@context": [{"@import": "c.json"}]}}', "nothing is fetched"),
        ("word,broader\n" + "".join(f"{n},{n + 1}\n" for n in range(100)), "limit of 100 levels"),
        (f"word,broader\n{'a' * 1001},b\n", "limit of 1,000 characters"),
    ],
    ids=lambda it: ascii(it[:24]),
)
def test_a_fault_is_named_and_nothing_is_stored(load, tmp_path, text, message):
    outcome = load(text)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "ws").exists()


def test_xml_includes_no_other_file(load, shown, tmp_path):
    (tmp_path / "other.txt").write_text("secret")
    entity = f'<!ENTITY more SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'
    load(FILES["RDF/XML"].replace("]>", entity).replace(">tiger<", ">tiger&more;<"))
    assert shown() == EXPECTED


@pytest.mark.parametrize(
    ("module", "name"), [(reading, "MAX_FILE_BYTES"), (concepts, "MAX_CONCEPTS")]
)
def test_a_file_past_a_limit_is_refused(load, monkeypatch, module, name):
    monkeypatch.setattr(module, name, 2)
    assert "over the limit" in load(FILES["table"]).err
