"""`lerobot-rollout --strategy.type=regrasp` saves each attempt as one episode, without its pauses.

Keys:
    Space: It starts an attempt, pauses the policy, or hands back to it. In a pause, a leader with motors moves to the
        robot's pose.
    Tab: It takes over, or lets go and pauses. With a leader that has motors, the first press only pauses. Between
        attempts it lets you drive with nothing recorded.
    s, p, f: They end the attempt as a success, a partial success or a failure. The robot then returns to its first
        pose, unless `--return_to_initial_position=false`.
    Right arrow, Esc: They end the attempt with no outcome. Esc also ends the session.

A gamepad's buttons work too. After `--duration` the robot stops, and waits for your outcome. At a takeover it slides to
the leader's pose over one second, which is recorded as the person's. The policy goes on proposing, into
`complementary_info.policy_action`; if that makes the robot stutter, give `--strategy.propose=false`.

`--strategy.store` names the store, and `--strategy.policy` the policy's run. With no keyboard, `--strategy.reset_s`
starts each attempt after that many seconds, and `--strategy.attempts` ends the session. The recorder first writes each
attempt under `--strategy.recordings`, by default `STORE-recordings/ROBOT`, which `purge` reaches unless it held other
files first. LeRobot's `sim_robot` and `--interactive` are not supported.
"""

# Every lerobot command imports this module, so it imports little.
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
