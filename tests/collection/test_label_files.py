import gzip
import json
import os
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cmlmi_spark.errors import InputError
from cmlmi_spark.jobs.label_sources import check_labels
from cmlmi_spark.labels.cells import NoAnswersError
from cmlmi_spark.labels.matching import with_tidy_names
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.labels.synonyms import as_known
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.vocabulary import Vocabulary

CLEAN = "image,tags\nzoo/1.jpg,tiger;tall grass\nété.jpg,007;NA\n3.jpg,\n"
TAGS = {"zoo/1.jpg": ["tiger", "tall grass"], "été.jpg": ["007", "NA"], "3.jpg": []}
RECORDS = [{"image": image, "tags": tags} for image, tags in TAGS.items()]
COCO = {
    "images": [{"id": number, "file_name": image} for number, image in enumerate(TAGS)],
    "categories": [
        {"id": number, "name": word}
        for number, word in enumerate(["tiger", "tall grass", "007", "NA"])
    ],
    "annotations": [
        {"image_id": word // 2, "category_id": word, "bbox": [0, 0, 1, 1]}
        for word in (0, 0, 1, 2, 3)
    ],
}
FORMS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": 'sep=;\nimage;tags\nzoo/1.jpg;"tiger;tall grass"\nété.jpg;007;NA\n3.jpg\n',
    "title": "Images, tagged in May\n,\n" + CLEAN.replace("\n", "\n,\n\n"),
    "bars": CLEAN.replace(";", " | "),
    "commas": 'File Name, Keywords\n./zoo/1.jpg, "tiger, tall grass" \nété.jpg,007,NA\n3.jpg,',
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "joined files": CLEAN + "\ufeff" + CLEAN,
    "line breaks": 'path,label\nzoo/1.jpg,"tiger\ntall grass"\nété.jpg,"007\r\nNA"\n3.jpg,\n',
    "pandas": ",image,tags\n0,zoo/1.jpg,\"['tiger', 'tall grass']\"\n1,été.jpg,['007' 'NA']\n"
    "2,3.jpg,[]",
    "code fence": f"```csv\n{CLEAN}```\n",
    "spark arrays": 'image,tags\nzoo/1.jpg,"[tiger, tall grass]"\nété.jpg,"[007, NA]"\n3.jpg,[]',
    "postgres": 'image\ttags\nzoo/1.jpg\t{tiger,"tall grass"}\nété.jpg\t{007,NA}\n3.jpg\t{}',
    "tuples and sets": "image\ttags\nzoo/1.jpg\t('tiger', 'tall grass')\n"
    "été.jpg\t{'007', 'NA'}\n3.jpg",
    "label studio": 'image\tlabel\nzoo/1.jpg\t{"choices": ["tiger", "tall grass"]}\n'
    'été.jpg\t[{"x": 1.5, "rectanglelabels": ["007"]}, {"x": 2, "polygonlabels": ["NA"]}]\n3.jpg',
    "row per tag": "FILE,TAG\nzoo/1.jpg,tiger\nété.jpg,007\nzoo/1.jpg,tall grass\nété.jpg,NA\n"
    "3.jpg,",
    "numbered": "image,Tag 1,Tag 2\nzoo/1.jpg,tiger,tall grass\nété.jpg,007,NA\n3.jpg,,\n",
    "column per word": "image,tiger,tall grass,007,NA\nzoo/1.jpg,1,1.0e+00,0,0\nété.jpg,,0,TRUE,x\n"
    "3.jpg,0,0,FALSE,\nTotal,1,1,1,1\n",
    "json lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "mixed json lines": '{"file": "zoo/1.jpg", "tags": "tiger;tall grass"}\n'
    '{"file": "été.jpg", "tags": ["007", "NA", null]}\n{"file": "3.jpg", "more": {}}\n',
    "json array": json.dumps(RECORDS, indent=1),
    "coco": json.dumps(COCO) + "\n",
    "indented coco": json.dumps(COCO, indent=1),
}


@pytest.fixture
def read(tmp_path):
    def read(content=None, **settings):
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "labels").write_bytes(data)
        return with_tidy_names(read_labels(str(tmp_path / "labels"), LabelSettings(**settings)))

    return read


