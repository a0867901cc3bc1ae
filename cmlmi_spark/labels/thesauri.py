"""Reading a thesaurus: SKOS, a Lightroom keyword list, a table, or the images' own keywords."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from cmlmi_spark.errors import InputError
from cmlmi_spark.images.files import with_retries
from cmlmi_spark.images.keywords import read_keyword_paths
from cmlmi_spark.labels.cells import NESTED
from cmlmi_spark.labels.columns import name_key
from cmlmi_spark.labels.formats import read_cells
from cmlmi_spark.labels.opening import open_source
from cmlmi_spark.labels.separators import split_cells
from cmlmi_spark.progress import run_here
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.concepts import Concept
from cmlmi_spark.words.spelling import word_key

MAX_FILE_BYTES = 500 * 10**6
START_BYTES = 64 * 1024
IMAGES_A_TASK = 200

COMMENTS = rb"(\s|#[^\n]*\n)*+"
RDF_STARTS = {
    "turtle": COMMENTS + rb"(@prefix|@base|(?i:prefix\s+\S*:|base\s+<)|<\w+:(//|\w+:)|_:)",
    "xml": rb"\s*<",
    "json-ld": rb'(?s)[\s\[]*\{(?=\s*").*"@(context|id|graph)"',
}
TABLE_START = re.compile(rb'(?ims)\APK\x03\x04|\APAR1|(^|[,;|\t])[ "]*word[ "]*[,;|\t\r\n]')
COLUMNS = {
    "broader": re.compile(r"(broader|parent)(word|term)?s?"),
    "synonyms": re.compile(r"synonyms?"),
    "search only": re.compile(r"searchonly"),
}
# Lightroom can also write the list with each keyword's options in front.
WITH_OPTIONS = "Include On Export,"


def read_concepts(
    source: str, keep_case: bool, language: str | None = None, known: Collection[str] = ()
) -> list[Concept]:
    """The content decides the format. `known` are the keys of the workspace's words."""
    with open_source(source) as file:
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise InputError(
                f"{source} is over the limit of {MAX_FILE_BYTES // 10**6} MB for a thesaurus. "
                "Export only its labels and broader terms, or the branches that you use."
            )
        file.seek(0)
        start = file.read(START_BYTES).removeprefix(b"\xef\xbb\xbf")
        file.seek(0)
        for syntax, pattern in RDF_STARTS.items():
            if re.match(pattern, start):
                from cmlmi_spark.labels.skos import read_skos  # Slow to import.

                return read_skos(file, syntax, source, language, known)
        if language:
            raise InputError(f"{source} is not SKOS, so it has no languages: leave out --language.")
        has_columns = re.search(rb"(?i)broader|parent|synonym|\buri\b|\APK|\APAR1", start)
        if not (has_columns and TABLE_START.search(start)):
            return _read_keyword_list(file.read().decode("utf-8-sig").splitlines(), source)
    return _read_table(source, keep_case)


def concepts_in_images(root: Folder, images: Sequence[str], keep_case: bool) -> list[Concept]:
    """From the paths, such as birds|heron, under which photo tools file keywords."""
    shares = [images[at : at + IMAGES_A_TASK] for at in range(0, len(images), IMAGES_A_TASK)]
    paths = set().union(*run_here("Reading keywords", partial(_paths_in, root), shares))
    if not paths:
        raise InputError(
            "No image or sidecar files a keyword under another. Have your photo tool save its "
            "metadata to the files, or export its keyword list."
        )
    concepts: dict[tuple[str, ...], Concept] = {}
    for path in sorted(paths):
        keys = tuple(word_key(word, keep_case) for word in path)
        for depth, word in enumerate(path):
            above = [concepts[keys[:depth]]] if depth else []
            concepts.setdefault(keys[: depth + 1], Concept(word, broader=above))
    return list(concepts.values())


def _paths_in(root: Folder, images: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(it) for image in images for it in with_retries(read_keyword_paths, root, image)}


