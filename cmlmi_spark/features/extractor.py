"""What an extractor is, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from cmlmi_spark.features.dct_windows import window_descriptors
from cmlmi_spark.numerics.gaussians import Gaussians
from cmlmi_spark.settings.sections import FeatureSettings

WORKING_PIXELS = 192 * 128
WIDEST_ASPECT = 4.0


def grid_of(image: Image.Image, n_cells: int) -> tuple[int, int]:
    """The width and height of about `n_cells` square cells; a panorama is squeezed."""
    aspect = min(max(image.width / image.height, 1 / WIDEST_ASPECT), WIDEST_ASPECT)
    return round((n_cells * aspect) ** 0.5), round((n_cells / aspect) ** 0.5)


def as_patches(pixels: np.ndarray, side: int) -> np.ndarray:
    """(height, width, 3) as (n_patches, side * side * 3), row by row. Any rest is cut off."""
    n_rows, n_columns = pixels.shape[0] // side, pixels.shape[1] // side
    cut = pixels[: n_rows * side, : n_columns * side].reshape(n_rows, side, n_columns, -1)
    return cut.swapaxes(1, 2).reshape(n_rows * n_columns, -1)


class Picture:
    """One decoded image, and the forms of it that several extractors share."""

    def __init__(self, image: Image.Image, detailed: Image.Image | None = None) -> None:
        self.image = image
        self.detailed = detailed or image
        """Larger, where a network is set to see more than `image` holds."""

    @cached_property
    def working(self) -> Image.Image:
        """Always of one area, so that texture has one scale whatever the camera."""
        return self.image.resize(grid_of(self.image, WORKING_PIXELS), Image.Resampling.BICUBIC)

    @cached_property
    def ycbcr(self) -> np.ndarray:
        """(3, height, width), from -1 to 1."""
        pixels = np.asarray(self.working.convert("YCbCr")).transpose(2, 0, 1)
        return np.ascontiguousarray(pixels, np.float32) / 128 - 1

    @cached_property
    def windows(self) -> np.ndarray:
        return window_descriptors(self.ycbcr)


Extract = Callable[[Sequence[Picture], Sequence[int], FeatureSettings], list[np.ndarray]]
"""For each level asked for, (n_pictures, n_regions, n_dimensions); after clusters, their shapes."""


@dataclass(frozen=True)
class Extractor:
    extract: Extract
    levels: tuple[int, ...]
    square_root: bool = False
    """Whether learners see the root of the values, as suits histograms and energies."""
    standardise: bool = False
    """Whether learners see every dimension at one variance."""
    emphasis: tuple[float, ...] = (1,)
    """For equal blocks of the whole image's values, each block's relative variance."""
    has_salience: bool = False
    """Whether a region's last value says how much it stands out."""
    gaussians: Gaussians | None = None
    """Set when the values are a packed mixture, which only Mix-Hier reads."""
    network: str | None = None
    """The setting that names its pretrained network."""
    version: int = 1
    """Raise it when the values change: stored features are named for it."""

    @property
    def is_vector(self) -> bool:
        return self.gaussians is None


def one_at_a_time(describe: Callable[[Picture, Sequence[int]], list[np.ndarray]]) -> Extract:
    def extract(
        pictures: Sequence[Picture], levels: Sequence[int], _: FeatureSettings
    ) -> list[np.ndarray]:
        described = [describe(picture, levels) for picture in pictures]
        return [np.stack(level) for level in zip(*described, strict=True)]

    return extract
