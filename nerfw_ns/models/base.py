"""What both methods share: looks, bounds, and rendering whole views.

Rendering has two stages. `march` finds what rays hit, and cannot see a look; `shade` colours the result.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from jaxtyping import Float, Int64
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.models.base_model import ModelConfig
from torch import Tensor

from nerfw_ns import host
from nerfw_ns.errors import InputError
from nerfw_ns.fields.looks import Looks
from nerfw_ns.fields.parts import Part, Poses, Recognition
from nerfw_ns.host.model import HostedModel
from nerfw_ns.kernels import beams
from nerfw_ns.kernels.check import Sizes
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.select import BackendName, select_backend
from nerfw_ns.kernels.spacing import dot
from nerfw_ns.models.bounds import RayBounds
from nerfw_ns.models.exports import on_surfaces
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Range, Weight

Marched = dict[str, Tensor]
"""Tensors with one row per ray. Always `origins`, `directions`, `depth` and `accumulation`."""
Outputs = dict[str, Tensor]
_MOST_FLOATS = 35e9
"""140 GB, more than any one card holds."""


@dataclass
class WildModelConfig(ModelConfig):
    enable_collider: bool = False
    """Unused: near and far planes come from the data."""
    eval_num_rays_per_chunk: Annotated[int, Range(1, 2**20)] = 4096
    """Rays that are rendered at a time."""
    use_appearance: Annotated[bool, SIZE] = True
    """Give each photo its own light and colour. Off, this is NeRF-U."""
    use_transient: Annotated[bool, SIZE] = True
    """Explain passers-by with a transient field. Off, this is NeRF-A; with both off, plain NeRF."""
    backend: BackendName = "auto"
    """Which kernels to run. `auto` takes the fastest that work on the device."""
    appearance_size: Annotated[int, Range(1, 1024), SIZE] = 48
    """Length of an appearance code."""
    transient_size: Annotated[int, Range(1, 1024), SIZE] = 16
    """Length of a transient code."""
    beta_min: Annotated[float, Range(1e-3, 10.0)] = 0.03
    """Added to every ray's uncertainty β."""
    transient_weight: Weight = 0.01
    """λ_u, the weight of the penalty on transient density."""
    near_share: Annotated[float, Range(0.0, 1.0)] = 0.5
    """Rays start this share of the way from the camera to the nearest sparse points."""
    look_prior: Weight = 1e-2
    """When a look is fitted to a new photo, how strongly it is held to the training photos' looks."""
    lpips_net: Literal["alex", "vgg"] = "alex"
    """The network behind the LPIPS score."""

    def check(self, rays: int) -> None:
        """Refuse settings that are each within their range, but cannot work together at this many rays a step."""
        if self.loss_coefficients != ModelConfig().loss_coefficients:
            raise InputError("--pipeline.model.loss-coefficients has no effect here: use --pipeline.model.loss.")
        if self._floats_needed(rays) > _MOST_FLOATS:
            raise InputError(
                f"These sizes would need about {4e-9 * self._floats_needed(rays):,.0f} GB, so lower "
                "--pipeline.datamanager.train-num-rays-per-batch or the sizes under --pipeline.model."
            )

    def _floats_needed(self, rays: int) -> int:
        """A low estimate of the numbers that a training step holds."""
        return 0


