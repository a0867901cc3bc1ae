"""The real networks, against transformers used in the plain way."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download, utils
from numpy.testing import assert_allclose
from PIL import Image

from cmlmi_spark.errors import CmlmiError, InputError
from cmlmi_spark.features import compiled, devices, networks
from cmlmi_spark.features.extraction import extract_features
from cmlmi_spark.features.extractors.siglip import PROMPTS, embed_words
from cmlmi_spark.features.registry import extractor_stores, pinned
from cmlmi_spark.settings.sections import FeatureSettings, Network
from cmlmi_spark.workspace.feature_store import View
from tests.stand_ins import stand_in

pytestmark = pytest.mark.deep


@pytest.fixture(scope="module", autouse=True)
def release_the_networks():
    yield
    devices.load_network.cache_clear()
    compiled._loaded.cache_clear()


@pytest.fixture(scope="module")
def dinov2():
    # 12 by 8 patches for the wide photograph.
    return pinned(FeatureSettings(extractors=["dinov2"], levels=3, dinov2_patches=96))


@pytest.fixture(scope="module")
def siglip():
    return pinned(FeatureSettings(extractors=["siglip"]))


def as_a_folder(network, folder):
    """The hub's cached files, as a closed cluster would hold them."""
    for name in ("config.json", "model.safetensors"):
        cached = hf_hub_download(network.name, name, revision=network.revision)
        (folder / name).symlink_to(Path(cached).resolve())
    return Network(name=str(folder))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def tiny(folder, kind="Dinov2", **design):
    """Settings for a network of three narrow blocks, and that network."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 98}
    config = getattr(transformers, f"{kind}Config")(**sizes | design, attn_implementation="eager")
    network = getattr(transformers, f"{kind}Model")(config).eval().requires_grad_(False)
    for weights in network.parameters():  # Norms and biases start as ones and zeros.
        weights += 0.1 * torch.randn_like(weights)
    network.save_pretrained(folder)
    named = Network(name=str(folder))
    return FeatureSettings(extractors=["dinov2"], dinov2=named, dinov2_patches=54), network


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """For compiled networks alone: the hub's client chose its folder when it was imported."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/cmlmi"


def test_a_hub_name_is_pinned_to_a_commit(dinov2):
    assert len(dinov2.dinov2.revision) == 40
    assert pinned(dinov2) == dinov2


def test_dinov2s_levels_are_means_of_transformers_own_tokens(dinov2, photographs):
    import torch
    from transformers import AutoModel

    features = extract_features(photographs[:1], dinov2)

    pixels = np.asarray(photographs[0].resize((12 * 14, 8 * 14))) / 255
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    plain = AutoModel.from_pretrained(dinov2.dinov2.name, revision=dinov2.dinov2.revision)
    with torch.no_grad():
        inputs = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
        tokens = plain(inputs).last_hidden_state[0].numpy()
    patches = tokens[1:].reshape(8, 12, 384)
    whole, halves, quarters = (features[View("dinov2", level)][0] for level in (1, 2, 3))
    assert (len(whole), len(halves), len(quarters)) == (1, 5, 21)
    assert_allclose(whole[0, :384], tokens[0], atol=5e-3)
    assert_allclose(whole[0, 384:768], patches.mean(axis=(0, 1)), atol=5e-3)
    assert_allclose(halves[1, :384], patches[:4, 6:].mean(axis=(0, 1)), atol=5e-3)
    assert_allclose(quarters[12, :384], patches[6:, :3].mean(axis=(0, 1)), atol=5e-3)


