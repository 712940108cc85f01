"""What `check` prints: how many episodes are fit, the causes that explain the rest, and the next step."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rich.text import Text

from regrasp.align.pooling import plan_pooling
from regrasp.align.recipe import Recipe
from regrasp.cli.next_steps import say_convert, say_next, say_release, say_review
from regrasp.cli.options import store_words
from regrasp.cli.output import say
from regrasp.cli.terminal import COLOURS, console, text
from regrasp.gate.limits import Limits
from regrasp.gate.repair_plans import useful_repairs
from regrasp.gate.result import CheckResult, EpisodeResult
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity, Verdict
from regrasp.model.wording import count_of, episodes_named, some_of

_SCREEN_LINES = 24
_NEXT_STEP_LINES = 3
_LONGEST_MESSAGE = 400
_TITLES = {"reject": "Rejected", "review": "To review", "error": "Damaged", "warning": "Warning", "info": "Note"}


@dataclass(frozen=True)
class _Cause:
    """`grade` is the verdict of its episodes, or the severity of a finding about the dataset `about`."""

    grade: str
    finding: Finding
    episodes: Sequence[EpisodeResult] = ()
    about: str = ""

    def lines(self) -> Iterator[Text]:
        subject = ", ".join(filter(None, [_TITLES[self.grade], _named(self.episodes) or self.about]))
        example = f"in episode {self.episodes[0].label}, " if self.episodes[1:] else ""
        title = text(f"{subject}: ", f"bold {COLOURS[self.grade]}")
        yield title + text(f"{example}{_shortened(self.finding.summary).rstrip('.')}.")
        if self.finding.remedy:
            yield text(_shortened(self.finding.remedy), "dim")


def headline(verdicts: Mapping[str, int]) -> str:
    total, fit = sum(verdicts.values()), verdicts.get("pass", 0)
    counts = ", ".join(f"{count:,} {name}" for name, count in {**dict.fromkeys(Verdict, 0), **verdicts}.items())
    return f"{fit:,} of {count_of(total, 'episode')} {'is' if 1 in (fit, total) else 'are'} fit to train on ({counts})."


def print_check(result: CheckResult, report: str | None, options: Sequence[str], typed_source: str | None) -> None:
    """`options` are repeated in the command that it suggests."""
    output, closing = console(), [text(line, "dim") for line in _closing(result, report)]
    closing_lines = sum(len(line.wrap(output, output.width)) for line in closing) + _NEXT_STEP_LINES
    print_verdicts(result, max(output.height - 1, _SCREEN_LINES) - closing_lines - 1)
    output.print()
    for line in closing:
        output.print(line)
    waiting = any(episode.verdict is Verdict.REVIEW and not episode.is_reviewed for episode in result.episodes)
    if result.against is not None:
        if report is None:
            against = ("--against", result.against, "--report", "report.html")
            say_next("look at the evidence", "check", result.source, *against, *options)
    elif waiting:
        say_review(*((None, store_words(typed_source)) if result.is_store else (result.source, options)))
    elif not result.counts[Verdict.PASS]:
        if report is None and result.episodes:
            say_next("look at the evidence", "check", result.source, "--report", "report.html", *options)
    elif result.is_store:
        say_release(result.source, store_words(typed_source))
    else:
        _say_convert(result, options)


def print_verdicts(result: CheckResult, most_lines: int = 2 * _SCREEN_LINES) -> None:
    """As many causes as fit. The episodes of the others are still named."""
    output, causes = console(), _causes(result)

    def layout(shown: int) -> list[Text]:
        lines = [text(headline({str(name): count for name, count in result.counts.items()}), "bold")]
        lines += text(f"{result.source}: {result.describe()}", "dim").wrap(output, output.width)
        lines += [Text()] * bool(causes)
        blocks = [[*cause.lines()] for cause in causes[:shown]] + [[line] for line in _others(causes[shown:])]
        for block in blocks:
            wrapped = [row for line in block for row in line.wrap(output, output.width - 2)]
            lines += [wrapped[0], *(Text("  ") + row for row in wrapped[1:])]
        return lines

    counts = range(min(len(causes), most_lines), 1, -1)
    for line in next((lines for lines in map(layout, counts) if len(lines) <= most_lines), layout(1)):
        line.rstrip()
        output.print(line, soft_wrap=True)


def _causes(result: CheckResult) -> list[_Cause]:
    """The most important first: damage, then what explains the most episodes, then notes."""
    alike: dict[tuple[Verdict, str], list[EpisodeResult]] = defaultdict(list)
    for episode in result.flagged():
        alike[episode.verdict, episode.findings[0].check].append(episode)
    of_episodes = [_Cause(verdict, own[0].findings[0], own) for (verdict, _), own in alike.items()]
    of_episodes.sort(key=lambda cause: -len(cause.episodes))
    general = [_Cause(f.severity, f, about=part.dataset.name) for part in result.datasets for f in part.findings]
    errors, warnings, notes = ([one for one in general if one.grade == grade] for grade in reversed(Severity))
    if result.against is not None:  # What differs is the answer that was asked for.
        return [*errors, *warnings, *notes, *of_episodes]
    return [*errors[:2], *of_episodes[:2], *errors[2:], *warnings[:1], *of_episodes[2:], *warnings[1:], *notes]


def _others(causes: Sequence[_Cause]) -> Iterator[Text]:
    for grade, title in (("reject", "Also rejected"), ("review", "Also to review")):
        if own := [cause for cause in causes if cause.grade == grade]:
            episodes = _named([episode for cause in own for episode in cause.episodes])
            yield text(f"{title}, {episodes}: ", f"bold {COLOURS[grade]}") + text(f"{_checks(own)}.")
    if general := [cause for cause in causes if not cause.episodes]:
        yield text(f"Also about the dataset: {_checks(general)}.", "dim")


def _checks(causes: Sequence[_Cause]) -> str:
    return some_of(dict.fromkeys(cause.finding.check.replace("_", " ") for cause in causes))


def _named(episodes: Sequence[EpisodeResult]) -> str:
    numbers = defaultdict(list)
    for episode in episodes:
        numbers[episode.dataset].append(episode.source_index)
    return some_of((episodes_named(own) + f" of {name}" * bool(name) for name, own in numbers.items()), 2)


def _shortened(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]} [...]"


def _closing(result: CheckResult, report: str | None) -> Iterator[str]:
    if not result.flagged():
        yield from filter(None, (part.describe_rig() for part in result.datasets[:1]))
    total, counts = len(result.episodes), Counter(name for one in result.episodes for name in one.not_checked)
    if skipped := [name.replace("_", " ") + f" (in {n:,})" * (n < total) for name, n in counts.items()]:
        yield f"These could not be checked: {some_of(skipped, 6)}."
    defaults = Limits().numbers()
    if changed := [f"{name} = {n}" for name, n in result.limits.numbers().items() if n != defaults[name]]:
        yield f"These limits are not the default ones: {some_of(changed)}."
    if report is not None:
        yield f"Every finding is in {report}, with its evidence."
    elif result.flagged() or result.findings:
        yield "Add --report report.html to see every finding, with its evidence."
    if not result.flagged() and result.against is None:
        yield "If a policy still fails, check its rollouts --against this dataset."


def _say_convert(result: CheckResult, options: Sequence[str]) -> None:
    fit = [part.dataset for part in result.datasets if any(e.verdict is Verdict.PASS for e in part.episodes)]
    if useful := useful_repairs(result):
        options = [*options, "--repair", ",".join(useful)]
    source = result.source
    if len(result.datasets) > 1 and not _can_be_one([part.dataset for part in result.datasets if part.episodes]):
        say("These datasets differ too much to become one, so convert each by itself.")
        source = fit[0].location
    if any(dataset.rate_is_assumed for dataset in fit):
        say("The recordings do not say their rate, so replace RATE with their frames a second.")
        options = [*options, "--source-fps", "RATE"]
    say_convert(source, options)


def _can_be_one(datasets: Sequence[Dataset]) -> bool:
    try:
        plan_pooling([replace(dataset, rate_is_assumed=False) for dataset in datasets], Recipe())
    except RegraspError:
        return False
    return True
