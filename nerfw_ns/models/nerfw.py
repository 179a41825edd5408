"""The fast model: a hash grid, a proposal grid, and colour worked out once per ray."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from jaxtyping import Bool, Float
from nerfstudio.cameras.rays import RayBundle
from torch import Tensor, nn

from nerfw_ns.fields.geometry import GeometryField
from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.fields.shading import CameraResponse, SkyShader, SurfaceShader
from nerfw_ns.fields.transient import TransientField
from nerfw_ns.kernels.course import Course, Samples, to_grid
from nerfw_ns.kernels.reference import Proposal
from nerfw_ns.models.base import Marched, Outputs, WildModel, WildModelConfig, median_depth, photos_of
from nerfw_ns.models.objective import Objective
from nerfw_ns.models.open_ground import OpenGround

GROUND_THICKNESS = 1e9
"""A ray that comes down on the ground plane spends its last sample there, on an interval too long to pass."""
CLOUD_NOISE = 0.04
"""The smooth sky is expected to miss by this much more than a surface, so that clouds are not taken for occluders."""


class Trace(NamedTuple):
    marched: Marched
    course: Course
    samples: Samples
    weights: Float[Tensor, "ray sample"]
    grounded: Bool[Tensor, " ray"]
    """Whether the last sample is on the ground plane."""


@dataclass
class NerfwModelConfig(WildModelConfig):
    SIZES: ClassVar[tuple[str, ...]] = (
        *WildModelConfig.SIZES,
        *("levels", "features_per_level", "finest_resolution", "log2_entries", "hidden_size", "shader_size"),
        *("proposal_resolution", "proposal_bins", "num_samples", "transient_resolution", "transient_log2_entries"),
    )

    _target: type = field(default_factory=lambda: NerfwModel)
    levels: int = 8
    """Levels of the hash grid."""
    features_per_level: int = 4
    """1, 2, 4 or 8."""
    finest_resolution: int = 1024
    """Cells across the finest level. The landmark takes the middle half."""
    log2_entries: int = 17
    """Size of each level's table."""
    hidden_size: int = 64
    """Width of the density network, and of the features that it composites."""
    shader_size: int = 96
    """Width of the colour network."""
    proposal_resolution: int = 96
    """Cells across the proposal grid."""
    proposal_bins: int = 96
    """Points per ray at which the proposal grid is read."""
    proposal_interval: int = 4
    """Steps between updates of the proposal grid."""
    num_samples: int = 20
    """Points per ray at which the field is read."""
    transient_resolution: int = 64
    """Cells across a photo in the transient field's finest level."""
    transient_log2_entries: int = 19
    """Size of each level's table in the transient field."""
    look_noise: float = 0.25
    """Width of the noise added to appearance codes in training. It makes a look carry from part of a photo to all."""
    loss: Objective = field(default_factory=Objective)
    """Weights of the loss's terms."""


