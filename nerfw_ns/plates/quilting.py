"""Continuing a photo's own texture into what no photo saw, block by block from the rim inwards.

A block copies the part of the photo that best continues what is known around it (Efros and Freeman 2001). On the
ground the copy is slid along the plane, not across the picture, so that paving keeps its size and its lines their
vanishing point.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from nerfw_ns.plates.filters import Mask, Picture, distance_to, pixel_uv, size_of, weighted_blur
from nerfw_ns.plates.records import Line, Window

UPRIGHT = np.array([0.0, 0, 1])
"""The `Line` of a plane that faces the camera."""


@dataclass(frozen=True)
class QuiltSettings:
    """Lengths are in pixels, and colours run from 0 to 1."""

    block: int = 20
    overlap: int = 10
    """A block is compared with what is known this far around it."""
    samples: int = 120
    """Of those pixels and its own."""
    tries: int = 160
    finalists: int = 5
    """So many places near a block are tried, and half as many from the whole photo. The best few are then nudged."""
    spread: tuple[float, float] = (100, 40)
    """The standard deviations of the near ones, across and down."""
    stretch: float = 4
    """The cost of the squared logarithm of the factor by which a copy is resized."""
    colour: float = 0.06
    """A copy costs 1 if its colour is this far from what is known, or from the guide."""
    calm: float = 0.01
    """Texture that is weaker than this need not line up."""
    beside: float = 0.1
    """Off the ground, what lies beside a hole counts for this share of what lies above or below it."""
    missing: float = 6
    """The cost of a copy that reaches nothing but holes."""
    seam: float = 2
    """The step between a copy and its surroundings is spread over about this distance."""
    fade: float = 10
    """It fades within this distance, so that no cast of colour is handed from block to block."""
    feather: float = 6
    """It fades out over earlier copies within this distance."""
    rounds: int = 4
    """What a block's copy lacks is tried again so many times, and is then left to the guide."""


SETTINGS = QuiltSettings()


class _Block(NamedTuple):
    """Some pixels of a block and its surroundings."""

    centre: Float[np.ndarray, " 2"]
    places: Float[np.ndarray, "point 2"]
    rgb: Float[np.ndarray, "point 3"]
    say: Float[np.ndarray, " point"]
    """0 where the colour is only the guide's."""


