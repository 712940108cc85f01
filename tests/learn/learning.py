"""What the tests of training, practice and trials share."""

from learn.docking import Docking

import regrasp
from regrasp import Robot

SMALL = {"steps": 200, "widths": (32, 32), "batch": 32, "chunk": 2, "rate": 0.01}
ENV = "learn.docking:Docking"


class Killed(BaseException):
    pass


def dying(stage, after):
    def progress(name, done, total):
        if name == stage and done >= after:
            raise Killed

    return progress


def success(policy, env=None, **options):
    return regrasp.evaluate_policy(policy, Robot(env or Docking(), **options), episodes=10)["success"]["rate"]
