"""An environment in one form, whatever its spaces: named streams, flat actions, and someone who may take over."""

from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from regrasp.capture.gym import SUCCESS_KEYS
from regrasp.capture.plugs import user_code
from regrasp.capture.samples import as_streams, camera_name
from regrasp.model.errors import RegraspError

Array = NDArray[Any]
Supervisor = Callable[[Any, Any], Any]
"""From an observation and the policy's action to its own action, or to `None` while the policy may go on.

The policy's action is `None` in a demonstration. It may have a method `reset` and an attribute `reason`.
"""


class Supervised(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`info` has `success` if the environment tells, and a flat `intervene_action` if anyone else acted."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], name: str, supervisor: Supervisor | None, most_steps: int, ends_well: bool
    ) -> None:
        super().__init__(env)
        self._name, self._supervisor, self._most_steps, self._ends_well = name, supervisor, most_steps, ends_well
        self._space, self._is_demonstrating = env.action_space, False
        with user_code(f"the actions of {name}"):
            self._width = spaces.flatdim(self._space)

    def film(self, camera: str | None, every: int, draw: Callable[[], Array]) -> None:
        """Observations gain that camera at every so many steps, and at the end."""
        self._camera, self._every, self._draw = camera and camera_name(camera), every, draw

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        with user_code(self._name):
            self._observation, info = self.env.reset(seed=seed, options=options)
        with user_code("the supervisor"):
            getattr(self._supervisor, "reset", lambda: None)()
        self._steps = 0
        return self._streams(is_last=False), info

    def demonstrated(self) -> Array:
        self._is_demonstrating = True
        if (action := self._ask(None)) is None:
            raise RegraspError("the supervisor gave no action in a demonstration. It must act when there is no policy.")
        return action

    def checked(self, action: Any) -> Array:
        flat = np.asarray(action.detach().cpu() if hasattr(action, "detach") else action, np.float32).reshape(-1)
        if len(flat) != self._width or not np.isfinite(flat).all():
            raise RegraspError(
                f"the policy's action is {np.array2string(flat, threshold=8)}, and {self._name} takes "
                f"{self._width} finite numbers. Use the robot that it was trained on."
            )
        return flat

    def step(self, action: Array) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        correction = None if self._is_demonstrating or self._supervisor is None else self._ask(action)
        with user_code(self._name):
            command = _in_space(self._space, action if correction is None else correction)
            self._observation, reward, terminated, truncated, raw_info = self.env.step(command)
            info = {str(getattr(key, "value", key)): value for key, value in raw_info.items()}
            own, is_taken = info.pop("intervene_action", None), info.pop("is_intervention", False)
            own = info.get("teleop_action", command) if own is None and is_taken else own
            if own is not None:
                info["intervene_action"] = self._flat(own)
        if correction is not None and own is None:
            info |= {"intervene_action": correction, "takeover_reason": getattr(self._supervisor, "reason", None)}
        successes = [flag for key in SUCCESS_KEYS if (flag := info.pop(key, None)) is not None]
        if successes or self._ends_well:
            info["success"] = bool(terminated) if self._ends_well else any(successes)
        self._steps += 1
        truncated = bool(truncated or (self._steps >= self._most_steps and not terminated))
        return self._streams(is_last=bool(terminated or truncated)), reward, bool(terminated), truncated, info

    def _ask(self, proposed: Array | None) -> Array | None:
        assert self._supervisor is not None
        with user_code("the supervisor"):
            own = self._supervisor(self._observation, None if proposed is None else _in_space(self._space, proposed))
            if own is None:
                return None
            if len(flat := self._flat(own)) != self._width or not np.isfinite(flat).all():
                raise RegraspError(f"the supervisor's action is {own!r}. Give one of {self._space}.")
            return self._flat(_in_space(self._space, flat))

    def _flat(self, action: Any) -> Array:
        is_box = isinstance(self._space, spaces.Box)
        return np.array(action if is_box else spaces.flatten(self._space, action), np.float32).reshape(-1)

    def _streams(self, *, is_last: bool) -> dict[str, Array]:
        with user_code(f"the observation of {self._name}"):
            streams = {name: np.array(values) for name, values in as_streams(self._observation).items()}
        if self._camera and (is_last or self._steps % self._every == 0):
            streams[self._camera] = self._draw()
        return streams


def _in_space(space: spaces.Space[Any], flat: Array) -> Any:
    """The nearest action that there is. A choice is flattened to one number for each option, and the highest wins."""
    if isinstance(space, spaces.Box):
        values = flat.reshape(space.shape)
        return (
            (values if space.dtype is None or space.dtype.kind == "f" else values.round())
            .clip(space.low, space.high)
            .astype(space.dtype)
        )
    if isinstance(space, spaces.Discrete):
        return int(space.start + flat.argmax())
    if isinstance(space, spaces.MultiBinary):
        return (flat > 0.5).reshape(space.shape).astype(space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        choices = [part.argmax() for part in np.split(flat, np.cumsum(space.nvec.flat)[:-1])]
        return (space.start + np.reshape(choices, space.shape)).astype(space.dtype)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise RegraspError(f"actions of the kind {type(space).__name__} cannot be learned. Wrap them as a Box.")
    inner = list(space.spaces.values() if isinstance(space.spaces, Mapping) else space.spaces)
    parts = map(_in_space, inner, np.split(flat, np.cumsum([spaces.flatdim(own) for own in inner])[:-1]))
    return dict(zip(space.spaces, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)
