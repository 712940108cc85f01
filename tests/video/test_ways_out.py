"""A video shows the same colours, the same way up, whether it leaves copied or encoded."""

import struct

import av
import numpy as np
import pytest
from array_support import save
from support import open_one

import regrasp
from regrasp.model.stream import VideoClip
from regrasp.store.redaction import own_video
from regrasp.video.container import open_video
from regrasp.video.decode import video_pictures
from regrasp.video.playback import write_playable
from regrasp.video.remux import cut_frames, join_cuts

FRAMES = 12
RGB, BT709, BT601, BT2020 = 0, 1, 6, 9
LIMITED, FULL = 1, 2
WEIGHTS = {BT709: (0.2126, 0.0722), BT2020: (0.2627, 0.0593)}
# Four quarters, so that every turn and flip shows. A wrong matrix or range moves some channel by 9 or more.
QUARTERS = np.array([[(220, 40, 30), (30, 210, 50)], [(40, 50, 220), (235, 235, 235)]])
SOURCES = {
    "bt709": ("a.mp4", "libx264", "yuv420p", BT709, LIMITED),
    "bt709 full": ("a.mp4", "libx264", "yuv420p", BT709, FULL),
    "bt601 full": ("a.mp4", "libx264", "yuv420p", BT601, FULL),
    "bt709 444": ("a.mp4", "libx264", "yuv444p", BT709, LIMITED),
    "bt709 444 full": ("a.mp4", "libx264", "yuv444p", BT709, FULL),
    "bt2020 ten bits": ("a.mp4", "libx265", "yuv420p10le", BT2020, LIMITED),
    "hevc 444 full": ("a.mp4", "libx265", "yuv444p", BT709, FULL),
    "ten bits 422 full": ("a.mp4", "libx265", "yuv422p10le", BT709, FULL),
    "rgb": ("a.mp4", "libx265", "gbrp", RGB, FULL),
    "av1 bt709 full": ("a.mp4", "libsvtav1", "yuv420p", BT709, FULL),
    "vp9 bt709": ("a.webm", "libvpx-vp9", "yuv420p", BT709, LIMITED),
    "webcam": ("a.avi", "mjpeg", "yuvj422p", BT601, FULL),
}
TURNS = {
    "quarter": ((0, 1, -1, 0), np.rot90(QUARTERS, -1)),
    "half": ((-1, 0, 0, -1), np.rot90(QUARTERS, 2)),
    "mirror": ((-1, 0, 0, 1), QUARTERS[:, ::-1]),
}


def to_yuv(colorspace, color_range):
    """The standards' own matrix and offset, so that FFmpeg does not vouch for itself."""
    if colorspace == RGB:
        return np.eye(3), 0
    red, blue = WEIGHTS.get(colorspace, (0.299, 0.114))
    luma = np.array([red, 1 - red - blue, blue])
    matrix = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    return (matrix, [0, 128, 128]) if color_range == FULL else (matrix * [[219], [224], [224]] / 255, [16, 128, 128])


def planes_of(frame):
    dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    planes = [np.frombuffer(p, dtype).reshape(p.height, -1)[:, : p.width] for p in frame.planes]
    return [planes[2], *planes[:2]] if frame.format.name == "gbrp" else planes


