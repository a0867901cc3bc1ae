"""Replacing our keywords in an XMP document, and nothing else in it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lxml import etree

from cmlmi_spark.collection.keywords import HIERARCHIES
from cmlmi_spark.collection.words import word_key
from cmlmi_spark.collection.xmp import (
    CMLMI,
    CMLMI_PREFIX,
    DC,
    PREDICTED,
    RDF,
    SUBJECT,
    descriptions,
    parse_xmp,
    property_values,
)

PREFIXES = {SUBJECT: {"dc": DC}, PREDICTED: {CMLMI_PREFIX: CMLMI}}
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
    """Any of ours among these keep their mark for good, or training would learn from them."""


class Sidecar:
    def __init__(self, data: bytes) -> None:
        """Raises ValueError if this is neither XMP nor empty."""
        self._xmp = parse_xmp(data if data.strip() else EMPTY)
        self._is_declared = b"<?xml " in data[:16]
        graph = next(self._xmp.iter(f"{{{RDF}}}RDF"), None)
        if graph is None:
            raise ValueError("not XMP")
        if not descriptions(self._xmp):
            etree.SubElement(graph, f"{{{RDF}}}Description", {f"{{{RDF}}}about": ""})

    @property
    def ours(self) -> list[str]:
        return property_values(self._xmp, PREDICTED)

    def replace_ours(self, words: Sequence[str], known: Known) -> bool:
        """Returns whether anything changed."""
        old_keys, subject = _keys(known.ours), property_values(self._xmp, SUBJECT)
        in_hierarchies = [
            path.rpartition(separator)[2]
            for name, separator in HIERARCHIES.items()
            for path in property_values(self._xmp, name)
        ]
        theirs = _keys(known.people) | (_keys([*subject, *in_hierarchies]) - old_keys)
        new = [word for word in words if word_key(word) not in theirs]
        present = {word for word in subject if word_key(word) in old_keys}
        retired = old_keys - _keys(new)
        stuck = retired & _keys(known.in_image)
        marked = list(dict.fromkeys([*new, *(it for it in known.ours if word_key(it) in stuck)]))
        if set(marked) == set(self.ours) and set(new) == present:
            return False
        self._remove(SUBJECT, lambda word: word_key(word) in old_keys)
        self._remove(PREDICTED, lambda word: True)
        for name in HIERARCHIES:  # Tools copy a flat keyword to the top of their own trees.
            self._remove(name, lambda path: word_key(path) in retired)
        # Tools prefer a sidecar's list to the image's, so one that we start must be whole.
        self._add(SUBJECT, [*known.people, *new] if new and not subject else new)
        self._add(PREDICTED, marked)
        return True

    def to_bytes(self) -> bytes:
        document = self._xmp.getroottree()  # With the xpacket instructions around it.
        return etree.tostring(document, encoding="UTF-8", xml_declaration=self._is_declared) + b"\n"

    def _remove(self, name: str, is_unwanted: Callable[[str], bool]) -> None:
        for description in descriptions(self._xmp):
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
        holders = descriptions(self._xmp)
        for description in holders:
            for kind in ("Bag", "Seq"):
                if (bag := description.find(f"{name}/{{{RDF}}}{kind}")) is not None:
                    return bag
        texts = property_values(self._xmp, name)
        for description in holders:
            description.attrib.pop(name, None)
            for element in description.findall(name):
                _detach(element)
        bag = _append(_append(holders[0], name, PREFIXES[name]), f"{{{RDF}}}Bag")
        for text in texts:
            _append(bag, f"{{{RDF}}}li").text = text
        return bag


def _keys(words: Sequence[str]) -> set[str]:
    return set(map(word_key, words))


def _append(
    parent: etree._Element, name: str, prefixes: dict[str, str] | None = None
) -> etree._Element:
    """On a line of its own, so that the file stays readable and its differences small."""
    indent = "\n" + " " * len(list(parent.iterancestors()))
    if len(parent):
        parent[-1].tail = indent + " "
    else:
        parent.text = indent + " "
    child = etree.SubElement(parent, name, nsmap=prefixes)
    child.tail = indent
    return child


def _detach(element: etree._Element) -> None:
    if (previous := element.getprevious()) is not None:
        previous.tail = element.tail
    element.getparent().remove(element)
