"""DINOv2's tokens for every level, from one pass through the network."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

from cmlmi_spark.features.devices import in_torch, needs_torch
from cmlmi_spark.features.extractor import Extractor, Picture, as_patches, grid_of
from cmlmi_spark.features.networks import design_of
from cmlmi_spark.features.patch_clusters import (
    CLUSTERED,
    cluster_patches,
    cluster_pooling,
    pack_shapes,
)
from cmlmi_spark.features.regions import REGIONS, pooling_matrix
from cmlmi_spark.settings.sections import FeatureSettings, Network

MEAN, DEVIATION = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
SAMPLE_GRID = 20, 15


def extract(
    pictures: Sequence[Picture], levels: Sequence[int], settings: FeatureSettings
) -> list[np.ndarray]:
    # The patches follow the image's shape, so that a tall photograph is not squashed.
    grids = [grid_of(it.detailed, settings.dinov2_patches) for it in pictures]
    forward = _in_torch if needs_torch(settings.dinov2) else _compiled
    described = {}
    n_heads = design_of(settings.dinov2)["num_attention_heads"]
    for width, height in set(grids):
        numbers = [number for number, grid in enumerate(grids) if grid == (width, height)]
        pixels = [_pixels(settings.dinov2, pictures[it].detailed, width, height) for it in numbers]
        for number, (tokens, queries, keys) in zip(numbers, forward(pixels, settings), strict=True):
            by_head = (it.reshape(len(it), n_heads, -1) for it in (queries[:1], keys))
            scores = np.einsum("qhd,khd->kh", *by_head)
            shares = np.exp(scores - scores.max(axis=0))
            attention = (shares / shares.sum(axis=0)).mean(axis=1)
            described[number] = pool_tokens(tokens, attention, height, width, levels, settings)
    in_order = (described[number] for number in range(len(pictures)))
    return [np.stack(level) for level in zip(*in_order, strict=True)]


def _pixels(network: Network, image: Image.Image, width: int, height: int) -> np.ndarray:
    side = design_of(network)["patch_size"]
    resized = image.resize((width * side, height * side), Image.Resampling.BICUBIC)
    # NumPy is slow to spread three values over a row.
    mean, deviation = (np.tile(it, (resized.width, 1)) for it in (MEAN, DEVIATION))
    return (np.asarray(resized) - mean) / deviation


def _in_torch(
    pixels: Sequence[np.ndarray], settings: FeatureSettings
) -> list[Sequence[np.ndarray]]:
    """Each picture's tokens, and its scaled queries and its keys in the last block."""
    with in_torch(settings.dinov2, "AutoModel") as network:
        inputs = network.layernorm.weight.new_tensor(np.array(pixels))
        hidden = network.embeddings(inputs.permute(0, 3, 1, 2))
        # Asked for its attention, it would keep every token's to every other in every block.
        *earlier, last = network.encoder.layer
        for block in earlier:
            hidden = block(hidden)
        parts = {name.rpartition(".")[2]: module for name, module in last.named_modules()}
        query, key = (parts.get(it) or parts[f"{it[0]}_proj"] for it in ("query", "key"))
        normed = last.norm1(hidden)
        scale = network.config.num_attention_heads / hidden.shape[2]
        results = network.layernorm(last(hidden)), query(normed[:, :1]) * scale**0.5, key(normed)
        return list(zip(*(it.float().cpu().numpy() for it in results), strict=True))


def _compiled(
    pixels: Sequence[np.ndarray], settings: FeatureSettings
) -> Iterator[list[np.ndarray]]:
    from cmlmi_spark.features.compiled import Graph

    graph = Graph(settings.dinov2, "", _sample if settings.dinov2_int8 else None)
    # A graph of one length runs a seventh faster, so lengths are padded to a few. Each graph holds
    # its own weights, and only DINOv2-small's in 8 bits are light.
    step = 8 if settings.dinov2_int8 is True and settings.dinov2_patches < 400 else 32
    for it in pixels:
        n_tokens, inputs = _inputs(settings.dinov2, it, step)
        yield [result[:n_tokens] for result in graph(*inputs)]


