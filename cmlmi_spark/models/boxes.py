"""From the scores of an image's regions to a box for each instance of a word."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cmlmi_spark.features.patch_clusters import CLUSTERED, region_map, region_masks
from cmlmi_spark.features.regions import REGIONS, box_lists
from cmlmi_spark.numerics.grouping import touching_parts

# An object is what scores within this share of the image's range from the top.
OBJECT_RANGE = 0.35
LIKENESS_SHARPNESS = 8
# A box leaves out this share of its object on each side, so that a stray patch hardly moves it.
TRIMMED = 0.02
LEAST_STRENGTH = 0.35
MOST_BOXES = 8
MAPS_AT_ONCE = 512


class FoundBoxes(NamedTuple):
    """Boxes in order of their tags, and within a tag best first."""

    tags: np.ndarray
    edges: np.ndarray
    """(n_boxes, 4)"""
    strengths: np.ndarray
    """1 for a tag's best box."""


NOTHING_FOUND = FoundBoxes(np.zeros(0, np.intp), np.zeros((0, 4)), np.zeros(0))


class RegionScores(NamedTuple):
    """How well each region of one image shows each of some words."""

    level: int
    scores: np.ndarray
    """(n_words, n_regions)"""
    shapes: np.ndarray | None = None

    def heat(self) -> np.ndarray:
        """(n_words, height, width), from 0 to 1."""
        masks = region_masks(self.level, self.shapes, self.scores.shape[1])
        maps = np.tensordot(self.scores, masks / masks.sum(axis=0), 1)
        return in_range(maps.reshape(len(maps), -1)).reshape(maps.shape)


def find_boxes(
    located: Iterable[tuple[np.ndarray, RegionScores]], probabilities: np.ndarray
) -> pa.ListArray:
    """BOX_LISTS, from some tags' numbers and their regions' scores, in any order.

    A box's score is its tag's probability times its strength. probabilities: (n_tags,)
    """
    tags, edges, strengths = map(np.concatenate, zip(NOTHING_FOUND, *_found(located), strict=True))
    order = np.argsort(tags, kind="stable")
    scores = probabilities[tags] * strengths
    return box_lists(tags[order], edges[order], scores[order], len(probabilities))


def _found(located: Iterable[tuple[np.ndarray, RegionScores]]) -> Iterator[FoundBoxes]:
    """Maps of one shape are searched together: a call costs as much as dozens of maps do."""
    waiting: dict[tuple[int, ...], list[tuple[int, np.ndarray]]] = defaultdict(list)

    def search(shape: tuple[int, ...]) -> FoundBoxes:
        tags, maps = map(np.array, zip(*waiting.pop(shape), strict=True))
        found = connected_parts(maps)
        return found._replace(tags=tags[found.tags])

    for tags, (level, scores, shapes) in located:
        if level == CLUSTERED and shapes is not None:
            regions = region_map(shapes)
            heights = in_range(scores[:, : regions.max() + 1]) - (1 - OBJECT_RANGE)
            waiting[regions.shape] += zip(tags, heights[:, regions], strict=True)
            if len(waiting[regions.shape]) >= MAPS_AT_ONCE:
                yield search(regions.shape)
        else:
            yield FoundBoxes(
                tags, np.array(REGIONS[level])[scores.argmax(axis=1)], np.ones(len(tags))
            )
    yield from map(search, list(waiting))


def in_range(scores: np.ndarray) -> np.ndarray:
    """Each row from 0 to 1. An even row is all 1: the word is about the whole scene."""
    gaps = scores.max(axis=-1, keepdims=True) - scores
    return 1 - gaps / np.maximum(gaps.max(axis=-1, keepdims=True), 1e-6)


def smoothing(features: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Averages each region's score with those of the regions that look like it, by their areas.

    A dog's face scores higher than its back, and this lets the back share in it.
    features: (n_images, n_regions, n_dimensions); shapes: (n_images, length).
    Returns (n_images, n_regions, n_regions), with rows that sum to 1.
    """
    patches = shapes[:, 2:].astype(np.intp) + 1  # The padding is counted first.
    areas = np.array([np.bincount(it, minlength=1 + features.shape[1])[1:] for it in patches])
    looks = features / (np.linalg.norm(features, axis=2, keepdims=True) + 1e-12)
    likeness = np.exp(LIKENESS_SHARPNESS * (looks @ looks.transpose(0, 2, 1) - 1))
    weights = likeness * areas.reshape(len(looks), 1, looks.shape[1]).astype(np.float32)
    return weights / weights.sum(axis=2, keepdims=True)


def connected_parts(heat: np.ndarray) -> FoundBoxes:
    """A box for each connected part above 0, the part with the most heat first.

    heat: (n_tags, height, width), each with something above 0.
    """
    tags, rows, columns = places = np.nonzero(is_hot := heat > 0)
    parts = touching_parts(is_hot)
    n_parts = parts.max() + 1
    masses, tag_of = np.bincount(parts, heat[places]), np.zeros(n_parts, np.intp)
    tag_of[parts] = tags
    order = np.lexsort((-masses, tag_of))
    best = np.searchsorted(tag_of[order], tag_of[order])
    strengths = np.sqrt(masses[order] / masses[order][best])
    kept = (strengths >= LEAST_STRENGTH) & (np.arange(n_parts) - best < MOST_BOXES)
    left, right = _extents(parts, columns, heat.shape[2], order[kept])
    top, bottom = _extents(parts, rows, heat.shape[1], order[kept])
    edges = np.column_stack([left, top, right, bottom]).round(3)
    return FoundBoxes(tag_of[order[kept]], edges, strengths[kept])


def _extents(parts: np.ndarray, places: np.ndarray, size: int, wanted: np.ndarray) -> np.ndarray:
    """Where the wanted parts start and end along one side, as fractions: (2, n_wanted)."""
    counts = np.bincount(parts * size + places, minlength=(parts.max() + 1) * size)
    counts = counts.reshape(-1, size)[wanted]
    ends, every = counts.cumsum(axis=1), np.arange(len(wanted))
    goals = np.outer([TRIMMED, 1 - TRIMMED], ends[:, -1])
    cells = (ends < goals[:, :, None]).sum(axis=2)
    return (cells + 1 - (ends[every, cells] - goals) / counts[every, cells]) / size
