"""`regrasp loop next`: from a policy's new recordings to the next policy's data. Every step can be done again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regrasp.curate.facts import Facts
from regrasp.curate.purposes import REASONS
from regrasp.curate.recovery.learned import prompt_for
from regrasp.curate.recovery.rounds import under_a_policy
from regrasp.curate.splits import TRAIN
from regrasp.model.errors import MissingExtraError, RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, shell_command, some_of
from regrasp.quality.limits import Limits
from regrasp.store.annotations import Label
from regrasp.store.context import plain_value
from regrasp.store.store import Store
from regrasp.workflows.check import as_limits
from regrasp.workflows.loop import trainers
from regrasp.workflows.loop.ledger import Ledger, Round, opened
from regrasp.workflows.loop.outcomes import Ask, gather_outcomes
from regrasp.workflows.loop.standing import standing
from regrasp.workflows.loop.trainers import Trainer
from regrasp.workflows.releases.export import export
from regrasp.workflows.releases.gating import run_gate
from regrasp.workflows.releases.release import create_release, get_release, reason_for
from regrasp.workflows.releases.runs import record_run
from regrasp.workflows.store.check import check_store
from regrasp.workflows.store.common import FilePath, StorePath, select, snapshot_of
from regrasp.workflows.store.ingest import ingest
from regrasp.workflows.store.label import add_labels

_AUTHOR = "regrasp loop"
# A supervisor rescues the attempt, so the values hardly blame what led to a takeover. The weights do.
_FRAME_WEIGHTS = {"advantages": "default", "corrections": "default,failure=0"}


def next_round(
    folder: FilePath,
    *rollouts: FilePath,
    demonstrations: Sequence[FilePath] = (),
    policy: str | None = None,
    checkpoint: FilePath | None = None,
    train: Trainer | None = None,
    ask: Ask | None = None,
    waive_review: str | None = None,
    limits: Limits | FilePath | None = None,
    seed: int = 0,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> dict[str, Any]:
    """Begin a round with these recordings, or go on with one that is unfinished. Returns what `loop show` does.

    Args:
        folder: The loop's. Its name is that of the releases and runs: `NAME-1`, `NAME-2` and so on.
        policy: What made the rollouts that do not say; by default the round before's run.
        checkpoint: What the round before's export was trained to, if that is not in its `policy` folder.
        train: A command or a function that trains on the export. Without one, the round has a command to run.
        ask: From an episode's row to its outcome. Without it, the round waits for a sheet to be filled in.
        waive_review: A reason to go on without outcomes, and to keep the episodes that await review.
        options: `learn_from`, `where`, `to`, `export_preset`, `fps`, `n_step`, `positive_share`, `lead_up_s`,
            `video` and `use`. The loop remembers them.
    """
    trainers.refuse_unusable(train)
    waiver = None if waive_review is None else reason_for("--waive-review", waive_review)
    chosen = None if limits is None else as_limits(limits)
    with opened(folder, store, options) as ledger:
        if ledger.request is not None:
            raise RegraspError(f"{ledger.folder}: is an automatic loop. Go on with `regrasp loop run`.")
        steps = Steps(ledger, seed, workers, progress)
        steps.cite_checkpoint(checkpoint, is_expected=bool(rollouts) and ledger.unfinished is None)
        if rollouts or demonstrations:
            steps.take_in(rollouts, demonstrations, plain_value("--policy", policy))
        elif not ledger.rounds:
            raise RegraspError("a loop begins with recordings. Name a policy's rollouts, --demos, or both.")
        this = ledger.rounds[-1]
        if train is not None and not this.get("run"):
            this["status"] = "unfinished"
        if ledger.unfinished and steps.release(this, ask, waiver, chosen):
            steps.export(this)
            if train is not None:
                steps.train_outside(this, train)
            this["status"] = "finished"
        ledger.save()
        return standing(ledger)


@dataclass
class Steps:
    ledger: Ledger
    seed: int
    workers: int | None
    progress: Progress

    @property
    def _on(self) -> dict[str, Any]:
        return {"store": self.ledger.store, "workers": self.workers, "progress": self.progress}

    def cite_checkpoint(self, checkpoint: FilePath | None, *, is_expected: bool) -> None:
        """Record the run of the last export, which was trained outside the loop."""
        last = next((one for one in reversed(self.ledger.rounds) if one.get("dataset")), None)
        if last is None or last.get("run"):
            if checkpoint is not None:
                raise RegraspError("--checkpoint: no round's export is waiting for its run. Leave the option out.")
        elif checkpoint is not None:
            self._record_run(last, checkpoint)
        elif is_expected and trainers.is_checkpoint(usual := self.ledger.place(last["round"], "policy")):
            self._record_run(last, usual)

    def take_in(self, rollouts: Sequence[FilePath], demonstrations: Sequence[FilePath], policy: str | None) -> Round:
        """Ingest them, and mark those that are new to the loop with the round's number."""
        ledger, this = self.ledger, self.ledger.unfinished
        results = [ingest(*own, **self._on) if own else None for own in (rollouts, demonstrations)]
        tried, shown = ([*one.added, *one.known] if one else [] for one in results)
        snapshot = snapshot_of(ledger.store)
        if ledger.options.where:
            select(snapshot, where=ledger.options.where)  # A mistake in it is better found before it is remembered.
        facts = Facts.read(snapshot)
        new = facts.take(facts.mask_of([*tried, *shown]) & ~facts.knows(ledger.key))
        skipped = {one.episode: one.reason for result in results if result for one in result.skipped}
        if this is None and not len(new):
            cause = f"could not be read ({some_of(skipped.values(), 1)})" if skipped else "are in the loop already"
            raise RegraspError(f"these recordings {cause}, so no round was begun. Name the new policy's rollouts.")
        if this is None:
            number = ledger.rounds[-1]["round"] + 1 if ledger.rounds else int(bool(rollouts))
            this = {"round": number, "status": "unfinished", "skipped": {}}
        elif len(new) and ledger.title(this["round"]) in snapshot.names("release"):
            raise RegraspError(
                f"round {this['round']} has its release, but is not finished. Finish it by naming no recordings; "
                "these can then begin the next."
            )
        is_nameless = new.mask_of(tried) & ~new.knows("policy") & ~new.equals("regime", "teleop", "play")
        named = {"policy": policy or ledger.title(this["round"] - 1)}
        labels = [Label(one, {ledger.key: this["round"]}) for one in new.ids]
        labels += [Label(one, named) for one in new.ids_at(is_nameless)]
        this["skipped"] |= skipped
        ledger.rounds += [] if this is ledger.unfinished else [this]
        ledger.save()
        if labels:
            add_labels(labels, kind="rule", author=_AUTHOR, store=ledger.store)
        return this

    def release(self, this: Round, ask: Ask | None, waiver: str | None, limits: Limits | None) -> bool:
        """Gate, outcomes, advantages and the cumulative release. False while outcomes are missing."""
        ledger, options, name = self.ledger, self.ledger.options, self.ledger.title(this["round"])
        if name not in snapshot_of(ledger.store).names("release"):
            self._gate(limits)
            sheet = ledger.place(this["round"], "outcomes.csv")
            missing = gather_outcomes(ledger.store, ledger.where, sheet, None if waiver else ask)
            is_waiting = bool(missing) and not waiver
            this |= {"status": "waiting" if is_waiting else "unfinished", "missing_outcomes": missing}
            this["sheet"] = str(sheet) if is_waiting else None
            if is_waiting:
                return False
            self._gate(None)  # The outcomes lift the findings that asked for them.
            this["learned_from"], this["notes"] = options.learn_from, []
            if options.learn_from == "advantages":
                self._fit_advantages(this)
            ledger.save()
            create_release(
                name,
                where=ledger.where,
                purpose="rl",
                use=options.use,
                fps=options.fps,
                frame_weights=_FRAME_WEIGHTS.get(this["learned_from"]),
                lead_up_s=options.lead_up_s,
                waive_review=waiver,
                message=_AUTHOR,
                **self._on,
            )
        made, facts = get_release(name, store=ledger.store), Facts.read(snapshot_of(ledger.store), ledger.where)
        is_new = facts.numbers(ledger.key) == this["round"]
        this |= {"release": name, "released": len(made.parts[TRAIN]), "left_out": made.details["left_out"]}
        this |= {"episodes": int(is_new.sum()), "verdicts": facts.tally("verdict", is_new)}
        this["policies"] = list(facts.tally("policy", is_new & under_a_policy(facts)))
        this["notes"] = list(dict.fromkeys([*this.get("notes", ()), *made.details["notes"], *_notes(this)]))
        ledger.save()
        return True

    def export(self, this: Round) -> None:
        if this.get("dataset") and Path(this["dataset"]).exists():
            return
        options, way = self.ledger.options, this["learned_from"]
        preset = options.export_preset or ("dagger" if way in _FRAME_WEIGHTS else None)
        advantages = "tags" if way == "advantages" and preset != "evo-rl" else None
        place, output = (self.ledger.place(this["round"], part) for part in ("dataset", "policy"))
        written = export(
            this["release"], place, to=options.to, preset=preset, advantages=advantages, overwrite=True, **self._on
        )
        command = written.train_command and f"{written.train_command} {shell_command([f'--output_dir={output}'])}"
        this |= {"dataset": str(place), "train_command": command}
        this["notes"] = list(dict.fromkeys([*this["notes"], *written.notes]))
        self.ledger.save()

    def train_outside(self, this: Round, trainer: Trainer) -> None:
        ledger, output = self.ledger, self.ledger.place(this["round"], "policy")
        if ledger.title(this["round"]) not in snapshot_of(ledger.store).names("run"):
            previous = next((one["checkpoint"] for one in reversed(ledger.rounds) if one.get("checkpoint")), "")
            fields = {"dataset": this["dataset"], "output": str(output), "previous": previous, "seed": self.seed}
            trainers.call(
                trainer, {**fields, "release": this["release"], "store": ledger.store, "round": this["round"]}
            )
        self._record_run(this, output)

    def _record_run(self, this: Round, checkpoint: FilePath) -> None:
        name, store = self.ledger.title(this["round"]), self.ledger.store
        if name not in snapshot_of(store).names("run"):
            record_run(name, release=name, checkpoint=checkpoint, kind="training", message=_AUTHOR, store=store)
        path = Path(checkpoint).expanduser()
        this |= {"run": name, "checkpoint": str(path.resolve()) if path.exists() else None}
        self.ledger.save()

    def _gate(self, limits: Limits | None) -> None:
        if limits is None:
            run_gate(Store.open(self.ledger.store), (), self.workers, self.progress)
        else:
            check_store(limits=limits, **self._on)

    def _fit_advantages(self, this: Round) -> None:
        """With no whole attempt by a policy there is nothing to tell apart, so the round learns from corrections."""
        options = self.ledger.options
        where = f"({self.ledger.where}) AND regime <> 'play' AND verdict IS DISTINCT FROM 'reject'"
        facts = Facts.read(snapshot_of(self.ledger.store), where)
        is_whole = under_a_policy(facts) & ~facts.equals("correction_only", "true")
        if (is_whole & facts.knows("outcome")).sum() < 2:
            this["learned_from"] = "corrections"
            if under_a_policy(facts).any():
                this["notes"].append(
                    "Advantages need a policy's whole attempts with their outcomes, so this round imitates "
                    "demonstrations and corrections. With LeRobot's DAgger, record with record_autonomous=true."
                )
            return
        try:
            from regrasp.workflows.learning.advantage import label_advantages
        except MissingExtraError as error:
            raise RegraspError(f"{error}. Or go on without advantages, with --learn-from corrections.") from error

        settings = {key: getattr(options, key) for key in ("n_step", "positive_share", "lead_up_s", "video")}
        found = label_advantages(where=where, seed=self.seed, **settings, **self._on)
        this["advantages"] = {key: found[key] for key in ("version", "value_error", "constant_error")}
        this["prompts"] = [prompt_for(task["task"]) for task in found["tasks"]]
        this["notes"] += found["notes"]


def _notes(this: Round) -> Iterator[str]:
    if left_out := this["left_out"]:
        yield f"Left out of the release: {', '.join(f'{count:,} {REASONS[why]}' for why, count in left_out.items())}."
    if "awaiting_review" in left_out:
        yield "Those that pass `regrasp review` join the next round's release."
    if skipped := this["skipped"]:
        yield f"Could not be read: {count_of(len(skipped), 'episode')}. For one: {next(iter(skipped.values()))}"
