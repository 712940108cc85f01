"""A reward model's progress networks and detectors together.

A network reads, under the instruction, the 48 patches that changed most: what each showed in the first frame, and what
it shows now. A causal transformer with no positions reads 16 such frames of the video so far. A head of its own gives
`instruction_fit`, which scales progress and success. Where a detector judges, that is low only if the video fits
another trained task better. `progress_sd` joins the error that the networks expect with their disagreement.

Where a detector judges, the networks give at most 0.85, and success gives the rest. None judges an unfamiliar scene, or
an instruction that is no wording of its task. The probability of success then only follows progress, from 0.3 to 0.7.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from regrasp.learn.calibration import SURE
from regrasp.learn.clips import padded
from regrasp.learn.components import Components
from regrasp.learn.detector import Detector
from regrasp.learn.encoders import Array, FrameEncoder
from regrasp.learn.patches import distances
from regrasp.learn.reward_net import RewardNet, watched
from regrasp.learn.scores import Scores
from regrasp.learn.settings import Sizes

LANDMARKS = 2048
# A new task fits its instruction less well than a trained one does, so the bar is low, and rises with the logit of the
# trained task that fits the video best.
_BAR, _BAR_RISE, _FULL_FIT = -5, 0.8, 0.5
_UNCONFIRMED = 0.85  # The most progress that a video has while its detector sees no success.
_FAMILIAR, _GAIN = 0.5, 0.55
_SAME_TEXT = 0.99999  # Only rounding: "from left to right" and "from right to left" reach 0.9993.


class Ensemble(nn.Module):
    """All that a checkpoint holds.

    Attributes:
        landmarks: Some of the patches that training saw.
        detectors: Each with the vectors of its task's wordings, by the task's number.
    """

    text_centre: Tensor
    tasks: Tensor
    landmarks: Tensor

    def __init__(self, sizes: Sizes, members: int, cameras: int, tasks: int, encoder: FrameEncoder, text_width: int):
        super().__init__()
        self._encoder, self._components, width = encoder, sizes.patch, encoder.patch_width
        self.scene, self.patch = (
            Components(encoder.scene_width, sizes.scene),
            Components(width, max(width, sizes.patch)),
        )
        self.nets = [RewardNet(sizes, cameras, text_width) for _ in range(members)]
        self.members, self.detectors = nn.ModuleList(self.nets), dict[int, tuple[Detector, Tensor]]()
        self.register_buffer("text_centre", torch.zeros(text_width))
        self.register_buffer("tasks", torch.zeros(tasks, text_width))
        self.register_buffer("landmarks", torch.zeros(LANDMARKS, max(width, sizes.patch)))

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(values).to(self.text_centre)

    def centred(self, texts: Array) -> Tensor:
        """What all instructions share says nothing about which is meant."""
        return functional.normalize(self.tensor(texts) - self.text_centre, dim=-1)

    def detector_for(self, text: Array) -> Detector | None:
        """Only a wording of its own task will do: to a sentence model, "push it sideways" is nearly "push it"."""
        vector = self.tensor(text)
        likeness = {one: float(torch.cosine_similarity(own, vector).max()) for one, own in self.detectors.values()}
        return max((one for one in likeness if likeness[one] >= _SAME_TEXT), key=likeness.__getitem__, default=None)

    def patches(self, embeddings: Array) -> Tensor:
        """`(frames, cameras, patches, width)` of unit length, and zero for a missing camera."""
        raw = self.tensor(self._encoder.patches(embeddings))
        return functional.normalize(self.patch(raw), dim=-1) * raw[..., :1, :].any(-1, keepdim=True)

    def reduce(self, embeddings: Array, first: Array) -> Tensor:
        """What the networks see of these frames of a video, which began with the frame `first`."""
        scenes = self.tensor(self._encoder.scenes(embeddings))
        # Not of unit length, which would blow up the noise in a plain background.
        now, then = (
            self.patch(self.tensor(self._encoder.patches(one)))[..., : self._components] for one in (embeddings, first)
        )
        return torch.cat([self.scene(scenes), watched(_GAIN * now, _GAIN * then).flatten(2)], -1) * scenes.any(
            -1, keepdim=True
        )

    @torch.inference_mode()
    def read(self, frames: Tensor, clips: Sequence[Array], text: Array, newest: Array | None) -> Scores:
        """Scores the last frame of each clip of the reduced `frames`. The detector needs those frames' embeddings."""
        (rows, last), vector, found = padded(clips), self.centred(text[None]), []
        for net in self.nets:
            tokens, read = net.tokens(frames[None], vector)
            out = net(tokens[0, rows])
            meaning = net.sharpness * functional.normalize(net.direction(frames[None])[0, rows].cumsum(1)[last], dim=-1)
            heads = out.progress[last], out.variance[last], out.stages[last].sigmoid()
            found.append((*heads, meaning, net.sharpness * net.threshold, read[0, -1].norm(dim=-1)))
        each, *others = (torch.stack(part) for part in zip(*found, strict=True))
        expected, done, meaning, offset, attention = (one.mean(0) for one in others)

        judged, is_familiar, detector = None, True, self.detector_for(text)
        if newest is not None:
            patches = self.patches(newest)
            likeness = 1 - distances(patches[[0, -1]].flatten(0, 1), self.landmarks).median(1).values
            is_familiar = bool(likeness.max() >= _FAMILIAR)
            judged = detector.judge(patches) if detector and is_familiar else None

        best = (meaning @ self.tasks.T).amax(1)
        if detector and is_familiar:
            # A new layout fits every instruction less well, so only another trained task can speak against this one.
            offset = offset.minimum(best)
        offset = offset + _BAR + _BAR_RISE * (best - offset).relu()
        parts = each.mean(0), expected + each.var(0, correction=0), done, (meaning @ vector[0] - offset).sigmoid()
        progress, variance, stages, fit = (part.cpu().numpy() for part in parts)
        if judged:
            success = judged[0] * np.minimum(fit / _FULL_FIT, 1)
            # A task can end as it began, so success lifts only a video that has come some way.
            confirmed = success * np.minimum(2 * progress, 1)
            progress = confirmed + (1 - confirmed) * _UNCONFIRMED * progress
        else:
            success = 1 - SURE + (2 * SURE - 1) * progress * fit
        return Scores(
            progress=progress * fit,
            progress_sd=np.sqrt(variance + progress**2 * fit * (1 - fit)),
            success=success,
            fit=fit,
            stages=stages * fit[:, None],
            is_familiar=is_familiar,
            is_judged=bool(judged),
            attention=self._in_place(attention, frames[-1]),
            doubt=judged[1] if judged else None,
        )

    def _in_place(self, values: Tensor, frame: Tensor) -> Array:
        side = self._encoder.side
        rows, columns = (self.nets[0].patches(frame)[..., -2:] * side).round().long().unbind(-1)
        shares = values / values.max().clamp(1e-6)
        return np.asarray(values.new_zeros(len(values), side**2).scatter(1, rows * side + columns, shares).cpu())
