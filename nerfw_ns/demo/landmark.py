"""The demo's temple.

The site is in metres, with z up, the ground at z = 0 and the temple's door facing -y. The written model
is in other coordinates, turned, shifted and scaled as arbitrarily as a real reconstruction's.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from nerfw_ns.demo import materials
from nerfw_ns.demo.solids import Cylinder, Ellipsoid, Prism, Solid

MODEL_ROTATION = Rotation.from_euler("xyz", [98, 31, -7], degrees=True).as_matrix()
MODEL_SCALE = 0.37
"""Model units per metre."""
MODEL_SHIFT = np.array([4.2, -1.3, 9.5])
GROUND_RADIUS = 40.0
"""In metres. Beyond it, hills and sky are infinitely far."""


class Part(NamedTuple):
    solid: Solid
    material: materials.Material


def to_model(points: Float[np.ndarray, "*point 3"]) -> Float[np.ndarray, "*point 3"]:
    return MODEL_SCALE * points.astype(np.float64) @ MODEL_ROTATION.T + MODEL_SHIFT


def _temple() -> tuple[Part, ...]:
    marble, sandstone = materials.stone((0.80, 0.74, 0.62)), materials.stone((0.56, 0.37, 0.21), block=(1.5, 0.75))
    parts = []
    for step, shade in enumerate((0.44, 0.56, 0.48)):
        half = 6.0 - 0.5 * step
        paving = materials.stone((shade, 0.95 * shade, 0.85 * shade), block=(2.0, 0.4))
        parts.append(Part(Prism.box((-half, -half, 0), (half, half, 0.4 * (step + 1))), paving))
    porch = [(x, -4.1) for x in (-4.1, -1.5, 1.5, 4.1)]
    flanks = [(x, y) for x in (-4.1, 4.1) for y in (-1.4, 1.4, 4.1)]
    for x, y in porch + flanks:
        parts.append(Part(Cylinder(x, y, 0.42, 1.2, 5.4), marble))
        parts.append(Part(Prism.box((x - 0.58, y - 0.58, 5.25), (x + 0.58, y + 0.58, 5.6)), marble))
    parts += [
        Part(Prism.box((-2.9, -2.0, 1.2), (2.9, 4.4, 5.6)), sandstone),
        Part(Prism.box((-1.2, -2.12, 1.2), (1.2, -2.0, 4.7)), marble),
        Part(Prism.box((-0.9, -2.18, 1.2), (0.9, -2.0, 4.4)), materials.stone((0.05, 0.13, 0.17), block=(0.9, 0.8))),
        Part(Prism.box((-4.7, -4.7, 5.6), (4.7, 4.7, 6.3)), materials.frieze),
        Part(Prism.box((-5.1, -5.1, 6.3), (5.1, 5.1, 6.6)), marble),
        Part(Prism(((-4.9, 6.6), (4.9, 6.6), (0, 8.5)), -4.9, 4.9), materials.sunburst),
        Part(Cylinder(0, 0, 2.5, 6.6, 9.6), materials.stone((0.76, 0.68, 0.54), block=(1.0, 0.6))),
        Part(Ellipsoid((0, 0, 9.6), (2.5, 2.5, 2.5)), materials.copper),
        Part(Ellipsoid((0, 0, 12.4), (0.45, 0.45, 0.45)), materials.plain((0.9, 0.6, 0.12))),
    ]
    for x in (-7.6, 7.6):
        parts.append(Part(Cylinder(x, -3, 0.2, 0, 1.6), materials.stone((0.16, 0.10, 0.05))))
        parts.append(Part(Ellipsoid((x, -3, 2.2), (1.15, 1.15, 1.15)), materials.foliage))
    return tuple(parts)


PARTS = _temple()
"""Everything static but the ground."""
