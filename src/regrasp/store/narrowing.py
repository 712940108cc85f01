"""Picking out the episodes that came from one folder."""

from collections.abc import Set
from pathlib import Path

from regrasp.store.lineage import Lineage
from regrasp.store.store import Snapshot
from regrasp.store.views import find_ids, literal


def arrivals_from(snapshot: Snapshot, source: str) -> dict[tuple[str, int], str]:
    """The newest ID of each episode that came from `source` or from inside it, by its dataset's place and number."""
    return dict(_arrivals(snapshot, source))


def all_arrivals_from(snapshot: Snapshot, source: str) -> set[str]:
    """Also those whose number another episode has taken since."""
    return {episode for _, episode in _arrivals(snapshot, source)}


def _arrivals(snapshot: Snapshot, source: str) -> list[tuple[tuple[str, int], str]]:
    top, lineage = _folder(source), Lineage(snapshot)
    rows = snapshot.rows("arrivals", ["episode", "source", "name", "source_index"])
    places = ((f"{row['source']}/{row['name']}".rstrip("/").replace("\\", "/") + "/", row) for row in rows)
    return [((at, row["source_index"]), lineage.current(row["episode"])) for at, row in places if at.startswith(top)]


def numbers_from(snapshot: Snapshot, source: str) -> dict[str, tuple[str, int]]:
    """By ID, each episode's dataset inside `source` and its number. An exact repeat goes by the first of them."""
    top = _folder(source)
    arrivals = sorted(arrivals_from(snapshot, source).items(), reverse=True)
    return {episode: (place.removeprefix(top).rstrip("/"), number) for (place, number), episode in arrivals}


def condition_for(snapshot: Snapshot, source: str, ids: Set[str]) -> str | None:
    """SQL that selects just `ids`, by their folder if that will do. It is `None` if the store has no others."""
    if {*find_ids(snapshot, None)} <= ids:
        return None
    place = "replace(source_path || '/' || dataset || '/', '\\', '/')"
    by_folder = f"id IN (SELECT episode FROM arrivals WHERE starts_with({place}, {literal(_folder(source))}))"
    return by_folder if {*find_ids(snapshot, by_folder)} == ids else f"id IN ({', '.join(map(literal, sorted(ids)))})"


def _folder(source: str) -> str:
    return (source if "://" in source else Path(source).expanduser().resolve().as_posix()).rstrip("/") + "/"
