"""Which of an image's words to give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from cmlmi_spark.features.extraction import extract_features
from cmlmi_spark.features.regions import Box, box_of
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.scorer import Prediction


class Tag(NamedTuple):
    word: str
    probability: float
    box: Box | None
    """The region that gave the evidence, in fractions of the upright image."""
    examples: int
    """How many training images had the word; with 0, it is tagged by its name alone."""


@dataclass(frozen=True)
class TagChoice:
    top: int | None = 5
    min_probability: float = 0.0
    precision: float | None = None
    rank: Literal["likely", "distinctive"] = "likely"


def tag_images(model: Model, images: Sequence[Image.Image], choice: TagChoice) -> list[list[Tag]]:
    if not images:
        return []
    return list(choose_tags(model, model.predict(extract_features(images, model.features)), choice))


def choose_tags(model: Model, prediction: Prediction, choice: TagChoice) -> Iterator[list[Tag]]:
    bars = np.full(len(model.words), choice.min_probability, np.float32)
    if choice.precision is not None:
        bars = np.maximum(bars, model.thresholds(choice.precision))
    for probabilities, distinctiveness, regions in zip(*prediction, strict=True):
        merit = probabilities if choice.rank == "likely" else distinctiveness
        order = np.argsort(-merit, kind="stable")
        yield [
            Tag(
                model.words[word],
                # The shortest decimal that tells it from every other float32.
                float(str(probabilities[word])),
                box_of(regions[word]),
                model.examples[word],
            )
            for word in order[probabilities[order] >= bars[order]][: choice.top]
        ]
