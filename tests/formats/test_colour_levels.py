"""Raw pictures keep their colours on any scale, or say what was guessed or lost."""

import numpy as np
import pytest
from array_support import loaded, save
from support import checks, only

import regrasp
from regrasp.video.decode import pictures

RGB = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), np.uint8)
RGB[0, 0, :2] = [[0], [255]]
BRIGHT = RGB // 4 + 150
ACTION = {"action": np.zeros((6, 2))}


def imagenet(pixels):
    return ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)


CASES = {
    "blue first": ("image_bgr", RGB[..., ::-1], RGB, []),
    "opaque alpha": ("bgra", np.insert(RGB[..., ::-1], 3, 255, axis=3), RGB, []),
    "a fourth channel": ("rgbd", np.insert(RGB, 3, 80, axis=3), RGB, ["unread_fields"]),
    "imagenet": ("image", imagenet(RGB).transpose(0, 3, 1, 2), RGB, []),
    "imagenet, none below zero": ("image", imagenet(BRIGHT), BRIGHT, []),
    "imagenet, rounded": ("image", imagenet(RGB).astype(np.float16), RGB, ["assumed_colour_range"]),
    "centred": ("image", RGB / 255 - 0.5, RGB, []),
    "half grey": ("image", np.full(RGB.shape, 0.5), np.full_like(RGB, 128), []),
    "bytes in int64": ("image", RGB.astype(np.int64), RGB, []),
    "16 bits": ("image", RGB * np.uint16(257), RGB, ["unread_fields"]),
    "12 bits": ("image", np.rint(RGB / 255 * 4095).astype(np.uint16), RGB, ["assumed_colour_range", "unread_fields"]),
    "less a mean": ("image", RGB - np.float32(120), RGB, ["assumed_colour_range"]),
}


@pytest.mark.parametrize("is_lazy", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_colours_are_those_that_were_recorded(case, is_lazy, tmp_path):
    name, stored, expected, found = CASES[case]
    arrays = {name: stored, **ACTION}

    episode = loaded(save(tmp_path, arrays))[0] if is_lazy else regrasp.build_episode(arrays)

    np.testing.assert_array_equal([picture.pixels() for picture in pictures(episode.cameras[0])], expected)
    assert checks(episode) == found


def test_a_dark_frame_of_floats_up_to_255_stays_dark():
    stored = RGB.astype(np.float32)
    stored[2] = 1

    [camera] = regrasp.build_episode({"image": stored, **ACTION}).cameras

    assert next(pictures(camera, [2])).pixels().max() == 1


def test_a_lost_channel_is_named():
    episode = regrasp.build_episode({"rgbd": CASES["a fourth channel"][1], **ACTION})

    assert "the fourth channel of rgbd" in only(episode, "unread_fields").message
