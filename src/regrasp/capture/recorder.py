"""The recorder that a control loop calls.

In an observation, pictures become cameras, and `state`, `agent_pos` or the lone numbers become `observation.state`. The
final observation is one more sample, a tick after the last step; it has no action, so LeRobot exports leave it out.
Colour and grey pictures are kept as JPEG, and depth as PNG. Once pictures are dropped, signals have 64 MB more, and
events are never dropped. Each drop is logged to `regrasp.recorder` and counted in the episode's `dropped_samples`.
"""

import atexit
import math
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from regrasp.align.naming import ACTION
from regrasp.capture import samples
from regrasp.capture.samples import Event, Sample
from regrasp.capture.spool import Spool, Take, log
from regrasp.formats.bags.header import RecordingHeader
from regrasp.formats.control import PROPOSED, REWARD
from regrasp.model.episode import Regime
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.stream import NS_PER_S, Role
from regrasp.model.wording import suggestion

_OUTCOMES: dict[object, str | None] = {
    True: "success",
    False: "failure",
    None: None,
    **{name: name for name in ("success", "partial", "failure")},
}
_REGIMES = [regime.value for regime in Regime if regime is not Regime.UNKNOWN]
_MOST_NS = 2**31 * NS_PER_S
_NO_POLICY = (
    "A person took over, but no policy is named, so episodes without a takeover count as teleoperation and success "
    "rates will miss them. Give the recorder policy=NAME."
)

_Source = tuple[str, Callable[[], Sample]]


