"""Where values lie in the report's plots."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: dict[float, str]
    """Labels by value. The last is the axis's end."""
    is_logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1. A logarithmic axis is shifted by one, since a word may have no example."""
        end = max(self.ticks)
        return math.log1p(value) / math.log1p(end) if self.is_logarithmic else value / end


def share_axis(title: str) -> Axis:
    return Axis(title, {step / 5: f"{step / 5:g}" for step in range(6)})


def count_axis(title: str, most: int) -> Axis:
    counts = [0, 1, 3, 10]
    while counts[-1] < most:
        counts.append(10 * counts[-2])
    labels = (f"{count // 1000}k" if count >= 1000 else str(count) for count in counts)
    return Axis(title, dict(zip(counts, labels, strict=True)), is_logarithmic=True)