def tags_of(labels):
    assert labels.schema == LABELS
    return dict(zip(labels["image"].to_pylist(), labels["tags"].to_pylist(), strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one(read, form, caplog):
    labels = read(FORMS[form])
    assert tags_of(labels) == TAGS
    assert labels == read(CLEAN)
    assert "WARNING" not in caplog.text


def test_parquet_as_a_file_and_as_a_folder(read, tmp_path):
    table = pa.Table.from_pylist([row | {"id": 7.0, "box": {"x": 1}} for row in RECORDS])
    pq.write_table(table, tmp_path / "labels")
    assert tags_of(read()) == TAGS
    assert read()["id"].to_pylist() == ["7"] * 3
    pq.write_to_dataset(table, tmp_path / "parts")
    assert read_labels((tmp_path / "parts").as_uri(), LabelSettings()) == read()


@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_folder_of_text_parts(tmp_path, form):
    texts = {
        "csv": ["image,tags\na,cat;dog\n", "image,tags\n", "", "image,tags\nb,\n"],
        "json": ['{"image": "a", "tags": ["cat", "dog"]}\n', "", "", '{"image": "b"}\n'],
    }
    for number, text in enumerate(texts[form]):
        part = tmp_path / f"split={'test' if number else 'train'}" / f"part-{number}.{form}"
        part.parent.mkdir(exist_ok=True)
        part.write_text(text)
        part.with_name(f".{part.name}.crc").write_bytes(b"crc\xff")
    (tmp_path / "_SUCCESS").touch()
    labels = read_labels(str(tmp_path), LabelSettings())
    assert tags_of(labels) == {"b": [], "a": ["cat", "dog"]}
    assert labels["split"].to_pylist() == ["test", "train"]
    (tmp_path / "split=test").rename(tmp_path / "split=tset")
    with pytest.raises(InputError, match=r"(line 2|item 1) of split=tset/part-3"):
        read_labels(str(tmp_path), LabelSettings())


def test_a_pipe_and_an_object_are_read_as_files_are(bucket):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(FORMS["json array"].encode())
    check_labels(f"/dev/fd/{reading}", LabelSettings())
    assert tags_of(read_labels(f"/dev/fd/{reading}", LabelSettings())) == TAGS
    os.close(reading)
    for name in ("labels.csv", "parts/part-0.csv"):
        with Folder(bucket).writing(name) as file:
            file.write(CLEAN.encode())
        assert tags_of(read_labels(f"{bucket}/{name.split('/')[0]}", LabelSettings())) == TAGS


def test_a_workbook_is_read_as_it_is_shown(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("May")
    rows = [["zoo/1.jpg", "tiger;tall grass"], ["été.jpg", 7], ["été.jpg", "NA"], ["3.jpg"]]
    for row in [["Images"], [], ["Filename", "Labels"], *rows]:
        sheet.append([None, *row])
    sheet["C5"].number_format = "000"
    book.save(tmp_path / "labels")
    assert tags_of(read()) == TAGS

    book.copy_worksheet(sheet)
    book.save(tmp_path / "labels")
    with pytest.raises(InputError, match="several sheets"):
        read()
    assert tags_of(read(sheet="May")) == TAGS


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ("a  b", " ", ["a", "b"]),
        ("a b", "space", ["a", "b"]),
        ("a, b", "none", ["a, b"]),
        ("a, b;c", ";", ["a, b", "c"]),
        ("a, b;c", ";,", ["a", "b", "c"]),
        ("a/b / c.d", " / ", ["a/b", "c.d"]),
    ],
)
def test_named_columns_and_separators(read, cell, separator, expected):
    names = {"image_column": "Scan", "tags_column": "subject", "tag_separator": separator}
    assert tags_of(read(f'scan,Subject\n1.jpg,"{cell}"', **names)) == {"1.jpg": expected}


def test_a_lists_items_are_never_parted(read):
    assert tags_of(read('{"image": "a", "tags": ["Paris, France"]}')) == {"a": ["Paris, France"]}


def test_brackets_alone_make_no_list(read):
    labels = read('image\ttags\na\t[unsorted]\nb\t("x" rated);{y}\nc\t["\\u00e9", "a\\/b"]\n')
    assert tags_of(labels) == {"a": ["[unsorted]"], "b": ['("x" rated)', "{y}"], "c": ["é", "a/b"]}


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("Confidence", "1", "0"),
        ("probability", "1.0", "0.0"),
        ("is_present", "TRUE", "FALSE"),
        ("verdict", "correct", "wrong"),
        ("Applies", "1", "-1"),
        ("absent", "no", "yes"),
        ("wrong", "", "x"),
        ("rejected", "0", "1"),
    ],
)
def test_a_row_that_denies_its_tag_rejects_it(read, caplog, name, yes, no):
    labels = read(f"image,tag,{name}\na,heron,{yes}\na,lake,{no}\nb,lake,{yes}\nb,heron,{no}\n")
    assert labels == read("image,tags,rejected\na,heron,lake\nb,lake,heron\n")
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(("tag", "rejected"), [("slide", "negative"), ("7", "1")])
def test_a_rejected_word_is_no_verdict(read, tag, rejected):
    (row,) = read(f"image,tags,rejected\na,{tag},{rejected}\n").to_pylist()
    assert (row["tags"], row["rejected"]) == ([tag], [rejected])


