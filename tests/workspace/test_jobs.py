import os
import subprocess
import sys

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace import jobs
from cmlmi_spark.workspace.jobs import GC, announce, announced_jobs

JOB = """
import sys
from cmlmi_spark.workspace.versions import Workspace
with Workspace.at(sys.argv[1]).running("train"):
    print(flush=True)
    input()
"""


def alive(folder):
    return [job.action for job in announced_jobs(folder) if job.is_alive]


def announce_elsewhere(folder, action):
    facts = {"action": action, "host": "elsewhere", "pid": 1, "pids": "elsewhere"}
    folder.write_json("running/other.json", facts)


def test_a_killed_job_stops_counting_at_once(tmp_path):
    folder, pipe = Folder.at(tmp_path), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", JOB, tmp_path], stdin=pipe, stdout=pipe) as job:
        job.stdout.readline()
        assert alive(folder) == ["train"]
        job.kill()
    assert alive(folder) == []


def test_a_job_on_another_machine_counts_until_its_heartbeat_stops(tmp_path):
    folder = Folder.at(tmp_path)
    announce_elsewhere(folder, "reindex")
    assert alive(folder) == ["reindex"]
    os.utime(tmp_path / "running/other.json", (0, 0))
    assert alive(folder) == []


def test_a_job_waits_for_gc_but_not_for_another_job(tmp_path, monkeypatch):
    folder, waits = Folder.at(tmp_path), []

    def finish_other(seconds):
        waits.append(alive(folder))
        folder.delete("running/other.json")

    monkeypatch.setattr(jobs.time, "sleep", finish_other)
    for other in ("train", GC):
        announce_elsewhere(folder, other)
        with announce(folder, "reindex"):
            assert GC not in alive(folder)
    assert [sorted(it) for it in waits] == [[GC, "reindex"]]
