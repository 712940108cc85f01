"""What a camera's pictures look like, from a few frames each second."""

from collections.abc import Sequence

import numpy as np

from regrasp.align.series import Array
from regrasp.gate import constants as const
from regrasp.gate.imaging import blur, find_movement, pool, texture, unit
from regrasp.gate.measurement import Looks


def sampled_frames(frames: int, rate_hz: float) -> list[int]:
    count = int(np.clip(frames / rate_hz * const.LOOKS_HZ, const.FEWEST_LOOKS, const.MOST_LOOKS))
    return sorted(set(np.rint(np.linspace(0, frames - 1, count)).astype(int).tolist()))


def fine_detail(grey: Array) -> float:
    """The root mean square of the second difference, which is what losing focus takes away first."""
    if min(grey.shape) < 3:
        return 0.0
    levels = grey.astype(np.float32)
    across, down = np.diff(levels[::2], 2, axis=1).ravel(), np.diff(levels[:, ::2], 2, axis=0).ravel()
    return float(np.sqrt((across @ across + down @ down) / (across.size + down.size)))


def measure_looks(at_s: Array, greys: Array, colours: Array, details: Sequence[float]) -> Looks:
    """`greys` and `colours` are the thumbnails of the sampled frames."""
    grey = greys.astype(np.float32)
    energy = pool((grey - blur(grey, 2.0)) ** 2, 4)
    contrast = np.sqrt(energy.mean(axis=(1, 2)))
    third = max(len(grey) // 3, 1)
    early, late = (texture(_median(part)) * _settled(part) for part in map(_sorted, (greys[:third], greys[-third:])))
    drift, textures = find_movement(early, late), texture(grey)
    likeness_to_late = textures.reshape(len(grey), -1) @ (unit(late) - unit(early))
    return Looks(
        at_s=at_s,
        brightness=grey.mean(axis=(1, 2)),
        highlight=np.partition(grey.reshape(len(grey), -1), -30, axis=1)[:, -30],
        clipped=np.array([np.count_nonzero(own) / own.size for own in colours >= const.CLIPPED_LEVEL], np.float32),
        contrast=contrast,
        sharpness=np.array(details, np.float32) / np.maximum(contrast, 0.5),
        background=_median(_sorted(colours)),
        opening=greys[0],
        settled=_settled(_sorted(greys)),
        life=np.sqrt(np.sort(energy, axis=0)[len(grey) * 3 // 4]).astype(np.float16),
        hues=_hues(colours[:, ::2, ::2]),
        steadiness=_steadiness(textures),
        drift=(drift.right, drift.down, drift.match * drift.is_whole),
        drift_s=float(at_s[likeness_to_late.cumsum().argmin()]),
    )


def _sorted(pictures: Array) -> Array:
    """Each pixel's values in order. Swapping whole pictures is several times quicker than sorting pixel by pixel."""
    ordered = pictures.copy()
    for turn in range(len(ordered)):
        lower, upper = ordered[turn % 2 : -1 : 2], ordered[turn % 2 + 1 :: 2]
        lower[:], upper[:] = np.minimum(lower, upper), np.maximum(lower, upper)
    return ordered


def _median(ordered: Array) -> Array:
    return np.array(ordered[len(ordered) // 2])


def _settled(ordered: Array) -> Array:
    """A slight shake moves edges most, so more is allowed where there are some."""
    low, middle, high = (ordered[len(ordered) * quarters // 4].astype(np.float32) for quarters in (1, 2, 3))
    spread = high - low
    return np.asarray(blur(spread, 1.0) < const.SETTLED_LEVELS + 0.7 * blur(np.abs(middle - blur(middle, 2.0)), 1.0))


def scenery(looks: Looks) -> Array:
    """The texture of what stays put."""
    return np.asarray(texture(looks.background.mean(axis=2)) * blur(looks.settled, 0.7))


def _hues(colours: Array) -> Array:
    """Counted from green, so that swapping red and blue reverses the order."""
    red, green, blue = np.moveaxis(colours.reshape(-1, 3).astype(np.float32), 1, 0)
    warm, leafy = (red - blue) * 0.866, green - (red + blue) / 2
    bins = ((np.arctan2(warm, leafy) / (2 * np.pi) % 1) * const.HUES).astype(int) % const.HUES
    weights = np.maximum(np.hypot(warm, leafy) - const.GREY_CHROMA, 0)
    return (np.bincount(bins, weights, const.HUES) / len(bins)).astype(np.float32)


def _steadiness(textures: Array) -> float:
    """The share of the textured cells that show the same thing in frames far apart."""
    later = np.roll(textures, len(textures) // 3, axis=0)
    energy = pool(textures**2 + later**2, const.CELL) / 2
    is_same = pool(textures * later, const.CELL) > 0.5 * energy
    return float(is_same[energy > const.TEXTURED].mean()) if (energy > const.TEXTURED).any() else 0.0
