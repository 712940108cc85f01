"""What is not read of a file or a folder is named."""

import pytest
from array_support import FLAT, loaded, save
from recorders import robomimic, state
from support import checks, only, open_one

import regrasp
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets


def test_arrays_with_unknown_names_are_listed_with_the_rig_line_that_names_them(tmp_path):
    source = save(tmp_path / "a", {"x": state(0), "u": state(1)}, "npz")
    (tmp_path / "rig.toml").write_text('name = "a"\n[streams.action]\nfrom = "u"')

    remedy = only(regrasp.check(source, workers=1), "no_actions").remedy

    assert all(text in remedy for text in ("[streams.action]", "u [3]", "x [3]"))
    assert "no_actions" not in checks(regrasp.check(source, rig=tmp_path / "rig.toml", workers=1))


def test_an_episode_whose_observations_are_left_out_does_not_pass(tmp_path):
    lengths = {"far": (200, 250), "small": (20, 50), "near": (200, 210), "final": (200, 201)}
    arrays = {name: {"actions": state(0, a), "states": state(0, s)} for name, (a, s) in lengths.items()}

    far, small, near, final = (loaded(save(tmp_path, own, name=name))[0] for name, own in arrays.items())

    assert "50 more than the 200 steps" in only(far, "unread_stream").message
    assert only(far, "unread_stream").severity == only(small, "unread_stream").severity == "error"
    assert (checks(near), checks(final)) == (["unequal_lengths"], [])


@pytest.mark.parametrize("is_one_whole", [True, False])
def test_every_damaged_file_is_named(is_one_whole, tmp_path):
    content = (robomimic(tmp_path) / "demos.hdf5").read_bytes()
    for name in "bcd":
        (tmp_path / f"{name}.hdf5").write_bytes(content[:5000])

    if is_one_whole:
        said = " ".join(f.message for dataset in open_datasets(open_folder(str(tmp_path))) for f in dataset.findings)
    else:
        (tmp_path / "demos.hdf5").unlink()
        with pytest.raises(regrasp.RegraspError) as caught:
            open_one(tmp_path)
        said = str(caught.value)

    assert all(f"{name}.hdf5: it is cut off" in said for name in "bcd")


@pytest.mark.parametrize(
    ("name", "container"), [("next_observations", "h5"), ("next_obs/qpos", "h5"), ("next_state", "npz")]
)
def test_the_next_observation_is_named_and_not_read(name, container, tmp_path):
    [episode] = loaded(save(tmp_path, FLAT | {name: FLAT["observations"] + 1}, container))

    assert set(episode.streams) == set(FLAT)
    assert name in only(episode, "unread_fields").message
