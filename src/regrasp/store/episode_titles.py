"""Episodes by the numbers that people know them by."""

from collections import defaultdict
from collections.abc import Collection

from regrasp.store.lineage import Lineage, episode_title, tell_apart
from regrasp.store.store import Snapshot

_COLUMNS = ["episode", "source", "name", "source_index"]


def titles_of(snapshot: Snapshot, ids: Collection[str]) -> dict[str, str]:
    """Such as `3`, or `monday:3` in a store of several datasets. An episode that shares its title has none."""
    everything = snapshot.unordered("arrivals", ["source", "name"])
    places = everything.group_by(["source", "name"], use_threads=False).aggregate([]).to_pylist()
    namesakes, current = tell_apart(place["source"] for place in places), Lineage(snapshot).current
    numbers = {row["source_index"] for row in snapshot.rows("arrivals", ["source_index"], episode=ids)}
    titles, meant = dict[str, str](), defaultdict(set)
    for row in snapshot.rows("arrivals", _COLUMNS, source_index=numbers):
        title = episode_title(row["source"], row["name"], row["source_index"], namesakes)
        titles.setdefault(row["episode"], title := title if places[1:] else str(row["source_index"]))
        meant[title].add(current(row["episode"]))
    return {episode: titles[episode] for episode in ids if episode in titles and len(meant[titles[episode]]) == 1}
