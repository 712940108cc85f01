"""Drawing the arm as its two cameras see it: one fixed in front, one on the wrist."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from regrasp.sim.arm import BLOCK_SIZE, Array, link_points

CAMERAS = ("front", "wrist")
_NEAREST_M = 0.02
_TILE_M = 0.1
_TILES = (
    np.array(
        [
            [(x + dx, y + dy, 0) for dx, dy in ((0, 0), (1, 0), (1, 1), (0, 1))]
            for x, y in product(range(-2, 5), range(-4, 4))
        ]
    )
    * _TILE_M
)
_TILE_COLOURS = [(196 + s, 170 + s, 132 + s) for s in (int(n) for n in np.arange(len(_TILES)) * 37 % 41 - 20)]
_CIRCLE = np.array([(np.cos(angle), np.sin(angle), 0) for angle in np.linspace(0, 2 * np.pi, 20, endpoint=False)])
_SQUARE = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]) * BLOCK_SIZE / 2
_UP = np.array([0.0, 0.0, 1.0])

Colour = tuple[int, int, int]


def render(camera: str, joints: Array, block: Array, plate: Array, size: tuple[int, int]) -> NDArray[np.uint8]:
    """An RGB picture; `size` is width and height."""
    points = link_points(joints)
    outward = np.array([np.cos(joints[0]), np.sin(joints[0]), 0])
    if camera == "front":
        view = _View(np.array([0.72, -0.22, 0.42]), np.array([0.15, 0, 0.10]), _UP, 1.1, size)
    else:
        view = _View(points[2] + 0.07 * outward + 0.03 * _UP, points[3] + 0.02 * outward, outward, 0.7, size)
    view.polygons(_TILES, _TILE_COLOURS)
    centre = plate * (1, 1, 0)
    view.polygons(np.array([centre + 0.06 * _CIRCLE, centre + 0.045 * _CIRCLE]), [(70, 120, 200), (120, 165, 230)])
    if camera == "front":
        view.link(np.zeros(3), points[0], 0.06, (60, 64, 72))
        view.link(points[0], points[1], 0.036, (240, 240, 236))
        view.link(points[1], points[2], 0.030, (236, 140, 40))
    bottom, top = block + _SQUARE - _UP * BLOCK_SIZE / 2, block + _SQUARE + _UP * BLOCK_SIZE / 2
    sides = [[bottom[i], bottom[i - 1], top[i - 1], top[i]] for i in range(4)]
    view.polygons(np.array([*sides, top]), [(170, 36, 36)] * 4 + [(225, 60, 55)])
    sideways = np.array([-outward[1], outward[0], 0]) * (0.024 + 0.018 * joints[4])
    palm = (points[2] + points[3]) / 2
    if camera == "front":
        view.link(points[2], palm, 0.026, (60, 64, 72))
        view.link(palm - sideways, palm + sideways, 0.012, (60, 64, 72))
    for side in (-sideways, sideways):
        view.link(palm + side, points[3] + side, 0.010, (34, 36, 40))
    return view.picture()


class _View:
    """A pinhole camera that paints back to front, at twice the size for smooth edges."""

    def __init__(self, eye: Array, target: Array, up: Array, zoom: float, size: tuple[int, int]) -> None:
        forward = (target - eye) / np.linalg.norm(target - eye)
        right = np.cross(forward, up)
        right /= np.linalg.norm(right)
        self._eye, self._axes = eye, np.stack([right, np.cross(forward, right), forward])
        self._centre, self._focal = np.array(size), zoom * 2 * size[0]
        self._image = Image.new("RGB", (2 * size[0], 2 * size[1]), (84, 94, 108))
        self._draw = ImageDraw.Draw(self._image)

    def polygons(self, corners: Array, colours: list[Colour]) -> None:
        pixels, depth = self._project(corners)
        outlines = pixels.reshape(len(corners), -1).tolist()
        for outline, is_ahead, colour in zip(outlines, depth.min(axis=1) > _NEAREST_M, colours, strict=True):
            if is_ahead:
                self._draw.polygon(outline, fill=colour)

    def link(self, start: Array, end: Array, thickness_m: float, colour: Colour) -> None:
        pixels, depth = self._project(np.stack([start, end]))
        radius = thickness_m / 2 * self._focal / max(depth.mean(), _NEAREST_M)
        self._draw.line(pixels.ravel().tolist(), fill=colour, width=max(round(2 * radius), 1))
        for x, y in pixels:
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour)

    def picture(self) -> NDArray[np.uint8]:
        return np.asarray(self._image.reduce(2))

    def _project(self, points: Array) -> tuple[Array, Array]:
        in_camera = (points - self._eye) @ self._axes.T
        return self._centre + self._focal * in_camera[..., :2] / np.maximum(in_camera[..., 2:], _NEAREST_M), in_camera[
            ..., 2
        ]
