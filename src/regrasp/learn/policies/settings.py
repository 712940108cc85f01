"""The settings of policies, and their ranges."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

Setting = float | str | Sequence[int]
"""A number, the widths of layers, or either as text."""


@dataclass(frozen=True)
class PolicySettings:
    """What `--set` changes. Lengths of time are in frames.

    `--preset paper` has the published sizes where there are some, with DINOv2 base and 100,000 steps. It wants a GPU,
    and has been run only for a few steps on a CPU. Each learner's `presets` changes some settings, and `policy.json`
    has those that were used.

    Attributes:
        steps, batch, rate, decay: For AdamW, with a short warm-up and a linear fall.
        widths: The hidden layers.
        noise, word_noise: Added in training to what it sees, and to what it is told.
        chunk, execute: How many actions are predicted, and how many are executed before it looks again.
        knots: Predict only so many actions, and interpolate. 1 holds one action, and 0 predicts each.
        per_second: How many pictures are embedded.
        hidden_share, guidance: For `recap`, the share of frames whose flag is hidden; above 1, how far to go beyond the
            usual action.
        horizon, replan: The frames to a goal or a future, and between two plans or predictions.
        plan, kl: A latent plan's width, and its loss's weight.
        future_noise: Added to the executor's futures.
        discount, expectile, temperature, critics, target_rate: For `iql`. The discount is for a chunk.
        online_rate, entropy, updates, warm_up: For fine-tuning. The last two are the critics' updates for each chunk,
            and the steps before the actor learns.
    """

    steps: int = 3000
    batch: int = 128
    rate: float = 3e-3
    decay: float = 0.01
    widths: tuple[int, ...] = (128, 128, 128)
    noise: float = 0.03
    word_noise: float = 0
    chunk: int = 8
    execute: int = 4
    knots: int = 0
    per_second: float = 10
    hidden_share: float = 0.3
    guidance: float = 1
    horizon: int = 32
    replan: int = 32
    plan: int = 8
    kl: float = 0.01
    future_noise: float = 0.1
    discount: float = 0.9
    expectile: float = 0.7
    temperature: float = 1
    critics: int = 2
    target_rate: float = 0.02
    online_rate: float = 1e-3
    entropy: float = 0.01
    updates: int = 2
    warm_up: int = 1000

    @property
    def knot_count(self) -> int:
        """How many actions a network gives for one chunk."""
        return self.knots or self.chunk


@dataclass(frozen=True)
class Presets:
    """A learner's changes to the settings, under each `--preset`."""

    cpu: Mapping[str, Setting] = field(default_factory=dict)
    paper: Mapping[str, Setting] = field(default_factory=dict)


PRESETS = {
    "cpu": PolicySettings(),
    "paper": PolicySettings(steps=100_000, batch=256, rate=3e-4, widths=(768, 512, 256), per_second=30),
}
ONLINE = ("discount", "batch", "target_rate", "online_rate", "entropy", "updates", "warm_up")
"""Those that fine-tuning may change."""
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("rate", "online_rate", "target_rate"), (1e-8, 1)),
    **dict.fromkeys(
        ("decay", "noise", "word_noise", "kl", "future_noise", "entropy", "guidance", "temperature"), (0, 100)
    ),
    **dict.fromkeys(("chunk", "execute", "horizon", "replan", "plan", "updates"), (1, 1000)),
    **dict.fromkeys(("discount", "expectile", "hidden_share"), (0, 0.9999)),
    "steps": (1, 10**7),
    "warm_up": (0, 10**7),
    "batch": (2, 8192),
    "widths": (1, 4096),
    "knots": (0, 1000),
    "critics": (2, 20),
    "per_second": (0.1, 100),
}
_MOST_LAYERS = 8


def changed(settings: PolicySettings, given: Mapping[str, Setting]) -> PolicySettings:
    """Values may be text, as from the command line."""
    own = asdict(settings)
    for name, value in given.items():
        if name not in own:
            raise RegraspError(f"--set {name}: that is no setting. {suggestion(str(name), own)}")
        if name != "widths":
            own[name] = _checked(name, value, PolicySettings.__annotations__[name])
        elif 0 < len(parts := value if isinstance(value, list | tuple) else str(value).split(",")) <= _MOST_LAYERS:
            own[name] = tuple(_checked(name, part, int) for part in parts)
        else:
            raise RegraspError(f"--set widths: give 1 to {_MOST_LAYERS} layers, as in widths=256,256.")
    return PolicySettings(**own)


def _checked(name: str, value: Any, kind: type) -> Any:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    low, high = _RANGES[name]
    if not low <= number <= high or (kind is int and not number.is_integer()):
        raise RegraspError(f"--set {name} is {value!r}. Give a {'whole ' * (kind is int)}number, {low:,} to {high:,}.")
    return kind(number)
