"""SigLIP, which embeds pictures and sentences in one space.

Pictures go through the 8-bit graph that DINOv2 uses. Sentences are embedded with NumPy, because importing PyTorch
would take longer than a whole search.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.learn.pretrained import WEIGHTS, find_pretrained
from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.store.objects import sha256_of

try:
    from safetensors import SafetensorError, safe_open
    from tokenizers import Tokenizer
except ModuleNotFoundError as error:
    raise MissingExtraError("Searching pictures", "learn") from error

Array = NDArray[Any]

DEFAULT_MODEL = "google/siglip-base-patch16-224"
_VERSION = 1  # Of what becomes of a picture. The search index depends on it.
_TOKENS, _PADDING, _HEAD_WIDTH, _EPSILON = 64, 1, 64, 1e-6
_AS_DINOV2 = {
    "vision_model.": "",
    "encoder.layers": "encoder.layer",
    "post_layernorm": "layernorm",
    "layer_norm": "norm",
    "self_attn.q_proj": "attention.attention.query",
    "self_attn.k_proj": "attention.attention.key",
    "self_attn.v_proj": "attention.attention.value",
    "self_attn.out_proj": "attention.output.dense",
    "patch_embedding": "patch_embeddings.projection",
}


class Siglip:
    """Embeddings have unit length, so their product is how well a picture and a sentence fit."""

    def __init__(self, source: str = DEFAULT_MODEL) -> None:
        self.source, self.pretrained = source, find_pretrained(source)
        weights = (self.pretrained.folder / WEIGHTS).resolve()  # Hashing them would take longer than a search.
        self.key = sha256_of(repr((_VERSION, weights.name, weights.stat().st_mtime_ns)).encode())[:16]
        try:
            self._file: Any = safe_open(self.pretrained.folder / WEIGHTS, "numpy")
            self._names: list[str] = self._file.keys()  # type: ignore[no-untyped-call]
        except SafetensorError as error:
            raise RegraspError(f"{source}: cannot be loaded ({error}). Download it again.") from error
        if self.pretrained.config.get("model_type") != "siglip":
            raise RegraspError(f"{source}: is no SigLIP model. Name one, as {DEFAULT_MODEL} is.")

    def embed(self, frames: Sequence[Array]) -> Array:
        """RGB pictures of any size, which are squeezed to a square."""
        pixels, forward = self._vision
        small = [np.asarray(Image.fromarray(rgb).resize((pixels, pixels), Image.Resampling.BICUBIC)) for rgb in frames]
        pooled = [self._pool(forward((one / np.float32(127.5) - 1).transpose(2, 0, 1)[None])[0]) for one in small]
        return _unit(np.concatenate(pooled)).astype(np.float16)

    def embed_text(self, text: str) -> Array:
        tokenizer = Tokenizer.from_file(str(self.pretrained.folder / "tokenizer.json"))
        tokenizer.enable_truncation(_TOKENS)
        ids = [*tokenizer.encode(text.encode(errors="replace").decode().lower()).ids, *[_PADDING] * _TOKENS][:_TOKENS]
        table = self._file.get_slice("text_model.embeddings.token_embedding.weight")
        tokens = np.concatenate([table[one : one + 1] for one in ids])
        tokens = tokens + self._weight("text_model.embeddings.position_embedding.weight")
        for layer in range(self._layers("text_model")):
            name = f"text_model.encoder.layers.{layer}."
            normed = self._norm(tokens, name + "layer_norm1")
            attended = _attend(*(self._linear(normed, f"{name}self_attn.{part}_proj") for part in "qkv"))
            tokens = tokens + self._linear(attended, name + "self_attn.out_proj")
            tokens = tokens + self._mlp(self._norm(tokens, name + "layer_norm2"), name)
        return _unit(self._linear(self._norm(tokens[-1], "text_model.final_layer_norm"), "text_model.head"))

    @cached_property
    def _vision(self) -> tuple[int, Callable[[Array], Array]]:
        from regrasp.engine.attempts import threads_to_spare
        from regrasp.learn.dinov2_onnx import VitSizes, build_graph, open_session

        weights, layers = {}, self._layers("vision_model")
        for name in (name for name in self._names if name.startswith("vision_model.")):
            renamed = name
            for own, theirs in _AS_DINOV2.items():
                renamed = renamed.replace(own, theirs)
            weights[renamed] = self._weight(name)
        weights |= {f"encoder.layer.{n}.layer_scale{k}.lambda1": np.ones(1) for n in range(layers) for k in (1, 2)}
        width, _, patch, _ = weights["embeddings.patch_embeddings.projection.weight"].shape
        pixels = patch * round(len(weights["embeddings.position_embedding.weight"]) ** 0.5)
        graph = build_graph(weights, VitSizes(pixels, patch, width, width // _HEAD_WIDTH), [layers])
        run = open_session(graph, threads_to_spare())
        return pixels, lambda batch: run(batch)[0]

    def _pool(self, tokens: Array) -> Array:
        name = "vision_model.head."
        matrices, biases = (np.split(self._weight(f"{name}attention.in_proj_{part}"), 3) for part in ("weight", "bias"))
        inputs = self._weight(name + "probe")[0], tokens, tokens
        attended = _attend(*(x @ matrix.T + bias for x, matrix, bias in zip(inputs, matrices, biases, strict=True)))
        pooled = self._linear(attended, name + "attention.out_proj")
        return np.asarray(pooled + self._mlp(self._norm(pooled, name + "layernorm"), name))

    def _layers(self, tower: str) -> int:
        return sum(name.startswith(tower) and name.endswith("layer_norm1.bias") for name in self._names)

    def _weight(self, name: str) -> Array:
        return np.asarray(self._file.get_tensor(name), np.float32)

    def _linear(self, x: Array, name: str) -> Array:
        return np.asarray(x @ self._weight(name + ".weight").T + self._weight(name + ".bias"))

    def _norm(self, x: Array, name: str) -> Array:
        x = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + _EPSILON)
        return np.asarray(x * self._weight(name + ".weight") + self._weight(name + ".bias"))

    def _mlp(self, x: Array, name: str) -> Array:
        x = self._linear(x, name + "mlp.fc1")
        return self._linear(x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x))) / 2, name + "mlp.fc2")


def _attend(query: Array, key: Array, value: Array) -> Array:
    query, key, value = (x.reshape(len(x), -1, _HEAD_WIDTH).swapaxes(0, 1) for x in (query, key, value))
    scores = query @ key.swapaxes(1, 2) * _HEAD_WIDTH**-0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    attended = weights / weights.sum(axis=-1, keepdims=True) @ value
    return np.asarray(attended.swapaxes(0, 1).reshape(query.shape[1], -1))


def _unit(x: Array) -> Array:
    return np.asarray(x / np.linalg.norm(x, axis=-1, keepdims=True))
