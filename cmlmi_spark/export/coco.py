"""COCO instances: boxes in the pixels of the upright image, which is opened for its size."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from cmlmi_spark.collection.listing import read_image
from cmlmi_spark.export.destinations import check_images
from cmlmi_spark.export.exporting import Outcome, Share, upserted
from cmlmi_spark.export.json_records import JsonList, training_of
from cmlmi_spark.export.selection import LeftOut
from cmlmi_spark.features.regions import ScoredBox
from cmlmi_spark.images.decoding import UnreadableImage, upright_size
from cmlmi_spark.images.files import with_retries
from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.workspace.feature_store import content_digest

WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Coco:
    index: Index
    left_out: LeftOut
    ending: str = "json"

    def __post_init__(self) -> None:
        check_images(self.index.collection)

    def write(self, file: BinaryIO, shares: Iterable[Share], outcome: Outcome) -> None:
        info = {"description": "Tags from cmlmi", "version": str(self.index.version.number)}
        vocabulary, thesaurus = self.index.full_vocabulary, self.index.thesaurus
        categories = [
            {
                "id": number,
                "name": word,
                "supercategory": [*thesaurus.broader(word), ""][0],
                "uri": thesaurus.uri(word),
            }
            for number, word in enumerate(vocabulary.words, start=1)
            # Merged words share the first's number.
            if vocabulary.number(word) == number - 1 and word not in self.left_out
        ]
        info["model"] = training_of(self.index)
        start = json.dumps({"info": info, "licenses": [], "categories": categories})
        file.write(f'{start[:-1]},\n"images": '.encode())
        image_ids, annotation_ids = count(1), count(1)
        with TemporaryFile() as later:
            with JsonList(file) as images, JsonList(later) as annotations:
                for image in upserted(shares, outcome):
                    try:
                        width, height = self._size(image)
                    except UnreadableImage as reason:
                        outcome.skipped[image.image] = str(reason)
                        continue
                    number = next(image_ids)
                    facts = {"file_name": image.image, "width": width, "height": height}
                    images.add({"id": number, **facts})
                    for annotation in self._annotations(image, width, height):
                        annotations.add(
                            {"id": next(annotation_ids), "image_id": number, **annotation}
                        )
            file.write(b',\n"annotations": ')
            later.seek(0)
            shutil.copyfileobj(later, file)
        file.write(b"}\n")

    def _size(self, image: IndexedImage) -> tuple[int, int]:
        data = with_retries(read_image, self.index.collection, image.image)
        if content_digest(data) != image.content:
            raise UnreadableImage("it has changed since it was indexed: run 'cmlmi reindex'")
        return upright_size(data, image.image)

    def _annotations(
        self, image: IndexedImage, width: int, height: int
    ) -> Iterator[dict[str, Any]]:
        """Readers need a box, so a tag with none gets the whole image, and says so."""
        located = {tag.word: tag.boxes for tag in image.predicted if tag.boxes}
        scores = {tag.word: tag.probability for tag in image.predicted}
        scores |= dict.fromkeys(image.tags, 1.0)
        for word in self.index.thesaurus.narrowest(scores):
            category = self.index.full_vocabulary.find(word)
            assert category is not None
            boxes = located.get(word, (ScoredBox(WHOLE_IMAGE, scores[word]),))
            for (left, top, right, bottom), box_score in boxes:
                edges = left * width, top * height, (right - left) * width, (bottom - top) * height
                bbox = [round(edge, 2) for edge in edges]
                yield {
                    "category_id": category + 1,
                    "bbox": bbox,
                    "area": round(bbox[2] * bbox[3], 2),
                    "segmentation": [],
                    "iscrowd": 0,
                    "score": box_score,
                    "source": "person" if word in image.tags else "model",
                    "whole_image": word not in located,
                }
