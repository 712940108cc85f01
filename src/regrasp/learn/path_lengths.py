"""How far a video has come, measured by the distances between its frames alone."""

import torch
from torch import Tensor

MEASURES = ("distance", "last_two_steps", "longest_step", "travelled")
_REVISIT = 0.6  # A frame shows an earlier one again if it is nearer to that than this share of its own step.


def path_lengths(gaps: Tensor) -> Tensor:
    """From the distances `(clips, frames, frames)` to `MEASURES` for each frame, `(clips, frames, measures)`.

    A frame's path leads through the nearest frame before it. So a frame that is seen again has the measures that it had
    the first time: a pause adds nothing, and what is undone is taken back.
    """
    is_earlier = torch.ones_like(gaps[0]).tril(-1).bool()
    steps, nearest = gaps.where(is_earlier, torch.inf).min(-1)
    clips, parents = torch.arange(len(gaps), device=gaps.device), torch.zeros_like(nearest)
    found = gaps.new_zeros(*steps.shape, len(MEASURES))
    for frame in range(1, gaps.shape[1]):
        step, near, moved = steps[:, frame], nearest[:, frame], gaps[:, frame, frame - 1]
        _, last_two, longest, travelled = found[clips, near].unbind(-1)
        is_new, parent = step > 0, parents[clips, near]
        parents[:, frame] = near.where(is_new, parent)
        own = (
            gaps[:, frame, 0],
            gaps[clips, frame, parent].where(is_new, last_two),
            step.maximum(longest),
            (travelled + step).where(step < _REVISIT * moved, found[:, frame - 1, -1] + moved),
        )
        found[:, frame] = torch.stack(own, -1)
    return found
