"""DINOv2 as an 8-bit ONNX graph, for one size of picture.

It is built from the weights, not traced and quantised by ONNX Runtime's tool. That tool takes one scale for a whole
batch, so a frame's embedding would depend on its neighbours, and a few huge activations would blur all the others.
Here each token has its own scale.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
_MOST_WEIGHT = 63  # Seven bits, or sums overflow on processors that have AVX2 but no VNNI.


@dataclass(frozen=True)
class VitSizes:
    """Of a vision transformer. `pixels` and `patch` are the sides of a picture and of a patch."""

    pixels: int
    patch: int
    width: int
    heads: int
    epsilon: float = 1e-6


def open_session(graph: bytes, threads: int) -> Callable[[Array], list[Array]]:
    """A function from a batch of pixels to the graph's outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})


def build_graph(weights: Mapping[str, Array], sizes: VitSizes, layers: list[int]) -> bytes:
    """From normalised `pixels` (batch, 3, size, size) to the normalised tokens after each of `layers`, from 1."""
    graph, pixels = _Graph(weights, sizes), sizes.pixels
    tokens, outputs = graph.embed(pixels), {}
    for layer in range(max(layers)):
        tokens = graph.block(tokens, f"encoder.layer.{layer}.")
        if layer + 1 in layers:
            outputs[layer + 1] = graph.norm(tokens, "layernorm")
    shape = ["batch", "tokens", sizes.width]
    built = helper.make_graph(
        graph.nodes,
        "dinov2",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, pixels, pixels])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in outputs.values()],
        graph.constants,
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(built, opset_imports=opsets, ir_version=9).SerializeToString())


class _Graph:
    def __init__(self, weights: Mapping[str, Array], sizes: VitSizes) -> None:
        self._weights, self._sizes = weights, sizes
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def embed(self, pixels: int) -> str:
        weights, patch, width = self._weights, self._sizes.patch, self._sizes.width
        name, side = "embeddings.patch_embeddings.projection.", pixels // patch
        patches = self._op("Conv", "pixels", weights[name + "weight"], weights[name + "bias"], strides=[patch, patch])
        patches = self._op("Transpose", self._op("Reshape", patches, np.array([0, width, -1])), perm=[0, 2, 1])
        if "embeddings.cls_token" not in weights:  # SigLIP has none, and is run at its own size.
            return self._op("Add", patches, weights["embeddings.position_embedding.weight"])
        known = torch.from_numpy(weights["embeddings.position_embeddings"][0].copy())
        grid = known[1:].T.reshape(1, width, round((len(known) - 1) ** 0.5), -1)
        positions = torch.nn.functional.interpolate(grid, (side, side), mode="bicubic").reshape(width, -1).T.numpy()
        first = weights["embeddings.cls_token"][0] + known[:1].numpy()
        return self._op("Add", self._op("Pad", patches, np.array([0, 1, 0, 0, 0, 0])), np.vstack([first, positions]))

    def block(self, tokens: str, name: str) -> str:
        weights, heads, width = self._weights, self._sizes.heads, self._sizes.width
        parts = [f"{name}attention.attention.{part}" for part in ("query", "key", "value")]
        mixed = self._linear(self.norm(tokens, name + "norm1"), parts)
        mixed = self._op("Reshape", mixed, np.array([0, 0, 3, heads, width // heads]))
        mixed = self._op("Transpose", mixed, perm=[2, 0, 3, 1, 4])
        query, key, value = (self._op("Gather", mixed, np.array(part)) for part in range(3))
        scale = (width // heads) ** -0.5
        scores = self._op("FusedMatMul", query, key, domain="com.microsoft", transB=1, alpha=scale)
        attended = self._op("Transpose", self._op("MatMul", self._op("Softmax", scores), value), perm=[0, 2, 1, 3])
        attended = self._op("Reshape", attended, np.array([0, 0, width]))
        gain = weights[name + "layer_scale1.lambda1"]
        tokens = self._op("Add", tokens, self._linear(attended, [name + "attention.output.dense"], gain))
        hidden = self._linear(self.norm(tokens, name + "norm2"), [name + "mlp.fc1"])
        hidden = self._op("Gelu", hidden, domain="com.microsoft")
        return self._op("Add", tokens, self._linear(hidden, [name + "mlp.fc2"], weights[name + "layer_scale2.lambda1"]))

    def norm(self, tokens: str, name: str) -> str:
        scale, shift = self._weights[name + ".weight"], self._weights[name + ".bias"]
        return self._op("LayerNormalization", tokens, scale, shift, epsilon=self._sizes.epsilon)

    def _linear(self, tokens: str, names: list[str], gain: Array | float = 1.0) -> str:
        matrix = np.vstack([self._weights[name + ".weight"] for name in names]).T * gain
        bias = np.concatenate([self._weights[name + ".bias"] for name in names]) * gain
        step = np.abs(matrix).max(0).clip(1e-12) / _MOST_WEIGHT
        largest = self._op("ReduceMax", self._op("Abs", tokens), np.array([-1]))
        largest = self._op("Max", largest, np.array(1e-12, np.float32))
        unit, middle = np.array(1 / 127, np.float32), np.array(128, np.uint8)
        rounded = self._op("QuantizeLinear", self._op("Div", tokens, largest), unit, middle)
        stored = np.rint(matrix / step).astype(np.int8)
        product = self._op("MatMulIntegerToFloat", rounded, stored, unit, step, middle, domain="com.microsoft")
        return self._op("Add", self._op("Mul", product, largest), bias)

    def _op(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"n{len(self.nodes)}"], **attributes))
        return f"n{len(self.nodes) - 1}"

    def _constant(self, values: Array) -> str:
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return f"c{len(self.constants) - 1}"
