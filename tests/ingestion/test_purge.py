import shutil
from dataclasses import replace

import pytest
from store.helpers import (
    Died,
    Faulty,
    add_record,
    assert_same_streams,
    column,
    digests,
    doubled_state,
    files_holding,
    files_in,
    flip_a_byte,
    once_before,
    source_episodes,
    use_reader,
)
from store.reading import release_datasets

from regrasp.gate.saved import check_store
from regrasp.model.errors import RegraspError
from regrasp.sim.arm_dataset import ACTION, write_dataset
from regrasp.store import store as store_module
from regrasp.store.annotations import Label
from regrasp.store.records import read_record
from regrasp.store.store import Store
from regrasp.video.container import open_video, read_index, read_packets
from regrasp.video.identity import episode_id
from regrasp.workflows.archive import archive_episodes
from regrasp.workflows.ask import load_episode, query
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, read_labels
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes
from regrasp.workflows.verify import verify_store


def traces(episode):
    """Bytes that only this episode has: some of its video, one of its values, and its operator."""
    clip = episode.cameras[0].frames
    index = read_index(clip.file)
    with open_video(clip.file) as (container, stream):
        [(_, packet)] = read_packets(container, stream, index, clip.start, clip.start)
    value = repr(episode.streams[ACTION].values[9, 1].item())
    return [bytes(packet)[-40:], value.encode(), episode.manifest.attributes["operator"].encode()]


@pytest.fixture(params=["v2.1", "v3.0"])
def crew(short, tmp_path, request):
    """Four episodes by three operators, whose names are in the source's metadata."""
    names = ["Ada Example", "Bo Sample", "Cy Instance", "Ada Example"]
    recordings = [replace(one, attributes={"operator": name}) for one, name in zip(short, names, strict=False)]
    return write_dataset(tmp_path / "crew", recordings, version=request.param)


def test_a_purge_removes_every_copy_and_leaves_the_neighbours_whole(crew, store, monkeypatch):
    monkeypatch.setattr(store_module, "COMMITS_PER_CHECKPOINT", 2)  # So that the catalog has merged copies.
    originals, ids = source_episodes(crew), ingest(crew).added
    add_labels([Label("1", {"note": "a face is visible"}), Label("2", {"note": "fine"})])
    add_labels([Label("1", {"note": "corrected"})])
    check_store(workers=1)
    needles = [*traces(originals[1]), b"a face is visible"]
    assert all(files_holding(store, needle) for needle in needles)

    result = purge_episodes("consent withdrawn", operator="bo sample")

    assert result.episodes == [ids[1]]
    assert [files_holding(store, needle) for needle in needles] == [[]] * 4
    assert Store.open().snapshot().table("measurements")["episode"].to_pylist() == [ids[0], *ids[2:]]
    for at in (1, None):
        assert column("id", at=at) == [ids[0], *ids[2:]]
        for number in (0, 2, 3):
            assert_same_streams(load_episode(number, at=at), originals[number])
    assert read_labels("labels", 1) == [Label(ids[2], {"note": "fine"})]
    assert not verify_store(full=True).damage
    assert rebuild_episodes().unchanged == 3


def test_the_tombstone_keeps_an_episode_out_even_of_a_shared_file_with_new_ones(crew, short, store, tmp_path, run):
    needles, ids = traces(source_episodes(crew)[1]), ingest(crew).added
    purge_episodes("test", episodes=[1])
    again = run("ingest", crew)
    mixed = [replace(short[n], attributes={"operator": name}) for n, name in ((9, "Di Case"), (1, "Bo Sample"))]
    mixed = write_dataset(tmp_path / "mixed", mixed)

    result = ingest(mixed)

    assert again.status == 1 and "purged: crew:1" in again.out
    assert result.blocked == ["mixed:1"]
    assert_same_streams(load_episode("mixed:0"), source_episodes(mixed)[0])
    assert [files_holding(store, needle) for needle in needles] == [[]] * 3
    assert "was purged" in run("show", ids[1]).err and "(test)" in run("log").out
    shutil.rmtree(mixed / "videos")
    assert ingest(mixed).blocked == ["mixed:1"]


