"""Attempts at a MetaWorld task by its expert and by flawed copies of it, graded by the simulator and recorded."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regrasp.capture.recorder import Recorder
from regrasp.model.errors import RegraspError
from regrasp.sim.metaworld_env import GOAL, HAND, OBJECT, Array, MetaWorld

Policy = Callable[[Array, int], Array]
"""From an observation and the step's number to an action."""

STEPS_PER_FRAME = 5
FLAWS = ("misjudges", "weak", "wanders")
_REMAINING = {"partial": (0.1, 0.4), "failure": (0.6, np.inf)}
_TREMOR = 0.1
_MOST_STEPS = 200
_TRIES_PER_FLAW = 5
_MOST_TRIES, _MOST_LAYOUTS = 90, 12
_MIMED_SHARE, _UNMOVED_M = 0.25, 0.005


@dataclass(frozen=True, eq=False)
class ScriptedAttempt:
    """`observations` has one more row than `actions`. A `partial` outcome is a near miss."""

    layout: int
    actions: Array
    observations: Array
    outcome: str
    flaw: str | None = None
    is_helped: Array | None = None


def attempt(env: MetaWorld, layout: int, policy: Policy, steps: int | None = None) -> ScriptedAttempt:
    """Runs for `steps`, or else to the first frame that shows success."""
    observations, actions, is_success = [env.reset(seed=layout)[0]], [], False
    for step in range(steps or _MOST_STEPS):
        actions.append(np.clip(policy(observations[-1], step), -1, 1).astype(np.float32))
        observation, _, is_done, _, _ = env.step(actions[-1])
        observations.append(observation)
        is_success |= is_done
        if is_success and len(actions) % STEPS_PER_FRAME == 0:
            break
    return ScriptedAttempt(layout, np.array(actions), np.array(observations), "success" if is_success else "failure")


def demonstration(env: MetaWorld, rng: np.random.Generator) -> ScriptedAttempt:
    """A success on a new layout. It has the tremor that flawed attempts have, so that tells them not apart."""
    for _ in range(_MOST_TRIES):
        found = attempt(env, int(rng.integers(2**31)), flawed(env, None, 0, _MOST_STEPS, rng))
        if found.outcome == "success":
            return found
    raise RegraspError(f"MetaWorld's expert does not solve {env.task}. Install the version in constraints.txt.")


