"""Whether other photos show the same thing as a patch, at any depth.

A chair or a lamp post that the field has not learnt differs from the render just as a passer-by does. But the photos
taken next to it show it too, somewhere along the patch's ray.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.scene import Scene

_NEIGHBOURS = 3
_LIKENESS = (0.5, 0.68)
"""Over this range of the cosine between features, a match goes from chance to certain."""


class Patches(NamedTuple):
    features: Float[Tensor, "row column feature"]
    origin: Float[Tensor, " 3"]
    directions: Float[Tensor, "row column 3"]


def neighbours(scene: Scene, photo: int, among: list[int]) -> tuple[list[int], float]:
    """The photos with the most similar poses, and how far off the place is in this one."""
    reach = 1.0 if scene.distance_maps is None else float(scene.distance_maps[photo].float().median()) or 1.0
    others = [other for other in among if other != photo]
    _, _, turned, moved = (scene.cameras.camera_to_worlds[others] - scene.cameras.camera_to_worlds[photo]).norm(dim=1).T
    return [others[at] for at in (moved / reach + turned / 2).argsort()[:_NEIGHBOURS]], reach


def corroboration(patches: Patches, others: list[Patches], reach: float) -> Float[Tensor, "row column"]:
    """From 0 to 1. Two other photos must match a patch and those around it."""
    matches = torch.stack([_match(patches, other, reach) for other in others]).topk(2, 0).values.mean(0)
    pooled = F.avg_pool2d(matches.view(1, *patches.features.shape[:2]), 3, 1, 1, count_include_pad=False)[0]
    return ((pooled - _LIKENESS[0]) / (_LIKENESS[1] - _LIKENESS[0])).clamp(0, 1)


def _match(patches: Patches, other: Patches, reach: float) -> Float[Tensor, " patch"]:
    """The likeness of the best patch along each ray, or 0 if that patch is much more like another one here."""
    distances = reach / torch.linspace(0.01, 8, 24, device=other.origin.device)[:, None, None]
    towards = F.normalize(patches.origin + patches.directions.flatten(0, 1) * distances - other.origin, dim=-1)
    width = other.directions[len(other.directions) // 2].diff(dim=0).norm(dim=-1).max()
    on_ray = (towards @ other.directions.flatten(0, 1).T).amax(0) > (1.5 * width).cos()
    here, there = patches.features.flatten(0, 1), other.features.flatten(0, 1)
    mean = torch.cat([here, there]).mean(0)
    likeness = F.normalize(here - mean, dim=-1) @ F.normalize(there - mean, dim=-1).T
    best, matched = (likeness * on_ray).max(1)
    return best * (best > 0.9 * likeness.amax(0)[matched])
