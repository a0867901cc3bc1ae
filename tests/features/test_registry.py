import dataclasses
import io

import pytest
from PIL import Image

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.extraction import decode
from cmlmi_spark.features.extractors import colour
from cmlmi_spark.features.registry import feature_store, pinned, views
from cmlmi_spark.settings.sections import FeatureSettings
from cmlmi_spark.storage import Folder


def key(extractors, **others):
    settings = FeatureSettings(extractors=extractors, **others)
    return feature_store(Folder.at("/workspace"), settings).key


def network(revision, name="a/b"):
    return {"name": name, "revision": revision}


def test_views_go_from_coarse_to_fine_and_each_comes_once():
    settings = FeatureSettings(extractors=["texture", "colour", "gist", "colour"], levels=2)
    assert list(map(str, views(settings))) == ["colour@1", "gist@1", "texture@2", "colour@2"]


def test_the_key_follows_all_that_decides_the_values():
    keys = [
        key(["colour"], levels=2),
        key(["colour"], levels=3),
        key(["colour", "gist"], levels=2),
        key(["dinov2"], dinov2=network("one")),
        key(["dinov2"], dinov2=network("two")),
        key(["dinov2"], dinov2=network("one"), dinov2_patches=64),
        key(["dinov2"], dinov2=network("one"), dinov2_int8=True),
        key(["siglip"], siglip=network("one")),
        key(["siglip"], siglip=network("two")),
    ]
    assert len(set(keys)) == len(keys)


def test_the_key_follows_an_extractors_version(monkeypatch):
    before = key(["colour"])
    monkeypatch.setattr(colour, "EXTRACTOR", dataclasses.replace(colour.EXTRACTOR, version=99))
    assert key(["colour"]) != before


def test_the_key_ignores_what_does_not_decide_the_values():
    assert key(["colour", "gist"]) == key(["gist", "colour"])
    assert key(["colour"]) == key(["colour"], dinov2=network("one"), dinov2_patches=64)
    assert key(["dinov2"], dinov2=network("one")) == key(
        ["dinov2"], dinov2=network("one", "/moved")
    )


@pytest.mark.parametrize(
    ("extractors", "message"),
    [(["color"], "no extractor 'color'.*colour"), (["texture"], "whole image")],
)
def test_a_wrong_choice_of_extractors_is_explained(extractors, message):
    with pytest.raises(InputError, match=message):
        pinned(FeatureSettings(extractors=extractors))


def test_more_patches_for_the_network_change_no_other_extractors_pixels():
    file = io.BytesIO()
    Image.effect_noise((2400, 1600), 40).save(file, "JPEG")
    usual, finer = (
        decode(file.getvalue(), FeatureSettings(extractors=("dinov2", "lab"), dinov2_patches=it))
        for it in (300, 1200)
    )
    assert usual.image.tobytes() == finer.image.tobytes()
    assert finer.detailed.width * finer.detailed.height >= 1200 * 14 * 14
