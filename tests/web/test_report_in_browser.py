"""The report in Chromium: on a phone, and printed."""

import io

import pytest
from pypdf import PdfReader

from tests.web.evaluated import WORDS, evaluated

expect = pytest.importorskip("playwright.sync_api").expect

OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
LONG = "Donaudampfschifffahrtsgesellschaftskapitän" * 2


@pytest.fixture
def shelf(page, cmlmi, tmp_path):
    shelf = evaluated(tmp_path, (LONG, *WORDS))
    cmlmi("report", tmp_path / "report.html", "-w", shelf.location)
    page.goto((tmp_path / "report.html").as_uri())
    return shelf


def test_the_words_sort_by_any_column(page, shelf):
    def sorted_by(title):
        column = page.locator("#words button").all_text_contents().index(title) + 1
        page.get_by_role("button", name=title).press("Enter")
        return page.locator(f"#words tbody tr > :nth-child({column})").all_text_contents()

    examples = [str(round(1000 * prior)) for prior in shelf.priors]
    assert sorted_by("Examples") == examples
    assert sorted_by("Examples") == examples[::-1]
    recalls = sorted(f"{word['recall']:.3f}" for word in shelf.evaluation["per_word"])
    assert sorted_by("Recall at five")[:-1] == recalls[::-1]
    assert sorted_by("Recall at five")[:-1] == recalls
    assert sorted_by("Word")[-8:-1] == list(WORDS[-8:-1])


def test_a_phone_shows_a_word_with_its_figures(page, shelf):
    expect(page.locator("img").first).to_have_js_property("naturalWidth", 40)
    for width in (340, 390):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(OVERFLOW) == 0
    row = page.locator("#words tbody tr", has_text=LONG)
    word, score, last = row.locator("th"), row.locator("td").first, row.locator("td").last
    word.scroll_into_view_if_needed()
    for cell, scrolled in ((score, 0), (last, 10_000)):
        page.locator(".scrolling").evaluate("(table, left) => table.scrollLeft = left", scrolled)
        left, right = word.bounding_box(), cell.bounding_box()
        assert 0 <= left["x"] <= right["x"] - left["width"] + 1
        assert right["x"] + right["width"] <= 390


def printed(page, **paper):
    """Each sheet's lines."""
    margin = dict.fromkeys(["top", "right", "bottom", "left"], "20mm")
    sheets = PdfReader(io.BytesIO(page.pdf(margin=margin, **paper))).pages
    return [sheet.extract_text().strip().splitlines() for sheet in sheets]


def test_a_print_has_every_column(page, shelf):
    lines = [line for sheet in printed(page, format="A4") for line in sheet]
    cells = page.locator("#words tbody tr", has_text="word 3").locator("> *").all_text_contents()
    assert len(cells) == 11
    assert " ".join(cells).strip() in lines
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 640, "height": 900})  # A4, less its margins
    assert page.evaluate(OVERFLOW) == 0


def test_no_printed_sheet_ends_with_a_heading(page, shelf):
    """Sheets of several heights bring different headings to the foot."""
    openings = page.locator("h2, section > h2 + p").all_inner_texts()
    for height in range(150, 300, 25):
        sheets = printed(page, width="210mm", height=f"{height}mm")
        assert "Examples" in " ".join(sheets[-1])  # The table's header is on each of its sheets.
        for sheet in sheets[:-1]:
            assert not any(len(sheet[-1]) > 8 and it.endswith(sheet[-1]) for it in openings)
