"""What a sheet that Regrasp wrote showed: the commit that it records, and the store's values then and since."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from regrasp.store import annotations, log, opinions
from regrasp.store.annotations import GATE, KIND, REVIEW, WHOLE, Label, Place, Provenance
from regrasp.store.context import FIELDS
from regrasp.store.episodes import recorded_context
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.store import Snapshot

Address = tuple[str, Place, str]
"""An episode's present ID, a place in it, and a key."""

_STAMP = re.compile(r"(?:(?P<set>[\w.-]+)@(?P<version>\d{1,9}) at )?commit (?P<commit>\d{1,12}) \([0-9a-f]+\)")
_MOST_PICKED = 2000  # For more episodes, the whole view is quicker.


@dataclass(frozen=True)
class Listing:
    """The `episodes` view after a commit, or one version of an annotation set."""

    commit: int
    set_name: str | None = None
    version: int | None = None

    @classmethod
    def parse(cls, snapshot: Snapshot, stamp: object) -> "Listing | None":
        """`None` unless it is a stamp of this store."""
        if not (match := _STAMP.fullmatch(str(stamp))) or not 0 < int(match["commit"]) <= snapshot.commit:
            return None
        listing = cls(int(match["commit"]), match["set"], int(match["version"]) if match["set"] else None)
        return listing if listing.stamp(snapshot) == stamp else None

    def stamp(self, snapshot: Snapshot) -> str:
        """Words, so that no spreadsheet takes it for a number. The hash tells this store's commit from another's."""
        digest = log.read_entry(snapshot.backend, self.commit)[1][:8] if self.commit else "0"
        return f"{self.set_name}@{self.version} at " * bool(self.set_name) + f"commit {self.commit} ({digest})"

    def labels(self, snapshot: Snapshot, episodes: Collection[str], *, with_gate: bool = True) -> list[Label]:
        """Its rows, under their episodes' present IDs. Without the gate, `verdict` is a person's or nothing."""
        from regrasp.store import views

        then, lineage = snapshot.at(self.commit), Lineage(snapshot)
        family = lineage.family(episodes)
        if self.set_name:
            found = annotations.read_set(then, self.set_name, self.version, family)
            return [replace(label, episode=lineage.current(one)) for one, own in found.items() for label in own]
        rows = views.query(then, "FROM episodes", only=family if len(family) <= _MOST_PICKED else None).to_pylist()
        if not with_gate:
            reviews = annotations.whole_values(then, REVIEW, family)
            rows = [row | {"verdict": reviews.get(row["id"], {}).get("verdict")} for row in rows]
        return [Label(lineage.current(row["id"]), row) for row in rows]


def past_values(
    snapshot: Snapshot, episodes: Collection[str], sets: Collection[str] | None
) -> dict[Address, list[tuple[int, str, Any]]]:
    """Each value that `sets` ever gave, with its first commit and its set. With no sets, all that a listing shows."""
    lineage = Lineage(snapshot)
    family, past = lineage.family(episodes), defaultdict(list)
    if sets is None:
        recorded = episode_rows(snapshot, family, ["context", *(key for key in FIELDS if key != "license")])
        for row in snapshot.rows("arrivals", ["episode", "source", "license"], episode=family):
            stated = {"regime": "unknown", "source": row["source"], "license": row["license"]}
            for key, value in (stated | recorded_context(recorded[row["episode"]])).items():
                past[lineage.current(row["episode"]), WHOLE, key].append((row["commit"], "", value))
    columns = ["episode", "set_name", "whole", *["parts"] * (sets is not None)]
    for row in snapshot.table("annotations", columns, episode=family).to_pylist():
        name = row["set_name"]
        if name.startswith(opinions.PREFIX) if sets is None else name not in sets:
            continue
        for label in annotations.labels_in(lineage.current(row["episode"]), row):
            for key, value in label.values.items():
                earlier = past[label.episode, label.place, key]
                last = next((old for _, old_set, old in reversed(earlier) if old_set == name), None)
                if last != value and (name != GATE or key == "verdict"):
                    earlier.append((row["commit"], name, value))
    return past


def imported_values(snapshot: Snapshot, listing: Listing, provenance: Provenance, file_name: str) -> dict[Address, Any]:
    """What this author's earlier imports of the same sheet wrote."""
    found, lineage, stamp = {}, Lineage(snapshot), listing.stamp(snapshot)
    for row in snapshot.rows("documents", ["name", "version", "document"], listing.commit + 1, kind=[KIND]):
        if stamp not in row["document"]:
            continue
        document = annotations.find_version(snapshot, row["name"], row["version"])["document"]
        if document["author"] == provenance.author and any(x.startswith(f"{file_name} ") for x in document["inputs"]):
            changed = snapshot.at(row["commit"]).table("annotations", ["episode"], row["commit"])["episode"].to_pylist()
            sides = (annotations.read_set(snapshot, row["name"], row["version"] - back, changed) for back in (1, 0))
            for change in annotations.compare(*sides):
                place = change.start_s, change.end_s, change.frame
                found[lineage.current(change.episode), place, change.key] = change.after
    return found
