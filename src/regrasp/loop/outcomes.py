"""Asking for the outcomes that nobody has stated, at once or through a sheet."""

from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from regrasp.catalog.episode_table import EpisodeTable, under_a_policy
from regrasp.catalog.lookup import snapshot_of
from regrasp.formats.sheets.reader import read_sheet
from regrasp.formats.sheets.writer import write_sheet
from regrasp.store.annotations import Label
from regrasp.store.errors import located
from regrasp.store.labelling import accept_value
from regrasp.store.vocabulary import read_vocabulary
from regrasp.workflows.label import add_labels


class OutcomeRow(TypedDict):
    """A row of the sheet of missing outcomes."""

    episode: str
    outcome: None
    dataset: str
    source_index: int
    task: str
    duration_s: float
    takeovers: int | None


Ask = Callable[[OutcomeRow], str | None]
"""From an episode's row of the sheet to its outcome, or to `None` to leave this one and the rest for later."""

_SHOWN = ("dataset", "source_index", "task", "duration_s", "takeovers")


def missing_outcomes(store: str, where: str) -> list[OutcomeRow]:
    """A lone correction has no outcome to ask for, and a rejected episode will not be learned from."""
    table = EpisodeTable.read(snapshot_of(store), where)
    is_attempt = under_a_policy(table) & ~table.equals("correction_only", "true")
    table = table.take(is_attempt & ~table.knows("outcome") & ~table.equals("verdict", "reject"))
    rows = zip(table.ids, *map(table.values, _SHOWN), strict=True)
    return [
        OutcomeRow(
            episode=one,
            outcome=None,
            dataset=dataset,
            source_index=number,
            task=task,
            duration_s=duration_s,
            takeovers=takeovers,
        )
        for one, dataset, number, task, duration_s, takeovers in rows
    ]


def gather_outcomes(store: str, where: str, sheet: Path, ask: Ask | None) -> int:
    """Take what has been filled in, and ask for the rest. Returns how many are still missing, which `sheet` lists."""
    missing = {row["episode"]: row for row in missing_outcomes(store, where)}
    if sheet.exists():
        filled, labels, vocabulary = read_sheet(sheet, ("outcome",)), [], read_vocabulary(snapshot_of(store))
        for line, (episode, cell) in enumerate(
            zip(filled.columns.get("episode", ()), filled.columns["outcome"], strict=False)
        ):
            with located(filled.where(line)):
                if (outcome := accept_value("outcome", cell, vocabulary)) and missing.pop(episode, None):
                    labels.append(Label(episode, {"outcome": outcome}))
        if labels:
            add_labels(labels, store=store)
    for episode, row in list(missing.items()) if ask else ():
        if ask is None or (answer := ask(row)) is None:
            break
        add_labels([Label(episode, {"outcome": answer})], store=store)  # One by one, so that Ctrl-C loses none.
        del missing[episode]
    if missing:
        write_sheet(sheet, ("episode", "outcome", *_SHOWN), list(missing.values()), overwrite=True)
    return len(missing)
