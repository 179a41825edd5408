"""A flight round the landmark that stays where photos were taken.

Positions are given from the landmark: azimuth about z, elevation above the horizontal, and log distance.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.rendering.walkthrough import Walkthrough, is_walk
from nerfw_ns.scene import Scene


@dataclass(frozen=True)
class OrbitSettings:
    """Lengths are in scene space, and angles in radians."""

    subject_radius: float = 1.5
    """Sparse points that lie further from the origin are background."""
    aim_gain: float = 0.5
    """The cameras' aim replaces the middle of the points if it is less than this share as far off centre."""
    off_centre: float = 0.6
    """Photos have no one subject if half of them have it further from their middle than this share of a half width."""
    facing: float = 0.7
    """A photo shapes the flight if the cosine between its axis and its direction to the subject is above this."""
    widest_gap: float = math.radians(40)
    """The flight does not cross a wider stretch without photos."""
    narrowest_arc: float = math.radians(10)
    """Photos that see their subject from less than this walk towards it, and not around it."""
    arc_quantiles: tuple[float, float] = (0.1, 0.9)
    """The part of the photos' arc that the flight swings along."""
    smoothing: float = math.radians(30)
    """The flight's height and distance are means over the photos within about this azimuth."""
    off_the_way: tuple[float, float] = (1.5, 0.08)
    """Photos that follow a way may have things beside it. The flight keeps within the first number of their steps of
    them, or within the second share of its distance from the subject."""
    steepest: float = math.radians(85)
    """The greatest elevation. Straight above the subject a camera has no upright."""
    distance_quantiles: tuple[float, float] = (0.1, 0.9)
    """The photos' distances are clamped to these."""
    dolly_quantiles: tuple[float, float] = (0.3, 0.7)
    """The flight moves in and out by the spread between these quantiles of the photos' log distances."""
    most_dolly: float = 0.07
    """The largest amplitude of that movement."""
    framed_share: float = 0.97
    """Of the sparse points, which the frame takes in."""
    margin: float = 1.3
    """Room in the frame around them, as a factor."""
    lens_quantiles: tuple[float, float] = (0.1, 0.95)
    """The field of view lies between these quantiles of the photos'."""
    upright_share: float = 2 / 3
    """Frames are upright if a larger share of the photos are."""
    off_path: float = 0.12
    """How far `off_path` goes beyond the photos, in distances from the subject."""
    ahead_one_in: int = 50
    """A camera's depth is that of the one sparse point in this many that lie nearest to its axis."""


SETTINGS = OrbitSettings()
_HALVINGS, _TRIED = 2, 49
"""The smoothing is halved at most so many times, and the flight is tried at so many places."""
_REWEIGHTINGS = 10
"""Rounds of iteratively reweighted least squares, which keeps stray photos from moving the subject."""


