"""The control loop. lerobot finds `Attempts` here by the name of `AttemptsConfig`."""

import math
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from lerobot.common.control_utils import teleop_smooth_move_to, teleop_supports_feedback
from lerobot.processor import (
    policy_output_to_transition,
    robot_action_to_transition,
    transition_to_policy_action,
    transition_to_robot_action,
)
from lerobot.rollout import RolloutContext
from lerobot.rollout.strategies.core import RolloutStrategy, send_next_action
from lerobot.utils.cycle_timer import CycleTimer
from lerobot.utils.feature_utils import build_dataset_frame
from lerobot.utils.utils import log_say

from lerobot_strategy_regrasp.config import AttemptsConfig
from lerobot_strategy_regrasp.controls import HELP, Controls, Request
from lerobot_strategy_regrasp.saving import Action, AttemptSaver
from regrasp.cli.output import say
from regrasp.model.errors import RegraspError

_OUTCOMES = {Request.SUCCESS: "success", Request.PARTIAL: "partial", Request.FAILURE: "failure", Request.UNKNOWN: None}
_SLIDE_S, _HOMING_S = 1.0, 2.0


class Driver(Enum):
    NOBODY = auto()
    POLICY = auto()
    PERSON = auto()


class Attempts(RolloutStrategy):
    """Between attempts a person may drive too, to reset the scene, and nothing is recorded."""

    config: AttemptsConfig
    _controls: Controls | None = None
    _due_s = math.inf

    def setup(self, ctx: RolloutContext) -> None:
        self._ctx, self._cfg, self._teleop = ctx, ctx.runtime.cfg, ctx.hardware.teleop
        self._is_actuated = self._teleop is not None and teleop_supports_feedback(self._teleop)
        try:
            self._saver = AttemptSaver(self.config, ctx)
        except RegraspError as error:
            raise SystemExit(f"Error: {error}") from None
        self._controls = Controls(self._teleop)
        if not self._controls.has_keyboard and self.config.reset_s is None:
            raise SystemExit("Error: no keyboard can start an attempt. Use a terminal, or give --strategy.reset_s.")
        self._init_engine(ctx)

    def run(self, ctx: RolloutContext) -> None:
        self._timer = CycleTimer(self._cfg.fps, self._interpolator.multiplier)
        self._driver, self._is_open = Driver.NOBODY, False
        self._last_action: Action | None = None
        say(f"{HELP}.")
        self._await_next()
        try:
            while not ctx.runtime.shutdown_event.is_set() and self._saver.saved < (self.config.attempts or math.inf):
                assert self._controls
                if (request := self._controls.next()) is Request.STOP:
                    break
                self._obey(request)
                self._tick(self._timer, new_cycle=self._interpolator.needs_new_action())
                self._drive(ctx.hardware.robot_wrapper.get_observation())
                self._timer.wait()
            self._hand_to(Driver.NOBODY)
        except BaseException as error:
            self._engine.pause()
            self._saver.close(error)
            raise
        self._saver.close(None)
        self._timer.log_run_summary()

    def teardown(self, ctx: RolloutContext) -> None:
        if self._controls:
            self._controls.close()
        self._teardown_hardware(ctx.hardware, ctx.runtime.cfg.return_to_initial_position)

    @property
    def _is_out_of_time(self) -> bool:
        return bool(0 < self._cfg.duration <= self._saver.steps / self._cfg.fps)

    def _obey(self, request: Request | None) -> None:
        is_unattended = self.config.reset_s is not None
        if self._saver.steps and (request in _OUTCOMES or (self._is_out_of_time and is_unattended)):
            self._finish(_OUTCOMES.get(request or Request.UNKNOWN))
        elif self._is_out_of_time:
            if self._driver is not Driver.NOBODY:
                self._hand_to(Driver.NOBODY)
                say("Time is up. Press s, p or f for the outcome, or Right for none.")
        elif request is Request.PAUSE_OR_RESUME and self._driver is Driver.POLICY:
            self._pause()
        elif request is Request.PAUSE_OR_RESUME or (self._driver is Driver.NOBODY and time.monotonic() >= self._due_s):
            if not self._is_open:
                self._is_open, self._due_s = True, math.inf
                log_say(f"Attempt {self._saver.saved + 1}", self._cfg.play_sounds)
            self._hand_to(Driver.POLICY)
        elif request is Request.RELEASE and self._driver is Driver.PERSON:
            self._hand_to(Driver.POLICY if self._is_open else Driver.NOBODY)
        elif request is Request.CORRECT and self._driver is Driver.POLICY and self._is_actuated:
            self._pause()  # The leader would drop if it were freed before a hand is on it.
        elif request is Request.CORRECT and self._driver is Driver.PERSON:
            self._hand_to(Driver.NOBODY)
        elif request in (Request.CORRECT, Request.GRIP) and self._teleop is not None:
            self._hand_to(Driver.PERSON)

    def _pause(self) -> None:
        """A leader with motors moves to where the robot is."""
        self._hand_to(Driver.NOBODY)
        if self._is_actuated and self._last_action:
            teleop_smooth_move_to(self._teleop, self._last_action)
            self._timer.restart()

    def _hand_to(self, driver: Driver) -> None:
        if self._driver is Driver.POLICY:
            self._engine.pause()
            self.hold_control_state(self._ctx.hardware)
        if self._is_actuated and self._driver is Driver.PERSON and driver is Driver.NOBODY:
            self._teleop.enable_torque()
        elif self._is_actuated and driver is not Driver.NOBODY:
            self._teleop.disable_torque()
        if driver is Driver.NOBODY:
            self._saver.pause()
        else:
            self.reset_control_state()  # Its queued actions were planned for another's motion.
        if driver is Driver.POLICY:
            self._engine.resume()
        elif driver is Driver.PERSON:
            self._ctx.processors.teleop_action_processor.reset()
        self._driver, self._ticks, self._offsets = driver, 0, dict[str, float]()
        self._timer.restart()

    def _finish(self, outcome: str | None) -> None:
        is_truncated = outcome is None or self._is_out_of_time
        self._hand_to(Driver.NOBODY)
        self._saver.end(outcome, is_truncated=is_truncated)
        self._is_open = False
        if self._saver.saved != self.config.attempts:
            if self._cfg.return_to_initial_position:
                self.return_to_initial_position(self._ctx.hardware, _HOMING_S)
                self._last_action = None
            self._await_next()

    def _await_next(self) -> None:
        assert self._controls
        self._controls.forget()
        reset_s = self.config.reset_s
        self._due_s = time.monotonic() + (math.inf if reset_s is None else reset_s)
        say("Reset the scene, then press Space." if reset_s is None else f"The next attempt starts in {reset_s:g} s.")
        self._timer.restart()

    def _drive(self, raw: Mapping[str, Any]) -> None:
        if self._driver is Driver.POLICY:
            self._drive_by_policy(raw)
        elif self._driver is Driver.PERSON:
            self._drive_by_person(raw)
        elif self._ctx.hardware.robot_wrapper.supports_hold:
            self._ctx.hardware.robot_wrapper.hold()

    def _drive_by_policy(self, raw: Mapping[str, Any]) -> None:
        observation = self._process_observation_and_notify(self._ctx.processors, raw)
        if self._handle_warmup(self._cfg.use_torch_compile, self._timer):
            return
        if (step := send_next_action(observation, raw, self._ctx, self._interpolator, self._timer)) is not None:
            self._last_action = action = transition_to_robot_action(step)
            self._log_telemetry(observation, step, self._ctx.runtime)
            if self._interpolator.emitted_policy_action:
                self._saver.step(observation, action, action, is_human=False)
        self._engine.pump_query(observation)

    def _drive_by_person(self, raw: Mapping[str, Any]) -> None:
        """The robot slides to where the leader is, and does not jump there."""
        processors, multiplier = self._ctx.processors, self._interpolator.multiplier
        wanted = processors.teleop_action_processor((self._teleop.get_action(), raw))
        if not self._ticks:
            now = self._last_action or raw
            self._offsets = {key: now[key] - wanted[key] for key in wanted if key.endswith(".pos") and key in now}
        self._ticks += 1
        remaining = max(1 - self._ticks / (_SLIDE_S * self._cfg.fps * multiplier), 0)
        self._last_action = action = wanted | {key: wanted[key] + remaining * gap for key, gap in self._offsets.items()}
        self._ctx.hardware.robot_wrapper.send_action(processors.robot_action_processor((action, raw)))
        observation = processors.robot_observation_processor(raw)
        self._log_telemetry(observation, robot_action_to_transition(action), self._ctx.runtime)
        if self._is_open and (self._ticks - 1) % multiplier == 0:
            self._saver.step(observation, action, self._proposal(observation), is_human=True)

    def _proposal(self, observation: Mapping[str, Any]) -> Action | None:
        """What the policy would do. One that runs in the background or on a server is paused, and gives nothing."""
        if not self.config.propose or not self._engine.control_thread_owns_policy:
            return None
        data = self._ctx.data
        output = self._engine.get_action(build_dataset_frame(data.dataset_features, observation, "observation"))
        values = transition_to_policy_action(policy_output_to_transition(output)).tolist()
        return dict(zip(data.ordered_action_keys, values, strict=True))