@pytest.mark.parametrize(
    ("kind", "design", "in_torch"),
    [
        ("Dinov2", {}, False),
        ("Dinov2WithRegisters", {"patch_size": 14}, False),
        ("Dinov2", {"use_swiglu_ffn": True}, True),
    ],
)
def test_a_dinov2_of_any_design_gives_transformers_tokens_and_attention(
    kind, design, in_torch, photographs, tmp_path, own_cache
):
    import torch

    settings, network = tiny(tmp_path, kind, **design)
    found = extract_features(photographs[:1], settings)[View("dinov2", 1)].reshape(5, -1)

    # The 7 by 7 places are widened to 9, and narrowed to 6.
    pixels = np.asarray(photographs[0].resize((9 * 14, 6 * 14))) / 255
    pixels = torch.tensor((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    plain = network(pixels.permute(2, 0, 1)[None], output_attentions=True)
    tokens, attention = plain.last_hidden_state[0], plain.attentions[-1][0, :, 0, -54:].mean(0)
    assert_allclose(found[0], tokens[0], atol=2e-3)
    assert_allclose(found[2], attention @ tokens[-54:] / attention.sum(), atol=2e-3)
    assert_allclose(found[3], tokens[-54:].amax(0), atol=4e-3)
    assert devices.needs_torch(settings.dinov2) == in_torch


def test_a_damaged_or_unwritable_cache_changes_no_feature(
    photographs, tmp_path, own_cache, monkeypatch
):
    def features():
        compiled._loaded.cache_clear()
        return extract_features(photographs[:1], settings)[View("dinov2", 1)]

    settings = tiny(tmp_path)[0].model_copy(update={"dinov2_int8": True})
    first, whole = features(), {it: it.read_bytes() for it in own_cache.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(compiled, "Tower", None)
        assert_allclose(features(), first, atol=0)
    largest = max(whole, key=lambda it: len(whole[it]))
    for path, data in whole.items():
        flipped = data[:9000] + bytes([data[9000] ^ 1]) + data[9001:] if path == largest else None
        path.write_bytes(flipped or data[:100])
    assert_allclose(features(), first, atol=0)
    assert len(np.load(largest)["model"]) > 9000

    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert_allclose(features(), first, atol=0)
    assert (tmp_path / f"cmlmi-networks-{os.getuid()}" / largest.name).exists()


ALONE = """
import sys, numpy as np
from PIL import Image
reached = []
def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect", "os.fork", "subprocess.Popen"):
        reached.append(event)
        raise OSError(event)
sys.addaudithook(refuse)
from cmlmi_spark.features.extraction import extract_features
from cmlmi_spark.settings.sections import FeatureSettings
settings = FeatureSettings.model_validate_json(sys.argv[1])
np.save("found.npy", next(iter(extract_features([Image.open("in.png")], settings).values())))
unwanted = {"torch", "transformers", "openvino_telemetry", "openvino.tools.ovc"}
assert not reached + [*unwanted & set(sys.modules)], reached
"""


def test_avx2_gives_the_same_features_and_nothing_reports_home_or_needs_torch(
    dinov2, photographs, tmp_path
):
    settings = dinov2.model_copy(update={"dinov2_int8": True})
    photographs[0].save(tmp_path / "in.png")
    (home := tmp_path / "home").mkdir()
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    hub = networks.network_file(dinov2.dinov2, "model.safetensors").parents[3]
    variables = {
        **{"HOME": home, "XDG_CACHE_HOME": kept, "HF_HUB_CACHE": hub},
        **{"PYTHONPATH": Path(networks.__file__).parents[2], "ONEDNN_MAX_CPU_ISA": "AVX2"},
    }
    command = [sys.executable, "-c", ALONE, settings.model_dump_json()]
    subprocess.run(command, env=variables, cwd=tmp_path, check=True)

    exact = extract_features(photographs[:1], dinov2)[View("dinov2", 1)]
    assert np.linalg.norm(np.load(tmp_path / "found.npy") - exact) < 0.12 * np.linalg.norm(exact)
    assert not list(home.iterdir())


def test_the_hubs_client_says_nothing_of_its_user(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    networks.hub_options(Network(name="our/network"))
    assert "torch" not in utils.build_hf_headers(token=False)["user-agent"]


def test_with_no_connection_one_try_names_the_preset_that_needs_none(monkeypatch):
    def refuse(*arguments, **_):
        tries.append(arguments)
        raise OSError("No route")

    tries = []
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"No route.*--preset classic"):
        networks.pinned_network(Network(name="our/network"))
    assert len(tries) == 1


@pytest.mark.parametrize("name", ["dinov2", "siglip"])
def test_half_precision_stays_close_to_float32(name, dinov2, photographs, tmp_path, monkeypatch):
    from transformers import SiglipVisionConfig, SiglipVisionModel

    settings = dinov2.model_copy(update={"dinov2_patches": 24})
    if name == "siglip":  # A small one, as most CPUs are very slow in half precision.
        sizes = {"hidden_size": 48, "intermediate_size": 96, "image_size": 64}
        SiglipVisionModel(SiglipVisionConfig(**sizes)).save_pretrained(tmp_path)
        settings = FeatureSettings(extractors=[name], siglip=Network(name=str(tmp_path)))
    monkeypatch.setattr(f"cmlmi_spark.features.extractors.{name}.needs_torch", lambda *_: True)
    exact = extract_features(photographs[:1], settings)
    monkeypatch.setattr(devices, "HALF_PRECISION_ON", ("cpu",))
    for view, values in extract_features(photographs[:1], settings).items():
        assert values.dtype == np.float32
        assert 1e-5 < np.linalg.norm(values - exact[view]) / np.linalg.norm(exact[view]) < 0.01


@pytest.mark.parametrize(
    ("n_gpus", "address", "device"),
    [
        (0, None, "cpu"),
        (4, "2", "cuda:2"),
        (1, "3", "cuda:0"),
        (0, "0", None),
        (2, "2", None),
        (2, "GPU-8f3a", None),
    ],
)
def test_the_device_is_the_assigned_one(n_gpus, address, device, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: n_gpus > 0)
    monkeypatch.setattr("torch.cuda.device_count", lambda: n_gpus)
    with devices.assigned_gpu(address):
        if device:
            assert str(devices.current_device()) == device
        else:
            with pytest.raises(CmlmiError, match=f"GPU '{address}', but torch .* sees {n_gpus}"):
                devices.current_device()
    assert devices.current_device().type == ("cuda" if n_gpus else "cpu")


def test_processes_with_no_assigned_gpu_spread_over_all(tmp_path, monkeypatch):
    def device_of(process):
        monkeypatch.setattr(devices, "os", stand_in(os, getpid=lambda: process))
        return devices.current_device().index

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert [device_of(it) for it in (-10, -20, -30, -40, -20)] == [0, 1, 2, 0, 1]
    devices._seat(-30)[1].close()  # As when that process ends.
    assert device_of(-50) == 2


def test_a_loaded_network_follows_its_process_to_another_device(dinov2, tmp_path, monkeypatch):
    import torch

    folder = as_a_folder(dinov2.dinov2, tmp_path)
    loaded = devices.load_network(folder, "AutoModel")
    monkeypatch.setattr(devices, "current_device", lambda: torch.device("meta"))
    monkeypatch.setattr("torch.autocast", lambda *_, **__: torch.no_grad())
    with devices.in_torch(folder, "AutoModel") as moved:
        assert (moved, moved.device.type) == (loaded, "meta")


def test_without_the_extra_a_gpu_and_other_networks_say_how_to_install_it(
    dinov2, tmp_path, monkeypatch
):
    giant = tiny(tmp_path, use_swiglu_ffn=True)[0].dinov2
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert not devices.needs_torch(dinov2.dinov2)
    with pytest.raises(InputError, match=r"pip install .*\[deep\]"):
        devices.needs_torch(giant)
    with devices.assigned_gpu("0"), pytest.raises(InputError, match="A GPU needs torch"):
        devices.needs_torch(dinov2.dinov2)


def test_int8_stays_close_to_float32(dinov2, photographs):
    exact, rounded = (
        extract_features(photographs, dinov2.model_copy(update={"dinov2_int8": int8}))
        for int8 in (False, True)
    )
    for view in exact:
        cosines = (unit(exact[view]) * unit(rounded[view])).sum(axis=2)
        assert 0.95 < cosines.min() < 0.99999


def test_siglip_in_8_bits_is_not_swamped_by_its_huge_tokens(siglip, photographs):
    exact, rounded = (
        extract_features(photographs, siglip.model_copy(update={"siglip_int8": int8}))
        for int8 in (False, True)
    )
    assert (
        np.linalg.norm(rounded[View("siglip", 1)] - exact[View("siglip", 1)], axis=2).max() < 0.12
    )


@pytest.mark.parametrize(
    ("setting", "kind", "width", "outcome"),
    [
        ("dinov2", "dinov2", 384, True),
        ("dinov2", "dinov2", 768, "by-token"),
        ("dinov2", "dinov2_with_registers", 384, "by-token"),
        ("dinov2", "siglip", 768, "features.siglip a SigLIP"),
        ("siglip", "dinov2", 768, "features.dinov2 takes"),
        ("siglip", "siglip2", 768, "NaFlex"),
    ],
)
def test_pinning_fits_the_settings_to_the_network_or_refuses_it(
    tmp_path, setting, kind, width, outcome
):
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind, "hidden_size": width}))
    named = {setting: Network(name=str(tmp_path))}
    settings = FeatureSettings(extractors=[setting], dinov2_int8=True, **named)
    if outcome in (True, "by-token"):
        assert pinned(pinned(settings)).dinov2_int8 == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            pinned(settings)


