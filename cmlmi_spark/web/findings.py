"""What a model's evaluation says, in the terms of someone who must decide whether to use it."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

GOOD, FAIR = 0.7, 0.3
"""Bars on a word's average precision."""
ENOUGH_TRUE = 5
"""With fewer measured images than this, a word's figures are mostly luck."""
CONFIDENT = 0.8
WORDS_SHOWN = 5
BAND_STARTS = (0, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)

Word = dict[str, Any]


class Band(NamedTuple):
    fewest: int
    most: int
    """The fewest and the most examples among its words."""
    n_words: int
    examples: float
    average_precision: float


@dataclass(frozen=True)
class Findings:
    evaluation: dict[str, Any]
    vocabulary: list[Word]
    """The rows of words.parquet."""

    @property
    def measured(self) -> list[Word]:
        """Best first."""
        words = self.evaluation["per_word"]
        return sorted(words, key=lambda it: (-it["average_precision"], -it["true"], it["word"]))

    @property
    def unmeasured(self) -> list[Word]:
        measured = {it["word"] for it in self.evaluation["per_word"]}
        return [it for it in self.vocabulary if it["word"] not in measured]

    @property
    def notes(self) -> dict[str, str]:
        return {it["word"]: it["note"] for it in self.vocabulary if it["note"]}

    @property
    def grades(self) -> tuple[int, int, int]:
        """How many words are good, fair and poor."""
        values = [it["average_precision"] for it in self.evaluation["per_word"]]
        good, poor = sum(it >= GOOD for it in values), sum(it < FAIR for it in values)
        return good, len(values) - good - poor, poor

    @property
    def n_uncertain(self) -> int:
        return sum(it["true"] < ENOUGH_TRUE for it in self.evaluation["per_word"])

    @property
    def tags_an_image(self) -> float:
        return sum(it["true"] for it in self.evaluation["per_word"]) / self.evaluation["images"]

    @property
    def chance(self) -> float:
        """The mAP of scoring all images alike: the mean share of them that have a word."""
        return self.tags_an_image / self.evaluation["words"]

    @property
    def confident(self) -> dict[str, float] | None:
        """The reliability bins from CONFIDENT up, as one."""
        bins = [it for it in self.evaluation["reliability"] if it["probability"] >= CONFIDENT]
        if not bins:
            return None
        counts = [it["tags"] for it in bins]
        means = {key: fmean([it[key] for it in bins], counts) for key in ("probability", "right")}
        return {"tags": sum(counts), **means}

    @property
    def bands(self) -> list[Band]:
        """Words grouped by how many examples they had."""
        groups = defaultdict(list)
        for word in sorted(self.evaluation["per_word"], key=lambda it: it["examples"]):
            groups[bisect_right(BAND_STARTS, word["examples"])].append(word)
        return [
            Band(
                words[0]["examples"],
                words[-1]["examples"],
                len(words),
                fmean(it["examples"] for it in words),
                fmean(it["average_precision"] for it in words),
            )
            for words in groups.values()
        ]

    @property
    def best_and_worst(self) -> tuple[list[Word], list[Word]]:
        """Among the well-measured words, if there are two. No word is in both."""
        words = [it for it in self.measured if it["true"] >= ENOUGH_TRUE]
        words = words if len(words) > 1 else self.measured
        n_best = min(WORDS_SHOWN, (len(words) + 1) // 2)
        return words[:n_best], words[n_best:][::-1][:WORDS_SHOWN]
