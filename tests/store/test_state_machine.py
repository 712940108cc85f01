"""Random histories against a model that is only a few dictionaries."""

import shutil
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from store.helpers import Died, Faulty, source_episodes

from regrasp.model.errors import RegraspError
from regrasp.sim.arm_dataset import write_dataset
from regrasp.store import store as store_module
from regrasp.store.annotations import Label, Provenance, read_set
from regrasp.store.episodes import current_ids
from regrasp.store.store import Store
from regrasp.video.identity import episode_id
from regrasp.workflows.archive import archive_episodes, restore_episodes
from regrasp.workflows.ask import list_episodes, load_episode
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, restore_labels
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.verify import verify_store

FAULTS = st.none() | st.tuples(st.integers(0, 24), st.sampled_from(["dead", "full", "lost"]))
PICKS = st.integers(0, 100)


class Histories(RuleBasedStateMachine):
    def __init__(self, sources, folder):
        super().__init__()
        self.sources, self.folder = sources, Path(tempfile.mkdtemp(dir=folder))
        self.store = self.folder / "store"
        Store.open(self.store, create=True)
        self.scores, self.purged = {}, set()  # Every episode held, with its score or None.
        self.at_commit, self.at_version = {0: {}}, {}

    def attempt(self, command, fault, expected):
        """After a fault either state will do, and the model follows the store; without one, only `expected` will."""
        backend = Faulty(self.store, *fault) if fault else Faulty(self.store)
        try:
            command(backend)
        except (Died, RegraspError):
            assert backend.has_failed
            expected = self.scores if self.read() == self.scores else expected
        self.scores = expected
        snapshot = Store.open(self.store).snapshot()
        self.at_commit[snapshot.commit] = expected
        self.at_version.setdefault(snapshot.state.versions.get("annotations/labels"), expected)

    def read(self, commit=None):
        snapshot = Store.open(self.store).snapshot(commit)
        scores = {episode: labels[0].values["score"] for episode, labels in read_set(snapshot, "labels").items()}
        return dict.fromkeys(current_ids(snapshot)) | scores

    def pick(self, choices, number):
        return sorted(choices)[number % len(choices)]

    @initialize(number=PICKS)
    def start(self, number):
        self.ingest(number, False, None)

    @rule(number=PICKS, link=st.booleans(), fault=FAULTS)
    def ingest(self, number, link, fault):
        source = self.pick(self.sources, number)
        expected = dict.fromkeys(set(self.sources[source]) - self.purged) | self.scores
        self.attempt(lambda store: ingest(source, store=store, link=link), fault, expected)

    @precondition(lambda self: self.scores)
    @rule(number=PICKS, score=st.none() | st.integers(0, 3), fault=FAULTS)
    def label(self, number, score, fault):
        label = Label(self.pick(self.scores, number), {"score": score})
        self.attempt(lambda store: add_labels([label], store=store), fault, self.scores | {label.episode: score})

    @precondition(lambda self: any(self.at_version))
    @rule(number=PICKS, fault=FAULTS)
    def restore_labels(self, number, fault):
        version = self.pick([version for version in self.at_version if version], number)
        expected = {episode: self.at_version[version].get(episode) for episode in self.scores}
        self.attempt(lambda store: restore_labels(f"labels@{version}", Provenance("t"), store=store), fault, expected)

    @rule(fault=FAULTS)
    def gc(self, fault):
        self.attempt(lambda store: collect_garbage(store, grace=timedelta(0)), fault, self.scores)

    @rule(fault=FAULTS)
    def archive(self, fault):
        self.attempt(
            lambda store: archive_episodes(str(self.folder / "cold"), store=store, where="true"), fault, self.scores
        )

    @precondition(lambda self: self.scores)
    @rule(number=PICKS, fault=FAULTS)
    def purge(self, number, fault):
        episode = self.pick(self.scores, number)
        expected = {other: score for other, score in self.scores.items() if other != episode}
        self.attempt(lambda store: purge_episodes("test", store=store, episodes=[episode]), fault, expected)
        if episode not in self.scores:
            self.purged.add(episode)
            self.gc(None)

    @rule()
    def delete_catalog(self):
        shutil.rmtree(self.store / "catalog", ignore_errors=True)

    @invariant()
    def the_store_is_sound_and_agrees_with_the_model(self):
        assert self.read() == self.scores
        assert not verify_store(self.store, full=True, archive=True).damage

    def teardown(self):
        for commit, scores in self.at_commit.items():
            assert self.read(commit) == {episode: s for episode, s in scores.items() if episode not in self.purged}
        assert {row["id"]: row.get("score") for row in list_episodes(store=self.store)} == self.scores
        restore_episodes(store=self.store)
        assert [episode_id(load_episode(episode, store=self.store)) for episode in self.scores] == list(self.scores)
        with suppress(OSError):
            shutil.rmtree(self.folder)


def test_random_histories_with_faults_lose_nothing(short, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "COMMITS_PER_CHECKPOINT", 3)
    plans = {"a": (short[:3], "v3.0"), "b": (short[2:5], "v3.0"), "c": (short[1:3], "v2.1")}  # They overlap.
    folders = [write_dataset(tmp_path / name, part, version=version) for name, (part, version) in plans.items()]
    sources = {folder: [episode_id(episode) for episode in source_episodes(folder)] for folder in folders}
    chosen = settings(
        max_examples=8, stateful_step_count=16, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )

    run_state_machine_as_test(seed(20260101)(lambda: Histories(sources, tmp_path)), settings=chosen)
