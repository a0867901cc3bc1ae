"""`annotate`'s choice of words, made among those that the index kept."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from cmlmi_spark.export.field_values import ChosenImage
from cmlmi_spark.export.selection import Selection
from cmlmi_spark.index.reader import LIKELY, Index, IndexedImage
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.scorer import distinctiveness
from cmlmi_spark.models.tagging import first_words, value_bars
from cmlmi_spark.words.spelling import word_key


class Chooser:
    def __init__(self, index: Index, selection: Selection, has_text: bool) -> None:
        model = indexed_model(index)
        choice = selection.choice
        self._left_out, self._answered = selection.left_out, selection.answered
        is_left_out = [word in self._left_out for word in model.words]
        self._n_left_out = sum(is_left_out)
        bars = np.full(len(model.words), choice.min_probability)
        if choice.precision is not None:
            bars = np.maximum(bars, model.thresholds(choice.precision, has_text))
        priors = model.vocabulary["prior"].to_pylist()
        self._choice, self._settings = choice, model.settings
        self._hierarchy, self._thesaurus = index.hierarchy, index.thesaurus
        self._fields = model.fields
        self._value_bars = value_bars(model, choice, has_text)
        self._left_out_fields = model.fields.among(compress(model.words, is_left_out))
        self._top_words = index.manifest.top_words
        self._bars = dict(zip(model.words, bars.tolist(), strict=True))
        self._priors = dict(zip(model.words, priors, strict=True))
        self._lowest_bar = float(bars.min(initial=1))
        by_prior = sorted(self._priors, key=self._priors.__getitem__)
        self._extremes = by_prior[:1] + by_prior[-1:]
        self._taught = {model.words[word] for word in index.vocabulary.heads}
        # The words that could pass their bar and yet be missing, by the most merit they could have.
        merits = self._merits(zip(model.words, model.cutoffs.tolist(), strict=True))
        at_risk = {
            model.words[word]: float(merits[word])
            for word in np.argsort(-merits)
            if np.float32(bars[word]) < model.cutoffs[word] and not is_left_out[word]
            if choice.top is None or not model.field_numbers[word]
        }
        self._at_risk = {word: it for word, it in at_risk.items() if word not in self._taught}
        self._taught_at_risk = {word: it for word, it in at_risk.items() if word in self._taught}

    def choose(self, image: IndexedImage) -> ChosenImage:
        """People's tags gain the words that they imply, as the predicted ones do."""
        people, known = self._peoples(image)
        # Where a value is left out, an unlikely one must not stand in for it.
        offered = [
            (word, probability)
            for word, probability, _ in image.predicted
            if word not in known and (probability > LIKELY or not self._left_out_fields.of(word))
        ]
        passing = [it for it in offered if it[1] >= self._bars.get(it[0], np.inf)]
        ranked = (passing[it] for it in np.argsort(-self._merits(passing), kind="stable"))
        words = first_words(ranked, self._hierarchy, self._fields, self._choice.top)
        held = {tag.word: tag for tag in image.predicted}
        chosen = [held[word] for word in words if word not in known]
        if self._choice.rank == "likely":
            chosen = self._hierarchy.likeliest_first(chosen)
        rejected = [word for word in image.rejected if word not in self._left_out]
        values = self._fields.choose(offered, self._value_bars, people)
        whole = ChosenImage(**vars(image), values=values)
        return replace(whole, predicted=chosen, tags=people, rejected=rejected)

    def _peoples(self, image: IndexedImage) -> tuple[list[str], set[str]]:
        """Their words to export, and those that are no news as predictions."""
        implying = self._thesaurus.with_broader
        standing = [it for it in image.tags if not self._thesaurus.is_among(it, image.rejected)]
        kept = implying(it for it in standing if it not in self._left_out)
        if self._answered is None:
            return kept, set()
        answered = set(map(word_key, self._answered.get(image.image, ())))
        catalogued = implying(it for it in standing if word_key(it) not in answered)
        return [it for it in kept if it not in catalogued], {*kept, *catalogued}

    def may_lack_tags(self, image: IndexedImage, chosen: IndexedImage) -> bool:
        """Whether a word that the index left out could have been chosen."""
        if not self._at_risk and not self._taught_at_risk:
            return False
        held = {*(tag.word for tag in image.predicted), *image.rejected}
        best_missing = max(_best_of(self._taught_at_risk, held), self._best_trained(image, held))
        narrowest = self._thesaurus.narrowest(tag.word for tag in chosen.predicted)
        counted = [it for it in narrowest if not self._fields.of(it)]
        if len(counted) != self._choice.top:
            return best_missing > 0
        merits = self._merits(tag[:2] for tag in chosen.predicted if tag.word in counted)
        return bool(best_missing > merits.min())

    def _best_trained(self, image: IndexedImage, held: set[str]) -> float:
        """Unlike a taught word, a missing one of these is no likelier than the last top word."""
        own = set(self._thesaurus.narrowest(tag.word for tag in image.predicted)) - self._taught
        trained = [tag for tag in image.predicted if tag.word in own]
        # Words that are rejected or left out may be among the top ones.
        surely_top = trained[: max(self._top_words - len(image.rejected) - self._n_left_out, 0)]
        ceiling = surely_top[-1].probability if surely_top else 1.0
        if not self._at_risk or ceiling < self._lowest_bar:
            return 0
        best_possible = self._merits((word, ceiling) for word in self._extremes).max()
        return min(_best_of(self._at_risk, held), best_possible)

    def _merits(self, tags: Iterable[tuple[str, float]]) -> np.ndarray:
        """Merit rises with probability, and peaks at a prior's extreme."""
        pairs = [(probability, self._priors[word]) for word, probability in tags]
        probabilities, priors = np.reshape(pairs, (-1, 2)).T
        if self._choice.rank == "likely":
            return probabilities
        return distinctiveness(probabilities, priors, self._settings)


def _best_of(merits: dict[str, float], held: set[str]) -> float:
    return next((merit for word, merit in merits.items() if word not in held), 0)


def indexed_model(index: Index) -> Model:
    """The model that scored the index, which a training run may since have replaced."""
    return load_model(index.workspace.folder.child(index.manifest.model), index.thesaurus)
