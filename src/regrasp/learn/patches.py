"""Comparing the patches of pictures, wherever in them they are. Patches here have unit length."""

import torch
from torch import Tensor

_SAME = 0.9
_MOVES, _MOST_MOVING, _LEAST_UNDONE = 0.25, 0.2, 0.4


def distances(frames: Tensor, bank: Tensor) -> Tensor:
    """From each patch of `(frames, patches, width)` to the nearest of `(patches, width)`."""
    return 1 - torch.stack([(frame @ bank.T).amax(1) for frame in frames])


def worst(values: Tensor) -> Tensor:
    """The mean of the highest fiftieth along the last axis. An object is small, and a mean of all would drown it."""
    return values.topk(max(values.shape[-1] // 50, 1)).values.mean(-1)


def distinct(frames: Tensor) -> Tensor:
    """The patches of these frames, without those that repeat an earlier frame's."""
    kept = frames[0]
    for frame in frames[1:]:
        kept = torch.cat([kept, frame[(frame @ kept.T).amax(1) < _SAME]])
    return kept


def find_scene(frames: Tensor) -> Tensor | None:
    """Which patches of a demonstration are not the arm. With those held at the first frame, it achieves nothing.

    The arm is what moves in the first third, and whatever looks like that later. `None` if that is all that changes.
    """
    early = frames[: len(frames) // 3 + 1]
    change = 1 - (early * frames[0]).sum(-1).amin(0)
    moves = change > torch.maximum(_MOVES * change.max(), change.quantile(1 - _MOST_MOVING))
    if not moves.any():
        return None
    still, moving = frames[0, ~moves], early[:, moves].flatten(0, 1)
    novelty = distances(moving[None], still)[0]  # The rest is background that the arm uncovered.
    is_scene = ~moves & (distances(frames, still) < distances(frames, moving[novelty >= novelty.median()]))
    done = 1 - (frames[-1] * frames[0]).sum(-1)
    return is_scene if worst(done * is_scene[-1]) > _LEAST_UNDONE * worst(done) else None
