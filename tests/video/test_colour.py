import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from regrasp.engine.caches import clear_caches
from regrasp.video.colour import convert


def frame_of(height=240, colorspace=2):
    planes = np.random.default_rng(height).integers(16, 235, (height * 3 // 2, 320), np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    frame.colorspace = colorspace
    return frame


def rgb_of(kind):
    return convert(frame_of(*kind), "rgb24").to_ndarray()


def test_a_kept_scaler_gives_the_pixels_of_a_new_one_in_any_thread():
    kinds, alone = [(240, 1), (240, 2), (180, 1), (180, 2)], []
    for kind in kinds:
        clear_caches()
        alone.append(rgb_of(kind))

    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(rgb_of, kinds * 6))

    assert not np.array_equal(alone[0], alone[1])
    assert all(np.array_equal(one, other) for one, other in zip(found, alone * 6, strict=True))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_process_forked_after_a_conversion_converts_too():
    expected = rgb_of(())

    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(rgb_of, [()]).get(60), expected)


@pytest.mark.parametrize("colorspace", [1, 2, 9])
@pytest.mark.parametrize(
    ("layout", "color_range", "grey"), [("yuv420p", 1, 86), ("yuv420p", 2, 90), ("yuvj420p", 2, 90)]
)
def test_brightness_is_the_stored_luma_over_its_range_whatever_the_matrix(layout, color_range, grey, colorspace):
    frame = av.VideoFrame.from_ndarray(np.repeat(np.uint8([90, 100, 200]), [64, 16, 16])[:, None].repeat(64, 1), layout)
    frame.colorspace, frame.color_range = colorspace, color_range

    np.testing.assert_allclose(convert(frame, "gray", (32, 24)).to_ndarray(), grey, atol=1)
