"""Deciding how to repair an episode, from what the gate found. A plan is plain data, so a release can freeze it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any

from regrasp.engine.pool import Pool
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, plain_json, verdict_of
from regrasp.model.progress import Progress, no_progress
from regrasp.model.stream import PictureEdit, Role, StreamSpec
from regrasp.model.wording import suggestion
from regrasp.quality.result import CheckResult, EpisodeResult

# Each repair, and the checks whose findings it mends.
REPAIRS = {
    "trim": ("idle_start", "idle_end", "stale_first_frame"),
    "lag": ("camera_lag",),
    "colour": ("swapped_colours",),
    "orientation": ("flipped_video",),
    "spikes": ("spike", "non_finite"),
}
_SPELLINGS = {"color": "colour", "colors": "colour", "colours": "colour", "spike": "spikes"}
_MARGIN_S = 0.25  # Of rest, so that a policy still sees motion begin and end.
_WORTH_TRIMMING_S = 0.25
_SHORTEST_TRIMMED_S = 1.0


@dataclass(frozen=True)
class Repairs:
    """What to do to one episode. Times and sample numbers are the source's.

    Attributes:
        start_s, end_s: The part that is kept; `None` cuts nothing at that end.
        lag_ms: By camera, how late its pictures are.
        edits: By camera, what is done to each picture.
        samples: By stream, the sample and channel of each value that is interpolated.
        trimmed_by: `person` for a trim that is kept to the frame.
    """

    start_s: float | None = None
    end_s: float | None = None
    lag_ms: Mapping[str, float] = field(default_factory=dict)
    edits: Mapping[str, Sequence[PictureEdit]] = field(default_factory=dict)
    samples: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    trimmed_by: str | None = None

    @property
    def kinds(self) -> list[str]:
        edits = {edit for own in self.edits.values() for edit in own}
        done = {
            "trim": self.start_s is not None or self.end_s is not None,
            "lag": self.lag_ms,
            "colour": PictureEdit.SWAP_RED_BLUE in edits,
            "orientation": edits - {PictureEdit.SWAP_RED_BLUE},
            "spikes": self.samples,
        }
        return [kind for kind, is_done in done.items() if is_done]

    def __bool__(self) -> bool:
        return bool(self.kinds)

    def with_trim(self, kept_s: tuple[float | None, float | None] | None) -> "Repairs":
        """A person's trim replaces the automatic one."""
        return replace(self, start_s=kept_s[0], end_s=kept_s[1], trimmed_by="person") if kept_s else self

    def to_json(self) -> dict[str, Any]:
        return {name: plain_json(value) for name, value in vars(self).items() if value not in (None, {})}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Repairs":
        edits = {camera: [PictureEdit(edit) for edit in own] for camera, own in document.get("edits", {}).items()}
        return cls(**{**document, "edits": edits})


def parse_repairs(names: str | Iterable[str], *, trim: bool = False) -> frozenset[str]:
    listed = [
        part.strip().lower() for name in ([names] if isinstance(names, str) else names) for part in name.split(",")
    ]
    asked = {_SPELLINGS.get(name, name) for name in listed if name} | ({"trim"} if trim else set())
    for name in sorted(asked - {*REPAIRS, "all"}):
        raise RegraspError(f"--repair {name}: there is no such repair. {suggestion(name, [*REPAIRS, 'all'])}")
    return frozenset(REPAIRS if "all" in asked else asked)


def useful_repairs(checked: CheckResult) -> list[str]:
    """Those that would mend something that was found."""
    own = (finding for episode in checked.episodes for finding in episode.findings)
    shared = (finding for finding in checked.findings if "episodes" in finding.evidence)
    found = {f.check for f in (*own, *shared) if f.check not in REPAIRS["spikes"] or len(f.evidence.get("samples", ()))}
    return [kind for kind, checks in REPAIRS.items() if not found.isdisjoint(checks)]


