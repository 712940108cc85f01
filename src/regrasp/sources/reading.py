"""What the user says about a source before it is read: its rate, where to cut it, and its rig."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from regrasp.align.cutting import Span, cut, spans_by_gaps, spans_by_marker
from regrasp.align.recipe import refuse_absurd_rate
from regrasp.align.shaping import is_same_rate
from regrasp.formats.collecting import Conformed, describe
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import DamagedFileError, RegraspError, RigError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity, plain_json
from regrasp.model.stream import NS_PER_S, Clock, steady_times_ns
from regrasp.model.wording import some_of

if TYPE_CHECKING:
    from regrasp.rigs.mapping import Binding
    from regrasp.rigs.schema import Rig

Rigs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
"""A rig file or name, or several as `SOURCE=RIG`."""

MAX_CUTS = 100_000
_MOST_TRIED = 20
_UNIX_TIME_S = 1e9


@dataclass(frozen=True, eq=False, slots=True)
class PreparedEpisode:
    """An episode as the user described it. `facts` come from a sheet of times."""

    ref: EpisodeRef
    source_index: int
    rate_hz: float | None = None
    span: Span | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    binding: "Binding | None" = None

    @property
    def id(self) -> str | None:
        """A store's episode keeps its ID."""
        return None if self.span else getattr(self.ref, "id", None)

    def files(self) -> Sequence[File]:
        return self.ref.files()

    def load(self) -> Episode:
        episode = self.ref.load()
        if self.rate_hz:
            episode = at_rate(episode, self.rate_hz)
        if self.span:
            episode = self._cut(episode, self.span)
        return self.binding.apply(episode, self.source_index) if self.binding else episode

    def _cut(self, whole: Episode, span: Span) -> Episode:
        episode = cut(whole, span)
        if whole.as_recorded:  # Only its joints' order differs.
            episode = replace(episode, as_recorded=cut(whole.as_recorded, span))
        manifest, facts = episode.manifest, dict(self.facts)
        task = facts.pop("task", None)
        origin = {
            "episode": self.ref.source_index,
            "start_ns": span[0],
            "end_ns": span[1],
            "facts": dict(self.facts) or None,
        }
        session = {"session": name} if (name := manifest.attributes.get("recording")) else {}
        manifest = replace(
            manifest,
            task=str(task or manifest.task),
            attributes={**manifest.attributes, **facts},
            cut=origin,
            context={**session, **manifest.context},
        )
        streams = {name: stream for name, stream in episode.streams.items() if not task or name != TASK_STREAM}
        return replace(episode, manifest=manifest, streams=streams)


@dataclass(frozen=True, eq=False)
class Reading:
    """`rigs` is keyed by the source that each is for, or by `None` for all others."""

    rigs: Mapping[str | None, "Rig"] = field(default_factory=dict)
    cut: str | None = None
    source_fps: float | None = None

    def __bool__(self) -> bool:
        return bool(self.rigs or self.cut or self.source_fps)

    @classmethod
    def parse(
        cls, rig: Rigs, cut: str | os.PathLike[str] | None, source_fps: float | None, store: Any = None
    ) -> "Reading":
        refuse_absurd_rate("--source-fps", source_fps)
        rigs: dict[str | None, Rig] = {}
        for text in map(str, [rig] if isinstance(rig, str | os.PathLike) else rig or ()):
            from regrasp.workflows.rigs import load_rig

            source, _, name = ("", "", text) if os.path.isfile(text) else text.rpartition("=")  # noqa: PTH113 (never raises)
            if (source or None) in rigs:
                raise RigError("--rig is given twice for the same source. Write --rig SOURCE=FILE for each.")
            rigs[source or None] = load_rig(name, store)[0]
        return cls(rigs, None if cut is None else os.fspath(cut), source_fps)

    def refuse_for_store(self, location: object, *, allows_rate: bool = False) -> None:
        if self.rigs or self.cut or (self.source_fps and not allows_rate):
            raise RegraspError(
                f"{location or 'The store'}: a store's episodes have been read already. "
                "Give --rig, --cut and --source-fps to `regrasp ingest`."
            )

    def apply(self, datasets: Sequence[Dataset]) -> list[Dataset]:
        if not self:
            return list(datasets)
        if unused := [key for key in self.rigs if key and not any(_is_called(dataset, key) for dataset in datasets)]:
            names = some_of(dataset.name or dataset.location for dataset in datasets)
            raise RigError(f"--rig {unused[0]}=...: no source has that name. They are {names}.")
        timed = [dataset for dataset in datasets if dataset.episodes]
        if self.source_fps and timed and not any(_takes_rate(dataset, self.source_fps) for dataset in timed):
            raise RegraspError(
                f"{timed[0].location}: --source-fps is for sources that record no rate, and this one is at "
                f"{timed[0].rate_hz:g} Hz. Leave it out; to write a copy at another rate, give --fps."
            )
        prepared = []
        for dataset in datasets:
            own = max((key for key in self.rigs if key and _is_called(dataset, key)), key=len, default=None)
            rig = self.rigs.get(own)
            if dataset.episodes:
                dataset = with_rate(dataset, self.source_fps or (rig.rate_hz if rig else None))
                dataset = _cut_up(dataset, self.cut) if self.cut else dataset
                dataset = with_rig(dataset, rig) if rig else dataset
            prepared.append(dataset)
        return prepared


