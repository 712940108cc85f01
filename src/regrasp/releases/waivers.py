"""Waivers: a person's logged reason for releasing episodes that a guard would keep back."""

from collections.abc import Mapping

from regrasp.model.errors import RegraspError
from regrasp.store.annotations import default_author
from regrasp.store.context import plain_value
from regrasp.store.store import Change, Store


def reason_for(option: str, text: str) -> str:
    """The text of an option that goes into the log, which must not be empty."""
    if not (reason := plain_value(option, text)):
        raise RegraspError(f"{option} is empty. It is kept in the log, so fill it in or leave the option out.")
    return str(reason)


def log_waiver(change: Change, release: str, what: str, reason: str, episodes: int) -> None:
    document = {"waives": what, "reason": reason, "author": default_author(), "episodes": episodes}
    change.add_document("waiver", release, document)


def log_waivers(
    store: Store, action: str, release: str, reasons: Mapping[str, str], episodes: Mapping[str, int]
) -> None:
    """Commit each waiver that lets any episode of a release through. `episodes` counts them, by what is waived."""
    used = {what: reason for what, reason in reasons.items() if episodes.get(what)}

    def prepare(change: Change) -> None:
        for what, reason in used.items():
            log_waiver(change, release, what, reason, episodes[what])

    if used:
        store.commit(action, prepare)


def parse_waivers(review: str | None, license: str | None) -> dict[str, str]:
    """The reasons that were given, under `review` and `license`."""
    given = {"review": review, "license": license}
    return {what: reason_for(f"--waive-{what}", why) for what, why in given.items() if why is not None}
