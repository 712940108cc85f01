import numpy as np
import pytest
import torch
from torch.nn import functional

from regrasp.learn.calibration import verdict
from regrasp.learn.detector import FrameExample, FrameRole, fit_detector

PATCHES, WIDTH = 64, 256


@pytest.fixture
def frame():
    """Draws a frame's patches from words: a table, and a place each for the arm, the block and any clutter."""
    rng = np.random.default_rng(0)
    table, looks = rng.normal(size=(PATCHES, WIDTH)), {}

    def frame(*things, haze=0):
        patches = table.copy()
        for place, thing in enumerate(things):
            patches[2 * place : 2 * place + 2] = looks.setdefault(thing, rng.normal(size=(2, WIDTH)))
        patches += rng.normal(size=patches.shape) * (0.2 + haze)
        return functional.normalize(torch.tensor(patches).float(), dim=-1)[None]

    return frame


def taught(frame, *more):
    kinds = [(("home", "loose"), FrameRole.UNFINISHED, 0), (("out", "placed"), FrameRole.END, 1)] * 3
    examples = [FrameExample(frame(*things), kind, done, fold) for fold in range(5) for things, kind, done in kinds]
    examples += [FrameExample(frame(*things), kind, 0, fold) for fold in range(5) for things, kind in more]
    detector, _ = fit_detector(examples)
    return lambda *things, **options: float(detector.judge(frame(*things, **options)[None])[0][0])


def test_the_threshold_holds_when_every_patch_looks_less_familiar(frame):
    chance = taught(frame)

    for haze in (0, 0.4):
        assert [verdict(chance("out", block, haze=haze)) for block in ("placed", "loose")] == [True, False]


def test_made_mimes_teach_that_the_arm_alone_is_no_success(frame):
    plain, warned = taught(frame), taught(frame, (("out", "loose"), FrameRole.MIME))

    assert warned("out", "loose") < plain("out", "loose") / 2
    assert verdict(warned("out", "placed"))


def test_real_failures_lower_the_chance_of_their_like(frame):
    plain, corrected = taught(frame), taught(frame, (("out", "placed", "spilt"), FrameRole.FAILED))

    assert corrected("out", "placed", "spilt") < plain("out", "placed", "spilt") / 2
    assert verdict(corrected("out", "placed"))
