"""LeRobot's HIL-SERL."""

import numpy as np

from regrasp.exports.trainers.base import Columns, Trainer, WrittenAttempt
from regrasp.formats import control


class HilSerl(Trainer):
    reward = "sparse"
    reads_language = False

    def columns(self, attempt: WrittenAttempt) -> Columns:
        return Columns({control.IS_INTERVENTION: attempt.is_human.astype(np.float32)})
