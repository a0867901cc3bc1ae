import io
import json
import os
import socket

import pytest
from lxml import html
from PIL import Image

from cmlmi_spark.images.file_names import is_image_name
from cmlmi_spark.index.query import quote
from cmlmi_spark.web import grid, live_index, pages
from cmlmi_spark.web.access import Access
from cmlmi_spark.web.app import create_app
from cmlmi_spark.web.pages import complete_query
from cmlmi_spark.web.template_filters import percent
from cmlmi_spark.words.vocabulary import Vocabulary
from tests.export.shelf import AWKWARD_NAMES, AWKWARD_WORDS, BOX, Shelf, awkward, picture


@pytest.fixture(autouse=True)
def always_look_for_versions(monkeypatch):
    monkeypatch.setattr(live_index, "SECONDS_BETWEEN_LOOKS", 0)


def client_of(shelf):
    client = create_app(shelf.workspace, Access(public=True)).test_client()
    return lambda path, headers=None, **query: client.get(
        path, query_string=query or None, headers=headers, buffered=True
    )


@pytest.fixture
def get(shelf):
    return client_of(shelf)


def decoded(response):
    assert (response.status_code, response.mimetype) == (200, "image/jpeg")
    return Image.open(io.BytesIO(response.data))


def test_the_api_ranks_as_the_command_does(shelf, get, cmlmi):
    printed = cmlmi("search", "tiger OR water", "-w", shelf.location, "--format", "jsonl").out
    hits = [json.loads(line) for line in printed.splitlines()]
    answer = get("/api/search", q="tiger OR water").json
    assert answer == {
        "version": shelf.number,
        "total": 3,
        "likely": 3,
        "results": hits,
        "warnings": [],
    }
    assert get("/api/search", q="tiger OR water", limit=1, offset=1).json["results"] == hits[1:2]


def test_search_filters(get):
    def names(**query):
        return [hit["image"] for hit in get("/api/search", q="TIGER", **query).json["results"]]

    assert names(min_probability=0.8) == ["zoo/tiger.jpg"]
    assert names(untagged="true") == ["zoo/swim.jpg"]
    assert names(min_probability=1) == []
    assert "may be missing" in get("/api/search", q="sky", min_probability=0.01).json["warnings"][0]
    assert "may be missing" in get("/", q="sky", min_probability=0.01).text
    assert "No image matches" in get("/", q="sky", min_probability=1).text


def test_the_api_describes_an_image_the_words_and_the_index(shelf, get):
    assert get("/api/image", name="zoo/cat.jpg").json == {
        "version": shelf.number,
        "image": "zoo/cat.jpg",
        "id": None,
        "tags": [
            {
                "word": "tree",
                "probability": 0.125,
                "box": list(BOX),
                "boxes": [{"box": list(BOX), "score": 0.125}],
                "uri": None,
            }
        ],
        "people_tags": ["pet"],
        "rejected": ["tiger"],
        "people_uris": [None],
        "record": {},
        "model": shelf.workspace.current().model,
    }
    assert get("/api/words").json["words"] == shelf.words
    assert get("/api/words", start="T", limit=2).json["words"] == ["tiger", "tall grass"]
    assert get("/api/status").json == {"version": shelf.number, "images": 4, "words": 5}


@pytest.mark.parametrize(
    "query",
    ["", "q=(sky", "q=sky&limit=0", "q=sky&limit=1001", "q=sky&offset=-1", "q=sky&untagged=maybe",
     "q=sky&min_probability=nan", "q=sky&min_probability=high", "q=%00%ff"],
)  # fmt: skip
def test_a_wrong_request_is_explained(get, query):
    response = get(f"/api/search?{query}")
    assert response.status_code == 400
    assert response.json["error"].endswith(".")


def test_an_unknown_word_gets_the_nearest(get):
    assert get("/api/search", q="tigre").json["nearest"][0] == "tiger"
    assert "/?q=tiger" in html.fromstring(get("/", q="tigre").text).xpath("//main//@href")
    page = html.fromstring(get("/", q="tigre OR sky", min_probability=0.4, untagged=1).text)
    assert page.xpath("//main//@href")[0] == "/?q=tiger+OR+sky&min_probability=0.4&untagged=1"


