"""What `check` prints: how many episodes are fit, the causes that explain the rest, and the next step."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from regrasp.cli.next_steps import say_next, say_step
from regrasp.cli.terminal import COLOURS, console, text
from regrasp.files.reviews import reviews_of
from regrasp.gate.limits import Limits
from regrasp.gate.result import CheckResult
from regrasp.model.wording import shell_command, some_of
from regrasp.reports.check_text import Cause, causes_of, episodes_text, headline_of, next_step

_SCREEN_LINES = 24
_NEXT_STEP_LINES = 3


def print_check(result: CheckResult, report: str | None, options: Sequence[str]) -> None:
    """`options` are repeated in the command that it suggests."""
    output, closing = console(), [text(line, "dim") for line in _closing(result, report)]
    step = next_step(result, options)
    notes = [text(note) for note in step.notes] if step else []
    closing_lines = sum(len(line.wrap(output, output.width)) for line in (*closing, *notes)) + _NEXT_STEP_LINES
    print_verdicts(result, max(output.height - 1, _SCREEN_LINES) - closing_lines - 1)
    output.print()
    for line in closing:
        output.print(line)
    if step:
        say_step(step)
    elif report is None and result.episodes:
        against = () if result.against is None else ("--against", result.against)
        say_next("look at the evidence", "check", result.source, *against, "--report", "report.html", *options)


def print_verdicts(result: CheckResult, most_lines: int = 2 * _SCREEN_LINES) -> None:
    """As many causes as fit. The episodes of the others are still named."""
    output, causes = console(), causes_of(result)

    def layout(shown: int) -> list[Text]:
        lines = [*text(headline_of(result), "bold").wrap(output, output.width)]
        lines += text(f"{result.source}: {result.describe()}", "dim").wrap(output, output.width)
        lines += [Text()] * bool(causes)
        blocks = [[*_lines(cause)] for cause in causes[:shown]] + [[line] for line in _others(causes, shown)]
        for block in blocks:
            wrapped = [row for line in block for row in line.wrap(output, output.width - 2)]
            lines += [wrapped[0], *(Text("  ") + row for row in wrapped[1:])]
        return lines

    counts = range(min(len(causes), most_lines), 1, -1)
    for line in next((lines for lines in map(layout, counts) if len(lines) <= most_lines), layout(1)):
        line.rstrip()
        output.print(line, soft_wrap=True)


def _lines(cause: Cause) -> Iterator[Text]:
    yield text(f"{cause.title}: ", f"bold {COLOURS[cause.grade]}") + text(cause.text)
    if cause.remedy:
        yield text(cause.remedy, "dim")


def _others(causes: Sequence[Cause], shown: int) -> Iterator[Text]:
    printed, causes = {cause.finding.check for cause in causes[:shown] if not cause.episodes}, causes[shown:]
    for grade, title in (("reject", "Also rejected"), ("review", "Also to review")):
        if own := [cause for cause in causes if cause.grade == grade]:
            episodes = episodes_text([episode for cause in own for episode in cause.episodes])
            yield text(f"{title}, {episodes}: ", f"bold {COLOURS[grade]}") + text(f"{_checks(own)}.")
    if general := [cause for cause in causes if not cause.episodes and cause.finding.check not in printed]:
        yield text(f"Also about the dataset: {_checks(general)}.", "dim")


def _checks(causes: Sequence[Cause]) -> str:
    return some_of(dict.fromkeys(cause.finding.check.replace("_", " ") for cause in causes))


def _closing(result: CheckResult, report: str | None) -> Iterator[str]:
    if not result.is_store and reviews_of(result.source):
        from regrasp.catalog.reviewing_stores import notes_on_lost_reviews  # It loads the store.

        yield from notes_on_lost_reviews(result.source)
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
        compare = shell_command(["regrasp", "check", "ROLLOUTS", "--against", result.source])
        yield f"If a policy trained on it still fails, see how its rollouts differ with `{compare}`."