def _read_keyword_list(lines: list[str], source: str) -> list[Concept]:
    """A tab for each level, {a synonym} below its word, and [a heading] that is no keyword."""
    if lines and lines[0].startswith(WITH_OPTIONS):
        lines = ["", *_without_options(lines[1:])]
    if not any(line[:1].isspace() and line.strip() for line in lines):
        raise InputError(
            f"{source} is neither SKOS, nor a keyword list with indented words, nor a table. "
            "Give a table the header word,broader,synonyms."
        )
    concepts: list[Concept] = []
    path: list[tuple[int, Concept]] = []
    for number, line in enumerate(lines, start=1):
        if not (text := line.strip()):
            continue
        indent = len(line[: line.index(text)].expandtabs())
        if text.startswith("{") and text.endswith("}"):
            owners = [it for depth, it in path if depth < indent] or [it for _, it in path[-1:]]
            if not owners:
                raise InputError(f"{source}, line {number}: {text} has no word above it. Add one.")
            owners[-1].synonyms.append(text[1:-1])
            continue
        path = [(depth, it) for depth, it in path if depth < indent]
        is_heading = text.startswith("[") and text.endswith("]")
        concepts.append(Concept(None if is_heading else text, broader=[it for _, it in path[-1:]]))
        path.append((indent, concepts[-1]))
    return concepts


def _without_options(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        cells = next(csv.reader([line[: csv.field_size_limit()]])) or [""]
        text = cells[-1].strip()
        yield cells[-1].replace(text, f"[{text}]") if cells[0] == "N" else cells[-1]


def _read_table(source: str, keep_case: bool) -> list[Concept]:
    """A word may have several rows. Here a clash is a slip, and so an error."""
    cells = read_cells(source, LabelSettings(image_column="word"))
    keys = list(map(name_key, cells.names))
    columns = {
        role: [
            split_cells(cells.columns[at], ";").to_pylist()
            for at, key in enumerate(keys)
            if pattern.fullmatch(key)
        ]
        for role, pattern in COLUMNS.items()
    }
    if "word" not in keys or not (any(columns.values()) or "uri" in keys):
        raise InputError(f"{source} needs the column word, and broader or synonyms. Name them so.")
    concepts: dict[str, Concept] = {}
    uris = cells.columns[keys.index("uri")].to_pylist() if "uri" in keys else None
    links = []
    for row, word in enumerate(cells.columns[keys.index("word")].to_pylist()):
        broader, synonyms, search_only = (
            [it for column in columns[role] for it in column[row] if word_key(it)]
            for role in COLUMNS
        )
        place = f"{source}, {cells.unit} {cells.numbers[row]}"
        if NESTED in "".join([word, *broader, *synonyms, *search_only]) or (
            not word_key(word) and (broader or synonyms)
        ):
            raise InputError(f"{place}: the row has no word. Write it, on every row that it has.")
        if word_key(word) and not (name_key(word) == "word" and set(keys) & {*broader, *synonyms}):
            concept = concepts.setdefault(word_key(word, keep_case), Concept(word))
            concept.synonyms += synonyms
            concept.search_only += search_only
            concept.uri = (uris and uris[row].strip()) or concept.uri
            links.append((place, concept, broader, synonyms))
    named = dict(concepts)
    for place, concept, _, synonyms in links:
        for synonym in synonyms:
            if (other := named.setdefault(word_key(synonym, keep_case), concept)) is not concept:
                is_word = word_key(synonym, keep_case) in concepts
                clash = "a word with a row of its own" if is_word else f"one of {other.word!r}"
                raise InputError(
                    f"{place}: a clash: {synonym.strip()!r} is a synonym of {concept.word!r}, and "
                    f"also {clash}. Remove one of the two."
                )
    for _, concept, broader, _ in links:
        concept.broader += (
            named.setdefault(word_key(it, keep_case), Concept(it)) for it in broader
        )
    return list(dict.fromkeys(named.values()))
