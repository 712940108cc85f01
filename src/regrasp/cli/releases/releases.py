"""`regrasp release`."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.flags import CommandGroup, Default, numbers
from regrasp.cli.next_steps import say_next
from regrasp.cli.options import (
    JsonFlag,
    LeadUpOption,
    MessageOption,
    RepairOption,
    SplitOption,
    StoreOption,
    TrimFlag,
    UseOption,
    WhereOption,
    WorkersOption,
    store_words,
)
from regrasp.cli.output import print_table, say, some_episodes
from regrasp.cli.recipe_options import RecipeFlags
from regrasp.cli.terminal import print_json, show_progress
from regrasp.model.wording import count_of, shell_command
from regrasp.reports.next_step import unused_path

if TYPE_CHECKING:
    from regrasp.workflows.release import Release

app = CommandGroup(
    "Freeze a selection of episodes, so that the same training data can always be made again.", name="release"
)

_MOST_APART, _LONGEST_CONDITION = 8, 300

ReleaseArgument = Annotated[str, typer.Argument(help="A release's name.")]
LicenseWaiver = Annotated[
    str | None, typer.Option(metavar="REASON", help="Keep episodes whose terms forbid the use. The reason is logged.")
]


class ReleaseSelectionFlags(TypedDict):
    where: WhereOption
    regime: Annotated[
        list[str], typer.Option(metavar="NAME", help="Only teleop, rollout, intervention or play. Repeatable.")
    ]
    task: Annotated[list[str], typer.Option(metavar="TEXT", help="Only these tasks. Repeatable.")]
    outcome: Annotated[
        list[str], typer.Option(metavar="NAME", help="Only success, partial, failure or unknown. Repeatable.")
    ]
    split: SplitOption
    purpose: Annotated[
        str,
        typer.Option(
            help="imitation leaves out failures and play, rl keeps failures, and dynamics or hindsight keeps both."
        ),
        Default("imitation"),
    ]
    use: UseOption


class ReleaseFlags(TypedDict):
    trim: TrimFlag
    repair: RepairOption
    clips: Annotated[
        str | None, typer.Option(metavar="KIND", help="Keep only recoveries, with their lead-up, or corrections.")
    ]
    lead_up_s: LeadUpOption
    frame_weights: Annotated[
        str | None,
        typer.Option(
            metavar="TERMS", help="Weigh frames: default, which is correction=2,lead_up=0,other=1, or your own."
        ),
    ]
    reward: Annotated[
        str | None,
        typer.Option(
            metavar="RECIPE", help="Add rewards: sparse, steps, rlif, or terms such as success=1,takeover=-1."
        ),
    ]
    qualified_only: Annotated[
        bool, typer.Option("--qualified-only", help="Leave out operators who had not qualified, by the plan.")
    ]
    skip_unlicensed: Annotated[
        bool, typer.Option("--skip-unlicensed", help="Leave out episodes whose terms forbid the use.")
    ]
    waive_review: Annotated[
        str | None, typer.Option(metavar="REASON", help="Keep episodes that await review. The reason is logged.")
    ]
    waive_license: LicenseWaiver
    approved_by: Annotated[str | None, typer.Option(metavar="NAME", help="Who approved it. By default, you.")]
    message: MessageOption
    store: StoreOption
    workers: WorkersOption


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="A name that no release has yet.")],
    selection: ReleaseSelectionFlags,
    weight: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE=N", help="Sample a source N times as often. Repeatable.")
    ] = None,
    *,
    recipe: RecipeFlags,
    flags: ReleaseFlags,
    as_json: JsonFlag = False,
) -> None:
    """Run the checks that are missing, and freeze the episodes that are fit for a purpose.

    It leaves out, and counts, the episodes that are rejected, await review, are disputed or could not be checked. For
    imitation, a demonstration with no outcome stays, but a policy's attempt with neither an outcome nor a takeover does
    not. A named --split gives only the episodes that it lists. A waiver covers only the reasons that held when it was
    given.

    For imitation, the --lead-up before each takeover has no weight, and 0 keeps every frame. --frame-weights also takes
    the term `failure`, for the other frames of failed attempts. --clips corrections keeps only the takeovers, each as
    an episode. --clips recoveries includes the lead-ups, which are then imitated unless you also give weights.
    """
    from regrasp.workflows.release import create_release

    weights = numbers("--weight", weight)
    with show_progress() as progress:
        release = create_release(name, weights=weights, progress=progress, **selection, **recipe, **flags)
    _print_release(release, as_json)
    if not as_json:
        _say_next(release, selection["where"], flags["store"])


def _say_next(release: "Release", where: str | None, store: str | None) -> None:
    from regrasp.catalog.lookup import snapshot_of
    from regrasp.catalog.purposes import both
    from regrasp.releases.recipe import conditions_apart, is_one_dataset

    if is_one_dataset(release.details):
        export = ("export", release.name, unused_path(release.name), "--to", "lerobot-v3", *store_words(store))
        direct = shell_command(["regrasp", "train-command", "--release", release.name, *store_words(store)])
        say(f"lerobot 0.7 can also train on it with no export: see `{direct}`.")
        say_next("write its training data", *export)
        return
    apart = conditions_apart(snapshot_of(store), release.parts["train"])
    say("To join them, give such options to `release create`. MCAP or Rerun can hold this release as it is.")
    say("Next, make a release of each kind of episode, to train on each by itself:")
    for title, condition in apart[:_MOST_APART]:
        name = f"{release.name}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', title)}"[:100]
        again = [*_typed_options(release.name), "--where", both(where, condition)]
        say(f"  {shell_command(['regrasp', 'release', 'create', name, *again])}")
    if more := apart[_MOST_APART:]:
        say(f"  And likewise for {len(more):,} more.")


def _typed_options(name: str) -> list[str]:
    """Those of this run of `release create`, without --where."""
    words = sys.argv[sys.argv.index("create") + 1 :]
    words.remove(name)
    after = zip(["", *words], words, strict=False)
    return [word for before, word in after if "--where" not in (before, word.partition("=")[0])]


@app.command()
def show(name: ReleaseArgument, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Show what a release holds and leaves out."""
    from regrasp.workflows.release import get_release

    _print_release(get_release(name, store=store), as_json)