def test_likely_matches_are_counted_and_come_apart_on_every_page(get, monkeypatch):
    assert get("/api/search", q="sky OR tree").json["likely"] == 1
    monkeypatch.setattr(grid, "IMAGES_A_PAGE", 2)
    for number, likely, tail in ((1, ["lake.jpg"], ["zoo/swim.jpg"]), (2, [], ["zoo/cat.jpg"])):
        page = html.fromstring(get("/", q="sky OR tree", page=number).text)
        assert page.xpath("//h1/small/text()") == ["1 likely image, then 2 unlikely"]
        assert page.xpath("//main/ol//a/@title") == likely
        assert page.xpath("//section//a/@title") == tail
        assert f"place={number + 1}" in page.xpath("//section//a/@href")[0]


def test_every_word_that_people_used_leads_to_its_images(shelf):
    shelf.put("a.jpg", {"sky": 0.75}, tags=["Pet", "sky water", "or"], rejected=["wolf"])
    get = client_of(shelf.reindex())

    def found(path, **query):
        response = get(path, **query)
        assert response.status_code == 200
        return html.fromstring(response.text).xpath("//ol//a/@title")

    links = html.fromstring(get("/image", name="a.jpg").text).xpath("//*[@class='chips']//@href")
    assert [found(it) for it in links] == [["a.jpg", "zoo/cat.jpg"], ["a.jpg"], ["a.jpg"], []]
    assert "only where a person gave it" in get("/", q="pet").text
    assert "Next" in get("/image", name="a.jpg", q="pet", place=1).text
    assert found("/", q="pet tree") == ["zoo/cat.jpg"]
    assert found("/", q="pet", untagged=1) == []
    # Such words never change what a query of the model's words means.
    assert found("/", q="sky water") == ["lake.jpg", "zoo/swim.jpg"]
    assert found("/", q="tree or tree") == ["zoo/cat.jpg"]
    assert get("/api/search", q="pet").status_code == 400


def test_filtering_by_a_shown_score_keeps_its_image(get):
    page = html.fromstring(get("/", q="tiger OR water").text)
    scores = page.xpath("//ol//strong/text()")
    assert scores == ["1.00", "0.93", "0.81"]
    for count, score in enumerate(scores, 1):
        page = html.fromstring(get("/", q="tiger OR water", min_probability=score).text)
        assert len(page.xpath("//ol/li")) == count
    shown = [pages.as_score(it) for it in (0, 0.001, 0.29, 0.999)]
    assert shown == ["0.00", "<0.01", "0.29", "0.99"]


