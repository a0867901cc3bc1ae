"""DINOv2 and SigLIP as OpenVINO graphs, written from their weights.

Between blocks, tokens are rotated so that a few huge channels are spread over all. A normalised
token then looks Gaussian whatever the picture, and one fixed scale rounds it to 8 bits.
"""

import importlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cmlmi_spark.features.networks import design_of, open_weights
from cmlmi_spark.settings.sections import Network

# OpenVINO's package imports its converter if it can, and that reports to Intel at once.
if "openvino" not in sys.modules:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    importlib.import_module("openvino")
    del sys.modules["openvino.tools.ovc"]
openvino = sys.modules["openvino"]
op = openvino.opset13

Node = Any
Limits = tuple[float, Any] | None
"""What 8 bits must span, for all channels or for each. With none, a product is not rounded."""

NORMALISED_LIMITS, LEAST_GELU = (-4.0, 4.0), -0.17
# Without VNNI, a CPU adds pairs of products in 16 bits, which larger weights would overflow.
LARGEST_INT8_WEIGHT = 64
# Some blocks give a few tokens huge values, whose scale would round all the rest away.
MOST_UNEVEN = 20
# A block's norms, its query, key, value and output, and any layer scales, as the files name them.
DINOV2_PARTS = (
    *("norm1", "norm2"),
    *(f"attention.{it}" for it in ("attention.query", "attention.key", "attention.value")),
    *("attention.output.dense", "layer_scale1.lambda1", "layer_scale2.lambda1"),
)
SIGLIP_PARTS = (
    *("layer_norm1", "layer_norm2"),
    *(f"self_attn.{it}_proj" for it in ("q", "k", "v", "out")),
)


class Layer(NamedTuple):
    matrix: np.ndarray
    """(n_outputs, n_inputs)"""
    bias: np.ndarray

    def __call__(self, tokens: Node) -> Node:
        return product(tokens, self.matrix[..., None, None], self.bias)

    def scaled(self, factors: Any) -> "Layer":
        return Layer(self.matrix * np.reshape(np.float32(factors), (-1, 1)), self.bias * factors)


def product(tokens: Node, weights: Node, bias: np.ndarray) -> Node:
    """As a convolution, which in 8 bits is twice as fast as a matrix product on AVX2."""
    row = op.transpose(op.unsqueeze(tokens, 1), [0, 3, 1, 2])
    row = op.add(op.convolution(row, weights, [1, 1], [0, 0], [0, 0], [1, 1]), bias[:, None, None])
    return op.reshape(op.transpose(row, [0, 2, 3, 1]), [1, -1, len(bias)], False)


def products(tokens: Node, limits: Limits, *layers: Layer) -> list[Node]:
    if limits is None:
        return [layer(tokens) for layer in layers]
    steps = np.array((limits[1] - limits[0]) / 255, np.float32, ndmin=3)
    zeros = np.rint(-limits[0] / steps)
    span = -zeros * steps, (255 - zeros) * steps, np.float32(0), np.float32(255)
    whole, results = op.fake_quantize(tokens, *span, 256), []
    for matrix, bias in layers:
        matrix = matrix * steps[0]
        units = np.abs(matrix).max(axis=1, keepdims=True).clip(min=1e-20) / LARGEST_INT8_WEIGHT
        rounded = np.rint(matrix / units)
        weights = op.convert(op.constant(rounded.astype(np.int8)[..., None, None]), "f32")
        weights = op.multiply(weights, units[..., None, None])
        results.append(product(whole, weights, bias - (rounded * units * zeros[0]).sum(axis=1)))
    return results


