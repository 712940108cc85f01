"""`regrasp release` and `export`."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from regrasp.cli.episode_titles import by_number
from regrasp.cli.flags import CommandGroup, Default, pairs
from regrasp.cli.next_steps import say_next
from regrasp.cli.options import (
    DestinationArgument,
    FormatOption,
    JsonFlag,
    LeadUpOption,
    PublicFlag,
    RayOption,
    RepairOption,
    SplitOption,
    StoreOption,
    TrimFlag,
    WhereOption,
    WorkersOption,
    store_words,
)
from regrasp.cli.output import print_table, say, some_episodes
from regrasp.cli.recipe_options import RecipeFlags
from regrasp.cli.releases.licenses import UseOption
from regrasp.cli.terminal import EXIT_FLAGGED, cluster_at, print_json, show_progress
from regrasp.engine.imports import lasting_imports
from regrasp.model.errors import RegraspError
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
    use: Annotated[UseOption, Default("research")]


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
    message: Annotated[str, typer.Option("--message", "-m", help="What it is for."), Default("")]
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
    """Run the checks that are missing, and freeze the episodes that are fit for a purpose."""
    from regrasp.workflows.release import create_release

    weights = {source: _number(source, text) for source, text in pairs(weight).items()}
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
    say("Those options belong to `release create`, and MCAP or Rerun can hold this release as it is.")
    say("Next, make a release of each kind of episode, to train on each by itself:")
    for title, condition in apart[:_MOST_APART]:
        name = f"{release.name}-{re.sub(r'[^A-Za-z0-9_.-]+', '-', title)}"[:100]
        again = [*_typed_options(release.name), "--where", both(where, condition)]
        say(f"  {shell_command(['regrasp', 'release', 'create', name, *again])}")
    say(*[f"  And likewise for {len(apart) - _MOST_APART:,} more."] * (len(apart) > _MOST_APART))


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


class TrainerFlags(TypedDict):
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="TRAINER", help="Write what this trainer reads: dagger, hil-serl, evo-rl, rw-rl or openpi."
        ),
    ]
    weights_as: Annotated[
        str | None, typer.Option(metavar="FORM", help="Express frame weights as a column, cuts or tags.")
    ]
    advantages: Annotated[
        str | None, typer.Option(metavar="FORM", help="Write learned advantages as columns, or as tags in the tasks.")
    ]
    tag_dropout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of frames whose task gets no tag; by default 0.3.")
    ]
    sarm_progress: Annotated[
        bool, typer.Option("--sarm-progress", help="Write learned progress for LeRobot's reward-weighted training.")
    ]
    store: StoreOption
    workers: WorkersOption


class ExportFlags(TrainerFlags):
    to: FormatOption
    part: Annotated[str | None, typer.Option(help="Write only this part, straight to DEST.")]
    partial: Annotated[bool, typer.Option("--partial", help="Go on without episodes that are archived or unreadable.")]
    waive_review: Annotated[
        str | None, typer.Option(metavar="REASON", help="Keep episodes that a person has since rejected. It is logged.")
    ]
    waive_license: LicenseWaiver
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace datasets at DEST.")]
    public: PublicFlag


def export(
    release: ReleaseArgument,
    destination: DestinationArgument,
    flags: ExportFlags,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a release's training data, as one verified dataset for each part."""
    from regrasp.engine.processes import start_workers_early

    start_workers_early(1 if ray else flags["workers"], ["regrasp.exports.write"])
    with lasting_imports():
        from regrasp.exports.writers.registry import writer_for
        from regrasp.formats.lerobot.releases import release_title
        from regrasp.workflows.export import export as run_export

    with cluster_at(ray), show_progress() as progress:
        result = run_export(release, destination, progress=progress, **flags)
    if as_json:
        print_json(result.to_json())
    else:
        for name, written in result.parts.items():
            size = f"{count_of(len(written['episodes']), 'episode')}, {count_of(written['frames'], 'frame')}"
            say(f"Wrote {name} to {written['destination']}: {size}, read back and compared.")
        for why in dict.fromkeys(result.missing.values()):
            say(f"Missing: {some_episodes(one for one, reason in result.missing.items() if reason == why)}: {why}")
        say(*map(by_number, result.notes))
        if result.train_command:
            is_v3 = writer_for(flags["to"]).lerobot_version == "v3.0"
            say(f"Next, train on it with {release_title(is_v3=is_v3)}:", f"  {result.train_command}")
    raise typer.Exit(EXIT_FLAGGED if result.missing else 0)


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
    say(*details.get("notes", ()), *([DISCLAIMER] if details.get("use") == "commercial" else []))


def _number(source: str, text: str) -> float:
    try:
        return float(text)
    except ValueError as error:
        raise RegraspError(f"--weight {source}={text}: write a number, as in {source}=0.5.") from error