def falling_short(
    env: MetaWorld, success: ScriptedAttempt, outcome: str, rng: np.random.Generator
) -> ScriptedAttempt | None:
    """A near miss (`partial`) or a `failure` on the layout of `success`, and exactly as long."""
    (nearest, furthest), steps = _REMAINING[outcome], len(success.actions)
    for _ in range(_MOST_TRIES // _TRIES_PER_FLAW):
        flaw, seed, low, high = str(rng.choice(FLAWS)), int(rng.integers(2**31)), 0.0, 1.0
        for _ in range(_TRIES_PER_FLAW):
            strength = float(low + (high - low) * rng.uniform(*((0.2, 0.6) if outcome == "partial" else (0.6, 1))))
            found = attempt(env, success.layout, flawed(env, flaw, strength, steps, np.random.default_rng(seed)), steps)
            left = 0.0 if found.outcome == "success" else remaining(found, success)
            if nearest <= left <= furthest:
                return replace(found, outcome=outcome, flaw=flaw)
            low, high = (strength, high) if left < nearest else (low, strength)
    return None


def mime(env: MetaWorld, success: ScriptedAttempt, rng: np.random.Generator) -> ScriptedAttempt | None:
    """The actions of `success` on another layout, where they fail and hardly move the object."""

    def moved(one: ScriptedAttempt) -> float:
        return float(np.linalg.norm(one.observations[-1, OBJECT] - one.observations[STEPS_PER_FRAME, OBJECT]))

    for _ in range(_MOST_LAYOUTS):
        found = attempt(env, int(rng.integers(2**31)), lambda _, step: success.actions[step], len(success.actions))
        if found.outcome != "success" and moved(found) <= max(_MIMED_SHARE * moved(success), _UNMOVED_M):
            return replace(found, flaw="mime")
    return None


def remaining(attempted: ScriptedAttempt, success: ScriptedAttempt) -> float:
    """How far hand and object ended from where they did in `success`, as a share of the furthest they were in that."""

    def distance(observations: Array) -> Array:
        offsets = observations - success.observations[-1]
        return np.asarray(sum(np.linalg.norm(offsets[..., part], axis=-1) for part in (HAND, OBJECT)))

    return float(distance(attempted.observations[-1]) / distance(success.observations).max())


def flawed(env: MetaWorld, flaw: str | None, strength: float, steps: int, rng: np.random.Generator) -> Policy:
    """The expert with a tremor, and with one of `FLAWS` at a `strength` from 0 to 1."""
    tremor, stray = _TREMOR * _smooth_noise(steps, rng), _smooth_noise(steps, rng)
    offset = rng.normal(size=3) * (1, 1, 0.5)
    offset *= 0.35 * strength / np.linalg.norm(offset)

    def policy(observation: Array, step: int) -> Array:
        perceived = observation.copy()
        if flaw == "misjudges":
            perceived[OBJECT] += offset
            perceived[GOAL] += offset
        action = env.expert(perceived)
        if flaw == "weak":
            action[:3] *= 1 - 0.9 * strength
        if flaw == "wanders" and step >= steps * (1 - strength):
            action[:3] = 0.6 * stray[step]
        action[:3] += tremor[step]
        return action

    return policy


def supervised(env: MetaWorld, rng: np.random.Generator) -> ScriptedAttempt:
    """A policy that may begin to wander, and a supervisor who takes over once its hand is 12 cm off course."""
    steady, stray = flawed(env, None, 0, _MOST_STEPS, rng), 0.4 * _smooth_noise(_MOST_STEPS, rng)
    astray_from = int(rng.integers(10, 45)) if rng.random() < 0.6 else _MOST_STEPS
    last_good, is_helped = np.zeros(3), np.zeros(_MOST_STEPS, bool)

    def policy(observation: Array, step: int) -> Array:
        action = steady(observation, step)
        if step <= astray_from:
            last_good[:] = observation[HAND]
        elif not is_helped.any() and np.linalg.norm(observation[HAND] - last_good) > 0.12:
            is_helped[step : step + 25] = True
        if step > astray_from and not is_helped.any():
            action[:3] = stray[step]
        return action

    found = attempt(env, int(rng.integers(2**31)), policy)
    return replace(found, is_helped=is_helped[: len(found.actions)])


def record(env: MetaWorld, attempted: ScriptedAttempt, recorder: Recorder, *, camera: str | None = "corner") -> None:
    """Replay an attempt. Only every fifth step is drawn; one more step than it had shows where it ended."""
    observation, _ = env.reset(seed=attempted.layout)
    recorder.start(env.instruction, task_script=env.task, **({"flaw": attempted.flaw} if attempted.flaw else {}))
    for step, action in enumerate([*attempted.actions, attempted.actions[-1]]):
        if attempted.is_helped is not None and attempted.is_helped[min(step, len(attempted.is_helped) - 1)]:
            recorder.takeover("off_course")
        else:
            recorder.hand_back()
        if camera and step % STEPS_PER_FRAME == 0:
            recorder.image(camera, env.render())
        recorder.step(action, {"state": observation[:4], "environment_state": observation[4:]})
        observation = env.step(action)[0]
    recorder.end(attempted.outcome, terminated=attempted.outcome == "success", truncated=attempted.outcome != "success")


def _smooth_noise(steps: int, rng: np.random.Generator) -> Array:
    """Three channels of about unit size, which change course every 20 steps."""
    knots = rng.normal(size=(steps // 20 + 2, 3))
    return np.stack([np.interp(np.arange(steps) / 20, np.arange(len(knots)), one) for one in knots.T], axis=1)
