"""Searching by words, by example images and by a description."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.images.unreadable import UnreadableImage
from cmlmi_spark.index.reader import Index, Results
from cmlmi_spark.progress import log
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.versions import Workspace

StartRunner = Callable[[], AbstractContextManager[Runner]]


def search(
    workspace: Workspace,
    query: str,
    like: Sequence[str] = (),
    text: str | None = None,
    limit: int | None = 20,
    min_probability: float | None = None,
    untagged: bool = False,
    people: bool = False,
    start_runner: StartRunner = lambda: nullcontext(Runner()),
) -> Results:
    """`like` has names in the collection, or paths. They and `text` rank the query's matches."""
    is_by_likeness = bool(like) or text is not None
    if not query.strip() and not is_by_likeness:
        raise InputError("There is nothing to search for: give words, an image or a sentence.")
    index, directions = Index.open(workspace), list[np.ndarray]()
    if is_by_likeness:
        index, directions = _directions(index, like, text, start_runner)
    results = index.search(
        query, limit, 0, min_probability, untagged, people=people, like=directions
    )
    for warning in results.warnings:
        log.warning("%s", warning)
    return results


def _directions(
    index: Index, like: Sequence[str], text: str | None, start_runner: StartRunner
) -> tuple[Index, list[np.ndarray]]:
    """An index that has no sketches first gets them."""
    if not index.has_sketches:
        from cmlmi_spark.jobs.teaching import teach_words

        workspace = index.workspace
        log.info("Sketching the images, once, from their stored features")
        with start_runner() as runner:
            index = Index(workspace, teach_words(runner, workspace, [], "sketch").version)
    if len(like) == 1 and (plain := _toward_plain(index, like[0])) is not None:
        directions = [plain]
    else:
        directions = _toward_found(index, like) if like else []
    return index, directions + ([] if text is None else [index.toward_text(text)])


def _toward_plain(index: Index, name: str) -> np.ndarray | None:
    """An exact name or a sound file needs no catalogue, which is slow to load."""
    if name.isprintable() and index.file_number(name) is not None:
        return index.toward_image(name)
    if os.path.isfile(name):
        from cmlmi_spark.collection.listing import read_image

        folder, file = os.path.split(os.path.abspath(name))
        with suppress(UnreadableImage):
            return index.toward_picture(read_image(Folder.at(folder), file))
    return None


def _toward_found(index: Index, names: Sequence[str]) -> list[np.ndarray]:
    from cmlmi_spark.index.scoring import Scoring
    from cmlmi_spark.jobs.example_images import Finder, read_example

    folder = index.workspace.folder
    finder = Finder(folder, index.version, Scoring(folder, index.manifest.model).features)
    return [
        index.toward_picture(read_example(index.collection, it.image))
        if index.file_number(it.image) is None
        else index.toward_image(it.image)
        for it in finder.find(names)
    ]