class Orbit:
    """A closed loop: a full circle if photos surround the landmark, else a swing along the arc with most of them.

    Photos that were taken along a way, and not around one subject, get a flight along that way.
    """

    def __init__(self, scene: Scene) -> None:
        self.points = scene.points[scene.points.norm(dim=-1) < SETTINGS.subject_radius]
        cameras = scene.cameras[: len(scene.train_names)]
        self.target = _subject(self.points, cameras.camera_to_worlds)
        aim = _aim(cameras.camera_to_worlds, self.target)
        limit = min(SETTINGS.aim_gain * _off_centre(cameras, self.target), SETTINGS.off_centre)
        if _off_centre(cameras, aim) < limit:
            self.target = aim  # An object in a room, whose points are mostly the room's.
        self._upright = bool((cameras.height > cameras.width).float().mean() > SETTINGS.upright_share)
        self._side = int(torch.maximum(cameras.width, cameras.height).median())
        self._positions = cameras.camera_to_worlds[:, :, 3]
        offsets = self._positions - self.target
        facing = F.cosine_similarity(offsets, cameras.camera_to_worlds[:, :, 2]) > SETTINGS.facing
        offsets = offsets[facing] if facing.any() else offsets
        self.photo_slopes = (torch.minimum(cameras.width / cameras.fx, cameras.height / cameras.fy) / 2).flatten()

        azimuths = torch.atan2(offsets[:, 1], offsets[:, 0])
        self.arc = _covered_arc(azimuths)
        narrow = self.arc is not None and self.arc[1] - self.arc[0] < SETTINGS.narrowest_arc
        self._walk, poses = None, cameras.camera_to_worlds
        no_subject = narrow or _off_centre(cameras, self.target) > SETTINGS.off_centre
        if len(self.points) and no_subject and is_walk(poses):
            self._walk = Walkthrough(poses, float(torch.tensor([self._depth(pose) for pose in poses]).median()))
        self.azimuths = azimuths
        elevations = torch.atan2(offsets[:, 2], offsets[:, :2].norm(dim=-1))
        self.elevations = elevations.clamp(-SETTINGS.steepest, SETTINGS.steepest)
        distances = offsets.norm(dim=-1).clamp(min=1e-3).log()
        low, high = distances.quantile(torch.tensor(SETTINGS.distance_quantiles)).tolist()
        near, far = distances.quantile(torch.tensor(SETTINGS.dolly_quantiles)).tolist()
        self.distances = distances.clamp(low, high)
        self.dolly = min((far - near) / 2, SETTINGS.most_dolly)
        """Only inward: few photos have seen the ground before the furthest cameras."""
        self.smoothing = SETTINGS.smoothing
        if self._walk is None and is_walk(poses):
            self._keep_to_the_way(distances)

    def _keep_to_the_way(self, distances: Float[Tensor, " photo"]) -> None:
        """By smoothing less, and then by swinging only along the longest stretch that does."""
        steps, share = SETTINGS.off_the_way
        step = torch.cdist(self._positions, self._positions).kthvalue(2).values.median()

        def strays() -> Tensor:
            flight = self._poses(self._one_way(_TRIED))[:, :, 3]
            reach = (share * (flight - self.target).norm(dim=-1)).maximum(steps * step)
            return torch.cdist(flight, self._positions).amin(1) > reach

        for _ in range(_HALVINGS):
            if strays().any():
                self.smoothing, self.dolly, self.distances = self.smoothing / 2, 0.0, distances
        astray = F.max_pool1d(strays()[None].float(), 7, 1, 3)[0] > 0  # The way into a gap is within reach too.
        if self.arc is not None and 0 < astray.sum() < _TRIED - 1:
            stretches = astray.cumsum(0)[~astray]
            azimuths = torch.linspace(*self.arc, _TRIED)[~astray][stretches == stretches.mode().values]
            self.arc = (float(azimuths[0]), float(azimuths[-1]))

    def _one_way(self, count: int) -> Float[Tensor, " frame"]:
        """The times of evenly spaced places."""
        places = torch.linspace(-1, 1, count)
        return places / 2 if self.swing() is None else places.asin() / (2 * math.pi)

    def cameras(self, count: int, width: int, height: int) -> Cameras:
        """The first is the home view: the middle of the covered arc."""
        poses = self._poses(torch.arange(count) / count)
        focal = self._focal(width, height)
        return Cameras(poses, focal, focal, width / 2, height / 2, width, height)

    def one_way(self, count: int, width: int, height: int) -> Cameras:
        """From one end of the flight to the other, or once round. The middle one is the home view."""
        poses, focal = self._poses(self._one_way(count)), self._focal(width, height)
        return Cameras(poses, focal, focal, width / 2, height / 2, width, height)

    def off_path(self, width: int, height: int) -> Cameras:
        """The home view's subject from a place that is further out than nearly all photos: above them and aside."""
        home = self.cameras(1, width, height)
        pose, pivot = home.camera_to_worlds[0], self.pivot(home)
        offset = pose[:, 3] - pivot
        above = ((self._positions - pose[:, 3]) @ pose[:, 1]).quantile(0.95) if self._walk is None else 0
        step = SETTINGS.off_path * offset.norm()
        position = pose[:, 3] + step * pose[:, 0] + (above + step) * pose[:, 1]
        back = F.normalize(position - pivot, dim=0)
        right = F.normalize(torch.linalg.cross(pose[:, 1], back), dim=0)
        home.camera_to_worlds[0] = torch.stack([right, torch.linalg.cross(back, right), back, position], -1)
        return home

    def frame_size(self, side: int | None = None) -> tuple[int, int]:
        """An even width and height that lie as most photos do. The longer `side` is by default the median photo's."""
        quarter = max(1, (side or self._side) // 8) * 2
        return (3 * quarter, 4 * quarter) if self._upright else (4 * quarter, 3 * quarter)

    def pivot(self, camera: Cameras) -> Float[Tensor, " 3"]:
        """The point straight ahead of a camera about which it should turn."""
        pose = camera.camera_to_worlds[0]
        distance = (pose[:, 3] - self.target).norm() if self._walk is None else self._depth(pose)
        return pose[:, 3] - pose[:, 2] * max(float(distance), 0.01)

    def swing(self) -> float | None:
        """The angle to each side of the home view from which photos see its pivot. None if they surround it."""
        return 0.0 if self._walk is not None else None if self.arc is None else (self.arc[1] - self.arc[0]) / 2

    def _depth(self, pose: Float[Tensor, "3 4"]) -> float:
        """Of the sparse points that lie most nearly ahead."""
        offsets = self.points - pose[:, 3]
        ahead = F.cosine_similarity(offsets, -pose[:, 2]).topk(1 + len(offsets) // SETTINGS.ahead_one_in).indices
        return float(offsets[ahead].norm(dim=-1).median())

    def _poses(self, times: Float[Tensor, " frame"]) -> Float[Tensor, "frame 3 4"]:
        if self._walk is not None:
            return self._walk.at(times)
        phase = 2 * math.pi * times
        if self.arc is None:
            azimuth = torch.atan2(self.azimuths.sin().sum(), self.azimuths.cos().sum()) + phase
        else:
            start, end = self.arc
            azimuth = (start + end) / 2 + (end - start) / 2 * phase.sin()
        weights = ((azimuth[:, None] - self.azimuths).cos() / self.smoothing**2).softmax(-1)
        elevation = weights @ self.elevations
        distance = (weights @ self.distances - self.dolly * (1 + phase.cos())).exp()
        back = torch.stack([azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()], -1)
        right = torch.stack([-azimuth.sin(), azimuth.cos(), torch.zeros_like(azimuth)], -1)
        return torch.stack([right, torch.linalg.cross(back, right), back, self.target + distance[:, None] * back], -1)

    def _focal(self, width: int, height: int) -> float:
        """Frames the sparse points, but no wider than the wide-angle photos: the model knows nothing further out."""
        half = min(width, height) / 2
        if not len(self.points) or self._walk is not None:
            return half / float(self.photo_slopes.median())
        poses = self._poses(torch.arange(8) / 8)
        local = (self.points - poses[:, None, :, 3]) @ poses[:, :, :3]
        slopes = local[..., :2].abs() / (-local[..., 2:]).clamp(min=1e-3)
        reach = (slopes / torch.tensor([width / 2, height / 2])).amax(-1).quantile(SETTINGS.framed_share, dim=-1).amax()
        narrowest, widest = self.photo_slopes.quantile(torch.tensor(SETTINGS.lens_quantiles)).tolist()
        return half / min(max(SETTINGS.margin * float(reach) * half, narrowest), widest)


def _subject(points: Float[Tensor, "point 3"], poses: Float[Tensor, "photo 3 4"]) -> Float[Tensor, " 3"]:
    """Half way up the sparse points, where the photos' axes meet. The points alone lean to the facade."""
    if not len(points):
        return torch.zeros(3)
    strays, inlier_distance, damping = 0.03, 0.1, 0.02
    low, high = points.quantile(torch.tensor([strays, 1 - strays]), dim=0)
    middle = (low + high) / 2
    across = poses[:, :2, 0]
    offsets = ((poses[:, :2, 3] - middle[:2]) * across).sum(-1)
    shift = torch.zeros(2)
    for _ in range(_REWEIGHTINGS):
        weights = 1 / (inlier_distance + (across @ shift - offsets).abs())
        weighted = across.T * weights / weights.sum()
        shift = torch.linalg.solve(weighted @ across + damping * torch.eye(2), weighted @ offsets)
    return (middle + F.pad(shift, (0, 1))).clamp(low, high)


def _aim(poses: Float[Tensor, "photo 3 4"], start: Float[Tensor, " 3"]) -> Float[Tensor, " 3"]:
    """Where most of the cameras' axes meet. Along a direction that they leave open, it stays at `start`."""
    across = torch.eye(3) - poses[:, :, 2:3] @ poses[:, :, 2:3].mT
    offsets, shift = across @ (poses[:, :, 3:] - start[:, None]), torch.zeros(3, 1)
    inlier_distance, damping = 0.02, 0.01
    for _ in range(_REWEIGHTINGS):
        weights = 1 / (inlier_distance + (across @ shift - offsets).norm(dim=1, keepdim=True))
        weights = weights / weights.sum()
        shift = torch.linalg.solve((weights * across).sum(0) + damping * torch.eye(3), (weights * offsets).sum(0))
    return start + shift[:, 0]


def _off_centre(cameras: Cameras, point: Float[Tensor, " 3"]) -> float:
    """How far from the middle of the median photo a point lies. At 1 it is on the edge."""
    local = ((point - cameras.camera_to_worlds[:, None, :, 3]) @ cameras.camera_to_worlds[:, :, :3])[:, 0]
    slopes = torch.cat([cameras.width / cameras.fx, cameras.height / cameras.fy], -1) / 2
    return float((local[:, :2].abs() / slopes / (-local[:, 2:]).clamp(min=1e-3)).amax(-1).median())


def _covered_arc(azimuths: Float[Tensor, " photo"]) -> tuple[float, float] | None:
    """The middle of the largest group of photos with no wide gap in it. None if there is no gap at all."""
    ordered = azimuths.sort().values
    twice = torch.cat([ordered, ordered + 2 * math.pi])
    gaps = (twice.diff()[: len(ordered)] > SETTINGS.widest_gap).nonzero().flatten().tolist()
    if not gaps:
        return None
    groups = [twice[a + 1 : b + 1] for a, b in zip(gaps, [*gaps[1:], gaps[0] + len(ordered)], strict=True)]
    start, end = max(groups, key=len).quantile(torch.tensor(SETTINGS.arc_quantiles)).tolist()
    return start, end
