"""Tagging images from outside the index, in order: a few in this process, and many on all cores."""

import pickle
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from PIL import Image
from pyarrow import fs

from cmlmi_spark.collection.listing import list_images, read_image
from cmlmi_spark.errors import InputError
from cmlmi_spark.features.extraction import decode, extract_features
from cmlmi_spark.features.extractor import Picture
from cmlmi_spark.features.text import with_text
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.images.files import with_retries
from cmlmi_spark.models.drawing import Drawings, draw_tags
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.tagging import TagChoice, Tags, report_abstentions, tag_features
from cmlmi_spark.progress import log
from cmlmi_spark.runners.threads import numpy_threads
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.words.vocabulary import with_words
from cmlmi_spark.workspace.versions import Version, Workspace

IMAGES_A_BATCH = 16
MOST_BATCHES_HERE = 4
"""With more, a process for each core repays its start."""

Loaded: TypeAlias = Picture | UnreadableImage


class File(NamedTuple):
    shown: str
    """As the user gave it."""
    folder: Folder
    name: str
    text: str = ""
    id: str | None = None


class Subject(NamedTuple):
    shown: str
    image: Loaded | Callable[[], bytes | Image.Image]
    """A way to read its file leaves the decoding to the process that tags it."""
    text: str = ""

    def load(self, model: Model) -> Loaded:
        if not callable(self.image):
            return self.image
        try:
            return decode(self.image(), model.features, self.shown)
        except UnreadableImage as error:
            return error


class Tagged(NamedTuple):
    shown: str
    tags: Tags | UnreadableImage
    drawing: Image.Image | None = None


def tagging_model(workspace: Workspace, version: Version) -> Model:
    """Under the version's thesaurus. Raises InputError if it has no words."""
    return load_model(with_words(workspace.model_folder(version)), Thesaurus.of(workspace, version))


def find_files(paths: Sequence[str]) -> list[File]:
    files = []
    for path in paths:
        place = Folder.at(path)
        if not place.exists():
            raise InputError(f"There is no file or folder {path}: check its name.")
        if place.info().type == fs.FileType.Directory:
            names = list_images(place)["image"].to_pylist()
            if not names:
                raise InputError(f"{path} holds no images: name a folder that does.")
            files += [File(posixpath.join(path, name), place, name) for name in names]
        else:
            parent, name = posixpath.split(place.location)
            files.append(File(path, Folder(parent), name))
    return files


def annotate(
    model: Model, files: Sequence[File], choice: TagChoice, draw: str | None = None
) -> Iterator[tuple[str, Tags]]:
    """A file that cannot be read is skipped with a warning, unless none can be.

    `draw` is a folder for pictures of the tags.
    """
    drawings = Drawings(draw, {file.folder.location for file in files}) if draw else None
    report_abstentions(model, choice)
    subjects = (
        Subject(it.shown, partial(with_retries, read_image, it.folder, it.name), it.text)
        for it in files
    )
    tagged = tag_each(model, subjects, choice, is_drawn=bool(draw))
    n_tagged = 0
    for file, (_, tags, drawing) in zip(files, tagged, strict=True):
        if isinstance(tags, UnreadableImage):
            if len(files) == 1:
                raise InputError(f"Cannot tag {file.shown}: {tags}") from tags
            log.warning("Skipped %s: %s", file.shown, tags)
            continue
        if drawings and drawing:
            drawings.write(file.name, drawing)
        n_tagged += 1
        yield file.shown, tags
    if not n_tagged:
        raise InputError("None of these files is an image that can be read.")


def tag_each(
    model: Model,
    subjects: Iterable[Subject],
    choice: TagChoice,
    most_cores: int | None = None,
    is_drawn: bool = False,
) -> Iterator[Tagged]:
    """It draws on `subjects` only a few batches ahead, so they may be endless."""
    waiting = iter(subjects)
    batches = iter(lambda: list(islice(waiting, IMAGES_A_BATCH)), [])
    first = [] if most_cores == 1 else list(islice(batches, MOST_BATCHES_HERE + 1))
    if len(first) <= MOST_BATCHES_HERE:
        for batch in chain(first, batches):
            yield from _tag_batch(model, choice, is_drawn, batch)
        return
    from cmlmi_spark.runners.processes import ProcessRunner

    task = partial(_tag_in_worker, pickle.dumps((model.folder, model.thesaurus)), choice, is_drawn)
    with closing(ProcessRunner()) as runner:
        runner.n_cores = min(runner.n_cores, most_cores or runner.n_cores)
        early = {}
        due = 0
        for number, tagged in runner.as_they_finish("Tagging", task, chain(first, batches)):
            early[number] = tagged
            while due in early:
                yield from early.pop(due)
                due += 1


@numpy_threads.held_to_one()
def _tag_batch(
    model: Model, choice: TagChoice, is_drawn: bool, batch: Sequence[Subject]
) -> list[Tagged]:
    loaded = [subject.load(model) for subject in batch]
    pictures = {place: it for place, it in enumerate(loaded) if isinstance(it, Picture)}
    tagged = {
        place: Tagged(batch[place].shown, it)
        for place, it in enumerate(loaded)
        if isinstance(it, UnreadableImage)
    }
    if pictures:
        features = extract_features(pictures.values(), model.features)
        features = with_text(features, [batch[place].text for place in pictures])
        all_tags = tag_features(model, features, choice)
        for row, (place, tags) in enumerate(zip(pictures, all_tags, strict=True)):
            image = pictures[place].detailed
            drawing = draw_tags(model, features, row, image, tags) if is_drawn else None
            tagged[place] = Tagged(batch[place].shown, tags, drawing)
    return [tagged[place] for place in range(len(batch))]


def _tag_in_worker(
    model: bytes, choice: TagChoice, is_drawn: bool, batch: Sequence[Subject]
) -> list[Tagged]:
    return _tag_batch(_opened(model), choice, is_drawn, batch)


@lru_cache(maxsize=1)
def _opened(model: bytes) -> Model:
    return load_model(*pickle.loads(model))
