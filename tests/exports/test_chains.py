"""Random datasets through random chains of commands, against a model of what may leave."""

import itertools
import random
import shlex
from dataclasses import dataclass, replace

import numpy as np
import pytest
from store.helpers import digests, files_holding
from support import all_rows, column, edit_info, read_json

import regrasp
from regrasp import Label, RegraspError
from regrasp.sim.arm_dataset import STATE, record, write_dataset
from regrasp.workflows.purge import purge_episodes

OPERATOR, REVIEWER = "Quillon Varga", "zanthe-reviewer"
STEPS = 24


@dataclass
class Truth:
    """What has been said of one recording."""

    states: np.ndarray
    rate_hz: float
    is_held_out: bool
    id: str | None = None
    is_rejected: bool = False
    is_imitable: bool = True
    trim_s: tuple[float, float] | None = None
    is_purged: bool = False

    @property
    def kept(self):
        return self.states[slice(*(round(s * self.rate_hz) for s in self.trim_s))] if self.trim_s else self.states


class Chain:
    def __init__(self, seed, folder):
        self.random, self.folder, self.names = random.Random(seed), folder, itertools.count()
        self.store, self.releases, self.sources = folder / "store", {}, {}
        rate_hz = self.random.choice([10, 20, 30])
        for number in range(4):
            recordings = [self._recording(seed * 100 + number * 10 + n, rate_hz) for n in range(3)]
            source = write_dataset(folder / f"day{number}", recordings, version=self.random.choice(["v2.1", "v3.0"]))
            if has_test := self.random.random() < 0.3:
                edit_info(source, splits={"train": "0:2", "test": "2:3"})
            own = [Truth(one.signals[STATE], rate_hz, has_test and n == 2) for n, one in enumerate(recordings)]
            self.sources[source] = own
        self.originals = {source: digests(source) for source in self.sources}
        self.waiting = list(self.sources)
        self.ingest(), self.ingest()

    def _recording(self, seed, rate_hz):
        one = record(seed, seconds=self.random.uniform(3, 5), rate_hz=rate_hz, cameras=())
        reward = np.zeros(len(one.times_s), np.float32)
        reward[self.random.randrange(len(reward))] = 2.5
        return replace(one, signals={**one.signals, "next.reward": reward})

    @property
    def stored(self):
        return [one for own in self.sources.values() for one in own if one.id and not one.is_purged]

    def to_train_on(self):
        return [one for one in self.stored if one.is_imitable and not (one.is_rejected or one.is_held_out)]

    def ingest(self):
        if self.waiting:
            source, link = self.waiting.pop(), self.random.random() < 0.5
            context = {"session": source.name, "operator": OPERATOR}
            added = regrasp.ingest(source, context=context, link=link, store=self.store, workers=1).added
            regrasp.add_labels([Label(episode, {"verdict": "pass"}) for episode in added], store=self.store)
            for one, episode in zip(self.sources[source], added, strict=True):
                one.id = episode

    def label(self):
        one, kind = self.random.choice(self.stored), self.random.randrange(4)
        if kind == 0:
            one.is_rejected = not one.is_rejected
            label = Label(one.id, {"verdict": "reject" if one.is_rejected else "pass"})
        elif kind == 1:
            one.trim_s = self.random.choice([(0.0, 2.0), (0.5, 2.5), (1.0, 2.0)])
            label = Label(one.id, {"trim": True}, *one.trim_s)
        else:
            one.is_imitable = False
            label = Label(one.id, {"outcome": "failure"} if kind == 2 else {"regime": "play"})
        regrasp.add_labels([label], store=self.store)

    def check(self):
        regrasp.check(self.store, workers=1)

    def split(self):
        if not any(one.is_held_out for own in self.sources.values() for one in own):
            split = regrasp.create_split("main", by="session", test=0.3, store=self.store, workers=1)
            for own in self.sources.values():
                for one in own:
                    one.is_held_out = one.id is not None and one.id not in split.parts["train"]

    def purge(self):
        if len(self.stored) > 5:
            one = self.random.choice(self.stored)
            purge_episodes("asked for", episodes=[one.id], store=self.store)
            one.is_purged = True

    def release(self):
        if expected := self.to_train_on():
            name = f"v{next(self.names)}"
            regrasp.create_release(name, store=self.store, workers=1)
            held_out = [one for one in self.stored if one.is_held_out and one.is_imitable and not one.is_rejected]
            self.releases[name] = [(one, one.kept) for one in expected], held_out

    def export(self):
        if not self.releases:
            return
        name, out = self.random.choice(sorted(self.releases)), self._out()
        frozen, held_out = self.releases[name]
        frozen = [(one, rows) for one, rows in frozen if not one.is_purged]
        if not frozen or any(one.is_rejected and not one.is_purged for one in (*(one for one, _ in frozen), *held_out)):
            with pytest.raises(RegraspError, match=r"a person has rejected|has been purged"):
                regrasp.export(name, out, to="lerobot-v3", part="train", store=self.store, workers=1)
            return
        done = regrasp.export(name, out, to="lerobot-v3", part="train", store=self.store, workers=1)
        self._assert_holds(out, [rows for _, rows in frozen])
        self._assert_trains_on(out, done.train_command, [rows for one, rows in frozen if one.is_imitable])

    def convert_to_train(self):
        if expected := self.to_train_on():
            out = self._out()
            done = regrasp.convert(self.store, out, to="lerobot-v3", keep="pass", workers=1)
            self._assert_holds(out, [one.kept for one in expected])
            self._assert_trains_on(out, done.train_command, [one.kept for one in expected])

    def convert_plainly(self):
        out = self._out()
        done = regrasp.convert(self.store, out, to=self.random.choice(["lerobot-v3", "lerobot-v2.1"]), workers=1)
        self._assert_holds(out, [one.states for one in self.stored])
        self._assert_trains_on(out, done.train_command, [one.kept for one in self.to_train_on()])
        if expected := self.to_train_on():  # The copy alone must know what the store knew.
            again, empty = self._out(), self.folder / "empty"
            regrasp.ingest(out, store=empty / out.name, workers=1)
            regrasp.convert(empty / out.name, again, to="lerobot-v3", keep="pass", workers=1)
            self._assert_holds(again, [one.kept for one in expected])

    def convert_to_another_rate(self):
        out = self._out()
        regrasp.convert(self.store, out, to="lerobot-v3", fps=self.random.choice([7, 15, 50]), workers=1)
        assert column(all_rows(out), "next.reward").sum() == pytest.approx(2.5 * len(self.stored))

    def convert_onto_a_source(self):
        source = self.random.choice(list(self.sources))
        with pytest.raises(RegraspError):
            regrasp.convert(self.store, source, to="lerobot-v3", overwrite=True, workers=1)

    def _out(self):
        return self.folder / f"out{next(self.names)}"

    def _assert_holds(self, out, expected):
        assert sorted(episodes_in(out)) == sorted(rows.astype(np.float32).tobytes() for rows in expected)
        for private in (OPERATOR, REVIEWER, str(self.folder)):
            assert not files_holding(out, private.encode()), private

    def _assert_trains_on(self, out, command, allowed):
        if command is not None:
            words = dict(word.partition("=")[::2] for word in shlex.split(command))
            listed, written = words.get("--dataset.episodes"), episodes_in(out)
            read = [written[int(n)] for n in listed.strip("[]").split(",")] if listed else written
            assert sorted(read) == sorted(rows.astype(np.float32).tobytes() for rows in allowed)


def episodes_in(folder):
    table, count = all_rows(folder), read_json(folder / "meta/info.json")["total_episodes"]
    states, numbers = column(table, STATE).astype(np.float32), column(table, "episode_index")
    return [states[numbers == number].tobytes() for number in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_only_what_may_leave_does_and_no_source_changes(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("REGRASP_AUTHOR", REVIEWER)
    monkeypatch.setenv("REGRASP_STORE", str(tmp_path / "none"))
    chain = Chain(seed, tmp_path)
    changes = [chain.ingest, chain.check, chain.split, chain.purge, chain.release, chain.release, *[chain.label] * 6]
    ways_out = [chain.export, chain.export, chain.convert_to_train, chain.convert_plainly]
    ways_out += [chain.convert_to_another_rate, chain.convert_onto_a_source]

    for step in [*chain.random.choices(changes + ways_out, k=STEPS), chain.release, *ways_out]:
        step()

    assert {source: digests(source) for source in chain.sources} == chain.originals
