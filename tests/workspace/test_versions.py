import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from cmlmi_spark.errors import CmlmiError
from cmlmi_spark.workspace.versions import Version, Workspace


def test_simultaneous_commits_of_different_fields_all_land(tmp_path):
    workspace, fields = Workspace.at(tmp_path), ["model", "candidate", "labels", "catalogue"]
    with ThreadPoolExecutor(len(fields)) as pool:
        list(pool.map(lambda it: workspace.publish(Version(), it, {}, **{it: it}), fields))
    assert workspace.numbers() == [1, 2, 3, 4]
    assert [getattr(workspace.current(), name) for name in fields] == fields


def test_a_commit_never_replaces_a_change_that_it_has_not_seen(tmp_path):
    workspace = Workspace.at(tmp_path)
    workspace.publish(Version(), "train", {}, model="first")
    with pytest.raises(CmlmiError, match="published version 1 first"):
        workspace.publish(Version(), "train", {}, model="second")
    assert workspace.current().model == "first"


def test_keys_that_a_later_release_adds_within_the_format_are_ignored(tmp_path):
    workspace = Workspace.at(tmp_path)
    version = workspace.publish(Version(), "train", {}, model="m")
    path = tmp_path / "versions/00000001.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "note": "hello"}))
    assert workspace.current() == version
