"""The presets: each is the settings that differ from the defaults."""

from typing import Any

DEFAULT_PRESET = "classic"

_OF_THE_PAPERS = ["gist", "colour", "texture", "dct_mixture"]

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "features": {
            "extractors": [*_OF_THE_PAPERS, "lab", "patterns", "covariance", "band_mixture"]
        },
    },
    "paper": {
        "features": {"extractors": _OF_THE_PAPERS},
        "training": {
            "model": "cascade",
            "cascade": {"prior_examples": 0, "boxes": "witness"},
            "mixhier": {"components": 64, "virtual_samples": 8, "rank_by_likelihood": True},
        },
    },
    "deep": {"features": {"extractors": ["dinov2", "band_mixture"], "levels": 3}},
    "best": {"features": {"extractors": ["dinov2", "siglip", "band_mixture"], "levels": 3}},
}
