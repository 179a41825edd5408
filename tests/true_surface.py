"""How far any point is from the surfaces of the generated scene."""

import numpy as np

from nerfw_ns.demo.landmark import GROUND_RADIUS, MODEL_ROTATION, MODEL_SCALE, MODEL_SHIFT, PARTS
from nerfw_ns.demo.solids import Cylinder, Prism

LANDMARK_SIZE = 12.0 * MODEL_SCALE
"""The temple's width in the model's units. Its depth and height are about the same."""


def surface_distance(points):
    """From `[point, 3]` points to the nearest true surface, ground included, all in the written model's units.

    Exact in the open air and under the ground. Inside the temple it is the depth within one of its blocks.
    """
    site = ((np.asarray(points, np.float64) - MODEL_SHIFT) @ MODEL_ROTATION / MODEL_SCALE).T
    signed = np.min([signed_distance(part.solid, site) for part in PARTS], 0)
    to_ground = np.hypot(site[2], np.maximum(np.hypot(site[0], site[1]) - GROUND_RADIUS, 0))
    return MODEL_SCALE * np.minimum(np.abs(signed), to_ground)


def signed_distance(solid, points):
    """`points` are `[3, point]`. It is too small for an ellipsoid that is no sphere."""
    if isinstance(solid, Prism):
        starts = np.array(solid.outline)[:, :, None]
        edges, relative = np.roll(starts, -1, axis=0) - starts, points[::2] - starts
        along = ((relative * edges).sum(1, keepdims=True) / (edges**2).sum(1, keepdims=True)).clip(0, 1)
        to_outline = np.linalg.norm(relative - along * edges, axis=1).min(0)
        outside = (relative[:, 0] * edges[:, 1] - relative[:, 1] * edges[:, 0]).max(0)
        return extruded(np.copysign(to_outline, outside), np.maximum(solid.front - points[1], points[1] - solid.back))
    if isinstance(solid, Cylinder):
        radial = np.hypot(points[0] - solid.x, points[1] - solid.y) - solid.radius
        return extruded(radial, np.maximum(solid.bottom - points[2], points[2] - solid.top))
    squeezed = (points - np.array(solid.centre)[:, None]) / np.array(solid.radii)[:, None]
    return (np.linalg.norm(squeezed, axis=0) - 1) * min(solid.radii)


def extruded(across, along):
    """Signed distance to a drawn-out shape, from those to its outline and to its two ends."""
    return np.hypot(np.maximum(across, 0), np.maximum(along, 0)) + np.minimum(np.maximum(across, along), 0)
