"""What is not in the index: an uploaded picture to tag or to search by, or a sentence."""

from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from flask import abort

from cmlmi_spark.errors import InputError
from cmlmi_spark.images.decoding import UnreadableImage
from cmlmi_spark.index.reader import Index
from cmlmi_spark.models.annotation import Subject, tag_each, tagging_model
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.tagging import TagChoice, Tags
from cmlmi_spark.web.thumbnails import PIXELS, as_thumbnail
from cmlmi_spark.workspace.feature_store import content_digest

LARGEST_UPLOAD = 50 * 10**6
UPLOADS_KEPT = 200

# One thread, so that one picture is decoded at a time and a network is loaded once.
_describer = ThreadPoolExecutor(1, "describe")
_models = WeakKeyDictionary[Index, Model]()


class Upload(NamedTuple):
    basis: str | None
    direction: np.ndarray
    thumbnail: bytes


class Uploads:
    """The latest ones, in memory alone."""

    def __init__(self) -> None:
        self._kept: dict[str, Upload] = {}

    def add(self, index: Index, file: IO[bytes]) -> str:
        """The file is read when its turn comes, so that those who wait hold nothing."""
        try:
            return _describer.submit(self._add, index, file).result()
        except UnreadableImage as error:
            raise InputError(f"This file cannot be used: {error}.") from error

    def direction(self, index: Index, key: str) -> np.ndarray:
        upload = self._kept.get(key)
        if upload is None or upload.basis != basis_of(index):
            raise InputError("The gallery no longer has that picture: upload it again.")
        return upload.direction

    def thumbnail(self, key: str) -> bytes:
        return (self._kept.get(key) or abort(404, "No such picture was uploaded.")).thumbnail

    def _add(self, index: Index, file: IO[bytes]) -> str:
        data = file.read()
        direction, key = index.toward_picture(data), content_digest(data)
        self._kept.pop(key, None)
        self._kept[key] = Upload(
            basis_of(index), direction, as_thumbnail(data, PIXELS["small"], "")
        )
        if len(self._kept) > UPLOADS_KEPT:
            del self._kept[next(iter(self._kept))]
        return key


def current_model(index: Index) -> Model:
    """As for `annotate`: after a training, it is newer than the one that scored the index."""
    if index not in _models:
        _models[index] = tagging_model(index.workspace, index.version)
    return _models[index]


def tag_upload(model: Model, name: str, file: IO[bytes], text: str, choice: TagChoice) -> Tags:
    [tagged] = _describer.submit(
        list, tag_each(model, [Subject(name, file.read, text)], choice)
    ).result()
    if isinstance(tagged.tags, UnreadableImage):
        raise InputError(f"This file cannot be used: {tagged.tags}.")
    return tagged.tags


def toward_text(index: Index, text: str) -> np.ndarray:
    return _describer.submit(index.toward_text, text).result()


def basis_of(index: Index) -> str | None:
    return next((segment.basis for segment in index.manifest.segments), None)
