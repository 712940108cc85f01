"""The thread between a control loop and the disk."""

import logging
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from regrasp.capture.samples import Event, Sample
from regrasp.formats.bags.header import RecordingHeader
from regrasp.model.errors import MissingExtraError

if TYPE_CHECKING:
    from regrasp.capture.mcap_file import EpisodeFile

log = logging.getLogger("regrasp.recorder")

SYNC_EVERY_S = 0.25
_IDLE_S = 0.01
_OVERHEAD_BYTES = 256
_SIGNAL_RESERVE_BYTES = 64 << 20


@dataclass(eq=False)
class Take:
    """One episode on its way to a file. The loop's threads count `refused`, and the spool's thread `lost`."""

    header: RecordingHeader
    start_ns: int
    steps: int = 0
    first_step_ns: int = 0
    last_step_ns: int = 0
    last_device_ns: int = 0
    has_samples: bool = False
    refused: Counter[str] = field(default_factory=Counter)
    lost: Counter[str] = field(default_factory=Counter)
    file: "EpisodeFile | None" = None
    has_failed: bool = False
    written_drops: int = 0
    latest_ns: int = 0

    @property
    def dropped(self) -> Counter[str]:
        return Counter(dict(self.refused)) + Counter(dict(self.lost))  # dict() copies in one step.


class Spool:
    """Callers hold one lock between them. The thread takes none, so it cannot hold them up."""

    def __init__(self, folder: Path, buffer_bytes: int, jpeg_quality: int) -> None:
        self._open = _file_class()
        self.files: list[Path] = []
        self.error: Exception | None = None
        self._folder, self._limit, self._quality = folder, buffer_bytes, jpeg_quality
        self._queue: deque[tuple[Take, Sample | Event, int, int]] = deque()
        self._bytes_in = self._bytes_out = 0
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="regrasp-recorder", daemon=True)
        self._thread.start()

    def add_sample(self, take: Take, sample: Sample, log_ns: int, device_ns: int) -> None:
        size = len(sample.content) + _OVERHEAD_BYTES
        if self._bytes_in - self._bytes_out + size > self._limit + (0 if sample.is_picture else _SIGNAL_RESERVE_BYTES):
            self.refuse(take, sample.name, "the buffer is full")
            return
        self._bytes_in += size
        self._queue.append((take, sample, log_ns, device_ns))

    def add_event(self, take: Take, event: Event, log_ns: int) -> None:
        self._queue.append((take, event, log_ns, 0))

    def refuse(self, take: Take, name: str, why: str) -> None:
        take.refused[name] += 1
        if take.refused[name] == 1:
            self.warn(take, f"Dropping samples of {name}: {why}.")

    def warn(self, take: Take, message: str) -> None:
        """The thread does the logging, because a handler may block."""
        self.add_event(take, Event("warning", {"message": message}), 0)

    def close(self) -> None:
        self._is_closing = True
        self._thread.join()

    def _run(self) -> None:
        current: Take | None = None
        synced = time.monotonic()
        while self._queue or not self._is_closing:
            if self._queue:
                current, item, log_ns, device_ns = self._queue.popleft()
                self._attempt(current, item, log_ns, device_ns)
                self._bytes_out += len(item.content) + _OVERHEAD_BYTES if isinstance(item, Sample) else 0
            else:
                time.sleep(_IDLE_S)
            if current and current.file and time.monotonic() - synced >= SYNC_EVERY_S:
                synced = time.monotonic()
                self._attempt(current, Event("sync"), 0, 0)

    def _attempt(self, take: Take, item: Sample | Event, log_ns: int, device_ns: int) -> None:
        if not take.has_failed:
            try:
                self._write(take, item, log_ns, device_ns)
                return
            except Exception as error:  # The robot must go on, and so must the next episode.
                log.error("%s: cannot be written, so the rest of this episode is lost: %s", self._folder, error)
                self.error, take.has_failed = error, True
                if take.file:
                    take.file.abandon()
                take.file = None
        if isinstance(item, Sample):
            take.lost[item.name] += 1

    def _write(self, take: Take, item: Sample | Event, log_ns: int, device_ns: int) -> None:
        if isinstance(item, Event) and item.kind == "warning":
            log.warning("%s", item.details["message"])
            return
        if take.file is None:
            take.file = self._open(self._folder, take.header, self._quality, self.files[-1] if self.files else None)
            self.files.append(take.file.path)
        take.latest_ns = max(take.latest_ns, log_ns)
        if isinstance(item, Event):
            self._write_event(take, take.file, item, log_ns)
        else:
            take.file.add_sample(item, log_ns, device_ns)

    def _write_event(self, take: Take, file: "EpisodeFile", event: Event, log_ns: int) -> None:
        if event.kind in ("sync", "end") and (dropped := take.dropped).total() != take.written_drops:
            file.add_event(Event("dropped", {"samples": dropped}), take.latest_ns)
            take.written_drops = dropped.total()
        if event.kind == "sync":
            file.sync()
            return
        file.add_event(event, log_ns)
        if event.kind == "end":
            file.finish()
            take.file = None


def _file_class() -> "type[EpisodeFile]":
    """Imported late, so that only making a recorder needs the extra."""
    try:
        from mcap.writer import Writer

        from regrasp.capture.mcap_file import EpisodeFile
    except ModuleNotFoundError as error:
        raise MissingExtraError("Recording", "record") from error
    if not hasattr(Writer, "flush"):  # An older mcap, which is enough for reading.
        raise MissingExtraError("Recording", "record")
    return EpisodeFile
