"""What the user says about a source before it is read: its rate, where to cut it, and its rig."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from regrasp.align.clocks import stride_of
from regrasp.align.cutting import Span, cut
from regrasp.align.recipe import refuse_absurd_rate
from regrasp.align.transform import is_same_rate
from regrasp.formats.array_file import TO_BE_CUT
from regrasp.formats.collecting import ConformedEpisode, describe
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import TASK_STREAM, CutOrigin, Episode
from regrasp.model.errors import DamagedFileError, RegraspError, RigError
from regrasp.model.files import File
from regrasp.model.finding import Severity
from regrasp.model.stream import NS_PER_S, Clock, steady_times_ns
from regrasp.model.wording import some_of
from regrasp.sources.cuts import find_cuts

if TYPE_CHECKING:
    from regrasp.rigs.mapping import Binding
    from regrasp.rigs.schema import Rig

Rigs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
"""A rig file or name, or several as `SOURCE=RIG`."""

_MOST_TRIED = 20


@dataclass(frozen=True, eq=False, slots=True)
class PreparedEpisode:
    """An episode as the user described it. `labels` come from a sheet of times."""

    ref: EpisodeRef
    source_index: int
    rate_hz: float | None = None
    span: Span | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    binding: "Binding | None" = None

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
        manifest, labels = episode.manifest, dict(self.labels)
        task = labels.pop("task", None)
        origin: CutOrigin = {
            "episode": self.ref.source_index,
            "start_ns": span[0],
            "end_ns": span[1],
            "facts": dict(self.labels) or None,
        }
        session = {"session": name} if (name := manifest.attributes.get("recording")) else {}
        manifest = replace(
            manifest,
            task=str(task or manifest.task),
            attributes={**manifest.attributes, **labels},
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
        cls,
        rig: Rigs,
        cut: str | os.PathLike[str] | None,
        source_fps: float | None,
        store: str | os.PathLike[str] | None = None,
    ) -> "Reading":
        refuse_absurd_rate("--source-fps", source_fps)
        rigs: dict[str | None, Rig] = {}
        for text in map(str, [rig] if isinstance(rig, str | os.PathLike) else rig or ()):
            from regrasp.rigs.registry import load_rig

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

    def layout_at(self, location: str) -> str | None:
        """The `layout` of the rig for a file, which is needed before it can be opened as a dataset."""
        rig = self.rigs.get(max((key for key in self.rigs if key and _is_in(location, key)), key=len, default=None))
        return (rig.layout if rig else None) or (TO_BE_CUT if self.cut else None)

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
    stride = dataset.rate_hz / (dataset.camera_rate_hz or dataset.rate_hz)
    return replace(
        dataset,
        rate_hz=rate_hz,
        rate_is_assumed=False,
        # Pictures that go by row, though there may be one more of them, take the new rate too.
        camera_rate_hz=None if stride == 1 else rate_hz / stride if stride.is_integer() else dataset.camera_rate_hz,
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
    chosen = {name for name, entry in rig.streams.items() if entry.source}
    findings = [f for f in dataset.findings if f.check != "unclear_streams" or f.stream not in chosen]
    untouched = {
        name for name, spec in dataset.streams.items() if name in streams and streams[name].channels == spec.channels
    }
    return replace(
        dataset,
        streams=streams,
        episodes=[PreparedEpisode(ref, ref.source_index, binding=binding) for ref in dataset.episodes],
        embodiment=mapped.manifest.embodiment,
        optional_streams=(dataset.optional_streams | optional) & streams.keys(),
        findings=[f for f in findings if f.check != "picture_convention" or not is_fixed],
        declared_stats=dataset.declared_stats and (dataset.declared_stats if untouched >= binding.sources else None),
        extra={**dataset.extra, "rig": rig.to_json()},
    )


def loadable(dataset: Dataset) -> Iterator[Episode]:
    for ref in dataset.episodes[:_MOST_TRIED]:
        with suppress(DamagedFileError):
            yield ref.load()


def span_of(ref: EpisodeRef) -> Span | None:
    """Where in its recording a cut episode lies."""
    while isinstance(ref, PreparedEpisode | ConformedEpisode):
        if isinstance(ref, PreparedEpisode) and ref.span:
            return ref.span
        ref = ref.ref
    return None


def unwrapped(ref: EpisodeRef) -> EpisodeRef:
    """The episode as its reader or its store has it, before any rate, cut or rig."""
    return unwrapped(ref.ref) if isinstance(ref, PreparedEpisode | ConformedEpisode) else ref


def at_rate(episode: Episode, rate_hz: float) -> Episode:
    """Give a rate to a recording that states none. Any other keeps its own."""
    if not episode.manifest.rate_is_assumed:
        return episode
    old_hz, times = episode.manifest.rate_hz, dict[int, Any]()
    streams = {}
    for name, stream in episode.streams.items():
        stride = stride_of(len(stream), len(episode.lead)) if stream.spec.dtype == "video" else 1
        is_by_row = stream.clock is Clock.SYNTHETIC and np.allclose(
            stream.times_ns, steady_times_ns(len(stream), old_hz / stride), rtol=0, atol=2
        )
        rows = stream.times_s * old_hz
        if stream.clock is Clock.HOST and stream.spec.is_camera and np.allclose(rows, np.rint(rows), rtol=0, atol=1e-6):
            # It dropped frames, and the others stay with their rows.
            stream = replace(stream, times_ns=np.rint(np.rint(rows) * (NS_PER_S / rate_hz)).astype(np.int64))
        streams[name] = (
            replace(stream, times_ns=times.setdefault(len(stream), steady_times_ns(len(stream), rate_hz / stride)))
            if is_by_row
            else stream
        )
    return replace(episode, streams=streams, manifest=replace(episode.manifest, rate_hz=rate_hz, rate_is_assumed=False))


def _is_called(dataset: Dataset, name: str) -> bool:
    return _is_in(dataset.location, name, dataset.name)


def _is_in(location: str, name: str, *aliases: str) -> bool:
    wanted = "/" + os.path.normpath(name).replace("\\", "/").strip("/") + "/"
    places = (*aliases, location, os.path.abspath(location))  # noqa: PTH100 (it may be a URL)
    return any(wanted in "/" + os.path.normpath(place).replace("\\", "/").strip("/") + "/" for place in places)


def _cut_up(dataset: Dataset, how: str) -> Dataset:
    cuts, problems = find_cuts(dataset, how)
    episodes = [
        PreparedEpisode(one.recording, number, span=one.span, labels=one.row.labels if one.row else {})
        for number, one in enumerate(cuts)
    ]
    parts = {e.source_index: part for e in episodes if (part := dataset.parts.get(e.ref.source_index)) is not None}
    findings = [*(finding for finding in dataset.findings if finding.check != "assumed_rate"), *problems]
    cut_up = replace(dataset, episodes=episodes, findings=findings, declared_stats=None, parts=parts)
    return describe(cut_up, dataset.optional_streams)
