"""Label Studio's tasks, with the tags as predictions, and the configuration that shows them."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO
from urllib.parse import quote

from lxml import etree
from lxml.builder import E

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.destinations import TargetFile
from cmlmi_spark.export.exporting import Outcome, Share, upserted
from cmlmi_spark.export.json_records import JsonList, training_of
from cmlmi_spark.export.selection import Selection
from cmlmi_spark.features.regions import ScoredBox
from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.labels.label_studio import DOLLAR, LOCAL_FILES, PARTIAL, SUGGESTED
from cmlmi_spark.progress import log
from cmlmi_spark.words.spelling import word_key

# A project shows the predictions of one version, and opens the tasks of any other blank.
MODEL_VERSION = "cmlmi"


@dataclass(frozen=True)
class Tasks:
    """A tag is either boxes or a choice, so that an annotator has to remove it only once."""

    index: Index
    selection: Selection
    prefix: str
    """Of the images' addresses."""
    ending: str = "json"

    @classmethod
    def of(cls, index: Index, selection: Selection, prefix: str | None) -> "Tasks":
        place = index.collection.location
        if prefix is None and index.collection.is_local:
            prefix = LOCAL_FILES + quote(posixpath.basename(place))
        prefix = prefix or place
        return cls(index, selection, prefix if prefix.endswith(("/", "=")) else f"{prefix}/")

    def write(self, file: BinaryIO, shares: Iterable[Share], outcome: Outcome) -> None:
        with JsonList(file) as tasks:
            for image in upserted(shares, outcome):
                tasks.add(self._task(image))
        file.write(b"\n")

    @contextmanager
    def configured_beside(self, target: str, overwrite: bool) -> Iterator[None]:
        """The configuration appears once the block has written the tasks."""
        stem, ending = posixpath.splitext(target.rstrip("/"))
        if ending.lower() == ".xml":
            raise InputError(f"{target} is the configuration's name: end the tasks' in .json.")
        with (place := TargetFile.at(f"{stem}.xml", overwrite)).writing() as file:
            file.write(self._configuration())
            yield
        log.info("Paste %s into the project's Labeling Interface, as code.", place.name)

    def _configuration(self) -> bytes:
        known = self.index.full_vocabulary.words
        left_out = self.selection.left_out
        words = sorted({_shown(it) for it in known if it not in left_out}, key=word_key)
        view = E.View(
            E.Image(name="image", value="$image", zoom="true"),
            E.Header(value="Words for the whole picture"),
            E.Choices(
                *(E.Choice(value=word) for word in words),
                name="tags",
                toName="image",
                choice="multiple",
                layout="select",
            ),
            E.Header(value="Words for a box"),
            E.Filter(name="filter", toName="boxes", minlength="1"),
            E.RectangleLabels(
                *(E.Label(value=word) for word in words),
                name="boxes",
                toName="image",
                canRotate="false",
            ),
        )
        return etree.tostring(view, encoding="unicode", pretty_print=True).encode()

    def _task(self, image: IndexedImage) -> dict[str, Any]:
        words = self.index.thesaurus.narrowest([*image.tags, *(it.word for it in image.predicted)])
        boxes = {it.word: it.boxes for it in image.predicted if it.boxes and it.word in words}
        result = [_rectangle(word, box) for word in boxes for box in boxes[word]]
        if choices := [_shown(word) for word in words if word not in boxes]:
            result.append(_region("tags", "choices", {"choices": choices}))
        for number, region in enumerate(result, start=1):
            region["id"] = f"r{number}"  # OUR_REGION finds these in an answer.
        # Label Studio can show the least sure tasks first.
        score = min((tag.probability for tag in image.predicted), default=0.0)
        # It signs an object's key as it stands, but fetches any other address.
        name = (
            image.image
            if self.prefix.startswith(("s3:", "gs:", "azure-blob:"))
            else quote(image.image)
        )
        return {
            "data": {
                "image": self.prefix + name,
                "name": image.image,
                SUGGESTED: words,
                "uris": list(map(self.index.thesaurus.uri, words)),
                "model": training_of(self.index),
                PARTIAL: self.selection.is_partial,
            },
            "predictions": [{"model_version": MODEL_VERSION, "score": score, "result": result}],
        }


def _rectangle(word: str, scored: ScoredBox) -> dict[str, Any]:
    left, top, right, bottom = scored.box
    edges = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    value = {name: round(100 * edge, 1) for name, edge in edges.items()}
    labels = {"rotation": 0, "rectanglelabels": [_shown(word)]}
    return _region("boxes", "rectanglelabels", {**value, **labels}) | {"score": scored.score}


def _region(control: str, kind: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"from_name": control, "to_name": "image", "type": kind, "value": value}


def _shown(word: str) -> str:
    return word.replace("$", DOLLAR)
