import pytest
from pydantic import ValidationError

from cmlmi_spark.cli.options import overrides
from cmlmi_spark.errors import InputError
from cmlmi_spark.features.registry import extractor, views
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.settings.presets import PRESETS

PINNED = {
    "preset": "deep",
    "features": {
        "extractors": ["dinov2"],
        "levels": 1,
        "dinov2": {"name": "facebook/dinov2-small", "revision": "abc"},
    },
}


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "settings.toml").write_text(text, encoding=encoding)
        return str(tmp_path / "settings.toml")

    return write


def uses_a_network(settings):
    return any(extractor(name).network for name in settings.features.extractors)


@pytest.mark.parametrize(
    ("text", "preset"),
    [
        ("", "deep"),
        ('training.model = "mixhier"', "deep"),
        ('features.extractors = ["dinov2"]', "deep"),
        ('features.extractors = ["colour"]', "classic"),
        ('training.cascade.views = ["gist@1"]', "classic"),
    ],
)
def test_a_new_workspace_gets_deep_unless_its_network_is_left_out(config, text, preset):
    assert load_settings(config(text)).preset == preset
    assert load_settings(config(text), None, {"preset": "paper"}).preset == "paper"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_valid_and_survives_being_stored(preset):
    settings = load_settings(None, {"preset": preset})
    assert settings.preset == preset
    assert uses_a_network(settings) == (preset in ("deep", "best"))
    assert Settings.model_validate(settings.model_dump(mode="json")) == settings


def test_paper_keeps_to_the_papers_features_and_classic_includes_them():
    paper = set(views(load_settings(None, {"preset": "paper"}).features))
    expected = {"gist@1", "colour@1", "colour@2", "texture@2", "dct_mixture@1"}
    assert set(map(str, paper)) == expected
    assert paper < set(views(load_settings(None, {"preset": "classic"}).features))


def test_options_override_the_file_which_overrides_the_preset(config):
    file = config('preset = "paper"\n[training]\nseed = 3\ntop_words = 9\nmixhier.steps = 2')
    settings = load_settings(file, overrides({"seed": 0, "top_words": None}))
    preset = load_settings(None, {"preset": "paper"})
    assert (settings.training.seed, settings.training.top_words) == (0, 9)
    assert settings.training.mixhier == preset.training.mixhier.model_copy(update={"steps": 2})
    assert settings.features == preset.features


def test_a_workspace_remembers_its_features_until_another_preset_is_named():
    for chosen in ({}, {"preset": "deep"}):
        features = load_settings(None, chosen, PINNED).features
        assert (features.levels, features.dinov2.revision) == (1, "abc")
    chosen = {"preset": "best"}
    assert load_settings(None, chosen, PINNED) == load_settings(None, chosen)


def test_a_deep_workspace_keeps_the_float32_that_it_was_given(config):
    assert load_settings(None, {"preset": "deep"}).features.dinov2_int8
    exact = load_settings(config("features.dinov2_int8 = false"), {"preset": "deep"})
    remembered = exact.model_dump(mode="json", include={"preset", "features"})
    for chosen in ({}, {"preset": "deep"}):
        assert not load_settings(None, chosen, remembered).features.dinov2_int8


def test_a_file_overrides_what_the_workspace_remembers(config):
    features = load_settings(config("features.levels = 3"), None, PINNED).features
    assert (features.levels, features.extractors) == (3, ("dinov2",))


@pytest.mark.parametrize("key", ["features.dinov2", "features.dinov2.name"])
def test_another_network_does_not_inherit_the_pinned_revision(config, key):
    network = load_settings(config(f'{key} = "/nets/a"'), None, PINNED).features.dinov2
    assert (network.name, network.revision) == ("/nets/a", None)


