"""Principal components of embeddings, which make a few episodes enough to learn from."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from regrasp.learn.encoders import PATCH_WIDTH, Array

_MOST_FRAMES, _MOST_PATCHES = 4000, 40_000


class Components(nn.Module):
    """Half whitened: a component's size is the root of its deviation, so that noise is not blown up."""

    mean: Tensor
    axes: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("axes", torch.zeros(inputs, outputs))

    def fit(self, rows: Tensor) -> None:
        if len(rows):
            self.mean[:] = rows.mean(0)
            centred = (rows - self.mean).double()
            variances, axes = torch.linalg.eigh(centred.T @ centred / len(rows))
            kept = min(self.axes.shape)
            sizes = variances.flip(0)[:kept].clamp(max(float(variances[-1]) * 1e-6, 1e-12)).sqrt()
            self.axes[:, :kept] = axes.flip(1)[:, :kept] / (sizes * sizes.mean()).sqrt()

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.axes


class Reducer(nn.Module):
    """From embeddings `(frames, cameras, width)` to the components of the scene, and then of each patch.

    A camera that is missing stays zero.
    """

    def __init__(self, scene_width: int, scene: int, patch: int) -> None:
        super().__init__()
        self._scene_width = scene_width
        self.scene, self.patch = Components(scene_width, scene), Components(PATCH_WIDTH, patch)

    def fit(self, embeddings: Sequence[Array]) -> None:
        step = max(sum(map(len, embeddings)) // _MOST_FRAMES, 1)
        rows = np.concatenate([one[number % step :: step] for number, one in enumerate(embeddings)])
        scenes, patches = self._split(rows[rows[..., : self._scene_width].any(-1)])
        self.scene.fit(scenes)
        patches = patches.flatten(0, 1)
        self.patch.fit(
            patches[torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))[:_MOST_PATCHES]]
        )

    def forward(self, embeddings: Array) -> Tensor:
        scenes, patches = self._split(embeddings)
        return torch.cat([self.scene(scenes), self.patch(patches).flatten(-2)], -1) * scenes.any(-1, keepdim=True)

    def _split(self, embeddings: Array) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(embeddings).to(self.scene.mean)
        patches = rows[..., self._scene_width :]
        return rows[..., : self._scene_width], patches.unflatten(-1, (patches.shape[-1] // PATCH_WIDTH, PATCH_WIDTH))
