"""Squares of neighbouring pixels that are read at the same distances, which is faster than ray by ray."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.spacing import Samples, Spacing, distances_at, grid_scale, place, to_grid

SIDE = 4
"""Of a beam, in pixels."""
CORNERS = [0, SIDE - 1, SIDE * (SIDE - 1), SIDE * SIDE - 1]
"""The members along which the proposal grid is read. The middle alone would miss what an outline hides from it."""
GROUND_THICKNESS = 1e9
"""A ray that comes down on the ground spends its last sample there, on an interval too long to pass."""


class Members(NamedTuple):
    """The rays of a picture's rows, in order."""

    origins: Float[Tensor, "ray 3"]
    directions: Float[Tensor, "ray 3"]
    near: Float[Tensor, " ray"]
    far: Float[Tensor, " ray"]
    grounded: Bool[Tensor, " ray"]
    """Such a ray leaves out its beam's last interval, and ends at its landing."""
    landings: Float[Tensor, "ray 3"]


class Beams(NamedTuple):
    rays: Members
    width: int
    """Of the picture."""
    middles: Spacing
    """One ray for each beam, as long as all its members together."""
    edges: Float[Tensor, "beam sample+1"]
    factors: Float[Tensor, " beam"]
    most: int
    """Each interval is read at `factors` points, and none at more than this."""
    extent: float


class Swept(NamedTuple):
    features: Float[Tensor, "ray feature"]
    opacity: Float[Tensor, "ray 1"]
    depth: Float[Tensor, "ray 1"]
    """Where half of the light is gone. It means nothing if the opacity is under a half."""


@lru_cache(8)
def members_of(rays: int, width: int, device: torch.device) -> Int64[Tensor, "beam member"]:
    """A beam that juts out of the picture has some rays twice."""
    rows, columns = (
        torch.arange(-(-count // SIDE) * SIDE, device=device).clamp(max=count - 1).view(-1, SIDE)
        for count in (rays // width, width)
    )
    return (rows[:, None, :, None] * width + columns[:, None]).view(-1, SIDE * SIDE)


def middles_of(rays: Members, spreads: Float[Tensor, " ray"], width: int) -> Spacing:
    members = members_of(len(spreads), width, spreads.device)
    first, last = members[:, 0], members[:, -1]
    origins, directions = (part.index_select(0, first) + part.index_select(0, last) for part in rays[:2])
    near, far = (part.take(members) for part in _unless_empty(rays.near, rays.far))
    far = far.amax(-1)
    return Spacing.plan(origins / 2, F.normalize(directions), near.amin(-1).minimum(far), far, spreads[first])


def corners_of(rays: Members, middles: Spacing, width: int) -> Spacing:
    """The `CORNERS` of each beam in turn, measured out as its middle is."""
    chosen = members_of(len(rays.near), width, rays.near.device)[:, CORNERS].flatten()
    shared = (part.repeat_interleave(len(CORNERS)) for part in middles[2:])
    return Spacing(rays.origins.index_select(0, chosen), rays.directions.index_select(0, chosen), *shared)


@fused
def _unless_empty(near: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(near < far, near, 1e9), torch.where(near < far, far, 0)


def spell_out(beams: Beams) -> tuple[Samples, Float[Tensor, "ray point"], Float[Tensor, "ray point"]]:
    """Every ray's points, of which the last is on the ground; and the distances at which each starts and ends."""
    rays, count, device = beams.rays, beams.edges.shape[1] - 1, beams.edges.device
    along = (torch.arange(count * beams.most + 1, device=device) / beams.factors[:, None]).clamp(max=count)
    holders = along.long().clamp(max=count - 1)
    edges = torch.lerp(beams.edges.gather(1, holders), beams.edges.gather(1, holders + 1), along - holders)
    middle = place(beams.middles, edges, 0.5, beams.extent)
    assert middle.widths is not None

    number = torch.arange(len(rays.near), device=device)
    beam = number // (beams.width * SIDE) * -(-beams.width // SIDE) + number % beams.width // SIDE
    distances, ends, far = middle.distances[beam], distances_at(beams.middles, edges)[beam], rays.far[:, None]
    left_out = rays.grounded[:, None] & (holders[:, :-1] == count - 1)[beam]
    lengths = middle.lengths[beam] * ((rays.near[:, None] < distances) & (distances < far) & ~left_out)
    lengths = torch.cat([lengths, GROUND_THICKNESS * rays.grounded[:, None]], 1)
    points = rays.origins[:, None] + rays.directions[:, None] * distances[..., None]
    positions = to_grid(torch.cat([points, rays.landings[:, None]], 1), beams.extent)
    on_ground = beams.middles.spread[beam] * rays.far * grid_scale(rays.landings, beams.extent)
    widths = torch.cat([middle.widths[beam], on_ground[:, None]], 1)
    distances, starts, ends = (torch.cat([part, far], 1) for part in (distances, ends[:, :-1], ends[:, 1:]))
    return Samples(edges, distances, lengths, positions, widths), starts, ends


def halfway(weights: Tensor, starts: Tensor, ends: Tensor) -> Float[Tensor, "ray 1"]:
    """`Swept.depth`, from what `spell_out` gives."""
    gone = weights.cumsum(-1)
    at = (gone < 0.5).sum(-1, keepdim=True).clamp(max=weights.shape[1] - 1)
    beyond = (gone.gather(1, at) - 0.5) / weights.gather(1, at).clamp(min=1e-9)
    return torch.lerp(ends.gather(1, at), starts.gather(1, at), beyond.clamp(0, 1))
