import numpy as np
import pytest

from regrasp.formats.statistics import PixelCounts, ValuePool
from regrasp.model.moments import QUANTILES


def test_pooled_figures_are_exact_beyond_what_is_sorted_in_memory(tmp_path):
    random, count = np.random.default_rng(0), 600_000
    columns = [
        random.normal(size=count),
        random.integers(0, 2, count),
        np.where(random.random(count) < 1e-5, 1e30, random.normal(0, 1e-9, count)),
        np.where(random.random(count) < 0.5, 1.0, np.nextafter(1.0, 2)),
        np.where(random.random(count) < 0.1, np.nan, random.exponential(size=count)),
        np.full(count, 3.0),
    ]
    values = np.column_stack(columns)
    pool = ValuePool(tmp_path / "values", (len(columns),))
    for episode in np.array_split(values, 37):
        pool.add(episode)

    stats = pool.describe()

    for key, share in QUANTILES.items():
        assert stats[key] == pytest.approx(np.nanquantile(values, share, axis=0), rel=1e-9, abs=0)
    assert stats["mean"] == pytest.approx(np.nanmean(values, axis=0))
    assert stats["std"] == pytest.approx(np.nanstd(values, axis=0))
    assert stats["count"] == [count]


def test_a_grey_picture_among_coloured_ones_counts_in_every_channel():
    coloured, grey = np.full((4, 4, 3), (255, 0, 0), np.uint8), np.full((4, 4, 1), 255, np.uint8)

    stats = PixelCounts.of([*[coloured] * 20, *[grey] * 20]).describe()

    assert np.ravel(stats["mean"]).tolist() == [1, 0.5, 0.5] and stats["count"] == [40]
