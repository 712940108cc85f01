"""A robot that is not MetaWorld: a puck that drifts in a crosswind, and must be steered into a dock."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.dataset

LEFT, RIGHT = "Slide the red block", "Lift the blue ball"


class Docking(gymnasium.Env):
    """`side` is where the dock is, -1 or 1, which nothing but the instruction tells."""

    def __init__(self, side=1, max_steps=30, tells=True, render_mode="rgb_array"):
        self.metadata, self.render_mode = {"render_fps": 10, "render_modes": ["rgb_array"]}, render_mode
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))
        self.observation_space = gymnasium.spaces.Dict({"state": gymnasium.spaces.Box(-9, 9, (2,))})
        self.dock, self.instruction = np.array([0.7 * side, 0.0]), RIGHT if side > 0 else LEFT
        self.max_steps, self._tells = max_steps, tells

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform([-0.3, -1], [0.3, 1])
        return self._seen(), {"goal": {"state": self.dock}}

    def step(self, action):
        self.place = (self.place + 0.1 * action + [0, 0.03 * self.place[1]]).clip(-1.2, 1.2)
        is_docked = bool(np.linalg.norm(self.place - self.dock) < 0.15)
        return self._seen(), 0.0, is_docked, False, {"success": is_docked} if self._tells else {}

    def render(self):
        if self.render_mode is None:
            return None
        rows, columns = np.mgrid[:32, :32] / 13 - 1.2
        blob = np.exp(-((columns - self.place[0]) ** 2 + (rows - self.place[1]) ** 2) * 3)
        return (np.dstack([60 + 150 * blob, 90 + 40 * rows, 90 + 40 * columns])).astype(np.uint8)

    def _seen(self):
        return {"state": self.place.astype(np.float32)}


class Pilot:
    """Takes over for four steps when the policy heads away from the dock."""

    reason = "off_course"

    def __init__(self, env):
        self._env = env.unwrapped

    def reset(self):
        self._left = 0

    def __call__(self, observation, proposed):
        own = (4 * (self._env.dock - observation["state"])).clip(-1, 1)
        if proposed is not None and not self._left and np.abs(proposed - own).max() > 0.8:
            self._left = 4
        if proposed is None or self._left:
            self._left = max(self._left - 1, 0)
            return own
        return None


class Wanderer:
    """Plays: it visits one place after another."""

    def __init__(self, env):
        self._env, self._steps = env.unwrapped, 0

    def __call__(self, observation, proposed):
        if self._steps % 12 == 0:
            self._place = self._env.np_random.uniform(-1, 1, 2)
        self._steps += 1
        return (4 * (self._place - observation["state"])).clip(-1, 1)


class Linear:
    """What the outside trainer below makes."""

    def __init__(self, checkpoint):
        self._weights = np.array(json.loads((checkpoint / "weights.json").read_text()))

    def reset(self, instruction):
        pass

    def act(self, observation):
        return np.append(observation["observation.state"], 1) @ self._weights


def train(dataset, output, **_):
    """It knows nothing of Regrasp, and reads the export as LeRobot's trainers would."""
    table = pyarrow.dataset.dataset(Path(dataset) / "data").to_table()
    states, actions = (np.array(table[name].to_pylist()) for name in ("observation.state", "action"))
    weights = np.linalg.lstsq(np.column_stack([states, np.ones(len(states))]), actions, rcond=None)[0]
    Path(output).mkdir(exist_ok=True)
    (Path(output) / "weights.json").write_text(json.dumps(weights.tolist()))


if __name__ == "__main__":
    train(*sys.argv[1:])
