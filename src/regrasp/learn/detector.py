"""The success detector of one task. It remembers how demonstrations end, and how unfinished attempts look.

Two kinds of evidence are added. A linear fit over the telling patches that a frame contains tells an end from the
moments before it. And the few patches that are least like any end count against it: they are the object left behind.
Both are measured against the rest of the frame, because other light or a moved camera makes every patch less familiar.

Each task with two successes or more gets one, up to the 50 tasks that have the most. It remembers up to 20 successes,
and five of them are also seen from a nudged camera, in other light. With ten failures or more, the model's card has the
`held_out_success_auroc`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from regrasp.learn.calibration import Calibration
from regrasp.learn.encoders import Array
from regrasp.learn.patches import distances, distinct, worst

_DOUBT_WEIGHT, _UNFINISHED_WEIGHT = 2.5, 0.25
_TELLING_SHARE, _RIDGE, _STEEPNESS = 1 / 32, 1 / 300, 8
_CLEARLY_UNFINISHED = 0.7


class FrameRole(IntEnum):
    """What a frame is to the detector."""

    END = 0
    UNFINISHED = 1  # A start, a success cut off, or the moment of a takeover.
    FAILED = 2
    MIME = 3
    OTHER = 4  # It only joins the linear fit: the rest of a demonstration, or another task's end.


@dataclass(frozen=True, eq=False)
class FrameExample:
    """`patches` is `(cameras, patches, width)`, zero for a missing camera. `done` is the share of the task's time."""

    patches: Tensor
    kind: FrameRole
    done: float
    fold: int


@dataclass(frozen=True, eq=False)
class PatchMemory:
    """What one camera has seen of a task. The evidence of a usual success is 0."""

    ends: Tensor
    unfinished: Tensor
    telling: Tensor
    telling_weights: Tensor
    bias: Tensor

    def evidence(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Of each frame; and each patch's doubt."""
        doubt = _doubt(distances(frames, self.ends), distances(frames, self.unfinished))
        return _found(frames, self.telling) @ self.telling_weights + self.bias - _DOUBT_WEIGHT * worst(doubt), doubt


@dataclass(frozen=True, eq=False)
class Detector:
    """`memories` are by the camera's place among the model's."""

    memories: Mapping[int, PatchMemory]
    calibration: Calibration

    def judge(self, frames: Tensor) -> tuple[Array, Array] | None:
        """The probability of success in `(frames, cameras, patches, width)`, and the doubt in the last one's patches.

        `None` if it knows none of these cameras.
        """
        found = {slot: one.evidence(frames[:, slot]) for slot, one in self.memories.items() if frames[0, slot].any()}
        if not found:
            return None
        doubt = np.zeros(frames.shape[1:3], np.float32)
        doubt[list(found)] = torch.stack([own[-1] for _, own in found.values()]).clamp(0, 1).cpu()
        return self.calibration(torch.stack([own for own, _ in found.values()]).mean(0).cpu().numpy()), doubt

    def tensors(self, name: str) -> dict[str, Tensor]:
        return {f"{name}.{slot}.{key}": own for slot, one in self.memories.items() for key, own in vars(one).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], name: str, cameras: int, line: Calibration) -> "Detector":
        slots = [slot for slot in range(cameras) if f"{name}.{slot}.bias" in tensors]
        keys = [field.name for field in fields(PatchMemory)]
        return cls({slot: PatchMemory(*(tensors[f"{name}.{slot}.{key}"] for key in keys)) for slot in slots}, line)


@dataclass(frozen=True, eq=False)
class HeldOutEvidence:
    """The evidence of examples, each by a detector that never saw its fold."""

    successes: Array
    made: Array
    failures: Array


