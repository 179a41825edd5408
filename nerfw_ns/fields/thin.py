"""Finding thin things that the field has missed, such as lamp posts, by triangulating the render's misses.

Descent alone seldom finds them. In open space a ray's points lie far apart, so they step over a post, and each photo's
transient layer then takes it for an occluder. But the post is missed in every photo that sees it, and in one colour.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from nerfstudio.cameras.cameras import CameraType
from scipy.spatial import cKDTree
from torch import Tensor

from nerfw_ns.capture.reconstruction import View
from nerfw_ns.fields.parts import Training
from nerfw_ns.scene import Scene, view_of


@dataclass(frozen=True)
class ThinRule:
    fewest_photos: int = 6
    photos: tuple[int, int] = (24, 48)
    """The least and the most that are compared, of a run that has so many."""
    sides: tuple[int, int] = (320, 512)
    """The least and the most of their longer side, if they are so large."""
    most_movable: float = -1.0
    """A pixel with higher recognised log odds may show a passer-by, and is left out."""
    candidates: float = 0.008
    """The share of each photo's pixels, those that are missed most, whose rays are searched."""
    depths: int = 256
    reach: tuple[float, float] = (0.15, 0.93)
    """They are searched between these shares of the way to the rendered surface."""
    neighbours: int = 10
    """The nearest photos, in which a point is looked for."""
    noise_window: int = 31
    least_noise: float = 0.02
    """A miss is measured against the mean miss over so many pixels around it, plus this."""
    colour_noise: float = 0.06
    """By how much one thing's colour differs between photos."""
    most_odds: float = 3.0
    """What one photo can say for or against a point, as log odds."""
    least_odds: float = 4.5
    """What they must say for it together."""
    least_witnesses: int = 2
    """So many of them must give it log odds above 1."""
    gathering: float = 3.0
    least_finders: int = 2
    """Within so many pixels' width of it, so many photos must each have found a point."""


RULE = ThinRule()


class Comparison(NamedTuple):
    """A photo and its render."""

    view: View
    directions: Float[Tensor, "height width 3"]
    photo: Float[Tensor, "height width 3"]
    render: Float[Tensor, "height width 3"]
    depth: Float[Tensor, "height width 1"]
    usable: Bool[Tensor, "height width 1"]
    """False on masked pixels, and on those that may show a passer-by."""


class Seeds(NamedTuple):
    points: Float[Tensor, "point 3"]
    directions: Float[Tensor, "point 3"]
    colours: Float[Tensor, "point 3"]
    widths: Float[Tensor, " point"]
    """Of the pixel that each was found in, at its distance."""


