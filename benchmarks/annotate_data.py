"""MetaWorld attempts with pauses, retries, late starts and failures, whose truth is read from the simulator."""

import zlib
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from regrasp.sim.metaworld_env import HAND, OBJECT, MetaWorld

RATE_HZ = 20
"""A quarter of the simulator's own pace, so that an attempt lasts about as long as a person's."""
KINDS = {"plain": 0.5, "retry": 0.15, "late_start": 0.05, "missed_grasp": 0.1, "drop": 0.1, "stall": 0.1}
MODES = ("missed_grasp", "drop", "stall")
MOST_STEPS = 400
OPEN = np.array([0, 0, 0, -1.0])


@dataclass
class Attempt:
    """`state` is the hand's position and opening, which with `actions` and `pictures` is all that Regrasp sees."""

    kind: str
    state: np.ndarray
    actions: np.ndarray
    phases: list[str]
    is_success: bool
    fault_s: float | None
    pictures: list[np.ndarray]

    @property
    def mode(self):
        return None if self.is_success else self.kind

    @property
    def spans(self):
        spans, row = [], 0
        for name, run in groupby(self.phases):
            spans.append((name, row / RATE_HZ, (row := row + len(list(run))) / RATE_HZ))
        return spans


class Run:
    """One go at a layout, at one speed and with a tremor."""

    def __init__(self, env, layout, speed, rng):
        self.env, self.speed, self.is_success = env, speed, False
        self.observations, self.actions = [env.reset(seed=layout)[0]], []
        knots = rng.normal(0, 0.08, (MOST_STEPS // 10, 3))
        self.tremor = np.stack([np.interp(np.arange(2 * MOST_STEPS) / 20, range(len(knots)), k) for k in knots.T], 1)

    def step(self, action):
        self.actions.append(np.clip(action, -1, 1))
        observation, _, is_done, _, _ = self.env.step(self.actions[-1])
        self.observations.append(observation)
        self.is_success |= is_done

    def solve(self, pause_at=None, pause_steps=0):
        while not self.is_success and len(self.actions) < MOST_STEPS:
            action = self.env.expert(self.observations[-1])
            action[:3] = self.speed * (action[:3] + self.tremor[len(self.actions)])
            self.step(action)
            for _ in range(pause_steps if len(self.actions) == pause_at else 0):
                self.step(action * (0, 0, 0, 1))

    def withdraw(self, rng):
        way = np.append(self.speed * rng.normal((0, -0.3, 0.8), 0.15), -1)
        phases = ["let go"] * rng.integers(8, 14) + ["retreat"] * rng.integers(14, 24)
        for phase in phases:
            self.step(OPEN if phase == "let go" else way)
        return phases

    def moved_at(self):
        """The step at which the object first leaves its place."""
        objects = np.array(self.observations)[8:, OBJECT]  # It settles first.
        return 8 + int(np.argmax(np.linalg.norm(objects - objects[0], axis=1) > 0.015))


def attempts(task, count, filmed=0):
    """The first `filmed` have their first and last pictures."""
    rng, found = np.random.default_rng(zlib.crc32(task.encode())), []
    with MetaWorld(task, most_steps=10**6) as env:
        while len(found) < count:
            if made := attempt(env, str(rng.choice(list(KINDS), p=list(KINDS.values()))), rng, len(found) < filmed):
                found.append(made)
    return found


def attempt(env, kind, rng, is_filmed):
    """A flawed attempt replays a success with one thing changed, as a policy that does not notice would."""
    layout, speed = int(rng.integers(2**31)), rng.uniform(0.5, 1)
    run = good = Run(env, layout, speed, rng)
    pictures = [env.render()] if is_filmed else []
    good.solve(int(rng.integers(10, 70)), int(rng.integers(20, 60)) * (rng.random() < 0.3))
    if not good.is_success or (moved := good.moved_at()) < 15:
        return None
    script, fault = np.array(good.actions), None
    halfway = moved + int(rng.uniform(0.1, 0.6) * (len(script) - moved))
    if kind in ("retry", "missed_grasp"):
        angle, fault = rng.uniform(0, 2 * np.pi), moved
        run = Run(env, layout, speed, rng)
        script[:14, :2] += 0.55 * np.array([np.cos(angle), np.sin(angle)])
        script = script[: moved + 3] if kind == "retry" else script
    elif kind == "drop":
        run, fault = Run(env, layout, speed, rng), halfway
        script[halfway:, 3] = -1
        script[halfway : halfway + 12, 2] += 0.6
    elif kind == "stall":
        run, fault = Run(env, layout, speed, rng), halfway
        script = np.vstack([script[:halfway], np.tile(script[halfway] * (0, 0, 0, 1), (40, 1))])
        script[halfway:, :3] += rng.normal(0, 0.05, (40, 3))
    for action in script if run is not good else ():
        run.step(action)
    if kind == "retry":
        for _ in range(rng.integers(12, 18)):
            run.step(OPEN + np.array([0, 0, 0.8, 0]))
        resumed = len(run.actions)
        run.solve()
    if kind not in MODES and not run.is_success:
        return None
    grip = good.observations[moved - 2][HAND] - good.observations[moved - 2][OBJECT]
    phases = true_phases(good.observations[:-1], grip)[: len(script)]
    if kind == "retry":
        phases += ["reach"] * (resumed - len(script)) + true_phases(run.observations[resumed:-1], grip)
    if kind == "stall":
        phases[halfway:] = [phases[halfway]] * (len(script) - halfway)
    else:
        phases += run.withdraw(rng)
    seen = np.array(run.observations[:-1])
    first = phases.index("lower") if kind == "late_start" and "lower" in phases else 0
    fault_s = None if run.is_success else fault / RATE_HZ
    pictures += [env.render()] if is_filmed else []
    state, actions = seen[first:, :4].astype(np.float32), np.array(run.actions[first:], np.float32)
    return Attempt(kind, state, actions, phases[first:], run.is_success, fault_s, pictures)


def true_phases(observations, grip):
    """From where the hand is beside the object, and when the object goes with it.

    `grip` is where the hand holds the object, seen from the object. A replay has the phases of what it replays.
    """
    phases, phase, rest = [], "reach", None
    for observation in observations:
        offset = observation[HAND] - observation[OBJECT] - grip
        if phase == "reach" and np.hypot(*offset[:2]) < 0.05:
            phase = "lower"
        if phase == "lower" and np.linalg.norm(offset) < 0.03:
            phase, rest = "take hold", observation[OBJECT]
        if phase == "take hold" and np.linalg.norm(observation[OBJECT] - rest) > 0.015:
            phase = "move it"
        phases.append(phase)
    return phases
