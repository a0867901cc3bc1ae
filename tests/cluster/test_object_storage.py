"""The whole job as on a managed cluster: on Spark 3.5, in an S3 that now and then fails."""

import io
import json
import math
from urllib.parse import urlsplit

import pytest
from PIL import Image

from cmlmi_spark.storage import Folder
from tests.cluster.standalone import fetch, started, wait_for
from tests.storage.s3_server import answer_lost, cut_short, running_s3_server, unavailable

IMAGES, LABELS, WORKSPACE = "s3a://photos/all", "s3://photos/labels.csv", "s3://photos/workspace"


@pytest.fixture(scope="module")
def store(oldest_cluster, scenes):
    """The server, once the cluster has run the whole job in it."""
    with running_s3_server() as s3, pytest.MonkeyPatch.context() as patch:
        for name, value in s3.environment.items():
            patch.setenv(name, value)
        client = s3.client
        client.create_bucket(Bucket="photos")
        client.upload_file(scenes / "labels.csv", "photos", "labels.csv")
        for image in scenes.glob("images/*"):
            client.upload_file(image, "photos", f"all/{image.name}")
        s3.fail(unavailable, "GET", "prefix=all", times=2)
        s3.fail(unavailable, "GET", "scene-0003", times=2)
        s3.fail(cut_short, "GET", "scene-0004")
        s3.fail(unavailable, "PUT", "features", times=2)
        s3.fail(answer_lost, "PUT", "versions")
        given = IMAGES, "--labels", LABELS, "-w", WORKSPACE, "--preset=classic"
        assert oldest_cluster.spark_version.startswith("3.5.")
        oldest_cluster.submit("run", *given, variables=s3.environment, ship=True)
        assert [fault for fault in s3.faults if fault.times] == []
        yield s3


def test_neither_spark_nor_passing_errors_change_a_probability(
    installed, scenes, store, on_one_core
):
    expected = installed.probabilities(scenes / "images", on_one_core)
    found = installed.probabilities(IMAGES, WORKSPACE, store.environment)
    print("The largest difference:", max(abs(found[it] - expected[it]) for it in expected))
    assert found == pytest.approx(expected, abs=1e-4)


def test_search_reads_the_index_in_place(installed, store, on_one_core):
    expected = installed.scores("gravel", on_one_core)
    found = installed.scores("gravel", WORKSPACE, store.environment)
    assert found == pytest.approx(expected, abs=1e-4)


def test_an_outage_stops_a_reindex_and_blames_no_image(installed, scenes, store):
    def status():
        ended = installed.cmlmi("status", "-w", WORKSPACE, "--json", variables=store.environment)
        return {key: json.loads(ended.stdout)[key] for key in ("version", "images", "skipped")}

    before = status()
    assert (before["images"], before["skipped"]) == (len(list(scenes.glob("images/*"))), [])
    with Folder.at(IMAGES).writing("new.jpg") as file:
        file.write((scenes / "images/scene-0000.jpg").read_bytes())
    store.fail(unavailable, path="new.jpg", times=math.inf)
    try:
        ended = installed.cmlmi("reindex", "-w", WORKSPACE, variables=store.environment, status=1)
    finally:
        store.faults.clear()
        Folder.at(IMAGES).delete("new.jpg")
    assert ended.stderr.splitlines()[-1].startswith("Error: The store kept failing at s3://photos")
    assert status() == before


def test_the_gallery_serves_results_and_thumbnails(installed, store, on_one_core, tmp_path):
    log = tmp_path / "serve.log"
    command = installed.command("serve", "-w", WORKSPACE, "--port", 0, "--public")
    with started(command, log, env=installed.variables | store.environment) as gallery:
        port = urlsplit(wait_for(log.with_suffix(".out").read_text, gallery, log)).port
        best = json.loads(fetch(port, "/api/search?q=gravel"))["results"][0]
        thumbnail = fetch(port, f"/thumbnail?name={best['image']}")
    expected = installed.scores("gravel", on_one_core)[best["image"]]
    assert best["score"] == pytest.approx(expected, abs=1e-4)
    assert Image.open(io.BytesIO(thumbnail)).format == "JPEG"
