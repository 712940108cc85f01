"""The steps of a round. Each looks for its own result first, so all can be done again.

Round N of the loop NAME:
    Ingests: N goes in the column `round_in_NAME`. Rollouts that name no policy get `--policy`, by default the run of
        the round before.
    Checks, and asks for outcomes: `--no-outcomes` asks for none, and keeps episodes whose only doubt is their outcome.
    Fits advantages: They are for all rounds so far, and demonstrations are positive throughout. It learns from
        `corrections` instead until there are two whole attempts with outcomes, or if `--train` has a `--policy.type`
        that reads no task: `act`, `diffusion`, `vqbet` or `tdmpc`. With `--export-preset evo-rl`, advantages are
        columns.
    Releases: `NAME-N` has all rounds so far. If the recordings cannot be pooled, the round stops before this.
    Exports: The training part goes to `round-N/dataset`. `corrections` leaves out attempts with neither an outcome nor
        a takeover. With `everything`, the printed command skips failures, but `--train` and `loop run` get them.
    Trains: The run `NAME-N` is recorded at once with `--train`. Otherwise it is recorded when the next round finds
        `round-N/policy`, or is given `--checkpoint`.

RECAP itself keeps the lead-ups, as `--lead-up 0` does. But a supervisor rescues the attempt, so the values hardly blame
what led to the takeover, and the loop cuts that out.

If a person has rejected an episode since the round's release, the trainer is not called and no command is printed. The
next round leaves that episode out, and `--waive-review` trains on it regardless.

`loop next` exits with 1 if it waits, or if the round has a rejected or unreadable episode. `loop.json` has the format's
version, the options and the rounds, and the folder may be moved. A loop's name has up to 50 characters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypedDict

from regrasp.align.recipe import Recipe
from regrasp.catalog.episode_table import EpisodeTable, under_a_policy
from regrasp.catalog.lookup import FilePath, select, snapshot_of
from regrasp.catalog.parts import held_out
from regrasp.catalog.purposes import REASONS
from regrasp.catalog.runs import hashes_of
from regrasp.gate.limits import Limits
from regrasp.gate.result import RUINS_TRAINING
from regrasp.gate.saved import check_store, update_verdicts
from regrasp.loop import trainers
from regrasp.loop.ledger import Ledger, command_for
from regrasp.loop.outcomes import Ask, gather_outcomes
from regrasp.loop.trainers import Trainer
from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.takeovers import LEAD_UP_S
from regrasp.releases.recipe import why_unwritable
from regrasp.releases.runs import hash_checkpoint
from regrasp.releases.trainable import refuse_unless_trainable, stopped_since
from regrasp.reports.loop_state import Round
from regrasp.store.annotations import Label
from regrasp.store.opinions import find_disputed
from regrasp.store.records import read_record
from regrasp.store.store import Store
from regrasp.workflows.export import export
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels
from regrasp.workflows.release import create_release, get_release
from regrasp.workflows.runs import record_run

_AUTHOR = "regrasp loop"
# A supervisor rescues the attempt, so the values hardly blame what led to a takeover. The weights do.
_FRAME_WEIGHTS = {"advantages": "default", "corrections": "default,failure=0"}
_NO_OUTCOMES = "the loop asks for no outcomes; episodes with any other doubt are left out"
_IN_DOUBT = (
    "verdict IS NOT DISTINCT FROM 'review' AND (gate_verdict IS DISTINCT FROM 'review' OR id IN "
    "(SELECT episode FROM findings WHERE severity <> 'info' AND check_name <> 'unknown_outcome'))"
)
_MAY_RUIN = f"SELECT episode FROM findings WHERE (evidence ->> '{RUINS_TRAINING}') = 'true'"
_TOO_RISKY = f"verdict IS NOT DISTINCT FROM 'review' AND id IN ({_MAY_RUIN})"


class CommonKeywords(TypedDict):
    """What every verb of a round is given."""

    store: str
    workers: int | None
    progress: Progress


@dataclass
class RoundSteps:
    """The steps that `loop next` and `loop run` share. They note their results in the `current` round."""

    ledger: Ledger
    seed: int
    workers: int | None
    progress: Progress
    trainer: Trainer | None = None

    @property
    def common(self) -> CommonKeywords:
        return {"store": self.ledger.store, "workers": self.workers, "progress": self.progress}

    def awaits(self, checkpoint: FilePath | None) -> bool:
        """Whether the last export has no run yet. A checkpoint that is neither for that nor known is refused."""
        is_awaited = bool((last := self._last_export()) and not last.get("run"))
        hashes = set() if checkpoint is None else set(hash_checkpoint(checkpoint))
        if hashes and not is_awaited:
            cited = hashes_of(read_record(snapshot_of(self.ledger.store), "run", last["run"])) if last else set()
            if not hashes & cited:
                raise RegraspError("--checkpoint: no round's export is waiting for its run. Leave the option out.")
        return is_awaited

    def cite(self, checkpoint: FilePath | None) -> None:
        """Record the run of the last export: `checkpoint`, or once a later round has begun, its `policy`."""
        last, usual = self._last_export(), None
        if last is not None and not last.get("run"):
            if last is not self.ledger.rounds[-1] and not last.get("trainer_failed"):
                usual = self.ledger.place(last["round"], "policy")
            if found := checkpoint or (usual and trainers.is_checkpoint(usual) and usual):
                self._record_run(last, found)

    def _last_export(self) -> Round | None:
        return next((one for one in reversed(self.ledger.rounds) if one.get("dataset")), None)

    def take_in(self, rollouts: Sequence[FilePath], demonstrations: Sequence[FilePath], policy: str | None) -> Round:
        """Ingest them, and mark those that are new to the loop with the round's number."""
        ledger, current = self.ledger, self.ledger.unfinished
        results = [ingest(*own, **self.common) if own else None for own in (rollouts, demonstrations)]
        tried, shown = ([*one.added, *one.known] if one else [] for one in results)
        snapshot = snapshot_of(ledger.store)
        ledger.refuse_bad_where()
        table = EpisodeTable.read(snapshot)
        new = table.take(table.mask_of([*tried, *shown]) & ~table.knows(ledger.key))
        skipped = {one.episode: one.reason for result in results if result for one in result.skipped}
        if current is None and not len(new):
            cause = f"could not be read ({some_of(skipped.values(), 1)})" if skipped else "are in the loop already"
            raise RegraspError(f"these recordings {cause}, so no round was begun. Name the new policy's rollouts.")
        if current is None:
            number = ledger.rounds[-1]["round"] + 1 if ledger.rounds else int(bool(rollouts))
            current = {"round": number, "status": "unfinished", "skipped": {}}
        elif len(new) and ledger.title(current["round"]) in snapshot.names("release"):
            raise RegraspError(
                f"round {current['round']} has its release, but is not finished. Finish it by naming no recordings; "
                "these can then begin the next."
            )
        is_nameless = new.mask_of(tried) & ~new.knows("policy") & ~new.equals("regime", "teleop", "play")
        named = {"policy": policy or ledger.title(current["round"] - 1)}
        labels = [Label(one, {ledger.key: current["round"]}) for one in new.ids]
        labels += [Label(one, named) for one in new.ids_at(is_nameless)]
        current["skipped"] |= skipped
        ledger.rounds += [] if current is ledger.unfinished else [current]
        ledger.save()
        if labels:
            add_labels(labels, kind="rule", author=_AUTHOR, store=ledger.store)
        return current

    def release(self, current: Round, ask: Ask | None, waiver: str | None, limits: Limits | FilePath | None) -> bool:
        """Gate, outcomes, advantages and the cumulative release. False while outcomes are missing."""
        ledger, options = self.ledger, self.ledger.options
        name = self._release_name(current)
        if name not in snapshot_of(ledger.store).names("release"):
            if not EpisodeTable.read(snapshot_of(ledger.store)).equals(ledger.key, str(current["round"])).any():
                raise RegraspError(f"round {current['round']} has no episode yet. Name its recordings again.")
            self._gate(limits)
            sheet, own = ledger.place(current["round"], "outcomes.csv"), f'"{ledger.key}" = {current["round"]}'
            missing = gather_outcomes(ledger.store, own, sheet, ask) if options.outcomes else 0
            current |= {"status": "waiting" if missing else "unfinished", "missing_outcomes": missing}
            current["sheet"] = str(sheet) if missing else None
            if missing:
                return False
            self._gate(None)  # The outcomes lift the findings that asked for them.
            self._freeze(current, name, waiver)
        made, table = get_release(name, store=ledger.store), EpisodeTable.read(snapshot_of(ledger.store), ledger.where)
        is_new = table.numbers(ledger.key) == current["round"]
        current |= {"release": name, "released": len(made.parts[TRAIN]), "left_out": made.details["left_out"]}
        current |= {"episodes": int(is_new.sum()), "verdicts": table.tally("verdict", is_new)}
        current["policies"] = list(table.tally("policy", is_new & under_a_policy(table)))
        current["notes"] = list(dict.fromkeys([*current.get("notes", ()), *made.details["notes"], *_notes(current)]))
        ledger.save()
        return True

    def _release_name(self, current: Round) -> str:
        """That of the round's newest release, or of the one to make.

        Nobody can waive a rejection in an automatic loop. So if an episode is ruled out between the release and its
        run, the release is made again under a new name, and what came of the old one is set aside.
        """
        ledger, snapshot, number = self.ledger, snapshot_of(self.ledger.store), current["round"]
        name = title = ledger.title(number)
        releases, remade = snapshot.names("release"), (f"{title}-remade-{n}" for n in count(1))
        while (following := next(remade)) in releases:
            name = following
        is_open = ledger.request is not None and name in releases and title not in snapshot.names("run")
        if not (is_open and stopped_since(snapshot, read_record(snapshot, "release", name))):
            return name
        for place in (ledger.place(number, part) for part in ("dataset", "policy")):
            if place.exists():  # A trainer would resume from weights that have seen the episode.
                aside = ledger.place(number, "superseded")
                aside.mkdir(exist_ok=True)
                place.rename(aside / f"{name}-{place.name}-{place.stat().st_mtime_ns}")
        return following

    def _freeze(self, current: Round, name: str, waiver: str | None) -> None:
        ledger, options, where = self.ledger, self.ledger.options, self.ledger.where
        current["learned_from"], current["notes"] = options.learn_from, []
        table = EpisodeTable.read(snapshot := snapshot_of(ledger.store), where)
        is_kept = table.equals("verdict", "pass", *["review"] * bool(waiver))
        if not options.outcomes and not waiver:
            # The waiver is for unknown outcomes alone, and would let in what reviewers dispute.
            disputed = ", ".join(f"'{episode}'" for episode in find_disputed(snapshot))
            in_doubt = f"({_IN_DOUBT}) OR id IN ({disputed})" if disputed else _IN_DOUBT
            where, waiver = f"({where}) AND NOT ({in_doubt})", _NO_OUTCOMES
            is_doubted = table.mask_of(select(snapshot, where=in_doubt))
            is_kept = table.equals("verdict", "pass", "review") & ~is_doubted
            if doubted := int(is_doubted.sum()):
                current["notes"].append(f"Left out of the release: {doubted:,} awaiting review.")
        elif ledger.request is not None and (is_risky := table.mask_of(select(snapshot, where=_TOO_RISKY))).any():
            where, is_kept = f"({where}) AND NOT ({_TOO_RISKY})", is_kept & ~is_risky
            current["notes"].append(
                "Left out of the release, for a finding that would ruin training if it is true: "
                f"{', '.join(table.ids_at(is_risky))}. Those that pass `regrasp review` join the next round's."
            )
        # A release is for good, and one that cannot be exported would hold up the loop.
        ids = table.ids_at(is_kept & ~table.equals("regime", "play"))
        if ids and (problem := why_unwritable(snapshot, ids, Recipe.parse(**options.recipe))):
            raise RegraspError(
                f"round {current['round']} cannot be exported: {problem} `loop next` takes --fps, --features, --rename "
                "and --pad. To leave episodes out, label them verdict=reject."
            )
        if options.learn_from == "advantages":
            self._fit_advantages(current)
        ledger.save()
        create_release(
            name,
            where=where,
            split=options.split,
            include_newer=True,
            purpose="rl",
            unlabelled_rollouts=current["learned_from"] != "corrections",
            use=options.use,
            frame_weights=(weights := _FRAME_WEIGHTS.get(current["learned_from"])),
            lead_up_s=options.lead_up_s if weights else LEAD_UP_S,
            waive_review=waiver,
            message=_AUTHOR,
            **options.recipe,
            **self.common,
        )

    def export(self, current: Round, waiver: str | None = None) -> None:
        if current.get("dataset") and Path(current["dataset"]).exists():
            return
        options, way = self.ledger.options, current["learned_from"]
        preset = options.export_preset or ("dagger" if way in _FRAME_WEIGHTS else None)
        advantages = "tags" if way == "advantages" and preset != "evo-rl" else None
        place = self.ledger.place(current["round"], "dataset")
        written = export(
            current["release"],
            place,
            part=TRAIN,
            to=options.to,
            preset=preset,
            advantages=advantages,
            waive_review=waiver,
            overwrite=True,
            **self.common,
        )
        command = written.train_command and command_for(place, written.train_command)
        current |= {"dataset": str(place), "train_command": command}
        current["notes"] = list(dict.fromkeys([*current["notes"], *written.notes]))
        self.ledger.save()

    def train_outside(self, current: Round, trainer: Trainer, waiver: str | None = None) -> None:
        ledger, output = self.ledger, self.ledger.place(current["round"], "policy")
        if ledger.title(current["round"]) not in snapshot_of(ledger.store).names("run"):
            if current["learned_from"] == "advantages" and (blind := self._blind_policy(trainer)):
                raise RegraspError(
                    f"--train: round {current['round']} has its advantages in the task, which {blind} does not read, "
                    "so it would imitate the failures. Train a policy that does, such as smolvla."
                )
            refuse_unless_trainable(Store.open(ledger.store), current["release"], ledger.options.split, waiver)
            previous = next((one["checkpoint"] for one in reversed(ledger.rounds) if one.get("checkpoint")), None)
            given = trainers.TrainerCall(
                current["dataset"],
                str(output),
                previous or "",
                current["release"],
                ledger.store,
                current["round"],
                self.seed,
            )
            current["trainer_failed"] = True  # Until it is known not to have, so that its leftovers are never cited.
            ledger.save()
            trainers.call(trainer, given)
        self._record_run(current, output)

    def _record_run(self, current: Round, checkpoint: FilePath) -> None:
        name, store = self.ledger.title(current["round"]), self.ledger.store
        if name not in snapshot_of(store).names("run"):
            record_run(
                name, release=current["release"], checkpoint=checkpoint, kind="training", message=_AUTHOR, store=store
            )
        path = Path(checkpoint).expanduser()
        current |= {"run": name, "checkpoint": str(path.resolve()) if path.exists() else None}
        current.pop("trainer_failed", None)
        self.ledger.save()

    def _gate(self, limits: Limits | FilePath | None) -> None:
        if limits is None:
            update_verdicts(self.ledger.store, self.workers, self.progress, when="needed")
        else:
            check_store(limits=limits, **self.common)

    def _blind_policy(self, trainer: Trainer | None) -> str | None:
        """Evo-RL's advantages are columns, which its own trainer reads."""
        return None if self.ledger.options.export_preset == "evo-rl" else trainers.policy_without_language(trainer)

    def _fit_advantages(self, current: Round) -> None:
        """With no whole attempt by a policy there is nothing to tell apart, so the round learns from corrections."""
        options = self.ledger.options
        where = f"({self.ledger.where}) AND regime <> 'play' AND verdict IS DISTINCT FROM 'reject'"
        if self.ledger.request is not None:
            where += f" AND NOT ({_TOO_RISKY})"
        if blind := self._blind_policy(self.trainer):
            current["learned_from"] = "corrections"
            current["notes"].append(
                f"{blind} does not read advantages in its task, so this round learns from corrections."
            )
            return
        table = EpisodeTable.read(snapshot := snapshot_of(self.ledger.store), where)
        table = table.take(~table.mask_of(held_out(snapshot, options.split)))
        is_whole = under_a_policy(table) & ~table.equals("correction_only", "true")
        if (is_whole & table.knows("outcome")).sum() < 2:
            current["learned_from"] = "corrections"
            if under_a_policy(table).any():
                hint = "" if is_whole.any() else " With LeRobot's DAgger, record with record_autonomous=true."
                current["notes"].append(
                    "Advantages need a policy's whole attempts with their outcomes, so this round learns from "
                    f"corrections.{hint}"
                )
            return
        try:
            from regrasp.workflows.advantage import label_advantages
        except MissingExtraError as error:
            raise RegraspError(f"{error}. Or go on without advantages, with --learn-from corrections.") from error

        settings = {key: getattr(options, key) for key in ("split", "n_step", "positive_share", "lead_up_s", "video")}
        found = label_advantages(where=where, positive_demonstrations=True, seed=self.seed, **settings, **self.common)
        current["notes"] += found["notes"]


def _notes(current: Round) -> Iterator[str]:
    if left_out := current["left_out"]:
        yield f"Left out of the release: {', '.join(f'{n:,} {REASONS[why]}' for why, n in left_out.items())}."
    if "awaiting_review" in left_out:
        yield "Those that pass `regrasp review` join the next round's release."
    if skipped := current["skipped"]:
        yield f"Could not be read: {count_of(len(skipped), 'episode')}. For one: {next(iter(skipped.values()))}"
