"""The training photos' looks, grouped by what they do to the scene.

Each look is tried on the same few rays, and is described by the colours that come out, in CIELAB. Codes would not do:
two that lie far apart may differ only in something that few pixels show.
"""

from __future__ import annotations

import math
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
from nerfw_ns.rendering.views import evenly_spaced, render_photo
from nerfw_ns.scene import Scene

SKY_WORDS = ("day", "sunset", "night", "overcast", "dusk")
"""In the order in which a tour prefers them."""
ROOM_WORDS = ("neutral", "warm", "dark", "cool", "bright")
"""For a place that shows no sky. They are relative to its usual look."""
WORDS = SKY_WORDS + ROOM_WORDS
_VIEWS, _VIEW_SIZE = 3, (24, 18)
"""Looks are tried on this many views along the default flight, of this width and height."""
_PATCH = 3
"""Looks are compared on patches of this many pixels a side."""
_CROWD_PHOTOS, _CROWD_SIDE = 600, 16
"""Crowds are measured in an even sample of so many photos, at this size."""


@dataclass(frozen=True)
class GroupSettings:
    """Colours are in CIELAB: lightness L from 0 to 100, a towards red, and b towards yellow and away from blue."""

    sky_opacity: float = 0.1
    """A ray that is less opaque shows the sky."""
    least_sky: float = 0.03
    """With a smaller share of sky in its views, a place gets the words of a room."""
    night_sky: float = 18
    """The sky's L is below this at night."""
    dusk_sky: float = 45
    """A darker sky is twilight, whatever the place looks like."""
    lamps: float = 12
    """It is twilight too if lamps are lit: a tenth of the usually dark surfaces gain so much more of a + b than the
    others do. Sunlight warms the bright ones instead."""
    burnt_sky: float = 96
    """The nearer the sky's L is to this, the less plain a case of that."""
    sunlit: float = 8
    """It is none if the place's L is this much above the usual one."""
    lit_place: float = 15
    """The place's L is above this by day."""
    glow: float = 9
    """It is sunset if a part of the sky, with a above 0, has a + b / 2 above this. It also is if the place has gained
    so much more of that than the sky has, against the usual look."""
    glowing_share: float = 0.03
    """That part of the sky."""
    violet_sky: float = 10
    """A clear day's sky has an a below this, or below half of its -b."""
    blue_sky: float = 10
    """A clear day's sky has -b above this, and an overcast one's below."""
    noticeable: float = 5.0
    """A room's look that differs more from its usual one, in b or in half of L, is no longer neutral."""
    plain_cases: float = 0.1
    """A word stands for the most typical of this share of its photos: those that fit it best."""
    outlier_neighbour: int = 2
    """A look is an outlier by its distance from its nearest neighbour of this rank."""
    outliers_one_in: int = 10
    """One look in this many is passed over as an outlier, which is usually a faulty photo."""


SETTINGS = GroupSettings()


def is_outdoors(scene: Scene) -> bool:
    return not scene.bounded and bool(scene.open_sky.any())