class Recorder:
    """Writes one MCAP file for each episode. Any thread may call it, and only `close` waits for the disk.

    Samples that come while no episode is running are ignored, so sensors' threads need not pause. A stream's first
    sample raises `RegraspError` if it cannot be recorded; later ones are dropped, logged and counted in the episode.

    Args:
        policy: What drives the robot; best the name of its run in the store.
        regime: By default `rollout` with a policy, else `teleop`. A takeover makes an episode an `intervention`.
        context: Rig, operator, scene and any other keys.
        sim_fps: For a simulator that does not run in real time: each `step` then lasts `1 / sim_fps` seconds.
        play_split_s: How long each episode of play lasts before the next takes over, with nothing lost between.
        buffer_mb: Pictures are dropped while this much waits for the disk.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        task: str = "",
        policy: str | None = None,
        regime: str | None = None,
        embodiment: str | None = None,
        context: Mapping[str, Any] | None = None,
        sim_fps: float | None = None,
        play_split_s: float = 60,
        buffer_mb: float = 256,
        jpeg_quality: int = 90,
    ) -> None:
        if regime and regime not in _REGIMES:
            raise RegraspError(f"regime {regime!r} is not one. {suggestion(regime, _REGIMES)}")
        amounts = {"sim_fps": 1 if sim_fps is None else sim_fps, "play_split_s": play_split_s, "buffer_mb": buffer_mb}
        for name, amount in amounts.items():
            if not 0 < amount < math.inf:
                raise RegraspError(f"{name} is {amount!r}. Give a number above 0.")
        if not 1 <= jpeg_quality <= 100:
            raise RegraspError(f"jpeg_quality is {jpeg_quality!r}. Give 1 to 100.")
        self._folder = _writable(folder)
        context = {**(context or {}), **({"policy": policy} if policy else {})}
        self._header = RecordingHeader(
            *plain_json([task, regime, embodiment, True if sim_fps else None, sim_fps, context])
        )
        self._sim_fps, self._split_s = sim_fps, play_split_s if regime == "play" else math.inf
        self._spool = Spool(self._folder, round(buffer_mb * 2**20), int(jpeg_quality))
        self._lock = threading.Lock()
        self._take: Take | None = None
        self._takes: list[Take] = []
        self._first: dict[str, Sample] = {}
        self._standing: dict[str, Event] = {}
        self._early_stop: Event | None = None
        self._is_closed = self._was_called_idle = self._has_named_no_policy = False
        # The wall clock can jump, so it is read once.
        self._origin_ns, self._latest_ns = time.time_ns() - time.perf_counter_ns(), 0
        atexit.register(self._stop, is_cut=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._stop(is_cut=True)

    @property
    def files(self) -> list[Path]:
        """The episodes that have been begun on disk."""
        return list(self._spool.files)

    @property
    def dropped(self) -> dict[str, int]:
        """How many samples of each stream were dropped, over all episodes."""
        return dict(sum((take.dropped for take in list(self._takes)), Counter[str]()))

    def start(self, task: str | None = None, **context: Any) -> None:
        """Begin an episode. One that is still running ends as truncated, with no outcome."""
        context = {**self._header.context, **plain_json(context)}
        regime = self._header.regime or ("rollout" if context.get("policy") else "teleop")
        header = replace(self._header, regime=regime, context=context)
        with self._lock:
            if self._is_closed:
                raise RegraspError(f"{self._folder}: this recorder is closed. Make a new one.")
            self._end(ended_by="truncated")
            self._standing = {kind: event for kind, event in self._standing.items() if kind == "mode"}
            self._early_stop = None
            self._begin(header if task is None else replace(header, task=str(task)))

    def end(
        self,
        outcome: str | bool | None = None,
        *,
        terminated: bool = False,
        truncated: bool = False,
        failure_mode: str | None = None,
        observation: Any = None,
        **context: Any,
    ) -> None:
        """End the episode.

        Args:
            outcome: `success`, `partial` or `failure`, or true or false. With none it stays unknown.
            terminated: The task itself ended, well or badly.
            truncated: Time ran out, or somebody stopped it.
            observation: What was seen after the last action, as `step` takes it.
        """
        is_valid = isinstance(outcome, str | bool | np.bool_ | int | float | None) and outcome in _OUTCOMES
        ending = {
            "outcome": _OUTCOMES[outcome] if is_valid else None,
            "ended_by": "terminated" if terminated else "truncated" if truncated else None,
            "failure_mode": failure_mode,
            "context": context,
        }
        try:
            if observation is not None and (sources := _observed(observation)):
                self._record(sources, None, is_final=True)
        finally:
            with self._lock:
                self._end(**plain_json(ending))
        if not is_valid:
            raise RegraspError(
                f"outcome {outcome!r} is not success, partial or failure. The episode is kept with none."
            )

    def step(
        self,
        action: Any,
        observation: Any = None,
        *,
        proposed: Any = None,
        reward: float | None = None,
        time_ns: int | None = None,
    ) -> None:
        """Record one tick of the loop, all with one time.

        Args:
            action: What was executed, whoever chose it: numbers, or a mapping of names to numbers.
            observation: What it was chosen from: numbers, a picture, or a mapping of those.
            proposed: What the policy would have done.
            reward: For this action.
        """
        sources: list[_Source] = [(ACTION, partial(samples.numbers, ACTION, action))]
        if observation is not None:
            sources += _observed(observation)
        if proposed is not None:
            sources.append((PROPOSED, partial(samples.numbers, PROPOSED, proposed)))
        if reward is not None:
            sources.append((REWARD, partial(_reward, reward)))
        self._record(sources, time_ns, is_step=True)

    def log(self, name: str, values: Any, *, time_ns: int | None = None, channels: Sequence[str] | None = None) -> None:
        """Record a sample of a signal that has a rate of its own. `time_ns` is by the device's clock, whichever."""
        self._record([(name, partial(samples.numbers, name, values, channels))], time_ns)

    def image(self, camera: str, pixels: Any, *, time_ns: int | None = None) -> None:
        """Record a frame: RGB or grey as uint8, depth as uint16, or the bytes of a JPEG or PNG."""
        self._record([(camera, partial(samples.picture, camera, pixels))], time_ns)

    def reward(self, value: float) -> None:
        """Add a reward to the last step's."""
        self._record([(REWARD, partial(_reward, value))], None)

    def takeover(self, reason: str | None = None) -> None:
        """A person is in control from the next step on. Calling it again, at every tick, only updates the reason."""
        self._mark("takeover", reason)
        with self._lock:
            if (take := self._take) and take.header.regime == "teleop" and not self._has_named_no_policy:
                self._has_named_no_policy = True
                self._spool.warn(take, _NO_POLICY)

    def hand_back(self) -> None:
        """The policy is in control from the next step on."""
        with self._lock:
            if self._standing.pop("takeover", None) and self._take and self._take.has_samples:
                self._spool.add_event(self._take, Event("hand_back"), self._now())

    def phase(self, name: str) -> None:
        """The task's phase from the next step on."""
        self._mark("phase", name)

    def mode(self, name: str) -> None:
        """The controller's mode from the next step on, such as `position` or `impedance`."""
        self._mark("mode", name)

    def safety_stop(self, reason: str = "stop") -> None:
        """A limit or an emergency stop has halted the robot."""
        event = Event("safety_stop", {"name": str(reason or "stop")})
        with self._lock:
            if self._take and self._take.has_samples:
                self._spool.add_event(self._take, event, self._now())
            else:
                self._early_stop = event

    def skip(self, seconds: float) -> None:
        """Leave out of the episode's time a pause that has just ended, in which nothing moved or was recorded."""
        with self._lock:
            self._origin_ns -= round(seconds * NS_PER_S)

    def close(self) -> None:
        """End a running episode as truncated, and wait until all is on disk. Raises if something could not be."""
        self._stop(is_cut=False)
        if error := self._spool.error:
            self._spool.error = None
            raise DestinationError(
                f"{self._folder}: could not be written ({error}), and {sum(self.dropped.values()):,} samples are lost. "
                "What was written before is kept. Check the free space."
            ) from error

    def _stop(self, *, is_cut: bool) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
            self._end(ended_by="cut" if is_cut and self._split_s == math.inf else "truncated")
        self._spool.close()
        atexit.unregister(self._stop)
        if self._was_called_idle and not self._takes and not was_closed:
            log.warning("Nothing was recorded in %s, because start() was never called.", self._folder)

    def _now(self) -> int:
        """Never the same twice, so that times give the order of the calls."""
        self._latest_ns = max(self._origin_ns + time.perf_counter_ns(), self._latest_ns + 1)
        return self._latest_ns

    def _begin(self, header: RecordingHeader) -> Take:
        self._take = take = Take(header, self._now())
        self._takes.append(take)
        return take

    def _end(self, **ending: Any) -> None:
        if self._take and self._take.has_samples:
            self._spool.add_event(self._take, Event("end", ending), self._now())
        self._take = None

    def _mark(self, kind: str, name: str | None) -> None:
        with self._lock:
            before = self._standing.get(kind)
            if before is None or (name is not None and str(name) != before.details["name"]):
                self._standing[kind] = Event(kind, {"name": None if name is None else str(name)})
                if self._take and self._take.has_samples:
                    self._spool.add_event(self._take, self._standing[kind], self._now())

    def _record(
        self, sources: Sequence[_Source], time_ns: int | None, *, is_step: bool = False, is_final: bool = False
    ) -> None:
        if self._take is None:
            self._was_called_idle = True
            return
        if time_ns is not None and not (isinstance(time_ns, int | np.integer) and 0 <= time_ns < _MOST_NS):
            raise RegraspError(f"{sources[0][0]}: time_ns is {time_ns!r}. Give whole nanoseconds, 0 or more.")
        made = [self._sample(name, make) for name, make in sources]
        with self._lock:
            if (take := self._take) is None or (is_final and not take.has_samples):
                return
            elapsed_s = take.steps / self._sim_fps if self._sim_fps else (self._now() - take.start_ns) / NS_PER_S
            can_split = is_step or ACTION not in self._first or elapsed_s > 2 * self._split_s
            if elapsed_s >= self._split_s and can_split and not is_final:
                self._end(ended_by="truncated")
                take = self._begin(take.header)
            if not take.has_samples:  # So an episode with no sample leaves no file.
                take.has_samples = True
                for event in filter(None, (*self._standing.values(), self._early_stop)):
                    self._spool.add_event(take, event, self._now())
                self._early_stop = None
            log_ns, device_ns = _final_times(take, self._now()) if is_final else (self._now(), int(time_ns or 0))
            device_ns = round(take.steps * NS_PER_S / self._sim_fps) if self._sim_fps else device_ns
            for name, sample in made:
                if isinstance(sample, Sample):
                    self._spool.add_sample(take, sample, log_ns, device_ns)
                else:
                    self._spool.refuse(take, name, sample)
            if is_step:
                take.steps, take.first_step_ns = take.steps + 1, take.first_step_ns or log_ns
                take.last_step_ns, take.last_device_ns = log_ns, device_ns

    def _sample(self, name: str, make: Callable[[], Sample]) -> tuple[str, Sample | str]:
        """The sample in its stream's form, or why it cannot be."""
        try:
            sample = make()
        except (ValueError, TypeError) as error:
            known = next((own for own in (name, samples.camera_name(name)) if own in self._first), None)
            if known is None:
                raise RegraspError(f"{name}: cannot be recorded: {error}.") from error
            return known, str(error)
        first = self._first.get(sample.name) or self._first.setdefault(sample.name, sample._replace(content=b""))
        return sample.name, samples.in_form_of(first, sample)


def _observed(observation: Any) -> list[_Source]:
    return [
        (name, partial(samples.picture if is_picture else samples.numbers, name, value))
        for name, value, is_picture in samples.observed(observation)
    ]


def _final_times(take: Take, now_ns: int) -> tuple[int, int]:
    """The final observation comes one tick after the last step, by the host's clock and by the steps' own."""
    if take.steps < 2:
        return now_ns, take.last_device_ns and take.last_device_ns + now_ns - take.last_step_ns
    tick_ns = (take.last_step_ns - take.first_step_ns) // (take.steps - 1)
    return take.last_step_ns + tick_ns, take.last_device_ns and take.last_device_ns + tick_ns


def _reward(value: Any) -> Sample:
    return samples.numbers(REWARD, float(value), role=Role.LABEL)


def _writable(folder: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(folder):
        raise DestinationError(f"{folder}: the recorder writes to a local folder. Send it on with `regrasp ingest`.")
    path = Path(folder).expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path, prefix=".").close()
    except OSError as error:
        raise DestinationError(f"{path}: cannot be written: {error.strerror}. Choose another folder.") from error
    return path
