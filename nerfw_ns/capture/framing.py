"""Choosing scene space: what is up, where the centre is, and how large the landmark is.

Medians and reweighting are used throughout, so that a wild pose or point moves nothing.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

Vector = Float[np.ndarray, " 3"]
Poses = Float[np.ndarray, "photo 3 4"]


@dataclass(frozen=True)
class Thresholds:
    """What the points and cameras must be like to say where the centre is and what is up."""

    fewest_points: int = 8
    """With fewer, the cameras alone frame the scene."""
    inside_percent: float = 95
    """Of the points, within distance 1."""
    clear_mean: float = 0.2
    """Unit vectors whose mean is shorter than this point nowhere in particular."""
    roll_variance: float = 2e-3
    """Level cameras still differ by this much (2.5°), so a smaller spread of x axes says nothing about up."""
    roll_tolerances: tuple[float, ...] = (0.5, 0.3, 0.2, 0.1, 0.1, 0.05, 0.05, 0.05)
    """For each round of reweighting, the sine of the roll at which a camera counts a quarter."""
    level_roll: float = 0.3
    """A camera is level if the sine of its roll is less."""
    level_share: float = 0.75
    """More than this share of the cameras must be level, for the input's own z to stay up."""
    fewest_on_the_ground: int = 12
    """Cameras that it takes to fit the plane that they stand on."""
    ground_reach: float = 5
    """Cameras further than this many median distances from the others are left out of that fit."""
    flatness: float = 0.01
    """The plane's variance along its normal must be under this share of its width's, and its width's over this share
    of its length's."""
    ground_roll: float = 1.5
    """Against the plane, the cameras may be rolled this many times as much as against their own up."""
    ground_degrees: float = 6
    """The plane may turn up by at most this angle."""
    subject_reach: float = 20
    """Cameras further than this many median distances from the others do not say where the subject is."""
    least_depth: float = 0.1
    """If the lines of sight meet less far ahead, in such distances, the cameras look outward, as in a room."""
    assumed_depth: float = 4
    """The subject is then taken to be this far off."""


_LIMITS = Thresholds()


