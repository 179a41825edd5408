"""Where a page's camera may go. Every view that it can reach is a part of a frame that was tried here.

The camera moves along the default flight, and a little above and below it. It zooms and slides within its frame, as
one does in a photo.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from nerfw_ns.export.references import Reference, Source
from nerfw_ns.rendering.depth_views import DepthView, Pinhole, times_seen
from nerfw_ns.rendering.look_groups import is_outdoors
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.progress import with_progress


@dataclass(frozen=True)
class ViewpointSettings:
    stops: int = 12
    """The flight is tried at so many places to each side of the home view."""
    rise: float = math.radians(5)
    """And at two such steps above and below each."""
    heights: tuple[float, float] = (0.1, 1.0)
    """The camera sinks no lower than the first of these quantiles of the photos' heights, and rises one step above the
    second."""
    widest: float = 1.8
    """A tall or a wide screen may show so many times the home frame's longer side."""
    narrowest: float = 0.6
    """This share of the home frame is shown whatever it holds."""
    side: int = 48
    """Pixels along a frame that is tried."""
    fewest_photos: int = 3
    """A surface that fewer photos show is unsupported."""
    hole: float = 4
    """A pixel with neither a surface nor sky counts as so many of those."""
    coarsest: float = 2.0
    """A photo does not count where its pixels are so many times as large as those of the median photo would be."""
    worse: float = 0.08
    """A place is left out if the unsupported share of its frame is larger than the home view's by this."""
    edge: float = 0.35
    """A frame ends where this share of a row or a column is unsupported from any place."""
    closest_photos: float = 0.8
    """The detail is that of this quantile of the photos, by how large they show the subject."""


SETTINGS = ViewpointSettings()
_STEPS = (-2, -1, 0, 1, 2)


class Viewpoints(NamedTuple):
    """Slopes are of rays against the camera's axis, to the right and upward."""

    poses: Float[Tensor, "stop 3 3 4"]
    """For each stop of the flight: the lowest, the flight's own and the highest."""
    home: int
    closed: bool
    """Whether the last stop is the first again."""
    frame: Float[Tensor, " 2"]
    """The slopes of the home frame's upper right corner."""
    limits: Float[Tensor, "2 2"]
    """The least and the greatest slopes that may be shown."""
    distance: float
    """From the home view to what it faces."""
    detail: float
    """The focal length at which a pixel is as large as one of the photos'."""

    def pinholes(self, count: int, side: int, margin: float) -> list[Pinhole]:
        """That take in all that may be shown and a `margin`, as a factor, with at most `side` pixels a side."""
        slopes = margin * self.limits.abs().amax(0)
        focal = side / 2 / float(slopes.max())
        width, height = (2 * focal * slopes).ceil().long().tolist()
        stops = torch.linspace(0, len(self.poses) - 1, count).round().long().tolist()
        return [Pinhole(self.poses[stop, 2 * (at % 2)], focal, width, height) for at, stop in enumerate(stops)]


