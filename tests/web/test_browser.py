"""`cmlmi serve` as a process, and the report as a file, in Chromium."""

import signal
import subprocess
import sys

import pytest

from tests.export.shelf import AWKWARD_NAMES, AWKWARD_WORDS, BOX, WORDS, Shelf, picture
from tests.web.evaluated import WORDS as EVALUATED_WORDS
from tests.web.evaluated import evaluated

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

PHONE = {"width": 340, "height": 700}
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def url(browser, tmp_path_factory):
    shelf = Shelf(tmp_path_factory.mktemp("served"), WORDS + AWKWARD_WORDS)
    tall = picture(size=(30, 60))
    shelf.put("tall.jpg", {"tall grass": 0.9, "tiger": 0.8, "sky": 0.7, "tree": 0.2}, tall)
    shelf.put(f"{'long' * 40}.jpg", {"tall grass": 0.6, "tiger": 0.5})
    shelf.put("gone.jpg", {"water": 0.5})
    for place, name in enumerate(AWKWARD_NAMES):
        shelf.put(name, dict.fromkeys(AWKWARD_WORDS, 0.9 - place / 20), id="<b>1</b>")
    shelf.reindex().images.delete("gone.jpg")
    command = [sys.executable, "-m", "cmlmi_spark", "serve", "-w", shelf.location, "--port", "0"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in a shell's background would hand down that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == 0


def test_a_search_by_keyboard_alone(page, url):
    assert url.startswith("http://127.0.0.1:")
    page.goto(url)
    keys, box = page.keyboard, page.get_by_role("combobox")
    keys.press("/")
    keys.type("tig")
    expect(page.get_by_role("option")).to_have_text(["tiger"])
    keys.press("ArrowDown")
    keys.press("Tab")
    keys.type(" tall gr")
    expect(page.get_by_role("option")).to_have_text(["tall grass"])
    keys.press("ArrowUp")
    with page.expect_navigation():
        keys.press("Enter")
    expect(box).to_have_value('tiger "tall grass"')
    expect(page.locator(".caption strong")).to_have_text(["72%", "30%"])
    for key in ("Tab", "Enter", "Tab"):
        keys.press(key)
    for key, title in (
        ("Enter", "tall.jpg"),
        ("ArrowRight", "longlong"),
        ("ArrowLeft", "tall.jpg"),
    ):
        with page.expect_navigation():
            keys.press(key)
        expect(page.locator("h1")).to_contain_text(title)


@pytest.mark.parametrize("screen", [{"width": 1200, "height": 700}, PHONE], ids=["desk", "phone"])
def test_boxes_lie_on_their_regions_and_can_be_switched(page, url, screen):
    page.set_viewport_size(screen)
    page.goto(f"{url}image?name=tall.jpg")
    page.wait_for_selector(".frame[style]")
    image, box = (page.locator(it).bounding_box() for it in (".frame img", ".box"))
    assert image["height"] == pytest.approx(2 * image["width"], abs=2)
    assert image["height"] < screen["height"]
    sides = (("x", "width"), ("y", "height"))
    corner = [(box[start] - image[start]) / image[size] for start, size in sides]
    assert corner == pytest.approx(BOX[:2], abs=0.01)
    assert [box[size] / image[size] for _, size in sides] == pytest.approx([0.5, 0.5], abs=0.01)
    labels = page.locator(".box span:visible")
    expect(labels).to_have_text(["tall grass", "tiger"])
    page.get_by_label("Show the box of tree").press("Space")
    page.get_by_label("Show the box of tiger").uncheck()
    expect(labels).to_have_text(["tall grass", "tree"])


def test_awkward_names_and_words_stay_text(page, url):
    page.goto(url)
    page.get_by_role("combobox").fill("<scr")
    with page.expect_navigation():
        page.get_by_role("option", name=AWKWARD_WORDS[0]).click()
    page.locator(".grid a").first.click()
    for place, name in enumerate(AWKWARD_NAMES):
        if place:
            page.get_by_role("link", name="Next").click()
        expect(page.locator("h1")).to_have_text(f"{name} id <b>1</b>")
        expect(page.locator(".frame img")).to_have_js_property("naturalWidth", 40)
    expect(page.locator(".box span")).to_have_text(list(AWKWARD_WORDS))
    for link in [it.get_attribute("href") for it in page.locator(".tags a").all()]:
        page.goto(url + link[1:])
        expect(page.locator(".grid a")).to_have_count(len(AWKWARD_NAMES))


def test_no_page_is_wider_than_a_phone(page, url):
    page.set_viewport_size(PHONE)
    for path in ("", "?q=tiger", f"image?name={'long' * 40}.jpg&q=tiger&place=2", f"?q={'x' * 99}"):
        page.goto(url + path)
        assert page.evaluate(OVERFLOW) == 0, path


def test_a_file_that_has_gone_is_explained(page, url):
    page.goto(f"{url}image?name=gone.jpg")
    expect(page.locator(".notice")).to_be_visible()


def test_the_report_sorts_its_words_and_fits_a_phone(page, cmlmi, tmp_path):
    shelf = evaluated(tmp_path)
    cmlmi("report", tmp_path / "report.html", "-w", shelf.location)
    page.set_viewport_size(PHONE)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate(OVERFLOW) == 0
    expect(page.locator("img").first).to_have_js_property("naturalWidth", 40)

    def sorted_by(title, column):
        page.get_by_role("button", name=title).press("Enter")
        return page.locator(f"#words tbody tr > :nth-child({column})").all_text_contents()

    examples = [str(round(1000 * prior)) for prior in shelf.priors]
    assert sorted_by("Examples", 2) == examples
    assert sorted_by("Examples", 2) == examples[::-1]
    recalls = sorted(f"{word['recall']:.3f}" for word in shelf.evaluation["per_word"])
    assert sorted_by("Recall", 5)[:-1] == recalls[::-1]
    assert sorted_by("Recall", 5)[:-1] == recalls
    assert sorted_by("Word", 1)[-8:-1] == list(EVALUATED_WORDS[-8:-1])