def test_a_purge_reaches_a_grown_file_the_archive_and_superseded_episodes(short, store, tmp_path, monkeypatch):
    recordings = [replace(one, attributes={"operator": f"Person {n}"}) for n, one in enumerate(short[:3])]
    source, cold = tmp_path / "growing", tmp_path / "cold"
    ingest(write_dataset(source, recordings[:2]))
    needles = traces(source_episodes(source)[0])
    shutil.rmtree(source)
    ingest(write_dataset(source, recordings))
    with monkeypatch.context() as patch:
        use_reader(patch, doubled_state)
        rebuild_episodes()
    archive_episodes(str(cold), where="true")
    assert len(files_holding(cold, needles[0])) == 2

    result = purge_episodes("test", episodes=[0])

    assert len(result.episodes) == 2
    assert [files_holding(place, needle) for needle in needles for place in (store, cold)] == [[]] * 6
    assert [episode_id(load_episode(number)) for number in (1, 2)] == column("id")
    assert not verify_store(full=True, archive=True).damage


def test_purging_one_by_one_ends_with_an_empty_store(shared, store):
    ingest(shared)

    for number in (2, 0, 3, 1):
        purge_episodes("test", episodes=[number])
        assert not verify_store(full=True).damage

    assert column("id") == [] and files_in(store / "raw") == files_in(store / "episodes") == []


def test_a_purge_lists_the_releases_and_runs_affected_and_has_a_dry_run(ids, store, run):
    add_record("split", "main", {"train": ids})
    for name, members in (("v1", ids[:2]), ("v2", ids[2:])):
        add_record("release", name, {"train": members})
        add_record("run", f"act-{name}", cites={f"release/{name}": 1})
    before = digests(store)

    preview = run("purge", "-e", "0", "--reason", "test", "--dry-run", "--json").json
    assert (preview["splits"], preview["releases"], preview["runs"]) == (["main"], ["v1"], ["act-v1"])
    assert digests(store) == before
    assert "Runs affected: act-v1." in run("purge", "-e", "0", "--reason", "test", "--yes").out

    release = read_record(Store.open().snapshot(), "release", "v1")
    assert (release.parts, release.purged) == ({"train": ids[1:2]}, ids[:1])
    assert [ref.id for ref in release_datasets("v1")["train"][0].episodes] == ids[1:2]


def test_episodes_are_chosen_by_operator_site_or_source(apart, shared, store, tmp_path):
    (tmp_path / "sheet.csv").write_text("episode,operator,site\n0,Ada,lab\n1,Ada,depot\n2,Bo,depot\n", "utf-8")
    first, second = ingest(apart, sheet=tmp_path / "sheet.csv", pseudonymise=True).added, ingest(shared).added

    def chosen(**selector):
        return purge_episodes("test", dry_run=True, **selector).episodes

    assert chosen(operator="Ada") == chosen(operator=column("operator")[0]) == sorted(first[:2])
    assert chosen(site="Depot") == sorted(first[1:3])
    assert chosen(operator="Ada", site="depot") == first[1:2]
    assert chosen(source=str(shared)) == chosen(source="shared") == sorted(second)
    purge_episodes("test", source="shared")
    assert query("FROM arrivals").num_rows == 4 and files_holding(store, str(shared.resolve()).encode()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-e", "0"], "--reason"),
        (["-e", "0", "--reason", " "], "needs a reason"),
        (["--reason", "test"], "nothing was named"),
        (["--reason", "test", "--operator", ""], "--operator is empty"),
        (["--reason", "test", "--site", "lab", "--operator", " "], "--operator is empty"),
        (["--reason", "test", "--operator", "nobody"], "no episode matches"),
    ],
)
def test_a_vague_purge_is_refused(ids, run, arguments, cause):
    outcome = run("purge", *arguments)

    assert outcome.status == 2 and cause in outcome.err and column("id") == ids


