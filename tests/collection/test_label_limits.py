import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cmlmi_spark.errors import InputError
from cmlmi_spark.jobs.label_sources import check_labels
from cmlmi_spark.labels import opening
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.settings.sections import LabelSettings

FORMS = ["csv", "jsonl", "json", "parquet", "xlsx"]
CELL_LIMIT = "limit of 1,000,000 characters"


def write(path, cell):
    rows = [{"image": "a", "tags": "cat", "note": ""}, {"image": "b", "tags": "dog", "note": cell}]
    match path.suffix:
        case ".csv":
            path.write_text(f"image,tags,note\na,cat,\nb,dog,{cell}\n")
        case ".jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        case ".json":
            path.write_text(json.dumps(rows))
        case ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        case ".xlsx":  # openpyxl would cut the cell short.
            book, saved = openpyxl.Workbook(), io.BytesIO()
            for row in [["image", "tags", "note"], ["a", "cat"], ["b", "dog", "CELL"]]:
                book.active.append(row)
            book.save(saved)
            with (
                zipfile.ZipFile(saved) as small,
                zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as large,
            ):
                for name in small.namelist():
                    large.writestr(name, small.read(name).replace(b"CELL", cell.encode()))
    return path


def read(path):
    return read_labels(str(path), LabelSettings())


@pytest.mark.parametrize("form", FORMS)
def test_a_cell_is_read_up_to_the_limit(tmp_path, form):
    assert len(read(write(tmp_path / f"labels.{form}", "é" * 1_000_000))) == 2
    with pytest.raises(InputError, match=rf"(line|row|item) [23].*{CELL_LIMIT}"):
        read(write(tmp_path / f"labels.{form}", "a" * 1_000_001))


@pytest.mark.parametrize("form", FORMS)
def test_a_huge_cell_is_refused_before_it_is_parsed(tmp_path, form):
    with pytest.raises(InputError, match=rf"\.{form}(, line \d)?: .*{CELL_LIMIT}"):
        read(write(tmp_path / f"labels.{form}", "a" * 50_000_000))


def test_a_long_first_line_is_not_taken_for_a_missing_header(tmp_path):
    (tmp_path / "labels").write_text("image," + "a" * 1_000_001)
    with pytest.raises(InputError, match=CELL_LIMIT):
        read(tmp_path / "labels")


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "part-0.csv", "wb") as sparse:
        sparse.truncate(6 * 10**9)
    for source in (tmp_path / "part-0.csv", tmp_path):
        with pytest.raises(InputError, match="limit of 4 GB"):
            read(source)


@pytest.mark.parametrize("form", ["parquet", "xlsx"])
def test_the_unpacked_size_counts(tmp_path, monkeypatch, form):
    monkeypatch.setattr(opening, "MAX_FILE_BYTES", 100_000)
    with pytest.raises(InputError, match="once unpacked, is over the limit"):
        read(write(tmp_path / f"labels.{form}", "a" * 200_000))


@pytest.mark.parametrize(
    ("text", "levels_around"),
    [
        ('{"image": "a", "tags": %s}', 1),
        ('{"image": "a", "tags": "b"}\n{"image": "a", "more": %s}', 1),
        ("image\ttags\na\t%s", 0),
    ],
)
def test_json_nests_up_to_the_limit(tmp_path, text, levels_around):
    def nested(levels):
        depth = levels - levels_around
        (tmp_path / "labels").write_text(text % ("[" * depth + '"b"' + "]" * depth))
        return tmp_path / "labels"

    assert read(nested(100))["tags"].to_pylist() == [["b"]]
    for levels in (101, 100_000):
        with pytest.raises(InputError, match="limit of 100 levels"):
            read(nested(levels))


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
def test_brackets_in_a_string_are_no_nesting_wherever_a_piece_ends(size):
    def pieces(depth):
        data = ("[" * depth + json.dumps(["\\", '"[[[', '\\"[[[']) + ", []").encode()
        return [data[start : start + size] for start in range(0, len(data), size)]

    opening.check_json(pieces(99), "labels")
    with pytest.raises(InputError, match="100 levels"):
        opening.check_json(pieces(100), "labels")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", ""),
        ("a.csv", "\ufeff\n"),
        ("a.csv", "image,tags\n"),
        ("a.json", " "),
        ("a.json", "[]"),
    ],
)
def test_an_empty_file_is_refused_by_the_check_before_spark(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    with pytest.raises(InputError, match=r"is empty|has no rows"):
        check_labels(str(tmp_path / name), LabelSettings())
