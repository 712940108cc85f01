"""What the gate decided."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from regrasp.formats.control import FAILED
from regrasp.gate import constants as const
from regrasp.gate.figures import Figures
from regrasp.gate.limits import Limits
from regrasp.gate.robot_profile import RobotProfile
from regrasp.gate.storage import MeasurementFile
from regrasp.model.dataset import Dataset, EpisodeRef, episode_label
from regrasp.model.finding import Finding, Severity, Verdict, plain_json, verdict_of
from regrasp.model.wording import count_of

RUINS_TRAINING, HARM = "ruins_training", "harm"


@dataclass(frozen=True)
class Guess(Finding):
    """A finding that rests on other episodes or on an assumed role. It can ask a person, but never reject.

    Its severity is given as if it were true. An error is kept as a warning, with `ruins_training` in its evidence.
    """

    def __post_init__(self) -> None:
        if self.severity == Severity.ERROR:
            object.__setattr__(self, "severity", Severity.WARNING)
            object.__setattr__(self, "evidence", {**self.evidence, RUINS_TRAINING: True})

    @classmethod
    def of(cls, finding: Finding) -> "Guess":
        return cls(**{one.name: getattr(finding, one.name) for one in fields(Finding)})


def with_harm(finding: Finding, duration_s: float) -> Finding:
    """Add the share of the episode's worth that a warning or an error takes away, by its kind and its length."""
    if finding.severity is Severity.INFO:
        return finding
    length_s = duration_s if finding.start_s is None or finding.end_s is None else finding.end_s - finding.start_s
    share = min(max(length_s / (duration_s or 1), const.VISIBLE_SHARE), 1)
    weight = next((weight for weight, checks in const.HARMS.items() if finding.check in checks.split()), 1)
    return replace(finding, evidence={**finding.evidence, HARM: round(weight * share**0.5, 3)})


def _harm(finding: Finding) -> tuple[int, bool, float]:
    """A guess that would ruin training comes between an error and any other warning."""
    return -finding.severity.rank, RUINS_TRAINING not in finding.evidence, -finding.evidence.get(HARM, 0)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=_harm)


@dataclass(frozen=True)
class NotChecked:
    """A check that could not run. It is never counted as a pass."""

    check: str
    reason: str


@dataclass(frozen=True)
class Figure:
    """A measured value that is reported whether or not it is a fault."""

    name: str
    value: Any


@dataclass(frozen=True, eq=False)
class EpisodeResult:
    """`id` is `None` for an episode that could not be read. `not_checked` maps a check to the reason.

    `is_reviewed` says that the verdict is a person's, and `kept_s` is the span to which a person trimmed it.
    `outcome` and `is_play` have no bearing on the verdict, which is about the recording.
    """

    id: str | None
    dataset: str
    source_index: int
    verdict: Verdict
    findings: Sequence[Finding]
    not_checked: Mapping[str, str]
    task: str | None
    frames: int
    duration_s: float
    ref: EpisodeRef
    figures: Figures = field(default_factory=Figures)
    is_reviewed: bool = False
    kept_s: tuple[float | None, float | None] | None = None
    outcome: str | None = None
    is_play: bool = False

    @property
    def key(self) -> tuple[str, int]:
        return self.dataset, self.source_index

    @property
    def label(self) -> str:
        return episode_label(self.dataset, self.source_index)

    def without(self, cameras: Collection[str]) -> "EpisodeResult":
        """With the findings that concern only these cameras cleared. A person's verdict stands."""
        kept = [f for f in self.findings if any(name not in cameras for name in f.evidence.get("cameras", [f.stream]))]
        if len(kept) == len(self.findings):
            return self
        return replace(self, findings=kept, verdict=self.verdict if self.is_reviewed else verdict_of(kept))

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "source_index": self.source_index,
            "dataset": self.dataset,
            "verdict": self.verdict.value,
            "task": self.task,
            "outcome": self.outcome,
            "frames": self.frames,
            "duration_s": self.duration_s,
            "findings": [finding.to_json() for finding in self.findings],
            "not_checked": list(self.not_checked),
            "not_checked_reasons": dict(self.not_checked),
            "figures": plain_json(self.figures),
        }


