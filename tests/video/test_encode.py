import numpy as np

from regrasp.video.encode import encode_video


def test_the_same_pictures_give_the_same_bytes_whatever_was_encoded_before(short, tmp_path):
    [pictures], path = short[1].cameras.values(), tmp_path / "video.mp4"
    pictures, random, written = list(pictures), np.random.default_rng(0), set()

    for _ in range(150):
        encode_video(path, random.integers(0, 255, (4, *16 * random.integers(2, 6, 2), 3), np.uint8), 20)
        encode_video(path, pictures, 20)
        written.add(path.read_bytes())

    assert len(written) == 1
