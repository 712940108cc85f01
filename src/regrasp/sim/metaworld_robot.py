"""MetaWorld as a robot for policies: named observations, the contact wrench, disturbances, and a supervisor.

`MetaWorldRobot` takes any of MetaWorld's 50 tasks as its `task`. `Supervisor` is MetaWorld's expert, who demonstrates,
or helps for 15 steps when the policy strays or is stuck. `Demonstrator` is that expert with an unsteady hand.
`regrasp.sim.metaworld_play:Player` knows no task, and carries, pushes and pokes the object. Use it with `--play
--env-arg play=true`.
"""

from typing import Any

import gymnasium
import numpy as np

from regrasp.model.errors import RegraspError
from regrasp.sim.metaworld_env import GOAL, HAND, OBJECT, Array, MetaWorld

_SECOND_OBJECT = slice(11, 14)
_KNOCK_STEPS, _KNOCK_M, _SHOVE_M = (15, 50), (0.02, 0.03), 0.04

Observation = dict[str, Array]


class MetaWorldRobot(gymnasium.Env[Any, Array]):
    """Offsets between hand, object and goal are observed beside the positions.

    Args:
        wrench: Also observe the force and torque that contacts put on the gripper.
        disturb: Once in each attempt, the object is knocked 2 to 3 cm aside, held or not, and the hand shoved 4 cm.
        goals: At reset, `info["goal"]` is what the expert saw when it had finished on that layout.
        stop_at_success: If false, the end of an attempt gives nothing away.
        play: There is no task, so nothing succeeds. It ends when the object is out of reach.
    """

    def __init__(
        self,
        task: str,
        *,
        max_steps: int = 200,
        pixels: int = 126,
        wrench: bool = False,
        disturb: bool = False,
        goals: bool = False,
        stop_at_success: bool = True,
        play: bool = False,
    ) -> None:
        self.world = MetaWorld(task, pixels=pixels, most_steps=max_steps)
        if (disturb or play) and not self.world.has_loose_object:
            raise RegraspError(f"{task}: has no loose object to knock or to play with. Choose a task such as push.")
        self.instruction, self.max_steps = self.world.instruction, max_steps
        self.metadata, self.render_mode = self.world.metadata, self.world.render_mode
        self._has_wrench, self._is_disturbed, self._has_goals = wrench, disturb, goals
        self._stops, self._is_play = stop_at_success, play
        widths = {"state": 3, "gripper": 1, "environment_state": 6, "object_offset": 3, "goal": 3, "goal_offset": 3}
        widths |= {"wrench": 6} if wrench else {}
        self.action_space = self.world.action_space
        self.observation_space = gymnasium.spaces.Dict(
            {name: gymnasium.spaces.Box(-np.inf, np.inf, (width,)) for name, width in widths.items()}
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        layout = int(self.np_random.integers(2**31))
        self._steps, self._knock_at = 0, int(self.np_random.integers(*_KNOCK_STEPS)) if self._is_disturbed else -1
        info = {"goal": self._rehearse(layout)} if self._has_goals else {}
        self.raw = self.world.reset(seed=layout)[0]
        self._table_m = self.raw[OBJECT][2]
        return self._observe(), info

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._steps == self._knock_at:
            angle, shove = self.np_random.uniform(0, 2 * np.pi), self.np_random.normal(size=3)
            aside = self.np_random.uniform(*_KNOCK_M) * np.array([np.cos(angle), np.sin(angle), 0])
            self.world.disturb(aside, _SHOVE_M * shove / np.linalg.norm(shove))
        self.raw, reward, is_success, _, info = self.world.step(action)
        self._steps += 1
        is_late = self._steps >= self.max_steps
        if self._is_play:
            x, y, z = self.raw[OBJECT]
            is_lost = abs(x) > 0.35 or not 0.45 < y < 0.95 or z < self._table_m - 0.03
            return self._observe(), 0.0, False, bool(is_late or is_lost), {}
        is_done = is_success and self._stops
        return self._observe(), reward, is_done, is_late and not is_done, info

    def expert(self) -> Array:
        return self.world.expert(self.raw)

    def render(self) -> Any:
        return self.world.render()

    def close(self) -> None:
        self.world.close()

    def _observe(self) -> Observation:
        hand, thing, goal = self.raw[HAND], self.raw[OBJECT], self.raw[GOAL]
        parts = {
            "state": hand,
            "gripper": self.raw[3:4],
            "environment_state": np.concatenate([thing, self.raw[_SECOND_OBJECT]]),
            "object_offset": thing - hand,
            "goal": goal,
            "goal_offset": goal - thing,
            **({"wrench": self.world.wrench()} if self._has_wrench else {}),
        }
        return {name: values.astype(np.float32) for name, values in parts.items()}

    def _rehearse(self, layout: int) -> Observation:
        self.raw, is_done, is_late = self.world.reset(seed=layout)[0], False, False
        while not (is_done or is_late):
            self.raw, _, is_done, is_late, _ = self.world.step(self.expert())
        return self._observe()


class Demonstrator:
    """The expert with an unsteady hand, as a person has. Its demonstrations then show how to get back on course."""

    def __init__(self, env: Any, *, tremor: float = 0.3) -> None:
        self._env, self._size = env.unwrapped, tremor

    def reset(self) -> None:
        self._tremor = self._env.np_random.normal(size=3)

    def __call__(self, observation: Observation, proposed: Array | None) -> Array:
        self._tremor = 0.9 * self._tremor + 0.436 * self._env.np_random.normal(size=3)  # It stays of unit size.
        return np.asarray(self._env.expert() + np.append(self._size * self._tremor, 0)).clip(-1, 1)


class Supervisor:
    """MetaWorld's expert, who watches for a policy that goes astray or gets stuck, helps, and hands back.

    The policy is astray when its actions, summed with a memory of about ten steps, are `astray` full steps from the
    expert's, and stuck when its hand has not moved 5 mm in `patience` steps. Help lasts `help_steps`.
    With a `tremor`, it demonstrates and helps with the unsteady hand of `Demonstrator`.
    """

    def __init__(
        self, env: Any, *, astray: float = 4, patience: int = 20, help_steps: int = 15, tremor: float = 0
    ) -> None:
        if not isinstance(env.unwrapped, MetaWorldRobot):
            raise RegraspError("this supervisor knows only MetaWorld. Name one for your robot.")
        self._env, self._astray, self._patience, self._help_steps = env.unwrapped, astray, patience, help_steps
        self._unsteady = Demonstrator(env, tremor=tremor) if tremor else None
        self.reason: str | None = None
        self.reset()

    def reset(self) -> None:
        if self._unsteady:
            self._unsteady.reset()
        self._drift: Array = np.zeros(4)
        self._hands, self._left = list[Array](), 0

    def __call__(self, observation: Observation, proposed: Array | None) -> Array | None:
        if proposed is None:
            return self._act(observation)
        if not self._left:
            self._drift = 0.9 * self._drift + proposed - self._env.expert()
            self._hands.append(observation["state"])
            recent = self._hands[-self._patience :]
            is_stuck = len(recent) == self._patience and np.ptp(recent, axis=0).max() < 0.005
            if not is_stuck and np.linalg.norm(self._drift) <= self._astray:
                return None
            self.reset()
            self.reason, self._left = "stuck" if is_stuck else "off_course", self._help_steps
        self._left -= 1
        return self._act(observation)

    def _act(self, observation: Observation) -> Array:
        own: Array = self._unsteady(observation, None) if self._unsteady else self._env.expert()
        return own