@dataclass(frozen=True, eq=False)
class DatasetResult:
    """`findings` are about the dataset as a whole, worst first. `profile` is that of its commonest robot."""

    dataset: Dataset
    findings: Sequence[Finding]
    episodes: Sequence[EpisodeResult]
    figures: Figures = field(default_factory=Figures)
    profile: RobotProfile | None = None

    def describe_rig(self) -> str:
        """The lags that were measured, in a line; empty if none was."""
        lags = {name.rpartition(".")[2]: lag for name, lag in self.figures.get("camera_lag", {}).items()}
        lags |= {"state after action": self.figures["action_lag"]} if "action_lag" in self.figures else {}
        parts = (
            f"{name} {round(lag['lag_ms'])} ms ({round(lag['low_ms'])} to {round(lag['high_ms'])})"
            for name, lag in lags.items()
        )
        return f"Lag: {'; '.join(parts)}." if lags else ""


@dataclass(frozen=True, eq=False)
class CheckResult:
    """`against` is the set that it was compared with, and `compared` has that set's episodes by ID.

    `measured` has each dataset as it was judged, so that a repaired episode can be judged among the same peers.
    """

    source: str
    limits: Limits
    datasets: Sequence[DatasetResult]
    is_store: bool = False
    against: str | None = None
    compared: Mapping[str, EpisodeRef] = field(default_factory=dict)
    measured: Sequence[tuple[Dataset, MeasurementFile]] = field(default=(), repr=False)

    @property
    def episodes(self) -> list[EpisodeResult]:
        return [episode for dataset in self.datasets for episode in dataset.episodes]

    @property
    def findings(self) -> list[Finding]:
        return [finding for dataset in self.datasets for finding in dataset.findings]

    @property
    def counts(self) -> dict[Verdict, int]:
        verdicts = [episode.verdict for episode in self.episodes]
        return {verdict: verdicts.count(verdict) for verdict in Verdict}

    @property
    def not_to_imitate(self) -> list[EpisodeResult]:
        """The known failures and the play among those that pass."""
        return [e for e in self.episodes if e.verdict is Verdict.PASS and (e.is_play or e.outcome in FAILED)]

    @property
    def is_clean(self) -> bool:
        """Whether nothing was rejected and no dataset is damaged."""
        return not self.counts[Verdict.REJECT] and all(f.severity is not Severity.ERROR for f in self.findings)

    def describe(self) -> str:
        """What was checked, in a line."""
        datasets, episodes = [part.dataset for part in self.datasets], self.episodes
        duration_s = sum(episode.duration_s for episode in episodes)
        length = f"{duration_s / 3600:.1f} h" if duration_s > 7200 else f"{duration_s / 60:.1f} min"
        size = f"{count_of(len(episodes), 'episode')}, {count_of(sum(e.frames for e in episodes), 'frame')}, {length}"
        if len(datasets) != 1:
            return f"{len(datasets)} datasets, {size}"
        return f"{datasets[0].format}, {size} at {datasets[0].rate_hz:g} Hz"

    def with_trims(self, kept_s: Mapping[tuple[str, int], tuple[float | None, float | None]]) -> "CheckResult":
        """With people's trims, by dataset and episode number."""
        return self.map(lambda episode: replace(episode, kept_s=own) if (own := kept_s.get(episode.key)) else episode)

    def map(self, change: Callable[[EpisodeResult], EpisodeResult]) -> "CheckResult":
        """With `change` applied to each episode."""
        return replace(self, datasets=[replace(d, episodes=[*map(change, d.episodes)]) for d in self.datasets])

    def flagged(self) -> list[EpisodeResult]:
        """The episodes that did not pass, worst first."""
        flagged = [episode for episode in self.episodes if episode.verdict is not Verdict.PASS]
        return sorted(flagged, key=lambda e: (-e.verdict.rank, *sorted(map(_harm, e.findings)), (1,)))

    def not_checked(self) -> dict[str, tuple[list[str], int]]:
        """By reason: the checks that could not run, and on how many episodes."""
        reasons: dict[str, tuple[list[str], int]] = {}
        for episode in self.episodes:
            for reason in dict.fromkeys(episode.not_checked.values()):
                checks, count = reasons.get(reason, ([], 0))
                checks += [check for check, why in episode.not_checked.items() if why == reason and check not in checks]
                reasons[reason] = checks, count + 1
        return reasons

    def findings_json(self) -> list[dict[str, Any]]:
        return [{**f.to_json(), "dataset": part.dataset.name} for part in self.datasets for f in part.findings]

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "against": self.against,
            "summary": {verdict.value: count for verdict, count in self.counts.items()},
            "datasets": [
                {key: getattr(part.dataset, key) for key in ("name", "location", "format", "rate_hz", "embodiment")}
                | {"figures": plain_json(part.figures), "profile": plain_json(part.profile)}
                for part in self.datasets
            ],
            "findings": self.findings_json(),
            "episodes": [episode.to_json() for episode in self.episodes],
            "limits": self.limits.to_json(),
        }
