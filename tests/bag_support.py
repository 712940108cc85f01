"""Reading back a bag that a test has just written."""

import numpy as np
from recorders import PERIOD_NS, START_NS, STEPS, write_mcap
from support import open_one

from regrasp.engine.caches import clear_caches

TIMES = START_NS + np.arange(STEPS) * PERIOD_NS


def load(path):
    clear_caches()
    return open_one(path).episodes[0].load()


def of(tmp_path, messages, **options):
    return load(write_mcap(tmp_path / "run.mcap", messages, **options))
