"""Setting a workspace's thesaurus, and browsing its words as a tree."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cmlmi_spark.errors import DamagedFileError, InputError
from cmlmi_spark.index.reader import Index
from cmlmi_spark.jobs.renaming import check_merges, vocabulary_of
from cmlmi_spark.labels.thesauri import concepts_in_images, read_concepts
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.words.concepts import names_table
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.catalogue import read_catalogue, readable
from cmlmi_spark.workspace.tables import write_table
from cmlmi_spark.workspace.versions import Version, Workspace, unique_name

EMBEDDED = "embedded"


def set_thesaurus(
    workspace: Workspace, source: str, language: str | None = None, keep_case: bool = False
) -> Version:
    """Replace it with a file's, or with the hierarchies in the images' `embedded` keywords."""
    base = workspace.latest()
    vocabulary = vocabulary_of(workspace, base)
    keep_case = keep_case or vocabulary.keep_case
    if source != EMBEDDED:
        concepts = read_concepts(source, keep_case, language, set(map(word_key, vocabulary.words)))
    elif base.images is None:
        raise InputError(f"{workspace.folder} has no images yet: run 'cmlmi extract' first.")
    else:
        catalogue = read_catalogue(workspace.folder, base.catalogue, ["image", "content"])
        images = readable(catalogue)["image"].to_pylist()
        concepts = concepts_in_images(Folder(base.images), images, keep_case)
    table = names_table(concepts, keep_case, source)
    with workspace.running("thesaurus"):
        name = write_table(workspace.folder, f"thesauri/{unique_name()}.parquet", table)
        after = Verdicts.of(workspace, replace(base, thesaurus=name))
        thesaurus = after.thesaurus
        check_merges(thesaurus, f"{source}, with the words that were merged,")
        n_concepts = len(table["concept"].unique())
        summary = {
            "concepts": n_concepts,
            "synonyms": len(table) - n_concepts,
            "words": len(vocabulary.words),
            "found": sum(map(thesaurus.knows, vocabulary.words)),
        }
        joins = base.joins
        with suppress(DamagedFileError):  # This is how a damaged thesaurus is replaced.
            joins = Verdicts.of(workspace, base).joins_under(after)
        return workspace.publish(base, "thesaurus", summary, thesaurus=name, joins=joins)


def remove_thesaurus(workspace: Workspace) -> Version:
    """Renames stay."""
    if not (base := workspace.current()).thesaurus:
        raise InputError(f"{workspace.folder} has no thesaurus to remove.")
    with workspace.running("thesaurus"):
        return workspace.publish(base, "thesaurus", {"concepts": 0}, thesaurus=None)


class Branch(NamedTuple):
    word: str
    narrower: int
    """How many words are directly below it in the tree."""
    is_learned: bool
    """Whether the model has it, and not only words below it."""


@dataclass(frozen=True)
class Tree:
    """The words that an index can find, each under its broader words. Keep one for each index."""

    index: Index

    def branches(self, word: str | None = None) -> list[Branch]:
        """Those directly below a word, or else those at the top, in alphabetical order."""
        vocabulary = self.index.vocabulary
        words = self._below.get(word and vocabulary.spelling(word), ())
        return [
            Branch(it, len(self._below.get(it, ())), vocabulary.number(it) is not None)
            for it in sorted(words, key=word_key)
        ]

    def paths(self, word: str) -> list[list[str]]:
        """The ways down to it, each ending with it."""
        return self.index.thesaurus.paths(self.index.vocabulary.spelling(word))

    def synonyms(self, word: str) -> list[str]:
        """Its other names, former ones included."""
        word = self.index.vocabulary.spelling(word)
        return self.index.thesaurus.synonyms([word])[word]

    @cached_property
    def _below(self) -> dict[str | None, set[str]]:
        below: dict[str | None, set[str]] = defaultdict(set)
        for word in self.index.full_vocabulary.words:
            for above in (*self.index.thesaurus.broader(word),) or (None,):
                below[above].add(word)
        return dict(below)
