"""A search's contact sheet."""

from collections.abc import Sequence

from regrasp.proposals.searching import FoundMoment
from regrasp.reports.moments import frames_at
from regrasp.reports.pages import write_page
from regrasp.store.store import Snapshot


def write_moments(snapshot: Snapshot, sentence: str, moments: Sequence[FoundMoment], location: str) -> None:
    frames = frames_at(snapshot, [(one.episode, one.time_s) for one in moments])
    write_page(location, "search.html", snapshot.location, sentence=sentence, moments=moments, frames=frames)