def plan_repairs(
    checked: CheckResult, asked: Collection[str], pool: Pool, progress: Progress = no_progress
) -> dict[tuple[str, int], tuple[Repairs, EpisodeResult]]:
    """By dataset and episode number: the plan, and the episode's result without the findings that it mends."""
    plans = {}
    for part in checked.datasets:
        shared = [
            (f, set(f.evidence["episodes"]))
            for f in part.findings
            if "episodes" in f.evidence and f.check != "non_finite"
        ]
        depths = _depth_of_each_camera(part.dataset.streams)
        for episode in part.episodes:
            plan, left = _plan(episode, [f for f, numbers in shared if episode.source_index in numbers], asked)
            plans[episode.dataset, episode.source_index] = _with_depth(plan, depths), left
    return plans


def _depth_of_each_camera(streams: Mapping[str, StreamSpec]) -> dict[str, str]:
    """By depth stream, the colour camera whose name is nearest; none if two are as near."""
    colours, pairs = [name for name, spec in streams.items() if spec.role is Role.CAMERA], {}
    for depth in (name for name, spec in streams.items() if spec.role is Role.DEPTH):
        nearness = sorted(((SequenceMatcher(None, depth, name).ratio(), name) for name in colours), reverse=True)
        if nearness and (len(nearness) == 1 or nearness[0][0] > nearness[1][0]):
            pairs[depth] = nearness[0][1]
    return pairs


def _with_depth(plan: Repairs, cameras: Mapping[str, str]) -> Repairs:
    """Depth is not judged, but must stay paired with its camera."""
    lags = {depth: plan.lag_ms[camera] for depth, camera in cameras.items() if camera in plan.lag_ms}
    flips = {
        d: [e for e in plan.edits.get(camera, ()) if e is not PictureEdit.SWAP_RED_BLUE]
        for d, camera in cameras.items()
    }
    return replace(
        plan, lag_ms={**plan.lag_ms, **lags}, edits={**plan.edits, **{d: own for d, own in flips.items() if own}}
    )


def _plan(episode: EpisodeResult, shared: Sequence[Finding], asked: Collection[str]) -> tuple[Repairs, EpisodeResult]:
    checks = {check for kind in asked for check in REPAIRS[kind]}
    lags, mended = {}, []
    samples: dict[str, list[list[int]]] = {}
    edits: dict[str, list[PictureEdit]] = {}
    start_s, end_s = _kept_part(episode) if "trim" in asked else (None, None)
    for finding in (*shared, *episode.findings):  # Its own come last, and so overrule the dataset's.
        stream, evidence = finding.stream or "", finding.evidence
        if finding.check not in checks:
            continue
        if finding.check == "camera_lag" and "lag_ms" in evidence:
            # To no lag if the others are moved there too; else to the little that they keep.
            lags[stream] = round(float(evidence["lag_ms"] - (0 if stream in lags else evidence.get("usual_ms", 0))), 1)
        elif "edits" in evidence:
            edits.setdefault(stream, []).extend(map(PictureEdit, evidence["edits"]))
        elif len(evidence.get("samples", ())):
            samples[stream] = sorted([*samples.get(stream, []), *plain_json(evidence["samples"])])
        elif finding.check == "stale_first_frame":
            start_s = start_s or round(finding.end_s or 0.0, 6) / 2
        elif {"idle_start": start_s, "idle_end": end_s}.get(finding.check) is None:
            continue
        mended.append(finding)
    left = [finding for finding in episode.findings if not any(finding is other for other in mended)]
    verdict = episode.verdict if episode.is_reviewed else verdict_of(left)
    plan = Repairs(start_s, end_s, lags, edits, samples).with_trim(episode.kept_s)
    return plan, replace(episode, findings=left, verdict=verdict)


def _kept_part(episode: EpisodeResult) -> tuple[float | None, float | None]:
    lead_s, tail_s = (episode.figures.get(end, 0.0) - _MARGIN_S for end in ("idle_start_s", "idle_end_s"))
    if episode.duration_s - max(lead_s, 0) - max(tail_s, 0) < _SHORTEST_TRIMMED_S:
        return None, None
    return (
        round(lead_s, 6) if lead_s >= _WORTH_TRIMMING_S else None,
        round(episode.duration_s - tail_s, 6) if tail_s >= _WORTH_TRIMMING_S else None,
    )
