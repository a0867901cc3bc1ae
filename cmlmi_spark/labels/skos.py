"""SKOS and SKOS-XL, parsed by rdflib, which is given nothing that it could fetch."""

import json
import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import IO, Any

from rdflib import DCTERMS, OWL, RDF, SKOS, XSD, Graph, Literal, Namespace, URIRef
from rdflib.store import Store
from rdflib.term import Node

from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log
from cmlmi_spark.words.concepts import Concept
from cmlmi_spark.words.spelling import word_key

XL = Namespace("http://www.w3.org/2008/05/skos-xl#")
PREFERRED = SKOS.prefLabel, XL.prefLabel
ALTERNATIVE = SKOS.altLabel, SKOS.hiddenLabel, XL.altLabel, XL.hiddenLabel
LINKS = SKOS.broader, SKOS.narrower, DCTERMS.isReplacedBy, DCTERMS.replaces
USED = *PREFERRED, *ALTERNATIVE, *LINKS, XL.literalForm, RDF.type, OWL.deprecated
TEXT = None, XSD.string, XSD.normalizedString, XSD.token, RDF.langString, RDF.PlainLiteral
NO_CONCEPTS = SKOS.ConceptScheme, SKOS.Collection, SKOS.OrderedCollection
SYNTAXES = {"xml": "RDF/XML", "turtle": "Turtle", "json-ld": "JSON-LD"}
NO_BASE = "file:///"
"""A relative URI starts so, and means nothing outside its file."""

Pairs = list[tuple[Node, Node]]

# It logs every odd date and address, none of which matter here.
logging.getLogger("rdflib").addHandler(logging.NullHandler())


class Statements(Store):
    """Only those that are used, in the file's order. A whole graph is several times slower."""

    context_aware = graph_aware = formula_aware = True

    def __init__(self) -> None:
        super().__init__()
        self.of: dict[Node, Pairs] = {it: [] for it in USED}

    def add(self, triple: Any, context: Any, quoted: bool = False) -> None:
        subject, predicate, value = triple
        if (pairs := self.of.get(predicate)) is not None:
            pairs.append((subject, value))

    def add_graph(self, graph: Graph) -> None:
        pass


def read_skos(
    file: IO[bytes], syntax: str, source: str, language: str | None, known: Collection[str]
) -> list[Concept]:
    """`known` are the keys of the workspace's words, which choose the language if none is given."""
    statements = _parse(file, syntax, source)
    forms = dict(statements[XL.literalForm])
    others = {subject for subject, kind in statements[RDF.type] if kind in NO_CONCEPTS}

    def labels(predicates: tuple[Node, ...]) -> dict[Node, list[Literal]]:
        found = defaultdict(list)
        for subject, value in (pair for it in predicates for pair in statements[it]):
            if isinstance(label := forms.get(value, value), Literal) and subject not in others:
                found[subject].append(label)
        return found

    preferred, alternative = labels(PREFERRED), labels(ALTERNATIVE)
    if not preferred:
        raise InputError(f"{source} is RDF, but has no skos:prefLabel. Export it as SKOS.")
    ranks = _rank_languages([it for its in preferred.values() for it in its], language, known)
    own = next(iter(ranks), "")
    if len(ranks) > 1:
        log.info("The words are the labels in %r. --language chooses another.", own)
    successors = _successors(statements, preferred)
    concepts: dict[Node, Concept] = defaultdict(lambda: Concept(None))
    for subject, names in preferred.items():
        names.sort(key=lambda it: (not _is_text(it), ranks.get(_language(it), 0), str(it)))
        if subject not in successors:
            concepts[subject].word = str(names[0])
            if isinstance(subject, URIRef) and not str(subject).startswith(NO_BASE):
                concepts[subject].uri = str(subject)
        for heir in successors.get(subject, [subject]):
            for name in filter(_is_text, names + alternative[subject]):
                # A bare number is a catalogue's key, and among tags it is a year.
                renames = _language(name) in (own, "") and any(map(str.isalpha, name))
                concept = concepts[heir]
                (concept.synonyms if renames else concept.search_only).append(str(name))
    for narrow, broad in _both_ways(statements, SKOS.broader, SKOS.narrower):
        if len(heirs := successors.get(broad, [])) == 1 and heirs != [narrow]:
            broad = heirs[0]
        concepts[narrow].broader.append(concepts[broad])
    return list(concepts.values())


def _both_ways(statements: dict[Node, Pairs], link: Node, inverse: Node) -> Pairs:
    return list(dict.fromkeys(statements[link] + [pair[::-1] for pair in statements[inverse]]))


def _successors(statements: dict[Node, Pairs], named: Collection[Node]) -> dict[Node, list[Node]]:
    """For each retired concept, those in use that replace it, by any number of steps."""
    retired = {it for it, flag in statements[OWL.deprecated] if str(flag).lower() in ("true", "1")}
    retired |= {it for it, kind in statements[RDF.type] if kind == OWL.DeprecatedClass}
    replaced = defaultdict(list)
    for old, new in _both_ways(statements, DCTERMS.isReplacedBy, DCTERMS.replaces):
        if new in named and new != old:
            replaced[old].append(new)
    retired.update(replaced)
    successors = {}
    for subject in retired:
        reached = [subject]
        for one in reached:
            reached += (it for it in replaced[one] if it not in reached)
        successors[subject] = [it for it in reached if it not in retired]
    return successors


def _parse(file: IO[bytes], syntax: str, source: str) -> dict[Node, Pairs]:
    def refuse_addresses(item: dict[str, Any]) -> dict[str, Any]:
        if _holds_text([item.get("@context"), item.get("@import")]):
            raise InputError(
                f"{source} takes its JSON-LD context from elsewhere, and nothing is fetched. "
                "Put the context in the file, or export it as Turtle or RDF/XML."
            )
        return item

    store, data = Statements(), file.read().removeprefix(b"\xef\xbb\xbf")
    try:
        if syntax == "json-ld":
            data = json.dumps(json.loads(data, object_hook=refuse_addresses)).encode()
        with warnings.catch_warnings(action="ignore"):
            Graph(store).parse(data=data, format=syntax, publicID=f"{NO_BASE}thesaurus")
    except (InputError, MemoryError, UnicodeDecodeError):
        raise
    except Exception as error:  # Each parser has exceptions of its own.
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{source} is not valid {SYNTAXES[syntax]} ({cause}). Mend it.") from error
    return store.of


def _holds_text(value: Any) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, list) else isinstance(value, str)


def _rank_languages(
    labels: list[Literal], wanted: str | None, known: Collection[str]
) -> dict[str, int]:
    """The one asked for, then those of the workspace's words, then English, then the commonest."""
    labels = list(filter(_is_text, labels))
    counts = Counter(map(_language, labels))
    wanted = wanted and wanted.lower().partition("-")[0]
    if wanted and wanted not in counts:
        has = ", ".join(filter(None, sorted(counts))) or "no language marks"
        raise InputError(f"No concept has a label in {wanted!r}: the thesaurus has {has}.")
    in_use = Counter(_language(it) for it in labels if known and word_key(str(it)) in known)
    in_use -= Counter(in_use.keys())  # Languages share a spelling by chance.
    order = sorted(counts, key=lambda it: (it != wanted, -in_use[it], it != "en", -counts[it], it))
    return {language: rank for rank, language in enumerate(order)}


def _is_text(label: Literal) -> bool:
    return label.datatype in TEXT


def _language(label: Literal) -> str:
    return (label.language or "").lower().partition("-")[0]
