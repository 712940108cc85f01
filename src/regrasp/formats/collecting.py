"""From episodes that each describe themselves to a dataset with one schema."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

from regrasp.align.channels import is_reordering, reordered
from regrasp.align.choosing import main_streams
from regrasp.align.clocks import nominal_rate, typical_step
from regrasp.align.command_order import match_commands
from regrasp.align.naming import unclear_choices
from regrasp.formats.control import with_regime
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role, Signal, Stream, StreamSpec

SAMPLED_EPISODES = 5
_MOST_TRIED = 50
_CORE = (Role.STATE, Role.ACTION, Role.CAMERA, Role.DEPTH)


@dataclass(frozen=True, eq=False, slots=True)
class ConformedEpisode:
    """An episode that is compared with its dataset's schema as it is loaded.

    `further` are the states and actions that no policy trains on by default. `matched` are the commands that have
    no names of their own, and take the schema's.
    """

    ref: EpisodeRef
    specs: Mapping[str, StreamSpec]
    optional: frozenset[str]
    further: frozenset[str] = frozenset()
    matched: frozenset[str] = frozenset()

    @property
    def source_index(self) -> int:
        return self.ref.source_index

    def files(self) -> Sequence[File]:
        return self.ref.files()

    def load(self) -> Episode:
        episode = self.ref.load()
        streams, findings = dict(episode.streams), list(episode.findings)
        explained = {finding.stream for finding in findings if finding.severity is Severity.ERROR}
        for name, spec in self.specs.items():
            stream = streams.get(name)
            if stream is None:
                if name not in self.optional and name not in explained:
                    message = f"{name} is missing, though other episodes have it"
                    severity = Severity.WARNING if name in self.further else Severity.ERROR
                    findings.append(Finding("missing_stream", severity, message, name))
            elif spec.role in _CORE and (difference := _difference(stream.spec, spec)):
                remedy = "Leave it out, or keep it in a dataset of its own."
                findings.append(Finding("wrong_shape", Severity.ERROR, f"{name} {difference}", name, remedy=remedy))
            elif name in self.matched and not stream.spec.channels:
                streams[name] = replace(stream, spec=replace(stream.spec, channels=spec.channels))
            elif isinstance(stream, Signal) and spec.channels and is_reordering(stream.spec, spec):
                streams[name] = reordered(stream, spec.channels)
        is_changed = any(streams[name] is not stream for name, stream in episode.streams.items())
        original = episode.as_recorded or (episode if is_changed else None)
        return with_regime(replace(episode, streams=streams, findings=tuple(findings), as_recorded=original))


def build_dataset(
    folder: Folder,
    format: str,
    episodes: Sequence[EpisodeRef],
    *,
    optional: frozenset[str] = frozenset(),
    **details: Any,
) -> Dataset:
    """Describe `episodes` by loading a few of them.

    Args:
        optional: Streams that an episode may lack. Any but states, actions and cameras may be lacking anyway.
        details: Further fields of `Dataset`, such as `license`, `findings` and `metadata_files`.
    """
    return replace(
        describe(Dataset(folder.location, format, 0, {}, episodes, **details), optional), revision=folder.revision
    )


def describe(dataset: Dataset, optional: frozenset[str] = frozenset()) -> Dataset:
    """Fill in a dataset's streams and rate from its episodes."""
    samples = _sample(dataset)
    specs: dict[str, StreamSpec] = {}
    for name in dict.fromkeys(name for episode in samples for name in episode.streams):
        held = [episode.streams[name].spec for episode in samples if name in episode.streams]
        usual = Counter((spec.shape, frozenset(spec.channels or ())) for spec in held).most_common(1)[0][0]
        specs[name] = next(spec for spec in held if (spec.shape, frozenset(spec.channels or ())) == usual)
        if specs[name].role not in _CORE or 2 * len(held) < len(samples):
            optional |= {name}
    mains = {*main_streams(specs, Role.STATE), *main_streams(specs, Role.ACTION)}
    # A sensor or a goal that some episodes lack is worth a look, and no reason to lose them.
    further = frozenset(n for n, spec in specs.items() if not spec.is_camera and n not in mains and n not in optional)
    first = samples[0].manifest
    rate_hz = median_low(episode.manifest.rate_hz for episode in samples)
    findings, matched = list(dataset.findings), frozenset[str]()
    findings += [finding for finding in unclear_choices(specs) if finding not in findings]
    for name, joints, finding in list(match_commands(specs, samples)):
        findings += [finding] * (finding not in findings)
        if joints:
            specs[name], matched = replace(specs[name], channels=joints), matched | {name}
    if is_assumed := any(episode.manifest.rate_is_assumed for episode in samples):
        message = f"the source has neither times nor a rate, so {rate_hz:g} Hz is assumed"
        findings.append(Finding("assumed_rate", Severity.INFO, message, remedy="Give the rate with --source-fps."))
    camera_rates = [hz for e in samples if (hz := min(filter(None, (_own_rate(c, e) for c in e.cameras)), default=0))]
    return replace(
        dataset,
        rate_hz=rate_hz,
        streams=specs,
        episodes=[ConformedEpisode(ref, specs, optional, further, matched) for ref in dataset.episodes],
        embodiment=dataset.embodiment or first.embodiment,
        optional_streams=(optional | further) & specs.keys(),
        findings=findings,
        rate_is_assumed=is_assumed,
        camera_rate_hz=median_low(camera_rates) if camera_rates else None,
    )


def _sample(dataset: Dataset) -> list[Episode]:
    refs, samples, problem = dataset.episodes, list[Episode](), "it holds no episodes. Check that it is the right one."
    spread = range(0, len(refs), -(-len(refs) // SAMPLED_EPISODES) or 1)
    for tried, position in enumerate(dict.fromkeys([*spread, *range(min(len(refs), _MOST_TRIED))])):
        if samples and tried >= len(spread):
            break
        try:
            samples.append(refs[position].load())
        except DamagedFileError as error:  # That episode reports it when it is loaded.
            problem = problem if tried else str(error)
    if not samples:
        raise SourceError(problem if dataset.location in problem else f"{dataset.location}: {problem}")
    return samples


def _own_rate(camera: Stream, episode: Episode) -> float | None:
    step_s = None if camera.times_ns is episode.lead.times_ns else typical_step(camera.times_s)
    return nominal_rate(1 / step_s) if step_s else None


def _difference(own: StreamSpec, usual: StreamSpec) -> str | None:
    if own.shape != usual.shape or own.is_camera != usual.is_camera or own.is_numeric != usual.is_numeric:
        return f"has shape {list(own.shape)}; other episodes have {list(usual.shape)}"
    if own.channels and usual.channels and (others := sorted(set(own.channels) - set(usual.channels))):
        return f"has a channel {others[0]}, which other episodes lack"
    return None
