"""Correcting task sentences on the way out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from regrasp.catalog.selection import Key, are_episode_names, parse_episodes
from regrasp.engine.pool import Failure, Pool
from regrasp.formats.lerobot.carried import seeded_tasks, task_columns
from regrasp.model.dataset import Dataset
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import RegraspError
from regrasp.model.stream import Records, Signal
from regrasp.model.wording import count_of, suggestion
from regrasp.sources.entry import Entry
from regrasp.store.episodes import corrected

TaskEdits = Sequence[tuple[str, str]]
"""Pairs of what to correct (`all`, episode numbers or an old sentence) and the new sentence."""

_ALL = "all"
_MOST_LISTED = 10


@dataclass(frozen=True)
class TaskCorrection:
    """One episode's new sentences by their old ones. `columns` hold numbers of sentences, which `numbers` maps."""

    sentences: Mapping[str, str]
    columns: Sequence[str] = ()
    numbers: Mapping[int, int] = field(default_factory=dict)

    def __call__(self, episode: Episode) -> Episode:
        streams, task = dict(episode.streams), episode.manifest.task
        if isinstance(tasks := streams.get(TASK_STREAM), Records):
            texts = [self.sentences.get(text, text) for text in tasks.values.to_pylist()]
            streams[TASK_STREAM] = replace(tasks, values=pa.array(texts, pa.string()))
        for name in self.columns:
            if isinstance(column := streams.get(name), Signal):
                values = column.values.copy()
                for old, new in self.numbers.items():
                    values[column.values == old] = new
                streams[name] = replace(column, values=values)
        manifest = replace(episode.manifest, task=self.sentences.get(task, task))
        return replace(episode, manifest=manifest, streams=streams)


def parse_task_edits(given: str | Mapping[str, str] | Iterable[str] | None) -> TaskEdits:
    """From `"TEXT"`, `"3,7-9=TEXT"` or `"OLD=NEW"`, several of those, or a mapping."""
    if isinstance(given, Mapping):
        pairs = [(str(which), text) for which, text in given.items()]
    else:
        texts = [given] if isinstance(given, str) else given or ()
        pairs = [(text if "=" in text else f"{_ALL}={text}").partition("=")[::2] for text in texts]
    if not all(text.strip() for _, text in pairs):
        raise RegraspError('--task: the new sentence is empty. Write "TEXT", "3,7-9=TEXT" or "OLD=NEW".')
    return [(which.strip(), text.strip()) for which, text in pairs]


def plan_corrections(
    edits: TaskEdits, datasets: Sequence[Dataset], entries: Sequence[Entry], pool: Pool
) -> tuple[dict[Key, TaskCorrection], list[Dataset]]:
    """Episode numbers outrank an old sentence, which outranks `all`.

    Also returns the datasets, with the new sentences added to a list that their columns point into.
    """
    if not edits:
        return {}, list(datasets)
    wanted: dict[Key | str, str] = {}
    for which, text in edits:
        for key in parse_episodes(which, datasets, "--task") if are_episode_names(which) else [which]:
            if wanted.setdefault(key, text) != text:
                raise RegraspError(f"--task {which}: another --task gives it another sentence. Take one out.")
    found = zip(entries, pool.spread(_tasks_of, entries), strict=True)
    held = {entry.key: tasks for entry, tasks in found if not isinstance(tasks, Failure)}
    known = {task.strip() for tasks in held.values() for task in tasks}
    for which in sorted({key for key in wanted if isinstance(key, str)} - known - {_ALL}):
        raise RegraspError(
            f'--task: no episode has the task "{which}". {suggestion(which, sorted(known))} '
            f'For a sentence that has = in it, write "{_ALL}=TEXT".'
        )
    listed = seeded_tasks(datasets[0])
    listed += [text for text in dict.fromkeys(wanted.values()) if listed and text not in listed]
    places: dict[str, list[int]] = {}
    for number, text in enumerate(listed):
        places.setdefault(text, []).append(number)
    corrections, columns = {}, {dataset.name: task_columns(dataset) for dataset in datasets}
    for key, tasks in held.items():
        new = {old: wanted.get(key) or wanted.get(old.strip()) or wanted.get(_ALL, old) for old in tasks}
        if changed := {old: text for old, text in new.items() if text != old}:
            numbers = {number: places[text][0] for old, text in changed.items() for number in places.get(old, ())}
            corrections[key] = TaskCorrection(changed, columns[key[0]], numbers)
    extra = {"tasks": {str(number): text for number, text in enumerate(listed)}} if listed else {}
    return corrections, [replace(dataset, extra={**dataset.extra, **extra}) for dataset in datasets]


def _tasks_of(entry: Entry) -> list[str]:
    return corrected(entry.load(), entry.corrections).tasks


def task_notes(corrected_tasks: Iterable[Mapping[str, str]]) -> Iterator[str]:
    counts = Counter(pair for sentences in corrected_tasks for pair in sentences.items())
    for (old, new), count in counts.most_common(_MOST_LISTED):
        yield f'Corrected the task in {count_of(count, "episode")}, from "{old}" to "{new}".'
    if len(counts) > _MOST_LISTED:
        yield f"Corrected {count_of(len(counts) - _MOST_LISTED, 'more task')}, which meta/provenance.json lists."
    if not counts:
        yield "--task changed no episode of the copy."
