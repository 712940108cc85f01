"""`regrasp release` and `export`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from regrasp.cli import recipe_options as options
from regrasp.cli.convert import RepairOption, TrimFlag
from regrasp.cli.releases.licenses import UseOption
from regrasp.cli.store.options import SplitOption, StoreOption, WhereOption, group, pairs
from regrasp.cli.store.output import print_table, say, some_episodes
from regrasp.cli.terminal import EXIT_FLAGGED, JsonFlag, RayOption, WorkersOption, cluster_at, print_json, show_progress
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, shell_command

if TYPE_CHECKING:
    from regrasp.workflows.release import Release

app = group("Frozen selections that training data is derived from.")

LicenseWaiver = Annotated[
    str | None, typer.Option(metavar="REASON", help="Keep episodes whose terms forbid the use. It is logged.")
]


@app.command()
def create(
    name: str,
    where: WhereOption = None,
    regime: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these regimes. Repeatable.")] = None,
    task: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Only these tasks. Repeatable.")] = None,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only success, partial, failure or unknown. Repeatable.")
    ] = None,
    split: SplitOption = None,
    purpose: Annotated[str, typer.Option(help="imitation, rl, dynamics or hindsight.")] = "imitation",
    use: UseOption = "research",
    weight: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE=N", help="Sample a source N times as often. Repeatable.")
    ] = None,
    fps: options.FpsOption = None,
    features: options.FeaturesOption = None,
    actions: options.ActionsOption = None,
    rotation: options.RotationOption = None,
    gripper: options.GripperOption = None,
    units: options.UnitsOption = None,
    frame: options.FrameOption = None,
    size: options.SizeOption = None,
    rename: options.RenameOption = None,
    pad: options.PadFlag = False,
    max_gap: options.MaxGapOption = None,
    trim: TrimFlag = False,
    repair: RepairOption = None,
    clips: Annotated[
        str | None, typer.Option(metavar="KIND", help="Keep only recoveries, with their lead-up, or corrections.")
    ] = None,
    lead_up: Annotated[float, typer.Option(metavar="SECONDS", help="The lead-up before each takeover.")] = 2.0,
    frame_weights: Annotated[
        str | None, typer.Option(metavar="TERMS", help="default, which is correction=2,lead_up=0,other=1.")
    ] = None,
    reward: Annotated[
        str | None, typer.Option(metavar="RECIPE", help="sparse, steps, rlif, or terms: success=1,takeover=-1.")
    ] = None,
    qualified_only: Annotated[
        bool, typer.Option("--qualified-only", help="Leave out operators who had not qualified, by the plan.")
    ] = False,
    skip_unlicensed: Annotated[
        bool, typer.Option("--skip-unlicensed", help="Leave out episodes whose terms forbid the use.")
    ] = False,
    waive_review: Annotated[
        str | None, typer.Option(metavar="REASON", help="Keep episodes that await review. It is logged.")
    ] = None,
    waive_license: LicenseWaiver = None,
    approved_by: Annotated[str | None, typer.Option(metavar="NAME", help="By default you.")] = None,
    message: Annotated[str, typer.Option("--message", "-m", help="What it is for.")] = "",
    store: StoreOption = None,
    workers: WorkersOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the checks that are missing, and freeze the episodes that are fit for a purpose."""
    from regrasp.workflows.release import create_release

    weights = {source: _number(source, text) for source, text in pairs(weight).items()}
    with show_progress() as progress:
        release = create_release(
            name,
            where=where,
            regime=regime or (),
            task=task or (),
            outcome=outcome or (),
            split=split,
            purpose=purpose,
            use=use,
            weights=weights,
            trim=trim,
            repair=repair or (),
            clips=clips,
            lead_up_s=lead_up,
            frame_weights=frame_weights,
            reward=reward,
            qualified_only=qualified_only,
            skip_unlicensed=skip_unlicensed,
            waive_review=waive_review,
            waive_license=waive_license,
            approved_by=approved_by,
            message=message,
            store=store,
            workers=workers,
            progress=progress,
            fps=fps,
            features=features,
            actions=actions,
            rotation=rotation,
            gripper=gripper,
            units=units,
            frame=frame,
            size=size,
            rename=rename,
            pad=pad,
            max_gap=max_gap,
        )
    _print_release(release, as_json)
    if not as_json:
        command = ["regrasp", "export", name, name, "--to", "lerobot-v3", *(["--store", store] if store else [])]
        say(f"Derive its training data with: {shell_command(command)}")


@app.command()
def show(name: str, store: StoreOption = None, as_json: JsonFlag = False) -> None:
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
        rows = [{**row, "episodes": [f"{n:,} {part}" for part, n in row.get("episodes", {}).items()]} for row in rows]
        print_table(("name", "commit", "purpose", "use", "split", "episodes", "approved_by", "message"), rows)
    else:
        say("There is no release yet. Make one with `regrasp release create NAME`.")


