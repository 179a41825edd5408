"""What both methods share: looks, bounds, and rendering whole views.

Rendering has two stages. `march` finds what rays hit, and cannot see a look; `shade` colours the result.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Float, Int64
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.base_model import Model, ModelConfig
from torch import Tensor
from torch.nn import functional as F

from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.kernels.course import dot
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.select import BackendName, select_backend
from nerfw_ns.models.bounds import RayBounds
from nerfw_ns.models.exports import on_surfaces
from nerfw_ns.models.looks import Looks
from nerfw_ns.scene import Scene

Marched = dict[str, Tensor]
"""Tensors with one row per ray. Always `origins`, `directions`, `depth` and `accumulation`."""
Outputs = dict[str, Tensor]


@dataclass
class WildModelConfig(ModelConfig):
    SIZES: ClassVar[tuple[str, ...]] = ("use_appearance", "use_transient", "appearance_size", "transient_size")
    """The fields that shape the parameters. A resumed run takes them from its checkpoint."""

    enable_collider: bool = False
    """Unused: near and far planes come from the data."""
    use_appearance: bool = True
    """Give each photo its own light and colour. Off, this is NeRF-U."""
    use_transient: bool = True
    """Explain passers-by with a transient field. Off, this is NeRF-A; with both off, plain NeRF."""
    backend: BackendName = "auto"
    """Which kernels to run. `auto` takes the fastest that work on the device."""
    appearance_size: int = 48
    """Length of an appearance code."""
    transient_size: int = 16
    """Length of a transient code."""
    beta_min: float = 0.03
    """Added to every ray's uncertainty β."""
    transient_weight: float = 0.01
    """λ_u, the weight of the penalty on transient density."""
    near_share: float = 0.5
    """Rays start this share of the way from the camera to the nearest sparse points."""
    look_prior: float = 1e-2
    """When a look is fitted to a new photo, how strongly it is held to the training photos' looks."""
    lpips_net: Literal["alex", "vgg"] = "alex"
    """The network behind the LPIPS score."""