def test_linked_sources_are_left_alone_and_listed(shared):
    before, ids = digests(shared), ingest(shared, link=True).added

    result = purge_episodes("test", episodes=[0])

    assert digests(shared) == before and sum(path.endswith(".mp4") for path in result.outside) == 1
    assert episode_id(load_episode(1)) == ids[1] and not verify_store(full=True).damage


def test_a_corrupt_shared_file_is_not_copied_to_the_neighbours(shared, store):
    ids = ingest(shared).added
    flip_a_byte(files_in(store, "*.mp4")[0])

    with pytest.raises(RegraspError, match="Nothing was purged"):
        purge_episodes("test", episodes=[0])
    assert column("id") == ids


def test_a_purged_episode_stays_out_even_if_a_later_reader_reads_it_differently(ids, apart, monkeypatch):
    purge_episodes("test", episodes=[0])
    use_reader(monkeypatch, doubled_state)

    assert ingest(apart).blocked == ["apart:0"]


def test_a_purge_finds_the_copies_of_an_archive_run_that_never_committed(ids, store, tmp_path):
    def die():
        raise Died

    with pytest.raises(Died):
        archive_episodes(str(tmp_path / "cold"), store=once_before(Faulty(store), "create", "log/", die), episodes=[0])
    assert files_in(tmp_path / "cold", "*.mp4")

    purge_episodes("test", episodes=[0])

    assert files_in(tmp_path / "cold", "*.mp4") == []


def test_an_archive_that_is_offline_is_named_and_cleaned_by_a_later_gc(ids, tmp_path, run):
    archive_episodes(str(tmp_path / "cold"), episodes=[0])
    (tmp_path / "cold").rename(tmp_path / "unplugged")

    outcome = run("purge", "-e", "0", "--reason", "test", "--yes")
    (tmp_path / "unplugged").rename(tmp_path / "cold")

    assert outcome.status == 1 and "cannot be reached" in outcome.out
    assert run("gc").status == 0 and files_in(tmp_path / "cold", "*.mp4") == []


def test_a_source_can_be_given_a_name_and_purged_by_it(ids, shared):
    theirs = ingest(shared, context={"source": "Vendor A"}).added

    assert column("source_path", "source = 'Vendor A'") == [str(shared.resolve())] * 4
    assert purge_episodes("contract ended", source="vendor a").episodes == sorted(theirs)


@pytest.fixture
def encoded_again(short, tmp_path):
    """The first two episodes of `apart`, with other video packets."""
    return write_dataset(tmp_path / "again", short[:2], version="v2.1", encoder_options={"crf": "40"})


def test_a_copy_that_was_encoded_again_is_named_and_purged_on_request(ids, encoded_again, run):
    copies = ingest(encoded_again).added

    first = run("purge", "-e", ids[0], "--reason", "test", "--yes")
    second = run("purge", "-e", ids[1], "--reason", "test", "--look-alikes", "--yes", "--json").json

    assert "NOT purged" in first.out and copies[0][:13] in first.out
    assert (second["episodes"], second["look_alikes"]) == (sorted([ids[1], copies[1]]), [])
    assert set(column("id")) == {copies[0], *ids[2:]}
    assert ingest(encoded_again, rescan=True).known == [copies[0]]


def test_the_tombstone_blocks_a_copy_that_was_encoded_again(ids, encoded_again):
    purge_episodes("test", episodes=[0])

    result = ingest(encoded_again)

    assert (result.blocked, len(result.added)) == (["again:0"], 1)


def test_ingest_names_copies_that_were_encoded_again(apart, encoded_again, run, tmp_path):
    together = ingest(apart, encoded_again, store=tmp_path / "other")
    ingest(apart)

    assert together.look_alikes == {"again:0": together.added[0], "again:1": together.added[1]}
    assert "encoded again, or is damaged: again:0, again:1" in run("ingest", encoded_again).out
