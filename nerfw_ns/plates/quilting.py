"""Continuing a photo's own texture into what no photo saw, block by block from the rim inwards.

A block copies the part of the photo that best continues what is known around it (Efros and Freeman 2001). On the ground
the copy is slid along the plane, not across the picture, so that paving keeps its size and its lines their vanishing point.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from jaxtyping import Float

from nerfw_ns.plates.filters import Mask, Picture, grey, pixel_uv, size_of, weighted_blur
from nerfw_ns.plates.records import Line

UPRIGHT = np.float32([0, 0, 1])
"""The `Line` of a plane that faces the camera."""


@dataclass(frozen=True)
class QuiltSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    block: int = 20
    overlap: int = 10
    """A block is compared with what is known this far around it."""
    tries: int = 300
    finalists: int = 6
    """So many places near a block are tried, and half as many from the whole photo. The best few are then nudged."""
    spread: tuple[float, float] = (160, 30)
    """The standard deviations of the near ones, across and down."""
    stretch: float = 4
    """The cost of the squared logarithm of the factor by which a copy is resized."""
    colour: float = 0.06
    """A copy costs 1 if its colour is this far from what is known, or from the guide."""
    calm: float = 0.01
    """Texture that is weaker than this need not line up."""
    missing: float = 6
    """The cost of a copy that reaches nothing but holes."""
    seam: float = 2
    """The step between a copy and its surroundings is spread over about this distance."""
    feather: float = 6
    """It fades out over earlier copies within this distance."""
    rounds: int = 4
    """What a block's copy lacks is tried again so many times, and is then left to the guide."""


SETTINGS = QuiltSettings()


def quilt(picture: Picture, holes: Mask, donors: Mask, line: Line) -> tuple[Picture, Picture]:
    """The picture with `holes` copied from `donors`, and where each pixel came from, as `sample` takes it.

    What the picture has in the holes guides the copies' colours. It stays where no copy is found.
    """
    own, size = np.dstack([picture, donors]).astype(np.float32), np.float32(size_of(picture))
    places = np.rint(pixel_uv(size_of(picture)) * size - 0.5)
    result, origins, pending = picture.copy(), places.copy(), holes.copy()
    pool, random = np.argwhere(donors[..., 0])[:, ::-1].astype(np.float32), np.random.default_rng(0)
    depth = cv2.distanceTransform(holes.view(np.uint8), cv2.DIST_L2, 3)
    corners = product(*(range(0, side, SETTINGS.block) for side in holes.shape[:2]))
    blocks = [np.s_[top : top + SETTINGS.block, left : left + SETTINGS.block] for top, left in corners]
    blocks = sorted((block for block in blocks if holes[block].any()), key=lambda block: depth[block].max())
    for block, _ in product(blocks, range(SETTINGS.rounds if len(pool) else 0)):
        if not pending[block].any():
            continue
        window = tuple(slice(max(0, side.start - SETTINGS.overlap), side.stop + SETTINGS.overlap) for side in block)
        here, known = places[window], ~pending[window]
        centre = places[block][pending[block][..., 0]].mean(0)
        copied = (known & holes[window])[::4, ::4, 0]
        earlier = slid(centre[None], here[::4, ::4][copied], origins[window][::4, ::4][copied], line)[:, 0]
        nearby = centre + random.normal(0, SETTINGS.spread, (SETTINGS.tries, 2))
        tries = np.concatenate([earlier, nearby, random.choice(pool, SETTINGS.tries // 2)])
        for nudge in (4, 1.5, 0):
            costs = _costs(own, here, result[window], known, centre, tries, line)
            tries = tries[np.argsort(costs)[: SETTINGS.finalists]]
            tries = np.concatenate([tries, *(tries + random.normal(0, nudge, (8, *tries.shape)))])
        found = slid(here.reshape(-1, 2), centre[None], tries[:1], line).reshape(here.shape)
        copy, usable = _read(own, found, cv2.INTER_LANCZOS4)
        copy = copy + weighted_blur(result[window] - copy, (known & usable) + 1e-4, SETTINGS.seam)
        inside = ((here >= places[block][0, 0]) & (here <= places[block][-1, -1])).all(-1)
        taken = (~known & usable)[..., 0] & inside
        apart = cv2.distanceTransform((~taken).view(np.uint8), cv2.DIST_L2, 3)[..., None]
        share = (1 - apart / SETTINGS.feather).clip(0) * usable * (taken[..., None] | known & holes[window])
        result[window] += share * (copy - result[window])
        origins[window][taken] = found[taken]
        pending[window][taken] = False
    return result, np.where(holes & ~pending, (origins + 0.5) / size, pixel_uv(size_of(picture)))


def slid(
    points: Float[np.ndarray, "point 2"], starts: Float[np.ndarray, "#move 2"], ends: Float[np.ndarray, "move 2"], line: Line
) -> Float[np.ndarray, "move point 2"]:
    """Where points of a plane appear after each move along it that takes one of `starts` to one of `ends`."""

    def lifted(places: Float[np.ndarray, "place 2"]) -> Float[np.ndarray, "place 3"]:
        """To the plane itself, up to a linear map. Beyond its horizon there is none of it, and they go far away."""
        places = np.column_stack([places, np.ones(len(places))])
        return places / (places @ line).clip(1e-9)[:, None]

    moved = lifted(points) + (lifted(ends) - lifted(starts))[:, None]
    return (moved[..., :2] / moved[..., 2:].clip(1e-9)).clip(-1e4, 1e4).astype(np.float32)


def _costs(
    own: Picture,
    places: Picture,
    wanted: Picture,
    known: Mask,
    centre: Float[np.ndarray, " 2"],
    tries: Float[np.ndarray, "try 2"],
    line: Line,
) -> Float[np.ndarray, " try"]:
    """Of copying each of `tries` to `centre`. Squared differences alone would prefer whatever is plainest."""
    places, wanted, known = (part[::3, ::3].reshape(-1, part.shape[-1]) for part in (places, wanted, known))
    copies, usable = _read(own, slid(places, centre[None], tries, line), cv2.INTER_LINEAR)
    shared = (usable & known)[..., 0] + np.float32(1e-6)
    shared /= shared.sum(-1, keepdims=True)
    theirs, ours = (part[..., 0] - (shared * part[..., 0]).sum(-1, keepdims=True) for part in map(grey, (copies, wanted)))
    strengths = [(shared * part**2).sum(-1) + SETTINGS.calm**2 for part in (theirs, ours)]
    texture = (shared * (theirs - ours) ** 2).sum(-1) / sum(strengths) + abs(np.log(np.divide(*strengths))) / 2
    offsets = copies - wanted
    colour = sum(
        np.linalg.norm(np.einsum("tp,tpc->tc", part, offsets), axis=-1) / (part.sum(-1) + 1e-3)
        for part in (shared, (usable & ~known)[..., 0].astype(np.float32))
    )
    near, own_near = ((part @ line[:2] + line[2]).clip(1e-9) for part in (tries, centre))
    stretch, missing = np.log(near / own_near) ** 2, 1 - usable.mean((1, 2))
    return texture + colour / SETTINGS.colour / 2 + SETTINGS.stretch * stretch + SETTINGS.missing * missing


def _read(own: Picture, places: Picture, method: int) -> tuple[Picture, Mask]:
    """The colours at these pixels, and whether they may be copied."""
    found = cv2.remap(own, places, None, method)  # type: ignore[call-overload]
    return found[..., :3], found[..., 3:] > 0.9