@app.command("list")
def list_all(store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """List the releases, oldest first."""
    from regrasp.workflows.release import list_releases

    rows = list_releases(store=store)
    if as_json:
        print_json(rows)
    elif rows:
        shown = [{**row, "episodes": [f"{n:,} {part}" for part, n in row.get("episodes", {}).items()]} for row in rows]
        print_table(("name", "commit", "purpose", "use", "split", "episodes", "approved_by", "message"), shown)
    else:
        say("There is no release yet. Make one with `regrasp release create NAME`.")


@app.command()
def diff(old: ReleaseArgument, new: ReleaseArgument, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Explain how two releases differ."""
    from regrasp.catalog.purposes import REASONS
    from regrasp.workflows.history import diff_releases

    found = diff_releases(old, new, store=store)
    if as_json:
        print_json(found)
        return
    say(f"From release {old} to {new}: {count_of(found['unchanged'], 'episode')} in the same part of both")
    for change, absent, other in (("added", found["added"], old), ("removed", found["removed"], new)):
        say(*(f"  {change}: {some_episodes(ids)}; {other} lacks them: {REASONS[why]}" for why, ids in absent.items()))
    by_title: dict[str, Iterable[str]] = {
        "in another part": found["moved"],
        "read again from their raw files": found["superseded"],
        "with other weights or repairs": found["treated_differently"],
        "purged": found["purged"],
    }
    say(*(f"  {title}: {some_episodes(ids)}" for title, ids in by_title.items() if ids))
    say(*(f"  {key}: {json.dumps(was)} to {json.dumps(now)}" for key, (was, now) in found["settings"].items()))
    for name, labels in found["annotations"].items():
        was, now = (version or 0 for version in labels["versions"])
        keys = ", ".join(sorted({change["key"] for change in labels["changes"]}))
        changed = f"{keys} changed in {some_episodes({change['episode']: 0 for change in labels['changes']})}"
        say(f"  {name}: version {was} to {now}; {changed if keys else 'no episode of both changed'}")


def _print_release(release: "Release", as_json: bool) -> None:
    from regrasp.catalog.licenses import DISCLAIMER
    from regrasp.catalog.purposes import REASONS

    if as_json:
        print_json(release.to_json())
        return
    details = release.details
    say(
        f"Release {release.name} is for {details.get('purpose')} and {details.get('use')} use, "
        f"and {details.get('approved_by')} approved it. Its episodes are:"
    )
    say(*(f"  {len(ids):>7,}  {part}" for part, ids in release.parts.items()))
    say(*(f"  {count:>7,}  left out: {REASONS[why]}" for why, count in details.get("left_out", {}).items()))
    say(*([f"  {len(release.purged):>7,}  purged since"] if release.purged else []))
    own = {key: details.get(key) for key in ("split", "weights", "recovery", "message")}
    where = textwrap.shorten(details.get("where") or "", _LONGEST_CONDITION)  # It may list thousands of IDs.
    settings = {"where": where, **own, **details.get("recipe", {})}
    settings["labels"] = ", ".join(f"{name} (version {version})" for name, version in release.annotations.items())
    say(*(f"  {key}: {v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items() if v))
    for what, waiver in details.get("waivers", {}).items():
        say(f"Waived: {what}, for {count_of(waiver['episodes'], 'episode')}: {waiver['reason']}")
    if "not_in_split" in details.get("left_out", {}):
        say("Episodes that are newer than the split join it when `regrasp split create` is run again.")
    if "awaiting_review" in details.get("left_out", {}):
        say("To take in those that await review, decide on them in `regrasp review`, and make another release.")
    is_commercial = details.get("use") == "commercial"
    say(*details.get("notes", ()), *([f"Licences were checked for commercial use. {DISCLAIMER}"] * is_commercial))
