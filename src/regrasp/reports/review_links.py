"""Links from a report to its episodes in the review app."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from regrasp.catalog.lookup import dataset_behind, is_store, naming_store
from regrasp.files.links import served_at
from regrasp.model.wording import shell_command

USUAL_PORT = 8765


@dataclass(frozen=True)
class ReviewApp:
    """`command` starts it at `address`. There is none for an app that a team shares."""

    address: str
    command: str | None


def review_app(source: str) -> ReviewApp:
    """Where `regrasp review` last showed this store or dataset, or else where it would."""
    source = dataset_behind(source) or source
    address = served_at(source) or f"http://127.0.0.1:{USUAL_PORT}"
    if urlsplit(address).hostname != "127.0.0.1":
        return ReviewApp(address, None)
    named = naming_store(source) if is_store(source) else [source]
    return ReviewApp(address, shell_command(["regrasp", "review", *named, "--port", str(urlsplit(address).port)]))
