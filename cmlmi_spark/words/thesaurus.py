"""A version's thesaurus and renames. They change how stored words are read, and rewrite none."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from cmlmi_spark.storage import Folder
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.workspace.tables import read_table
from cmlmi_spark.workspace.versions import Version, Workspace

REMEMBERED = 100_000

T = TypeVar("T")


class Names:
    """A table of NAMES. It is searched as it lies, so opening a large one builds nothing."""

    def __init__(self, table: pa.Table) -> None:
        self.keep_case = table.schema.metadata[b"keep_case"] == b"1"
        keys, self.names, concepts, broader, *rest = (it.combine_chunks() for it in table.columns)
        self._optional = dict(zip(table.column_names[4:], rest, strict=True))
        self._ends, self._text = memoryview(keys.buffers()[1]).cast("i"), bytes(keys.buffers()[2])
        self.concepts, self._starts = np.from_dlpack(concepts), np.from_dlpack(broader.offsets)
        self._broader = np.from_dlpack(broader.values) if self._starts[-1] else self._starts[:0]
        self.concept = lru_cache(REMEMBERED)(self._concept)

    def _concept(self, name: str) -> int | None:
        key, rows = word_key(name).encode(errors="replace"), range(len(self.concepts))
        row = bisect_left(rows, key, key=self._key)
        while row < len(rows) and self._key(row) == key:
            if not self.keep_case or word_key(self.name(row), True) == word_key(name, True):
                return None if self.fact(row, "search_only") else int(self.concepts[row])
            row += 1
        return None

    def _key(self, row: int) -> bytes:
        return self._text[self._ends[row] : self._ends[row + 1]]

    def name(self, row: int) -> str:
        return self.names[row].as_py()

    def fact(self, row: int, column: str) -> Any:
        """None if the table is of format 2, which has only the first four columns."""
        return self._optional[column][row].as_py() if column in self._optional else None

    def broader(self, concept: int) -> list[int]:
        return self._broader[self._starts[concept] : self._starts[concept + 1]].tolist()


class Renamed(NamedTuple):
    word: str
    concept: int | None
    """The one whose place in the tree it has."""


def _remembered(method: Callable[[Any, str], T]) -> cached_property[Callable[[str], T]]:
    """Each instance keeps its own answers, so a call need not hash the instance."""
    return cached_property(lambda self: lru_cache(REMEMBERED)(partial(method, self)))


@dataclass(frozen=True)
class Thesaurus:
    """Any name is accepted for a word. With no file and no renames, each stands for itself."""

    folder: Folder | None = None
    file: str | None = None
    renames: tuple[tuple[str, str], ...] = ()
    """An old name and a new one, in the order in which they were given."""
    keep_case: bool = False

    @classmethod
    def of(
        cls, workspace: Workspace, version: Version, keep_case: bool | None = None
    ) -> "Thesaurus":
        """By default, letter case counts if it does for the version's model."""
        renames, model = tuple((old, new) for old, new in version.renames), version.model
        if not (version.thesaurus or renames):
            return cls()
        if keep_case is None and model:
            keep_case = workspace.folder.read_json(f"{model}/model.json")["keep_case"]
        return cls(workspace.folder, version.thesaurus, renames, bool(keep_case))

    def __bool__(self) -> bool:
        return bool(self.file or self.renames)

    def __reduce__(self) -> tuple[Any, ...]:
        return Thesaurus, (self.folder, self.file, self.renames, self.keep_case)

    @_remembered
    def word(self, name: str) -> str:
        """The word that it stands for. A name that is not known stands for itself."""
        return self._meaning(name).word if self else name

    def knows(self, name: str) -> bool:
        return self._root(name) in self._renamed or self._meaning(name).concept is not None

    @_remembered
    def broader(self, name: str) -> list[str]:
        """The words directly above it."""
        word, concept = self._meaning(name)
        if concept is None or self._table is None:
            return []
        above = (self.word(self._table.name(it)) for it in self._table.broader(concept))
        return [it for it in dict.fromkeys(above) if it != word]

    @_remembered
    def above(self, name: str) -> tuple[str, ...]:
        """All the words that it implies, the nearest first."""
        return _reached(self.word(name), self.broader)[1:] if self.file else ()

    @_remembered
    def in_any_meaning(self, name: str) -> tuple[str, ...]:
        """The word, and all that it implies in any of its meanings, as Crow does birds."""
        return _reached(self.word(name), self._maybe_broader)

    @_remembered
    def uri(self, name: str) -> str | None:
        """None too for a word that is the name of several concepts."""
        return self._fact("uri", name)

    def with_broader(self, words: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(it for word in words for it in (word, *self.above(word))))

    def narrowest(self, words: Iterable[str]) -> list[str]:
        """Without those that others imply."""
        words = list(dict.fromkeys(words))
        implied = {above for word in words for above in self.above(word)}
        return [word for word in words if word not in implied]

    def is_among(self, word: str, others: Collection[str]) -> bool:
        """Whether it, or a word that it implies, is one of them."""
        return word in others or any(it in others for it in self.above(word))

    def paths(self, name: str) -> list[list[str]]:
        """From a broadest word down to it: one through each of the words directly above it."""
        paths = [[above, self.word(name)] for above in self.broader(name)] or [[self.word(name)]]
        for path in paths:
            while higher := [it for it in self.broader(path[0]) if it not in path]:
                path.insert(0, higher[0])
        return paths

    def synonyms(self, words: Iterable[str] | None = None) -> dict[str, list[str]]:
        """What else a search finds these words by, or every word. Former names are among them."""
        found: dict[str, list[str]] = {self.word(it): [] for it in words or ()}
        names = {it: self.word(it) for pair in self.renames for it in pair}
        if table := self._table:
            wanted = [it for it in (*map(self._root, found), *self._renamed) if isinstance(it, int)]
            is_wanted = np.isin(table.concepts, wanted) | (words is None)
            rows, concepts = np.flatnonzero(is_wanted).tolist(), table.concepts[is_wanted].tolist()
            spelled = {it: self.word(table.name(it)) for it in set(concepts)}
            names |= zip(map(table.name, rows), map(spelled.__getitem__, concepts), strict=True)
        for name, word in names.items():
            if words is None or word in found:
                found.setdefault(word, []).extend([name] if name != word else [])
        return found

    def _root(self, name: str) -> int | str:
        """Its concept, or else its key."""
        concept = self._table.concept(name) if self._table else None
        return word_key(name, self.keep_case) if concept is None else concept

    def _meaning(self, name: str, renamed: dict[int | str, Renamed] | None = None) -> Renamed:
        root = self._root(name)
        if meaning := (self._renamed if renamed is None else renamed).get(root):
            return meaning
        if isinstance(root, int) and self._table:
            return Renamed(self._table.name(root), root)
        return Renamed(name, None)

    @cached_property
    def _renamed(self) -> dict[int | str, Renamed]:
        renamed: dict[int | str, Renamed] = {}
        for old, new in self.renames:
            before, target = self._meaning(old, renamed), self._meaning(new, renamed)
            concept = before.concept if target.concept is None else target.concept
            after = Renamed(new if target == before else target.word, concept)
            roots = [root for root, it in renamed.items() if it in (before, target)]
            renamed |= dict.fromkeys([*roots, self._root(old), self._root(new)], after)
        return renamed

    @cached_property
    def _table(self) -> Names | None:
        return _open(self.folder, self.file) if self.folder and self.file else None

    def _fact(self, column: str, name: str) -> Any:
        concept = self._meaning(name).concept
        return self._table.fact(concept, column) if self._table and concept is not None else None

    def _maybe_broader(self, word: str) -> list[str]:
        rows = self._fact("maybe_broader", word)
        table = self._table
        maybe = [self.word(table.name(it)) for it in rows] if rows and table else []
        return maybe or self.broader(word)


def _reached(word: str, broader: Callable[[str], list[str]]) -> tuple[str, ...]:
    found = [word]
    for one in found:
        found += (it for it in broader(one) if it not in found)
    return tuple(found)


@lru_cache(maxsize=2)
def _open(folder: Folder, file: str) -> Names:
    return Names(read_table(folder, file))
