"""An option takes effect on all that it concerns, or is refused with the remedy."""

from dataclasses import replace

import numpy as np
import pytest
from support import all_rows, column

import regrasp
from regrasp.cli.combinations import COMBINATIONS
from regrasp.gate.limits import Limits
from regrasp.sim.arm_dataset import ArmRecording, write_dataset

STATE, TIMES_S = "observation.state", np.arange(40) / 20
VALUES = (1 + np.outer(TIMES_S, [1, 2, 3, 0.1, 0.2, 0.3, 4])).astype(np.float32)
RIG = 'name = "arm"\n'
POSE = 'rotation = "rotvec"\nunit = "m"\n'
JOINTS = 'joints = [{}, {{name = "grip", unit = "percent", closed = 0, open = 100}}]\n'
IN_DEGREES = JOINTS.format(", ".join(f'{{name = "j{n}", unit = "deg"}}' for n in range(6)))
UNITLESS = JOINTS.format(", ".join(f'"j{n}"' for n in range(6)))
CONTROLLER = 'controller = "joint_position"\n'
ONE_POSE = f'[streams."{STATE}"]\n{POSE}frame = "base"\n[frames.base]\nposition = [1, 0, 0]\n'


def dataset(folder, times_s=TIMES_S, **more):
    return write_dataset(folder, [ArmRecording(20, times_s, {STATE: VALUES, "action": VALUES + 1, **more}, {})])


def convert(tmp_path, source, rig=None, **options):
    (tmp_path / "rig.toml").write_text(RIG + (rig or ""))
    options = {"to": "lerobot-v3", "rig": rig and tmp_path / "rig.toml", "workers": 1, **options}
    return regrasp.convert(source, tmp_path / "copy", **options)


REFUSED = {
    "--units cannot be done.*state, action. Give each joint": {"units": "si", "rig": CONTROLLER + UNITLESS},
    "--units cannot be done.* for action.*--features": {"units": "si", "rig": IN_DEGREES},
    "--units cannot be done.* for observation.state": {"units": "si", "rig": f'[streams."{STATE}"]\nunit = "inch"'},
    "--gripper cannot be done.* for action": {"gripper": "open-high", "rig": IN_DEGREES},
    "--rotation cannot be done.*any stream": {"rotation": "rot6d", "rig": CONTROLLER + IN_DEGREES},
    "--rotation cannot be done.* for action": {"rotation": "rot6d", "rig": ONE_POSE},
    "--frame cannot be done.* for action": {"frame": "shared", "rig": ONE_POSE},
    "--actions cannot be done.*no action": {"actions": "delta", "features": STATE},
    "cannot be made delta.*controller": {"actions": "delta"},
    "--size cannot be done.*no camera": {"size": "64x64"},
    "--repair lag cannot be done.*no camera": {"repair": "lag"},
    "--source-fps is for.*at 20 Hz.*--fps": {"source_fps": 30},
    "--rename top: no stream": {"rename": "top=front"},
    "--features top: no stream": {"features": "action,top"},
    "--public is only for hf://": {"public": True},
    "--max-file-mb does nothing": {"to": "lerobot-v2.1", "max_file_mb": 5},
    "each episode has files of its own": {"file_per_episode": True, "max_file_mb": 5},
    "--limits does nothing.*--keep": {"limits": Limits()},
    "Leave out --fps": {"to": "mcap", "max_gap": 1},
}


@pytest.mark.parametrize("message", REFUSED)
def test_convert_refuses_an_option_that_would_be_ignored_or_half_done(message, tmp_path):
    with pytest.raises(regrasp.RegraspError, match=message):
        convert(tmp_path, dataset(tmp_path / "source"), **REFUSED[message])
    assert not (tmp_path / "copy").exists()


SATISFIED = [
    {"units": "si", "rig": CONTROLLER + IN_DEGREES.replace("deg", "rad")},
    {"actions": "absolute", "rig": CONTROLLER + UNITLESS},
    {"rotation": "rotvec", "rig": f"{ONE_POSE}[streams.action]\n{POSE}"},
    {"source_fps": 20, "fps": 20, "pad": True, "max_gap": 1},
    {"repair": "all", "include": "0"},
    {"to": "lerobot-v2.1", "file_per_episode": True},
]


@pytest.mark.parametrize("options", SATISFIED)
def test_asking_for_what_is_so_already_changes_nothing(options, tmp_path):
    convert(tmp_path, dataset(tmp_path / "source"), **options)

    np.testing.assert_array_equal(column(all_rows(tmp_path / "copy"), STATE), VALUES)


