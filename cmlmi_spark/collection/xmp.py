"""Reading XMP, and the names that the keyword reader and the sidecar writer share."""

import posixpath

from lxml import etree

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
DC = "http://purl.org/dc/elements/1.1/"
# Exiv2, which digiKam and darktable write with, adds the slash to a namespace that lacks it.
CMLMI = "urn:cmlmi-spark:xmp:1/"
CMLMI_PREFIX = "cmlmi"

SUBJECT = f"{{{DC}}}subject"
"""The keywords: an rdf:Bag."""
PREDICTED = f"{{{CMLMI}}}predicted"
"""Those of the keywords that our export added: an rdf:Bag."""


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
    return xmp.xpath("//rdf:RDF/rdf:Description", namespaces={"rdf": RDF})


def property_values(xmp: etree._Element, name: str) -> list[str]:
    """A property's texts, whether it is written as a list, an element or an attribute."""
    values = []
    for description in descriptions(xmp):
        values.append(description.get(name))
        for element in description.iterchildren(name):
            values += (item.text for item in element.findall(f"*/{{{RDF}}}li") or [element])
    return [value.strip() for value in values if value and value.strip()]


def sidecar_names(image: str) -> list[str]:
    """darktable and digiKam write a.jpg.xmp; Adobe's tools write a.xmp."""
    stems = (image, posixpath.splitext(image)[0])
    return [f"{stem}.{ending}" for stem in stems for ending in ("xmp", "XMP")]
