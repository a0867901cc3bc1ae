"""Groups of near copies among any number of signatures, with no comparison of all pairs.

Two pictures are near copies if they lie far nearer to each other than to their other neighbours.
One bar on likeness would not do: products on a white ground are all alike, and scans are not.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numba import int64
from numba.extending import intrinsic

from cmlmi_spark.numerics.svm import compiled

NEIGHBOURS = 8
"""An image's *room* is its distance to the last of these."""
LEAST_ROOM = 0.3
"""Or a picture with many copies would leave them no room."""
MOST_OF_THE_ROOM = 0.38
ALMOST_THE_SAME = 0.999
ORDERS, WINDOW = 124, 24


class Grouping(NamedTuple):
    leaders: np.ndarray
    """For each image, the one that stands for its group."""
    likeness: np.ndarray
    """By leader: the cosine of the weakest link in its group, or 1 if it is alone."""


def group_copies(signatures: np.ndarray) -> Grouping:
    """Each image joins only its nearest, and then each group's leader does so among the leaders.

    So a chain of pictures, each a little like the next, falls apart.
    """
    leaders = active = np.arange(len(signatures))
    weakest, rooms = np.ones(len(signatures)), np.ones(0)
    while len(active) > 1:
        neighbours, distances = _neighbours(signatures, active)
        if not len(rooms):
            rooms = distances[:, min(NEIGHBOURS - 1, len(active) // 2 - 1)].clip(LEAST_ROOM, 1)
        shares = distances / np.sqrt(rooms[active, None] * rooms[neighbours])
        if not len(linked := np.flatnonzero(shares.min(axis=1) < MOST_OF_THE_ROOM)):
            break
        links, members = (linked, shares[linked].argmin(axis=1)), active[linked]
        groups = _components(members, neighbours[links], len(signatures))
        order = np.lexsort([shares[links], groups])
        _, firsts, counts = np.unique(groups[order], return_index=True, return_counts=True)
        active, leader_of = members[order[firsts]], np.arange(len(signatures))
        leader_of[members[order]] = np.repeat(active, counts)
        cosines = np.minimum(1 - distances[links], ALMOST_THE_SAME)
        np.minimum.at(weakest, leader_of[members], np.minimum(cosines, weakest[members]))
        leaders = leader_of[leaders]
        if len(active) == len(members):
            break
    return Grouping(leaders, weakest)


def _components(images: np.ndarray, partners: np.ndarray, n_images: int) -> np.ndarray:
    graph = scipy.sparse.csr_matrix(
        (np.ones(len(images)), (images, partners)), (n_images, n_images)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][images]


def _neighbours(signatures: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n_images, NEIGHBOURS), twice: the nearest that were found among them, and how far they are.

    Sorted by any four bytes, images that are alike often lie close together.
    """
    own = signatures if len(images) == len(signatures) else signatures[images]
    n_bytes, shape = own.shape[1], (len(own), NEIGHBOURS)
    found, n_bits = np.full(shape, -1, np.int32), np.full(shape, 8 * n_bytes, np.int16)
    for start in np.linspace(0, n_bytes - 4, ORDERS).astype(int):
        keys = own[:, start : start + 4].copy().view(">u4")[:, 0].astype(np.uint32)
        _compare_in_order(own.view(np.uint64), np.argsort(keys, kind="stable"), found, n_bits)
    return images[found], 1 - np.cos(n_bits * np.float32(np.pi / 8 / n_bytes))


@intrinsic
def _ones_in(_: Any, word: Any) -> Any:
    """One instruction, which NumPy offers only from version 2."""
    return int64(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@compiled(nogil=True)
def _compare_in_order(
    words: np.ndarray, order: np.ndarray, found: np.ndarray, n_bits: np.ndarray
) -> None:
    for place, first in enumerate(order):
        for second in order[place + 1 : place + 1 + WINDOW]:
            count = 0
            for word in range(words.shape[1]):
                count += _ones_in(words[first, word] ^ words[second, word])
            if count < n_bits[first, -1]:
                _insert(found[first], n_bits[first], second, count)
            if count < n_bits[second, -1]:
                _insert(found[second], n_bits[second], first, count)


@compiled(nogil=True)
def _insert(found: np.ndarray, n_bits: np.ndarray, image: int, count: int) -> None:
    if image not in found:
        at = len(found) - 1
        while at and n_bits[at - 1] > count:
            found[at], n_bits[at] = found[at - 1], n_bits[at - 1]
            at -= 1
        found[at], n_bits[at] = image, count
