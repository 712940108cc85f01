"""A check in someone else's package: the one that the manual shows."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import regrasp
from regrasp.gate.record import is_gated
from regrasp.gate.saved import update_verdicts
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.store.store import Store

MANUAL = (Path(__file__).parents[2] / "docs/checks.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(# lab_checks.py.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def install(install_package):
    return lambda code: install_package(
        "lab_checks", code, "[regrasp.checks]\ntime_limit = lab_checks:check_time_limit"
    )


@pytest.fixture
def source(tmp_path):
    """Only the second episode takes longer than the example allows."""
    recordings = (record(number, seconds=seconds, size=(32, 24)) for number, seconds in enumerate((2.5, 3.5)))
    return write_dataset(tmp_path / "source", [replace(one, cameras={}) for one in recordings])


def test_an_installed_check_decides_verdicts_and_what_is_copied(install, source, tmp_path):
    install(EXAMPLE)

    quick, slow = regrasp.check(source, workers=1).episodes
    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", keep="pass", workers=1)

    assert (quick.verdict, slow.verdict) == ("pass", "review")
    assert (slow.findings[0].check, slow.findings[0].evidence["duration_s"]) == ("over_time", pytest.approx(3.5))
    assert [episode.frames for episode in regrasp.check(tmp_path / "copy", workers=1).episodes] == [quick.frames]


@pytest.mark.parametrize(
    ("limit", "verdict"), [("3", "reject"), ("1.2 * reference.task.usual(duration_s)", "review")], ids=["fact", "guess"]
)
def test_an_error_that_needs_other_episodes_only_asks_a_person(install, source, limit, verdict):
    header = "from regrasp.gate.checks.completeness import duration_s\n"
    install(header + EXAMPLE.replace("> LIMIT_S", f"> {limit}").replace("Severity.WARNING", "Severity.ERROR"))

    assert [episode.verdict for episode in regrasp.check(source, workers=1).episodes] == ["pass", verdict]


def test_a_store_is_judged_again_for_a_new_check_and_not_for_a_missing_one(install, source, store):
    def verdicts():
        update_verdicts(None, 1)
        return [row["verdict"] for row in regrasp.list_episodes()]

    regrasp.ingest(source, workers=1)
    regrasp.check(workers=1)
    assert verdicts() == ["pass", "pass"]

    uninstall = install(EXAMPLE)
    assert verdicts() == ["pass", "review"]

    uninstall()
    assert verdicts() == ["pass", "review"]

    regrasp.check(workers=1)
    assert verdicts() == ["pass", "pass"]
    install(EXAMPLE)
    assert not is_gated(Store.open().snapshot())


@pytest.mark.parametrize(("body", "cause"), [("yield 1 / 0", "ZeroDivisionError"), ("yield 'bad'", "is no Finding")])
def test_a_check_that_fails_is_named_and_passes_nothing(install, source, body, cause):
    install(f"def check_time_limit(measured, reference, limits):\n    {body}\n")

    with pytest.raises(regrasp.RegraspError, match=f"plug-in time_limit .*{cause}"):
        regrasp.check(source, workers=1)