@pytest.mark.parametrize(("n_tokens", "resizing"), [(256_000, "bilinear"), (32_000, "bicubic")])
def test_a_siglip_sees_pictures_resized_as_it_learned_them(
    tmp_path, photographs, n_tokens, resizing, own_cache
):
    import torch
    from transformers import SiglipConfig, SiglipModel

    sizes = {"hidden_size": 12, "intermediate_size": 12, "num_hidden_layers": 1}
    text, vision = sizes | {"vocab_size": n_tokens}, sizes | {"image_size": 32}
    network = SiglipModel(SiglipConfig(text_config=text, vision_config=vision)).eval()
    network.save_pretrained(tmp_path)
    stored = pinned(FeatureSettings(extractors=["siglip"], siglip=Network(name=str(tmp_path))))
    own = pinned(stored.model_copy(update={"siglip_resizing": "own"}))

    [features] = extract_features(photographs[:1], own).values()

    pixels = np.float32(photographs[0].resize((32, 32), Image.Resampling[resizing.upper()]))
    with torch.no_grad():
        plain = network.vision_model(torch.tensor(pixels / 127.5 - 1).permute(2, 0, 1)[None])
    assert_allclose(features[0, 0], unit(plain.pooler_output[0].numpy()), atol=1e-4)
    [before], [now] = map(extractor_stores, (stored, own))
    assert before.identity == {"siglip@1": 1, "siglip": stored.siglip.revision}
    assert (now.identity == before.identity) == (resizing == "bicubic")


