"""What the terminal and the page both say of a check: how many are fit, the causes, and the next step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.formats.control import FAILED
from regrasp.gate.repair_plans import useful_repairs
from regrasp.gate.result import CheckResult, EpisodeResult
from regrasp.model.finding import Finding, Severity, Verdict
from regrasp.model.wording import count_of, episodes_named, some_of
from regrasp.reports.next_step import NextStep, convert_step, purpose_words, release_step, review_step

_LONGEST_MESSAGE = 400
_TITLES = {"reject": "Rejected", "review": "To review", "error": "Damaged", "warning": "Warning", "info": "Note"}


@dataclass(frozen=True)
class Cause:
    """`grade` is the verdict of its episodes, or the severity of a finding about the dataset `about`."""

    grade: str
    finding: Finding
    episodes: Sequence[EpisodeResult] = ()
    about: str = ""

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [_TITLES[self.grade], episodes_text(self.episodes) or self.about]))

    @property
    def text(self) -> str:
        is_mixed = len({episode.dataset for episode in self.episodes}) > 1
        names = [episode.label if is_mixed else episode.source_index for episode in self.episodes[:2]]
        example = f"in episode {names[0]}, " if names[1:] else ""
        failures = [episode for episode in self.episodes if episode.outcome in FAILED and self.grade == Verdict.REVIEW]
        anyway = f" Even if accepted, imitation leaves out {episodes_text(failures)}, whose outcome is no success."
        return f"{example}{_shortened(self.finding.summary).rstrip('.')}.{anyway * bool(failures)}"

    @property
    def remedy(self) -> str:
        return _shortened(self.finding.remedy or "")


def headline(verdicts: Mapping[str, int], unfit: Sequence[tuple[str, int]]) -> str:
    """`unfit` has the dataset and the number of each known failure, and of the play, among those that pass."""
    total, fit = sum(verdicts.values()), verdicts.get("pass", 0) - len(unfit)
    counts = ", ".join(
        f"{count:,} {name}" for name, count in {**dict.fromkeys(map(str, Verdict), 0), **verdicts}.items()
    )
    text = f"{fit:,} of {count_of(total, 'episode')} {'is' if 1 in (fit, total) else 'are'} fit to train on ({counts})."
    left_out = f" Imitation leaves out {len(unfit):,} of those that pass, as known failures or play: {_named(unfit)}."
    return text + left_out * bool(unfit)


def headline_of(result: CheckResult) -> str:
    verdicts = {str(verdict): count for verdict, count in result.counts.items()}
    return headline(verdicts, [episode.key for episode in result.not_to_imitate])


def causes_of(result: CheckResult) -> list[Cause]:
    """The most important first: damage, then what explains the most episodes, then notes."""
    alike: dict[tuple[Verdict, str], list[EpisodeResult]] = defaultdict(list)
    for episode in result.flagged():
        alike[episode.verdict, episode.findings[0].check].append(episode)
    of_episodes = [Cause(verdict, own[0].findings[0], own) for (verdict, _), own in alike.items()]
    of_episodes.sort(key=lambda cause: -len(cause.episodes))
    general = [Cause(f.severity, f, about=part.dataset.name) for part in result.datasets for f in part.findings]
    errors, warnings, notes = ([one for one in general if one.grade == grade] for grade in reversed(Severity))
    if result.against is not None:  # What differs is the answer that was asked for.
        return [*errors, *warnings, *notes, *of_episodes]
    return [*errors[:2], *of_episodes[:2], *errors[2:], *warnings[:1], *of_episodes[2:], *warnings[1:], *notes]


def episodes_text(episodes: Sequence[EpisodeResult]) -> str:
    return _named([episode.key for episode in episodes])


def _named(keys: Sequence[tuple[str, int]]) -> str:
    numbers = defaultdict(list)
    for dataset, number in keys:
        numbers[dataset].append(number)
    return some_of((episodes_named(own) + f" of {name}" * bool(name) for name, own in numbers.items()), 2)


def _shortened(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]} [...]"


def next_step(result: CheckResult, options: Sequence[str]) -> NextStep | None:
    """`options` say how a plain source was read. There is none after a comparison, or if nothing can pass."""
    source: str | None = result.source
    words = options
    if result.is_store:
        from regrasp.catalog.lookup import naming_store  # Checking a folder does not load the store.

        source, words = None, naming_store(result.source)
    if result.against is not None:
        return None
    if any(episode.verdict is Verdict.REVIEW and not episode.is_reviewed for episode in result.episodes):
        return review_step(source, words)
    if not result.counts[Verdict.PASS]:
        return None
    if len(unfit := result.not_to_imitate) == result.counts[Verdict.PASS]:
        words = [*words, *purpose_words(is_all_play=all(episode.is_play for episode in unfit))]
    return release_step(result.source, words) if result.is_store else _convert_step(result, words)


def _convert_step(result: CheckResult, options: Sequence[str]) -> NextStep:
    passed = {episode.key for episode in result.episodes if episode.verdict is Verdict.PASS}
    kept = passed - {episode.key for episode in result.not_to_imitate} or passed
    repairs = ["--repair", ",".join(useful)] if (useful := useful_repairs(result, kept)) else []
    fit_first = sorted(result.datasets, key=lambda part: all(e.verdict is not Verdict.PASS for e in part.episodes))
    return convert_step(result.source, [part.dataset for part in fit_first], [*options, *repairs])