def find_viewpoints(source: Source, photos: Sequence[Reference]) -> Viewpoints:
    orbit, views = Orbit(source.model.scene), [photo.coarse for photo in photos]
    poses, pivot, frame = _flight(source, orbit)
    focal = SETTINGS.side / 2 / (SETTINGS.widest * float(frame.max()))
    frames = [Pinhole(pose, focal, SETTINGS.side, SETTINGS.side) for pose in poses.flatten(0, 1)]
    tried = [source.render(pinhole, looks=1) for pinhole in with_progress(frames, "Trying viewpoints")]
    bad = _unsupported(source, tried, views).unflatten(0, poses.shape[:2]).flip(2)

    half = (frame * focal).round().long().clamp(min=1).tolist()
    (left, right), (bottom, top) = ((SETTINGS.side // 2 - reach, SETTINGS.side // 2 + reach) for reach in half)
    shares, home, level = bad[..., bottom:top, left:right].mean((2, 3)), SETTINGS.stops, _STEPS.index(0)
    good = (shares <= shares[home, level] + SETTINGS.worse) & _at_photos_heights(source, poses)
    first, last = _run_around(good[:, level], home)
    rows = [_run_around(good[stop], level) for stop in range(first, last + 1)]
    kept = torch.cat([bad[stop, low : high + 1] for stop, (low, high) in enumerate(rows, first)])
    chosen = torch.stack([poses[stop, [low, level, high]] for stop, (low, high) in enumerate(rows, first)])
    closed = orbit.swing() is None and len(chosen) == len(poses)
    limits = (_grown(kept, [math.ceil(SETTINGS.narrowest * reach) for reach in half]) - SETTINGS.side / 2) / focal
    distance = float((poses[home, level, :, 3] - pivot).norm())
    ahead = _distance(tried[home * len(_STEPS) + level].distance[bottom:top, left:right]).nan_to_num(distance)
    sizes = torch.stack([_distance(photo.coarse.distance) / photo.pinhole.focal for photo in photos])
    detail = float(ahead / sizes.nanquantile(1 - SETTINGS.closest_photos))
    return Viewpoints(chosen, home - first, closed, frame, limits, distance, detail)


def _flight(source: Source, orbit: Orbit) -> tuple[Float[Tensor, "stop step 3 4"], Tensor, Float[Tensor, " 2"]]:
    """The poses to try, the point that the home view faces, and its frame. With a crop they face and frame that."""
    width, height = orbit.frame_size()
    cameras = orbit.one_way(2 * SETTINGS.stops + 1, width, height)
    poses, frame = cameras.camera_to_worlds, torch.tensor([width, height]) / 2 / cameras.fx[0]
    pivots = torch.stack([orbit.pivot(cameras[stop : stop + 1]) for stop in range(len(cameras))])
    if (crop := source.crop) is not None:
        pivots = crop.T.float().expand_as(pivots)
        offsets = poses[:, :, 3] - pivots
        back = F.normalize(offsets + 1e-6 * poses[:, :, 2], dim=-1)
        up = F.normalize(torch.linalg.cross(back, poses[:, :, 0]), dim=-1)
        poses = torch.stack([torch.linalg.cross(up, back), up, back, poses[:, :, 3]], -1)
        frame = frame * (crop.S.float().norm() / 2 / offsets[SETTINGS.stops].norm() / frame.min()).clamp(max=1)
    rise = SETTINGS.rise * (orbit.swing() != 0)  # A flight along a way may have walls beside it.
    turns = [Rotation.from_rotvec(-step * rise * poses[:, :, 0].numpy()).as_matrix() for step in _STEPS]
    about = F.pad(pivots[:, None, :, None], (3, 0))
    raised = torch.stack([torch.from_numpy(turn).float() for turn in turns], 1) @ (poses[:, None] - about) + about
    return raised, pivots[SETTINGS.stops], frame


def _unsupported(source: Source, tried: Sequence[DepthView], photos: Sequence[DepthView]) -> Float[Tensor, "view y x"]:
    solid = torch.stack([view.distance.isfinite() for view in tried])
    rising = torch.stack([view.pinhole.directions()[..., 2] > 0 for view in tried])
    bad = SETTINGS.hole * (~solid & ~(rising & is_outdoors(source.model.scene)) & (not source.bare)).float()
    depths = torch.stack([view.distance * -(view.pinhole.directions() @ view.pinhole.pose[:, 2]) for view in tried])
    coarsest = SETTINGS.coarsest * depths[solid] / median(photo.pinhole.focal for photo in photos)
    seen = times_seen(torch.cat([view.points() for view in tried]), photos, coarsest)
    bad[solid] = (seen < SETTINGS.fewest_photos).float()
    return bad


def _at_photos_heights(source: Source, poses: Float[Tensor, "stop step 3 4"]) -> Bool[Tensor, "stop step"]:
    scene, heights = source.model.scene, poses[..., 2, 3]
    low, high = scene.cameras.camera_to_worlds[: len(scene.train_names), 2, 3].quantile(torch.tensor(SETTINGS.heights))
    return (torch.tensor(_STEPS) == 0) | (heights >= low) & (F.pad(heights[:, :-1], (1, 0), value=-torch.inf) <= high)


def _run_around(good: Bool[Tensor, " place"], middle: int) -> tuple[int, int]:
    """The first and the last of the good places that adjoin the middle."""
    before, after = (int(side.cumprod(0).sum()) for side in (good[:middle].flip(0), good[middle + 1 :]))
    return middle - before, middle + after


def _grown(bad: Float[Tensor, "view y x"], half: list[int]) -> Float[Tensor, "2 2"]:
    """The lower left and upper right corners of a box about the middle, whose sides move out as far as they can."""
    box = [[SETTINGS.side // 2 + sign * reach for reach in half] for sign in (-1, 1)]
    for _ in range(SETTINGS.side):
        for end, axis in ((0, 0), (1, 0), (0, 1), (1, 1)):
            line, other = box[end][axis] + end - 1, slice(box[0][1 - axis], box[1][1 - axis])
            if 0 <= line < SETTINGS.side and bad.select(2 - axis, line)[:, other].mean(1).max() < SETTINGS.edge:
                box[end][axis] += 2 * end - 1
    return torch.tensor(box)


def _distance(distances: Float[Tensor, "y x"]) -> Float[Tensor, ""]:
    """Of a view's usual surface, or NaN."""
    return distances.masked_fill(distances.isinf(), torch.nan).nanmedian()
