"""Which training photos an export is made from, if it cannot afford them all."""

import torch

from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import SOLID, Look, evenly_spaced, rays_of, resize_picture, shrunk_into

_SIDE = 32
"""The longer side at which a photo's thumbnail is held against the field."""
_CANDIDATES = 4
"""For each photo that is wanted, at most so many are looked at."""


def choose_photos(model: WildModel, look: Look, count: int) -> list[int]:
    """Each in turn is the furthest from those before, in its pose and its lens, for how much it needs changing."""
    cameras = model.scene.cameras[: len(model.scene.train_names)]
    if len(cameras) <= count:
        return list(range(len(cameras)))
    photos = torch.tensor(evenly_spaced(len(cameras), _CANDIDATES * count))
    misses = torch.tensor([_miss(model, photo, look) for photo in with_progress(photos.tolist(), "Choosing photos")])
    misses = misses.clamp(min=float(misses.median()) / 2)
    positions, backs = cameras.camera_to_worlds[photos, :, 3], cameras.camera_to_worlds[photos, :, 2]
    reach = positions.norm(dim=-1, keepdim=True).clamp(min=0.5)
    traits = torch.cat([positions / reach, reach.log(), backs, (cameras.fx / cameras.width)[photos].log()], -1)
    chosen, gaps = [], torch.full((len(photos),), 1e3)
    for _ in range(count):
        chosen.append(best := int((gaps / misses.square()).argmax()))
        gaps = gaps.minimum((traits - traits[best]).norm(dim=-1) + 1e-3).index_fill(0, torch.tensor(best), 0)
    return sorted(photos[chosen].tolist())


def _miss(model: WildModel, photo: int, look: Look) -> float:
    """Of the place in that look. A crowd, another light and a wrong pose all raise it."""
    outputs = model.render(rays_of(model, shrunk_into(model.scene.camera(photo), _SIDE, _SIDE)), look)
    render, solid = outputs["rgb"].cpu(), outputs["accumulation"].cpu() > SOLID
    thumbnail = resize_picture(torch.from_numpy(model.scene.thumbnail(photo)), *render.shape[:2])
    return float(((thumbnail - render).abs() * solid).sum() + 1) / (3 * int(solid.sum()) + 1)
