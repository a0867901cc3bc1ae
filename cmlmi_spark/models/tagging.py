"""Which of an image's words to give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.regions import Box, ScoredBox, boxes_as_json, scored_boxes
from cmlmi_spark.features.text import TEXT, has_text
from cmlmi_spark.models.field_shares import value_columns
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.scorer import Prediction, distinctiveness
from cmlmi_spark.progress import log
from cmlmi_spark.words.fields import Fields, Value, values_as_json
from cmlmi_spark.words.hierarchy import Hierarchy
from cmlmi_spark.workspace.feature_store import Features

Top: TypeAlias = int | Literal["all"] | None
Rank: TypeAlias = Literal["likely", "distinctive"]


class _Tag(NamedTuple):
    word: str
    probability: float
    box: Box | None
    """The best of its boxes, in fractions of the upright image."""
    examples: int
    """How many training images had the word; with 0, it is tagged by its name alone."""


class Tag(_Tag):
    """A word on an image. It unpacks into its four fields, which lack `boxes` and `text`."""

    boxes: tuple[ScoredBox, ...] = ()
    """One for each instance, best first."""
    text: tuple[str, ...] = ()
    """The words of the image's text that spoke for it, the strongest first."""


class Tags(list[Tag]):
    """An image's tags, and in `fields` the value of each field."""

    fields: Mapping[str, Value] = MappingProxyType({})


def tags_as_json(tags: Tags) -> dict[str, Any]:
    return {"tags": list(map(tag_as_json, tags)), **values_as_json(tags.fields)}


def tag_as_json(tag: Tag) -> dict[str, Any]:
    marks: dict[str, Any] = {"text": list(tag.text)} if tag.text else {}
    marks |= {"zero_shot": True} if tag.examples == 0 else {}
    return {"word": tag.word, "probability": tag.probability, **boxes_as_json(tag.boxes), **marks}


@dataclass(frozen=True)
class TagChoice:
    top: int | None = 5
    min_probability: float = 0.0
    precision: float | None = None
    rank: Literal["likely", "distinctive"] = "likely"


def tag_features(model: Model, features: Features, choice: TagChoice) -> list[Tags]:
    """A broader word takes its probability and its boxes from the likeliest word below it."""
    prediction, hierarchy = model.predict(features), model.hierarchy
    are_read = has_text(features).tolist()
    chosen = list(choose_words(model, prediction, choice, are_read))
    pairs = [(image, word) for image, words in enumerate(chosen) for word in words]
    images = np.array([image for image, _ in pairs], np.intp)
    columns = np.array(
        [hierarchy.source(word, prediction.probabilities[image]) for image, word in pairs], np.intp
    )
    probabilities = prediction.probabilities[images, columns]
    lists = model.boxes(features, images, columns, probabilities).to_pylist()
    spoken = model.evidence(list(features[TEXT]), images, columns) if any(are_read) else repeat(())
    examples = dict(zip(model.words, model.examples, strict=True))
    tags: list[list[Tag]] = [[] for _ in chosen]
    for (image, word), column, probability, stored, text in zip(
        pairs, columns, probabilities, lists, spoken, strict=False
    ):
        boxes = scored_boxes(stored)
        # The shortest decimal that tells it from every other float32.
        shown = float(str(probability))
        count = examples.get(word) or model.examples[column]
        tag = Tag(word, shown, boxes[0].box if boxes else None, count)
        tag.boxes, tag.text = boxes, tuple(text)
        tags[image].append(tag)
    tagged = list(
        map(Tags, map(hierarchy.likeliest_first, tags) if choice.rank == "likely" else tags)
    )
    if model.fields:
        bars = {it: value_bars(model, choice, it) for it in set(are_read)}
        of_fields = value_columns(model.field_numbers)
        for own, row, is_read in zip(tagged, prediction.probabilities, are_read, strict=True):
            best = (words[row[words].argmax()] for words in of_fields if len(words))
            own.fields = model.fields.choose(
                ((model.words[it], float(str(row[it]))) for it in best), bars[is_read]
            )
    return tagged


