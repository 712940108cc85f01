"""Which robot recorded each episode, and which robots have anything to do with one another."""

from dataclasses import dataclass

import numpy as np

from regrasp.catalog.copies import components
from regrasp.catalog.episode_table import EpisodeTable, Ints, Mask
from regrasp.store.lineage import episode_rows, short_name
from regrasp.store.store import Snapshot


@dataclass(frozen=True, eq=False)
class Fleet:
    """Episode `n` is of the robot `names[codes[n]]`.

    Robots that share a task are one of the `families`, the largest first. Families are never pooled.
    """

    names: list[str]
    codes: Ints
    families: list[Mask]

    def commonest(self, among: Mask) -> str:
        return self.names[np.bincount(self.codes[among], minlength=1).argmax()]


def find_fleet(snapshot: Snapshot, table: EpisodeTable) -> Fleet:
    """A robot with no name is told by its streams, and called after its first source."""
    names, codes = [*table.groups("embodiment").names], table.codes("embodiment")
    if len(unnamed := np.flatnonzero(codes < 0)):
        _, firsts, source_of = np.unique(table.codes("source_path")[unnamed], return_index=True, return_inverse=True)
        examples = table.table.select(["id", "source_path"]).take(unnamed[firsts]).to_pylist()
        rows, layouts, numbers = episode_rows(snapshot, [one["id"] for one in examples], ["streams"]), {}, []
        for one in examples:
            streams = rows[one["id"]]["streams"]
            layout = str(sorted((s["name"], s["shape"]) for s in streams if s["role"] in ("state", "action")))
            if layout not in layouts:
                layouts[layout] = len(names)
                names.append(f"the robot of {short_name(one['source_path'], '')}")
            numbers.append(layouts[layout])
        codes[unnamed] = np.array(numbers)[source_of]
    tasks = table.codes("task")
    roots = components(len(names) + tasks.max() + 1, codes[tasks >= 0], len(names) + tasks[tasks >= 0])[codes]
    found, sizes = np.unique(roots, return_counts=True)
    return Fleet(names, codes, [roots == root for root in found[np.argsort(-sizes, kind="stable")]])
