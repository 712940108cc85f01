import shutil

import pytest
import torch
from learn.docking import LEFT, RIGHT, Docking, Pilot, Wanderer
from learn.learning import SMALL
from learn.toys import LIFT, SLIDE, course, record, write_encoders

import regrasp
from regrasp import Robot
from regrasp.engine.pool import Pool
from regrasp.learn import embedding


@pytest.fixture(scope="session")
def _cache(tmp_path_factory):
    torch.set_num_threads(1)
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _own_cache(_isolated, _cache, monkeypatch):
    monkeypatch.setenv("REGRASP_CACHE", str(_cache))
    monkeypatch.setattr(embedding, "Pool", lambda _: Pool(1))  # A worker would spend seconds on importing PyTorch.


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    return write_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def _trained(encoders, _cache, tmp_path_factory):
    folder, attempts = tmp_path_factory.mktemp("trained"), []
    good, bad = {"path": course(0, 1), "outcome": "success"}, {"path": course(0, 0.2, 0.25), "outcome": "failure"}
    for task in (SLIDE, LIFT):
        attempts += [{**one, "task": task, "session": "taught"} for one in [good] * 5 + [bad] * 2]
        near = {"path": course(0, 0.6), "outcome": "partial"}
        attempts += [{**one, "task": task, "session": "new"} for one in (good, near, bad)]
    attempts += [
        {**good, "session": "swapped", "shows": LIFT},
        {**good, "session": "mislabelled", "outcome": "failure"},
        *[{"path": course(0, 1, 0.2, 1), "session": "mimed", "outcome": "failure", "moved": 0}] * 2,
        {**good, "session": "mimed", "outcome": "failure", "moved": 0},
        *[{**good, "session": "mimed"}] * 3,
        {"path": course(0, 0.8, 0.2), "session": "slipped"},
        {"path": course(0, 0.4, 0.4, 0.4, 1, frames=32), "session": "paused"},
    ]
    at = {"store": folder / "store"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGRASP_CACHE", str(_cache))
        ids = regrasp.ingest(record(folder / "recordings", attempts), workers=1, **at).added
        regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in ids], **at)
        regrasp.train_reward(
            folder / "toy", where="session = 'taught'", steps=150, members=2, workers=1, **encoders, **at
        )
    return folder


@pytest.fixture
def model(_trained, store):
    """A model of both tasks, with a copy of its store where commands look."""
    shutil.copytree(_trained / "store", store)
    return _trained / "toy"


@pytest.fixture(scope="session")
def _shown(tmp_path_factory):
    """Demonstrations of two tasks with a camera, play, and releases of them."""
    folder = tmp_path_factory.mktemp("shown")
    on = {"store": folder / "store", "workers": 1}
    for side in (-1, 1):
        robot = Robot(Docking(side), camera="front")
        regrasp.record_attempts(folder / f"all/{side}", robot, supervisor=Pilot(robot.env), episodes=8, seed=side + 1)
    robot = Robot(Docking(9, max_steps=250, tells=False), camera="front", camera_every=50)
    regrasp.record_attempts(folder / "all/play", robot, supervisor=Wanderer(robot.env), episodes=2, play=True)
    ids = regrasp.ingest(folder / "all", **on).added
    regrasp.add_labels([regrasp.Label(one, {"verdict": "pass"}) for one in ids], store=on["store"])
    regrasp.create_release("right", task=RIGHT, reward="success=10", **on)
    regrasp.create_release("both", **on)
    regrasp.create_release("played", where=f"task <> '{LEFT}'", purpose="dynamics", fps=10, **on)
    regrasp.train_policy(folder / "iql", release="right", method="iql", inputs=["state"], settings=SMALL, **on)
    return folder


@pytest.fixture
def shown(_shown, store):
    shutil.copytree(_shown / "store", store)
    return _shown