def _takes_rate(dataset: Dataset, rate_hz: float) -> bool:
    return dataset.rate_is_assumed or is_same_rate(rate_hz, dataset.rate_hz)


def with_rate(dataset: Dataset, rate_hz: float | None) -> Dataset:
    """A source that records its own times keeps them."""
    if not rate_hz or not dataset.rate_is_assumed:
        return dataset
    return replace(
        dataset,
        rate_hz=rate_hz,
        rate_is_assumed=False,
        episodes=[PreparedEpisode(ref, ref.source_index, rate_hz) for ref in dataset.episodes],
        findings=[finding for finding in dataset.findings if finding.check != "assumed_rate"],
        extra={**dataset.extra, "source_fps": rate_hz},
    )


def with_rig(dataset: Dataset, rig: "Rig") -> Dataset:
    from regrasp.rigs.mapping import bind

    try:
        binding = bind(rig, dataset.streams)
        samples = (
            e
            for e in loadable(dataset)
            if binding.sources <= e.streams.keys() and not any(f.severity is Severity.ERROR for f in e.findings)
        )
        if (sample := next(samples, None) or next(loadable(dataset), None)) is None:
            return dataset
        mapped = binding.apply(sample, dataset.episodes[0].source_index)
    except RigError as error:
        raise RigError(f"{dataset.location} does not fit the rig {rig.name}: {error}") from error
    unmapped = {
        name: spec for name, spec in dataset.streams.items() if name not in binding.sources | binding.entries.keys()
    }
    streams = {name: unmapped.get(name, stream.spec) for name, stream in mapped.streams.items()} | unmapped
    optional = {
        name for name, (_, sources) in binding.entries.items() if dataset.optional_streams.intersection(sources)
    }
    is_fixed = any(camera.fix for camera in rig.cameras.values())
    untouched = {
        name for name, spec in dataset.streams.items() if name in streams and streams[name].channels == spec.channels
    }
    return replace(
        dataset,
        streams=streams,
        episodes=[PreparedEpisode(ref, ref.source_index, binding=binding) for ref in dataset.episodes],
        embodiment=mapped.manifest.embodiment,
        optional_streams=(dataset.optional_streams | optional) & streams.keys(),
        findings=[f for f in dataset.findings if f.check != "picture_convention" or not is_fixed],
        declared_stats=dataset.declared_stats and (dataset.declared_stats if untouched >= binding.sources else None),
        extra={**dataset.extra, "rig": rig.to_json()},
    )


def loadable(dataset: Dataset) -> Iterator[Episode]:
    for ref in dataset.episodes[:_MOST_TRIED]:
        with suppress(DamagedFileError):
            yield ref.load()


def span_of(ref: EpisodeRef) -> Span | None:
    """Where in its recording a cut episode lies."""
    while isinstance(ref, PreparedEpisode | Conformed):
        if isinstance(ref, PreparedEpisode) and ref.span:
            return ref.span
        ref = ref.ref
    return None


def at_rate(episode: Episode, rate_hz: float) -> Episode:
    """Give a rate to a recording that states none. Any other keeps its own."""
    if not episode.manifest.rate_is_assumed:
        return episode
    old_hz, times = episode.manifest.rate_hz, dict[int, Any]()
    streams = {}
    for name, stream in episode.streams.items():
        is_by_row = stream.clock is Clock.SYNTHETIC and np.allclose(
            stream.times_ns, steady_times_ns(len(stream), old_hz), rtol=0, atol=2
        )
        streams[name] = (
            replace(stream, times_ns=times.setdefault(len(stream), steady_times_ns(len(stream), rate_hz)))
            if is_by_row
            else stream
        )
    return replace(episode, streams=streams, manifest=replace(episode.manifest, rate_hz=rate_hz, rate_is_assumed=False))


def _is_called(dataset: Dataset, name: str) -> bool:
    wanted = "/" + os.path.normpath(name).replace("\\", "/").strip("/") + "/"
    places = (dataset.name, dataset.location, os.path.abspath(dataset.location))  # noqa: PTH100 (it may be a URL)
    return any(wanted in "/" + os.path.normpath(place).replace("\\", "/").strip("/") + "/" for place in places)


