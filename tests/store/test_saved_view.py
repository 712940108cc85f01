"""A large store's saved view answers as one that is built anew."""

import pytest

import regrasp
from regrasp.store import saved_view, views


@pytest.fixture
def ask(monkeypatch):
    """Compares both ways, and says whether the whole view had to be built."""
    built, build = [], views._Views._episode_rows
    monkeypatch.setattr(views._Views, "_episode_rows", lambda own, only: built.append(only) or build(own, only))

    def ask():
        built.clear()
        monkeypatch.setattr(saved_view, "FEWEST_EPISODES", 1)
        saved = regrasp.list_episodes()
        monkeypatch.setattr(saved_view, "FEWEST_EPISODES", 10**9)
        assert repr(saved) == repr(regrasp.list_episodes())
        return None in built

    return ask


def test_small_changes_are_patched_in_and_others_build_it_again(ask, ids, shared, run, tmp_path):
    steps = [
        ((), True),
        ((), False),
        (("label", "add", "outcome=failure", "-e", "1"), False),
        (("label", "add", "score=0.5", "-e", "1"), True),
        (("label", "add", "score=2", "-e", "2"), False),
        (("label", "add", "score=high", "-e", "3"), True),
        (("label", "add", "task=Wave", "site=lab", "-e", "0"), False),
        (("ingest", shared), False),
        (("check", "--workers", "1"), False),
        (("archive", "--to", tmp_path / "cold", "-e", ids[0]), True),
        (("archive", "--restore", "-e", ids[0]), True),
    ]
    for command, is_rebuilt in steps:
        assert not command or run(*command).status in (0, 1), command
        assert ask() == is_rebuilt, command


def test_a_damaged_one_is_made_again_and_a_purge_takes_it_along(ask, ids, store, run):
    ask()
    [path] = store.glob("catalog/views/*")
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)

    assert ask() and not ask()
    assert run("verify", "--full").status == 0
    assert run("purge", "-e", "0", "--reason", "consent", "--yes").status == 0
    assert not path.exists()
    assert ask() and len(regrasp.list_episodes()) == 3
