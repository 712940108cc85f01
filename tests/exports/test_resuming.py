"""An interrupted copy goes on from the episodes that it had packed."""

import pytest
from support import data_files, edit_table, run_cli, snapshot, with_column

import regrasp
from regrasp.sim.arm_dataset import ACTION

FORMS = {"encoded": {"to": "lerobot-v3", "crf": 30}, "copied": {"to": "lerobot-v2.1"}, "mcap": {"to": "mcap"}}


def interrupt(source, destination, stage="Writing", **options):
    def progress(name, done, _):
        if (name, done) == (stage, 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        regrasp.convert(source, destination, workers=1, progress=progress, **options)


def resumed(result):
    return [note.partition("had packed ")[2] for note in result.notes if "interrupted" in note]


@pytest.mark.parametrize("form", FORMS)
def test_it_packs_only_the_rest_and_writes_the_same_bytes(form, apart, tmp_path):
    regrasp.convert(apart, tmp_path / "whole/copy", workers=1, **FORMS[form])
    interrupt(apart, tmp_path / "out/copy", **FORMS[form])
    assert not (tmp_path / "out/copy").exists()

    result = regrasp.convert(apart, tmp_path / "out/copy", workers=1, **FORMS[form])

    assert resumed(result) == ["3 episodes."]
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "whole")


def test_another_process_goes_on_and_the_old_copy_waits_until_then(apart, tmp_path):
    regrasp.convert(apart, tmp_path / "copy", to="mcap", workers=1)
    before = snapshot(tmp_path / "copy")
    interrupt(apart, tmp_path / "copy", "Verifying", to="lerobot-v3", overwrite=True)
    assert snapshot(tmp_path / "copy") == before

    done = run_cli("convert", apart, tmp_path / "copy", "--to", "lerobot-v3", "--overwrite", "--workers", 2, "--json")

    assert "had packed 4 episodes" in done.stdout
    assert not list(tmp_path.glob(".copy*"))


def test_what_has_changed_since_is_packed_again(apart, tmp_path):
    interrupt(apart, tmp_path / "copy", **FORMS["encoded"])
    edit_table(data_files(apart)[0], lambda table: with_column(table, ACTION, table[ACTION].combine_chunks()[::-1]))
    [video] = tmp_path.glob(".copy.*/*/1/0.mp4")
    video.write_bytes(bytes(video.stat().st_size))

    assert resumed(regrasp.convert(apart, tmp_path / "copy", workers=1, **FORMS["encoded"])) == ["1 episode."]


def test_other_options_start_afresh(apart, tmp_path):
    interrupt(apart, tmp_path / "copy", **FORMS["encoded"])

    assert not resumed(regrasp.convert(apart, tmp_path / "copy", workers=1, to="lerobot-v3", crf=25))
    assert not list(tmp_path.glob(".copy*"))


@pytest.mark.parametrize("form", FORMS)
def test_what_a_power_cut_tore_is_packed_again(form, apart, tmp_path):
    regrasp.convert(apart, tmp_path / "whole/copy", workers=1, **FORMS[form])
    interrupt(apart, tmp_path / "out/copy", **FORMS[form])
    [spool] = tmp_path.glob("out/.copy.*/*/packed-*")
    spool.write_bytes(spool.read_bytes()[:-10])

    result = regrasp.convert(apart, tmp_path / "out/copy", workers=1, **FORMS[form])

    assert resumed(result) == ["2 episodes."]
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "whole")