@pytest.mark.parametrize(
    "content",
    [
        'image,word,answer\na,heron,yes\na,"Paris, France",no\nb,heron,no\nb,lake,\nc,lake,\n',
        "Answer;Probability;Word;Image\nYes.;0;heron;a\nN;0,9;Paris, France;a\n0;1;heron;b\n",
        '{"image": "a", "word": "heron", "answer": true}\n{"image": "c", "word": "x", '
        '"answer": null}\n{"image": "a", "word": "Paris, France", "answer": "no"}\n'
        '{"image": "b", "word": "heron", "answer": false}',
    ],
)
def test_an_answered_table_says_only_what_was_answered(read, caplog, content):
    assert read(content).select(["image", "tags", "rejected", "complete"]).to_pylist() == [
        {"image": "a", "tags": ["heron"], "rejected": ["Paris, France"], "complete": False},
        {"image": "b", "tags": [], "rejected": ["heron"], "complete": False},
    ]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("SourceFile,FileName,Directory", "./a.jpg,a.jpg,.", "./2006/a.jpg,a.jpg,./2006"),
        ("SourceFile", "a.jpg", "2006/a.jpg"),
        ("file,path", "a,a.jpg", "a,2006\\a.jpg"),
        ("File Name,Directory", "a.jpg,.", "a.jpg,2006"),
        ("image,subfolder", "a.jpg,", "a.jpg,2006/"),
        ("Root Folder,File,RelativePath", "x,a.jpg,", "x,a.jpg,2006"),
        ("Camera Folder, File", ", a.jpg", "2006, a.jpg"),
        ("image,Speicherort", "a.jpg,a.jpg", "a.jpg,2006/a.jpg"),
    ],
)
def test_files_of_one_name_stay_apart(read, header, first, second):
    labels = read(f"{header},Keywords\n{first},heron\n{second},beach\n")
    assert tags_of(labels) == {"a.jpg": ["heron"], "2006/a.jpg": ["beach"]}


@pytest.mark.parametrize("name", ["thumbnail", "full path", "folder"])
def test_a_path_that_tells_nothing_apart_leaves_the_name(read, name):
    labels = read(f"image,{name},tag\na.jpg,/old/a.jpg,cat\na.jpg,/old/a.jpg,dog\n")
    assert tags_of(labels) == {"a.jpg": ["cat", "dog"]}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("SourceFile,Name,tag\nx/1/a,a,cat\nx/2/b,b,dog\nx/1/b,b,", {"image_column": "Name"}),
        ("file,RelativePath,tag\na,x\\1,cat\nb,x\\2,dog\n", {}),
        ("Cam,Site,file,tag\n1,x,a,cat\n2,x,b,dog\n", {"folder_column": ["site", "cam"]}),
    ],
)
def test_folders_go_before_the_names(read, content, settings):
    assert tags_of(read(content, **settings)[:2]) == {"x/1/a": ["cat"], "x/2/b": ["dog"]}


@pytest.mark.parametrize(
    "rows",
    [
        'a,"Tiger, Water"\nb,"Water, Tiger"',
        'a,"Tiger,Water"\nb,"Water,Tiger"',
        "a,Tiger.;Water\nb,Water.; Tiger:\nc,Tiger;Water",
    ],
)
def test_capitals_and_closing_marks_make_no_other_words(read, rows):
    assert list(tags_of(read(f"image,tags\n{rows}")).values())[:2] == [
        ["Tiger", "Water"],
        ["Water", "Tiger"],
    ]


