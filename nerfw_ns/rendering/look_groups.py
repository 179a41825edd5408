"""The training photos' looks, grouped by what they do to the scene.

Each look is tried on the same few rays, and is described by the colours that come out, in CIELAB. Codes would not do:
two that lie far apart may differ only in something that few pixels show.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from nerfw_ns.models.base import WildModel
from nerfw_ns.rays import view_rays
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.scene import Scene

SKY_WORDS = ("day", "sunset", "night", "overcast", "dusk")
"""In the order in which a tour prefers them."""
ROOM_WORDS = ("neutral", "warm", "dark", "cool", "bright")
"""For a place that shows no sky. They are relative to its usual look."""
WORDS = SKY_WORDS + ROOM_WORDS
_PROBE, _PATCH = (24, 18), 3
_LEAST_SKY = 0.03
_NOTICEABLE = 5.0
"""A difference in CIELAB."""


def is_outdoors(scene: Scene) -> bool:
    """A run of format 1 does not know, and has a sky anywhere."""
    return not scene.bounded and (scene.open_sky is None or bool(scene.open_sky.any()))


@dataclass
class Lights:
    """Of a model as it is now."""

    model: WildModel

    @cached_property
    def _probes(self) -> tuple[Float[Tensor, "photo view row column 3"], Bool[Tensor, "view row column"]]:
        """The colours, and which of them are sky."""
        model, cameras = self.model, Orbit(self.model.scene).cameras(3, *_PROBE)
        views = [model.march_rays(view_rays(cameras[at : at + 1], model.device).flatten()) for at in range(3)]
        marched = {name: torch.cat([view[name] for view in views]) for name in views[0]}
        with torch.no_grad():
            rgb = torch.stack([model.shade(marched, code[None]) for code in model.looks.codes.detach()])
        lab = torch.from_numpy(cv2.cvtColor(rgb.clamp(0, 1).cpu().numpy(), cv2.COLOR_RGB2Lab))
        shape = (3, _PROBE[1], _PROBE[0])
        return lab.unflatten(1, shape), (marched["accumulation"] < 0.1).view(shape).cpu()

    @cached_property
    def _effects(self) -> Float[Tensor, "photo number"]:
        """Their distances are root mean square differences in colour, over patches."""
        patches = F.avg_pool2d(self._probes[0].movedim(-1, 2).flatten(1, 2), _PATCH).flatten(1)
        return patches / (patches.shape[1] / 3) ** 0.5

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Each word that the scene has, with its photos. The first stands for the word; the rest follow by likeness."""
        lab, sky = self._probes
        if is_outdoors(self.model.scene) and _LEAST_SKY < sky.float().mean() < 1:
            fits = _under_the_sky(lab[:, sky], lab[:, ~sky].mean(1))
        else:
            fits = _indoors(lab.flatten(1, 3).mean(1))
        best, groups = torch.stack([*fits.values()]).argmax(0), {}
        for number, (word, fit) in enumerate(fits.items()):
            if len(photos := (best == number).nonzero()[:, 0]):
                first = self._typical(photos[fit[photos] >= fit[photos].quantile(0.6, interpolation="lower")])
                kinship = (self._effects[photos] - self._effects[first]).norm(dim=-1) - (photos == first).float()
                groups[word] = photos[kinship.argsort(stable=True)].tolist()
        return {word: groups[word] for word in WORDS if word in groups}

    def _typical(self, photos: Int64[Tensor, " photo"]) -> int:
        return int(photos[torch.cdist(self._effects[photos], self._effects[photos]).sum(1).argmin()])

    def varied(self, count: int) -> list[int]:
        """Up to `count` photos whose looks differ clearly: one for each word, and then each the furthest from all."""
        leaders = [photos[0] for photos in self.groups.values()]
        return self.spread(leaders[:count], list(range(len(self._effects))), count)

    def spread(self, chosen: list[int], among: list[int], count: int) -> list[int]:
        """`chosen`, and more of `among` up to `count`. The loneliest tenth are passed over as faulty photos."""
        effects, chosen = self._effects[among], list(chosen)
        loneliness = torch.cdist(effects, effects).kthvalue(min(3, len(among))).values
        usable = loneliness.argsort(stable=True)[: max(count, len(among) - len(among) // 10)]
        left = [among[at] for at in usable.tolist() if among[at] not in chosen]
        while left and len(chosen) < count:
            chosen.append(left.pop(int(torch.cdist(self._effects[left], self._effects[chosen]).amin(1).argmax())))
        return chosen


def _under_the_sky(sky: Float[Tensor, "photo ray 3"], surface: Float[Tensor, "photo 3"]) -> dict[str, Tensor]:
    """How well each word fits each look: the least margin by which it meets that word's conditions."""
    (light, red, yellow), lit = sky.mean(1).unbind(-1), surface[:, 0]
    warmth, glow = torch.maximum(yellow, red), sky[..., 1:].amin(-1).quantile(0.9, dim=1)

    def least(*margins: Tensor) -> Tensor:
        return torch.stack(margins).amin(0)

    twilight = torch.maximum(45 - light, least(72 - light, 2 * (33 - lit), 2 * (glow - 3)))
    return {
        "night": 18 - light,
        "dusk": least(light - 18, twilight, 2 * (10 - warmth)),
        "sunset": least(light - 18, 2 * (warmth - 10), 2 * red),
        "day": least(-twilight, 2 * (-yellow - 10), 2 * (lit - 15), 2 * (10 - red).maximum(-yellow - 2 * red)),
        "overcast": least(-twilight, 2 * (10 + yellow), 2 * (10 - warmth).maximum(-red)),
    }


def _indoors(colours: Float[Tensor, "photo 3"]) -> dict[str, Tensor]:
    light, _, yellow = (colours - colours.median(0).values).unbind(-1)
    ways = {"warm": yellow, "cool": -yellow, "bright": light / 2, "dark": -light / 2}
    return {"neutral": 2 * _NOTICEABLE - torch.stack([*ways.values()]).amax(0), **ways}