def quilt(picture: Picture, holes: Mask, kind: Mask, donors: Mask, line: Line) -> tuple[Picture, Picture]:
    """The picture with `holes` copied from `donors`, and where each pixel came from, as `sample` takes it.

    Copies are matched to the pixels of the holes' `kind`. What the picture has in the holes guides their colours, and
    stays where no copy is found.
    """
    if not holes.any() or not donors.any():
        return picture, pixel_uv(size_of(picture))
    own, size = np.dstack([picture, donors]).astype(np.float32), np.array(size_of(picture), np.float32)
    places, random = np.rint(pixel_uv(size_of(picture)) * size - 0.5), np.random.default_rng(0)
    result, origins, pending, pool = picture.copy(), places.copy(), holes.copy(), places[donors[..., 0]]
    for square, _ in product(_squares(holes), range(SETTINGS.rounds)):
        if not pending[square].any():
            continue
        window = tuple(slice(max(0, side.start - SETTINGS.overlap), side.stop + SETTINGS.overlap) for side in square)
        here, rgb, hole, known = places[window], result[window], pending[window], kind[window] & ~pending[window]
        say = known * np.maximum(hole.any(0), np.float32(SETTINGS.beside if line is UPRIGHT else 1))
        some = tuple(random.choice(np.argwhere((known | hole)[..., 0]), SETTINGS.samples).T)
        block = _Block(places[square][pending[square][..., 0]].mean(0), here[some], rgb[some], say[..., 0][some])
        copied = (known & holes[window])[::4, ::4, 0]
        earlier = slid(block.centre[None], here[::4, ::4][copied], origins[window][::4, ::4][copied], line)[:, 0]
        nearby = block.centre + random.normal(0, SETTINGS.spread, (SETTINGS.tries, 2))
        tries = np.concatenate([earlier, nearby, random.choice(pool, SETTINGS.tries // 2)])
        for nudge in (4, 1.5, 0):
            tries = tries[np.argsort(_costs(own, block, tries, line))[: SETTINGS.finalists]]
            tries = np.concatenate([tries, *(tries + random.normal(0, nudge, (6, *tries.shape)))])
        found = slid(here.reshape(-1, 2), block.centre[None], tries[:1], line).reshape(here.shape)
        copy, usable = _read(own, found, cv2.INTER_LANCZOS4)
        step = weighted_blur(rgb - copy, say * usable + 1e-4, SETTINGS.seam)
        copy = copy + step * np.exp(-distance_to(known) / SETTINGS.fade)
        taken = hole & usable & ((here >= places[square][0, 0]) & (here <= places[square][-1, -1])).all(-1)[..., None]
        share = (1 - distance_to(taken) / SETTINGS.feather).clip(0) * usable * (taken | known & holes[window])
        rgb += share * (copy - rgb)
        np.copyto(origins[window], found, where=taken)
        hole &= ~taken
    return result, np.where(holes & ~pending, (origins + 0.5) / size, pixel_uv(size_of(picture)))


def _squares(holes: Mask) -> list[Window]:
    """From the rim inwards."""
    depth, corners = distance_to(~holes), product(*(range(0, side, SETTINGS.block) for side in holes.shape[:2]))
    squares = [np.s_[top : top + SETTINGS.block, left : left + SETTINGS.block] for top, left in corners]
    return sorted((square for square in squares if holes[square].any()), key=lambda square: depth[square].max())


def slid(
    points: Float[np.ndarray, "point 2"],
    starts: Float[np.ndarray, "#move 2"],
    ends: Float[np.ndarray, "move 2"],
    line: Line,
) -> Float[np.ndarray, "move point 2"]:
    """Where points of a plane appear after each move along it that takes one of `starts` to one of `ends`."""

    def lifted(places: Float[np.ndarray, "place 2"]) -> Float[np.ndarray, "3 place"]:
        """To the plane itself, up to a linear map. Beyond its horizon there is none of it, and they go far away."""
        places = np.vstack([places.T, np.ones(len(places))])
        return places / (line @ places).clip(1e-9)

    x, y, w = lifted(points).astype(np.float32)[:, None] + (lifted(ends) - lifted(starts)).astype(np.float32)[..., None]
    return np.stack([(part / w.clip(1e-9)).clip(-1e4, 1e4) for part in (x, y)], -1)


def _costs(own: Picture, block: _Block, tries: Float[np.ndarray, "try 2"], line: Line) -> Float[np.ndarray, " try"]:
    """Of copying each of `tries` to the block. Squared differences alone would prefer whatever is plainest."""
    copies, usable = _read(own, slid(block.places, block.centre[None], tries, line), cv2.INTER_LINEAR)
    known, guided = (usable[..., 0] * part + np.float32(1e-6) for part in (block.say, block.say == 0))
    known, guided = (part / part.sum(-1, keepdims=True) for part in (known, guided))
    theirs, ours = (rgb[..., 1] for rgb in (copies, block.rgb))
    theirs, ours = (part - (known * part).sum(-1, keepdims=True) for part in (theirs, ours))
    strengths = [(known * part**2).sum(-1) + SETTINGS.calm**2 for part in (theirs, ours)]
    texture = (known * (theirs - ours) ** 2).sum(-1) / sum(strengths) + abs(np.log(np.divide(*strengths))) / 2
    colour = np.linalg.norm(np.stack([known, guided], 1) @ (copies - block.rgb), axis=-1).mean(-1) / SETTINGS.colour
    near, own_near = ((part @ line[:2] + line[2]).clip(1e-9) for part in (tries, block.centre))
    stretch, missing = np.log(near / own_near) ** 2, 1 - usable.mean((1, 2))
    return texture + colour + SETTINGS.stretch * stretch + SETTINGS.missing * missing


def _read(own: Picture, places: Picture, method: int) -> tuple[Picture, Mask]:
    """The colours at these pixels, and whether they may be copied."""
    found = cv2.remap(own, places, None, method)  # type: ignore[call-overload]
    return found[..., :3], found[..., 3:] > 0.9
