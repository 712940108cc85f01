"""The options of `--strategy.type=regrasp`. Every lerobot command imports this, so it imports little."""

import math
from dataclasses import dataclass, field

from lerobot.rollout.configs import RolloutStrategyConfig


@RolloutStrategyConfig.register_subclass("regrasp")
@dataclass
class AttemptsConfig(RolloutStrategyConfig):
    """Save each whole attempt into a Regrasp store. `--duration` limits one attempt."""

    # By default REGRASP_STORE, else ./regrasp-store.
    store: str | None = None
    # The folder that takes each attempt as it runs. By default STORE-recordings/ROBOT.
    recordings: str | None = None
    # The name of the policy's run. By default the hash of its weights, or its name on the Hub.
    policy: str | None = None
    # Such as "{operator: ana, scene: bench}".
    context: dict[str, str] = field(default_factory=dict)
    # Stop after this many attempts; 0 goes on until Esc.
    attempts: int = 0
    # Start each attempt this many seconds after the last, without waiting for a key.
    reset_s: float | None = None
    # Keep asking the policy during a takeover. Turn it off if slow inference makes the robot stutter.
    propose: bool = True

    def __post_init__(self) -> None:
        if self.attempts < 0 or not 0 <= (self.reset_s or 0) < math.inf:
            raise ValueError("--strategy.attempts and --strategy.reset_s must be 0 or more.")
