import pytest

import regrasp
from regrasp.sim.arm_dataset import write_dataset


@pytest.fixture
def gate(tmp_path):
    return lambda recordings: regrasp.check(write_dataset(tmp_path / "set", recordings), workers=1)