def word_bars(model: Model, choice: TagChoice, has_text: bool) -> np.ndarray:
    """(n_words,): the least probability that a tag needs."""
    bars = np.full(len(model.words), choice.min_probability, np.float32)
    if choice.precision is None:
        return bars
    return np.maximum(bars, model.thresholds(choice.precision, has_text))


def value_bars(model: Model, choice: TagChoice, has_text: bool) -> dict[str, float]:
    """What each word needs to be accepted as a field's value. With no precision, none can be."""
    if choice.precision is None:
        return {}
    return dict(zip(model.words, word_bars(model, choice, has_text), strict=True))


def choose_words(
    model: Model, prediction: Prediction, choice: TagChoice, are_read: Sequence[bool]
) -> Iterator[list[str]]:
    """Each image's words, best first, with those that they imply."""
    if not model.hierarchy.is_flat:
        raised, priors = model.hierarchy.raised(prediction.probabilities), model.vocabulary["prior"]
        prediction = Prediction(
            raised, distinctiveness(raised, np.array(priors.to_pylist()), model.settings)
        )
    by_kind = {it: word_bars(model, choice, it) for it in set(are_read)}
    for probabilities, lifts, bars in zip(
        *prediction, map(by_kind.__getitem__, are_read), strict=True
    ):
        merit = probabilities if choice.rank == "likely" else lifts
        order = np.argsort(-merit, kind="stable")
        passing = order[probabilities[order] >= bars[order]]
        ranked = ((model.words[it], probabilities[it]) for it in passing)
        yield first_words(ranked, model.hierarchy, model.fields, choice.top)


def first_words(
    ranked: Iterable[tuple[str, float]], hierarchy: Hierarchy, fields: Fields, top: int | None
) -> list[str]:
    """Under a `top`, a field gives its likeliest value alone, which takes no other word's place."""
    if top is None or not fields:
        return hierarchy.choose((word for word, _ in ranked), top)
    probabilities = dict(ranked)
    rising = sorted(probabilities, key=probabilities.__getitem__, reverse=True)[::-1]
    values = {name: word for word in rising if (name := fields.of(word))}.values()
    plain = hierarchy.choose((word for word in probabilities if not fields.of(word)), top)
    return hierarchy.choose([*values, *plain], None)


def abstaining(model: Model, precision: float) -> list[str]:
    """The words that give no tags at this precision, for lack of evidence that they reach it."""
    bars = np.minimum(model.thresholds(precision), model.thresholds(precision, has_text=True))
    return [model.words[it] for it in np.flatnonzero(np.isinf(bars))]


def report_abstentions(model: Model, choice: TagChoice) -> None:
    """Every output that takes a precision calls this once."""
    if choice.precision is None:
        return
    if not (words := abstaining(model, choice.precision)):
        log.info("No word abstains at precision %g", choice.precision)
        return
    log.warning(
        "%d of %d words abstain at precision %g, such as %r: too little shows that they reach it.",
        *(len(words), len(model.words), choice.precision, words[0]),
    )


def tag_choice(top: Top, min_probability: float, precision: float | None, rank: Rank) -> TagChoice:
    """From the options of `cmlmi annotate`, as Python callers give them."""
    if top not in (None, "all") and not _is_within(top, Integral, 1, float("inf")):
        raise InputError(f"top must be a whole number from 1 up, or 'all', not {top!r}.")
    if not _is_within(min_probability, Real, 0, 1):
        raise InputError(f"The minimum probability must be from 0 to 1, not {min_probability!r}.")
    if precision is not None and not (_is_within(precision, Real, 0, 1) and precision > 0):
        raise InputError(f"precision must be above 0 and at most 1, not {precision!r}.")
    if rank not in get_args(Rank):
        raise InputError(f"rank must be 'likely' or 'distinctive', not {rank!r}.")
    if top is None:
        most = TagChoice().top if precision is None else None
    else:
        most = None if top == "all" else int(top)
    return TagChoice(most, float(min_probability), precision, rank)


def _is_within(value: Any, kind: type, lowest: float, highest: float) -> bool:
    return (
        not isinstance(value, bool) and issubclass(type(value), kind) and lowest <= value <= highest
    )
