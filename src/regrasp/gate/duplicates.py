"""Exact copies, found by hash."""

from collections.abc import Iterator

from regrasp.gate.measurement import Measurement
from regrasp.gate.near_duplicates import REMEDY, NearDuplicates
from regrasp.model.finding import Finding, Severity

_Episode = tuple[str, str]  # Label and ID.


class Duplicates:
    """Shown episodes in order, it flags each later copy, across all datasets of a source."""

    def __init__(self) -> None:
        self.near = NearDuplicates()
        self._first: dict[str, _Episode] = {}

    def check(self, measured: Measurement, label: str) -> Iterator[Finding]:
        this = label, measured.id
        same_signals = self._earlier(measured.signal_digest, this) if measured.signals else None
        same_videos = {
            name: earlier
            for name, camera in measured.cameras.items()
            # All black or still videos of one length are alike, and are reported as what they are.
            if not camera.damage and (earlier := self._earlier(camera.digest, this)) and not camera.is_lifeless
        }
        if original := self._earlier(measured.id, this):
            yield _finding("duplicate", Severity.ERROR, f"it is an exact copy of episode {original[0]}", original)
        elif same_signals and any(summary.moves.any() for summary in measured.signals.values()):
            message = f"its states and actions are exactly those of episode {same_signals[0]}"
            yield _finding("duplicate", Severity.WARNING, message, same_signals)
        else:
            self.near.add(measured, label)
            for name, earlier in same_videos.items():
                other = "another camera of this episode" if earlier == this else f"episode {earlier[0]}"
                message = f"the video is exactly that of {other}"
                yield _finding("duplicate_video", Severity.ERROR, message, earlier, name)

    def _earlier(self, digest: str, episode: _Episode) -> _Episode | None:
        earlier = self._first.get(digest)
        self._first.setdefault(digest, episode)
        return earlier


def _finding(check: str, severity: Severity, message: str, original: _Episode, stream: str | None = None) -> Finding:
    remedy = REMEDY if stream is None else "Restore this episode's own video."
    evidence = {"original": original[0], "original_id": original[1]}
    return Finding(check, severity, message, stream, evidence=evidence, remedy=remedy)