class Tower:
    """Products take 8 bits if `peaks` gives the largest value in each channel of each of `taps`."""

    def __init__(self, network: Network, part: str, peaks: Mapping[str, np.ndarray]) -> None:
        self.design, self.peaks, self.taps = design_of(network, part), peaks, dict[str, Node]()
        self.file = open_weights(network)
        self.width, self.n_heads = self.design["hidden_size"], self.design["num_attention_heads"]
        self.query_scale = (self.width / self.n_heads) ** -0.5
        # An orthogonal matrix that keeps a token's mean, so that normalising commutes with it.
        steps = np.arange(self.width)
        chirp = np.exp(1j * np.pi * steps[: self.width // 2] ** 2 / self.width)
        self.rotation = np.fft.irfft([*chirp, 1]).astype(np.float32)[steps[:, None] - steps]

    def weights(self, name: str) -> np.ndarray:
        return self.file.get_tensor(name).astype(np.float32, copy=False)

    def layer(self, name: str) -> Layer:
        """A convolution's channels come last, as a patch's do."""
        weights, bias = (self.weights(f"{name}.{it}") for it in ("weight", "bias"))
        weights = np.moveaxis(weights, 1, -1) if weights.ndim == 4 else weights
        return Layer(weights.reshape(len(bias), -1), bias)

    def reading(self, layer: Layer, norm: str) -> Layer:
        """For rotated tokens that are only normalised: it takes over the norm's weights."""
        gain, shift = self.layer(norm)
        return Layer(layer.matrix * gain.T @ self.rotation.T, layer.bias + layer.matrix @ shift)

    def writing(self, layer: Layer) -> Layer:
        return Layer(self.rotation @ layer.matrix, self.rotation @ layer.bias)

    def normalised(self, tokens: Node) -> Node:
        return op.mvn(tokens, [-1], True, self.design["layer_norm_eps"], "inside_sqrt")

    def gelu(self, tokens: Node) -> Node:
        return op.gelu(tokens, "erf" if self.design["hidden_act"] == "gelu" else "tanh")

    def attention(self, *queries_keys_values: Node, mask: Node = None) -> Node:
        shape, order = [1, -1, self.n_heads, self.width // self.n_heads], [0, 2, 1, 3]
        queries, keys, values = (
            op.transpose(op.reshape(it, shape, False), order) for it in queries_keys_values
        )
        scores = op.matmul(queries, keys, False, True)
        shares = op.softmax(scores if mask is None else op.add(scores, mask), 3)
        mixed = op.transpose(op.matmul(shares, values, False, False), order)
        return op.reshape(mixed, [1, -1, self.width], False)

    def blocks(self, tokens: Node, prefix: str, parts: tuple, mask: Node = None) -> list[Node]:
        """The normalised tokens, and the last block's queries and keys."""
        for depth in range(self.design["num_hidden_layers"]):
            names = (f"{prefix}.{depth}.{it}" for it in ("mlp.fc1", "mlp.fc2", *parts))
            fc1, fc2, norm1, norm2, *attending = names
            query, key, value = (self.reading(self.layer(it), norm1) for it in attending[:3])
            output, narrow = self.layer(attending[3]), self.layer(fc2)
            if layer_scales := attending[4:]:
                first, second = map(self.weights, layer_scales)
                output, narrow = output.scaled(first), narrow.scaled(second)
            # Rounding in the first block triples the error for an object on a plain background.
            limits = NORMALISED_LIMITS if depth and self.peaks else None
            value_sizes, wide_sizes = (self._sizes(it) if limits else None for it in (norm1, fc2))
            if value_sizes is not None:  # Attention then gives every channel one range.
                value = value.scaled(1 / value_sizes)
                output = Layer(output.matrix * value_sizes, output.bias)

            layers = query.scaled(self.query_scale), key, value
            queries, keys, values = products(self.normalised(tokens), limits, *layers)
            mixed = self.taps[norm1] = self.attention(queries, keys, values, mask=mask)
            mixed_limits = None if value_sizes is None else (-1, 1)
            tokens = op.add(*products(mixed, mixed_limits, self.writing(output)), tokens)

            [wide] = products(self.normalised(tokens), limits, self.reading(self.layer(fc1), norm2))
            wide = self.taps[fc2] = self.gelu(wide)
            wide_limits = None if wide_sizes is None else (LEAST_GELU, wide_sizes)
            tokens = op.add(*products(wide, wide_limits, self.writing(narrow)), tokens)
        return [self.normalised(tokens), queries, keys]

    def _sizes(self, tap: str) -> np.ndarray | None:
        """Between a channel's own peak and the greatest, which leaves room for other pictures."""
        peaks = self.peaks[tap].clip(min=np.median(self.peaks[tap]) / 2 + 1e-6)
        is_even = peaks.max() < MOST_UNEVEN * np.median(peaks)
        return np.sqrt(peaks * peaks.max()) if is_even else None


def dinov2(tower: Tower, patches: Node, places: Node, mask: Node) -> list[Node]:
    """`places` is rotated, and holds all that does not follow the pixels."""
    embedding = tower.writing(tower.layer("embeddings.patch_embeddings.projection"))
    tokens = op.add(op.matmul(patches, embedding.matrix, False, True), places)
    tokens, queries, keys = tower.blocks(tokens, "encoder.layer", DINOV2_PARTS, mask)
    same = Layer(np.eye(tower.width, dtype=np.float32), np.zeros(tower.width, np.float32))
    return [tower.reading(same, "layernorm")(tokens), queries, keys]


def dinov2_places(tower: Tower) -> dict[str, np.ndarray]:
    """The tokens that lead the patches, and the square grid of what is added to those."""
    first, *places = tower.weights("embeddings.position_embeddings")[0]
    leading = tower.weights("embeddings.cls_token")[0] + first
    if tower.design["model_type"] == "dinov2_with_registers":
        leading = np.vstack([leading, tower.weights("embeddings.register_tokens")[0]])
    grid = np.array(places) + tower.weights("embeddings.patch_embeddings.projection.bias")
    grid = (grid @ tower.rotation.T).reshape(round(len(grid) ** 0.5), -1, tower.width)
    return {"leading": leading @ tower.rotation.T, "grid": grid}


def siglip_vision(tower: Tower, patches: Node) -> list[Node]:
    name, head = "vision_model", "vision_model.head"
    places = tower.weights(f"{name}.embeddings.position_embedding.weight") @ tower.rotation.T
    tokens = tower.writing(tower.layer(f"{name}.embeddings.patch_embedding"))(patches)
    tokens = tower.blocks(op.add(tokens, places), f"{name}.encoder.layers", SIGLIP_PARTS)[0]
    stacked = (tower.weights(f"{head}.attention.in_proj_{it}") for it in ("weight", "bias"))
    query, *others = map(Layer, *(np.split(it, 3) for it in stacked))
    probe = query.scaled(tower.query_scale)(op.constant(tower.weights(f"{head}.probe")))
    keys, values = (tower.reading(it, f"{name}.post_layernorm")(tokens) for it in others)
    pooled, output = tower.attention(probe, keys, values), tower.layer(f"{head}.attention.out_proj")
    widen = tower.reading(tower.layer(f"{head}.mlp.fc1"), f"{head}.layernorm")
    wide = tower.gelu(widen(tower.normalised(tower.writing(output)(pooled))))
    return [op.add(output(pooled), tower.layer(f"{head}.mlp.fc2")(wide))]


def siglip_text(tower: Tower, embedded: Node) -> list[Node]:
    places = tower.weights("text_model.embeddings.position_embedding.weight")
    tokens = op.matmul(op.add(embedded, places), tower.rotation, False, True)
    tokens = tower.blocks(tokens, "text_model.encoder.layers", SIGLIP_PARTS)[0]
    head = tower.reading(tower.layer("text_model.head"), "text_model.final_layer_norm")
    return [head(op.gather(tokens, [len(places) - 1], 1))]
