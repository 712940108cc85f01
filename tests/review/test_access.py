"""The app listens on loopback, and the hosts and origins here are only words in headers."""

import socket

import pytest
from support import snapshot

import regrasp
from regrasp.model.progress import no_progress
from regrasp.review.opening import open_for_review
from regrasp.web.access import Access
from regrasp.web.server import address_of, listen

ACCEPT = {"episodes": ["1"], "values": {"verdict": "reject"}}


def test_foreign_hosts_and_origins_are_refused(client, ada):
    before = ada.get("session")["commit"]
    foreign = [
        {"host": "elsewhere.invalid"},
        {"host": "127.0.0.1.elsewhere.invalid:8765"},
        {"host": "192.0.2.1:8765"},
        {"origin": "http://elsewhere.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"},
    ]

    for headers in foreign:
        assert client.get("/", headers=headers).status_code == 403
        assert client.post("/api/decisions", json=ACCEPT, headers=headers).status_code == 403
    assert client.post("/api/sql", json={"sql": " " * (3 << 20)}).status_code == 413
    assert ada.get("session")["commit"] == before
    own = [
        {"host": "localhost:9000", "origin": "http://localhost:9000"},
        {"host": "[::1]:8765"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
    ]
    assert [client.get("/queue", headers=headers).status_code for headers in own] == [200] * 3
    assert "default-src 'self'" in client.get("/").headers["content-security-policy"]


def test_beyond_this_machine_every_request_needs_a_token_which_names_its_holder(serve, store):
    access = Access.plan("0.0.0.0", ["Ada", "Bo"], ["review.invalid"])
    client, token = serve(store, access), access.tokens["Bo"]
    paths = ["/", "/openapi.json", "/static/js/main.js", "/api/episodes", "/api/episodes/1/cameras/0.mp4", "/?token=é"]

    assert {client.get(path, headers={"authorization": "Bearer wrong"}).status_code for path in paths} == {401}
    assert client.post("/api/decisions", json=ACCEPT).status_code == 401
    bearer = {"authorization": f"Bearer {token}", "x-reviewer": "Ada"}
    statuses = [
        client.get("/api/session", headers={**bearer, "host": host}).status_code
        for host in ("192.0.2.1:8765", "review.invalid", "elsewhere.invalid")
    ]
    assert statuses == [200, 200, 403]
    assert client.post("/api/decisions", json=ACCEPT, headers=bearer).json()["versions"].keys() == {
        "review",
        "reviewer.bo",
    }

    entered = client.get("/episodes", params={"f": "verdict=pass", "token": token})
    assert entered.headers["location"] == "/episodes?f=verdict%3Dpass" and "HttpOnly" in entered.headers["set-cookie"]
    assert client.get("/api/session").json()["reviewer"] == "Bo"


def test_tokens_are_made_whenever_others_could_reach_it_and_last_only_with_a_secret(monkeypatch):
    monkeypatch.delenv("REGRASP_REVIEW_SECRET", raising=False)
    assert not Access.plan("127.0.0.1").tokens and not Access.plan("::1").tokens
    assert all(Access.plan(*given).tokens for given in (["192.0.2.1"], [""], ["127.0.0.1", [], ["review.invalid"]]))
    assert Access.plan("::", ["Ada"]).tokens != Access.plan("::", ["Ada"]).tokens

    monkeypatch.setenv("REGRASP_REVIEW_SECRET", "sixteen letters or more")
    assert Access.plan("::", ["Ada"]).tokens["Ada"] == Access.plan("::", ["Bo", "Ada"]).tokens["Ada"]


def test_a_port_that_is_taken_is_explained():
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        assert taken.family == socket.AF_INET and address_of(taken, ["a=b"]) == f"http://127.0.0.1:{port}/?f=a%3Db"
        with pytest.raises(regrasp.RegraspError, match="Choose another --port"):
            listen("127.0.0.1", port)


def test_the_api_describes_itself(client):
    paths = client.get("/openapi.json").json()["paths"]

    assert {"/api/decisions", "/api/queue", "/api/episodes/{episode}/cameras/{number}.mp4"} <= paths.keys()
    assert client.get("/api/nothing").status_code == client.get("/docs").status_code == 404


def test_a_plain_dataset_is_linked_without_a_copy_and_left_as_it_was(v30, store):
    before, raw = snapshot(v30), set(store.rglob("*.mp4"))

    opened = open_for_review(str(v30), str(store), check=False, workers=1, progress=no_progress)

    assert opened.filters == [f"source={v30}"] and snapshot(v30) == before and set(store.rglob("*.mp4")) == raw
    assert len(regrasp.list_episodes("storage = 'linked'", store=store)) == 4
