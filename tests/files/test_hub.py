import json
import socket

import pytest
from hub_stand_in import TOKEN, Hub, Repo
from markers import as_folder, assert_private, planted
from support import ADDED_SINCE_FIRST_RELEASE, run_cli, snapshot

import regrasp
from regrasp.files.hub import HubDestination
from regrasp.formats.lerobot.target import FileLimits, Target
from regrasp.model.stream import Role, StreamSpec
from regrasp.workflows.purge import purge_episodes


@pytest.fixture
def hub():
    server = Hub()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def cli(hub, tmp_path):
    def run(*arguments, token=TOKEN):
        env = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_TOKEN": token,
            "REGRASP_CACHE": str(tmp_path / "cache"),
        }
        env |= {
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        return run_cli(*arguments, "--workers", 1, env=env, cwd=tmp_path)

    return run


def publish(hub, name, folder, prefix="", private=False):
    repo = hub.repos.setdefault(name, Repo(private))
    return repo.commit({prefix + path.as_posix(): content for path, content in snapshot(folder).items()})


def test_a_dataset_on_the_hub_is_checked_like_the_folder(hub, cli, v21):
    publish(hub, "lab/blocks", v21)

    document = json.loads(cli("check", "hf://datasets/lab/blocks", "--json", token="").stdout)

    assert document["episodes"] == regrasp.check(v21, workers=1).to_json()["episodes"]


def test_a_revision_and_a_folder_can_be_named_and_are_recorded(hub, cli, v21, v30, tmp_path):
    old = publish(hub, "lab/tasks", v21, prefix="fold/", private=True)
    publish(hub, "lab/tasks", v30, prefix="other/")

    assert cli("convert", f"hf://datasets/lab/tasks@{old}/fold", "copy", "--to", "lerobot-v3").returncode == 0

    [source] = json.loads((tmp_path / "copy/meta/provenance.json").read_text())["sources"]
    assert (source["revision"], source["format"]) == (old, "LeRobot v2.1")


@pytest.mark.parametrize(
    ("url", "message"), [("lab/secret", "private. Check the name, or run `hf auth login`"), ("lab", "OWNER/NAME")]
)
def test_what_cannot_be_fetched_is_explained(url, message, hub, cli, v21):
    publish(hub, "lab/secret", v21, private=True)

    done = cli("check", f"hf://datasets/{url}", token="")

    assert done.returncode == 2
    assert message in done.stderr


def test_a_hub_that_cannot_be_reached_is_explained(hub, cli, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(hub, "url", f"http://127.0.0.1:{closed.getsockname()[1]}")
        done = cli("check", "hf://datasets/lab/cups")

    assert (done.returncode, "Check your connection" in done.stderr) == (2, True)


def test_an_upload_is_private_one_commit_carded_and_tagged_and_replaced_only_when_asked(hub, cli, v21, tmp_path):
    (v21 / "README.md").write_text("---\nlicense: MIT\n---\n")
    command = "convert", v21, "hf://datasets/me/clean", "--to", "lerobot-v3"

    done = cli(*command, "--file-per-episode")

    repo = hub.repos["me/clean"]
    assert done.stdout.rstrip().endswith("--dataset.repo_id=me/clean")
    assert repo.private and len(repo.commits) == 2
    assert repo.refs["v3.0"] == repo.refs["main"]
    assert b'license: "mit"' in repo.files()["README.md"] and b"- LeRobot" in repo.files()["README.md"]
    assert not any(str(tmp_path).encode() in content for content in repo.files().values())
    assert "--overwrite" in cli(*command).stderr
    assert cli(*command, "--overwrite", "--drop", "0").returncode == 0
    assert "data/chunk-000/file-001.parquet" not in repo.files("v3.0")
    assert len(json.loads(cli("check", "hf://datasets/me/clean@v3.0", "--json").stdout)["episodes"]) == 3
    assert cli(*command[:-1], "lerobot-v2.1", "--overwrite").returncode == 0
    assert list(repo.refs) == ["main", "v2.1"]


def test_overwriting_loses_no_file_that_regrasp_did_not_upload(hub, cli, v21):
    command = "convert", v21, "hf://datasets/me/clean", "--to", "lerobot-v3", "--overwrite"
    publish(hub, "me/clean", v21, private=True)
    assert "Regrasp did not write" in cli(*command).stderr
    del hub.repos["me/clean"]
    cli(*command)
    repo = hub.repos["me/clean"]
    ours = repo.files()

    repo.commit({**ours, "README.md": b"my notes", "model.safetensors": b"weights"})
    assert "README.md, model.safetensors" in cli(*command).stderr
    assert repo.files()["README.md"] == b"my notes"

    repo.commit({name: content for name, content in ours.items() if name not in ADDED_SINCE_FIRST_RELEASE})
    assert cli(*command).returncode == 0


def test_only_public_makes_or_fills_a_public_repository(hub, cli, v21):
    command = "convert", v21, "hf://datasets/me/open", "--to", "lerobot-v2.1"

    assert cli(*command, "--public").returncode == 0
    assert not hub.repos["me/open"].private and "v2.1" in hub.repos["me/open"].refs
    assert "Pass --public" in cli(*command, "--overwrite").stderr


def test_an_upload_that_fails_keeps_the_copy_and_is_resumed(hub, cli, v21, tmp_path):
    command, kept = (
        ("convert", v21, "hf://datasets/me/clean", "--to", "lerobot-v3"),
        tmp_path / "cache/uploads/me--clean",
    )

    assert "hf auth login" in cli(*command, token="").stderr
    assert "is the source" in cli("convert", "hf://datasets/Me/clean@v1", *command[2:]).stderr
    assert hub.repos == {}
    hub.refuses_commits = hub.refuses_tags = True
    assert "403" in cli(*command).stderr and hub.repos["me/clean"].files() == {}
    hub.refuses_commits = False
    assert "resume" in cli(*command).stderr
    assert (kept / "meta/info.json").read_bytes() == hub.repos["me/clean"].files()["meta/info.json"]
    hub.refuses_tags = False
    assert cli(*command).returncode == 0
    assert "meta/info.json" in hub.repos["me/clean"].files("v3.0") and not kept.exists()


def test_a_purge_deletes_the_copy_that_a_failed_upload_keeps(hub, cli, ids, store, tmp_path):
    hub.refuses_commits = True
    assert "The copy is kept" in cli("convert", store, "hf://datasets/me/clean", "--to", "lerobot-v3").stderr

    result = purge_episodes("test", episodes=[ids[1]])

    assert result.leftovers == [str(tmp_path / "cache/uploads/me--clean")]
    assert not list((tmp_path / "cache/uploads").iterdir())


def test_the_revision_that_lerobot_loads_is_read_and_named(hub, cli, v21, v30):
    tagged = hub.repos.setdefault("lab/blocks", Repo(False)).refs["v3.0"] = publish(hub, "lab/blocks", v30)
    publish(hub, "lab/blocks", v21)

    done = cli("check", "hf://datasets/lab/blocks")

    assert "LeRobot v3.0" in done.stdout and f"{tagged[:7]} of v3.0" in done.stderr


@pytest.mark.parametrize("limit", ["MAX_COMMIT_FILES", "MAX_FOLDER_FILES"])
def test_too_many_files_are_refused_before_any_request(limit, monkeypatch):
    monkeypatch.setattr(f"regrasp.files.hub.{limit}", 1)
    monkeypatch.setattr("regrasp.files.hub.HfApi", None)
    monkeypatch.setattr(HubDestination, "refuse_if_unsafe", lambda *_: None)

    with (
        pytest.raises(regrasp.RegraspError, match=r"has 3 files.*lerobot-v3"),
        HubDestination("hf://datasets/me/many").staged("v2.1") as folder,
    ):
        (folder / "one").touch(), (folder / "two").touch()


@pytest.fixture
def tiny_hub(monkeypatch):
    """It takes one file in a folder, and nothing may be staged for it."""
    monkeypatch.setattr("regrasp.files.hub.MAX_FOLDER_FILES", 1)
    monkeypatch.setattr(HubDestination, "refuse_if_unsafe", lambda *_: None)
    monkeypatch.setattr(HubDestination, "staged", None)


@pytest.mark.parametrize(
    "options", [{"to": "lerobot-v2.1"}, {"to": "mcap"}, {"to": "lerobot-v3", "file_per_episode": True}]
)
def test_too_many_episodes_with_files_of_their_own_are_refused_before_any_is_read(options, v30, tiny_hub, monkeypatch):
    monkeypatch.setattr("regrasp.exports.job.Job.load", None)

    with pytest.raises(regrasp.RegraspError, match="the Hub takes"):
        regrasp.convert(v30, "hf://datasets/me/many", workers=1, **options)


def test_too_many_packed_files_are_refused_before_anything_is_converted(v30, tiny_hub):
    with pytest.raises(regrasp.RegraspError, match="the Hub takes"):
        regrasp.convert(v30, "hf://datasets/me/many", to="lerobot-v3", max_file_mb=0.001, workers=1)


def test_a_release_of_too_many_files_is_refused_before_any_episode_is_read(ids, tiny_hub, monkeypatch):
    regrasp.create_release("all")
    monkeypatch.setattr("regrasp.exports.job.Job.load", None)

    with pytest.raises(regrasp.RegraspError, match="the Hub takes"):
        regrasp.export("all", "hf://datasets/me/many", to="lerobot-v2.1", workers=1)


def test_a_copy_that_fits_only_if_episodes_fail_is_warned_of_before_the_check(v30, tiny_hub, monkeypatch, caplog):
    monkeypatch.setattr("regrasp.gate.run.run_gate", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        regrasp.convert(v30, "hf://datasets/me/many", to="lerobot-v2.1", keep="pass", workers=1)

    assert "the Hub takes" in caplog.text


def test_the_files_that_a_packed_copy_needs_are_known_from_its_lengths():
    specs = [StreamSpec("action", Role.ACTION, "float32", (256,)), StreamSpec("top", Role.CAMERA, "video", (8, 8, 3))]
    target = Target("v3.0", 10, {spec.name: spec for spec in specs}, limits=FileLimits(data_mb=10))

    # 400 s and 3.9 MB each: two fit in a video of 1,024 s and in a table, and one of 2,000 s is not divided.
    assert target.fewest_files([4000] * 5) == [3, 3]
    assert target.fewest_files([20_000]) == [1, 1]


def test_an_upload_holds_no_name_host_or_path(hub, cli, tmp_path):
    source = planted(tmp_path / "zqhome")

    assert cli("convert", source, "hf://datasets/me/cups", "--to", "lerobot-v3").returncode == 0

    assert_private(as_folder(hub.repos["me/cups"].files(), tmp_path / "uploaded"), "Credit: Example Lab")
