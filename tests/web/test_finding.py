"""Records, filters and duplicates in the gallery."""

import shutil
from types import SimpleNamespace

from cmlmi_spark.models.model import Model
from cmlmi_spark.web import duplicates, pages
from tests.index.test_records import give
from tests.web.visitor import Visitor

TITLE = '<script>alert("x")</script> & cat'


def test_pages_show_the_record_and_its_evidence_as_text(classroom, no_learning, monkeypatch):
    room = classroom("trained")
    cell = TITLE.replace('"', '""')
    rows = (f'{it.image},<i>{n},"{cell}",{1900 + n}\n' for n, it in enumerate(room.scenes))
    give(room, "image,id,title,<b>year\n" + "".join(rows))
    monkeypatch.setattr(pages, "text_of", lambda record, _: record["title"])
    monkeypatch.setattr(Model, "text_evidence", lambda _, text, word: text.split()[:1])
    visitor, name = Visitor(room.workspace), room.scenes[3].image

    assert visitor.shown("/", q="<b>year:1903..1903 title:ALERT") == [name]
    assert visitor.found("id:<I>3 NOT <b>year:1904..") == [name]
    page = visitor.page("/image", name=name)
    cells = [it.text_content() for it in page.xpath("//dl[@class='record']/*")]
    assert cells == ["title", TITLE, "<b>year", "1903"]
    assert set(page.xpath("//mark/text()")) == {TITLE.split()[0]}
    cards = visitor.page("/review").xpath("//li[@class='tile']")
    numbers = {it.image: number for number, it in enumerate(room.scenes)}
    assert cards
    for card in cards:
        shown = card.xpath(".//span[@class='described']/*/text()")
        assert shown == [TITLE, f"<i>{numbers[card.get('data-image')]}"]
    assert "title, &lt;b&gt;year, folder" in visitor.get("/", q="artist:x").text


def test_the_page_of_duplicates_waits_for_its_groups(classroom, monkeypatch):
    room = classroom("wordless")
    shutil.copy(room.images / room.scenes[0].image, room.images / "z.jpg")
    room.reindex()
    visitor = Visitor(room.workspace, edit=False)
    with monkeypatch.context() as slow:
        slow.setattr(duplicates, "wait", lambda *_: SimpleNamespace(done=()))
        assert "Refresh" in visitor.get("/duplicates").headers
    monkeypatch.setattr(duplicates, "SECONDS_TO_WAIT", 120)
    assert visitor.shown("/duplicates") == sorted([room.scenes[0].image, "z.jpg"])
