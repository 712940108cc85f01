"""What each method is called, and its settings under each preset."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

METHODS = ("bc", "recap", "iql", "gcbc", "lmp", "executor")


@dataclass(frozen=True)
class Settings:
    """`docs/policies.md` explains each. Lengths of time are in frames."""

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
    def points(self) -> int:
        """How many actions a network gives for one chunk."""
        return self.knots or self.chunk


_CPU: dict[str, dict[str, Any]] = {
    "iql": {"execute": 8, "knots": 1, "widths": (128, 128), "word_noise": 1.5},
    "gcbc": {"horizon": 96},
    "lmp": {"horizon": 96},
    "executor": {"horizon": 12, "replan": 8, "noise": 0.25},
}
_LARGE = {"steps": 100_000, "batch": 256, "rate": 3e-4, "widths": (768, 512, 256), "per_second": 30}
_PAPER: dict[str, dict[str, Any]] = {
    "iql": {"rate": 1e-3, "chunk": 1, "execute": 1, "discount": 0.99, "critics": 10, "target_rate": 0.005}
    | {"online_rate": 1e-4, "warm_up": 4000, "updates": 4, "noise": 0},
    "recap": {"chunk": 50, "execute": 25, "guidance": 1.5},
    "gcbc": {"widths": (2048,) * 4},
    "lmp": {"widths": (2048,) * 4, "plan": 256},
    "executor": {"chunk": 18, "execute": 3, "horizon": 18, "replan": 6},
}
PRESETS = {"cpu": _CPU, "paper": {method: _LARGE | _PAPER.get(method, {}) for method in METHODS}}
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


def settings_for(method: str, preset: str, given: Mapping[str, Any] | None) -> Settings:
    for option, value, choices in (("--method", method, METHODS), ("--preset", preset, PRESETS)):
        if value not in choices:
            raise RegraspError(f"{option} {value}: that is not known. {suggestion(str(value), choices)}")
    usual, given = replace(Settings(), **PRESETS[preset].get(method, {})), dict(given or {})
    if "chunk" in given:
        chunk = _checked("chunk", given["chunk"], int)
        given = {"execute": chunk if method == "iql" else min(usual.execute, chunk), **given}
    found = changed(usual, given)
    if max(found.execute, found.knots) > found.chunk or (method == "iql" and found.execute != found.chunk):
        raise RegraspError(f"--set: execute and knots are at most chunk ({found.chunk}), and iql executes all of it.")
    if method == "executor" and found.replan > found.horizon:
        raise RegraspError(f"--set: replan is at most horizon ({found.horizon}), or the future would have passed.")
    return found


def changed(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """Values may be text, as from the command line."""
    own, found = asdict(settings), dict[str, Any]()
    for name, value in given.items():
        if name not in own:
            raise RegraspError(f"--set {name}: that is no setting. {suggestion(str(name), own)}")
        if name != "widths":
            found[name] = _checked(name, value, Settings.__annotations__[name])
        elif 0 < len(parts := value if isinstance(value, list | tuple) else str(value).split(",")) <= _MOST_LAYERS:
            found[name] = tuple(_checked(name, part, int) for part in parts)
        else:
            raise RegraspError(f"--set widths: give 1 to {_MOST_LAYERS} layers, as in widths=256,256.")
    return replace(settings, **found)


def _checked(name: str, value: Any, kind: type) -> Any:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    low, high = _RANGES[name]
    if not low <= number <= high or (kind is int and not number.is_integer()):
        raise RegraspError(f"--set {name} is {value!r}. Give a {'whole ' * (kind is int)}number, {low:,} to {high:,}.")
    return kind(number)
