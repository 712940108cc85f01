from dataclasses import replace

import numpy as np
import pytest
from learn.toys import course, record

import regrasp
from regrasp.learn.encoders import TORCH, FrameEncoder, TextEncoder
from regrasp.learn.pretrained import UnreachableModelError
from regrasp.learn.settings import PRESETS
from regrasp.learn.videos import embed_episode
from regrasp.sim import arm_dataset
from regrasp.workflows.purge import purge_episodes

CPU = PRESETS["cpu"]
CAMERAS = ["observation.images.front"]


def cosines(first, second):
    first, second = first.astype(np.float32), second.astype(np.float32)
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def test_the_real_encoders_work_and_onnx_agrees_with_pytorch():
    try:
        quick, texts = FrameEncoder(CPU.frame_encoder, CPU.frames), TextEncoder(CPU.text_encoder)
    except UnreachableModelError as error:
        pytest.skip(f"the Hugging Face Hub cannot be reached: {error}")
    frames = [one[n] for one in arm_dataset.record(0, seconds=0.5).cameras.values() for n in (0, -1)]

    found = quick.embed(frames)
    exact = FrameEncoder(CPU.frame_encoder, replace(CPU.frames, runtime=TORCH), device="cpu").embed(frames)
    close, shut, pour = texts.embed(["Close the drawer", "Push the drawer shut", "Pour the water"])

    for part in (slice(quick.scene_width), slice(quick.scene_width, None)):
        assert cosines(found[:, part], exact[:, part]).min() > 0.97
        assert cosines(*(one[:, part] - one[:, part].mean(0) for one in (found, exact))).min() > 0.9
    assert cosines(quick.embed(frames[:1]), found[:1]) > 0.9999, "a frame's neighbours must not matter"
    assert close @ shut > 0.7 > 0.4 > close @ pour


def test_only_missing_frames_are_embedded_for_each_encoder_and_a_purge_forgets_them(encoders, tmp_path, monkeypatch):
    monkeypatch.setenv("REGRASP_CACHE", str(tmp_path / "cache"))
    [name] = regrasp.ingest(record(tmp_path / "long", [{"path": course(0, 1, frames=70)}]), workers=1).added
    episode, counted, embed = regrasp.load_episode(name), [], FrameEncoder.embed
    monkeypatch.setattr(FrameEncoder, "embed", lambda self, frames: counted.extend(frames) or embed(self, frames))

    def cost(spec, per_second):
        counted.clear()
        embed_episode(FrameEncoder(encoders["frame_encoder"], spec), name, episode, CAMERAS, per_second)
        return len(counted)

    assert [cost(CPU.frames, 0), cost(CPU.frames, 0), cost(CPU.frames, 6)] == [32, 0, 31]
    [saved] = (tmp_path / "cache").rglob("*.npz")
    saved.write_bytes(saved.read_bytes()[:100])
    assert cost(CPU.frames, 0) == 32
    assert cost(replace(CPU.frames, runtime=TORCH), 0) == 32
    purge_episodes("asked for", episodes=[name])
    assert not list((tmp_path / "cache").rglob("*.npz"))


def test_an_encoder_of_another_kind_or_with_other_weights_is_refused(encoders, tmp_path):
    for source, sha256, why in (
        (encoders["text_encoder"], None, "is not DINOv2"),
        (encoders["frame_encoder"], "0" * 64, "not those that the model was trained on"),
        (str(tmp_path), None, "lacks a readable"),
        (str(tmp_path / "gone"), None, "no such folder"),
    ):
        with pytest.raises(regrasp.RegraspError, match=why):
            FrameEncoder(source, CPU.frames, sha256=sha256)
