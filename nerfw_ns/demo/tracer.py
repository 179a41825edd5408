"""Ray tracing of the site, with several samples a pixel."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from jaxtyping import Bool, UInt8

from nerfw_ns.demo import materials
from nerfw_ns.demo.camera import Camera
from nerfw_ns.demo.landmark import GROUND_RADIUS, PARTS, Part
from nerfw_ns.demo.light import Light
from nerfw_ns.demo.solids import Point, Scalars, Solid, Vectors, vector

_SAMPLES = 2
"""Along each side of a pixel."""


def static_distance(origin: Point, directions: Vectors) -> Scalars:
    """To the first static surface along each ray, or infinity."""
    return np.min([_hit_ground(origin, directions), *(part.solid.hit(origin, directions) for part in PARTS)], axis=0)


class Canvas:
    """One photo in the making. It starts with the static scene; passers-by are added to it."""

    def __init__(self, camera: Camera, light: Light) -> None:
        self.camera, self.light = camera, light
        x, y = (
            (np.arange(side * _SAMPLES, dtype=np.float32) + 0.5) / _SAMPLES for side in (camera.width, camera.height)
        )
        self._directions = camera.directions(*np.meshgrid(x, y))
        self._distance = _hit_ground(camera.position, self._directions)
        self._radiance = np.empty_like(self._directions)
        self._transient = np.zeros(self._distance.shape, bool)

        bare = ~self._draw(PARTS)
        directions, distance = self._directions.reshape(3, -1), self._distance.ravel()
        radiance = self._radiance.reshape(3, -1)
        sky = np.flatnonzero(np.isinf(distance))
        radiance[:, sky] = light.backdrop(directions.take(sky, 1))
        ground = np.flatnonzero(bare.ravel() & np.isfinite(distance))
        points, up = camera.position[:, None] + distance[ground] * directions.take(ground, 1), vector(0, 0, 1)[:, None]
        radiance[:, ground] = light.shade(materials.ground(points, up), up)

    def add_transient(self, parts: Sequence[Part]) -> None:
        self._transient |= self._draw(parts)

    def picture(self) -> UInt8[np.ndarray, "height width 3"]:
        developed = self.light.develop(_pixel_means(self._radiance))
        return (developed * 255).round().astype(np.uint8).transpose(1, 2, 0)

    def transient_mask(self) -> Bool[np.ndarray, "height width"]:
        """Pixels that a passer-by covers, even in part."""
        return _pixel_means(self._transient) > 0

    def _draw(self, parts: Sequence[Part]) -> Bool[np.ndarray, "row column"]:
        """Paint the parts where they are nearest, and say where that is."""
        origin, owner = self.camera.position, np.full(self._distance.shape, -1, np.int16)
        windows = [self._window(part.solid) for part in parts]
        for index, (part, window) in enumerate(zip(parts, windows, strict=True)):
            if owner[window].size:
                distance = part.solid.hit(origin, self._directions[(slice(None), *window)])
                owner[window][distance < self._distance[window]] = index
                self._distance[window] = np.minimum(distance, self._distance[window])
        for index, (part, (rows, columns)) in enumerate(zip(parts, windows, strict=True)):
            row, column = np.nonzero(owner[rows, columns] == index)
            if row.size:
                samples = (row + rows.start) * owner.shape[1] + column + columns.start
                directions = self._directions.reshape(3, -1).take(samples, 1)
                points = origin[:, None] + self._distance.take(samples) * directions
                normals = part.solid.normal(points)
                self._radiance.reshape(3, -1)[:, samples] = self.light.shade(part.material(points, normals), normals)
        return owner >= 0

    def _window(self, solid: Solid) -> tuple[slice, slice]:
        """The samples that the solid's bounding box may cover."""
        pixels, depths = self.camera.project(np.array(list(product(*zip(*solid.bounds, strict=True)))))
        if depths.min() <= 0:
            return slice(0, None), slice(0, None)
        samples = (pixels * _SAMPLES).clip(0).astype(int)
        (left, top), (right, bottom) = samples.min(0), samples.max(0) + 1
        return slice(top, bottom), slice(left, right)


def _hit_ground(origin: Point, directions: Vectors) -> Scalars:
    distance = origin[2] / np.maximum(-directions[2], 1e-6)
    x, y = origin[0] + distance * directions[0], origin[1] + distance * directions[1]
    return np.where(x * x + y * y < GROUND_RADIUS**2, distance, np.inf)


def _pixel_means(samples: np.ndarray) -> np.ndarray:
    phases = [samples[..., row::_SAMPLES, column::_SAMPLES] for row, column in product(range(_SAMPLES), repeat=2)]
    return np.mean(phases, axis=0, dtype=np.float32)
