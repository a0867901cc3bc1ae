"""What the releases stored and answered, and how today's answers are held against it."""

import json
import os
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest

from tests.compatibility.answers import HOME, MODIFIED_NS

FIXTURES = Path(__file__).with_name("released")
PRESETS = ["classic", "paper", "deep"]
FORMAT_2 = ["answered", "taught"]
# Features that are computed anew depend on the processor, and 8-bit ones most.
TAG_TOLERANCES = defaultdict(lambda: 0.01, deep=0.08)


def unpack(name):
    """Puts a fixture into the current folder as if it was made there. Returns its answers."""
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as packed:
        packed.extractall(filter="data")
    for commit in Path(name).glob("versions/*.json"):
        commit.write_text(commit.read_text().replace(HOME, os.getcwd()))
    for picture in Path("photos").rglob("*"):
        os.utime(picture, ns=(MODIFIED_NS, MODIFIED_NS))
    return json.loads(Path(f"{name}.json").read_text())


def differences(released, now, tolerance=1e-6, place=""):
    """Where `now` departs from `released`. New keys are no departure."""
    if isinstance(released, dict) and isinstance(now, dict):
        pairs = [(key, it, now.get(key, "nothing")) for key, it in released.items()]
    elif isinstance(released, list) and isinstance(now, list | tuple) and len(released) == len(now):
        pairs = zip(range(len(now)), released, now, strict=True)
    elif now == (pytest.approx(released, abs=tolerance) if type(released) is float else released):
        return []
    else:
        return [f"{place}: {now!r} was {released!r}"]
    return [it for key, *pair in pairs for it in differences(*pair, tolerance, f"{place}/{key}")]


def keys_of(value):
    """For an answer whose values may change. A list stands for its first item."""
    if isinstance(value, dict):
        return {key: keys_of(it) for key, it in value.items()}
    return keys_of(value[0]) if isinstance(value, list) and value else {}


def assert_same_tags(released, now, tolerance):
    """Of several pictures. Near ties may swap, among words and among regions."""
    n_same_boxes = 0
    for old_tags, new_tags in zip(released, now, strict=True):
        by_word = {tag["word"]: tag for tag in new_tags}
        assert by_word.keys() == {tag["word"] for tag in old_tags}
        for old in old_tags:
            new = by_word[old["word"]]
            assert differences(old | {"box": new["box"]}, new, tolerance) == []
            n_same_boxes += not differences(old["box"], new["box"])
        assert new_tags == sorted(new_tags, key=lambda tag: -tag["probability"])
    assert n_same_boxes >= 0.85 * sum(map(len, released))