def _sample(network: Network, image: Image.Image) -> list[np.ndarray]:
    return _inputs(network, _pixels(network, image, *SAMPLE_GRID), 1)[1]


def _inputs(network: Network, pixels: np.ndarray, step: int) -> tuple[int, list[np.ndarray]]:
    patches = as_patches(pixels, side := design_of(network)["patch_size"])
    places = _places(network, pixels.shape[0] // side, pixels.shape[1] // side)
    n_tokens = len(places)
    length = len(places) + -len(places) % step
    # Given one row of the mask for all tokens, OpenVINO's fused attention computes wrong values.
    padded, mask = (np.zeros((length, it), np.float32) for it in (patches.shape[1], length))
    padded[n_tokens - len(patches) : n_tokens] = patches
    mask[:, n_tokens:] = -1e4
    return n_tokens, [padded[None], places.take([range(length)], 0, mode="clip"), mask[None, None]]


@lru_cache(64)
def _places(network: Network, height: int, width: int) -> np.ndarray:
    from cmlmi_spark.features.compiled import dinov2_places

    tables = dinov2_places(network)
    grid = tables["grid"]
    is_smoothed = "registers" in design_of(network)["model_type"]
    rows, columns = (_bicubic(len(grid), it, is_smoothed) for it in (height, width))
    # In float32 the number of threads would change the last bits, and 8-bit rounding spread that.
    grid = (columns @ np.tensordot(rows, grid, 1)).astype(np.float32)
    return np.vstack([tables["leading"], grid.reshape(height * width, -1)])


def _bicubic(n_old: int, n_new: int, is_smoothed: bool) -> np.ndarray:
    """(n_new, n_old): torch's resizing, with antialiasing or without."""
    slope, reach, margin = (-0.5, max(n_old / n_new, 1), 0) if is_smoothed else (-0.75, 1, 2)
    taps = np.arange(-margin, n_old + margin)
    centres = (np.arange(n_new) + 0.5) * n_old / n_new
    x = np.minimum(np.abs(taps + 0.5 - centres[:, None]) / reach, 2)
    near, far = ((slope + 2) * x - slope - 3) * x * x + 1, slope * (x - 1) * (x - 2) ** 2
    weights = np.where(x < 1, near, far) @ np.eye(n_old)[taps.clip(0, n_old - 1)]
    return weights / weights.sum(axis=1, keepdims=True)


def pool_tokens(
    tokens: np.ndarray,
    attention: np.ndarray,
    height: int,
    width: int,
    levels: Sequence[int],
    settings: FeatureSettings,
) -> list[np.ndarray]:
    """tokens: the class token first and the patches last; attention: its attention to each.

    The extremes keep a small object that the mean would drown. A region ends with its salience:
    the log of its attention, against an even spread.
    """
    patches, attention = tokens[-height * width :], attention[-height * width :]
    shares = attention / attention.sum()
    summaries = patches.mean(axis=0), shares @ patches, patches.max(axis=0), patches.min(axis=0)

    def pooled(pooling: np.ndarray) -> np.ndarray:
        return np.column_stack([pooling @ patches, np.log(pooling @ shares * len(shares) + 1e-3)])

    described = []
    for level in levels:
        if level == 1:
            described.append(np.concatenate([tokens[0], *summaries])[None])
        elif level == CLUSTERED:
            regions = cluster_patches(patches, height, width, settings.regions)
            described.append(pooled(cluster_pooling(regions, settings.regions)))
            described.append(pack_shapes(regions, height, width, settings.dinov2_patches)[None])
        else:
            described.append(pooled(pooling_matrix(REGIONS[level], height, width)))
    return described


EXTRACTOR = Extractor(
    extract,
    levels=(1, 2, 3, CLUSTERED),
    standardise=True,
    emphasis=(2, 1, 1, 0.5, 0.5),
    has_salience=True,
    network="dinov2",
)