def test_units_reach_every_stream_or_name_the_one_that_lacks_them(tmp_path):
    source = dataset(tmp_path / "source", **{"observation.velocity": VALUES, "target": VALUES})
    rig = CONTROLLER + IN_DEGREES + '[streams.target]\nunit = "mm"\n'

    with pytest.raises(regrasp.RegraspError, match=r"for observation\.velocity"):
        convert(tmp_path, source, rig, units="si")
    convert(tmp_path, source, rig + '[streams."observation.velocity"]\nunit = "deg/s"', units="si")

    rows = all_rows(tmp_path / "copy")
    np.testing.assert_allclose(column(rows, "observation.velocity"), np.radians(VALUES), rtol=1e-6)
    np.testing.assert_allclose(column(rows, "target"), VALUES / 1000, rtol=1e-6)


def test_max_gap_holds_for_streams_that_share_their_rows(tmp_path):
    source = dataset(tmp_path / "source", TIMES_S + (TIMES_S > 1))

    with pytest.raises(regrasp.RegraspError, match=r"gap of 1.05 s.*--max-gap 1.1"):
        convert(tmp_path, source, max_gap=0.5)
    assert convert(tmp_path, source, max_gap=1.1).written[0].repeated_rows == 20


def test_a_release_and_the_loader_refuse_as_convert_does(tmp_path):
    regrasp.ingest(source := dataset(tmp_path / "source"), workers=1)

    with pytest.raises(regrasp.RegraspError, match="--units cannot be done"):
        regrasp.create_release("v1", units="si", waive_review="alone", workers=1)
    with pytest.raises(regrasp.RegraspError, match="--size cannot be done"):
        regrasp.load_dataset(source, size="64x64", workers=1)


def test_degrees_are_not_pooled_with_radians_until_rigs_say_which_is_which(tmp_path):
    recording = ArmRecording(20, TIMES_S, {STATE: VALUES}, {})
    in_degrees = replace(recording, signals={STATE: np.degrees(VALUES)})
    sources = [write_dataset(tmp_path / "rad", [recording]), write_dataset(tmp_path / "deg", [in_degrees])]
    for unit in ("rad", "deg"):
        (tmp_path / f"{unit}.toml").write_text(f'{RIG}[streams."{STATE}"]\nunit = "{unit}"')

    with pytest.raises(regrasp.RegraspError, match=r"57 times as large.*--rig SOURCE=FILE"):
        convert(tmp_path, sources)
    rigs = [f"{unit}={tmp_path / unit}.toml" for unit in ("rad", "deg")]
    regrasp.convert(sources, tmp_path / "copy", to="lerobot-v3", rig=rigs, workers=1)

    np.testing.assert_allclose(column(all_rows(tmp_path / "copy"), STATE), np.vstack([VALUES] * 2), rtol=1e-6)


IDLE = {
    "ls --overwrite": "--overwrite does nothing without --output",
    "audit --overwrite": "without --output or --report",
    "release create v1 --purpose rl --lead-up 1": "--lead-up does nothing without --clips recoveries or",
    "release create v1 --lead-up 1 --clips corrections": "--lead-up does nothing with --clips corrections",
    "split create s --random --missing train": "--missing does nothing with --random",
    "archive --restore --include-released": "--include-released does nothing with --restore",
    "advantage --no-video --camera top": "--camera does nothing with --no-video",
    "reward train m --no-reword --wordings w.csv": "--wordings does nothing with --no-reword",
    "reward eval m --part val": "--part does nothing without --release",
    "policy record d --env Pendulum-v1 --camera-every 2": "--camera-every does nothing without --camera",
    "policy record d --env Pendulum-v1 --load m:f": "--load does nothing without --policy",
    "policy eval p --env Pendulum-v1 --from r": "--from does nothing without --run",
    "loop run l --env Pendulum-v1 --to lerobot-v2.1": "--to does nothing without --train",
    "loop run l --env Pendulum-v1 --demos d --demonstrations 3": "--demonstrations does nothing with --demos",
    "loop run l --env Pendulum-v1 --train t --load m:f --set steps=1": "--set does nothing with --train",
}


@pytest.mark.parametrize("line", IDLE)
def test_an_option_that_does_nothing_in_its_company_is_refused(line, run):
    done = run(*line.split())

    assert done.status == 2 and IDLE[line] in done.err


def test_python_refuses_what_the_command_line_does():
    with pytest.raises(regrasp.RegraspError, match="--missing does nothing with --random"):
        regrasp.create_split("s", random=True, missing="train")
    with pytest.raises(regrasp.RegraspError, match="--lead-up does nothing"):
        regrasp.create_release("v1", purpose="rl", lead_up_s=1)


def test_each_combination_names_options_that_its_commands_have(run):
    for rule in COMBINATIONS:
        for command in rule.commands:
            offered = run(*command.split(), "--help").out.replace(",", " ").split()

            assert {option.split()[0] for option in (*rule.options, *rule.needs, *rule.idle_with)} <= set(offered)
