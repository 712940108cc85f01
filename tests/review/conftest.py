import shutil
from contextlib import ExitStack

import httpx
import pytest
from review.stores import Person, serving, write_day


@pytest.fixture(scope="session")
def _day(tmp_path_factory):
    folder = tmp_path_factory.mktemp("day")
    return write_day(folder / "day", folder / "store")


@pytest.fixture
def store(_day, tmp_path):
    return shutil.copytree(_day, tmp_path / "store")


@pytest.fixture
def serve(tmp_path):
    """Starts an app on a store, and gives a client of it."""
    with ExitStack() as stack:

        def start(store, access=None, sample=0.0):
            address = stack.enter_context(serving(store, tmp_path / "exports", access, sample))
            return stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=None))

        yield start


@pytest.fixture
def client(serve, store):
    return serve(store)


@pytest.fixture
def ada(client):
    return Person(client, "Ada")


@pytest.fixture
def bo(client):
    return Person(client, "Bø 李")
