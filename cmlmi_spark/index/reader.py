"""One version's index, read without Spark and without the model."""

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.regions import Box, ScoredBox, scored_boxes
from cmlmi_spark.index.file_tables import Files
from cmlmi_spark.index.manifest import SCORES, Manifest
from cmlmi_spark.index.overlays import Overlays
from cmlmi_spark.index.query import (
    FOLDER,
    TAKEN,
    Filter,
    Parsed,
    parse,
    probabilities,
    quote,
    wanted_words,
)
from cmlmi_spark.index.row_groups import RowGroups
from cmlmi_spark.index.sketches import Sketches, cluster
from cmlmi_spark.index.verdict_lookup import Judged, VerdictLookup
from cmlmi_spark.index.word_families import Family
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.hierarchy import Hierarchy
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.words.vocabulary import Vocabulary
from cmlmi_spark.workspace.records import Records
from cmlmi_spark.workspace.tables import as_indices, as_numpy, read_table
from cmlmi_spark.workspace.versions import Version, Workspace

if TYPE_CHECKING:
    from cmlmi_spark.models.heads.frozen_basis import FrozenBasis

IMAGE_COLUMNS = ["image", "id", "content", "tags", "rejected", "row"]
# Most images that score above 0 lack the word. From here up, a match is more often right than not.
LIKELY = 0.5
MOST_GROUPED = 4000
MOST_NAMES_TAKEN = 1000
"""For more, every name is read and kept."""
NO_SKETCHES = (
    "This index cannot compare images: 'cmlmi search --like IMAGE' prepares it, unless its "
    "features hold only mixtures."
)


class Hit(NamedTuple):
    image: str
    score: float
    id: str | None


class Results(NamedTuple):
    total: int
    """How many images match, on all pages."""
    hits: list[Hit]
    warnings: list[str]
    likely: int
    """How many of the matches score LIKELY or more. They come first, unless ranked by likeness."""
    predicted: Sequence[float] = ()
    """Of a `grouped` search with words: each hit's score by the model alone."""


class Group(NamedTuple):
    """Pictures that look alike."""

    images: list[str]
    """The most typical first."""
    share: float
    """Of the collection."""


class PredictedTag(NamedTuple):
    word: str
    probability: float
    boxes: tuple[ScoredBox, ...]

    @property
    def box(self) -> Box | None:
        return self.boxes[0].box if self.boxes else None


@dataclass(frozen=True)
class IndexedImage:
    image: str
    id: str | None
    content: str
    """A digest of the file's bytes when it was indexed."""
    predicted: list[PredictedTag]
    """Likeliest first, with the words that they imply, and without the rejected ones."""
    tags: list[str]
    """People's own."""
    rejected: list[str]
    has_text: bool = field(default=False, kw_only=True)
    """Whether the model read a text for it, which decides its thresholds."""