class NerfwModel(WildModel):
    config: NerfwModelConfig
    BEYOND = 16.0
    FIT_PIXELS = 4096

    def populate_modules(self) -> None:
        super().populate_modules()
        config = self.config
        self.extent = 1.0 if self.scene.bounded else 2.0
        finest = round(config.finest_resolution * self.extent / 2)
        grid = HashGrid(config.levels, config.features_per_level, 16, finest, config.log2_entries)
        self.geometry = GeometryField(grid, config.hidden_size, self.extent)
        self.proposal = nn.Parameter(torch.full((config.proposal_resolution,) * 3, -1.0))
        self.surface = SurfaceShader(config.hidden_size, config.appearance_size, config.shader_size)
        self.response = CameraResponse(config.appearance_size)
        self.sky = None if self.scene.bounded else SkyShader(config.appearance_size)
        ground = self.scene.ground
        self.open_ground = None if ground is None else OpenGround(self.scene.points, ground, self.extent)
        self.transient = None
        if config.use_transient:
            self.transient = TransientField(
                self.num_train_data,
                config.transient_size,
                config.hidden_size + 1,
                config.transient_resolution,
                config.transient_log2_entries,
            )

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        groups: dict[str, list[nn.Parameter]] = {"grids": [], "networks": [], "codes": [], "proposal": []}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad and parameter.numel():
                special = (("table", "grids"), ("codes", "codes"), ("proposal", "proposal"))
                groups[next((group for word, group in special if word in name), "networks")].append(parameter)
        return {name: parameters for name, parameters in groups.items() if parameters}

    def _proposal(self) -> Proposal:
        return Proposal(self.proposal, self.config.proposal_bins, self.extent)

    def _trace(
        self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, jitter: Tensor, blur_ground: bool = False
    ) -> Trace:
        floor = self.bounds.to_ground(origins, directions)
        grounded = (near < floor) & (floor < far)
        far = torch.where(grounded, floor, far)
        course = Course.plan(origins, directions, near, far)
        samples = self.kernels().sample(course, self._proposal(), jitter, self.config.num_samples)
        if self.bounds.ground is not None:
            landing = origins + directions * far[:, None]
            if blur_ground and self.scene.ground_blur:
                landing[:, :2] += self.scene.ground_blur * torch.randn_like(landing[:, :2])
            samples.positions[:, -1] = torch.where(
                grounded[:, None], to_grid(landing, self.extent), samples.positions[:, -1]
            )
            samples.distances[:, -1] = torch.where(grounded, far, samples.distances[:, -1])
            samples.lengths[:, -1].masked_fill_(grounded, GROUND_THICKNESS)
        weights, features = self.geometry(samples, self.kernels())
        accumulation = weights.sum(-1, keepdim=True)
        marched = {
            "origins": origins,
            "directions": directions,
            "accumulation": accumulation,
            "features": features * (1 / (accumulation + 0.01)),
        }
        return Trace(marched, course, samples, weights, grounded)

    def march(self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor) -> Marched:
        trace = self._trace(origins, directions, near, far, torch.full_like(near, 0.5))
        nothing = origins.norm(dim=-1) + 2 if self.scene.bounded else self.bounds.far(origins)
        return trace.marched | {
            "depth": median_depth(trace.samples.distances, trace.weights, nothing),
            "accumulation": trace.marched["accumulation"].clamp(0, 1),
        }

    def shade(self, marched: Marched, look: Tensor, pixels: Tensor | None = None) -> Tensor:
        return self._shade(marched, look, pixels)[0]

    def _shade(self, marched: Marched, look: Tensor, pixels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The colour, and the part of it that the surface adds to the bare sky."""
        surface, opacity = self.surface(marched["features"], marched["directions"], look), marched["accumulation"]
        if self.sky is None:
            added = opacity * (self.response(surface, opacity, look, None) - 1)
            return 1 + added, added
        background = self.sky(marched["directions"], look)
        added = opacity * (surface - background)
        return self.response(background + added, opacity, look, pixels), added

    def transient_outputs(self, marched: Marched, look: Tensor, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        outputs = self._transient(marched, photos, pixels, rgb)
        return {name: outputs[name] for name in ("rgb_full", "rgb_transient", "transient_alpha", "beta")}

    def _transient(self, marched: Marched, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        """Joint compositing, for transient density that lies wholly before the first static sample."""
        assert self.transient is not None
        opacity = marched["accumulation"].detach()
        seen = torch.cat([marched["features"].detach() * opacity, opacity], -1)
        layer = self.transient(photos, pixels[:, :2], seen, self.kernels())
        alpha = -torch.expm1(-layer.optical_depth.detach())
        return {
            "rgb_full": torch.lerp(rgb.detach(), layer.rgb, alpha),
            "rgb_transient": alpha * layer.rgb,
            "transient_alpha": alpha,
            "beta": alpha * layer.beta + self.config.beta_min,
            "transient_depth": layer.optical_depth,
            "noise": layer.noise if self.sky is None else layer.noise + CLOUD_NOISE * (1 - opacity),
        }

    def normals(self, points: Tensor) -> Tensor:
        normals, ground = self.geometry.normals(points, self.kernels()), self.bounds.ground
        if ground is None:
            return normals
        return torch.where(((points @ ground[:3] + ground[3]).abs() < 1e-4)[:, None], ground[:3], normals)

    def training_outputs(self, rays: RayBundle, near: Tensor, far: Tensor) -> Outputs:
        photos, pixels = photos_of(rays), rays.metadata["pixel"]
        jitter = torch.rand_like(near)
        marched, course, samples, weights, grounded = self._trace(
            rays.origins, rays.directions, near, far, jitter, blur_ground=True
        )
        edges = samples.edges
        weights = weights.masked_fill(samples.lengths == GROUND_THICKNESS, 0)  # To the losses, the ground is behind.
        look = self.looks(photos)
        noisy = look
        if self.config.look_noise and self.config.use_appearance:
            noisy = look + self.config.look_noise * (torch.rand_like(look) - 0.5)
        rgb, added = self._shade(marched, noisy, pixels)
        outputs: dict[str, Any] = {
            "rgb": rgb,
            "sky": (rgb - added).detach(),
            "edges": edges,
            "weights": weights,
            "course": course,
            "look": look,
            "grounded": grounded,
        }
        if self.open_ground is not None:
            outputs["in_the_open"] = self.open_ground(samples.positions) & (samples.distances < course.closest[:, None])
        if self.transient is not None:
            outputs |= self._transient(marched, photos, pixels, rgb)
        if self.step % self.config.proposal_interval == 0 or self.step < 100:
            outputs["proposal_loss"] = self.kernels().proposal_loss(course, self._proposal(), jitter, edges, weights)
        return outputs

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Tensor], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        return self.config.loss.terms(outputs, batch, self.config.transient_weight, self.progress, self.sky is not None)