def test_a_headings_punctuation_makes_no_second_word(read):
    text = "image,tags\na,Dams--Ohio.;U.S.\nb,Dams\u2014Ohio;C++\nc,Dams -- Ohio;C\nd,Dams -- Ohio"
    assert [it[0] for it in tags_of(read(text)).values()] == ["Dams -- Ohio"] * 4
    assert [it[1:] for it in tags_of(read(text)).values()] == [["U.S."], ["C++"], ["C"], []]


def test_an_entitys_semicolon_parts_nothing(read):
    assert tags_of(read('image,tags\na,"black &amp; white, film"')) == {
        "a": ["black & white", "film"]
    }


def test_every_column_of_a_field_is_read(read):
    text = "file,Subject,Subject[de],Subject 2,Place\na,pier||boat,Kai,fog,Kiel\n"
    assert tags_of(read(text, tags_column="subject")) == {"a": ["pier", "boat", "Kai", "fog"]}
    assert tags_of(read(text, tags_column=["Subject[de]", "Place"])) == {"a": ["Kai", "Kiel"]}


@pytest.mark.parametrize(
    "content",
    [
        'image,word,source,probability\na,"x, y",person,\na,cat,model,1.0\nb,cat,model,0.9\nc,,,',
        'image,word,source,probability,answer\na,"x, y",model,0.4,yes\nb,cat,model,0.9,\n',
        '{"image": "a", "tags": [{"word": "cat"}], "people_tags": ["x, y"], "rejected": []}\n'
        '{"image": "b", "tags": [{"word": "cat"}], "people_tags": [], "rejected": []}\n',
        json.dumps(
            {
                "info": {"description": "Tags from cmlmi"},
                "images": [{"id": it, "file_name": it, "width": 9, "height": 9} for it in "ab"],
                "categories": [{"id": it, "name": it} for it in ("x, y", "cat")],
                "annotations": [
                    {"image_id": image, "category_id": word, "source": source, "score": 0.7}
                    | {"bbox": [1, 1, 2, 2], "whole_image": False}
                    for image, word, source in [("a", "x, y", "person"), ("b", "cat", "model")]
                ],
            }
        ),
        'image,word,probability,box,verdict\na,"x, y",0.4,,yes\nb,cat,1.0,,\n',
    ],
    ids=["csv", "answered csv", "json lines", "coco", "judged annotations"],
)
def test_an_export_gives_only_what_people_said(read, content):
    labels = read(content)
    assert labels.select(LABELS.names) == read('image,word,answer\na,"x, y",yes')
    is_judged = ",yes" in content
    assert labels.to_pydict().get("copied") == (None if is_judged else [["x, y"]])


def test_an_export_of_guesses_alone_is_no_label_file(read):
    with pytest.raises(NoAnswersError):
        read("image,word,source,probability\na,cat,model,1.0\n", tags_column="word")


def test_half_a_character_is_escaped(read):
    assert tags_of(read('{"image": "a", "tags": ["\\ud83d"]}')) == {"a": ["\\ud83d"]}


def test_words_may_be_named_as_columns_are(read):
    labels = read("image,path,group,label,split\na.jpg,1,0,1,train\nb.jpg,0,1,0,test\n")
    assert tags_of(labels) == {"a.jpg": ["path", "label"], "b.jpg": ["group"]}


@pytest.mark.parametrize("word", ["x", "y", "1", "no"])
@pytest.mark.parametrize(
    "form",
    [
        "image,word,answer\na,{},yes",
        "image,word,probability,answer\na,{},1,yes",
        "image,word,answer,done\na,{},yes,1",
        "image,tag,present\na,{},1",
    ],
)
def test_a_word_may_look_like_a_tick(read, form, word):
    assert tags_of(read(form.format(word))) == {"a": [word]}


def test_a_later_files_punctuation_makes_no_new_word(read):
    known = Vocabulary(["Lighthouses", "Dams--Ohio", "No", "No."], [], [], keep_case=False)
    labels = read("image,tags,rejected\na,lighthouses.;No.;Piers.,Dams -- Ohio\n")
    (row,) = as_known(labels, known).to_pylist()
    assert (row["tags"], row["rejected"]) == (["Lighthouses", "No.", "Piers."], ["Dams--Ohio"])


