"""`check` and `convert` with a store as their source."""

from store.helpers import column, digests, source_episodes

from regrasp.video.identity import episode_id
from regrasp.workflows.store.archive import archive_episodes

TO = ("--to", "lerobot-v3", "--workers", "1")


def test_check_with_no_source_gates_the_store(ids, run):
    report = run("check", "--json", "--workers", "1").json

    assert [(episode["id"], episode["verdict"]) for episode in report["episodes"]] == list(
        zip(ids, column("verdict"), strict=True)
    )


def test_convert_follows_the_selection_peoples_verdicts_and_corrections(anywhere, apart, tmp_path, run):
    ids = run("ingest", apart, "--json").json["added"]
    run("label", "add", "verdict=pass", "task=Corrected", "--where", "true")
    run("label", "add", "verdict=reject", "-e", "1")

    outcome = run("convert", anywhere, tmp_path / "out", *TO, "--keep", "pass", "--where", "source_index < 3")

    written = source_episodes(tmp_path / "out")
    assert outcome.status != 2, outcome.err
    assert [(episode_id(one), one.manifest.task) for one in written] == [(ids[0], "Corrected"), (ids[2], "Corrected")]


def test_convert_names_an_archived_episode(ids, store, tmp_path, run):
    archive_episodes(str(tmp_path / "cold"), episodes=[1])

    for name, options in (("all", ()), ("kept", ("--keep", "pass,review,reject"))):
        outcome = run("convert", store, tmp_path / name, *TO, *options)
        assert outcome.status != 0 and "is archived" in " ".join((outcome.out + outcome.err).split()), name


def test_convert_never_writes_into_the_store(ids, store, run):
    before = digests(store)

    assert run("convert", store, store / "out", *TO).status == 2
    assert digests(store) == before
