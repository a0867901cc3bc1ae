"""Tagging from Python, with no Spark."""

import multiprocessing
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any

from cmlmi_spark.api.image_sources import Source, file_or_pixels
from cmlmi_spark.errors import InputError
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.models.annotation import Subject, tag_each, tagging_model
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.tagging import Rank, TagChoice, Tags, Top, report_abstentions, tag_choice
from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.versions import Workspace

ABSENT = Subject("", UnreadableImage())


class Tagger:
    """Tags images with the model that is current in a workspace, a folder or an s3:// URI."""

    def __init__(self, workspace: str | os.PathLike[str]) -> None:
        opened = Workspace(Folder.at(workspace))
        self._model = tagging_model(opened, opened.current())
        self._reported: set[float | None] = set()

    @property
    def words(self) -> tuple[str, ...]:
        """The trained words, commonest first, then the taught ones, then those that they imply."""
        return tuple(self._model.hierarchy.columns)

    def tag(
        self,
        image: Source,
        *,
        record: Mapping[str, Any] | None = None,
        top: Top = None,
        min_probability: float = 0.0,
        precision: float | None = None,
        rank: Rank = "likely",
    ) -> Tags:
        """The tags of a path, a file's bytes or a PIL image, best first.

        record: what the catalogue says of it, by column. A model that learned from text reads it.
        top: at most this many, or "all". The default is 5, or all with `precision`.
        min_probability: only words at least this likely.
        precision: only tags that are right at least this often; an image may get none.
        rank: "distinctive" favours words that are likelier here than in general.

        Raises InputError if the image cannot be read.
        """
        choice = self._choice(top, min_probability, precision, rank)
        return tag_source(self._model, image, choice, self._text(record))

    def tag_many(
        self,
        images: Iterable[Source],
        *,
        records: Iterable[Mapping[str, Any] | None] | None = None,
        top: Top = None,
        min_probability: float = 0.0,
        precision: float | None = None,
        rank: Rank = "likely",
    ) -> Iterator[Tags | None]:
        """As `tag`, in order, and many on all cores. One that cannot be read gives None."""
        if isinstance(images, str | bytes | bytearray) or not isinstance(images, Iterable):
            raise InputError("tag_many takes several images, such as a list: use tag for one.")
        choice = self._choice(top, min_probability, precision, rank)
        texts = None if records is None else map(self._text, records)
        return tag_sources(self._model, images, choice, texts, _allowed_cores())

    def _text(self, record: Mapping[str, Any] | None) -> str:
        if record is None:
            return ""
        from cmlmi_spark.labels.records import text_given

        return text_given(record, self._model.settings.text_columns)

    def _choice(
        self, top: Top, min_probability: float, precision: float | None, rank: Rank
    ) -> TagChoice:
        choice = tag_choice(top, min_probability, precision, rank)
        if precision not in self._reported:
            self._reported.add(precision)
            report_abstentions(self._model, choice)
        return choice


def tag_sources(
    model: Model,
    sources: Iterable[Source | None],
    choice: TagChoice,
    texts: Iterable[str] | None = None,
    most_cores: int | None = 1,
) -> Iterator[Tags | None]:
    """None for a source that is None, and with a warning for one that cannot be read."""

    def subjects() -> Iterator[Subject]:
        given = iter(repeat("") if texts is None else texts)
        for source in sources:
            if (text := next(given, None)) is None:
                raise InputError("There are fewer records than images: give one for each, or None.")
            yield ABSENT if source is None else _subject(model, source, text)
        if texts is not None and next(given, None) is not None:
            raise InputError("There are more records than images: give one for each.")

    for shown, tags, _ in tag_each(model, subjects(), choice, most_cores):
        if isinstance(tags, UnreadableImage) and shown:
            log.warning("Skipped %s: %s", shown, tags)
        yield None if isinstance(tags, UnreadableImage) else tags


def tag_source(model: Model, source: Source, choice: TagChoice, text: str = "") -> Tags:
    """Raises InputError if it cannot be read."""
    [(shown, tags, _)] = tag_each(model, [_subject(model, source, text)], choice)
    if isinstance(tags, UnreadableImage):
        raise InputError(f"Cannot tag {shown}: {tags}") from tags
    return tags


def _subject(model: Model, source: Source, text: str) -> Subject:
    if isinstance(source, str | os.PathLike):
        return Subject(path := os.fsdecode(source), partial(file_or_pixels, path), text)
    subject = Subject("an image", partial(file_or_pixels, source), text)
    # The caller may change or close anything but bytes as soon as the next image is asked for.
    return subject if isinstance(source, bytes) else subject._replace(image=subject.load(model))


def _allowed_cores() -> int | None:
    """Spark, joblib and their like tell their workers by OMP_NUM_THREADS how many they may use."""
    if multiprocessing.current_process().daemon:  # It may have no children.
        return 1
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return int(threads) if threads.isdecimal() else None
