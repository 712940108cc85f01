"""Pictures show what was recorded: the right way up, and in their own colours."""

import struct

import av
import h5py
import numpy as np
import pytest
import zarr
from array_support import save
from PIL import Image
from support import (
    FRONT,
    checks,
    data_files,
    decode,
    edit_json,
    edit_table,
    open_one,
    read_json,
    video_files,
    with_column,
)

import regrasp
from regrasp.formats.columns import from_numbers
from regrasp.model.stream import PictureEdit
from regrasp.video.decode import pictures
from regrasp.video.edits import edit_frame


def turn(path, a, b, c, d):
    content = bytearray(path.read_bytes())
    struct.pack_into(">2i4x2i", content, content.index(b"tkhd") + 44, *(n << 16 for n in (a, b, c, d)))
    path.write_bytes(content)


def write_video(path, planes, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"crf": "0"})
        stream.height, stream.width = len(planes) * 2 // 3, planes.shape[1]
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        container.mux(stream.encode(None))
    return path


def as_matroska(path):
    with av.open(str(path)) as source, av.open(str(path.with_suffix(".mkv")), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            copy.mux(packet)
    path.unlink()
    return path.with_suffix(".mkv")


@pytest.mark.parametrize("is_mp4", [True, False])
@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_a_turned_video_is_read_as_ffmpeg_would_show_it(matrix, is_mp4, tmp_path):
    path = write_video(tmp_path / "a.mp4", np.random.default_rng(0).integers(16, 235, (48, 64), np.uint8))
    turn(path, *matrix)
    path = path if is_mp4 else as_matroska(path)
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
    shown = np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)

    [camera] = open_one(tmp_path).episodes[0].load().cameras

    assert frame.rotation and camera.spec.shape == shown.shape
    np.testing.assert_array_equal(next(pictures(camera)).rgb(), shown)


def test_a_copy_of_a_turned_video_is_upright_for_a_trainer_that_ignores_the_tag(v21, tmp_path):
    stored = decode(video_files(v21)[0])[0][1]
    for path in video_files(v21):
        turn(path, 0, 1, -1, 0)

    regrasp.convert(v21, tmp_path / "copy", to="lerobot-v2.1", workers=1)

    written = decode(video_files(tmp_path / "copy")[0])[0][1]
    assert "wrong_features" in checks(open_one(v21)) and not checks(open_one(tmp_path / "copy"))
    assert read_json(tmp_path / "copy/meta/info.json")["features"][FRONT]["shape"] == list(written.shape)
    assert np.abs(written.astype(int) - np.rot90(stored, -1)).mean() < 8


@pytest.mark.parametrize(
    ("colorspace", "color_range", "yuv"),
    [
        (1, 1, (98, 101, 194)),
        (1, 2, (96, 97, 203)),
        (6, 1, (109, 94, 192)),
        (6, 2, (108, 89, 201)),
        (9, 1, (106, 97, 193)),
    ],
)
def test_colours_follow_the_declared_matrix_and_range(colorspace, color_range, yuv, tmp_path):
    planes = np.repeat(np.array(yuv, np.uint8), [32, 8, 8])[:, None].repeat(64, axis=1)
    write_video(tmp_path / "a.mp4", planes, colorspace=colorspace, color_range=color_range)
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[colorspace]
    y, u, v = (
        (np.array(yuv) - [16, 128, 128]) * 255 / [219, 224, 224] if color_range == 1 else yuv - np.array([0, 128, 128])
    )
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = r, (y - red * r - blue * b) / (1 - red - blue), b

    picture = next(pictures(open_one(tmp_path).episodes[0].load().cameras[0]))

    picture.write_planes(planar := np.zeros((3, 32, 64), np.uint8))
    flipped = edit_frame(picture.frame, [PictureEdit.FLIP_VERTICAL]).to_ndarray()
    for rgb in (picture.rgb()[0, 0], planar[:, 0, 0], picture.colour_thumbnail()[0, 0], flipped[0, 0]):
        np.testing.assert_allclose(rgb, expected, atol=3)


