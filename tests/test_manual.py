"""The tutorial does what it promises, and the manual's links lead somewhere."""

import csv
import re
import shlex
from pathlib import Path

from cmlmi_spark.demo.scenes import compose_scenes

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def commands_of(page):
    blocks = (text for language, text in FENCED.findall(page) if language == "sh")
    return [line for block in blocks for line in block.splitlines()]


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_catalogue(header, scenes, backlog):
    """The reader's catalogue. Brick walls get the heading that the page searches for."""
    truth = {it.image: it.background.replace("brick", "Birds") for it in scenes}
    rows = [
        (f"N-{number}", it.image, f"A view with {' and '.join(it.boxes)}", 1908, truth[it.image])
        for number, it in enumerate(scenes)
    ]
    rows = [dict(zip(header.split(","), row, strict=True)) for row in rows]
    write_rows(
        "catalogue.csv", [it | {"subjects": ""} if it["image"] in backlog else it for it in rows]
    )
    return truth, {it["image"]: it["id"] for it in rows}


def test_the_tutorial(cmlmi, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    scenes = compose_scenes(tmp_path, 39)
    Path("images").rename("photos")
    backlog = {it.image for it in scenes[::3]}
    truth, ids = write_catalogue(re.search(r"```csv\n(.*)", page)[1], scenes, backlog)
    # The workspace remembers this preset, so that the page's commands download nothing.
    assert cmlmi("extract", "photos", "-w", "workspace", "--preset", "classic").status == 0

    printed = {}
    for line in commands_of(page):
        command, _, target = line.partition(" > ")
        _, name, *arguments = shlex.split(command)
        if name == "correct":
            rows = rows_of(arguments[0])
            for row in rows:
                row["answer"] = "yes" if row["word"] == truth[row["image"]] else "no"
            write_rows(arguments[0], rows)
        outcome = cmlmi(name, *arguments)
        assert outcome.status == 0, f"{line}\n{outcome.err}"
        if target:
            Path(target).write_text(outcome.out)
        printed[name] = outcome.out

    best_match = re.search(r"scene-\d+\.jpg", printed["search"])[0]
    assert best_match in backlog
    assert truth[best_match] == "Birds"
    assert Path("report.html").exists()
    assert "checks on unlabelled images" in printed["evaluate"].splitlines()[-1]
    exported = {(it["image"], it["id"], it["word"], it["source"]) for it in rows_of("new.csv")}
    assert exported == {(it, ids[it], truth[it], "person") for it in backlog}
    assert "39 unchanged, 0 skipped, 0 extracted" in printed["reindex"]


def prose_of(path):
    return FENCED.sub("", path.read_text())


def anchors_of(path):
    """As GitHub names a page's headings. A repeated heading's suffix is not known here."""
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.M)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


def test_every_link_resolves():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/**/*.md")]
    links = [
        (page, page.parent, link)
        for page in pages
        for link in re.findall(r"\]\((?!\w+://)([^)]+)\)", prose_of(page))
    ]
    # The recipes name pages in their comments, from the top of the repository.
    links += [
        (recipe, ROOT, link)
        for recipe in ROOT.glob("deploy/**/*")
        if recipe.is_file()
        for link in re.findall(r"docs/\w+\.md(?:#[\w-]+)?", recipe.read_text(errors="replace"))
    ]
    broken, reached = [], set()
    for source, folder, link in links:
        name, _, anchor = link.partition("#")
        target = (folder / name).resolve() if name else source
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{source.relative_to(ROOT)}: {link}")
        if source == pages[0]:
            reached.add(target)
    assert broken == []
    assert [it.name for it in ROOT.glob("docs/**/*.md") if it.resolve() not in reached] == []
