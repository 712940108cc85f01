"""`regrasp trace`."""

from typing import TYPE_CHECKING, Annotated

import typer

from regrasp.cli.episode_titles import short
from regrasp.cli.options import JsonFlag, SheetFlags
from regrasp.cli.output import hand_over, print_table, say, some_episodes
from regrasp.cli.releases.licenses import print_licensing
from regrasp.cli.releases.runs import DatasetOption, print_runs
from regrasp.cli.terminal import EXIT_FLAGGED, print_json
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of

if TYPE_CHECKING:
    from regrasp.releases.provenance import ProvenanceReport
    from regrasp.releases.uses import EpisodeUses

_MOST_LISTED = 200
_EPISODE_COLUMNS = ("id", "license", "episode_index", "source", "source_index", "operator", "scene")


def trace(
    subject: Annotated[
        str, typer.Argument(metavar="WHAT", help="A checkpoint's path or hash, a run, a release, or an episode.")
    ],
    use: Annotated[str | None, typer.Option(help="research or commercial; by default the release's.")] = None,
    dataset: DatasetOption = None,
    *,
    sheet: SheetFlags,
    as_json: JsonFlag = False,
) -> None:
    """Give a checkpoint's provenance and licences, or list all that used an episode.

    For a LeRobot checkpoint, or the folder of its run, it lists each episode that was trained on, with its number,
    source, operator and scene. If the dataset has moved or is on the Hub, give --dataset. That needs no store, but with
    one it also says which episodes are held out. It exits with 1 if a recorded run is wrong, or if a licence forbids
    the use.
    """
    from regrasp.workflows.trace import trace as run_trace

    found = run_trace(subject, use=use, dataset=dataset, store=sheet["store"])
    if "episode" in found:
        if sheet["output"] is not None:
            raise RegraspError("--output lists a checkpoint's episodes. For an episode, use --json.")
        (print_json if as_json else _print_uses)(found)
        return
    hand_over(_EPISODE_COLUMNS, found["episodes"], False, sheet)
    (print_json if as_json else _print_provenance)(found)
    is_forbidden = found["licensing"] is not None and not found["licensing"]["allowed"]
    raise typer.Exit(EXIT_FLAGGED if is_forbidden or found["contradictions"] else 0)


def _print_uses(found: "EpisodeUses") -> None:
    from regrasp.catalog.purposes import REASONS

    say(f"Episode {found['episode']}{', which was purged' if found['purged'] else ''}")
    if run := found["rollout_of"]:
        say(f"  a rollout of run {run['name']}, from release {run['release']}")
    say(*(f"  in {row['part']} of split {row['name']}@{row['version']}" for row in found["splits"]))
    say(*(f"  in {row['part']} of release {row['name']}" for row in found["releases"]))
    say(*(f"  left out of release {row['name']}: {REASONS[row['reason']]}" for row in found["left_out_of"]))
    if found["runs"]:
        say("")
        print_runs(found["runs"], "trained_on_it")
    else:
        say("No run has used it.")


def _print_provenance(found: "ProvenanceReport") -> None:
    named = f"Checkpoint {found['checkpoint']}" if found["checkpoint"] else "This checkpoint"
    say(f"{named} has {count_of(len(found['episodes']), 'training episode')}. --output or --json gives them all.")
    if found["dataset"]:
        say(f"Its train_config.json leads to {found['dataset']}:")
        rows = [{**episode, "id": short(episode["id"])} for episode in found["episodes"][:_MOST_LISTED]]
        print_table((*_EPISODE_COLUMNS[2:], "id"), rows, "  ")
        say(*[f"  ... and {len(found['episodes']) - len(rows):,} more"] * (len(found["episodes"]) > len(rows)))
    say(*(f"It has seen {some_episodes(ids)} of the part {where}." for where, ids in found["held_out"].items()))
    for run in found["unverified"]:
        say(f"Run {run} is unverified: only the word of whoever recorded it says which release it was trained on.")
    say(*found["contradictions"], *found["notes"])
    for release in found["releases"]:
        parts = ", ".join(f"{count:,} {part}" for part, count in release["episodes"].items())
        say(f"  Release {release['name']}: {parts}; for {release['purpose']}, approved by {release['approved_by']}")
        say(*(f"    waived {what}: {one['reason']}" for what, one in (release["waivers"] or {}).items()))
        say(*([f"    {count_of(len(release['purged']), 'episode')} purged since"] if release["purged"] else []))
    if found["runs"]:
        say("")
        print_runs(found["runs"])
    if found["licensing"] is not None:
        say("")
        print_licensing(found["licensing"])
