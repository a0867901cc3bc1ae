"""Reading XMP, and what the keyword reader and the sidecar writer agree on."""

import posixpath
import re
import zlib
from collections.abc import Sequence

from lxml import etree

from cmlmi_spark.words.spelling import word_key

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
DC = "http://purl.org/dc/elements/1.1/"
LIGHTROOM = "http://ns.adobe.com/lightroom/1.0/"
DIGIKAM = "http://www.digikam.org/ns/1.0/"
# Exiv2, which digiKam and darktable write with, adds the slash to a namespace that lacks it.
CMLMI = "urn:cmlmi-spark:xmp:1/"
CMLMI_PREFIX = "cmlmi"

SUBJECT = f"{{{DC}}}subject"
HIERARCHICAL_SUBJECT = f"{{{LIGHTROOM}}}hierarchicalSubject"
TAGS_LIST = f"{{{DIGIKAM}}}TagsList"
HIERARCHIES = {HIERARCHICAL_SUBJECT: "|", TAGS_LIST: "/"}
"""Keywords as paths, such as birds|heron, with what parts them."""
KEYWORD_FIELDS = (SUBJECT, *HIERARCHIES)
WINDOWS_LISTS = [
    f"{{http://ns.microsoft.com/photo/1.0{end}}}LastKeyword{kind}"
    for end in ("/", "")
    for kind in ("XMP", "IPTC")
]
"""Windows repeats its keywords here. It writes a nested one everywhere as birds/heron."""

PREDICTED = f"{{{CMLMI}}}predicted"
"""Those of this file's keywords that are the model's: an rdf:Bag."""
STRAYED = f"{{{CMLMI}}}strayed"
"""Former predictions that are now also where no export put them: never removed, never learned."""
DECLINED = f"{{{CMLMI}}}declined"
"""The fingerprints of the predictions that a person deleted."""
# An export has to copy people's keywords, and a stale copy must not undo what they do next.
COPIED = f"{{{CMLMI}}}copied"
"""The fingerprints of the people's keywords that an export put in every field."""
IN_IMAGE = f"{{{CMLMI}}}inImage"
"""The fingerprints of the image's own keywords at the last export."""
GIVEN = f"{{{CMLMI}}}given"
"""The fingerprints of the people's tags that only an export brought, as from a label file."""
PARTIAL = f"{{{CMLMI}}}partial"
"""The fingerprints of the people's tags that say nothing of other words, as an answer does."""
FILED = f"{{{CMLMI}}}filed"
"""The fingerprints of the paths that an export took from the thesaurus."""
URIS = f"{{{CMLMI}}}uris"
"""The thesaurus's URIs of the words that the last export gave."""
MODEL = f"{{{CMLMI}}}model"
"""The model of the last export that changed the file."""
NO_FINGERPRINTS = "none"
CUTS = (",", "[,;]", "[,|]", "/")
"""The marks at which one tool or another parts a keyword."""


def parse_xmp(data: bytes) -> etree._Element:
    """The root of a sidecar or an embedded packet. Raises ValueError if it is not XML.

    Entities stay unexpanded and nothing is fetched, since the files come from anywhere.
    """
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
    try:
        return etree.fromstring(data.strip(b" \t\r\n").rstrip(b"\0 \t\r\n"), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"not valid XML: {error.msg}") from error


def descriptions(xmp: etree._Element) -> list[etree._Element]:
    """The elements that hold the image's own properties, as opposed to those nested in one."""
    graphs = xmp.iter(f"{{{RDF}}}RDF")
    return [it for graph in graphs for it in graph.iterchildren(f"{{{RDF}}}Description")]


def property_values(xmp: etree._Element, name: str) -> list[str]:
    """A property's texts, whether it is written as a list, an element or an attribute."""
    values = []
    for description in descriptions(xmp):
        values.append(description.get(name))
        for element in description.iterchildren(name):
            values += (item.text for item in element.findall(f"*/{{{RDF}}}li") or [element])
    return [value.strip() for value in values if value and value.strip()]


def has_property(xmp: etree._Element, name: str) -> bool:
    """Even if it is empty."""
    return any(name in it.attrib or it.find(name) is not None for it in descriptions(xmp))


def keyword_paths(xmp: etree._Element, field: str) -> list[list[str]]:
    """Each of a field's keywords, after those that it is filed under."""
    flat = set(property_values(xmp, SUBJECT))

    def parts(value: str) -> list[str]:
        if "/" in value and any(value in property_values(xmp, it) for it in WINDOWS_LISTS):
            return value.split("/")
        # Some tools repeat a flat keyword such as AC/DC in a hierarchy, where it looks like a path.
        return [value] if value in flat else value.split(HIERARCHIES[field])

    paths = map(parts, property_values(xmp, field))
    return list(filter(None, ([part.strip() for part in path if part.strip()] for path in paths)))


def field_keys(xmp: etree._Element, field: str) -> set[str]:
    """The `word_key` of every word in a field, at any level."""
    return {word_key(word) for path in keyword_paths(xmp, field) for word in path}


def keys_in_every_field(xmp: etree._Element) -> set[str]:
    """A field that is absent says nothing: some tools drop the ones that they do not know."""
    keys = [field_keys(xmp, field) for field in KEYWORD_FIELDS if has_property(xmp, field)]
    return set.intersection(*keys) if keys else set()


def has_keyword_list(xmp: etree._Element) -> bool:
    return any(has_property(xmp, field) for field in KEYWORD_FIELDS)


def predicted_words(xmp: etree._Element) -> list[str]:
    """Those that this file marks as the model's, and the pieces that a tool has cut them into."""
    words = property_values(xmp, PREDICTED)
    return words + [piece for word in words for piece in pieces_of(xmp, word)]


def pieces_of(xmp: etree._Element, word: str) -> list[str]:
    """darktable makes two keywords of `Paris, France`, and other tools part at other marks."""
    cuts = [cut for marks in CUTS if len(cut := re.split(marks, word)) > 1]
    fields = [field_keys(xmp, field) for field in KEYWORD_FIELDS] if cuts else []
    uncut = [keys for keys in fields if word_key(word) in keys]
    return [
        piece.strip()
        for cut in cuts
        if any(keys not in uncut and {*map(word_key, cut)} - {""} <= keys for keys in fields)
        for piece in cut
        # A person may have given `France` as well.
        if not any(word_key(piece) in keys for keys in uncut)
        and fingerprint(piece) not in fingerprints(xmp, COPIED)
    ]


def fingerprint(word: str) -> str:
    """Stands for a keyword in our records, so that one which was removed is not spelled out."""
    return f"{zlib.crc32(word_key(word).encode()):08x}"


def path_fingerprint(path: Sequence[str]) -> str:
    return fingerprint("|".join(path))


def fingerprints(xmp: etree._Element, name: str) -> set[str]:
    return set(" ".join(property_values(xmp, name)).split()) - {NO_FINGERPRINTS}


def sidecar_names(image: str) -> list[str]:
    """darktable and digiKam write a.jpg.xmp; Adobe's tools write a.xmp."""
    stems = (image, posixpath.splitext(image)[0])
    return [f"{stem}.{ending}" for stem in stems for ending in ("xmp", "XMP")]
