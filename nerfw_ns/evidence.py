"""What the sparse points and the photos say about a place before any training. The model's priors act only on this."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.capture.records import Observations
from nerfw_ns.rays import RayCaster

CELLS = 32
"""Across each photo, in both directions."""
_STORED_FOOTPRINTS = 16384
_PROJECTED_POINTS = 4096


@dataclass(frozen=True)
class OutdoorRule:
    """When a photo counts as taken under the sky. Training needs that only for photos that are not recognised."""

    min_rise: float = 0.05
    """A cell can show sky if its direction's z is above this, and no sparse point is near it."""
    blue_margin: float = 0.08
    """It is blue if it has this much more blue than red..."""
    min_blue: float = 0.4
    """...and at least this much."""
    min_bright: float = 0.85
    """It is brighter than walls get if its green and its blue are both above this."""
    min_cells: float = 0.015
    """A photo shows sky if this share of its cells are blue or bright."""
    neighbours: int = 12
    """A photo at night shows no sky that could be told from a wall, and one lamp is no sky. So this many vote."""
    min_votes: float = 0.25
    """The share of them that must show sky."""


class Evidence(NamedTuple):
    distance_maps: Float[Tensor, "photo row column"]
    """How far off the place is, spread between the sparse points that a photo saw. 0 if it saw none."""
    support_maps: Float[Tensor, "photo row column"]
    """1 at the points that it saw, falling to 0 three cells away."""
    open_sky: Bool[Tensor, " photo"]
    """Whether the photo was taken under the sky, by the `OutdoorRule`."""
    footprints: Float[Tensor, "point 4"]
    """Points, spread as the photos' pixels are, each with the width that a pixel had there."""


def gather_evidence(
    cameras: Cameras, points: Float[Tensor, "point 3"], seen: Observations | None, pictures: list[np.ndarray]
) -> Evidence:
    """`pictures` are the photos at any small size."""
    count, sizes = len(cameras), torch.cat([cameras.width, cameras.height], -1)
    centres = (torch.cartesian_prod(torch.arange(CELLS), torch.arange(CELLS)).flip(-1) + 0.5) / CELLS
    photos = torch.arange(count).repeat_interleave(CELLS**2)
    pixels, cast = (centres * sizes[:, None]).flatten(0, 1), RayCaster(cameras)
    directions = torch.cat([cast(*some)[1] for some in zip(photos.split(1 << 18), pixels.split(1 << 18), strict=True)])
    distances = _nearest_in_each_cell(_with_projected(seen, cameras, points[:_PROJECTED_POINTS]), sizes)
    known = distances.isfinite()

    # The inverse of the depth along the camera's axis is linear over a plane, so that is what is spread.
    along_axis = -(directions * cameras.camera_to_worlds[photos, :, 2]).sum(-1).view_as(distances).clamp(max=-0.1)
    inverse = _spread(1 / (distances * along_axis).clamp(min=1e-6), known)
    support = torch.stack([F.max_pool2d(known.float(), 2 * reach + 1, 1, reach) for reach in range(3)]).mean(0)

    chosen = known.flatten().nonzero()[:, 0]
    chosen = chosen[torch.randperm(len(chosen), generator=torch.Generator().manual_seed(0))[:_STORED_FOOTPRINTS]]
    reach = distances.flatten()[chosen, None]
    origins = cameras.camera_to_worlds[photos[chosen], :, 3]
    footprints = torch.cat([origins + directions[chosen] * reach, reach / cameras.fx[photos[chosen]]], -1)

    colours = torch.stack(
        [F.adaptive_avg_pool2d(torch.from_numpy(one).permute(2, 0, 1) / 255, CELLS) for one in pictures]
    )
    open_sky = photos_outdoors(
        colours, directions[:, 2].view_as(distances), support > 0, cameras.camera_to_worlds[:, :, 3]
    )
    distance_maps = torch.where(inverse > 0, 1 / (inverse * along_axis), 0).clamp(max=1e4)
    return Evidence(distance_maps.half(), support.half(), open_sky, footprints)


def photos_outdoors(
    colours: Float[Tensor, "photo 3 row column"],
    rise: Float[Tensor, "photo row column"],
    near_points: Bool[Tensor, "photo row column"],
    places: Float[Tensor, "photo 3"],
) -> Bool[Tensor, " photo"]:
    """From each cell's mean colour, the z of its direction and whether a sparse point is near; and the cameras."""
    rule, (red, green, blue) = OutdoorRule(), colours.unbind(1)
    is_blue = (blue > red + rule.blue_margin) & (blue > rule.min_blue)
    like_sky = (is_blue | (torch.minimum(green, blue) > rule.min_bright)) & (rise > rule.min_rise) & ~near_points
    shows_sky = like_sky.float().mean((1, 2)) > rule.min_cells
    voters = min(rule.neighbours, len(places))
    nearest = torch.cat([torch.cdist(some, places).topk(voters, largest=False).indices for some in places.split(1024)])
    return shows_sky[nearest].float().mean(-1) >= rule.min_votes


def _with_projected(seen: Observations | None, cameras: Cameras, points: Float[Tensor, "point 3"]) -> Observations:
    """A photo that is not known to see any point gets all that lie before it. Hidden ones lose to nearer ones later."""
    parts = [] if seen is None else [(seen.photo, seen.pixel, seen.distance)]
    for photo in sorted(set(range(len(cameras))) - set([] if seen is None else seen.photo.unique().tolist())):
        pose = cameras.camera_to_worlds[photo]
        local = (points - pose[:, 3]) @ pose[:, :3]
        x = cameras.cx[photo] - cameras.fx[photo] * local[:, 0] / local[:, 2]
        y = cameras.cy[photo] + cameras.fy[photo] * local[:, 1] / local[:, 2]
        inside = (local[:, 2] < 0) & (x >= 0) & (x < cameras.width[photo]) & (y >= 0) & (y < cameras.height[photo])
        parts.append(
            (torch.full((int(inside.sum()),), photo), torch.stack([x, y], -1)[inside], local[inside].norm(dim=-1))
        )
    return Observations(*map(torch.cat, zip(*parts, strict=True)))


def _nearest_in_each_cell(seen: Observations, sizes: Tensor) -> Float[Tensor, "photo row column"]:
    column, row = (seen.pixel / sizes[seen.photo] * CELLS).long().clamp(0, CELLS - 1).unbind(-1)
    nearest = torch.full((len(sizes) * CELLS**2,), torch.inf)
    cells = (seen.photo * CELLS + row) * CELLS + column
    return nearest.scatter_reduce_(0, cells, seen.distance, "amin").view(-1, CELLS, CELLS)


def _spread(values: Float[Tensor, "photo row column"], known: Bool[Tensor, "photo row column"]) -> Tensor:
    """Fill the unknown cells smoothly, by relaxation from coarse to fine."""
    filled = values.new_zeros(len(values), 1, 1, 1)
    for side in 2 ** np.arange(CELLS.bit_length()):
        share, total = (F.adaptive_avg_pool2d(part[:, None], int(side)) for part in (known.float(), values * known))
        filled = F.interpolate(filled, (int(side),) * 2, mode="bilinear")
        for _ in range(6):
            smoothed = F.avg_pool2d(filled, 3, 1, 1, count_include_pad=False)
            filled = torch.where(share > 0, total / share.clamp(min=1e-9), smoothed)
    return filled[:, 0]