class WildModel(HostedModel):
    config: WildModelConfig
    progress: Tensor
    """How much of the training is done, from 0 to 1. Every schedule follows it."""

    BEYOND: ClassVar[float]
    """How far past the scene's centre rays run."""
    FIT_PIXELS: ClassVar[int]
    """How many pixels a look is fitted to."""

    _kernel_sizes: Sizes | None = None
    """At which a GPU's kernels are checked before they are used."""
    path_look: Tensor | None = None
    """The look of the camera path that `ns-render` follows, if that names one."""

    def populate_modules(self) -> None:
        self.scene: Scene = self.kwargs["scene"]
        self.looks = Looks(self.scene, self._look_size(), self.config.use_appearance)
        self.bounds = RayBounds(self.scene, self.config.near_share, self.BEYOND)
        self.register_buffer("progress", torch.ones(()), persistent=False)
        self.step = 0
        self.held_out_look: Callable[[int], Tensor] = self.kwargs["held_out_look"]
        """A held-out photo's look has to be fitted to its pixels, which only whoever builds the model can read."""
        self.recognition: Recognition | None = None
        self.poses: Poses | None = None
        self._held_out_pose: Callable[[int], Tensor] = self.kwargs["held_out_pose"]

    def _look_size(self) -> int:
        return self.config.appearance_size

    def kernels(self) -> TorchBackend:
        return select_backend(self.config.backend, self.device, self._kernel_sizes)

    def fusing(self) -> AbstractContextManager[None]:
        """Within this, `@fused` functions run as this model's backend's kernels."""
        return fusing(self.kernels().compiler)

    def phase(self, step: int) -> Hashable:
        """Equal for training steps that run the same operations, so that a GPU may replay them. None forbids it."""
        return None

    def default_rates(self) -> dict[str, float]:
        """Learning rates of the optimiser groups that a configuration need not list."""
        return {}

    def parts(self) -> list[Part]:
        return [child for child in self.children() if isinstance(child, Part)]

    def update_to_step(self, step: int) -> None:
        self.step = step

    @abstractmethod
    def march(
        self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, spreads: Tensor | None = None,
        width: int | None = None,
    ) -> Marched:  # fmt: skip
        """Trace rays [ray, 3] between distances [ray], with no randomness. `spreads` are as in `parts.Rays`.

        With a `width`, they are whole rows of a picture.
        """

    @abstractmethod
    def shade(self, marched: Marched, look: Tensor, pixels: Tensor | None = None) -> Float[Tensor, "ray 3"]:
        """The static colour, not clamped. `look` is [ray or 1, code]; `pixels` are rows of `pixel_grid`."""

    @abstractmethod
    def transient_outputs(self, marched: Marched, look: Tensor, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        """`rgb_full`, `rgb_transient`, `transient_alpha` and `beta`, given the static colour `rgb`."""

    @abstractmethod
    def normals(self, points: Float[Tensor, "point 3"]) -> Float[Tensor, "point 3"]:
        """Unit normals of the static density."""

    @abstractmethod
    def training_outputs(self, rays: RayBundle, near: Tensor, far: Tensor) -> Outputs:
        """All that `get_loss_dict` needs."""

    @torch.no_grad()
    def march_rays(self, rays: RayBundle, photo: int | None = None, width: int | None = None) -> Marched:
        """March a flat bundle from any source, within its own `nears` and `fars` if it has any.

        If they are a `photo`'s rays, they follow the correction of its pose. If they are one of a picture's `chunks`,
        give its `width`.
        """
        origins, directions = rays.origins.to(self.device).contiguous(), rays.directions.to(self.device)
        with self.fusing():
            directions = _unit(directions)
        if self.poses is not None and photo is not None:
            if photo < self.num_train_data:
                correction = self.poses.corrections(torch.full((1,), photo, device=self.device), None)
            else:
                correction = self._held_out_pose(photo)
            origins, directions = self.poses(origins, directions, correction)
        one_camera = bool((origins == origins[0]).all())
        clearance = self.bounds.clearance(origins[:1] if one_camera else origins)
        with self.fusing():
            near, far = self.bounds(origins, directions, clearance)
        if rays.nears is not None and rays.fars is not None:
            near = rays.nears.to(near)[:, 0].clamp(max=1e3)
            far = torch.maximum(torch.minimum(rays.fars.to(far)[:, 0], self.bounds.far(origins)), near)
        in_rows = width is not None and len(near) % width == 0
        return self.march(origins, directions, near, far, spreads_of(rays).to(near), width if in_rows else None)

    def chunks(self, height: int, width: int) -> list[slice]:
        """The stretches of a picture's rays that are marched at a time: whole rows of beams, if one fits."""
        size = self.config.eval_num_rays_per_chunk
        size = size - size % (beams.SIDE * width) or size
        return [slice(at, at + size) for at in range(0, height * width, size)]

    @torch.no_grad()
    def render_marched(
        self,
        marched: Marched,
        look: Float[Tensor, " code"],
        pixels: Float[Tensor, "ray 4"] | None = None,
        photo: int | None = None,
        normals: bool = False,
    ) -> Outputs:
        """Outputs with one row per ray. A training `photo` adds its transient ones, and needs `pixels`.

        Normals are kept in `marched`, so that shading it again does not repeat them.
        """
        if (backdrop := host.crop_background()) is None:
            rgb = self.shade(marched, look[None], pixels)
        else:
            rgb = self._shade_surfaces(marched, look[None], pixels)
            rgb = rgb + (1 - marched["accumulation"]) * backdrop.to(rgb)
        outputs = {"rgb": rgb.clamp(0, 1), "depth": marched["depth"], "accumulation": marched["accumulation"]}
        if normals:
            if "normals" not in marched:
                unit = self.normals(marched["origins"] + marched["directions"] * marched["depth"])
                facing = torch.where((unit * marched["directions"]).sum(-1, keepdim=True) > 0, -unit, unit)
                marched["normals"] = (facing * (marched["accumulation"] > 0.5) / 2 + 0.5).clamp(0, 1)
            outputs["normals"] = marched["normals"]
        if photo is not None and pixels is not None and self.config.use_transient:
            photos = torch.full((len(rgb),), photo, device=self.device)
            outputs |= self.transient_outputs(marched, look[None], photos, pixels, rgb)
            outputs["rgb_full"] = outputs["rgb_full"].clamp(0, 1)
        return outputs

    def _shade_surfaces(self, marched: Marched, look: Tensor, pixels: Tensor | None) -> Float[Tensor, "ray 3"]:
        """As `shade`, over black in place of the sky."""
        opacity = marched["accumulation"]
        return opacity * self.shade(marched | {"accumulation": torch.ones_like(opacity)}, look, pixels)

    def render(
        self, rays: RayBundle, look: Float[Tensor, " code"], photo: int | None = None, normals: bool = False
    ) -> Outputs:
        """Outputs [height, width, channel] for an image of rays. `photo` numbers the photo whose view this is."""
        flat, shape = rays.flatten(), rays.shape
        return self.render_chunks(lambda at: self.march_rays(flat[at], photo, shape[1]), shape, look, photo, normals)

    def render_chunks(
        self, march: Callable[[slice], Marched], shape: Sequence[int], look: Tensor, photo: int | None, normals: bool,
        pixels: Float[Tensor, "pixel 4"] | None = None,
    ) -> Outputs:  # fmt: skip
        """The one render loop. `march` gives what a stretch of the image's rays hit, anew or from a cache."""
        height, width = shape
        if photo is not None:
            pixels = pixel_grid(height, width, self.device) if pixels is None else pixels.to(self.device)
        trained = photo if photo is not None and photo < self.num_train_data else None
        parts = [
            self.render_marched(march(chunk), look, None if pixels is None else pixels[chunk], trained, normals)
            for chunk in self.chunks(height, width)
        ]
        return {name: torch.cat([part[name] for part in parts]).view(height, width, -1) for name in parts[0]}

    def look_of(self, photo: int) -> Float[Tensor, " code"]:
        """A training photo's own code, or a held-out photo's by the scoring protocol."""
        return self.looks.of(photo) if photo < self.num_train_data else self.held_out_look(photo)

    def get_outputs(self, ray_bundle: RayBundle) -> Outputs:  # type: ignore[override]
        if self.training:
            clearance = self.bounds.photo_clearance[photos_of(ray_bundle)]
            with self.fusing():
                near, far = self.bounds(ray_bundle.origins, ray_bundle.directions, clearance)
                return self.training_outputs(ray_bundle, near, far)
        # The exporters' loose rays come from many photos, but the result should be in one light.
        marched = self.march_rays(ray_bundle)
        solid = on_surfaces(marched["origins"] + marched["directions"] * marched["depth"], marched["accumulation"])
        outputs = self.render_marched(marched, self.looks.default(), normals=True)
        return outputs | {"accumulation": outputs["accumulation"] * solid}

    def render_for_host(self, rays: RayBundle, photo: int | None, look_of: int | None) -> Outputs:
        usual = self.looks.default() if self.path_look is None else self.path_look
        return self.render(rays, usual if look_of is None else self.look_of(look_of), photo, True)

    def get_metrics_dict(self, outputs: Outputs, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The static render's PSNR on the training photos, less the pixels that are masked or are mostly `occluded`."""
        error, total = _squared_error(outputs["rgb"].detach(), batch["image"], batch["counts"], outputs.get("occluded"))
        return {"psnr": 10 * (total / error).log10()}


@fused
def _unit(directions: Float[Tensor, "ray 3"]) -> Float[Tensor, "ray 3"]:
    return directions * dot(directions, directions).clamp(min=1e-24).rsqrt()[:, None]


@fused
def _squared_error(rgb: Tensor, image: Tensor, counts: Tensor, occluded: Tensor | None) -> tuple[Tensor, Tensor]:
    """Weighted, and the mean weight. The fourth power of `counts` undoes the sampler's preference for edges."""
    weights = counts**4 if occluded is None else counts**4 * (occluded < 0.5)
    return (weights * (rgb.clamp(0, 1) - image).square()).mean() + 1e-12, weights.mean() + 1e-12


def photos_of(rays: RayBundle) -> Int64[Tensor, " ray"]:
    """The photo that each training ray came from."""
    assert rays.camera_indices is not None
    return rays.camera_indices[:, 0]


def spreads_of(rays: RayBundle) -> Float[Tensor, " ray"]:
    """The width of each ray's pixel at a distance of 1."""
    return rays.pixel_area[:, 0].sqrt()


def pixel_grid(height: int, width: int, device: torch.device) -> Float[Tensor, "pixel 4"]:
    """Every pixel, row by row, as models take them: its centre (x, y) in [0, 1]², then the photo's width and height."""
    xs, ys = ((torch.arange(count, device=device) + 0.5) / count for count in (width, height))
    x, y = torch.meshgrid(xs, ys, indexing="xy")
    return torch.stack([x, y, torch.full_like(x, width), torch.full_like(x, height)], -1).view(-1, 4)


@fused
def median_depth(
    distances: Float[Tensor, "ray sample"], weights: Float[Tensor, "ray sample"], far: Float[Tensor, " ray"]
) -> Float[Tensor, "ray 1"]:
    """Where half of a ray's light is gone, or `far` if it never is. A mean could fall between surfaces."""
    reached = weights.cumsum(-1) >= 0.5
    first = torch.cat([reached[:, :1], reached[:, 1:] & ~reached[:, :-1]], -1)
    return torch.where(reached[:, -1:], torch.where(first, distances, 0).sum(-1, keepdim=True), far[:, None])
