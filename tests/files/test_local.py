import errno
import os

import numpy as np
import pytest

import regrasp
from regrasp.model.errors import SourceError


@pytest.fixture
def two_days(tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / "recordings" / day).mkdir(parents=True)
        for number in range(2):
            values = np.random.default_rng([len(day), number]).normal(size=(40, 6)).cumsum(axis=0)
            np.savez(tmp_path / "recordings" / day / f"episode_{number}.npz", state=values, action=values + 1)
    return tmp_path / "recordings"


def forbid(monkeypatch, folder):
    """Permissions do not bind the root user, who often runs the tests."""
    scandir = os.scandir

    def refusing(path):
        if str(path) == str(folder):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)


def test_a_folder_that_may_not_be_read_is_named_and_not_passed_over(two_days, monkeypatch):
    forbid(monkeypatch, two_days / "tuesday")

    with pytest.raises(SourceError, match="tuesday: Permission denied"):
        regrasp.check(two_days, workers=1)


def test_a_drives_own_locked_folder_is_no_part_of_its_recordings(two_days, monkeypatch):
    (two_days / "lost+found").mkdir()
    forbid(monkeypatch, two_days / "lost+found")

    assert len(regrasp.check(two_days, workers=1).episodes) == 4
