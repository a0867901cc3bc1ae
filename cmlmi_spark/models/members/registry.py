"""Which members make up each kind of model."""

from cmlmi_spark.errors import InputError
from cmlmi_spark.models.members.cascade import Cascade, StagedCascade
from cmlmi_spark.models.members.member import Member
from cmlmi_spark.models.members.mixhier import MixHier, mixture_families
from cmlmi_spark.models.members.ridge import Ridge, SecondRidge
from cmlmi_spark.models.members.screen import Screen
from cmlmi_spark.models.members.text import Text
from cmlmi_spark.models.members.word_names import WordNames
from cmlmi_spark.settings.sections import FeatureSettings, TrainingSettings

MEMBERS: dict[str, type[Member]] = {
    "cascade": Cascade,
    "mixhier": MixHier,
    "names": WordNames,
    "ridge": Ridge,
    "screen": Screen,
    "second_ridge": SecondRidge,
    "staged_cascade": StagedCascade,
    "text": Text,
}


def member_names(features: FeatureSettings, settings: TrainingSettings, n_words: int) -> list[str]:
    if settings.model == "mixhier" and n_words < 2:
        raise InputError(
            "Mix-Hier weighs words against each other, so it needs two words or more: "
            "use --model fused."
        )
    if settings.model == "cascade":
        return ["cascade"]
    is_large = settings.cascade.shortlist and n_words > settings.screen.above_words
    names = ["screen"] if is_large and Screen(features, settings).views else []
    if settings.model == "mixhier":
        return [*names, "mixhier"]
    names += ["ridge", cascade_name(features, settings)]
    if SecondRidge(features, settings).views:
        names.append("second_ridge")
    most_words = settings.mixhier.most_words_in_fusion
    if mixture_families(features) and (most_words is None or n_words <= most_words):
        names.append("mixhier")
    if "siglip" in features.extractors:
        names.append("names")
    if settings.text_columns:
        names.append("text")
    return names


def cascade_name(features: FeatureSettings, settings: TrainingSettings) -> str:
    levels = [view.level for view in Cascade(features, settings).stages]
    is_staged = settings.cascade.shortlist and levels[0] == 1 < levels[-1]
    return "staged_cascade" if is_staged else "cascade"


def make_members(
    names: list[str], features: FeatureSettings, settings: TrainingSettings
) -> tuple[Member, ...]:
    return tuple(MEMBERS[name](features, settings) for name in names)
