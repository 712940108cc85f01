"""Frozen encoders: DINOv2 for frames, and a sentence model such as MiniLM for instructions."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file

from regrasp.files.cache import cache_folder, keep
from regrasp.learn.pretrained import WEIGHTS, Pretrained, find_pretrained
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.store.objects import sha256_of
from regrasp.store.store import to_json

Array = NDArray[Any]

ONNX_INT8, TORCH = "onnx-int8", "torch"
PATCH_WIDTH, _DETAILED_WIDTH, _THUMBNAIL = 64, 128, 32
_VERSION = 1  # Of what an encoder makes of a picture. Caches and models depend on it.
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
_MOST_TOKENS = 128


@dataclass(frozen=True)
class FrameSpec:
    """All that decides a frame's embedding, beside the weights.

    Attributes:
        patch_depth: How far through the layers the patches are taken, from 0 to 1; `None` keeps no patches.
        is_detailed: More of each patch is kept, and a thumbnail. The class token is from the patches' layer too.
    """

    pixels: int
    runtime: str
    patch_depth: float | None
    is_detailed: bool = False


def choose_device(device: str | None) -> torch.device:
    usable = ["cpu", *(["mps"] * torch.backends.mps.is_available()), *(["cuda"] * torch.cuda.is_available())]
    usable += [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if device not in (None, *usable):
        raise RegraspError(f"--device {device}: this machine has no such device. {suggestion(str(device), usable)}")
    return torch.device(device or ("cuda" if "cuda" in usable else "cpu"))


class FrameEncoder:
    """An embedding is the class token, then each patch cut down to `patch_width` numbers, and then any thumbnail."""

    def __init__(self, source: str, spec: FrameSpec, *, sha256: str | None = None, device: str | None = None) -> None:
        self.pretrained, self.spec, self._device = find_pretrained(source, sha256), spec, choose_device(device)
        self.recipe = self.pretrained.source, spec, self.pretrained.sha256, device
        config = self.pretrained.config
        if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
            raise RegraspError(f"{source}: is not DINOv2 small, base or large. Name one, as facebook/dinov2-small is.")
        self.scene_width: int = config["hidden_size"]
        self.side: int = 0 if spec.patch_depth is None else spec.pixels // config["patch_size"]
        self.patch_width = min(_DETAILED_WIDTH, self.scene_width) if spec.is_detailed else PATCH_WIDTH
        self._patch_layer = max(round(config["num_hidden_layers"] * (spec.patch_depth or 1)), 1)
        self._last: int = self._patch_layer if spec.is_detailed else config["num_hidden_layers"]
        self.key = sha256_of(to_json([_VERSION, self.pretrained.sha256, asdict(spec)]).encode())[:16]

    @property
    def width(self) -> int:
        return self.scene_width + self.side**2 * self.patch_width + 3 * _THUMBNAIL**2 * self.spec.is_detailed

    def scenes(self, embeddings: Array) -> Array:
        return embeddings[..., : self.scene_width]

    def patches(self, embeddings: Array) -> Array:
        """`(..., patches, patch_width)`, row by row."""
        flat = embeddings[..., self.scene_width : self.scene_width + self.side**2 * self.patch_width]
        return flat.reshape(*flat.shape[:-1], -1, self.patch_width)

    def thumbnails(self, embeddings: Array) -> Array:
        """Colours from 0 to 1, flat."""
        return embeddings[..., self.scene_width + self.side**2 * self.patch_width :]

    def embed(self, frames: Sequence[Array]) -> Array:
        """RGB pictures of any size, which are squeezed to a square, to `(frames, width)` float16."""
        size = self.spec.pixels, self.spec.pixels
        images = [Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC) for rgb in frames]
        small = np.array(images)
        middle, last = self._forward(((small / np.float32(255) - _MEAN) / _DEVIATION).transpose(0, 3, 1, 2))
        # Cosines mix the channels as a random projection would, and are the same everywhere.
        angles = np.outer(np.arange(self.scene_width) + 0.5, np.arange(self.patch_width) + 1) * np.pi / self.scene_width
        patches = middle[:, 1 : 1 + self.side**2] @ (np.cos(angles) * (2 / self.scene_width) ** 0.5).astype(np.float32)
        parts = [last[:, 0], patches]
        if self.spec.is_detailed:
            parts.append(np.array([one.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX) for one in images]) / 255)
        return np.hstack([part.reshape(len(frames), -1) for part in parts]).astype(np.float16)

    @cached_property
    def _forward(self) -> Callable[[Array], tuple[Array, Array]]:
        return self._open_onnx() if self.spec.runtime == ONNX_INT8 else self._open_torch()

    def _open_onnx(self) -> Callable[[Array], tuple[Array, Array]]:
        from regrasp.learn.dinov2_onnx import VitSizes, build_graph, open_session

        try:
            weights = load_file(self.pretrained.folder / WEIGHTS)
            weights = {name.removeprefix("dinov2."): values.astype(np.float32) for name, values in weights.items()}
            config = self.pretrained.config
            heads, epsilon = config["num_attention_heads"], config.get("layer_norm_eps", VitSizes.epsilon)
            sizes = VitSizes(self.spec.pixels, config["patch_size"], self.scene_width, heads, epsilon)
            graph = build_graph(weights, sizes, [self._patch_layer, self._last])
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise _unloadable(self.pretrained, error) from error
        run = open_session(graph, torch.get_num_threads())

        def forward(pixels: Array) -> tuple[Array, Array]:
            tokens = run(pixels)
            return tokens[0], tokens[-1]

        return forward

    def _open_torch(self) -> Callable[[Array], tuple[Array, Array]]:
        model = _load_transformer(self.pretrained).to(self._device)

        @torch.inference_mode()
        def forward(pixels: Array) -> tuple[Array, Array]:
            found = model(torch.from_numpy(pixels).to(self._device), output_hidden_states=True)
            middle, last = (model.layernorm(found.hidden_states[n]) for n in (self._patch_layer, self._last))
            return middle.cpu().numpy(), last.cpu().numpy()

        return forward


class TextEncoder:
    """Mean-pooled sentences of unit length. They are cached, because loading the model takes seconds."""

    def __init__(self, source: str, *, sha256: str | None = None) -> None:
        self.pretrained = find_pretrained(source, sha256)
        self._folder = cache_folder() / "sentences" / f"{self.pretrained.sha256[:16]}-{_VERSION}"
        self._known: dict[str, Array] = {}

    def embed(self, texts: Sequence[str]) -> Array:
        paths = {text: self._folder / f"{sha256_of(text.encode(errors='replace'))[:32]}.npy" for text in texts}
        for text in paths.keys() - self._known.keys():
            with suppress(OSError, ValueError, EOFError):
                self._known[text] = np.load(paths[text])
        for text in paths.keys() - self._known.keys():
            self._known[text], content = self._encode(text), io.BytesIO()
            np.save(content, self._known[text])
            keep(paths[text], content.getvalue())
        return np.stack([self._known[text] for text in texts])

    @torch.inference_mode()
    def _encode(self, text: str) -> Array:
        tokenizer, model = self._loaded
        tokens = tokenizer(text.encode(errors="replace").decode(), truncation=True, max_length=_MOST_TOKENS)
        mean = model(torch.tensor([tokens["input_ids"]])).last_hidden_state[0].mean(0)
        return np.asarray((mean / mean.norm()).numpy())

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(self.pretrained.folder)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise _unloadable(self.pretrained, error) from error
        return tokenizer, _load_transformer(self.pretrained)


def _load_transformer(pretrained: Pretrained) -> Any:
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return (
            AutoModel.from_pretrained(pretrained.folder, use_safetensors=True, trust_remote_code=False).float().eval()
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise _unloadable(pretrained, error) from error


def _unloadable(pretrained: Pretrained, error: Exception) -> RegraspError:
    cause = " ".join(str(error).split())[:200]
    return RegraspError(f"{pretrained.source}: cannot be loaded ({cause}). Download it again, or name another model.")
