"""Reads the reward models of Regrasp 0.1, which follow how far a video has travelled. They give the progress that they
gave. They cannot tell a success from its mime, so they decide no outcome.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.clips import padded
from regrasp.learn.components import Reducer
from regrasp.learn.encoders import Array
from regrasp.learn.scores import Scores
from regrasp.learn.settings import Sizes

SUCCESSOR = (
    "The reward model is from Regrasp 0.1 and follows motion, not the task, so it decides no outcome. Train its "
    "successor with `regrasp reward train NEW --release {release}`."
)


class Format1Networks:
    def __init__(self, weights: Mapping[str, Tensor], sizes: Sizes, members: int, slope: float, shift: float) -> None:
        self._weights, self._scene, self._line, place = weights, sizes.scene, (slope, shift), weights["tasks"].device
        self._reducer = Reducer(weights["landmarks"].shape[1], sizes.scene, sizes.patch).to(place)
        self._reducer.load_state_dict(_part(weights, "reducer."))
        layer = nn.TransformerEncoderLayer(
            sizes.width, sizes.heads, sizes.feed_forward, 0, batch_first=True, norm_first=True
        )
        self._nets = []
        for own in (_part(weights, f"members.{number}.") for number in range(members)):
            body = nn.TransformerEncoder(layer, sizes.layers, nn.LayerNorm(sizes.width), enable_nested_tensor=False)
            body.load_state_dict(_part(own, "body."))
            self._nets.append((own, body.to(place).eval()))

    def detector_for(self, text: Array) -> None:
        return None

    def reduce(self, embeddings: Array, first: Array) -> Tensor:
        return self._reducer.forward(embeddings)

    @torch.inference_mode()
    def read(self, frames: Tensor, clips: Sequence[Array], text: Array, newest: Array | None) -> Scores:
        (rows, last), weights = padded(clips), self._weights
        found = [self._member(own, body, frames[rows], last) for own, body in self._nets]
        heads, meaning, offset = (torch.stack(part) for part in zip(*found, strict=True))
        meaning, offset, each = meaning.mean(0), offset.mean(0), heads[..., 0].sigmoid()
        offset = offset - 5 + 0.8 * ((meaning @ weights["tasks"].T).amax(1) - offset).relu()
        vector = functional.normalize(frames.new_tensor(text) - weights["text_centre"], dim=0)
        fit, progress = (meaning @ vector - offset).sigmoid(), each.mean(0)
        variance = (heads[..., 1] - 4).sigmoid().mean(0) + each.var(0, correction=0) + progress**2 * fit * (1 - fit)
        success = (self._line[0] * heads[..., 2].mean(0) + self._line[1]).sigmoid() * (2 * fit).clamp(max=1)
        parts = progress * fit, variance.sqrt(), success, fit, heads[..., 3:].sigmoid().mean(0) * fit[:, None]
        is_familiar, landmarks = True, weights["landmarks"]
        if newest is not None:
            scenes = functional.normalize(frames.new_tensor(newest[..., : landmarks.shape[1]]), dim=-1)
            is_familiar = bool((scenes @ landmarks.T).amax((1, 2)).quantile(0.5) >= 0.6)
        arrays = [np.asarray(part.cpu()) for part in parts]
        return Scores(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], is_familiar)

    def _member(
        self, own: Mapping[str, Tensor], body: nn.Module, clips: Tensor, last: tuple[Array, Array]
    ) -> tuple[Tensor, Tensor, Tensor]:
        def linear(name: str, inputs: Tensor) -> Tensor:
            return functional.linear(inputs, own[f"{name}.weight"], own.get(f"{name}.bias"))

        scenes = clips[..., : self._scene].flatten(2)
        way = _lengths(clips[..., self._scene :] if clips.shape[-1] > self._scene else clips)
        blind = linear("way.2", functional.gelu(linear("way.0", way)))
        tokens = torch.cat([blind, blind + linear("change", 0.7 * (scenes - scenes[:, :1]))])
        mask = nn.Transformer.generate_square_subsequent_mask(clips.shape[1], clips.device)
        states = body(tokens, mask, is_causal=True).unflatten(0, (2, -1)).mean(0)
        looks = linear("looks", torch.cat([scenes, scenes[:, :1].expand_as(scenes)], -1) - own["usual_looks"])
        meaning = torch.cat([0.3 * states, looks], -1).cumsum(1)[last] / clips.new_tensor(last[1] + 1)[:, None]
        meaning = own["sharpness"] * functional.normalize(linear("meaning", meaning), dim=-1)
        return (linear("heads", states) + 3 * way @ own["shortcut"])[last], meaning, own["sharpness"] * own["threshold"]


def _part(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): own for name, own in weights.items() if name.startswith(prefix)}


def _lengths(places: Tensor) -> Tensor:
    """For each frame, the logarithms of: its distance from the first, its last two steps, its longest, and their sum.

    A frame's path leads through the nearest frame before it, so a pause adds nothing and what is undone is taken back.
    """
    values = places[:, 0].any(-1).sum(-1).clamp(1) * places.shape[-1]
    places = (places - places[:, :1]).flatten(2)
    gaps = torch.cdist(places, places, compute_mode="use_mm_for_euclid_dist") / values.sqrt()[:, None, None]
    gaps = gaps.where(gaps > 0.01, 0)
    steps, nearest = gaps.where(torch.ones_like(gaps[0]).tril(-1).bool(), torch.inf).min(-1)
    clips, parents = torch.arange(len(gaps), device=gaps.device), torch.zeros_like(nearest)
    found = gaps.new_zeros(*steps.shape, 4)
    for frame in range(1, gaps.shape[1]):
        step, near, moved = steps[:, frame], nearest[:, frame], gaps[:, frame, frame - 1]
        _, last_two, longest, travelled = found[clips, near].unbind(-1)
        is_new, parent = step > 0, parents[clips, near]
        parents[:, frame] = near.where(is_new, parent)
        travelled = (travelled + step).where(step < 0.6 * moved, found[:, frame - 1, -1] + moved)
        last_two = gaps[clips, frame, parent].where(is_new, last_two)
        found[:, frame] = torch.stack([gaps[:, frame, 0], last_two, step.maximum(longest), travelled], -1)
    return (found + 0.05).log() - gaps.new_tensor([-0.7, -1.0, -1.0, 0.5])
