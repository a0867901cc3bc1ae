"""SigLIP's embedding of the whole image, and of words, in one space."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from cmlmi_spark.features.devices import in_torch, needs_torch
from cmlmi_spark.features.extractor import Extractor, Picture, as_patches
from cmlmi_spark.features.networks import design_of, network_file, open_weights, unavailable
from cmlmi_spark.settings.sections import FeatureSettings, Network

VISION, TEXT = "vision_config", "text_config"
PROMPTS = ("a photo of {}.", "{}")


def extract(
    pictures: Sequence[Picture], _: Sequence[int], settings: FeatureSettings
) -> list[np.ndarray]:
    from cmlmi_spark.features.compiled import Graph

    network, resizing = settings.siglip, settings.siglip_resizing
    if needs_torch(network, VISION):
        pixels = np.array([_pixels(network, it.image, resizing) for it in pictures])
        return [_unit(_in_torch(network, "SiglipVisionModel", np.moveaxis(pixels, 3, 1)))[:, None]]
    graph = Graph(network, VISION, _inputs if settings.siglip_int8 else None)
    return [_unit(np.array([graph(*_inputs(network, it.image, resizing))[0] for it in pictures]))]


def _pixels(network: Network, image: Image.Image, resizing: str) -> np.ndarray:
    size = (design_of(network, VISION)["image_size"],) * 2
    resized = image.resize(size, Image.Resampling[resizing.upper()])
    return np.asarray(resized, np.float32) / 127.5 - 1


def _inputs(network: Network, image: Image.Image, resizing: str = "bicubic") -> list[np.ndarray]:
    side = design_of(network, VISION)["patch_size"]
    return [as_patches(_pixels(network, image, resizing), side)[None]]


def _in_torch(network: Network, kind: str, inputs: np.ndarray) -> np.ndarray:
    import torch

    with in_torch(network, kind) as loaded:
        batches = torch.from_numpy(inputs).to(loaded.device).split(32)
        return torch.cat([loaded(it).pooler_output for it in batches]).float().cpu().numpy()


def embed_words(words: Sequence[str], settings: FeatureSettings) -> np.ndarray:
    """(n_words, n_dimensions) unit vectors."""
    from cmlmi_spark.features.compiled import Graph

    network = settings.siglip
    # SigLIP 2 learned from lower case, but its tokenizer keeps capitals.
    texts = [prompt.format(word.replace("_", " ").lower()) for word in words for prompt in PROMPTS]
    tokens = np.array([_tokenizer(network).encode(it).ids for it in texts])
    if needs_torch(network, TEXT):
        embeddings = _in_torch(network, "SiglipTextModel", tokens)
    else:
        graph = Graph(network, TEXT)
        table = open_weights(network).get_slice("text_model.embeddings.token_embedding.weight")
        rows = (np.array([[table[it] for it in text]], np.float32) for text in tokens.tolist())
        embeddings = np.array([graph(it)[0] for it in rows])
    return _unit(_unit(embeddings).reshape(len(words), len(PROMPTS), -1).mean(axis=1))


@cache
def _tokenizer(network: Network) -> Any:
    from tokenizers import Tokenizer

    files = [network_file(network, f"{it}.json") for it in ("tokenizer", "tokenizer_config")]
    try:
        tokenizer = Tokenizer.from_file(str(files[0]))
        options = json.loads(files[1].read_bytes())
    except Exception as error:  # The library raises nothing narrower.
        raise unavailable(network, error) from error
    # The network was trained on text padded on the right, and reads the last position.
    length = design_of(network, TEXT)["max_position_embeddings"]
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(options["pad_token"]), length=length)
    tokenizer.enable_truncation(length)
    return tokenizer


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


EXTRACTOR = Extractor(extract, levels=(1,), standardise=True, network="siglip")
