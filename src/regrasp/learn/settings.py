"""The sizes and training settings of reward models.

Presets:
    cpu: It sees 256 patches from layer 9 of DINOv2 small at 224 px, in 8 bits through ONNX Runtime. It has 3 networks
        of 2 layers, 64 wide, and takes 120 steps and 15 more for each further task.
    paper: It sees the same of DINOv2 base, through PyTorch. It has 1 network of 4 layers, 512 wide, and takes 2,000
        steps of 1,024 clips. It wants a GPU, where it has been run only for 200 steps with DINOv2 small.

Both read text with MiniLM L12. CUDA is used where there is some, but the 8-bit encoder always runs on the CPU.
`--workers` or `--ray` spreads the embedding, and `OMP_NUM_THREADS` limits training's cores.
"""

from dataclasses import dataclass, replace

from regrasp.learn.encoders import ONNX_INT8, TORCH, FrameEncoder, FrameSpec, TextEncoder

CLIP = 16
"""Frames in one pass of the transformer."""
MOST_STAGES = 16
_MOST_PAID_TASKS = 50


@dataclass(frozen=True)
class Sizes:
    """`scene` and `patch` are how many principal components of the class token and of each patch are kept."""

    scene: int = 64
    patch: int = 24
    width: int = 64
    layers: int = 2
    heads: int = 4
    feed_forward: int = 128


@dataclass(frozen=True)
class Training:
    """How a reward model is trained.

    Attributes:
        members: Networks that are averaged. Each is checked on other episodes.
        windows, clips: A batch has `windows` stretches of episodes, each played in `clips` ways.
        outside_share: Of those stretches, if there is outside data.
    """

    members: int = 3
    steps: int = 120
    windows: int = 16
    clips: int = 3
    rate: float = 3e-3
    decay: float = 0.05
    rewind: bool = True
    reword: bool = True
    outside_share: float = 0.5
    seed: int = 0


@dataclass(frozen=True)
class Preset:
    """`frames` is how policies and values see a picture. Each further task adds `steps_per_task` to the training."""

    frame_encoder: str
    text_encoder: str
    frames: FrameSpec
    sizes: Sizes
    training: Training
    steps_per_task: int = 0

    def steps_for(self, tasks: int) -> int:
        return self.training.steps + self.steps_per_task * min(tasks - 1, _MOST_PAID_TASKS)

    def open_reward_encoder(self, source: str | None, device: str | None) -> FrameEncoder:
        """A reward must see a small object, and where it is."""
        spec = replace(self.frames, pixels=224, patch_depth=0.75, is_detailed=True)
        return FrameEncoder(source or self.frame_encoder, spec, device=device)

    def open_frame_encoder(self, source: str | None, device: str | None) -> FrameEncoder:
        return FrameEncoder(source or self.frame_encoder, self.frames, device=device)

    def open_text_encoder(self, source: str | None) -> TextEncoder:
        return TextEncoder(source or self.text_encoder)


_MINILM = "sentence-transformers/all-MiniLM-L12-v2"
PRESETS = {
    "cpu": Preset("facebook/dinov2-small", _MINILM, FrameSpec(126, ONNX_INT8, 0.25), Sizes(), Training(), 15),
    "paper": Preset(
        "facebook/dinov2-base",
        _MINILM,
        FrameSpec(224, TORCH, None),
        Sizes(scene=256, patch=128, width=512, layers=4, heads=8, feed_forward=2048),
        Training(members=1, steps=2000, windows=256, clips=4, rate=1e-4, decay=1e-4, outside_share=0.8),
    ),
}
