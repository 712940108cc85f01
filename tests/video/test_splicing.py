"""A few repeated or dropped frames cost only the groups of pictures that they lie in."""

from dataclasses import replace

import av
import numpy as np
import pytest
from support import decode, number_shown, numbered, packets

from regrasp.files.local import LocalFile
from regrasp.model.stream import VideoClip
from regrasp.sim.arm_dataset import FRONT, record
from regrasp.video.decode import video_pictures
from regrasp.video.elementary import bare_packets
from regrasp.video.encode import encode_video
from regrasp.video.remux import copied_frames, cut_frames

COUNT = 40
# The frames that are wanted, and the places in the result that cannot be copied. Every tenth is a key frame.
EDITS = {
    "repeat": ([*range(14), *range(13, 40)], range(14, 21)),
    "repeat a key frame": ([*range(21), *range(20, 40)], [20]),
    "drop": ([*range(27), *range(28, 40)], [27, 28]),
    "drop a key frame": ([*range(10), *range(11, 40)], range(10, 19)),
    "start between key frames": (list(range(7, 40)), [0, 1, 2]),
}


def filmed(path, **options):
    pictures = numbered(record(0, seconds=4, cameras=()), 0).cameras[FRONT][:COUNT]
    encode_video(path, pictures, 20, options={"g": "10", "sc_threshold": "0", "crf": "25", **options})
    return VideoClip(LocalFile.at(path), 0, COUNT)


@pytest.mark.parametrize("profile", ["baseline", "high"])
@pytest.mark.parametrize("edit", EDITS)
def test_only_the_frames_up_to_the_next_key_frame_are_encoded(edit, profile, tmp_path):
    (frames, encoded), clip = EDITS[edit], filmed(tmp_path / "old.mp4", profile=profile)

    cut = cut_frames(clip, frames, 20, tmp_path / "new.mp4")

    old, new = packets(tmp_path / "old.mp4"), packets(tmp_path / "new.mp4")
    assert [n for n, frame in enumerate(frames) if new[n] != old[frame]] == list(encoded)
    assert list(np.flatnonzero(~copied_frames(clip, np.array(frames), cut.clip))) == list(encoded)
    assert [number_shown(picture) for _, picture in decode(tmp_path / "new.mp4")] == frames
    assert [number_shown(next(video_pictures(cut.clip, [n])).rgb()) for n in range(len(frames))] == frames


def test_a_player_of_bare_packets_can_start_at_a_copied_key_frame_after_ours(tmp_path):
    cut = cut_frames(filmed(tmp_path / "old.mp4"), EDITS["repeat"][0], 20, tmp_path / "new.mp4")
    decoder = av.CodecContext.create("h264", "r")

    [frame] = decoder.decode(av.Packet(list(bare_packets(cut.clip))[21]))

    assert number_shown(frame.to_ndarray(format="rgb24")) == 20


@pytest.mark.parametrize(
    ("frames", "options"), [(EDITS["repeat"][0], {"bf": "2"}), (list(range(0, COUNT, 2)), {"g": "2"})]
)
def test_frames_that_are_stored_out_of_order_or_halved_are_all_encoded(frames, options, tmp_path):
    clip = filmed(tmp_path / "old.mp4", **options)

    cut = cut_frames(clip, frames, 20, tmp_path / "new.mp4")

    assert not copied_frames(clip, np.array(frames), cut.clip).any()
    assert [number_shown(picture) for _, picture in decode(tmp_path / "new.mp4")] == frames


def test_a_copy_that_is_one_frame_late_does_not_pass_for_copied(tmp_path):
    clip = filmed(tmp_path / "old.mp4")

    assert not copied_frames(clip, np.arange(20), replace(clip, start=1, count=20)).any()
