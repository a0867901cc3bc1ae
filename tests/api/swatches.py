"""Noisy grey pictures, tagged with the colours of their patches."""

from itertools import combinations, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220)}
SETTINGS = {"features": {"extractors": ["colour"]}}


class Swatches(NamedTuple):
    folder: Path
    rows: list[tuple[str, list[str]]]


def swatch(patches, seed=0, size=(48, 32)):
    """`patches` gives a colour to some of the quadrants, which are numbered row by row."""
    width, height = size
    pixels = np.full((2, height // 2, 2, width // 2, 3), 128.0)
    for quadrant, word in patches.items():
        pixels[quadrant // 2, :, quadrant % 2] = COLOURS[word]
    noise = np.random.default_rng(seed).normal(0, 12, (height, width, 3))
    return Image.fromarray((pixels.reshape(noise.shape) + noise).clip(0, 255).astype(np.uint8))


def write_swatches(folder):
    (folder / "photos").mkdir()
    mixes = [*combinations(COLOURS, 1), *combinations(COLOURS, 2)]
    rows, lines = [], ["image,tags"]
    for number, words in enumerate(islice(cycle(mixes), 36)):
        quadrants = np.random.default_rng(number).permutation(4)
        path = folder / "photos" / f"{number:04}.jpg"
        swatch(dict(zip(quadrants, words, strict=False)), number).save(path, quality=95)
        rows.append((str(path), list(words)))
        lines.append(f"{path.name},{';'.join(words)}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return Swatches(folder, rows)
