"""The surfaces that a view shows: the render's depth without its noise, and the plane on which people stand."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from nerfw_ns.plates.filters import Mask, Plane, blur, dilate, grey, smoothed, spread, weighted_blur
from nerfw_ns.plates.quilting import UPRIGHT
from nerfw_ns.plates.records import Ground, TargetView
from nerfw_ns.rendering.views import SOLID


@dataclass(frozen=True)
class SurfaceSettings:
    depth_edge: float = 0.08
    """Smoothing the depth keeps the steps in its logarithm that are larger than this."""
    sky_blur: float = 4
    """The standard deviation by which the photo's sky is smoothed, in pixels."""
    ghost: float = 0.5
    least_ghost: float = 0.2
    """The render has learnt an occluder if its miss is below the first share of a guess's, less the second."""
    ghost_reach: int = 6
    """Such a ghost has a haze this wide, in pixels."""
    ghost_sky: float = 0.3
    """It stood before the sky if the opacity around the hole is lower than this."""
    bumps: float = 40
    """The standard deviation by which the ground's height above its plane is smoothed, in pixels."""
    samples: int = 1000
    trials: int = 100
    """So many planes, each through three pixels of the ground, are tried on so many others."""
    off_plane: float = 0.05
    """A pixel is on a plane if its depth is within this share of the plane's."""


SETTINGS = SurfaceSettings()


def smoothed_depth(depth: Plane) -> Plane:
    """A render's depth jumps from sample to sample, which would shred a photo that is warped by it."""
    logs = cv2.medianBlur(np.log(depth + 1e-6), 5)
    for _ in range(2):
        logs = cv2.bilateralFilter(logs, d=9, sigmaColor=SETTINGS.depth_edge, sigmaSpace=4)
    return np.exp(logs)[..., None]


def with_own_sky(view: TargetView, sky: Mask) -> TargetView:
    """With the sky continued from these pixels of the photo. A render's clouds can learn who stood before them."""
    if not (sky := dilate(sky, -2)).any():
        return view
    own = weighted_blur(view.rgb, sky, SETTINGS.sky_blur)
    return view._replace(render=view.render + (1 - view.opacity) * (own - view.render))


def without_ghosts(
    view: TargetView, holes: Mask, suspects: Mask, ground: Mask, eye: Float[np.ndarray, " 3"]
) -> TargetView:
    """Where the field has learnt one of the `suspects`, the surfaces around the holes are continued instead."""
    guess = weighted_blur(view.rgb, ~holes, SETTINGS.sky_blur)
    learnt, strange = (blur(grey(abs(other - view.rgb)), 2) for other in (view.render, guess))
    ghosts = suspects & (learnt < SETTINGS.ghost * (strange - SETTINGS.least_ghost))
    ghosts = holes & dilate(dilate(ghosts, -2), 2 + SETTINGS.ghost_reach)
    if not ghosts.any() or not (known := (view.opacity > SOLID) & ~ghosts).any():
        return view
    distances = np.linalg.norm(view.points - eye, axis=-1, keepdims=True) + 1e-9
    moved = eye + (view.points - eye) / distances / spread(1 / distances, known, 2, ground).clip(1e-9)
    return view._replace(
        render=np.where(ghosts, weighted_blur(view.render, ~ghosts, 2), view.render),
        opacity=np.where(
            ghosts, view.opacity * (weighted_blur(view.opacity, ~holes, 2) > SETTINGS.ghost_sky), view.opacity
        ),
        points=np.where(ghosts & ~ground, moved, view.points).astype(np.float32),
    )


def with_level_ground(view: TargetView, ground: Ground, eye: Float[np.ndarray, " 3"]) -> TargetView:
    """Paving is seen at so low an angle that the least bump in its depth twists a photo that is warped by it."""
    if not ground.where.any():
        return view
    inverse, nearness = 1 / (np.linalg.norm(view.points - eye, axis=-1, keepdims=True) + 1e-9), ground.nearness
    level = nearness * weighted_blur(inverse / nearness.clip(1e-9), ground.where, SETTINGS.bumps)
    level = inverse + ground.where * blur(dilate(ground.where, -4), 3) * (level - inverse)
    return view._replace(points=(eye + (view.points - eye) * inverse / level).astype(np.float32))


def find_ground(depth: Plane, likely: Mask) -> Ground:
    """The plane that holds most of the `likely` pixels. `depth` is along the camera's axis, and 0 in the sky."""
    rows, columns = (likely & (depth > 0))[..., 0].nonzero()
    if len(rows) < SETTINGS.trials:
        return Ground(np.zeros_like(likely), UPRIGHT)
    random = np.random.default_rng(0)
    some = random.choice(len(rows), SETTINGS.samples)
    points = np.column_stack([columns, rows, np.ones(len(rows))])[some] * depth[rows[some], columns[some]]
    lines = np.linalg.pinv(random.choice(points, (SETTINGS.trials, 3))).sum(-1)
    misses = min((abs(lines @ points.T - 1) / SETTINGS.off_plane).clip(max=1), key=np.sum)
    inliers = misses < 1
    line = np.linalg.pinv(points[inliers]).sum(-1)
    on_plane = abs(Ground(likely, line).nearness * depth - 1) < SETTINGS.off_plane
    return Ground(smoothed(on_plane, gap=3, speck=0), line)
