"""The views that exports are made from: the training photos in a common light, and renders of the field."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int64, UInt8
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.export.photo_choice import choose_photos
from nerfw_ns.export.relit_photos import block_pinhole, enlarged, places_in_photo, relit, trust_in, undistorted
from nerfw_ns.kernels.splatting import BLOCK, to_blocks
from nerfw_ns.messages import counted
from nerfw_ns.models.base import Outputs, WildModel
from nerfw_ns.rendering.colour_maps import Planes
from nerfw_ns.rendering.depth_views import DepthView, Pinhole, surface_distance
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import Look, ViewRenderer, rays_of

Photos = Callable[[int], UInt8[Tensor, "height width 4"]]
_FEWEST_VIEWS = 48
"""If the budget does not allow so many photos at their own size, they are shrunk."""
_STAND_IN_COST = 6
"""A pixel that the field renders in place of a photo's takes about as long as so many that are relit."""
_FILLED_ONE_IN = 16
"""For so many pixels of the budget, the field renders one at full size where a photo cannot be trusted."""
_SAME_SURFACE = 0.05
"""A photo shows what is in a crop if their distances differ by less than this share."""


class Reference(NamedTuple):
    coarse: DepthView
    """The field, with one pixel for each block, in every look."""
    pixels: UInt8[Tensor, "row column 4 16"]
    """The colours in the first look, over black, and the opacity."""
    trust: Float[Tensor, "row column"]
    """How far a block's detail is a photo's."""
    detail: Float[Tensor, "row column"]
    """How far it has any, the field's included. With none, only its mean says anything."""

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
    photos: Photos

    def __post_init__(self) -> None:
        self.bare = self.crop is not None or self.model.scene.bounded
        self._renderer = ViewRenderer(self.model, max_views=2)

    def _backdrop(self) -> AbstractContextManager[None]:
        return background_color_override_context(torch.zeros(3)) if self.bare else nullcontext()

    def render(self, pinhole: Pinhole, looks: int | None = None) -> DepthView:
        """In the first so many looks."""
        with self._backdrop():
            renders = [self._renderer.render(pinhole.as_cameras(), look, crop=self.crop) for look in self.looks[:looks]]
        opacity = renders[0]["accumulation"][..., 0]
        colours = to_uint8(torch.cat([render["rgb"] for render in renders], -1))
        alpha = to_uint8(opacity if self.bare else torch.ones_like(opacity))
        return DepthView(pinhole, colours, surface_distance(renders[0]), alpha)

    def plain(self, pinhole: Pinhole) -> Reference:
        """A view with no detail within its blocks. The pinhole has a pixel for each."""
        coarse, none = self.render(pinhole), torch.zeros(pinhole.height, pinhole.width)
        return Reference(coarse, _stored(enlarged(planes_of(coarse))), none, none)

    def detailed(self, budget: int, reach: float) -> list[Reference]:
        """From the places of training photos, with about `budget` pixels in all. `reach` is as for `relit`.

        If most photos are gone the field stands in for them, which affords fewer and smaller views.
        """
        references, problems, chosen = [], [], self._chosen(budget)
        filled = budget // (_FILLED_ONE_IN * BLOCK**2 * len(chosen))
        for photo, pinhole in with_progress(chosen.items(), "Relighting photos"):
            try:
                references.append(self._relit(photo, self.photos(photo), pinhole, reach, filled))
            except InputError as error:
                problems.append(error)
        if len(problems) > len(references):
            print(f"The export is made from the field alone, and so has less detail. {problems[0]}", file=sys.stderr)
            pinholes = self._chosen(budget // _STAND_IN_COST).values()
            references = [self._stand_in(pinhole) for pinhole in with_progress(pinholes, "Rendering views")]
        elif problems:
            print(f"The export does without {counted(len(problems), 'photo')}. {problems[0]}", file=sys.stderr)
        if not any(reference.coarse.distance.isfinite().any() for reference in references):
            raise InputError(
                "This run has no surface to export yet. Train it for longer."
                if self.crop is None
                else "The crop holds no surface. Move --obb-center or raise --obb-scale; both are in scene space, "
                "where the place lies around the origin."
            )
        return references

    def _chosen(self, budget: int) -> dict[int, Pinhole]:
        count = len(self.model.scene.train_names)
        pinholes = [block_pinhole(self.model, photo, budget // min(count, _FEWEST_VIEWS)) for photo in range(count)]
        affordable = budget * count // sum(BLOCK**2 * pinhole.width * pinhole.height for pinhole in pinholes)
        return {photo: pinholes[photo] for photo in choose_photos(self.model, self.looks[0], affordable)}

    def _stand_in(self, pinhole: Pinhole) -> Reference:
        fine = planes_of(self.render(pinhole.zoomed(BLOCK), looks=1))
        whole = torch.ones(pinhole.height, pinhole.width)
        return Reference(self.render(pinhole), _stored(fine), whole, whole)

    def _relit(self, photo: int, given: Tensor, pinhole: Pinhole, reach: float, filled: int) -> Reference:
        """Up to `filled` of the blocks without trust, drawn by chance, get the field's own detail."""
        coarse, own = self.render(pinhole), self._as_taken(photo, pinhole)
        picture = undistorted(self.model, photo, given, pinhole.zoomed(BLOCK))
        in_own_look = own["rgb"].movedim(-1, 0).contiguous()
        trust = trust_in(picture, in_own_look, own["transient_alpha"][..., 0] if "transient_alpha" in own else None)
        surface = coarse.alpha / 255 if self.bare else own["accumulation"][..., 0]
        if self.crop is not None:
            hidden = coarse.distance.isfinite() & (own["depth"][..., 0] < (1 - _SAME_SURFACE) * coarse.distance)
            trust = trust * ~hidden
        fine = relit(picture, in_own_look, planes_of(coarse), surface, trust, reach)
        pixels, lacking = _stored(fine), ((trust < 0.5) & (surface > 0)).nonzero()
        lacking = lacking[torch.randperm(len(lacking), generator=torch.Generator().manual_seed(photo))[:filled]]
        if len(lacking):
            pixels[lacking.unbind(-1)] = self._blocks(pinhole.zoomed(BLOCK), lacking)
        return Reference(coarse, pixels, trust, trust.index_put(lacking.unbind(-1), torch.ones(())))

    def _blocks(self, pinhole: Pinhole, blocks: Int64[Tensor, "block 2"]) -> UInt8[Tensor, "block 4 16"]:
        """The field at some rows and columns of blocks."""
        model, numbers = self.model, torch.arange(pinhole.height * pinhole.width).view(1, pinhole.height, -1)
        numbers = to_blocks(numbers)[blocks.unbind(-1)].flatten().to(model.device)
        rays = rays_of(model, pinhole.as_cameras(), self.crop).flatten()[numbers]
        with self._backdrop():
            hit = model.render_chunks(lambda at: model.march_rays(rays[at]), (len(rays), 1), self.looks[0], None, False)
        alpha = hit["accumulation"] if self.bare else torch.ones_like(hit["accumulation"])
        return to_uint8(torch.cat([hit["rgb"], alpha], -1)).view(-1, BLOCK**2, 4).mT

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


def _stored(fine: Planes) -> UInt8[Tensor, "row column 4 16"]:
    return to_blocks(to_uint8(fine)).contiguous()
