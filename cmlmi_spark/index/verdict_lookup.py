"""People's verdicts in an index: those in its tables, under the answers given since."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.index.file_tables import Files, term_number
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.log import NO, YES, Log
from cmlmi_spark.words.spelling import word_key
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.tables import as_numpy, strings
from cmlmi_spark.workspace.versions import Version, Workspace


class Judged(NamedTuple):
    """Numbers of files. The order is that of `kind` in the VERDICTS table."""

    given: np.ndarray
    rejected: np.ndarray
    confirmed: np.ndarray
    """Those among `given` where the yes is an answer, not only a label file's tag."""


NO_FILES = np.empty(0, np.int32)
UNJUDGED = Judged(NO_FILES, NO_FILES, NO_FILES)


def has_new_answers(folder: Folder, version: Version) -> bool:
    """Or whether a merge or a thesaurus may have changed what stands. It reads only names."""
    heard = version.heard_so_far
    if (heard["merges"], heard["thesaurus"]) != (version.merges, version.thesaurus):
        return True
    return sum(part.rows for part in Log(folder).answers.parts()) != heard["answers"]


def lacks_imports(version: Version) -> bool:
    """Whether a label file waits for a reindex to bring it to searches."""
    imports = [*version.imports, *version.corrections]
    return version.heard is not None and version.heard["imports"] != imports


class VerdictLookup:
    """It reads the log once, when it is first asked."""

    def __init__(
        self, workspace: Workspace, version: Version, vocabulary: Vocabulary, files: Files
    ) -> None:
        self._workspace, self._version, self._vocabulary = workspace, version, vocabulary
        self._files = files
        self._spelling: Callable[[str], str] = cache(vocabulary.spelling)

    @cached_property
    def recent(self) -> pa.Table | None:
        """What stands of each `word` on each `file` and `image` that has been answered since.

        `answer` is null if nothing does, and `confirmed` is as in Judged.
        """
        if not has_new_answers(self._workspace.folder, self._version):
            return None
        # These take longer to import than most searches take.
        from cmlmi_spark.verdicts.recent import recent_answers

        files = self._files.read(["image", "content"])
        return recent_answers(self._workspace, self._version, files, self._vocabulary.spelling)

    def words(self) -> list[str]:
        """All that people have used."""
        return sorted(self._spelling(it[0]) for it in self._by_key.values())

    @cached_property
    def written(self) -> list[str]:
        """The same, in every spelling that the tables have."""
        columns = [pc.list_flatten(it) for it in self._files.read(["tags", "rejected"]).columns]
        if self.recent:
            columns.append(self.recent["word"].filter(self.recent["answer"].is_valid()))
        return sorted({word for it in columns for word in it.unique().to_pylist()})

    def of_word(self, word: str) -> Judged:
        """By any of its names, but not what other words imply."""
        if self._vocabulary.thesaurus or self._vocabulary.fields.of(word):
            return self.of_words([word]).get(word, UNJUDGED)
        return self._with_recent(word, self._in_tables(word))

    def of_words(self, words: Iterable[str], by_labels: bool = True) -> dict[str, Judged]:
        """The same in one read, for those of `words` that people have said anything of.

        A yes is a no to its field's other values. Without `by_labels`, only an answer's is, which
        spares listing every labelled file for every value.
        """
        words = list(words)
        fields = self._vocabulary.fields
        judged = self._as_said(words)
        for name in fields.among(words).names:
            given = self.with_value(name, by_labels)
            for word in (it for it in words if fields.of(it) == name and len(given)):
                own = judged.get(word, UNJUDGED)
                rejected = np.union1d(own.rejected, given[~np.isin(given, own.given)])
                judged[word] = own._replace(rejected=rejected)
        return judged

    def with_value(self, field: str, by_labels: bool = True) -> np.ndarray:
        """The files that people gave a value of it."""
        values = (it for it in self.words() if self._vocabulary.fields.of(it) == field)
        said = self._as_said(values).values()
        return np.concatenate([NO_FILES, *(it.given if by_labels else it.confirmed for it in said)])

    def _as_said(self, words: Iterable[str]) -> dict[str, Judged]:
        spellings = {it: found for it in words if (found := self._by_key.get(self._key(it)))}
        keep_case = self._vocabulary.keep_case
        terms = {it: {term_number(one, keep_case) for one in spellings[it]} for it in spellings}
        keys, files, kinds = self._files.judged([it for its in terms.values() for it in its])
        answered = self.recent["word"].unique().to_pylist() if self.recent else []
        is_answered, judged = set(map(self._key, answered)), {}
        for word, own in terms.items():
            rows = np.concatenate([np.arange(*np.searchsorted(keys, [it, it + 1])) for it in own])
            judged[word] = Judged(*(files[rows[kinds[rows] == kind]] for kind in range(3)))
            if self._key(word) in is_answered:
                judged[word] = self._with_recent(word, judged[word])
        return judged

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for word in self.written:
            spellings[self._key(word)].append(word)
        return dict(spellings)

    def _with_recent(self, word: str, judged: Judged) -> Judged:
        if not self.recent:
            return judged
        rows = self.recent.filter(self._is_word(self.recent["word"], word))
        masks = *(pc.is_in(rows["answer"], strings([it])) for it in (YES, NO)), rows["confirmed"]
        answered = as_numpy(rows["file"])
        return Judged(
            *(
                np.append(files[~np.isin(files, answered)], as_numpy(rows["file"].filter(mask)))
                for files, mask in zip(judged, masks, strict=True)
            )
        )

    def applied(self, files: pa.Table) -> list[dict[str, Any]]:
        """Rows of FILES, with their `tags` and `rejected` as they now stand."""
        rows = {row["image"]: row for row in files.to_pylist()}
        lists = {YES: "tags", NO: "rejected"}
        for row in rows.values():  # A word may have been taught in another spelling.
            for name in lists.values():
                row[name] = list(dict.fromkeys(map(self._spelling, row[name])))
        if self.recent:
            recent = self.recent.filter(pc.is_in(self.recent["image"], files["image"]))
            for said in recent.to_pylist():
                row, key = rows[said["image"]], self._key(said["word"])
                for answer, name in lists.items():
                    others = [word for word in row[name] if self._key(word) != key]
                    row[name] = others + [said["word"]] * (answer == said["answer"])
        return list(rows.values())

    def _in_tables(self, word: str) -> Judged:
        vocabulary = self._vocabulary
        names = {word, *(it for it, kept in vocabulary.synonyms.items() if kept == word)}
        _, files, kinds = self._files.judged(
            list({term_number(it, vocabulary.keep_case) for it in names})
        )
        return Judged(*(files[kinds == kind] for kind in range(len(Judged._fields))))

    def _is_word(self, column: pa.ChunkedArray, word: str) -> pa.ChunkedArray:
        spellings = [it for it in column.unique().to_pylist() if self._key(it) == self._key(word)]
        return pc.is_in(column, strings(spellings))

    def _key(self, word: str) -> str:
        return word_key(self._spelling(word), self._vocabulary.keep_case)
