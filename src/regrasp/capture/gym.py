"""A Gymnasium wrapper on the recorder."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any, SupportsFloat

from regrasp.capture.recorder import Recorder
from regrasp.capture.samples import is_picture
from regrasp.model.errors import MissingExtraError, RegraspError

if TYPE_CHECKING:
    import gymnasium

    _Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
else:
    try:
        import gymnasium

        _Wrapper = gymnasium.Wrapper
    except ModuleNotFoundError:  # Only making one needs the extra.
        gymnasium, _Wrapper = None, object

SUCCESS_KEYS = ("success", "is_success", "succeed")


class RecordEpisodes(_Wrapper):
    """Records each step with the observation that its action was chosen from, and the final observation after them.

    Closing it closes the recorder.

    Put it outside the wrapper through which a person takes over. From `info` it reads `intervene_action`, or
    `is_intervention` with `teleop_action`; `takeover_reason`, `phase`, `control_mode` and `safety_stop`; and
    `success`, `is_success` or `succeed`, without which the outcome stays unknown.

    Args:
        render_as: Also record `env.render()`, as the camera of this name.
    """

    def __init__(self, env: "gymnasium.Env[Any, Any]", recorder: Recorder, *, render_as: str | None = None) -> None:
        if gymnasium is None:
            raise MissingExtraError("The Gymnasium wrapper", "record")
        if not isinstance(env, gymnasium.Env):
            raise RegraspError(f"{type(env).__name__} is no gymnasium.Env. In a vector, wrap each environment.")
        super().__init__(env)
        self.recorder, self._camera = recorder, render_as
        self._observation: Any = None
        self._success: bool | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._abandon()
        observation, info = self.env.reset(seed=seed, options=options)
        self.recorder.start(None, **({} if seed is None else {"seed": seed}))
        self._observe(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        proposed = deepcopy(action)  # An environment may clip it in place.
        observation, reward, terminated, truncated, info = self.env.step(action)
        recorder, signals = self.recorder, {str(getattr(key, "value", key)): value for key, value in info.items()}
        executed = signals.get("intervene_action")
        if executed is not None or signals.get("is_intervention"):
            executed = signals.get("teleop_action") if executed is None else executed
            recorder.takeover(signals.get("takeover_reason"))
        else:
            recorder.hand_back()
        for key, mark in (("phase", recorder.phase), ("control_mode", recorder.mode)):
            if signals.get(key) is not None:
                mark(signals[key])
        if stop := signals.get("safety_stop"):
            recorder.safety_stop(stop if isinstance(stop, str) else "stop")
        recorder.step(
            proposed if executed is None else executed, self._observation, proposed=proposed, reward=float(reward)
        )
        for key in SUCCESS_KEYS:
            if signals.get(key) is not None:
                self._success = bool(self._success or signals[key])
        self._observe(observation)
        if terminated or truncated:
            self._end(self._success, terminated=bool(terminated), truncated=bool(truncated))
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._abandon()
        try:
            self.recorder.close()
        finally:
            super().close()

    def _abandon(self) -> None:
        """An attempt that was broken off has not failed."""
        self._end(self._success or None, terminated=False, truncated=True)

    def _end(self, outcome: bool | None, *, terminated: bool, truncated: bool) -> None:
        final, self._observation, self._success = self._observation, None, None
        self.recorder.end(outcome, terminated=terminated, truncated=truncated, observation=final)

    def _observe(self, observation: Any) -> None:
        self._observation = deepcopy(observation)
        if self._camera:
            if not is_picture(frame := deepcopy(self.env.render())):
                raise RegraspError('render_as: the environment gives no picture. Make it with render_mode="rgb_array".')
            parts = dict(enumerate(self._observation)) if isinstance(self._observation, tuple) else self._observation
            parts = parts if isinstance(parts, dict) else {"camera" if is_picture(parts) else "state": parts}
            self._observation = {**parts, self._camera: frame}
