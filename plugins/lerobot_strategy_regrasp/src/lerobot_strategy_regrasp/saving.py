"""One attempt after another, from the control loop to the store.

`action` is what the robot was told, by either driver. The policy's own action is NaN in a takeover with
`propose=false`, and with RTC or remote inference. The context key `paused_s` has the sum of the pauses. If the store
cannot be reached the session goes on, and the next attempt brings the earlier ones along.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.rollout import RolloutContext

from lerobot_strategy_regrasp.config import AttemptsConfig
from regrasp.capture.recorder import Recorder
from regrasp.cli.output import say
from regrasp.cli.store.watching import print_update
from regrasp.ingestion.purge_outside import keep_recordings_for
from regrasp.model.errors import RegraspError
from regrasp.model.wording import shell_command
from regrasp.releases.runs import hash_checkpoint
from regrasp.store.store import Store, backend_at
from regrasp.workflows.watch import Watcher

Action = Mapping[str, float]


class AttemptSaver:
    """An attempt is open from its first step until `end`. Raises `RegraspError` if the store cannot be opened."""

    def __init__(self, config: AttemptsConfig, ctx: RolloutContext) -> None:
        self._cfg, self._features, self._robot = ctx.runtime.cfg, ctx.data.dataset_features, ctx.hardware.robot_wrapper
        self._store = Store.open(backend_at(config.store), create=True).location
        usual = Path(f"{Path(self._store).name}-recordings", self._cfg.robot.id or self._robot.robot_type)
        self._folder, self._context = str(config.recordings or usual), config.context
        keep_recordings_for(self._store, Path(self._folder).expanduser())
        self._policy = config.policy or _policy_name(ctx)
        self._watcher = Watcher([self._folder], store=self._store, workers=1)
        self._recorder = self._new_recorder()
        self._last_s, self._paused_s, self._is_paused = 0.0, 0.0, False
        self.steps = self.saved = 0

    def step(self, observation: Mapping[str, Any], action: Action, proposed: Action | None, *, is_human: bool) -> None:
        now_s = time.perf_counter()
        if not self.steps:
            self._recorder.start()
        elif self._is_paused:
            self._recorder.skip(pause_s := max(now_s - self._last_s - 1 / self._cfg.fps, 0))
            self._paused_s += pause_s
        self._last_s, self._is_paused, self.steps = now_s, False, self.steps + 1
        (self._recorder.takeover if is_human else self._recorder.hand_back)()
        streams = {}
        for key, feature in self._features.items():
            if feature["dtype"] in ("image", "video"):
                streams[key] = observation[key.removeprefix("observation.images.")]
            elif key.startswith("observation."):
                streams |= {name: np.float32(observation[name]) for name in feature["names"]}
        self._recorder.step(self._commands(action), streams, proposed=self._commands(proposed))

    def pause(self) -> None:
        """The robot stands still until the next step. A policy must not learn that, so it is left out."""
        self._is_paused = True

    def end(self, outcome: str | None, *, is_truncated: bool) -> None:
        """Wait for the disk, the store and the gate, and print the verdict."""
        paused: dict[str, Any] = {"paused_s": round(self._paused_s, 2)} if self._paused_s else {}
        self._recorder.end(outcome, terminated=not is_truncated, truncated=is_truncated, **paused)
        self._recorder.close()
        self._recorder, self._paused_s, self.steps, self.saved = self._new_recorder(), 0.0, 0, self.saved + 1
        say(f"Attempt {self.saved}: {outcome or 'no outcome'}.")
        try:
            print_update(self._watcher.look())
        except (RegraspError, OSError) as error:  # The session goes on, and the next look takes this one too.
            say(f"It is recorded, but not yet in the store: {error}", f"  {self._ingest_command()}")

    def close(self, error: BaseException | None) -> None:
        """An attempt that is still open is kept, and after an error it is marked as cut short."""
        if error and self.steps:
            say(f"The attempt was cut short. The next session adds it to the store, as does: {self._ingest_command()}")
        elif self.steps:
            self.end(None, is_truncated=True)
        self._recorder.__exit__(type(error) if error else None)

    def _commands(self, action: Action | None) -> dict[str, np.float32]:
        return {name: np.float32(action[name] if action else np.nan) for name in self._features["action"]["names"]}

    def _new_recorder(self) -> Recorder:
        robot = self._robot.robot_type
        return Recorder(self._folder, task=self._cfg.task, policy=self._policy, embodiment=robot, context=self._context)

    def _ingest_command(self) -> str:
        return shell_command(["regrasp", "ingest", self._folder, "--store", self._store])


def _policy_name(ctx: RolloutContext) -> str:
    """Never a local path, which would leave in exports. `regrasp run record` knows a checkpoint by the same hash."""
    cfg = ctx.runtime.cfg
    if cfg.policy is None:
        return str(cfg.inference.deployment)
    path = str(cfg.policy.pretrained_path)
    return hash_checkpoint(path)[-1] if Path(path).expanduser().exists() else path
