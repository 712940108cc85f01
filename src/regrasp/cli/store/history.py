"""`regrasp log` and `diff`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from regrasp.cli.options import JsonFlag, StoreOption
from regrasp.cli.output import print_table, say, some_episodes
from regrasp.cli.store import labels
from regrasp.cli.terminal import print_json
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of

if TYPE_CHECKING:
    from regrasp.workflows.history import CommitSummary

_MOST_CHANGES = 20
_CHANGES = {"superseded": "replaced by a newer form", "derived_again": "read again from their raw files"}


def log(
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many commits; 0 for all.")] = 50,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List a store's commits, newest first."""
    from regrasp.workflows.history import read_log

    entries = read_log(limit or None, store=store)
    if as_json:
        print_json(entries)
        return
    rows = [{**entry, "time (UTC)": entry["time"][:16].replace("T", " "), "what": _what(entry)} for entry in entries]
    print_table(("commit", "time (UTC)", "action", "what"), rows)
    if entries and entries[-1]["commit"] > 1:
        say(f"and {count_of(entries[-1]['commit'] - 1, 'earlier commit')}; -n 0 lists them")


def diff(
    old: Annotated[
        str | None, typer.Argument(help="A commit, release or SET@VERSION; by default the last commit but one.")
    ] = None,
    new: Annotated[str | None, typer.Argument(help="Another; by default the present.")] = None,
    store: StoreOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare two commits, two releases, or two versions of a set of labels."""
    from regrasp.cli.releases import releases
    from regrasp.workflows.history import diff_commits, is_release

    if old and new and not (old + new).isdecimal() and any(is_release(name, store=store) for name in (old, new)):
        releases.diff(old, new, store, as_json)
        return
    if old is not None and not old.isdecimal():
        labels.diff(old, new, store, as_json)
        return
    if new is not None and not new.isdecimal():
        raise RegraspError(f"{old} is a commit and {new} is not. Give two commits, or two versions such as labels@1.")
    found = diff_commits(*(None if text is None else int(text[:18]) for text in (old, new)), store=store)
    if as_json:
        print_json(asdict(found))
        return
    say(f"From commit {found.old} to {found.new}")
    lists = {key: getattr(found, key) for key in ("added", "removed", "superseded", "derived_again", "purged")}
    say(*(f"  {_CHANGES.get(key, key)}: {some_episodes(ids)}" for key, ids in lists.items() if ids))
    for key, (before, after) in found.documents.items():
        if key.startswith("purge/"):  # Listed above, by its episodes.
            continue
        say(f"  {key.replace('annotations/', 'the set ').replace('/', ' ')}: version {before} to {after}")
        if changes := found.labels.get(key.removeprefix("annotations/")):
            labels.print_changes(changes[:_MOST_CHANGES], "    ")
            if len(changes) > _MOST_CHANGES:
                say(f"    and {len(changes) - _MOST_CHANGES:,} more; --json has them all")
    if not (found.documents or any(lists.values())):
        say("  no episode and no label differs")


def _what(entry: "CommitSummary") -> str:
    parts = [f"{count:,} {name.removesuffix('s') if count == 1 else name}" for name, count in entry["counts"].items()]
    for version in entry["versions"]:
        name = str(version["name"] if version["kind"] == "annotations" else version["kind"])
        name += f" {version['name']}" if version["kind"] in ("split", "release", "run") else ""
        author = f" by {version['author']}" if "author" in version else ""
        why = version.get("reason") or version.get("message")
        parts.append(f"{name} version {version['version']}{author}{f' ({why})' if why else ''}")
    return ", ".join([*parts, *([f"from {some_of(entry['sources'], 2)}"] if entry["sources"] else [])])