@dataclass(frozen=True)
class Frame:
    """scene = scale · rotation · (input − centre)"""

    rotation: Float[np.ndarray, "3 3"]
    centre: Vector
    scale: float

    def points(self, points: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 3"]:
        return self.scale * (points - self.centre) @ self.rotation.T

    def poses(self, poses: Poses) -> Poses:
        return np.concatenate([self.rotation @ poses[:, :, :3], self.points(poses[:, :, 3])[:, :, None]], axis=2)

    @property
    def transform(self) -> Float[np.ndarray, "3 4"]:
        """The rigid part, which the host applies before the scale."""
        return np.column_stack([self.rotation, -self.rotation @ self.centre])


def choose_frame(poses: Poses, points: Float[np.ndarray, "point 3"], z_is_up: bool = False) -> Frame:
    """Put the points' median at the origin, 95% of them within distance 1, and up along z.

    `z_is_up` says that the input's z is, which is believed unless the cameras contradict it.
    """
    radius = 0.0
    if len(points) >= _LIMITS.fewest_points:
        centre = np.median(points, axis=0)
        radius = float(np.percentile(np.linalg.norm(points - centre, axis=1), _LIMITS.inside_percent, method="lower"))
    if radius == 0:
        centre, radius = _subject(poses)
    if z_is_up and _level_about_z(poses):
        up = np.array([0.0, 0, 1])
        return Frame(_level_rotation(up, np.cross(up, np.median(poses[:, :, 2], axis=0))), centre, 1 / radius)
    up = _ground_normal(poses, _up(poses))
    return Frame(_level_rotation(up, np.median(poses[:, :, 0], axis=0)), centre, 1 / radius)


def _level_about_z(poses: Poses) -> bool:
    """Whether most cameras are held level if z is up: upright, or on their side and then all on the same one."""
    rights, ups = poses[:, 2, 0], poses[:, 2, 1]
    upright, sideways = np.abs(rights) < _LIMITS.level_roll, np.abs(ups) < _LIMITS.level_roll
    return bool(max(np.mean(upright | (sideways & (side * rights > 0))) for side in (1, -1)) > _LIMITS.level_share)


def _up(poses: Poses) -> Vector:
    """The direction most perpendicular to the cameras' x axes: people tilt a camera, but rarely roll it.

    The cameras' mean up is split along the principal directions of their x axes, and each part is kept only if the
    axes spread no more along it than roll explains. If all cameras face one way, the mean up therefore stays.
    """
    rights = poses[:, :, 0]
    guess = poses[:, :, 1].mean(axis=0)
    if np.linalg.norm(guess) < _LIMITS.clear_mean:  # Seen from above, as by a drone.
        guess = guess + poses[:, :, 2].mean(axis=0)
    up = guess = _unit(guess, fallback=poses[0, :, 1])
    for tolerance in _LIMITS.roll_tolerances:
        weights = 1 / (1 + (rights @ up / tolerance) ** 2) ** 2
        if np.linalg.norm(mean_up := weights @ poses[:, :, 1] / weights.sum()) > _LIMITS.clear_mean:
            guess = mean_up / np.linalg.norm(mean_up)
        spreads, directions = np.linalg.eigh((rights.T * weights) @ rights / weights.sum())
        kept = 1 / (1 + ((spreads - spreads[0]) / (_LIMITS.roll_variance + 2 * spreads[0])) ** 2)
        up = _unit(directions @ (kept * (guess @ directions)), fallback=guess)
    return up


def _ground_normal(poses: Poses, up: Vector) -> Vector:
    """Refine `up` by the plane that the cameras stand on, if there is one and they are about as level against it.

    People who stand to one side roll the camera a little to straighten the facade, which tilts `up` by some degrees.
    """
    offsets = poses[:, :, 3] - np.median(poses[:, :, 3], axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    spread = float(np.median(distances))
    offsets = offsets[distances < _LIMITS.ground_reach * spread]
    if len(offsets) < _LIMITS.fewest_on_the_ground:
        return up
    normal, middle = up, np.zeros(3)
    for _ in range(10):
        heights = (offsets - middle) @ normal
        weights = 1 / (1 + (heights / (3 * np.median(np.abs(heights)) + 1e-4 * spread)) ** 2) ** 2
        middle = weights @ offsets / weights.sum()
        spreads, directions = np.linalg.eigh(((offsets - middle).T * weights) @ (offsets - middle))
        normal = directions[:, 0] * np.copysign(1, directions[:, 0] @ up)
    is_flat = spreads[0] < _LIMITS.flatness * spreads[1] and spreads[1] > _LIMITS.flatness * spreads[2]
    roll, roll_on_ground = (np.sqrt(np.percentile((poses[:, :, 0] @ axis) ** 2, 75)) for axis in (up, normal))
    is_near = normal @ up > np.cos(np.radians(_LIMITS.ground_degrees))
    return normal if is_flat and is_near and roll_on_ground <= _LIMITS.ground_roll * roll else up


def _level_rotation(up: Vector, right: Vector) -> Float[np.ndarray, "3 3"]:
    """Takes `up` to z and `right` as near to x as it can, so that a facade lies along the grid."""
    any_level = np.cross(up, np.eye(3)[np.argmin(np.abs(up))])
    x = _unit(right - (right @ up) * up, fallback=any_level / np.linalg.norm(any_level))
    return np.stack([x, np.cross(up, x), up])


def _subject(poses: Poses) -> tuple[Vector, float]:
    """Without points: the place nearest to all lines of sight, and half the cameras' distance from it."""
    positions, forwards = poses[:, :, 3], -poses[:, :, 2]
    middle = np.median(positions, axis=0)
    offsets = np.linalg.norm(positions - middle, axis=1)
    spread = float(np.percentile(offsets, 50, method="lower")) or 1.0
    near = offsets <= _LIMITS.subject_reach * spread
    if near.any():
        positions, forwards = positions[near], forwards[near]

    across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    # Parallel lines meet nowhere; a faint pull towards a place in front of the cameras settles that direction.
    centre = ahead = middle + _LIMITS.assumed_depth * spread * forwards.mean(axis=0)
    weights = np.ones(len(positions))
    for _ in range(20):
        weighted = across * (weights / weights.sum())[:, None, None]
        pull = np.einsum("nij,nj->i", weighted, positions) + 1e-4 * ahead
        centre = np.linalg.solve(weighted.sum(axis=0) + 1e-4 * np.eye(3), pull)
        misses = np.linalg.norm(np.einsum("nij,nj->ni", across, centre - positions), axis=1)
        weights = 1 / (1 + (misses / (2 * np.median(misses) + 1e-3 * spread)) ** 2)
    if np.median(np.sum((centre - positions) * forwards, axis=1)) < _LIMITS.least_depth * spread:
        return ahead, _LIMITS.assumed_depth * spread
    return centre, float(np.median(np.linalg.norm(positions - centre, axis=1))) / 2


def _unit(vector: Vector, fallback: Vector) -> Vector:
    length = np.linalg.norm(vector)
    return vector / length if length > 1e-6 else fallback