@app.command()
def diff(old: str, new: str, store: StoreOption = None, as_json: JsonFlag = False) -> None:
    """Explain how two releases differ."""
    from regrasp.catalog.purposes import REASONS
    from regrasp.workflows.release_diff import diff_releases

    found = diff_releases(old, new, store=store)
    if as_json:
        print_json(found)
        return
    say(f"From release {old} to {new}: {count_of(found['unchanged'], 'episode')} in the same part of both")
    for change, other in (("added", old), ("removed", new)):
        say(*(f"  {change}: {some_episodes(ids)}; for {other}, {REASONS[why]}" for why, ids in found[change].items()))
    titles = {
        "moved": "in another part",
        "superseded": "derived again",
        "treated_differently": "with other weights or repairs",
        "purged": "purged",
    }
    say(*(f"  {title}: {some_episodes(found[key])}" for key, title in titles.items() if found[key]))
    say(*(f"  {key}: {json.dumps(was)} to {json.dumps(now)}" for key, (was, now) in found["settings"].items()))
    for name, labels in found["annotations"].items():
        was, now = (version or 0 for version in labels["versions"])
        keys = ", ".join(sorted({change["key"] for change in labels["changes"]}))
        changed = f"{keys} changed in {some_episodes({change['episode']: 0 for change in labels['changes']})}"
        say(f"  {name}: version {was} to {now}; {changed if keys else 'no episode of both changed'}")


def export(
    release: str,
    destination: Annotated[
        str, typer.Argument(metavar="DEST", help="A new folder, s3:// prefix or hf://datasets/OWNER/NAME.")
    ],
    to: Annotated[str, typer.Option(metavar="FORMAT", help="lerobot-v3, lerobot-v2.1, mcap or rrd.")],
    part: Annotated[str | None, typer.Option(help="Write only this part, straight to DEST.")] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="TRAINER", help="dagger, hil-serl, evo-rl, rw-rl or openpi.")
    ] = None,
    weights_as: Annotated[
        str | None, typer.Option(metavar="FORM", help="Express frame weights as a column, cuts or tags.")
    ] = None,
    advantages: Annotated[
        str | None, typer.Option(metavar="FORM", help="Write learned advantages as columns, or as tags in the tasks.")
    ] = None,
    tag_dropout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Of frames whose task gets no tag; by default 0.3.")
    ] = None,
    sarm_progress: Annotated[
        bool, typer.Option("--sarm-progress", help="Write learned progress for LeRobot's reward-weighted training.")
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Go on without episodes that are archived or unreadable.")
    ] = False,
    waive_review: Annotated[
        str | None, typer.Option(metavar="REASON", help="Keep episodes that a person has since rejected. It is logged.")
    ] = None,
    waive_license: LicenseWaiver = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace datasets at DEST.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Make an upload public; it is private otherwise.")] = False,
    store: StoreOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Derive a release's training data: one verified dataset for each part."""
    from regrasp.workflows.export import export as run_export

    with cluster_at(ray), show_progress() as progress:
        result = run_export(
            release,
            destination,
            to=to,
            part=part,
            preset=preset,
            weights_as=weights_as,
            advantages=advantages,
            tag_dropout=tag_dropout,
            sarm_progress=sarm_progress,
            partial=partial,
            waive_review=waive_review,
            waive_license=waive_license,
            overwrite=overwrite,
            public=public,
            store=store,
            workers=workers,
            progress=progress,
        )
    if as_json:
        print_json(result.to_json())
    else:
        for name, written in result.parts.items():
            size = f"{count_of(len(written['episodes']), 'episode')}, {count_of(written['frames'], 'frame')}"
            say(f"Wrote {name} to {written['destination']}: {size}, read back and compared.")
        for why in dict.fromkeys(result.missing.values()):
            say(f"Missing: {some_episodes(one for one, reason in result.missing.items() if reason == why)}: {why}")
        say(*result.notes, *([f"Train with: {result.train_command}"] if result.train_command else []))
    raise typer.Exit(EXIT_FLAGGED if result.missing else 0)


def _print_release(release: "Release", as_json: bool) -> None:
    from regrasp.catalog.licenses import DISCLAIMER
    from regrasp.catalog.purposes import REASONS

    if as_json:
        print_json(release.to_json())
        return
    details = release.details
    say(
        f"Release {release.name}, for {details.get('purpose')} and {details.get('use')} use, "
        f"approved by {details.get('approved_by')}"
    )
    say(*(f"  {len(ids):>7,}  {part}" for part, ids in release.parts.items()))
    say(*(f"  {count:>7,}  left out: {REASONS[why]}" for why, count in details.get("left_out", {}).items()))
    say(*([f"  {len(release.purged):>7,}  purged since"] if release.purged else []))
    settings = {key: details.get(key) for key in ("where", "split", "weights", "recovery", "message")} | details.get(
        "recipe", {}
    )
    settings["annotations"] = ", ".join(f"{name}@{version}" for name, version in release.annotations.items())
    say(*(f"  {key}: {v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items() if v))
    for what, waiver in details.get("waivers", {}).items():
        say(f"Waived: {what}, for {count_of(waiver['episodes'], 'episode')}: {waiver['reason']}")
    if "not_in_split" in details.get("left_out", {}):
        say("Episodes that are newer than the split join it when `regrasp split create` is run again.")
    if "awaiting_review" in details.get("left_out", {}):
        say("`regrasp ls --where \"verdict = 'review'\"` lists those that await review.")
    say(*details.get("notes", ()), *([DISCLAIMER] if details.get("use") == "commercial" else []))


def _number(source: str, text: str) -> float:
    try:
        return float(text)
    except ValueError as error:
        raise RegraspError(f"--weight {source}={text}: write a number, as in {source}=0.5.") from error