def test_int8_stays_close_for_an_object_on_a_plain_background(dinov2, photographs):
    shots = [Image.new("RGB", (300, 300), "white") for _ in photographs]
    for shot, photograph in zip(shots, photographs, strict=True):
        shot.paste(photograph, (60, 60))
    exact, rounded = (
        extract_features(
            shots, dinov2.model_copy(update={"dinov2_int8": int8, "dinov2_patches": 300})
        )[View("dinov2", 1)][:, 0, :384]
        for int8 in (False, True)
    )
    assert np.linalg.norm(rounded - exact) < 0.16 * np.linalg.norm(exact)


@pytest.mark.parametrize("int8", [False, True])
def test_dinov2_gives_an_image_the_same_features_in_a_batch_of_mixed_shapes(
    dinov2, photographs, int8
):
    dinov2 = dinov2.model_copy(update={"dinov2_int8": int8})
    wide, tall = photographs
    images = [wide.rotate(180), tall, wide]
    together = extract_features(images, dinov2)
    for row in (1, 2):
        for view, values in extract_features([images[row]], dinov2).items():
            assert_allclose(together[view][row], values[0], atol=1e-3)


def test_dinov2_from_a_folder_gives_the_hubs_features(dinov2, photographs, tmp_path):
    expected = extract_features(photographs[:1], dinov2)
    local = pinned(dinov2.model_copy(update={"dinov2": as_a_folder(dinov2.dinov2, tmp_path)}))
    for view, values in extract_features(photographs[:1], local).items():
        assert_allclose(values, expected[view], atol=1e-5)


def test_siglip_equals_transformers_and_matches_images_to_their_words(siglip, photographs):
    import torch
    from transformers import AutoModel, AutoTokenizer

    images = extract_features(photographs, siglip)[View("siglip", 1)][:, 0]
    words = embed_words(["cat", "astronaut"], siglip)
    assert (images @ words.T).argmax(axis=1).tolist() == [0, 1]

    name, revision = siglip.siglip.name, siglip.siglip.revision
    texts = [prompt.format("astronaut") for prompt in PROMPTS]
    tokens = AutoTokenizer.from_pretrained(name, revision=revision)(
        texts, padding="max_length", return_tensors="pt"
    )
    pixels = (np.asarray(photographs[1].resize((224, 224))) / 255 - 0.5) / 0.5
    with torch.no_grad():
        inputs = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
        plain = AutoModel.from_pretrained(name, revision=revision)(tokens["input_ids"], inputs)
    assert_allclose(images[1], plain.image_embeds[0], atol=1e-4)
    assert_allclose(words[1], unit(plain.text_embeds.numpy().mean(axis=0)), atol=1e-4)


def test_a_folders_revision_follows_its_weights_and_not_its_place(tmp_path):
    found = []
    for name, weights in (("a", b"one"), ("b", b"one"), ("c", b"two")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(weights)
        found.append(networks.pinned_network(Network(name=str(tmp_path / name))))
    assert found[0].revision == found[1].revision != found[2].revision
    with pytest.raises(InputError, match="have changed"):
        networks.checked_revision(Network(name=found[2].name, revision=found[0].revision))


def test_a_folder_that_is_empty_or_missing_is_explained(tmp_path):
    with pytest.raises(InputError, match="holds no weights"):
        networks.pinned_network(Network(name=str(tmp_path)))
    with pytest.raises(InputError, match="Cannot load the network"):
        networks.pinned_network(Network(name=str(tmp_path / "missing")))
