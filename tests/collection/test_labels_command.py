import json

import pytest


@pytest.fixture(autouse=True)
def collection(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/zoo").mkdir(parents=True)
    for name, content in [("1", "same"), ("2", "same"), ("3", "else")]:
        (tmp_path / f"photos/zoo/{name}.jpg").write_text(content)
    (tmp_path / "labels.csv").write_text(
        "image,tags,split\nzoo\\1,tiger;tall grass,train\nzoo/2.jpg,Tiger,test\n"
        "zoo/3.jpg,tiger,test\ngone.jpg,tiger,train\n"
    )


def test_rows_go_to_standard_output_and_findings_to_standard_error(cmlmi):
    outcome = cmlmi("labels", "labels.csv", "--images", "photos", "--format", "jsonl")
    assert outcome.status == 0
    assert [json.loads(line) for line in outcome.out.splitlines()] == [
        {"image": "zoo/1.jpg", "tags": ["tiger", "tall grass"], "split": "train"},
        {"image": "zoo/2.jpg", "tags": ["tiger"], "split": "test"},
        {"image": "zoo/3.jpg", "tags": ["tiger"], "split": "test"},
    ]
    assert "text with commas, header on line 1" in outcome.err
    assert "1 of 4 label rows match no image" in outcome.err
    assert "identical to training images ('zoo/2.jpg = zoo/1.jpg')" in outcome.err
    assert "Words: 2, most often 'tiger' (3)" in outcome.err


def test_the_csv_reads_back_the_same(cmlmi, tmp_path):
    rows = [
        {"image": "-a.jpg", "tags": ["=1+1", "b"], "split": "train", "complete": False, "id": "07"},
        {"image": "b.jpg", "tags": ["Paris, France", 'a "b";c'], "rejected": ["b"]},
    ]
    (tmp_path / "in.json").write_text(json.dumps(rows))
    printed = cmlmi("labels", "in.json", "--format", "csv").out
    assert "'=1+1" in printed
    (tmp_path / "out.csv").write_text(printed)
    first, second = (cmlmi("labels", name, "--format", "jsonl") for name in ("in.json", "out.csv"))
    assert first.out == second.out
    assert json.loads(second.out.splitlines()[0]) == rows[0] | {"rejected": []}


def test_options_override_the_config_file(cmlmi, tmp_path):
    (tmp_path / "c.toml").write_text('[labels]\nkeep_case = true\ntag_separator = "none"\n')
    outcome = cmlmi("labels", "labels.csv", "--config", "c.toml", "--tag-separator", ";")
    assert "tiger; tall grass" in outcome.out
    assert "Tiger" in outcome.out


def test_folders_and_keywords_need_the_images(cmlmi):
    table = cmlmi("labels", "folders", "--images", "photos").out
    assert table.splitlines()[1].split() == ["zoo/1.jpg", "zoo", "train"]
    outcome = cmlmi("labels", "embedded")
    assert (outcome.status, outcome.out) == (2, "")
    assert "--images" in outcome.err


def test_embedded_keywords_of_real_files(cmlmi, shared_data):
    outcome = cmlmi("labels", "embedded", "--images", shared_data / "formats/keywords")
    assert "Images: 12, of which 0 for testing and 0 without tags" in outcome.err
    assert "Frost; Yard" in outcome.out


def test_it_says_which_images_are_left_out_or_will_be_skipped(cmlmi, tmp_path):
    (tmp_path / "photos/zoo/4.jxr").write_bytes(b"\xff\x0a")
    (tmp_path / "c.toml").write_text('[collection]\nexclude = ["1.jpg"]\n')
    options = "--images photos --config c.toml --exclude 2.jpg --exclude 3.* --format jsonl"
    outcome = cmlmi("labels", "folders", *options.split())
    assert [json.loads(line)["image"] for line in outcome.out.splitlines()] == ["zoo/4.jxr"]
    assert "Images left out (excluded by 2.jpg): 1" in outcome.err
    assert "'zoo/4.jxr' will be skipped: JPEG XR" in outcome.err
