"""Where `--cut` divides long recordings into episodes: at markers, at pauses, or by a sheet of times.

A marker starts an episode when it changes to true, to a new number or to new text, and ends one at false, a negative
number or a word such as `stop`. If markers say `start`, other text starts nothing; if all are the same, each starts
one. A gap is a silence of the joint states or, if they have none, of the commands. A lone message is no episode.

The recording's name becomes the `session`. The instruction and a gripper's last command carry over from before a start.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regrasp.align.cutting import Span, spans_by_gaps, spans_by_marker
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.episode import Episode
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Finding, Severity, plain_json
from regrasp.model.stream import NS_PER_S
from regrasp.model.wording import some_of

MAX_CUTS = 100_000
_UNIX_TIME_S = 1e9


@dataclass(frozen=True, eq=False)
class RecordingCut:
    """One episode within a recording. `row` is the row of the sheet that asks for it, if there is one."""

    recording: EpisodeRef
    span: Span
    row: "TimesRow | None" = None


@dataclass(frozen=True, eq=False)
class TimesRow:
    """A row of a sheet of times, in seconds from the recording's start or in Unix time. `labels` are the rest."""

    recording: str | None
    start_s: float
    end_s: float
    labels: Mapping[str, Any]


def find_cuts(dataset: Dataset, how: str) -> tuple[list[RecordingCut], list[Finding]]:
    """`how` is `marker:TOPIC`, `gap:SECONDS` or a sheet's path. The findings name what gave no episode."""
    kind, _, value = how.partition(":")
    if kind == "gap" and not (re.fullmatch(r"[0-9]{0,6}\.?[0-9]+s?", value) and float(value.rstrip("s")) > 0):
        raise RegraspError(f"--cut {how}: give the shortest pause between episodes in seconds, as in gap:2.")
    if kind not in ("gap", "marker") and "://" not in how and not os.path.exists(os.path.expanduser(how)):  # noqa: PTH110, PTH111
        raise RegraspError(f"--cut {how}: write marker:TOPIC, gap:SECONDS, or the path of a sheet with start and end.")
    rows = None if kind in ("gap", "marker") else _read_times(how, dataset)
    cuts, findings, uncut, problem = list[RecordingCut](), list[Finding](), list[str](), "no episode starts in it"
    for ref in dataset.episodes:
        try:
            whole = ref.load()
            if rows is not None:
                found = list(_cuts_by_sheet(rows, ref, whole))
            else:
                spans = (
                    spans_by_gaps(whole, float(value.rstrip("s"))) if kind == "gap" else spans_by_marker(whole, value)
                )
                found = [RecordingCut(ref, span) for span in spans]
        except RegraspError as error:
            problem, message = str(error), f"recording {ref.source_index} was not cut: {error}"
            findings.append(Finding("unreadable_dataset", Severity.ERROR, message))
            continue
        cuts += found
        uncut += [] if found else [str(whole.manifest.attributes.get("recording", ref.source_index))]
        if len(cuts) > MAX_CUTS:
            raise RegraspError(f"--cut {how} makes more than {MAX_CUTS:,} episodes of {dataset.location}. Check it.")
    if not cuts:
        remedy = "" if "--cut" in problem else " Check --cut."
        raise RegraspError(f"{dataset.location}: {problem.rstrip('.')}.{remedy}")
    if uncut:
        findings.append(Finding("missing_episodes", Severity.WARNING, f"--cut starts no episode in {some_of(uncut)}"))
    used = {cut.row for cut in cuts}
    if idle := [f"{row.recording or ''} from {row.start_s} s".strip() for row in rows or () if row not in used]:
        message = f"these rows of the sheet of times fit none of its recordings: {some_of(idle)}"
        findings.append(Finding("missing_episodes", Severity.WARNING, message))
    return cuts, findings


def _read_times(path: str, dataset: Dataset) -> list[TimesRow]:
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
    rows = []
    for number in range(len(sheet.lines)):
        cells = {key: column[number] for key, column in columns.items() if column[number] is not None}
        start, end, recording, _ = (cells.pop(key, None) for key in ("start", "end", "recording", "episode"))
        if not (isinstance(start, int | float) and isinstance(end, int | float) and 0 <= start < end < 9e9):
            raise RegraspError(
                f"{sheet.where(number)}: start and end must be seconds, with start the earlier. Mend them."
            )
        rows.append(TimesRow(None if recording is None else str(recording), start, end, plain_json(cells)))
    return rows


def _cuts_by_sheet(rows: Sequence[TimesRow], ref: EpisodeRef, whole: Episode) -> Iterator[RecordingCut]:
    name = str(whole.manifest.attributes.get("recording", ""))
    for row in rows:
        if row.recording in (None, str(ref.source_index), name, name.partition(".")[0], name.rpartition(".")[0]):
            origin_ns = whole.manifest.start_ns if row.start_s > _UNIX_TIME_S else 0
            span = round(row.start_s * NS_PER_S) - origin_ns, round(row.end_s * NS_PER_S) - origin_ns
            if not origin_ns or (span[1] > 0 and span[0] <= whole.lead.times_ns.max()):
                yield RecordingCut(ref, span, row)