@dataclass
class LookGroups:
    """The groups of a model as it is now. They do not follow further training."""

    model: WildModel

    @cached_property
    def _colours(self) -> tuple[Float[Tensor, "photo view row column 3"], Bool[Tensor, "view row column"]]:
        """The colours, and which of them are sky."""
        model, cameras = self.model, Orbit(self.model.scene).cameras(_VIEWS, *_VIEW_SIZE)
        views = [model.march_rays(view_rays(cameras[at : at + 1], model.device).flatten()) for at in range(_VIEWS)]
        marched = {name: torch.cat([view[name] for view in views]) for name in views[0]}
        with torch.no_grad():
            rgb = torch.stack([model.shade(marched, code[None]) for code in model.looks.codes.detach()])
        lab = torch.from_numpy(cv2.cvtColor(rgb.clamp(0, 1).cpu().numpy(), cv2.COLOR_RGB2Lab))
        shape = (_VIEWS, *_VIEW_SIZE[::-1])
        return lab.unflatten(1, shape), (marched["accumulation"] < SETTINGS.sky_opacity).view(shape).cpu()

    @cached_property
    def _descriptors(self) -> Float[Tensor, "photo number"]:
        """Their distances are root mean square differences in colour, over patches."""
        patches = F.avg_pool2d(self._colours[0].movedim(-1, 2).flatten(1, 2), _PATCH).flatten(1)
        return patches / (patches.shape[1] / 3) ** 0.5

    @cached_property
    def by_word(self) -> dict[str, list[int]]:
        """Each word that the scene has, with its photos. The first stands for the word; the rest follow by likeness."""
        lab, sky = self._colours
        if is_outdoors(self.model.scene) and SETTINGS.least_sky < sky.float().mean() < 1:
            fits = _under_the_sky(lab[:, sky], lab[:, ~sky])
        else:
            fits = _indoors(lab.flatten(1, 3).mean(1))
        best, groups = torch.stack([*fits.values()]).argmax(0), {}
        for number, (word, fit) in enumerate(fits.items()):
            if len(photos := (best == number).nonzero()[:, 0]):
                first = self._medoid(photos[fit[photos].topk(math.ceil(SETTINGS.plain_cases * len(photos))).indices])
                distances = (self._descriptors[photos] - self._descriptors[first]).norm(dim=-1) - (
                    photos == first
                ).float()
                groups[word] = photos[distances.argsort(stable=True)].tolist()
        return {word: groups[word] for word in WORDS if word in groups}

    @cached_property
    def crowds(self) -> dict[int, float]:
        """The share of each photo that its occluders hide, the most crowded first."""
        photos = evenly_spaced(
            len(self.model.scene.train_names), _CROWD_PHOTOS if self.model.config.use_transient else 1
        )
        layers = {photo: render_photo(self.model, photo, _CROWD_SIDE).get("transient_alpha") for photo in photos}
        shares = {photo: 0.0 if layer is None else float(layer.mean()) for photo, layer in layers.items()}
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def _medoid(self, photos: Int64[Tensor, " photo"]) -> int:
        return int(photos[torch.cdist(self._descriptors[photos], self._descriptors[photos]).sum(1).argmin()])

    def varied(self, count: int) -> list[int]:
        """Up to `count` photos whose looks differ clearly: one for each word, and then each the furthest from all."""
        leaders = [photos[0] for photos in self.by_word.values()]
        return self.farthest(leaders[:count], list(range(len(self._descriptors))), count)

    def farthest(self, chosen: list[int], among: list[int], count: int) -> list[int]:
        """`chosen`, and more of `among` up to `count`, by farthest-point sampling that passes over outliers."""
        effects, chosen = self._descriptors[among], list(chosen)
        isolation = torch.cdist(effects, effects).kthvalue(min(1 + SETTINGS.outlier_neighbour, len(among))).values
        usable = isolation.argsort(stable=True)[: max(count, len(among) - len(among) // SETTINGS.outliers_one_in)]
        left = [among[at] for at in usable.tolist() if among[at] not in chosen]
        while left and len(chosen) < count:
            chosen.append(
                left.pop(int(torch.cdist(self._descriptors[left], self._descriptors[chosen]).amin(1).argmax()))
            )
        return chosen


def _under_the_sky(sky: Float[Tensor, "photo ray 3"], place: Float[Tensor, "photo hit 3"]) -> dict[str, Tensor]:
    """How well each word fits each look: the least margin by which it meets that word's conditions.

    Margins in a, in b and in the place's L count for more than those in the sky's L.
    """

    def least(*margins: Tensor) -> Tensor:
        return torch.stack(margins).amin(0)

    def gained(colours: Tensor) -> Tensor:
        return colours - colours.median(0).values

    (light, red, yellow), lit = sky.mean(1).unbind(-1), place[..., 0].mean(1)
    usual, warmed = place[..., 0].median(0).values, gained(place)[..., 1:].sum(-1)
    dim, bright = (warmed[:, side] for side in (usual <= usual.median(), usual >= usual.median()))
    lamps = dim.quantile(0.9, dim=1) - bright.median(1).values
    lamplit = least(3 * (lamps - SETTINGS.lamps), SETTINGS.burnt_sky - light, 2 * (SETTINGS.sunlit - gained(lit)))
    twilight = lamplit.maximum(SETTINGS.dusk_sky - light)

    orange = torch.tensor([0, 1, 0.5])
    glow = (sky @ orange * (sky[..., 1] > 0)).quantile(1 - SETTINGS.glowing_share, dim=1)
    golden = gained(place.mean(1)) @ orange - (gained(sky.mean(1)) @ orange).clamp(min=0)
    sunset = 3 * (glow.maximum(golden) - SETTINGS.glow)
    dark, blue = SETTINGS.night_sky - light, -yellow - SETTINGS.blue_sky
    not_violet = 2 * (SETTINGS.violet_sky - red).maximum(-yellow - 2 * red)
    return {
        "night": dark,
        "dusk": least(-dark, twilight, -sunset),
        "sunset": least(-dark, sunset),
        "day": least(-twilight, -sunset, 2 * blue, 2 * (lit - SETTINGS.lit_place), not_violet),
        "overcast": least(-twilight, -sunset, -2 * blue),
    }


def _indoors(colours: Float[Tensor, "photo 3"]) -> dict[str, Tensor]:
    light, _, yellow = (colours - colours.median(0).values).unbind(-1)
    ways = {"warm": yellow, "cool": -yellow, "bright": light / 2, "dark": -light / 2}
    return {"neutral": 2 * SETTINGS.noticeable - torch.stack([*ways.values()]).amax(0), **ways}