def test_optional_columns_merge_over_an_images_rows(read):
    labels = read(
        "image,tags,Rejected,complete,group,ID,split\n"
        "a,cat;dog,,,,007,\nb,dog,cat;fox,No,,,\na,fox,Dog,no,shoot,8,Test\n"
    )
    assert [list(row.values()) for row in labels.to_pylist()] == [
        ["a", ["cat", "fox"], ["dog"], "test", True, "shoot", "007", []],
        ["b", ["dog"], ["cat", "fox"], "train", False, None, None, []],
    ]


def test_a_file_may_only_reject(read):
    assert read("image,rejected\na,cat|dog\n")["rejected"].to_pylist() == [["cat", "dog"]]


@pytest.mark.parametrize(("last", "expected"), [("train", "test"), ("test", "train")])
def test_validation_rows_stand_in_for_absent_test_rows(read, last, expected):
    labels = read(f"image,tags,split\na,cat,val\nb,cat,valid\nc,cat,{last}\n")
    assert labels["split"].to_pylist() == [expected, expected, last]


def test_spellings_are_one_word_in_the_commonest(read):
    text = "image,tags\na,turkey;Cafe\u0301;null\nb, Turkey ;CAFÉ\0;Café\nc,Turkey\u200b\n"
    assert tags_of(read(text)) == {
        "a": ["Turkey", "Café", "null"],
        "b": ["Turkey", "Café"],
        "c": ["Turkey"],
    }
    assert tags_of(read(text, keep_case=True))["a"] == ["turkey", "Café", "null"]


def test_typographic_variants_are_one_word(read):
    labels = read("image,tags\na,bird's nest\nb,bird\u2019s nest\n")
    assert tags_of(labels) == {"a": ["bird's nest"], "b": ["bird's nest"]}


def test_a_split_may_be_typed_loosely(read):
    labels = read("image,tags,split\na,cat,Train.\nb,cat,\uff54\uff45\uff53\uff54\n")
    assert labels["split"].to_pylist() == ["train", "test"]


def test_test_rows_change_no_training_row(read):
    training = "image,tags,split\na,Cat,train\nb,cat,train\n"
    labels = read(training + "c,Cat;Fox,test\nd,Cat,test\na,dog,test\n")
    assert labels[:2] == read(training)
    assert tags_of(labels)["c"] == ["cat", "Fox"]


