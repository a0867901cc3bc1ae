"""A workspace with an evaluation of a model that gets worse from word to word."""

import json

import numpy as np

from cmlmi_spark.evaluation.measures import first_words, measure
from tests.export.shelf import AWKWARD_NAMES, AWKWARD_WORDS, BOX, Shelf, picture

WORDS = (*AWKWARD_WORDS, *(f"word {number}" for number in range(8)))


def evaluated(folder):
    shelf = Shelf(folder, WORDS)
    for name, colour in zip(AWKWARD_NAMES, ["red", "green", "blue", "gold", "grey"], strict=True):
        shelf.put(name, {"OR": 0.5}, picture(colour))
    return evaluate(shelf.reindex())


def evaluate(shelf, source="test"):
    """The last word is on no measured image."""
    random, n_words = np.random.default_rng(0), len(shelf.words)
    truth = random.random((200, n_words)) < 0.1
    truth[:, -1] = False
    logits = (2 * truth - 1) * np.linspace(3, 0, n_words) + random.normal(size=truth.shape)
    probabilities = 1 / (1 + np.exp(-logits))
    given = first_words(probabilities, truth.any(axis=0))
    evaluation = {"source": source, **measure(shelf.words, probabilities, given, truth)}
    for place, word in enumerate(evaluation["per_word"]):
        word["examples"] = round(1000 * shelf.priors[place])
        word["top"] = [
            {
                "content": content,
                "probability": 0.9,
                "box": BOX if rank else None,
                "right": rank < 2,
            }
            for rank, content in enumerate(shelf.contents.values())
        ]
    shelf.evaluation = json.loads(json.dumps(evaluation))
    shelf.model.write_json("evaluation.json", evaluation)
    return shelf
