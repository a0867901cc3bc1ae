"""Adding tags to an XMP document, from which only what an export added is ever removed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lxml import etree

from cmlmi_spark.images.keywords import sidecar_keywords, without
from cmlmi_spark.images.xmp import (
    CMLMI,
    CMLMI_PREFIX,
    COPIED,
    DC,
    DECLINED,
    DIGIKAM,
    FILED,
    GIVEN,
    HIERARCHICAL_SUBJECT,
    HIERARCHIES,
    IN_IMAGE,
    KEYWORD_FIELDS,
    LIGHTROOM,
    MODEL,
    NO_FINGERPRINTS,
    PARTIAL,
    PREDICTED,
    RDF,
    STRAYED,
    SUBJECT,
    TAGS_LIST,
    URIS,
    descriptions,
    field_keys,
    fingerprint,
    fingerprints,
    has_keyword_list,
    has_property,
    keys_in_every_field,
    keyword_paths,
    parse_xmp,
    path_fingerprint,
    pieces_of,
    predicted_words,
    property_values,
)
from cmlmi_spark.words.spelling import word_key

PREFIXES = {DC: "dc", LIGHTROOM: "lr", DIGIKAM: "digiKam", CMLMI: CMLMI_PREFIX}
# For the marks at which a field's readers part a word. Full-width forms have the same `word_key`.
LOOKALIKES = {
    HIERARCHICAL_SUBJECT: str.maketrans("|,", "\uff5c\uff0c"),
    TAGS_LIST: str.maketrans("/", "\uff0f"),
}
MARKS = (PREDICTED, STRAYED, DECLINED, COPIED, GIVEN, PARTIAL, IN_IMAGE, FILED, URIS)
EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about="">
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>""".encode()


class Known(NamedTuple):
    """An image's keywords in all of its files, since tools copy them from one to another."""

    people: list[str]
    """Marking one of these as ours would hide it from training."""
    ours: list[str]
    in_image: list[str]
    unmarked: list[str]
    """Any of ours among these, or in the image, may be a person's or a tool's copy."""


class Tags(NamedTuple):
    """What the index has of an image."""

    people: Sequence[str]
    is_complete: bool
    predicted: Sequence[str]
    paths: Sequence[list[str]]
    """They file some of these words under others."""
    uris: Mapping[str, str]
    model: str


