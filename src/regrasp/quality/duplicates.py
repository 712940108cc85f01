"""Exact copies, found by hash."""

from collections.abc import Iterator

from regrasp.model.finding import Finding, Severity
from regrasp.quality.measurement import Measurement


class Duplicates:
    """Shown episodes in order, it flags each later copy, across all datasets of a source."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def check(self, measured: Measurement, label: str) -> Iterator[Finding]:
        same_signals = self._earlier(measured.signal_digest, label) if measured.signals else None
        same_videos = {
            name: earlier
            for name, camera in measured.cameras.items()
            # All black or still videos of one length are alike, and are reported as what they are.
            if not camera.damage and (earlier := self._earlier(camera.digest, label)) and not camera.is_lifeless
        }
        if original := self._earlier(measured.id, label):
            yield _finding("duplicate", Severity.ERROR, f"it is an exact copy of episode {original}", original)
        elif same_signals and any(summary.moves.any() for summary in measured.signals.values()):
            message = f"its states and actions are exactly those of episode {same_signals}"
            yield _finding("duplicate", Severity.WARNING, message, same_signals)
        else:
            for name, earlier in same_videos.items():
                other = "another camera of this episode" if earlier == label else f"episode {earlier}"
                yield _finding(
                    "duplicate_video", Severity.ERROR, f"the video is exactly that of {other}", earlier, name
                )

    def _earlier(self, digest: str, label: str) -> str | None:
        earlier = self._first.get(digest)
        self._first.setdefault(digest, label)
        return earlier


def _finding(check: str, severity: Severity, message: str, original: str, stream: str | None = None) -> Finding:
    remedy = (
        "Copies weigh twice in training, and leak into tests."
        if stream is None
        else "Restore this episode's own video."
    )
    return Finding(check, severity, message, stream, evidence={"original": original}, remedy=remedy)
