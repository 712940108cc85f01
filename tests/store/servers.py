"""S3 servers on loopback: moto in a thread, and a real SeaweedFS."""

import json
import logging
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

WRITER, READER = ("writer", "writer-secret"), ("reader", "reader-secret")
BUCKET = "regrasp-tests"


@dataclass
class Server:
    """Only moto fills `requests`, and honours the other lists: parts of the paths whose requests fail."""

    endpoint: str = ""
    requests: list = field(default_factory=list)
    lose_replies: list = field(default_factory=list)
    refuse_reads: list = field(default_factory=list)
    refuse: list = field(default_factory=list)

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=WRITER[0],
            aws_secret_access_key=WRITER[1],
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}, proxies={}, request_checksum_calculation="when_required"),
        )


@contextmanager
def moto_server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto, server, lock = create_backend_app("s3"), Server(), threading.Lock()

    def refusal(respond, status):
        respond(status, [("Content-Length", "0")])
        return []

    def app(request, respond):
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        with lock:  # moto checks and writes in two steps, so its conditional put can race.
            server.requests.append((method, path, request.get("HTTP_RANGE")))
            is_reader = f"Credential={READER[0]}/" in request.get("HTTP_AUTHORIZATION", "")
            if method not in ("GET", "HEAD") and (is_reader or any(part in path for part in server.refuse)):
                return refusal(respond, "403 Forbidden")
            if method == "GET" and server.refuse_reads and server.refuse_reads[0] in path:
                server.refuse_reads.pop(0)
                return refusal(respond, "403 Forbidden")
            if method == "PUT" and server.lose_replies and server.lose_replies[0] in path:
                server.lose_replies.pop(0)
                list(moto(request, lambda *_: None))
                return refusal(respond, "503 Service Unavailable")
            return list(moto(request, respond))

    http = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    server.endpoint = f"http://127.0.0.1:{http.port}"
    try:
        server.client().create_bucket(Bucket=BUCKET)
        yield server
    finally:
        http.shutdown()


@contextmanager
def seaweedfs_server(folder):
    identities = [
        {"name": keys[0], "credentials": [{"accessKey": keys[0], "secretKey": keys[1]}], "actions": actions}
        for keys, actions in ((WRITER, ["Admin", "Read", "List", "Write"]), (READER, ["Read", "List"]))
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}), encoding="utf-8")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [
        *(_weed(), "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=30"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (folder / "log.txt").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as weed:
        try:
            server = Server(f"http://127.0.0.1:{ports['s3.port']}")
            _wait_until_writable(server, weed, folder / "log.txt")
            yield server
        finally:
            weed.kill()


def _weed():
    prefix = Path(__file__).parents[2] / ".venvs" / "seaweedfs"
    if found := shutil.which("weed") or shutil.which("weed", path=prefix / "bin"):
        return found
    if not shutil.which("micromamba"):
        pytest.fail("these tests need SeaweedFS: put `weed` on PATH, or micromamba, which then installs it")
    subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "seaweedfs"], check=True)
    return str(prefix / "bin" / "weed")


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _wait_until_writable(server, process, log):
    client, deadline = server.client(), time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if BUCKET not in [bucket["Name"] for bucket in client.list_buckets().get("Buckets", ())]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
            return
        except (BotoCoreError, ClientError):
            time.sleep(0.5)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text(encoding='utf-8', errors='replace')[-2000:]}")