def fit_detector(examples: Sequence[FrameExample]) -> tuple[Detector, HeldOutEvidence] | None:
    """`None` unless some camera saw successes in two folds."""
    memories, evidence = {}, np.full((len(examples), len(examples[0].patches)), np.nan)
    for slot in range(evidence.shape[1]):
        rows = [row for row, one in enumerate(examples) if one.patches[slot].any()]
        if len({examples[row].fold for row in rows if examples[row].kind is FrameRole.END}) > 1:
            memories[slot], evidence[rows, slot] = _remember([examples[row] for row in rows], slot)
    if not memories:
        return None

    def of(*kinds: FrameRole, below: float = np.inf) -> Array:
        own = evidence[[one.kind in kinds and one.done < below for one in examples]]
        return np.asarray(np.nanmean(own[np.isfinite(own).any(1)], axis=1))

    held_out = HeldOutEvidence(
        of(FrameRole.END), of(FrameRole.UNFINISHED, FrameRole.MIME, below=_CLEARLY_UNFINISHED), of(FrameRole.FAILED)
    )
    return Detector(memories, Calibration.fit(**vars(held_out))), held_out


def _remember(examples: Sequence[FrameExample], slot: int) -> tuple[PatchMemory, Array]:
    """One camera's memory, and the held-out evidence of each example."""
    frames = torch.stack([one.patches[slot] for one in examples])
    kinds, done, folds = (
        torch.tensor([getattr(one, key) for one in examples], device=frames.device) for key in ("kind", "done", "fold")
    )
    # Failures stay out of the banks, or their layouts would speak against the successes that share them.
    is_end, is_unfinished = kinds == FrameRole.END, kinds == FrameRole.UNFINISHED
    is_judged = kinds != FrameRole.OTHER

    def bank(is_in: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Its patches; and each patch's distance to them all, and to those of the other folds."""
        parts = {fold: distinct(frames[is_in & (folds == fold)]) for fold in folds[is_in].unique().tolist()}
        gaps = frames.new_full((len(parts), *frames.shape[:2]), 2)
        gaps[:, is_judged] = torch.stack([distances(frames[is_judged], part) for part in parts.values()])
        is_own = folds.new_tensor(list(parts))[:, None] == folds
        return torch.cat(list(parts.values())), gaps.amin(0), gaps.masked_fill(is_own[..., None], 2).amin(0)

    ends, to_ends, to_other_ends = bank(is_end)
    unfinished, to_unfinished, to_other_unfinished = bank(is_unfinished)
    sources = (is_end | is_unfinished | (kinds == FrameRole.FAILED)).nonzero()
    count = max(int(frames.shape[1] * _TELLING_SHARE), 1)
    places = to_unfinished.where(is_end[:, None], to_ends)[sources[:, 0]].topk(count).indices
    telling, owners = frames[sources, places].flatten(0, 1), folds[sources[:, 0]].repeat_interleave(count)
    found, targets = _found(frames, telling), done.float() ** _STEEPNESS

    evidence = -_DOUBT_WEIGHT * worst(_doubt(to_other_ends, to_other_unfinished))
    for fold in folds.unique():
        own, others = folds == fold, found[:, owners != fold]
        weights, bias = _ridge(others[~own], targets[~own])
        evidence[own] += others[own] @ weights + bias
    weights, bias = _ridge(found, targets)
    usual = evidence[is_end].mean()
    return PatchMemory(ends, unfinished, telling, weights, bias - usual), (evidence - usual).cpu().numpy()


def _doubt(to_ends: Tensor, to_unfinished: Tensor) -> Tensor:
    """How much more each patch speaks against success than its frame's usual one does."""
    doubt = to_ends - _UNFINISHED_WEIGHT * to_unfinished
    return doubt - doubt.median(-1, keepdim=True).values


def _found(frames: Tensor, telling: Tensor) -> Tensor:
    """How well each frame shows each telling patch, anywhere."""
    return torch.stack([(telling @ frame.T).amax(1) for frame in frames])


def _ridge(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Its weights sum to zero, so a frame in which every patch is found less well scores the same."""
    centred = inputs - inputs.mean(1, keepdim=True)
    centred -= centred.mean(0)
    gram = centred @ centred.T + _RIDGE * inputs.shape[1] * torch.eye(len(inputs), device=inputs.device)
    weights = centred.T @ torch.linalg.solve(gram, targets - targets.mean())
    return weights, (targets - inputs @ weights).mean()
