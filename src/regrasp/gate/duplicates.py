"""Exact copies, found by hash."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from regrasp.gate.measurement import Measurement
from regrasp.gate.near_duplicates import REMEDY, MarkedPath, NearDuplicates, marked_path
from regrasp.model.finding import Finding, Severity

_Episode = tuple[str, str]  # Label and ID.


@dataclass(frozen=True, eq=False)
class Prints:
    """All that an episode's copies are known by. `signals` and `videos` are hashes, and a damaged video has none."""

    id: str
    signals: str | None
    moves: bool
    videos: Mapping[str, str]
    lifeless: Collection[str]
    path: MarkedPath | None


def prints_of(measured: Measurement) -> Prints:
    sound = {name: camera for name, camera in measured.cameras.items() if not camera.damage}
    return Prints(
        id=measured.id,
        signals=measured.signal_digest if measured.signals else None,
        moves=any(summary.moves.any() for summary in measured.signals.values()),
        videos={name: camera.digest for name, camera in sound.items()},
        lifeless=[name for name, camera in sound.items() if camera.is_lifeless],
        path=marked_path(measured),
    )


class Duplicates:
    """Shown episodes in order, it flags each later copy, across all datasets of a source."""

    def __init__(self) -> None:
        self.near = NearDuplicates()
        self._first: dict[str, _Episode] = {}

    def check(self, prints: Prints, label: str) -> Iterator[Finding]:
        this = label, prints.id
        same_signals = self._earlier(prints.signals, this) if prints.signals else None
        same_videos = {
            name: earlier
            for name, digest in prints.videos.items()
            # All black or still videos of one length are alike, and are reported as what they are.
            if (earlier := self._earlier(digest, this)) and name not in prints.lifeless
        }
        if original := self._earlier(prints.id, this):
            yield _finding("duplicate", Severity.ERROR, f"it is an exact copy of episode {original[0]}", original)
        elif same_signals and prints.moves:
            message = f"its states and actions are exactly those of episode {same_signals[0]}"
            yield _finding("duplicate", Severity.WARNING, message, same_signals)
        else:
            if prints.path:
                self.near.add(prints.path, label, prints.id)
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