def _cut_up(dataset: Dataset, how: str) -> Dataset:
    kind, _, value = how.partition(":")
    if kind == "gap" and not (re.fullmatch(r"[0-9]{0,6}\.?[0-9]+s?", value) and float(value.rstrip("s")) > 0):
        raise RegraspError(f"--cut {how}: give the shortest pause between episodes in seconds, as in gap:2.")
    if kind not in ("gap", "marker") and "://" not in how and not os.path.exists(os.path.expanduser(how)):  # noqa: PTH110, PTH111
        raise RegraspError(f"--cut {how}: write marker:TOPIC, gap:SECONDS, or the path of a sheet with start and end.")
    rows = None if kind in ("gap", "marker") else _read_times(how, dataset)
    episodes: list[EpisodeRef] = []
    findings, problem = list(dataset.findings), "no episode starts in it"
    used, uncut, parts = set[int](), [], dict[int, str]()
    for ref in dataset.episodes:
        try:
            whole = ref.load()
            if rows is not None:
                by_row = dict(_spans_in(rows, whole, ref.source_index))
                spans, used = list(by_row.values()), used | by_row.keys()
            else:
                found = (
                    spans_by_gaps(whole, float(value.rstrip("s"))) if kind == "gap" else spans_by_marker(whole, value)
                )
                spans = [(span, {}) for span in found]
            uncut += [] if spans else [str(whole.manifest.attributes.get("recording", ref.source_index))]
        except RegraspError as error:
            spans, problem = [], str(error)
            findings.append(
                Finding("unreadable_dataset", Severity.ERROR, f"recording {ref.source_index} was not cut: {error}")
            )
        if ref.source_index in dataset.parts:
            parts |= dict.fromkeys(range(len(episodes), len(episodes) + len(spans)), dataset.parts[ref.source_index])
        episodes += [
            PreparedEpisode(ref, len(episodes) + n, span=span, facts=facts) for n, (span, facts) in enumerate(spans)
        ]
        if len(episodes) > MAX_CUTS:
            raise RegraspError(f"--cut {how} makes more than {MAX_CUTS:,} episodes of {dataset.location}. Check it.")
    if not episodes:
        raise RegraspError(
            f"{dataset.location}: {problem.rstrip('.')}." + ("" if "--cut" in problem else " Check --cut.")
        )
    findings = [finding for finding in findings if finding.check != "assumed_rate"]
    if uncut:
        message = f"--cut starts no episode in {some_of(uncut)}"
        findings.append(Finding("missing_episodes", Severity.WARNING, message))
    if idle := [
        f"{r.get('recording', '')} from {r['start']} s".strip() for n, r in enumerate(rows or ()) if n not in used
    ]:
        message = f"these rows of the sheet of times fit none of its recordings: {some_of(idle)}"
        findings.append(Finding("missing_episodes", Severity.WARNING, message))
    return describe(
        replace(dataset, episodes=episodes, findings=findings, declared_stats=None, parts=parts),
        dataset.optional_streams,
    )


def _read_times(path: str, dataset: Dataset) -> list[dict[str, Any]]:
    from regrasp.formats.sheets.reader import read_sheet

    sheet = read_sheet(path, ("start", "start_s"))
    columns = {
        heading.removesuffix("_s") if heading in ("start_s", "end_s") else heading: sheet.typed(heading)
        for heading in sheet.columns
    }
    if "end" not in columns or (
        len(dataset.episodes) > 1
        and "recording" not in columns
        and not all(isinstance(v, int | float) and v > _UNIX_TIME_S for v in columns["start"])
    ):
        raise RegraspError(f"{path}: needs the columns start and end in seconds, and recording if there are several.")
    rows = [
        {key: cells[row] for key, cells in columns.items() if cells[row] is not None} for row in range(len(sheet.lines))
    ]
    for number, row in enumerate(rows):
        start, end = row.get("start"), row.get("end")
        if not (isinstance(start, int | float) and isinstance(end, int | float) and 0 <= start < end < 9e9):
            raise RegraspError(
                f"{sheet.where(number)}: start and end must be seconds, with start the earlier. Mend them."
            )
    return rows


def _spans_in(
    rows: Sequence[Mapping[str, Any]], whole: Episode, number: int
) -> Iterator[tuple[int, tuple[Span, dict[str, Any]]]]:
    """By the row's number."""
    name = str(whole.manifest.attributes.get("recording", ""))
    for position, row in enumerate(rows):
        if str(row.get("recording", number)) in (str(number), name, name.partition(".")[0], name.rpartition(".")[0]):
            origin_ns = whole.manifest.start_ns if row["start"] > _UNIX_TIME_S else 0
            span = round(row["start"] * NS_PER_S) - origin_ns, round(row["end"] * NS_PER_S) - origin_ns
            if not origin_ns or (span[1] > 0 and span[0] <= whole.lead.times_ns.max()):
                facts = {key: v for key, v in row.items() if key not in ("start", "end", "recording", "episode")}
                yield position, (span, plain_json(facts))
