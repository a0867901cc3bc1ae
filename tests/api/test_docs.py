import re
import shutil
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)


def run(name):
    """Runs the page's examples for one class, in order, and gives their variables."""
    section = PAGE.read_text().partition(f"\n## {name}")[2].partition("\n## ")[0]
    variables = {}
    for example in EXAMPLES:
        if example in section:
            exec(example, variables)
    return variables


def test_every_example_is_in_a_section_that_is_run():
    sections = [it for it in PAGE.read_text().split("\n## ") if "```python" in it]
    names = [it.split()[0] for it in sections]
    assert names == ["Tagger", "Curator", "Indexer", "TagEstimator", "MISVM"]


@pytest.fixture
def among_swatches(swatches, monkeypatch):
    monkeypatch.chdir(swatches.folder)


@pytest.mark.usefixtures("workspace", "among_swatches")
def test_tagger(capsys):
    run("Tagger")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("red ")
    assert "0001.jpg ['green']" in lines


@pytest.fixture
def beside_a_copy(workspace, tmp_path, monkeypatch):
    shutil.copytree(workspace, tmp_path / "workspace")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("beside_a_copy")
def test_curator(capsys):
    assert run("Curator")["relearned"] == ["brick"]
    lines = capsys.readouterr().out.splitlines()
    assert "too few answers (2 yes, 1 no)" in lines[0]
    assert {"0000.jpg yes", "0001.jpg no"} < set(lines)


@pytest.mark.usefixtures("spark", "beside_a_copy")
def test_indexer():
    variables = run("Indexer")
    assert variables["tagged"].count() == variables["summary"]["images"] > 0


@pytest.mark.usefixtures("spark", "among_swatches")
def test_estimator():
    rows = run("TagEstimator")["tagged"].collect()
    assert len(rows) == 36
    assert all(row.prediction[0].word in row.tags for row in rows)


def test_misvm():
    variables = run("MISVM")
    assert variables["accuracies"].mean() > 0.9
    assert variables["witnesses"].tolist() == [2, 2, 2]
