"""`annotate`'s choice of words, made among those that the index kept."""

import dataclasses

import numpy as np

from cmlmi_spark.index.reader import Index, IndexedImage, PredictedTag
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.tagging import TagChoice


class Chooser:
    def __init__(self, index: Index, choice: TagChoice) -> None:
        model = indexed_model(index)
        bars = np.full(len(model.words), choice.min_probability)
        if choice.precision is not None:
            bars = np.maximum(bars, model.thresholds(choice.precision))
        commonness = np.ones(len(bars))
        if choice.rank == "distinctive":
            priors = np.array(model.vocabulary["prior"].to_pylist())
            commonness = priors**model.settings.distinctiveness
        self._top, self._top_words = choice.top, index.manifest.top_words
        self._bars = dict(zip(model.words, bars.tolist(), strict=True))
        self._commonness = dict(zip(model.words, commonness.tolist(), strict=True))
        self._lowest_bar, self._least_commonness = float(bars.min()), float(commonness.min())
        # The words that could pass their bar and yet be missing, by the most merit they could have.
        merits = model.cutoffs / commonness
        self._at_risk = {
            model.words[word]: float(merits[word])
            for word in np.argsort(-merits)
            if np.float32(bars[word]) < model.cutoffs[word]
        }

    def choose(self, image: IndexedImage) -> IndexedImage:
        passing = [tag for tag in image.predicted if tag.probability >= self._bars[tag.word]]
        passing.sort(key=self._merit, reverse=True)
        return dataclasses.replace(image, predicted=passing[: self._top])

    def may_lack_tags(self, image: IndexedImage, chosen: IndexedImage) -> bool:
        """Whether a word that the index left out could have been chosen."""
        if not self._at_risk:
            return False
        # A missing word is no likelier than the last top word. Rejected ones may be among those.
        surely_top = image.predicted[: max(self._top_words - len(image.rejected), 0)]
        ceiling = surely_top[-1].probability if surely_top else 1.0
        if ceiling < self._lowest_bar:
            return False
        held = {*(tag.word for tag in image.predicted), *image.rejected}
        best_missing = next((merit for word, merit in self._at_risk.items() if word not in held), 0)
        to_beat = self._merit(chosen.predicted[-1]) if len(chosen.predicted) == self._top else 0
        return min(best_missing, ceiling / self._least_commonness) > to_beat

    def _merit(self, tag: PredictedTag) -> float:
        return tag.probability / self._commonness[tag.word]


def indexed_model(index: Index) -> Model:
    """The model that scored the index, which a training run may since have replaced."""
    return load_model(index.workspace.folder.child(index.manifest.model))
