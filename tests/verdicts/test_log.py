"""The log's files, under other writers, compaction, kills and wrong clocks."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts import log
from cmlmi_spark.verdicts.journal import Journal
from cmlmi_spark.verdicts.log import Log
from cmlmi_spark.verdicts.recording import Answer, record
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.versions import Version, Workspace
from tests.stand_ins import stand_in

WRITER = """
import itertools, sys
from cmlmi_spark.verdicts.recording import Answer, record
from cmlmi_spark.workspace.versions import Workspace
for number in itertools.count():
    name = f"{sys.argv[2]}-{number}"
    record(Workspace.at(sys.argv[1]), [Answer(name, "0" * 32, "heron", True)], "gallery")
    print(name, flush=True)
"""


def started(location):
    workspace = Workspace.at(location)
    workspace.publish(Version(), "extract", {})
    return workspace


@pytest.fixture
def workspace(tmp_path):
    return started(tmp_path)


def say(workspace, image, answer=True):
    record(workspace, [Answer(str(image), "0" * 32, "heron", answer)], "gallery")


def standing(workspace):
    rows = Verdicts.of(workspace, workspace.current()).standing().to_pylist()
    return {it["image"]: it["answer"] for it in rows}


def test_a_later_answer_wins_though_the_clock_steps_back(workspace, monkeypatch):
    for clock, answer, expected in ((2**62, True, "yes"), (5, False, "no"), (1, True, "yes")):
        monkeypatch.setattr(log, "time", stand_in(time, time_ns=lambda clock=clock: clock))
        say(workspace, "a.jpg", answer)
        Log(workspace.folder).answers.pack(everything=True)
        assert standing(workspace) == {"a.jpg": expected}


def test_readers_open_few_packs_and_no_answers_file_ever_goes(workspace):
    journal = Log(workspace.folder).answers
    for number in range(1, 31):
        say(workspace, number % 5, number % 2 == 0)
        assert len(journal.parts()) <= 4
        assert (len(journal.read()), journal.numbers()) == (number, set(range(1, number + 1)))
    assert workspace.current().number == 1


@pytest.mark.parametrize("mishap", ["all are lost", "the first is lost", "cut short", "none goes"])
def test_packs_are_only_copies(workspace, monkeypatch, mishap):
    journal = Log(workspace.folder).answers
    with monkeypatch.context() as patch:
        if mishap == "none goes":
            patch.setattr(Folder, "delete", lambda *_: None)
        for number in range(6):
            say(workspace, number)
    first = journal.packs()[0].name
    if mishap == "cut short":
        workspace.folder.write_json(first, None)
    elif mishap != "none goes":
        workspace.folder.delete(first if mishap == "the first is lost" else "index/verdicts")
    assert (len(standing(workspace)), len(journal.read())) == (6, 6)
    say(workspace, 6)
    assert sum(it.rows for it in journal.parts()) == len(standing(workspace)) == 7


def test_a_reader_finds_what_is_packed_under_it(workspace, monkeypatch):
    journal, read = Log(workspace.folder).answers, Journal.read_files
    for number in range(6):
        say(workspace, number)
    assert len(journal.packs()) > 1

    def packing(*arguments):
        monkeypatch.undo()
        journal.pack(everything=True)
        return read(*arguments)

    monkeypatch.setattr(Journal, "read_files", packing)
    assert len(standing(workspace)) == 6


def test_writers_that_are_killed_lose_no_acknowledged_answer(workspace):
    def write(name):
        command = [sys.executable, "-c", WRITER, str(workspace.folder), name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for _ in range(3):
                acknowledged = {process.stdout.readline().strip() for _ in range(5)}
                assert acknowledged <= standing(workspace).keys()
                yield from acknowledged
            process.kill()
            yield from process.stdout.read().split()

    with ThreadPoolExecutor() as pool:
        acknowledged = set().union(*pool.map(lambda name: set(write(name)), "ab"))
    assert acknowledged <= standing(workspace).keys()


def test_the_log_works_in_s3(bucket):
    workspace = started(f"{bucket}/ws")
    for answer in (True, False):
        say(workspace, "a.jpg", answer)
    Log(workspace.folder).answers.pack(everything=True)
    assert standing(workspace) == {"a.jpg": "no"}