def record(folder, name, encoder, layout, colorspace, color_range, matrix=None):
    save(folder, {"state": np.arange(2.0 * FRAMES).reshape(-1, 2), "fps": 10}, "npz")
    frame, (forward, offset) = av.VideoFrame(64, 64, layout), to_yuv(colorspace, color_range)
    samples = (QUARTERS @ forward.T + offset) * 2 ** (frame.format.components[0].bits - 8)
    for plane, own in zip(planes_of(frame), np.moveaxis(samples, 2, 0), strict=True):
        plane[:] = np.rint(own).repeat(len(plane) // 2, 0).repeat(plane.shape[1] // 2, 1)
    frame.colorspace, frame.color_range = colorspace, color_range
    with av.open(str(path := folder / name), "w") as container:
        options = {"g": "2", "bf": "0", "crf": "10", "x265-params": "log-level=none:bframes=0:pools=none"}
        stream = container.add_stream(encoder, rate=10, width=64, height=64, pix_fmt=layout, options=options)
        stream.codec_context.colorspace, stream.codec_context.color_range = colorspace, color_range
        for frame.pts in range(FRAMES):
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    if matrix:
        content = bytearray(path.read_bytes())
        struct.pack_into(">2i4x2i", content, content.index(b"tkhd") + 44, *(n << 16 for n in matrix))
        path.write_bytes(content)


def centres(pixels):
    height, width = pixels.shape[:2]
    return pixels[height // 4 :: height // 2, width // 4 :: width // 2]


def as_tagged(frame):
    """What a decoder that honours the tags shows."""
    samples = np.dstack([centres(plane) for plane in planes_of(frame)]) / 2 ** (frame.format.components[0].bits - 8)
    forward, offset = to_yuv(frame.colorspace, FULL if "yuvj" in frame.format.name else frame.color_range)
    return (samples - offset) @ np.linalg.inv(forward).T


def camera_in(folder):
    [camera] = open_one(folder).episodes[0].load().cameras
    return camera


def converted(**options):
    def leave(source, out):
        regrasp.convert(source, out, workers=1, **{"to": "lerobot-v3", **options})
        return camera_in(out).frames

    return leave


def with_a_frame_repeated(source, out):
    cut = cut_frames(camera_in(source).frames, [0, 1, 2, 3, 3, *range(4, FRAMES)], 10, out / "scratch.mp4")
    join_cuts(out / "0.mp4", 10, [cut])
    return camera_in(out / "0.mp4").frames


def for_a_browser(source, out):
    out.mkdir()
    write_playable(out / "0.mp4", camera_in(source), 10, ["h264"], convert=True)
    return camera_in(out).frames


WAYS = {
    "lerobot": converted(),
    "h264": converted(codec="h264", crf=10),
    "hevc": converted(codec="hevc", crf=10),
    "av1": converted(codec="av1", crf=10),
    "resized": converted(size="96x96"),
    "mcap": converted(to="mcap"),
    "spliced": with_a_frame_repeated,
    "browser": for_a_browser,
}


def assert_shows(clip, expected):
    for picture in video_pictures(clip, range(clip.count)):
        np.testing.assert_allclose(centres(picture.rgb()), expected, atol=5)
    with open_video(clip.file) as (container, stream):
        for frame in container.decode(stream):
            assert not frame.rotation
            np.testing.assert_allclose(as_tagged(frame), expected, atol=5)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("source", SOURCES)
def test_colours_survive(source, way, tmp_path):
    record(tmp_path / "source/0", *SOURCES[source])

    assert_shows(WAYS[way](tmp_path / "source", tmp_path / "out"), QUARTERS)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("turn", "source"), [("quarter", "bt709"), ("half", "bt709 full"), ("mirror", "hevc 444 full")]
)
def test_a_turned_video_leaves_upright_and_in_its_colours(turn, source, way, tmp_path):
    matrix, upright = TURNS[turn]
    record(tmp_path / "source/0", *SOURCES[source], matrix)

    assert_shows(WAYS[way](tmp_path / "source", tmp_path / "out"), upright)


@pytest.mark.parametrize("start", [2, 3], ids=["copied", "encoded"])
def test_a_turned_clip_that_a_purge_moves_to_its_own_file_is_still_upright(start, tmp_path):
    matrix, upright = TURNS["quarter"]
    record(tmp_path / "source/0", *SOURCES["bt709"], matrix)
    whole = camera_in(tmp_path / "source").frames

    moved, is_encoded = own_video(VideoClip(whole.file, start, 4), tmp_path / "out")

    [picture] = video_pictures(VideoClip(moved.file, 0, 4, whole.edits), [3])
    assert is_encoded == (start == 3)
    np.testing.assert_allclose(centres(picture.rgb()), upright, atol=5)
