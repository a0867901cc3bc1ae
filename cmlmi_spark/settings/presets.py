"""The presets: each is the settings that differ from the defaults."""

from typing import Any

_OF_THE_PAPERS = ["gist", "colour", "texture", "dct_mixture"]
_OF_OUR_OWN = ["lab", "patterns", "covariance"]
_WITH_DINOV2 = {"levels": 1, "regions": 32, "dinov2_int8": True, "compact": True}
# Beside a network Mix-Hier adds nothing, and its mixtures would be a third of the stored bytes.
_WITHOUT_MIXHIER = {"mixhier": {"most_words_in_fusion": 0}}
MIXTURE_ON_DEMAND = "band_mixture"

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "features": {"extractors": [*_OF_THE_PAPERS, *_OF_OUR_OWN, "band_mixture"]},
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
        "features": {"extractors": ["dinov2", *_OF_OUR_OWN], **_WITH_DINOV2},
        "training": _WITHOUT_MIXHIER,
    },
    "best": {
        "features": {
            "extractors": ["dinov2", "siglip", *_OF_OUR_OWN],
            "siglip": "google/siglip2-base-patch16-224",
            "siglip_int8": True,
            **_WITH_DINOV2,
        },
        "training": _WITHOUT_MIXHIER,
    },
}