class Index:
    """Never changes. Keep one open, since it caches; it is safe in threads and cheap to pickle."""

    def __init__(self, workspace: Workspace, version: Version) -> None:
        if version.index is None:
            remedy = "cmlmi reindex" if version.model else "cmlmi train', then 'cmlmi reindex"
            raise InputError(
                f"{workspace.folder} has no index in version {version.number}: run '{remedy}'."
            )
        self.workspace, self.version = workspace, version
        self.manifest = Manifest.from_json(version.index)
        folder, segments = workspace.folder, self.manifest.segments
        self._files = Files(folder, self.manifest)
        self._scores = [RowGroups(folder, segment.scores) for segment in segments]
        self._postings = [RowGroups(folder, segment.postings) for segment in segments]
        self._first_file = np.cumsum([0, *(segment.files for segment in segments)])
        self._first_entry = np.cumsum([0, *(segment.contents for segment in segments)])

    @classmethod
    def open(cls, workspace: Workspace, number: int | None = None) -> "Index":
        """The current version's index, or that of the version with this number."""
        current = workspace.current()
        return cls(workspace, current if number is None else workspace.version(number))

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.workspace, self.version), {"recent": self.people.recent}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Every task of an export sees the same answers."""
        self.people.recent = state["recent"]

    def at(self, version: Version) -> "Index":
        """That version's index. It reads the log again, and shares the caches that still hold."""
        index, shared = Index(self.workspace, version), set[str]()
        if version == self.version:
            shared = vars(self).keys() - {"people", "full_vocabulary"}
        elif index.manifest.tables == self.manifest.tables:
            shared = vars(self).keys() & {"entries", "_files", "_names"}
        vars(index).update({name: vars(self)[name] for name in shared})
        return index

    @property
    def size(self) -> int:
        """The number of indexed files, copies included."""
        return self.manifest.size

    @property
    def collection(self) -> Folder:
        """The folder that image names are relative to."""
        return Folder(self.manifest.collection)

    @property
    def n_entries(self) -> int:
        """The number of rows in all segments."""
        return int(self._first_entry[-1])

    @property
    def n_parts(self) -> int:
        return len(self.manifest.segments)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The model's words, by the names that the thesaurus prefers."""
        learned = Vocabulary.of_model(self.workspace.folder.child(self.manifest.model))
        return learned.under(Thesaurus.of(self.workspace, self.version, learned.keep_case))

    @cached_property
    def searchable(self) -> Vocabulary:
        """The model's words, then the broader ones that they imply."""
        return self.vocabulary.with_implied() if self.thesaurus else self.vocabulary

    @property
    def thesaurus(self) -> Thesaurus:
        return self.vocabulary.thesaurus

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self.vocabulary.words, self.thesaurus)

    @cached_property
    def overlays(self) -> list[Overlays]:
        """Of each part."""
        folder, heads = self.workspace.folder, self.vocabulary.heads
        return [Overlays(folder, segment, heads) for segment in self.manifest.segments]

    @property
    def has_sketches(self) -> bool:
        """Format 1 has none until a word is taught, or an image is searched for."""
        return {bool(segment.sketches) for segment in self.manifest.segments} == {True}

    @cached_property
    def sketches(self) -> Sketches:
        if not self.has_sketches:
            raise InputError(NO_SKETCHES)
        return Sketches(self.workspace.folder, self.manifest.segments)

    @cached_property
    def full_vocabulary(self) -> Vocabulary:
        """The searchable words, then those that only people have used."""
        return self.searchable.with_unlearned(self.people.words())

    @cached_property
    def people(self) -> VerdictLookup:
        return VerdictLookup(self.workspace, self.version, self.vocabulary, self._files)

    @cached_property
    def records(self) -> Records:
        return Records.open(self.workspace.folder, self.manifest.records)

    @property
    def columns(self) -> list[str]:
        """Those that a query can filter by."""
        own = list(self.records.stored_names)
        return own + [it for it in (FOLDER, TAKEN) if it not in map(str.lower, own)]

    def search(
        self,
        query: str,
        limit: int | None = 20,
        offset: int = 0,
        min_probability: float | None = None,
        untagged: bool = False,
        unlearned: bool = False,
        people: bool = False,
        like: Sequence[np.ndarray] = (),
        grouped: bool = False,
    ) -> Results:
        """Best first, ties by name. `untagged` drops images that people gave a wanted word.

        With `unlearned`, a word that only people have used is no error, and scores 1 on its images.
        With `people`, so does every word that a person gave.
        `like` has directions from the `toward_` methods. They rank the matches of the query, which
        may then be empty. `grouped` puts the likely matches first even then, and otherwise orders
        those that people made certain by the model's score.
        """
        vocabulary = self.full_vocabulary if unlearned or people else self.searchable
        predicted = None
        wanted = []
        warnings = list[str]()
        scores = np.ones(self.size)
        if query.strip() or not like:
            parsed = parse(query, vocabulary, self.columns)
            keeps = cache(self._keeps)
            wanted = sorted(wanted_words(parsed.query))
            warnings += _warnings(parsed, vocabulary, wanted, min_probability)
            of_word = partial(self._probabilities_of, vocabulary, people)
            scores = probabilities(parsed.query, of_word, keeps)
            if grouped:
                predicted = probabilities(parsed.query, partial(self._predicted, vocabulary), keeps)
        is_match = scores >= min_probability if min_probability else scores > 0
        for word in wanted if untagged else ():
            is_match[self.judged(vocabulary.words[word]).given] = False
        matches = np.flatnonzero(is_match)
        is_likely = is_match & (scores >= LIKELY)
        if like:
            # Among likely matches only likeness counts, so that 0.99 is no better than 0.9.
            mean = sum(it / max(np.linalg.norm(it), 1e-12) for it in like)
            likeness = (1 + self.sketches.cosines(np.asarray(mean))[self.entries]) / 2
            scores = likeness * np.minimum(scores / LIKELY, 1)
        end = len(matches) if limit is None else offset + limit
        ranks = scores
        if predicted is not None:
            ranks = scores + (is_likely if like else predicted * (scores == 1))
        page = self._best(matches, ranks, end)[offset:]
        names = self._files.take(page, ["image", "id"]).to_pydict()
        hits = map(Hit, names["image"], map(_tidy, scores[page].tolist()), names["id"])
        of_hits = () if predicted is None else list(map(_tidy, predicted[page].tolist()))
        return Results(len(matches), list(hits), warnings, int(is_likely.sum()), of_hits)

    def toward_image(self, name: str) -> np.ndarray:
        if (file := self.file_number(name)) is None:
            raise InputError(f"The index has no image {name!r}: check its name.")
        return self.sketches.take(self.entries[[file]])[0]

    def toward_picture(self, data: bytes) -> np.ndarray:
        """Of any image file's bytes. Raises UnreadableImage."""
        from cmlmi_spark.features.extraction import decode, extract_features

        settings = self._basis.features
        features = extract_features([decode(data, settings)], settings)
        return self._basis.sketch_points(self._basis.whole_points(features))[0].astype(np.float32)

    def toward_text(self, text: str) -> np.ndarray:
        if not text.strip():
            raise InputError("The description is empty: write what the picture shows.")
        return self._basis.text_direction(text)

    def groups(self, count: int = 12, size: int = 8) -> list[Group]:
        """Up to `count` groups, the largest first, each shown by up to `size` images."""
        if not self.size:
            return []
        distinct = np.unique(self.entries, return_index=True)[1]
        files = distinct[:: -(-len(distinct) // MOST_GROUPED)]
        groups = cluster(self.sketches.take(self.entries[files]), count)
        return [Group(self.names(files[it[:size]]), len(it) / len(files)) for it in groups]

    def files(self, columns: list[str]) -> pa.Table:
        return self._files.read(columns)

    def names(self, files: np.ndarray) -> list[str]:
        return self._files.take(files, ["image"])["image"].to_pylist()

    def file_number(self, name: str) -> int | None:
        """Its row in the table of files."""
        return self._files.numbers([name]).get(name)

    def file_numbers(self, names: Sequence[str]) -> dict[str, int]:
        """Of those that are in the index."""
        return self._files.numbers(names)

    def contents(self, names: Collection[str]) -> dict[str, str]:
        """Of those that are in the index."""
        files = np.array(list(self.file_numbers(list(names)).values()), np.int64)
        rows = self._files.take(files, ["image", "content"]).to_pylist()
        return {it["image"]: it["content"] for it in rows}

    def image(self, name: str) -> IndexedImage | None:
        """None for any name that is not in the index."""
        if (file := self.file_number(name)) is None:
            return None
        part = int(np.searchsorted(self._first_file, file, side="right")) - 1
        files = self._files.take(np.array([file]), IMAGE_COLUMNS)
        return self._images(files, self._scores_of(part, files))[0]

    def with_verdicts(self, files: np.ndarray) -> set[str]:
        """The names of those that people have said anything of."""
        rows = self.people.applied(self._files.take(files, IMAGE_COLUMNS)) if len(files) else []
        return {it["image"] for it in rows if it["tags"] or it["rejected"]}

    def read_part(
        self,
        part: int,
        batch_size: int = 1000,
        only: pa.Array | pa.ChunkedArray | None = None,
        without: Container[str] = (),
    ) -> Iterator[list[IndexedImage]]:
        """Each image is in one of `n_parts` parts, which gives its images in order of name.

        `only` has the names of the images wanted. Words in `without` are dropped, and imply none.
        """
        rows = np.arange(*self._first_file[part : part + 2])
        files = self._files.take(rows, IMAGE_COLUMNS)
        if only is not None:
            files = files.filter(pc.is_in(files["image"], only))
        if files.num_rows == 0:
            return
        files = files.sort_by("image")
        scores = self._scores_of(part, files)
        for start in range(0, files.num_rows, batch_size):
            batch = slice(start, start + batch_size)
            yield self._images(files[batch], scores[batch], without)

    def count_tags(self, files: np.ndarray, min_probability: float) -> np.ndarray:
        """(n_words,): on how many of these files the model finds each word that likely."""
        counts = np.zeros(len(self.vocabulary.words), int)
        part_of = np.searchsorted(self._first_file, files, side="right") - 1
        for part in np.unique(part_of):
            scores = self._scores_of(part, self._files.take(files[part_of == part], ["row"]))
            words, values = (as_numpy(pc.list_flatten(scores[it])) for it in SCORES.names[1:3])
            counts += np.bincount(words[values >= min_probability], minlength=len(counts))
        return counts

    def _scores_of(self, part: int, files: pa.Table) -> pa.Table:
        rows = as_numpy(files["row"])
        stored = self._scores[part].take(rows)
        texts = stored["text"] if "text" in stored.column_names else pa.repeat("", len(rows))
        scores = self.overlays[part].laid_over(stored, rows)
        return scores.append_column("has_text", pc.not_equal(texts, ""))

    def _images(
        self, files: pa.Table, scores: pa.Table, without: Container[str] = ()
    ) -> list[IndexedImage]:
        words = self.vocabulary.words
        rules_out = self.vocabulary.fields.rules_out
        images = []
        for file, scored in zip(self.people.applied(files), scores.to_pylist(), strict=True):
            tags = zip(*(scored[column] for column in SCORES.names[1:]), strict=True)
            predicted = [
                PredictedTag(words[word], _tidy(probability), scored_boxes(boxes))
                for word, probability, boxes in tags
                if words[word] not in file["rejected"] and words[word] not in without
                if not rules_out(file["tags"], words[word])
            ]
            if self.thesaurus:
                predicted = self._with_implied(predicted, file["rejected"])
            del file["row"]
            images.append(IndexedImage(predicted=predicted, has_text=scored["has_text"], **file))
        return images

    def _with_implied(self, tags: list[PredictedTag], rejected: list[str]) -> list[PredictedTag]:
        """A broader word takes its probability and its boxes from the likeliest tag below it."""
        best: dict[str, PredictedTag] = {}
        for tag in tags:
            if not self.thesaurus.is_among(tag.word, rejected):
                for word in (tag.word, *self.thesaurus.above(tag.word)):
                    best.setdefault(word, tag._replace(word=word))
        return self.hierarchy.likeliest_first(best.values())

    def _keeps(self, wanted: Filter) -> np.ndarray:
        from cmlmi_spark.index.filters import Filtering

        filtering = Filtering(self.workspace.folder, self.manifest, self._names, self._files)
        return filtering.keeps(wanted)

    def _probabilities_of(self, vocabulary: Vocabulary, people: bool, word: int) -> np.ndarray:
        """(n_files,), with 0 where people rejected the word, and 1 where they answered yes."""
        if self.thesaurus:
            return Family(self, vocabulary.words[word]).scores(people)
        judged, is_learned = self.judged(vocabulary.words[word]), vocabulary.is_learned(word)
        of_file = self.predictions(word) if is_learned else np.zeros(self.size)
        of_file[judged.rejected] = 0
        of_file[judged.given if people or not is_learned else judged.confirmed] = 1
        return of_file

    def _predicted(self, vocabulary: Vocabulary, word: int) -> np.ndarray:
        """(n_files,), whatever people have said."""
        if not self.thesaurus:
            return self.predictions(word) if vocabulary.is_learned(word) else np.zeros(self.size)
        of_entry = np.zeros(self.n_entries, np.float32)
        columns = self.hierarchy.columns.get(vocabulary.words[word], [])
        for _, entries, values in self.postings(columns):
            np.maximum.at(of_entry, entries, values)
        return of_entry[self.entries].astype(np.float64)

    def predictions(self, word: int) -> np.ndarray:
        """(n_files,): the model's probabilities, with 0 for what the index left out."""
        of_entry = np.zeros(self.n_entries)
        for first, joint, overlays in zip(
            self._first_entry, self._postings, self.overlays, strict=False
        ):
            postings = overlays.postings(word) if word in self.vocabulary.heads else joint
            rows, values = postings.with_key(word, ["row", "probability"])
            of_entry[first:][rows] = values
        return of_entry[self.entries]

    def postings(
        self, words: Collection[int], parts: Collection[int] | None = None
    ) -> Iterator[list[np.ndarray]]:
        """The same for many words, a file at a time: word numbers, entries and probabilities."""
        trained = [it for it in words if it not in self.vocabulary.heads]
        for part in range(self.n_parts) if parts is None else parts:
            overlays = self.overlays[part].in_use
            taught = [(it.postings, [*set(it.words).intersection(words)]) for it in overlays]
            for postings, own in [(self._postings[part], trained), *taught]:
                if own:
                    numbers, rows, values = postings.with_keys(own, ["row", "probability"])
                    yield [numbers, self._first_entry[part] + rows, values]

    def judged(self, word: str) -> Judged:
        """What people have said of the word, or implied by what they said of others."""
        return Family(self, word).judged if self.thesaurus else self.people.of_word(word)

    def _best(self, files: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
        """Names are read only where scores are equal."""
        if 0 < count < len(files):
            values = scores[files]
            lowest = np.partition(values, -count)[-count]
            above, tied = files[values > lowest], files[values == lowest]
            if len(tied) > (n_tied := count - len(above)):
                tied = tied[as_numpy(pc.bottom_k_unstable(self._names_of(tied), n_tied))]
            files = np.concatenate([above, tied])
        files = files[np.argsort(-scores[files])] if count else files[:0]
        if np.diff(scores[files]).all():
            return files
        by_name = files[as_numpy(pc.sort_indices(self._names_of(files)))]
        return by_name[np.argsort(-scores[by_name], kind="stable")]

    def _names_of(self, files: np.ndarray) -> pa.Array:
        if len(files) > MOST_NAMES_TAKEN or "_names" in vars(self):
            return self._names.take(as_indices(files))
        return self._files.take(files, ["image"])["image"].combine_chunks()

    @cached_property
    def _basis(self) -> "FrozenBasis":
        from cmlmi_spark.models.heads.frozen_basis import FrozenBasis

        if not self.has_sketches:
            raise InputError(NO_SKETCHES)
        return FrozenBasis(self.workspace.folder.child(str(self.manifest.segments[0].basis)))

    @cached_property
    def entries(self) -> np.ndarray:
        """Each file's place among the rows of all segments."""
        rows = as_numpy(self._files.read(["row"])["row"])
        return np.repeat(self._first_entry[:-1], np.diff(self._first_file)) + rows

    @cached_property
    def have_text(self) -> np.ndarray:
        """(n_entries,): whether the model read a text for each."""
        parts = [np.zeros(0, bool)]
        for it in self.manifest.segments:
            if it.has_text:
                texts = read_table(self.workspace.folder, it.scores, ["text"])["text"]
                parts.append(as_numpy(pc.not_equal(texts, "")))
            else:
                parts.append(np.zeros(it.contents, bool))
        return np.concatenate(parts)

    @cached_property
    def _names(self) -> pa.Array:
        return self._files.read(["image"])["image"].cast(pa.large_string()).combine_chunks()


def _warnings(
    parsed: Parsed, vocabulary: Vocabulary, wanted: list[int], min_probability: float | None
) -> Iterator[str]:
    for phrase, word in parsed.passed_over.items():
        yield f"{phrase!r} is read as several words. For the one word, write {quote(word)}."
    for number in wanted:
        word = vocabulary.words[number]
        if not vocabulary.is_predicted(number):
            yield f"The model has not learned {word!r}, so it matches only where a person gave it."
        elif (
            min_probability is not None
            and vocabulary.is_learned(number)
            and np.float32(min_probability) < vocabulary.cutoffs[number]
        ):
            where = "only where it is among an image's top words"
            where = "nowhere" if number in vocabulary.heads else where
            yield (
                f"Below {vocabulary.cutoffs[number]:.3g}, the index keeps {word!r} {where}, "
                "so some matches may be missing."
            )


def _tidy(probability: float) -> float:
    """All the digits that tell two float32 values apart, and none of the noise after them."""
    return float(f"{probability:.9g}")
