"""Any Gymnasium environment as a robot, and one attempt on it by a policy, a supervisor, or both."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from regrasp.capture.gym import RecordEpisodes
from regrasp.capture.plugs import find, user_code
from regrasp.capture.recorder import Recorder
from regrasp.capture.samples import is_picture
from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.model.wording import suggestion

try:
    import gymnasium
except ModuleNotFoundError as error:
    raise MissingExtraError("A robot", "record") from error

from regrasp.capture.supervision import Supervised, Supervisor

if TYPE_CHECKING:
    Env = gymnasium.Env[Any, Any]

Array = NDArray[Any]
MOST_STEPS = 100_000
_USUAL_MOST_STEPS = 1000
_SAME_RATE = 0.1
_SUCCESS = ("info", "terminated")


class Acting(Protocol):
    """All that is asked of a policy. Observations are mappings with the names of an export's columns."""

    def reset(self, instruction: str, /) -> None: ...

    def act(self, observation: Mapping[str, Array], /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Attempt:
    """One attempt: the executed `actions` `(steps, width)`, and the `last` observation, after them.

    Attributes:
        success: `None` if the environment does not say.
        success_step: After how many steps it first succeeded.
        film: `env.render()` at every few steps, if that was asked for.
    """

    seed: int
    actions: Array
    last: Mapping[str, Array]
    success: bool | None
    success_step: int | None
    is_terminated: bool
    takeovers: int
    film: list[Array]

    @property
    def steps(self) -> int:
        return len(self.actions)


class Robot:
    """A Gymnasium environment, with what Regrasp must know of it. Closing it closes the environment.

    Args:
        env: An environment, a registered ID, or `MODULE:NAME` of something that makes one from `args`.
        instruction: By default the environment's attribute `instruction`, else its name.
        fps: Steps a second. By default its `dt`, else its `render_fps`.
        max_steps: When an attempt is cut off. By default the environment's own limit, else 1,000.
        camera: Also record `env.render()` under this name, at every `camera_every` steps.
        success: `info` reads `success`, `is_success` or `succeed` there. With `terminated`, ending is succeeding.
        real: It is hardware, which keeps its own pace, so recordings take their times from the clock.
    """

    def __init__(
        self,
        env: "str | Env",
        args: Mapping[str, Any] | None = None,
        *,
        instruction: str | None = None,
        fps: float | None = None,
        max_steps: int | None = None,
        camera: str | None = None,
        camera_every: int = 1,
        success: str = "info",
        real: bool = False,
    ) -> None:
        if success not in _SUCCESS:
            raise RegraspError(f"--success {success}: that is not known. {suggestion(str(success), _SUCCESS)}")
        for option, value in (("--fps", fps), ("--max-steps", max_steps), ("--camera-every", camera_every)):
            if value is not None and not 0 < value <= MOST_STEPS:
                raise RegraspError(f"{option} is {value}. Give a number above 0, and up to {MOST_STEPS:,}.")
        self.env = _made(env, **(args or {})) if isinstance(env, str) else env
        if not isinstance(self.env, gymnasium.Env):
            raise RegraspError(
                f"--env gives a {type(self.env).__name__}. Name one gymnasium.Env, not a vector of them."
            )
        spec, core = self.env.spec, self.env.unwrapped
        self.name: str = spec.id if spec else type(core).__name__
        self.instruction: str = instruction or self._attribute("instruction") or self.name
        period_s = self._attribute("dt")
        self.fps: float = fps or (round(1 / period_s, 6) if period_s else self.env.metadata.get("render_fps") or 0)
        if not 0 < self.fps < math.inf:
            self.close()
            raise RegraspError(f"{self.name}: does not say how many steps make a second. Give --fps.")
        self.max_steps: int = (
            max_steps or (spec and spec.max_episode_steps) or self._attribute("max_steps") or _USUAL_MOST_STEPS
        )
        self.camera, self.camera_every, self.success, self.real = camera, camera_every, success, real
        self._args = dict(args or {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.env.close()

    def _attribute(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None


class RobotSettings(TypedDict):
    """What must stay the same for work on a robot to be resumed. `args` has those that JSON can hold."""

    name: str
    instruction: str
    fps: float
    max_steps: int
    camera: str | None
    camera_every: int
    success: str
    real: bool
    args: dict[str, str | float]


def described(robot: Robot) -> RobotSettings:
    own = {key: value for key, value in vars(robot).items() if key in RobotSettings.__annotations__}
    args = {key: value for key, value in robot._args.items() if isinstance(value, str | int | float)}
    return cast(RobotSettings, {**own, "args": args})


def supervisor_for(robot: Robot, supervisor: Supervisor | str | None) -> Supervisor | None:
    """An import path names something that makes one from the environment."""
    if not isinstance(supervisor, str):
        return supervisor
    maker = find("--supervisor", supervisor)
    with user_code(f"--supervisor {supervisor}"):
        made: Supervisor = maker(robot.env)
    if not callable(made):
        raise RegraspError(f"--supervisor {supervisor}: gives a {type(made).__name__}. It must give a callable.")
    return made


def picture_of(robot: Robot) -> Array:
    with user_code(robot.name):
        picture = robot.env.render()
    if not is_picture(picture):
        raise RegraspError(f"{robot.name}: gives no picture. Make it with --env-arg render_mode=rgb_array.")
    return np.array(picture)


def refuse_if_blind(robot: Robot) -> None:
    with user_code(robot.name):
        robot.env.reset(seed=0)
    picture_of(robot)


def attempt(
    robot: Robot,
    seed: int,
    policy: Acting | None,
    supervisor: Supervisor | None = None,
    recorder: Recorder | None = None,
    *,
    film_every: int = 0,
) -> Attempt:
    """Run one attempt, from the layout of `seed`. With no policy, the supervisor demonstrates."""
    if isinstance(own_hz := getattr(policy, "fps", None), int | float) and abs(own_hz / robot.fps - 1) > _SAME_RATE:
        raise RegraspError(
            f"the policy learned from {own_hz:g} frames a second, and {robot.name} takes {robot.fps:g} steps. "
            f"Train it on a release with --fps {robot.fps:g}."
        )
    draw: Callable[[], Array] = lambda: picture_of(robot)  # noqa: E731
    supervised = Supervised(robot.env, robot.name, supervisor, robot.max_steps, robot.success == "terminated")
    supervised.film(robot.camera, robot.camera_every, draw)
    env: Env = supervised if recorder is None else RecordEpisodes(supervised, recorder)
    observation, info = env.reset(seed=seed)
    newest, actions, film = dict(observation), list[Array](), list[Array]()
    success, success_step, takeovers, is_helped, is_over = None, None, 0, False, False
    with user_code("the policy"):
        if policy is not None:
            goal = {"goal": info.get("goal")} if getattr(policy, "needs_goal", False) else {}
            policy.reset(robot.instruction, **goal)
    while not is_over:
        if film_every and len(actions) % film_every == 0:
            film.append(draw())
        with user_code("the policy"):
            proposed = supervised.demonstrated() if policy is None else supervised.checked(policy.act(newest))
        observation, _, is_terminated, is_truncated, info = env.step(proposed)
        newest |= observation
        was_helped, is_helped, is_over = is_helped, "intervene_action" in info, is_terminated or is_truncated
        actions.append(info.get("intervene_action", proposed))
        takeovers += is_helped and not was_helped
        if "success" in info:
            success = bool(success or info["success"])
            success_step = success_step or (len(actions) if success else None)
        if policy is not None and was_helped and not is_helped:  # Its chunk was planned for another's motion.
            with user_code("the policy"):
                policy.reset(robot.instruction)
    film += [draw()] if film_every else []
    return Attempt(seed, np.array(actions), newest, success, success_step, is_terminated, takeovers, film)


def _made(name: str, /, **args: Any) -> Any:
    module, _, attribute = name.rpartition(":")
    is_path = bool(module) and attribute.replace(".", "_").isidentifier()
    maker = find("--env", name) if is_path else None
    with user_code(f"--env {name}"):
        return maker(**args) if maker else gymnasium.make(name, **args)