class WildModel(Model):
    config: WildModelConfig
    progress: Tensor
    """How much of the training is done, from 0 to 1. Every schedule follows it."""

    BEYOND: ClassVar[float]
    """How far past the scene's centre rays run."""
    FIT_PIXELS: ClassVar[int]
    """How many pixels a look is fitted to."""

    def populate_modules(self) -> None:
        self.scene: Scene = self.kwargs["scene"]
        self.looks = Looks(self.scene, self.config.appearance_size, self.config.use_appearance)
        self.bounds = RayBounds(self.scene, self.config.near_share, self.BEYOND)
        self.register_buffer("progress", torch.ones(()), persistent=False)
        self.step = 0
        self.held_out_look: Callable[[int], Tensor] = lambda photo: self.looks.default()
        """The pipeline, which can read photos, replaces this with the fit to a photo's left half."""
        self.viewer_frame: Callable[[Cameras, OrientedBox | None], Outputs] | None = None
        """An open viewer draws its frames with this, in the look that its panel shows."""

    def kernels(self) -> TorchBackend:
        return select_backend(self.config.backend, self.device)

    def update_to_step(self, step: int) -> None:
        self.step = step

    @abstractmethod
    def march(self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor) -> Marched:
        """Trace rays [ray, 3] between distances [ray], with no randomness."""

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
    def march_rays(self, rays: RayBundle) -> Marched:
        """March a flat bundle from any source, within its own `nears` and `fars` if it has any."""
        origins, directions = rays.origins.to(self.device).contiguous(), rays.directions.to(self.device)
        directions = directions * dot(directions, directions).clamp(min=1e-24).rsqrt()[:, None]
        one_camera = bool((origins == origins[0]).all())
        near, far = self.bounds(origins, directions, self.bounds.clearance(origins[:1] if one_camera else origins))
        if rays.nears is not None and rays.fars is not None:
            near = rays.nears.to(near)[:, 0].clamp(max=1e3)
            far = torch.maximum(torch.minimum(rays.fars.to(far)[:, 0], self.bounds.far(origins)), near)
        return self.march(origins, directions, near, far)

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
        rgb = self.shade(marched, look[None], pixels)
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

    def render(
        self, rays: RayBundle, look: Float[Tensor, " code"], photo: int | None = None, normals: bool = False
    ) -> Outputs:
        """Outputs [height, width, channel] for an image of rays. `photo` numbers the photo whose view this is."""
        height, width = rays.shape
        flat, chunk = rays.flatten(), self.config.eval_num_rays_per_chunk
        pixels = None if photo is None else pixel_grid(height, width, self.device)
        trained = photo if photo is not None and photo < self.num_train_data else None
        parts = [
            self.render_marched(
                self.march_rays(flat[at : at + chunk]),
                look,
                None if pixels is None else pixels[at : at + chunk],
                trained,
                normals,
            )
            for at in range(0, height * width, chunk)
        ]
        return {name: torch.cat([part[name] for part in parts]).view(height, width, -1) for name in parts[0]}

    def look_of(self, photo: int) -> Float[Tensor, " code"]:
        """A training photo's own code, or a held-out photo's by the scoring protocol."""
        return self.looks.of(photo) if photo < self.num_train_data else self.held_out_look(photo)

    def get_outputs(self, ray_bundle: RayBundle) -> Outputs:  # type: ignore[override]
        if self.training:
            clearance = self.bounds.photo_clearance[photos_of(ray_bundle)]
            return self.training_outputs(ray_bundle, *self.bounds(ray_bundle.origins, ray_bundle.directions, clearance))
        # The exporters' loose rays come from many photos, but the result should be in one light.
        marched = self.march_rays(ray_bundle)
        solid = on_surfaces(marched["origins"] + marched["directions"] * marched["depth"], marched["accumulation"])
        outputs = self.render_marched(marched, self.looks.default(), normals=True)
        return outputs | {"accumulation": outputs["accumulation"] * solid}

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Outputs:
        if self.viewer_frame is not None:
            return self.viewer_frame(camera, obb_box)
        rays = camera.generate_rays(camera_indices=0, keep_shape=True, obb_box=obb_box)
        return self._render_for_host(rays, camera.metadata)

    def get_outputs_for_camera_ray_bundle(self, camera_ray_bundle: RayBundle) -> Outputs:
        return self._render_for_host(camera_ray_bundle, camera_ray_bundle.metadata)

    @exit_on_input_error()
    def _render_for_host(self, rays: RayBundle, metadata: dict[str, Any] | None) -> Outputs:
        """Our datasets' cameras say which `photo` they took; the host's `cam_idx` asks for a training photo's look."""
        photo, chosen = (_first((metadata or {}).get(key)) for key in ("photo", "cam_idx"))
        if chosen is not None and not 0 <= chosen < self.num_train_data:
            raise InputError(f"There is no camera {chosen}. Give a --camera-idx from 0 to {self.num_train_data - 1}.")
        source = photo if chosen is None else chosen
        outputs = self.render(rays, self.looks.default() if source is None else self.look_of(source), photo, True)
        return {name: value.to(rays.origins.device) for name, value in outputs.items()}

    def get_rgba_image(self, outputs: Outputs, output_name: str = "rgb") -> Tensor:
        return torch.cat([outputs[output_name], outputs["accumulation"]], -1)

    def get_metrics_dict(self, outputs: Outputs, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"psnr": -10 * F.mse_loss(outputs["rgb"].detach(), batch["image"]).log10()}


def photos_of(rays: RayBundle) -> Int64[Tensor, " ray"]:
    """The photo that each training ray came from."""
    assert rays.camera_indices is not None
    return rays.camera_indices[:, 0]


def pixel_grid(height: int, width: int, device: torch.device) -> Float[Tensor, "pixel 4"]:
    """Every pixel, row by row, as models take them: its centre (x, y) in [0, 1]², then the photo's width and height."""
    xs, ys = ((torch.arange(count, device=device) + 0.5) / count for count in (width, height))
    x, y = torch.meshgrid(xs, ys, indexing="xy")
    return torch.stack([x, y, torch.full_like(x, width), torch.full_like(x, height)], -1).view(-1, 4)


def median_depth(
    distances: Float[Tensor, "ray sample"], weights: Float[Tensor, "ray sample"], far: Float[Tensor, " ray"]
) -> Float[Tensor, "ray 1"]:
    """Where half of a ray's light is gone, or `far` if it never is. A mean could fall between surfaces."""
    index = (weights.cumsum(-1) < 0.5).sum(-1, keepdim=True)
    return torch.cat([distances, far[:, None]], -1).gather(1, index)


def _first(value: Any) -> int | None:
    return None if value is None else int(torch.as_tensor(value).flatten()[0])
