"""Work that a spawned process can import."""

import os
import time
import uuid

from regrasp.engine.caches import job_cache
from regrasp.model.errors import RegraspError, StorageError


def misbehave(item):
    if item == "crash":
        os._exit(1)
    if item == "hang":
        time.sleep(600)
    if item == "refuse":
        raise RegraspError("refused")
    if item == "server":
        raise StorageError("the server is down")
    return (1 / 0 if item == "bug" else item), os.getpid()


def die_once(item, folder):
    if not (folder / str(item)).exists():
        (folder / str(item)).touch()
        os._exit(1)
    return item


def only_once(item, folder):
    (folder / str(item[0])).touch(exist_ok=False)
    time.sleep(item[1])
    return item[0]


@job_cache(1)
def _token():
    return uuid.uuid4()


def kept_token(_):
    return _token()


def node_of(item):
    import ray

    time.sleep(0.02)
    return item, ray.get_runtime_context().get_node_id()
