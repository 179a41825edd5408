"""The views that exports are made from: the training photos in a common light, and renders of the field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, UInt8
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.export.photo_choice import choose_photos
from nerfw_ns.export.relit_photos import block_pinhole, enlarged, places_in_photo, relit, trust_in, undistorted
from nerfw_ns.kernels.splatting import BLOCK, to_blocks
from nerfw_ns.models.base import Outputs, WildModel
from nerfw_ns.rendering.colour_maps import Planes
from nerfw_ns.rendering.depth_views import DepthView, Pinhole, surface_distance
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import Look, ViewRenderer

Photos = Callable[[int], UInt8[Tensor, "height width 4"]]
_FEWEST_VIEWS = 48
"""If the budget does not allow so many photos at their own size, they are shrunk."""
_STAND_IN_COST = 6
"""A pixel that the field renders in place of a photo's takes about as long as so many that are relit."""
_SAME_SURFACE = 0.05
"""A photo shows what is in a crop if their distances differ by less than this share."""


class Reference(NamedTuple):
    coarse: DepthView
    """The field, with one pixel for each block, in every look."""
    pixels: UInt8[Tensor, "row column 4 16"]
    """The colours in the first look, over black, and the opacity."""
    trust: Float[Tensor, "row column"]
    """How far a block has real detail. With none, only its mean says anything."""

    @property
    def pinhole(self) -> Pinhole:
        return self.coarse.pinhole.zoomed(BLOCK)


def within(crop: OrientedBox | None, points: Float[Tensor, "point 3"]) -> Bool[Tensor, " point"]:
    if crop is None:
        return torch.ones(len(points), dtype=torch.bool)
    return (((points - crop.T.float()) @ crop.R.float()).abs() <= crop.S.float() / 2).all(-1)


@dataclass
class Source:
    """A run, as it is to be exported. A crop, like a synthetic scene, has no sky."""

    model: WildModel
    looks: Sequence[Look]
    crop: OrientedBox | None
    photos: Photos | None

    def __post_init__(self) -> None:
        self.bare = self.crop is not None or self.model.scene.bounded
        self._renderer = ViewRenderer(self.model, max_views=2)

    def render(self, pinhole: Pinhole, looks: int | None = None) -> DepthView:
        """In the first so many looks."""
        with background_color_override_context(torch.zeros(3)) if self.bare else nullcontext():
            renders = [self._renderer.render(pinhole.as_cameras(), look, crop=self.crop) for look in self.looks[:looks]]
        opacity = renders[0]["accumulation"][..., 0]
        colours = to_uint8(torch.cat([render["rgb"] for render in renders], -1))
        alpha = to_uint8(opacity if self.bare else torch.ones_like(opacity))
        return DepthView(pinhole, colours, surface_distance(renders[0]), alpha)

    def plain(self, pinhole: Pinhole) -> Reference:
        """A view with no detail within its blocks. The pinhole has a pixel for each."""
        coarse = self.render(pinhole)
        return _reference(coarse, enlarged(planes_of(coarse)), torch.zeros(coarse.alpha.shape))

    def detailed(self, budget: int, reach: float) -> list[Reference]:
        """From the places of training photos, with about `budget` pixels in all. `reach` is as for `relit`.

        Without the photos the field stands in for them, which affords fewer and smaller views.
        """
        budget //= 1 if self.photos else _STAND_IN_COST
        count = len(self.model.scene.train_names)
        pinholes = [block_pinhole(self.model, photo, budget // min(count, _FEWEST_VIEWS)) for photo in range(count)]
        affordable = budget * count // sum(BLOCK**2 * pinhole.width * pinhole.height for pinhole in pinholes)
        chosen = choose_photos(self.model, self.looks[0], affordable)
        references = [
            self._relit(photo, pinholes[photo], reach) if self.photos else self._stand_in(pinholes[photo])
            for photo in with_progress(chosen, "Relighting photos" if self.photos else "Rendering views")
        ]
        if not any(reference.coarse.distance.isfinite().any() for reference in references):
            raise InputError(
                "This run has no surface to export yet. Train it for longer."
                if self.crop is None
                else "The crop holds no surface. Move --obb-center or raise --obb-scale; both are in scene space, "
                "where the place lies around the origin."
            )
        return references

    def _stand_in(self, pinhole: Pinhole) -> Reference:
        fine = planes_of(self.render(pinhole.zoomed(BLOCK), looks=1))
        return _reference(self.render(pinhole), fine, torch.ones(pinhole.height, pinhole.width))

    def _relit(self, photo: int, pinhole: Pinhole, reach: float) -> Reference:
        assert self.photos is not None
        coarse, own = self.render(pinhole), self._as_taken(photo, pinhole)
        picture = undistorted(self.model, photo, self.photos(photo), pinhole.zoomed(BLOCK))
        in_own_look = own["rgb"].movedim(-1, 0).contiguous()
        trust = trust_in(picture, in_own_look, own.get("transient_alpha", 0 * own["depth"])[..., 0])
        surface = coarse.alpha / 255 if self.bare else own["accumulation"][..., 0]
        if self.crop is not None:
            hidden = coarse.distance.isfinite() & (own["depth"][..., 0] < (1 - _SAME_SURFACE) * coarse.distance)
            trust = trust * ~hidden
        fine = relit(picture, in_own_look, planes_of(coarse), surface, trust, reach)
        return _reference(coarse, fine, trust)

    def _as_taken(self, photo: int, pinhole: Pinhole) -> Outputs:
        """The whole place in the photo's look, with its vignetting and its occluders."""
        camera = self.model.scene.camera(photo)
        places = places_in_photo(self.model, photo, pinhole).flatten(0, 1).clamp(0, 1)
        pixels = torch.cat([places, torch.cat([camera.width, camera.height], -1).expand_as(places)], -1)
        outputs = self._renderer.render(pinhole.as_cameras(), self.model.look_of(photo), occluded=(photo, pixels))
        return {name: value.cpu() for name, value in outputs.items()}


def planes_of(view: DepthView) -> Planes:
    """Its first look and its opacity, from 0 to 1."""
    return torch.cat([view.colours[..., :3].movedim(-1, 0), view.alpha[None]]) / 255


def _reference(coarse: DepthView, fine: Planes, trust: Tensor) -> Reference:
    return Reference(coarse, to_blocks(to_uint8(fine)).contiguous(), trust)
