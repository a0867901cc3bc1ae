"""The extractors by name, and what follows from a choice of them."""

import importlib
from typing import Any

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.extractor import Extractor
from cmlmi_spark.features.networks import design_of, pinned_network
from cmlmi_spark.features.patch_clusters import CLUSTERED, SHAPES
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.extractor_store import ExtractorStore, Identity, View
from cmlmi_spark.workspace.feature_files import Precision
from cmlmi_spark.workspace.feature_store import FeatureStore

# Each is a module of `extractors`.
EXTRACTORS = (
    "band_mixture",
    "colour",
    "covariance",
    "dct_mixture",
    "dinov2",
    "gist",
    "lab",
    "patterns",
    "siglip",
    "texture",
)
# Stores are named without these settings, which are those of stored settings that lack them.
UNNAMED = (("siglip_resizing", "bicubic"), ("siglip_int8", False))


def extractor(name: str) -> Extractor:
    if name not in EXTRACTORS:
        raise InputError(f"There is no extractor {name!r}: choose among {', '.join(EXTRACTORS)}.")
    return importlib.import_module(f"{__package__}.extractors.{name}").EXTRACTOR


def views(settings: FeatureSettings) -> list[View]:
    """What these settings extract, coarsest first."""
    return [
        View(name, level)
        for level in [*range(1, settings.levels + 1), *[CLUSTERED] * bool(settings.regions)]
        for name in dict.fromkeys(settings.extractors)
        if level in extractor(name).levels
    ]


def vector_views(settings: FeatureSettings) -> list[View]:
    """The views that kernels apply to."""
    return [view for view in views(settings) if extractor(view.extractor).is_vector]


def whole_views(settings: FeatureSettings) -> list[View]:
    """Those of them that describe the whole image."""
    return [view for view in vector_views(settings) if view.level == 1]


def pinned(settings: FeatureSettings) -> FeatureSettings:
    """Checked, and with each network's revision fixed."""
    if not any(view.level == 1 for view in views(settings)):
        raise InputError("features.extractors needs one that describes the whole image.")
    networks = {name: pinned_network(getattr(settings, name)) for name in _networks(settings)}
    designs = {name: design_of(network) for name, network in networks.items()}
    for name, design in designs.items():
        _check_family(name, networks[name].name, str(design.get("model_type")))
    if settings.dinov2_int8 and "dinov2" in designs and not _is_dinov2_small(designs["dinov2"]):
        settings = settings.model_copy(update={"dinov2_int8": "by-token"})
    if settings.siglip_resizing == "own" and "siglip" in designs:
        resizing = "bilinear" if _is_siglip_2(designs["siglip"]) else "bicubic"
        settings = settings.model_copy(update={"siglip_resizing": resizing})
    return settings.model_copy(update=networks)


def _check_family(setting: str, network: str, kind: str) -> None:
    if kind.startswith("siglip2"):
        raise InputError(
            f"{network} is a NaFlex network, which cannot be used: name one of a fixed size, "
            "such as google/siglip2-base-patch16-224."
        )
    if kind.startswith("siglip") != (setting == "siglip"):
        raise InputError(
            f"features.{setting} names {network}, which is a {kind} network: features.dinov2 takes "
            "a DINOv2, and features.siglip a SigLIP or SigLIP 2."
        )


def _is_dinov2_small(design: dict[str, Any]) -> bool:
    return (design.get("model_type"), design.get("hidden_size")) == ("dinov2", 384)


def _is_siglip_2(design: dict[str, Any]) -> bool:
    """It has the first SigLIP's `model_type`, and Gemma's vocabulary."""
    return design.get("text_config", {}).get("vocab_size") == 256_000


def feature_store(workspace: Folder, settings: FeatureSettings) -> FeatureStore:
    return FeatureStore(workspace.child("features"), extractor_stores(settings))


def extractor_stores(settings: FeatureSettings) -> tuple[ExtractorStore, ...]:
    """Named for all that decides the values, and for nothing else, such as a network's folder."""
    wanted, stores = views(settings), []
    for name in sorted({view.extractor for view in wanted}):
        own = [view for view in wanted if view.extractor == name]
        identity: Identity = dict.fromkeys(map(str, own), extractor(name).version)
        if network := extractor(name).network:
            identity[network] = getattr(settings, network).revision
            identity |= {key: it for key, it in settings if key.startswith(f"{network}_")}
        identity = {key: it for key, it in identity.items() if (key, it) not in UNNAMED}
        precisions = {view: _precision(view, settings) for view in own}
        if own[-1].level == CLUSTERED:
            identity["regions"] = settings.regions
            precisions[SHAPES] = precisions[own[0]]  # Half floats hold small integers exactly.
        stores.append(ExtractorStore(name, identity, precisions))
    return tuple(stores)


def shard_size(settings: FeatureSettings) -> int:
    """A shard is some tens of megabytes, and at most about a minute's work to lose."""
    return 128 if _networks(settings) else 512


def _precision(view: View, settings: FeatureSettings) -> Precision:
    # A mixture's covariances are small differences of its values, which rounding would swamp.
    if not settings.compact or not extractor(view.extractor).is_vector:
        return Precision.FULL
    is_pooled_from_patches = view.level > 1 and extractor(view.extractor).has_salience
    return Precision.STEPS if is_pooled_from_patches else Precision.HALF


def _networks(settings: FeatureSettings) -> list[str]:
    return sorted({it for name in settings.extractors if (it := extractor(name).network)})
