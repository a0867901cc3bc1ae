"""`annotate`'s choice of words, made among those that the index kept."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.scorer import distinctiveness
from cmlmi_spark.models.tagging import TagChoice


class Chooser:
    def __init__(self, index: Index, choice: TagChoice) -> None:
        model = indexed_model(index)
        bars = np.full(len(model.words), choice.min_probability)
        if choice.precision is not None:
            bars = np.maximum(bars, model.thresholds(choice.precision))
        priors = model.vocabulary["prior"].to_pylist()
        self._choice, self._settings = choice, model.settings
        self._top_words = index.manifest.top_words
        self._bars = dict(zip(model.words, bars.tolist(), strict=True))
        self._priors = dict(zip(model.words, priors, strict=True))
        self._lowest_bar = float(bars.min())
        self._extremes = model.words[np.argmin(priors)], model.words[np.argmax(priors)]
        # The words that could pass their bar and yet be missing, by the most merit they could have.
        merits = self._merits(zip(model.words, model.cutoffs.tolist(), strict=True))
        self._at_risk = {
            model.words[word]: float(merits[word])
            for word in np.argsort(-merits)
            if np.float32(bars[word]) < model.cutoffs[word]
        }

    def choose(self, image: IndexedImage) -> IndexedImage:
        passing = [tag for tag in image.predicted if tag.probability >= self._bars[tag.word]]
        order = np.argsort(-self._merits(tag[:2] for tag in passing), kind="stable")
        chosen = [passing[place] for place in order[: self._choice.top]]
        return dataclasses.replace(image, predicted=chosen)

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
        if len(chosen.predicted) != self._choice.top:
            return best_missing > 0
        best_possible = self._merits((word, ceiling) for word in self._extremes).max()
        [to_beat] = self._merits([chosen.predicted[-1][:2]])
        return bool(min(best_missing, best_possible) > to_beat)

    def _merits(self, tags: Iterable[tuple[str, float]]) -> np.ndarray:
        """Merit rises with probability, and peaks at a prior's extreme."""
        pairs = [(probability, self._priors[word]) for word, probability in tags]
        probabilities, priors = np.reshape(pairs, (-1, 2)).T
        if self._choice.rank == "likely":
            return probabilities
        return distinctiveness(probabilities, priors, self._settings)


def indexed_model(index: Index) -> Model:
    """The model that scored the index, which a training run may since have replaced."""
    return load_model(index.workspace.folder.child(index.manifest.model))