def test_synonyms_merge_under_the_first(read, tmp_path):
    synonyms = tmp_path / "synonyms"
    synonyms.write_text("\ufeff# Vehicles\ncar, auto\r\n\ncar;Motor car;;\n")
    labels = read("image,tags\na,AUTO;motor car;bus\nb,Car\n", synonyms=str(synonyms))
    assert tags_of(labels) == {"a": ["car", "bus"], "b": ["car"]}
    for text, message in [("car,auto\nauto,van", "line 2: 'auto'"), ("car = auto", "no synonym")]:
        synonyms.write_text(text)
        with pytest.raises(InputError, match=message):
            read(synonyms=str(synonyms))


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ('image,tags\na,"Paris, France;tower"\n', "'Paris, France' stays one word"),
        ("image,tags\na,cat\n,dog\n", "name no image, and are ignored (line 3)"),
        ("image,tags,split\na,cat,train\na,cat,test\n", "both sides of the split ('a')"),
        ("image,cat,dog,notes\na,1,0,blurred\n", "ignored: 'notes'"),
        ("image,tags\na,<b>cat</b>\n", "holds markup"),
        ("image,tags,tags_de,tags_count\na,cat,Katze,1\n", ": 'tags_de' is not used"),
        ("image,tag,flash\na,cat,1\nb,dog,0\n", "what the rows say under 'flash'"),
        ("image,tags,status\na,cat;dog,new\nb,dog,rejected\n", "under 'status'"),
        ("image,tags,negative\na,cat;dog,yes\n", "under 'negative'"),
    ],
)
def test_what_may_be_a_slip_gets_a_warning(read, caplog, content, warning):
    read(content)
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        ("", "is empty"),
        ("image,tags\n", "no rows"),
        (CLEAN.encode("cp1252"), "not UTF-8 .*0xe9.*CSV UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.jpg,tiger\n", "'a.jpg', 'tiger'.*--image-column"),
        ("image,subject,approved\na,tiger,yes\n", "--tags-column"),
        ("file,path,tags\na,b,c\n", "several columns.*--image-column"),
        ("image,label,keywords\na,b,c\n", "several columns.*--tags-column"),
        ("image,tags,split\n\na,cat,dog,train\n", "line 3: 4 cells"),
        ("image,tags,\na,cat,dog\n", "line 2: 'dog'.*no name"),
        ('image,tags\na,"cat\nb,dog\n', "line 2: a quotation mark"),
        ('image,tags\na,cat;dog\nb,"dog,cat"\n', "line 3.*--tag-separator ';,'"),
        ('image,tag\na,tower\na,"Paris, France"\n', "line 3.*--tag-separator none"),
        ("image,tags\na,cat;dog\nb,bird|heron;lake\n", r"line 3.*--tag-separator ';\|'"),
        ('image,tags\na,Dams\nb,"Doe, Jane"\n', "line 3.*--tag-separator none"),
        ('image,tags\na,"Art, Asian"\nb,"Art, Roman"\nc,Art\n', "line 2.*--tag-separator none"),
        ('image,tags\na,"Bags, pouches, and sacks"\n', "--tag-separator none"),
        ('image,tags\na,"seal (animal, marine)"\n', "--tag-separator none"),
        ('image,tags\na,"art, dutch--history"\n', "--tag-separator none"),
        ('image,tags\na,"1,000 islands"\n', "--tag-separator none"),
        ("image,tags\n1,a b\n2,b c\n3,a c\n4,a b c\n", "--tag-separator space"),
        ("image,tag,correct\na,cat,no\na,dog,maybe\n", "line 3: 'maybe'.*no answer"),
        ("image,tag,confidence\na,cat,1\na,dog,0.2\n", "line 3: '0.2'.*model's guess"),
        ("image,tag\na,cat\nb,#N/A\n", "line 3: '#N/A'"),
        ("file,folder,subfolder,tag\na,x,1,cat\na,y,2,dog\n", "--folder-column"),
        ('{"images": [{"file": "a", "detections": []}]}', "kinds of JSON.*COCO"),
        ('[{"image_id": 1, "category_id": 1, "score": 0.9}]', "kinds of JSON"),
        (json.dumps(COCO).replace('"bbox"', '"score": 0.4, "bbox"'), "model's guess"),
        (json.dumps(COCO).replace('"image_id": 1', '"image_id": "1"'), "with the id '1'"),
        ("image,tags,split\na,cat,tarin\n", "line 2: 'tarin'"),
        ("image,tags,complete\na,cat,maybe\n", "line 2: 'maybe'"),
        ("image,cat,dog\na,1,0\nb,0,2\n", "line 3: '2' in the column 'dog'"),
        ('{"image": "a"}\n{"image": \n', "line 2: not valid JSON"),
        ('{"image": "a"}\n["b"]\n', "line 2: not an object"),
        ('{"image": "a", "tags": [{"word": "cat"}]}', "nested value"),
        ('{"images": [], "annotations": []}', "COCO.*categories"),
        ('image\ttags\na\t{"word": "cat", "score": 1}', "line 2: a nested value"),
        ("image\ttags\na\t[{'word': 'cat'}]", "line 2: a nested value"),
        ('image\ttags\na\t{"choices": ["cat", "do', "line 2: a nested value"),
        ("image,word,answer\na,cat,yes\nb,cat,x\n", "line 3: 'x'.*no answer"),
        ("image,answer\na,no\n", "Add a `word` column"),
        ("image,word,answer\na,,yes\n", "line 2.*about no word"),
        ("image,word,answer\na,cat,\n", "no answers yet"),
        ("image,word,probability,box,note,boxes\na,cat,1.0,,,\n", "a model's guesses"),
        ("image,tag,checked\na,cat,1\na,dog,0\n", "'checked' may say that some tags are wrong"),
        ("image,tag,status\na,cat,new\na,dog,rejected\n", "'status' may say"),
        pytest.param('{"image": ' + "1" * 5000 + "}", "number too long", id="digits"),
        (gzip.compress(b"image,tags", mtime=0), "is compressed"),
        (b"PAR1 cut short", "not valid Parquet"),
        (b"PK\x03\x04 cut short", "not an Excel workbook"),
        (b"\xd0\xcf\x11\xe0", "Save it as plain .xlsx"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
