"""The presets: each is the settings that differ from the defaults."""

from typing import Any

_OF_THE_PAPERS = ["gist", "colour", "texture", "dct_mixture"]
# A network is nearly blind to colour, light and film. Beside these, `covariance` adds nothing.
_CHEAP = ["lab", "patterns"]
_WITH_DINOV2 = {"levels": 1, "regions": 32, "dinov2_int8": True, "compact": True}
_ON_A_NETWORK = {
    # Mix-Hier adds nothing, and its mixtures would be a third of the stored bytes.
    "mixhier": {"most_words_in_fusion": 0},
    # A network's regions are nearly linear, and the locator's first witnesses are nearly right.
    "kernel": {"region_landmarks": 32},
    "cascade": {"max_rounds": 3},
}
MIXTURE_ON_DEMAND = "band_mixture"

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "features": {"extractors": [*_OF_THE_PAPERS, *_CHEAP, "covariance", "band_mixture"]},
    },
    "paper": {
        "features": {"extractors": _OF_THE_PAPERS},
        "training": {
            "model": "cascade",
            "cascade": {"prior_examples": 0, "boxes": "witness"},
            "mixhier": {"components": 64, "virtual_samples": 8, "rank_by_likelihood": True},
        },
    },
    "deep": {
        "features": {"extractors": ["dinov2", *_CHEAP], **_WITH_DINOV2},
        "training": _ON_A_NETWORK,
    },
    "best": {
        "features": {
            "extractors": ["dinov2", "siglip", *_CHEAP],
            "siglip": "google/siglip2-base-patch16-224",
            "siglip_int8": True,
            **_WITH_DINOV2,
        },
        "training": _ON_A_NETWORK,
    },
}