@pytest.mark.parametrize("kind", ["hdf5", "zarr"])
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 1), (0, 255)])
def test_floats_span_black_to_white_even_in_a_frame_that_is_all_bright(low, high, kind, tmp_path):
    levels = np.tile(np.arange(0, 256, 17)[:, None], (5, 16, 1, 3))
    levels[1] = 204
    arrays = {"image": (low + levels / 255 * (high - low)).astype(np.float32), "action": np.zeros((5, 2))}
    if kind == "hdf5":
        with h5py.File(tmp_path / "episode_0.hdf5", "w") as file:
            file.update(arrays)
    else:
        group = zarr.open_group(tmp_path / "buffer.zarr", mode="w")
        for name, values in {**{f"data/{n}": v for n, v in arrays.items()}, "meta/episode_ends": np.array([5])}.items():
            group.create_array(name, data=values)

    [camera] = open_one(tmp_path).episodes[0].load().cameras

    np.testing.assert_array_equal([picture.rgb() for picture in pictures(camera)], levels)


@pytest.mark.parametrize("kind", ["hdf5", "zarr"])
@pytest.mark.parametrize(
    ("value", "stated", "unit", "read"),
    [
        (np.float32(0.75), {}, "m", 0.75),
        (np.float32(750), {}, "mm", 750),
        (np.int32(750), {}, "mm", 750),
        (np.float32(30), {"units": "Millimeters"}, "mm", 30),
        (np.float32(75), {"unit": "cm"}, "m", 0.75),
        (np.uint16(7500), {"depth_scale": 0.0001}, "m", 0.75),
        (np.uint16(750), {"depth_scale": 1000}, "mm", 750),
    ],
)
def test_depth_has_the_unit_that_its_file_states_or_says_which_it_assumes(value, stated, unit, read, kind, tmp_path):
    root = h5py.File(tmp_path / "a.hdf5", "w") if kind == "hdf5" else zarr.open_group(tmp_path / "a.zarr", mode="w")
    root["depth"], root["action"] = np.full((3, 8, 8), value), np.ones((3, 2))
    root["depth"].attrs.update(stated)
    if kind == "hdf5":
        root.close()

    episode = open_one(tmp_path).episodes[0].load()

    assert episode.streams["depth"].spec.extra["info"]["depth_unit"] == unit
    np.testing.assert_allclose(next(pictures(episode.streams["depth"])).pixels(), read)
    assert checks(episode) == ([] if stated else ["assumed_depth_unit"])


def test_a_camera_that_lerobot_keeps_as_numbers_is_a_camera_and_is_copied_as_one(v21, tmp_path):
    name, pixels = "observation.images.raw", np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    for path in data_files(v21):
        edit_table(path, lambda table: with_column(table, name, from_numbers(np.stack([pixels] * len(table)))))
    declared = {name: {"dtype": "uint8", "shape": [8, 10, 3]}}
    edit_json(v21 / "meta/info.json", lambda info: info["features"].update(declared))

    regrasp.convert(v21, tmp_path / "copy", to="lerobot-v3", workers=1)

    for folder in (v21, tmp_path / "copy"):
        camera = open_one(folder).episodes[1].load().streams[name]
        np.testing.assert_array_equal(next(pictures(camera, [3])).rgb(), pixels)
    assert read_json(tmp_path / "copy/meta/info.json")["features"][name]["dtype"] == "image"


@pytest.mark.parametrize(("suffix", "mode"), [("bmp", "RGB"), ("webp", "RGB"), ("png", "LA"), ("tiff", "F")])
def test_picture_files_of_any_kind_reach_rerun_in_a_form_that_it_shows(suffix, mode, tmp_path, monkeypatch):
    rr = pytest.importorskip("rerun")
    save(tmp_path / "source/0", {"state": np.ones((3, 2)), "fps": 10}, "npz")
    for n in range(3):
        Image.new(mode, (16, 12)).save(tmp_path / f"source/0/top_{n}.{suffix}")
    kinds, columns = [], rr.EncodedImage.columns
    monkeypatch.setattr(rr.EncodedImage, "columns", lambda **own: kinds.extend(own["media_type"]) or columns(**own))

    regrasp.convert(tmp_path / "source", tmp_path / "copy", to="rrd", workers=1)

    [camera] = open_one(tmp_path / "source").episodes[0].load().cameras
    assert next(pictures(camera)).pixels().shape == camera.spec.shape
    assert kinds == ([] if mode == "F" else ["image/png"] * 3)
