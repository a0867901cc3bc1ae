"""Settings from a preset, a workspace, a file and the command line, each overriding the last."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cmlmi_spark.errors import InputError
from cmlmi_spark.settings.presets import MIXTURE_ON_DEMAND, PRESETS
from cmlmi_spark.settings.sections import (
    CollectionSettings,
    FeatureSettings,
    IndexSettings,
    LabelSettings,
    RecordSettings,
    Section,
    SparkSettings,
    TrainingSettings,
)

NETWORKS = ("dinov2", "siglip")


class Settings(Section):
    preset: str
    collection: CollectionSettings
    features: FeatureSettings
    training: TrainingSettings
    labels: LabelSettings
    records: RecordSettings
    index: IndexSettings
    spark: SparkSettings


def load_settings(
    config: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    remembered: Mapping[str, Any] | None = None,
) -> Settings:
    """`overrides` is nested like the file, and its None values are ignored.

    `remembered` is a workspace's preset and features, which hold until another preset is named.
    """
    from_file = _read(config) if config else {}
    for given in (from_file, overrides or {}):
        for name in sorted(given.keys() & Settings.model_fields.keys() - {"preset"}):
            if not isinstance(given[name], Mapping | None):
                raise InputError(
                    f"Setting {name} is a section: write [{name}], and its keys below."
                )
    chosen = _merged(from_file, overrides or {})
    for key, patterns in from_file.get("collection", {}).items():
        # One more --exclude must not let in what the file leaves out.
        if isinstance(patterns, list) and chosen["collection"][key] is not patterns:
            chosen["collection"][key] = [*patterns, *chosen["collection"][key]]
    remembered = remembered or {}
    preset = chosen.get("preset") or remembered.get("preset") or _default_preset(chosen)
    if not isinstance(preset, str) or preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}: choose one of {', '.join(PRESETS)}.")
    remembered = remembered if remembered.get("preset") == preset else {}
    values: dict[str, Any] = {name: {} for name in Settings.model_fields}
    values["features"] = _default_networks()
    # A setting that is newer than the workspace takes its default, not the preset's value.
    defaults = {key: it for key, it in PRESETS[preset].items() if key not in remembered}
    for layer in (defaults, remembered, chosen, {"preset": preset}):
        values = _merged(values, layer)
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise InputError(f"There is no setting {name}: see docs/settings.md.") from error
        raise InputError(f"Setting {name}: {problem['msg']}, not {problem['input']!r}.") from error
    if "siglip_resizing" not in chosen.get("features", {}):
        settings = _with_own_resizing(settings, remembered.get("features", {}))
    return settings if "extractors" in chosen.get("features", {}) else _with_mixture(settings)


def _default_preset(chosen: Mapping[str, Any]) -> str:
    """`deep`, unless the settings pick their own features, and leave out its network."""
    cascade = chosen.get("training", {}).get("cascade")
    views = cascade.get("views") if isinstance(cascade, Mapping) else None
    picked = chosen.get("features", {}).get("extractors") or views
    return "classic" if picked and "dinov2" not in str(picked) else "deep"


def _with_own_resizing(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """Unless this SigLIP's features are stored already: those keep the resizing that made them."""
    features = settings.features
    is_stored = "siglip" in stored.get("extractors", ())
    if "siglip" not in features.extractors or (
        is_stored and stored.get("siglip") == features.siglip.model_dump()
    ):
        return settings
    features = features.model_copy(update={"siglip_resizing": "own"})
    return settings.model_copy(update={"features": features})


def _with_mixture(settings: Settings) -> Settings:
    """The neural presets have one only when Mix-Hier is asked for."""
    training, extractors = settings.training, settings.features.extractors
    is_fused = training.model == "fused" and training.mixhier.most_words_in_fusion
    has_one = any(name.endswith("_mixture") for name in extractors)
    if has_one or not (training.model == "mixhier" or is_fused):
        return settings
    features = settings.features.model_copy(update={"extractors": (*extractors, MIXTURE_ON_DEMAND)})
    return settings.model_copy(update={"features": features})


def _default_networks() -> dict[str, Any]:
    return {name: FeatureSettings.model_fields[name].default.model_dump() for name in NETWORKS}


def _read(config: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{config} is not UTF-8: save it again as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Cannot read {config} as TOML: {error}.") from error


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if key in NETWORKS and isinstance(value, str):
            value = {"name": value}
        if isinstance(value, Mapping):
            below = merged.get(key)
            # A revision belongs to the network that it was pinned for.
            kept = isinstance(below, Mapping) and value.get("name") in (None, below.get("name"))
            merged[key] = _merged(merged[key] if kept else {}, value)
        elif value is not None:
            merged[key] = value
    return merged
