"""Work that a spawned process can import."""

import os
import time

from regrasp.model.errors import RegraspError


def misbehave(item):
    if item == "crash":
        os._exit(1)
    if item == "hang":
        time.sleep(600)
    if item == "refuse":
        raise RegraspError("refused")
    return (1 / 0 if item == "bug" else item), os.getpid()
