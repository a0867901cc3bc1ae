"""The presets: each is the settings that differ from the defaults."""

from typing import Any

DEFAULT_PRESET = "classic"

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {"features": {"extractors": ["gist", "colour", "texture", "dct_mixture"]}},
    "paper": {"features": {"extractors": ["gist", "colour", "texture", "dct_mixture"]}},
}