def compare_photos(run: Training, scene: Scene, pixels: int) -> list[Comparison]:
    """Of recognised photos, within so many pixels in all. In others a crowd would agree with itself by chance."""
    projectable = scene.cameras.camera_type[:, 0] <= CameraType.FISHEYE.value
    photos = [
        photo for photo in run.photos if projectable[photo] and (prior := run.prior(photo, 1, 1)) and prior.known.all()
    ]
    own = int(torch.maximum(scene.cameras.width, scene.cameras.height).median())
    count = min(len(photos), RULE.photos[1], pixels // min(own, RULE.sides[0]) ** 2)
    if count < max(RULE.fewest_photos, min(len(photos), RULE.photos[0])):
        return []
    side, found = min(own, RULE.sides[1], int((pixels / count) ** 0.5)), []
    for photo in run.track([photos[at * len(photos) // count] for at in range(count)], "Looking for thin things"):
        if run.stopping:
            return []
        layers, picture = run.render(photo, side), run.pixels(photo, side)
        height, width, _ = picture.shape
        prior = run.prior(photo, width, height)
        assert prior is not None
        usable = (picture[..., 3:] > 0) & (prior.movable.view(height, width, 1).cpu() < RULE.most_movable)
        rgb, depth = (layers[name].float().cpu() for name in ("rgb", "depth"))
        directions = run.rays(photo, width, height).directions.cpu()
        found.append(
            Comparison(
                view_of(scene.camera(photo), width, height), directions, picture[..., :3] / 255, rgb, depth, usable
            )
        )
    return found


def find_thin_things(comparisons: list[Comparison]) -> Seeds:
    """Points in open space that explain the misses of several photos better than the render does."""
    tables, places = [_table(one) for one in comparisons], np.stack([one.view.pose[:, 3] for one in comparisons])
    shares = torch.from_numpy(np.geomspace(*RULE.reach, RULE.depths)).float()
    rows = []
    for own, (one, (table, surprise)) in enumerate(zip(comparisons, tables, strict=True)):
        chosen = surprise.topk(round(RULE.candidates * len(surprise))).indices
        directions, (colours, _, depth) = one.directions.reshape(-1, 3)[chosen], table[chosen].split([3, 1, 1], -1)
        distances = depth.clamp(max=2 * one.depth.median()) * shares
        points = torch.from_numpy(places[own]).float() + directions[:, None] * distances[..., None]
        nearest = np.linalg.norm(places - places[own], axis=-1).argsort()
        others = [at for at in nearest if at != own][: RULE.neighbours]
        odds = torch.stack([_odds(comparisons[at].view, tables[at][0], points, colours) for at in others])
        total, best = odds.sum(0).max(-1)
        at = torch.arange(len(best)), best
        kept = (total > RULE.least_odds) & ((odds > 1).sum(0)[at] >= RULE.least_witnesses) & (surprise[chosen] > 0)
        row = (points[at], directions, colours, distances[at] / one.view.lens.fx, torch.full_like(best, own))
        rows.append([part[kept] for part in row])
    *seeds, finders = map(torch.cat, zip(*rows, strict=True))
    near = cKDTree(seeds[0]).query_ball_point(seeds[0], RULE.gathering * seeds[3]) if len(finders) else []
    kept = torch.tensor([len(finders[some].unique()) >= RULE.least_finders for some in near], dtype=torch.bool)
    return Seeds(*(part[kept] for part in seeds))


def _table(one: Comparison) -> tuple[Float[Tensor, "pixel 5"], Float[Tensor, " pixel"]]:
    """Each pixel's colour, the log odds against the render, and how far it sees; and how surprising its miss is."""
    photo, render, depth, usable = (part.permute(2, 0, 1) for part in one[2:])
    miss, window = (photo - render).norm(dim=0, keepdim=True), RULE.noise_window
    noise = F.avg_pool2d(miss, window, 1, window // 2, count_include_pad=False) + RULE.least_noise
    # Both are densities of the form exp(−miss / noise) / noise³. No miss is more unlikely than an occluder's.
    against = (miss / noise + 3 * (noise / RULE.colour_noise).log()).clamp(max=7)
    darkest, brightest, nearest = (
        k * F.max_pool2d(k * of, 3, 1, 1) for k, of in ((-1, render), (1, render), (-1, depth))
    )
    surprise = (photo - photo.clamp(darkest, brightest)).norm(dim=0, keepdim=True) / noise * usable
    surprise = torch.minimum(surprise, F.avg_pool2d(surprise, 3, 1, 1))
    return torch.cat([photo, against, nearest * usable]).flatten(1).T.contiguous(), surprise.flatten()


def _odds(
    view: View, table: Float[Tensor, "pixel 5"], points: Float[Tensor, "ray depth 3"], colours: Float[Tensor, "ray 3"]
) -> Float[Tensor, "ray depth"]:
    """That a photo shows points of these colours. It is 0 for those that it cannot see."""
    flat, lens = points.view(-1, 3), view.lens
    x, y = torch.from_numpy(view.project(flat.numpy())).unbind(-1)
    framed = (x >= 0) & (x < lens.width) & (y >= 0) & (y < lens.height)
    seen = table[torch.where(framed, y.long() * lens.width + x.long(), 0)].view(*points.shape[:2], -1)
    shown, against, depth = seen[..., :3], seen[..., 3], seen[..., 4]
    in_sight = framed.view_as(depth) & ((points - torch.from_numpy(view.pose[:, 3])).norm(dim=-1) < 1.02 * depth)
    odds = against - (shown - colours[:, None]).norm(dim=-1) / RULE.colour_noise
    return odds.clamp(-RULE.most_odds, RULE.most_odds) * in_sight