@pytest.mark.parametrize("preset", ["classic", "best"])
def test_a_revision_alone_applies_to_the_presets_network(config, preset):
    file = config('features.siglip.revision = "v2"')
    network = load_settings(file, {"preset": preset}).features.siglip
    assert network.name == load_settings(None, {"preset": preset}).features.siglip.name
    assert network.revision == "v2"


@pytest.mark.parametrize(
    ("chosen", "mixtures"),
    [
        ({}, []),
        ({"training": {"model": "mixhier"}}, ["band_mixture"]),
        ({"training": {"mixhier": {"most_words_in_fusion": 50}}}, ["band_mixture"]),
        ({"training": {"model": "mixhier"}, "features": {"extractors": ["lab"]}}, []),
    ],
)
def test_deep_has_a_mixture_only_when_mixhier_is_asked_for(chosen, mixtures):
    extractors = load_settings(None, {"preset": "deep", **chosen}).features.extractors
    assert [name for name in extractors if "mixture" in name] == mixtures


def test_a_best_workspace_keeps_its_network_though_the_preset_has_another():
    first = {"name": "google/siglip-base-patch16-224", "revision": "abc"}
    remembered = {"preset": "best", "features": {"extractors": ["siglip"], "siglip": first}}
    assert "siglip2" in load_settings(None, {"preset": "best"}).features.siglip.name
    for chosen in ({}, {"preset": "best"}):
        assert load_settings(None, chosen, remembered).features.siglip.model_dump() == first


def test_only_a_siglip_whose_features_are_stored_keeps_their_resizing():
    def resizing(features, remembered=None):
        chosen = {"preset": "best", "features": features}
        return load_settings(None, chosen, remembered).features.siglip_resizing

    network = {"name": "google/siglip2-base-patch16-224", "revision": "abc"}
    stored = {"preset": "best", "features": {"extractors": ["siglip"], "siglip": network}}
    assert resizing({}, stored) == resizing({"siglip": network["name"]}, stored) == "bicubic"
    assert resizing({}) == resizing({"siglip": "another"}, stored) == "own"
    assert resizing({"siglip_resizing": "own"}, stored) == "own"


def test_sparks_settings_may_be_quoted_or_not(config):
    text = '[spark.conf]\n"spark.a" = "4g"\nspark.task.cpus = 2\nspark.ui.enabled = false'
    expected = {"spark.a": "4g", "spark.task.cpus": "2", "spark.ui.enabled": "false"}
    assert load_settings(config(text), overrides({})).spark.conf == expected


def test_a_byte_order_mark_is_accepted_and_other_encodings_are_named(config):
    assert load_settings(config("training.seed = 4", "utf-8-sig")).training.seed == 4
    with pytest.raises(InputError, match="not UTF-8"):
        load_settings(config("training.seed = 4", "utf-16"))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[training", "TOML"),
        ("[trainig]\nseed = 1", "trainig"),
        ("[training.cascade]\ncots = 1", "training.cascade.cots"),
        ("training.folds = 1", "training.folds"),
        ("training.seed = -1", "training.seed"),
        ("training.pool = 2.5", "training.pool"),
        ("training.kernel.gamma = nan", "training.kernel.gamma"),
        ('training.model = "forest"', "cascade"),
        ("features.levels = 4", "features.levels"),
        ("features.extractors = []", "features.extractors"),
        ("features.dinov2 = 2", "features.dinov2"),
        ('preset = "fast"', "classic"),
        ('preset = ["deep"]', "preset"),
        ('labels = "labels.csv"', "labels"),
        ('spark = "local[2]"', "spark"),
        ('training = "cascade"', "training"),
    ],
)
def test_a_wrong_file_gets_one_line_that_names_the_setting(config, text, named):
    with pytest.raises(InputError) as raised:
        load_settings(config(text), overrides({}))
    assert named in str(raised.value)
    assert "\n" not in str(raised.value)


def test_settings_cannot_change_once_loaded():
    with pytest.raises(ValidationError):
        load_settings().training.seed = 1
