"""A real Ray cluster of two nodes on loopback, with its usage statistics and dashboard off."""

import os
import secrets
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

import psutil

TESTS = Path(__file__).parents[1]
SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise Ray swaps 127.0.0.1 for the machine's own address.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
}


@dataclass
class Cluster:
    address: str
    keeper: psutil.Process
    raylets: list

    def busy_workers(self):
        found = []
        for process in (worker for raylet in self.raylets for worker in raylet.children()):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith("ray::_serve")
        return found

    def listeners(self):
        found = set()
        for process in self.keeper.children(recursive=True):
            with suppress(psutil.Error):
                found |= {one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN}
        return found


@contextmanager
def two_nodes():
    """Its nodes know nothing of the test's keys, and have a working folder and a cache of their own."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata servers where it is, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "REGRASP_"))}
        env |= SETTINGS | {"HOME": home, "RAY_TMPDIR": home, "HF_HUB_OFFLINE": "1"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), env.get("PYTHONPATH")]))
        keeper = psutil.Popen([sys.executable, __file__], env=env, cwd=home, stdin=PIPE, stdout=PIPE, text=True)
        try:
            said = next((line.split()[1:] for line in keeper.stdout if line.startswith("started ")), None)
            assert said, "Ray did not start"
            yield Cluster(said[0], keeper, [psutil.Process(int(pid)) for pid in said[1:]])
        finally:
            kill(keeper)
            keeper.communicate()


def kill(parent):
    with suppress(psutil.Error):
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.Error):
                process.kill()


def _keep():
    from ray import cluster_utils

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200_000_000, "node_ip_address": "127.0.0.1"}
    cluster = cluster_utils.Cluster(True, head_node_args={**node, "include_dashboard": False})
    nodes = cluster.head_node, cluster.add_node(**node)
    print("started", cluster.address, *(own.all_processes["raylet"][0].process.pid for own in nodes), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _keep()