class Sidecar:
    def __init__(self, data: bytes) -> None:
        """Raises ValueError if this is neither XMP nor empty."""
        self.xmp = parse_xmp(data if data.strip() else EMPTY)
        self._is_declared = b"<?xml " in data[:16]
        graph = next(self.xmp.iter(f"{{{RDF}}}RDF"), None)
        if graph is None:
            raise ValueError("not XMP")
        if not descriptions(self.xmp):
            etree.SubElement(graph, f"{{{RDF}}}Description", {f"{{{RDF}}}about": ""})

    @property
    def keywords(self) -> list[str]:
        paths = (path for field in KEYWORD_FIELDS for path in keyword_paths(self.xmp, field))
        return [word for path in paths for word in path]

    @property
    def unmarked(self) -> list[str]:
        """Its keywords that no export has put here as predictions."""
        words = [path[-1] for field in KEYWORD_FIELDS for path in keyword_paths(self.xmp, field)]
        return without(words, predicted_words(self.xmp))

    def update(self, tags: Tags, known: Known) -> bool:
        """Add people's tags, and replace our predictions. Returns whether anything changed."""
        is_ours = has_property(self.xmp, IN_IMAGE)
        if not (tags.people or tags.predicted or known.ours or is_ours):
            return False
        before = self._contents()
        declined = self._declined()
        self._unfile()
        withdrawn = self._withdraw(tags.people, known.in_image)
        known = known._replace(people=without(known.people, withdrawn))
        stated = sidecar_keywords(self.xmp, known.in_image, known.ours)
        # Tools prefer a sidecar's list to the image's, so one that we start must be whole.
        people = without(known.people, known.ours) if stated is None else stated
        given = without(tags.people, people)
        self._note_given(given, tags.is_complete)
        people += given
        self._remove_predictions()
        unmarked = self.unmarked
        offered = (word for word in tags.predicted if fingerprint(word) not in declined)
        new = without(offered, [*people, *without(known.people, known.ours), *unmarked])
        self._fill(people, new)
        elsewhere = _keys([*known.in_image, *known.unmarked, *unmarked]) - _keys([*people, *new])
        strayed = (word for word in known.ours if word_key(word) in elsewhere)
        self._add(STRAYED, list(dict.fromkeys(strayed)))
        self._record(DECLINED, declined)
        self._file(tags.paths)
        held = _keys(self.keywords) if tags.uris else ()
        self._record(URIS, {uri for word, uri in tags.uris.items() if word_key(word) in held})
        if not is_ours and self._contents() == before:
            return False
        removed = fingerprints(self.xmp, IN_IMAGE) - set(map(fingerprint, people))
        in_image = removed | set(map(fingerprint, known.in_image))
        self._record(IN_IMAGE, in_image or {NO_FINGERPRINTS})
        self._record(MODEL, {tags.model})
        if known.in_image:
            self._bag(SUBJECT)  # Even if empty, or the image's keywords would count again.
        return self._contents() != before

    def to_bytes(self) -> bytes:
        document = self.xmp.getroottree()  # With the xpacket instructions around it.
        return etree.tostring(document, encoding="UTF-8", xml_declaration=self._is_declared) + b"\n"

    def _contents(self) -> list[set[str]]:
        return [set(property_values(self.xmp, name)) for name in (*KEYWORD_FIELDS, *MARKS)]

    def _declined(self) -> set[str]:
        """We put a prediction in every field, so one that a field lacks was deleted by a person."""
        marked = property_values(self.xmp, PREDICTED) if has_keyword_list(self.xmp) else []
        kept = keys_in_every_field(self.xmp)
        deleted = (it for it in marked if word_key(it) not in kept and not pieces_of(self.xmp, it))
        return fingerprints(self.xmp, DECLINED) | set(map(fingerprint, deleted))

    def _note_given(self, given: Sequence[str], is_complete: bool) -> None:
        prints = set(map(fingerprint, given))
        self._record(GIVEN, fingerprints(self.xmp, GIVEN) | prints)
        partial = fingerprints(self.xmp, GIVEN) | fingerprints(self.xmp, PARTIAL)
        self._record(PARTIAL, set() if is_complete else partial)

    def _remove_predictions(self) -> None:
        """Only this file's own marks say which keywords an export may remove from it."""
        old = predicted_words(self.xmp)
        for field in KEYWORD_FIELDS:
            self._remove_words(field, old)
        for name in (PREDICTED, STRAYED):
            self._remove(name, lambda word: True)

    def _fill(self, people: Sequence[str], predicted: Sequence[str]) -> None:
        """Put these words in every field, and mark them."""
        filed = [path for field in HIERARCHIES for path in keyword_paths(self.xmp, field)]
        copied = fingerprints(self.xmp, COPIED)
        for field in KEYWORD_FIELDS:
            copied.update(map(fingerprint, self._add_missing(field, people, filed)))
            self._add_missing(field, predicted, filed)
        self._record(COPIED, copied)
        self._add(PREDICTED, predicted)

    def _file(self, paths: Sequence[list[str]]) -> None:
        """Put a path in the place of its words, unless a person has filed the last of them."""
        prints: set[str] = set()
        for field in HIERARCHIES:
            loose = _keys([it[0] for it in keyword_paths(self.xmp, field) if len(it) == 1])
            new = [path for path in paths if word_key(path[-1]) in loose]
            self._remove_words(field, [word for path in new for word in path])
            self._add(field, [_joined(path, field) for path in new])
            prints.update(path_fingerprint(path) for path in new if len(path) > 1)
        self._record(FILED, prints)

    def _unfile(self) -> None:
        """Undo `_file`, so that any path that is left is a person's."""
        prints = fingerprints(self.xmp, FILED)
        for field in HIERARCHIES if prints else ():
            ours = [it for it in keyword_paths(self.xmp, field) if path_fingerprint(it) in prints]
            self._remove_words(field, [_joined(path, field) for path in ours])
            self._add_missing(field, list(dict.fromkeys(it for path in ours for it in path)), [])

    def _withdraw(self, tags: Sequence[str], in_image: Sequence[str]) -> list[str]:
        """Remove the tags that an export brought and the index has lost, and return them.

        One that has since been saved in the image, or filed in a hierarchy, is its owner's.
        """
        paths = [path for field in KEYWORD_FIELDS for path in keyword_paths(self.xmp, field)]
        adopted = [*in_image, *(word for path in paths if len(path) > 1 for word in path)]
        given = fingerprints(self.xmp, GIVEN) - set(map(fingerprint, adopted))
        lost = given - set(map(fingerprint, tags))
        for field in KEYWORD_FIELDS:
            self._remove(field, lambda word: fingerprint(word) in lost)
        self._record(GIVEN, given - lost)
        self._record(COPIED, fingerprints(self.xmp, COPIED) - lost)
        return [path[-1] for path in paths if fingerprint(path[-1]) in lost]

    def _add_missing(self, field: str, words: Sequence[str], filed: list[list[str]]) -> list[str]:
        """A word keeps the place that the other hierarchy gives it. Returns those it added."""
        present = field_keys(self.xmp, field)
        missing = [word for word in words if word_key(word) not in present]
        if field not in HIERARCHIES:
            self._add(field, missing)
            return missing
        paths = [path for path in filed if word_key(path[-1]) in _keys(missing)]
        paths += ([it] for it in without(missing, (word for path in paths for word in path)))
        self._add(field, list(dict.fromkeys(_joined(path, field) for path in paths)))
        return missing

    def _record(self, name: str, prints: set[str]) -> None:
        self._remove(name, lambda text: True)
        if prints:
            _append(descriptions(self.xmp)[0], name).text = " ".join(sorted(prints))

    def _remove_words(self, name: str, words: Sequence[str]) -> None:
        keys = _keys(words)
        self._remove(name, lambda word: word_key(word) in keys)

    def _remove(self, name: str, is_unwanted: Callable[[str], bool]) -> None:
        for description in descriptions(self.xmp):
            if name in description.attrib and is_unwanted(description.get(name)):
                del description.attrib[name]
            for element in description.findall(name):
                items = element.findall(f"*/{{{RDF}}}li") or [element]
                unwanted = [item for item in items if item.text and is_unwanted(item.text)]
                for item in [element] if unwanted == items else unwanted:
                    _detach(item)

    def _add(self, name: str, words: Sequence[str]) -> None:
        if words:
            bag = self._bag(name)
            for word in words:
                _append(bag, f"{{{RDF}}}li").text = word

    def _bag(self, name: str) -> etree._Element:
        """The property's list. It is made if missing, or if the property is a plain text."""
        holders = descriptions(self.xmp)
        for description in holders:
            for kind in ("Bag", "Seq"):
                if (bag := description.find(f"{name}/{{{RDF}}}{kind}")) is not None:
                    return bag
        texts = property_values(self.xmp, name)
        for description in holders:
            description.attrib.pop(name, None)
            for element in description.findall(name):
                _detach(element)
        kind = "Seq" if name == TAGS_LIST else "Bag"
        bag = _append(_append(holders[0], name), f"{{{RDF}}}{kind}")
        for text in texts:
            _append(bag, f"{{{RDF}}}li").text = text
        return bag


def _joined(path: Sequence[str], field: str) -> str:
    return HIERARCHIES[field].join(word.translate(LOOKALIKES[field]) for word in path)


def _keys(words: Sequence[str]) -> set[str]:
    return set(map(word_key, words))


def _append(parent: etree._Element, name: str) -> etree._Element:
    """On a line of its own, so that the file stays readable and its differences small."""
    indent = "\n" + " " * len(list(parent.iterancestors()))
    if len(parent):
        parent[-1].tail = indent + " "
    else:
        parent.text = indent + " "
    namespace = etree.QName(name).namespace
    prefixes = {PREFIXES[namespace]: namespace} if namespace in PREFIXES else None
    child = etree.SubElement(parent, name, nsmap=prefixes)
    child.tail = indent
    return child


def _detach(element: etree._Element) -> None:
    if (previous := element.getprevious()) is not None:
        previous.tail = element.tail
    element.getparent().remove(element)
