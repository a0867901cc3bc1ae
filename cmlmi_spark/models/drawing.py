"""Pictures of an image's tags: all their boxes, and below that a heat map for each."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from itertools import count, cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cmlmi_spark.errors import InputError
from cmlmi_spark.models.learning.example_shards import subset
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.tagging import Tag
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import Features

SIDE = 720
MAPS_A_ROW = 3
MOST_TAGS = 12
COLOURS = "#ffd23f", "#3bceac", "#ff6b9d", "#5bc0ff", "#ff9142", "#c59bff"
SUFFIX = ".tags.jpg"


def draw_tags(
    model: Model, features: Features, row: int, image: Image.Image, tags: Sequence[Tag]
) -> Image.Image:
    """The image is that `row` of the features. A word that another implies is left out."""
    words = model.thesaurus.narrowest(tag.word for tag in tags)[:MOST_TAGS]
    numbers = np.array([model.words.index(word) for word in words], np.intp)
    located = model.locate(subset(features, slice(row, row + 1)), 0 * numbers, numbers)
    heat_maps = {
        words[tag]: heat
        for placed, scores in located
        for tag, heat in zip(placed, scores.heat(), strict=True)
    }
    return draw(image, [tag for tag in tags if tag.word in words], heat_maps)


class Drawings:
    """A folder of them, named after their images."""

    def __init__(self, location: str, sources: Collection[str]) -> None:
        self._folder = Folder.at(location)
        self._taken: set[str] = set()
        if self._folder.location in sources:
            raise InputError(
                f"{location} holds the images, and the drawings would be taken for more of "
                "them: give --draw another folder."
            )

    def write(self, name: str, drawing: Image.Image) -> None:
        stem = posixpath.splitext(name)[0]
        names = (f"{stem}{f'-{it}' if it > 1 else ''}{SUFFIX}" for it in count(1))
        free = next(it for it in names if it.casefold() not in self._taken)
        self._taken.add(free.casefold())
        with self._folder.writing(free) as file:
            drawing.save(file, "JPEG", quality=90)


def draw(image: Image.Image, tags: Sequence[Tag], heat: Mapping[str, np.ndarray]) -> Image.Image:
    scale = SIDE / max(image.size)
    width, height = (max(round(side * scale), MAPS_A_ROW) for side in image.size)
    small = width // MAPS_A_ROW, height // MAPS_A_ROW
    coloured = list(zip(tags, cycle(COLOURS)))
    whole = image.resize((width, height), Image.Resampling.BICUBIC)
    for tag, colour in reversed(coloured):
        _outline(whole, tag, colour, 3, 16)
    sheet = Image.new("RGB", (width, height + small[1] * -(-len(tags) // MAPS_A_ROW)))
    sheet.paste(whole)
    for place, (tag, colour) in enumerate(coloured):
        panel = image.resize(small, Image.Resampling.BICUBIC)
        if tag.word in heat:
            light = Image.fromarray((40 + 215 * heat[tag.word] ** 2).astype(np.uint8))
            light = light.resize(small, Image.Resampling.BILINEAR)
            panel = Image.composite(panel, Image.new("RGB", small), light)
        _outline(panel, tag, colour, 1, 0)
        _label(panel, (0, 0), f"{tag.word} {tag.probability:.0%}", colour, 13)
        row, column = divmod(place, MAPS_A_ROW)
        sheet.paste(panel, (column * small[0], height + row * small[1]))
    return sheet


def _outline(image: Image.Image, tag: Tag, colour: str, line: int, text_size: int) -> None:
    for found in tag.boxes:
        left, top, right, bottom = np.multiply(found.box, np.tile(image.size, 2)).tolist()
        ImageDraw.Draw(image).rectangle((left, top, right, bottom), outline=colour, width=line)
        if text_size:
            _label(image, (left, top), f"{tag.word} {found.score:.0%}", colour, text_size)


def _label(
    image: Image.Image, corner: tuple[float, float], text: str, colour: str, size: int
) -> None:
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    width = pen.textlength(text, font) + 6
    left, top = max(min(corner[0], image.width - width), 0), corner[1]
    pen.rectangle((left, top, left + width, top + size + 5), colour)
    pen.text((left + 3, top + 1), text, "black", font)