def test_a_replaced_file_is_never_shown_under_the_old_tags(shelf, get, tmp_path):
    path, name = tmp_path / "images/lake.jpg", {"name": "lake.jpg"}
    original, before = path.read_bytes(), path.stat()
    cached = {"If-None-Match": get("/thumbnail", **name).headers["ETag"]}
    assert "has changed" not in get("/image", **name).text
    path.write_bytes(picture("red").ljust(len(original), b"\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for headers, size in ((cached, "small"), (None, "small"), (None, "large")):
        assert get("/thumbnail", headers, size=size, **name).status_code == 404
    page = html.fromstring(get("/image", **name).text)
    assert "has changed since" in page.xpath("//*[@class='notice'][not(@hidden)]/text()")[0]
    assert page.xpath("//main//img") == []
    path.write_bytes(original)
    assert decoded(get("/thumbnail", cached, **name)).size == (40, 30)


def test_a_lack_of_memory_is_not_taken_for_a_changed_file(get, monkeypatch):
    def exhaust(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(Image.Image, "resize", exhaust)
    page = get("/image", name="lake.jpg").text
    assert "not enough memory" in page
    assert "has changed" not in page


def test_pages_hold_every_match_once_and_keep_the_filters(get, monkeypatch):
    monkeypatch.setattr(grid, "IMAGES_A_PAGE", 1)
    names, links = [], ["/?q=tiger+OR+water&min_probability=0.85"]
    while links:
        page = html.fromstring(get(links[0]).text)
        names += page.xpath("//ol//a/@title")
        links = page.xpath("//a[@rel='next']/@href")
    assert names == ["zoo/tiger.jpg", "lake.jpg"]
    assert "Page 2 of 2" in get("/", q="tiger", page=50).text


def test_an_image_still_shows_when_its_link_is_from_another_version(get):
    for query in ({"q": "forgotten"}, {"q": "water", "place": 2}):
        response = get("/image", name="lake.jpg", **query)
        assert response.status_code == 200
        assert "All matches" not in response.text


def test_a_word_that_was_sought_is_boxed_unless_it_is_unlikely(shelf):
    get = client_of(shelf.put("faint.jpg", {"tree": 0.25, "water": 0.0625}).reindex())
    for query, boxed in (("", []), ("tree water", ["tree"])):
        page = html.fromstring(get("/image", name="faint.jpg", q=query).text)
        assert page.xpath("//svg//span[not(@hidden)]/text()") == boxed


def test_an_image_with_thousands_of_words_has_a_light_page(tmp_path):
    words = [f"w{number}" for number in range(2000)]
    shelf = Shelf(tmp_path, words).put("a.jpg", dict.fromkeys(words, 0.75), tags=words)
    get = client_of(shelf.reindex())
    light = get("/image", name="a.jpg", q="w1999").text
    assert len(light) < 50_000
    assert html.fromstring(light).xpath("//*[@class='tags']/li/@data-word")[-1] == "w1999"
    link = html.fromstring(light).xpath("//a[text()='All 2,000 words']/@href")[0]
    assert len(html.fromstring(get(link).text).xpath("//aside//li")) == 4000


def test_only_indexed_images_are_served(shelf, get, tmp_path):
    for path in (tmp_path / "outside.jpg", tmp_path / "images/new.jpg"):
        path.write_bytes(picture())
    for name in (
        "new.jpg",
        "../outside.jpg",
        tmp_path / "outside.jpg",
        "zoo/../lake.jpg",
        "",
        "\0",
    ):
        for route in ("/thumbnail", "/image", "/api/image"):
            assert get(route, name=str(name)).status_code == 404
    assert get("/static/../app.py").status_code == 404
    assert decoded(get("/thumbnail", name="lake.jpg")).size == (40, 30)


def test_only_loopback_names_are_answered(get):
    for host in ("localhost:8000", "127.0.0.1:9000"):
        assert get("/api/status", {"Host": host}).status_code == 200
    for host in ("gallery.example", "localhost.example:8000", "127.0.0.1.example"):
        for path in ("/", "/api/status", "/thumbnail?name=lake.jpg", "/static/gallery.js", "/none"):
            assert get(path, {"Host": host}).status_code == 400


def test_every_answer_carries_the_policy(get):
    for path in ("/", "/?q=tigre", "/none", "/api/status", "/static/icon.svg"):
        policy = get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy


def test_awkward_names_and_words_pass_through_the_api(tmp_path):
    get = client_of(awkward(tmp_path))
    for word in AWKWARD_WORDS:
        hits = get("/api/search", q=quote(word)).json["results"]
        assert tuple(hit["image"] for hit in hits) == AWKWARD_NAMES
    for name in AWKWARD_NAMES:
        assert get("/api/image", name=name).json["image"] == name
    unknown = html.fromstring(get("/", q='"><script>alert(1)</script>"').text)
    assert unknown.xpath("//script[not(@src)]") == []


def test_a_new_version_is_served_without_a_restart(shelf, get):
    first = get("/thumbnail", name="lake.jpg")
    cached = {"If-None-Match": first.headers["ETag"]}
    assert get("/thumbnail", cached, name="lake.jpg").status_code == 304
    shelf.train(["boat", "tiger"]).delete("zoo/cat.jpg")
    shelf.put("lake.jpg", {"boat": 0.5}, picture(size=(20, 20))).reindex()
    assert get("/api/search", q="boat").json["results"][0]["image"] == "lake.jpg"
    assert decoded(get("/thumbnail", cached, name="lake.jpg")).size == (20, 20)
    assert get("/image", name="zoo/cat.jpg").status_code == 404
    assert "boat" in get("/").text


def test_a_damaged_version_leaves_the_last_good_one_in_service(shelf, get, tmp_path, caplog):
    (damaged := tmp_path / "ws/versions/00000099.json").write_text("{")
    assert [get("/api/status").json["version"] for _ in range(2)] == [shelf.number] * 2
    assert caplog.text.count("Still serving") == 1
    damaged.unlink()
    shelf.reindex()
    assert get("/api/status").json["version"] == shelf.number


def test_lost_files_are_explained(shelf, get):
    shelf.images.delete("lake.jpg")
    assert "has changed since it was indexed" in get("/thumbnail", name="lake.jpg").text
    shelf.workspace.folder.delete("index")
    assert get("/api/search", q="sky").status_code == 503


def test_every_format_gets_a_small_upright_thumbnail(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    shelf, exif = Shelf(tmp_path), Image.Exif()
    exif[0x0112] = 6
    for format in ("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "HEIF"):
        shelf.put(f"a.{format}", {"sky": 0.5}, picture("red", (64, 48), format))
    names = list(shelf.entries)
    shelf.put("turned.jpg", {"sky": 0.5}, picture(size=(800, 600), exif=exif))
    shelf.put("long.png", {"sky": 0.5}, picture(size=(70_000, 1), format="PNG"))
    get = client_of(shelf.reindex())
    for name in names:
        thumbnail = decoded(get("/thumbnail", name=name))
        assert thumbnail.getpixel((63, 47)) == pytest.approx((255, 0, 0), abs=8), name
    assert decoded(get("/thumbnail", name="turned.jpg")).size == (300, 400)
    assert decoded(get("/thumbnail", name="turned.jpg", size="large")).size == (600, 800)
    assert decoded(get("/thumbnail", name="long.png")).size == (4096, 1)


def test_real_files_get_thumbnails(shared_data, tmp_path):
    shelf = Shelf(tmp_path, segment_size=100)
    for path in (shared_data / "formats").glob("*/*"):
        if is_image_name(path.name):
            shelf.put(f"{path.parent.name}/{path.name}", {"sky": 0.5}, path.read_bytes())
    get = client_of(shelf.reindex())
    sizes = {name: decoded(get("/thumbnail", name=name)).size for name in shelf.entries}
    assert len({sizes[f"orientation/landscape_{number}.jpg"] for number in range(1, 9)}) == 1


def test_serve_explains_why_it_cannot_start(shelf, cmlmi, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        in_use = cmlmi("serve", "-w", shelf.location, "--port", taken.getsockname()[1])
    no_index = cmlmi("serve", "-w", Shelf(tmp_path / "other").location, "--port", 0)
    for outcome, remedy in ((in_use, "another with --port"), (no_index, "run 'cmlmi reindex'")):
        assert (outcome.status, outcome.err.count("\n")) == (2, 1)
        assert remedy in outcome.err


@pytest.mark.parametrize(
    ("typed", "queries"),
    [
        ("t", ['"tall grass"', "tiger"]),
        ("gr", ["green", '"tall grass"']),
        ("tall gr", ['"tall grass"']),
        ("tall ", ['"tall grass"']),
        ('tiger NOT ("tall g', ['tiger NOT ("tall grass"']),
        ("green ti", ["green tiger"]),
        ("green or", ["green orange"]),
        ("green OR", []),
        ("green ", []),
        ('"', []),
        ("", []),
    ],
)
def test_completion(typed, queries):
    vocabulary = Vocabulary(
        ["tall grass", "tiger", "green", "orange"], [0] * 4, [4, 3, 2, 1], False
    )
    assert list(complete_query(typed, vocabulary).values()) == queries


def test_rounding_claims_no_certainty():
    assert [percent(it) for it in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
