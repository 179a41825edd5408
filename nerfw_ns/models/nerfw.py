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
from nerfw_ns.models.base import Marched, Outputs, WildModel, WildModelConfig, median_depth
from nerfw_ns.models.losses import depth_loss, distortion_loss, matte_loss, uncertainty_terms


GROUND_THICKNESS = 1e9
"""A ray that comes down on the ground plane spends its last sample there, on an interval too long to pass."""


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
    transient_log2_entries: int = 17
    """Size of each level's table in the transient field."""
    depth_weight: float = 0.05
    """Pull of rays through sparse points towards those points."""
    ground_weight: float = 0.002
    """Pull of descending rays towards the ground plane."""
    distortion_weight: float = 0.01
    """Pull of each ray's weight together."""
    sky_weight: float = 0.002
    """Penalty on density where the sky alone would explain the pixel."""
    code_noise: float = 0.25
    code_decay: float = 1e-4
    clutter: float = 0.5
    noise_min: float = 0.012
    noise_max: float = 0.06
    posterior: float = 1.0
    sky_tolerance: float = 0.06
    x: dict[str, float] = field(default_factory=dict)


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

    def _trace(self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, jitter: Tensor) -> Trace:
        floor = self.bounds.to_ground(origins, directions)
        grounded = (near < floor) & (floor < far)
        far = torch.where(grounded, floor, far)
        course = Course.plan(origins, directions, near, far)
        samples = self.kernels().sample(course, self._proposal(), jitter, self.config.num_samples)
        if self.bounds.ground is not None:
            samples.positions[:, -1] = torch.where(
                grounded[:, None], to_grid(origins + directions * far[:, None], self.extent), samples.positions[:, -1]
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
        nothing = origins.norm(dim=-1) + (2.0 if self.scene.bounded else self.BEYOND)
        return trace.marched | {
            "depth": median_depth(trace.samples.distances, trace.weights, nothing),
            "accumulation": trace.marched["accumulation"].clamp(0, 1),
        }

    def shade(self, marched: Marched, look: Tensor, pixels: Tensor | None = None) -> Tensor:
        return self._shade(marched, look, pixels)[0]

    def _shade(self, marched: Marched, look: Tensor, pixels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The colour, and the part of it that the surface adds to the bare sky."""
        surface = self.surface(marched["features"], marched["directions"], look)
        if self.sky is None:
            background, surface = torch.ones_like(surface), self.response(surface, look, None)
            added = marched["accumulation"] * (surface - background)
            return background + added, added
        background = self.sky(marched["directions"], look)
        added = marched["accumulation"] * (surface - background)
        return self.response(background + added, look, pixels), added

    def transient_outputs(self, marched: Marched, look: Tensor, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        outputs = self._transient(marched, photos, pixels, rgb)
        return {name: outputs[name] for name in ("rgb_full", "rgb_transient", "transient_alpha", "beta")}

    def _transient(self, marched: Marched, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        """Joint compositing, for transient density that lies wholly before the first static sample."""
        assert self.transient is not None
        seen = torch.cat([marched["features"] * marched["accumulation"], marched["accumulation"]], -1).detach()
        layer = self.transient(photos, pixels, seen, self.kernels())
        alpha = -torch.expm1(-layer.optical_depth.detach())
        return {
            "rgb_full": torch.lerp(rgb.detach(), layer.rgb, alpha),
            "rgb_transient": alpha * layer.rgb,
            "transient_alpha": alpha,
            "beta": alpha * layer.beta + self.config.beta_min,
            "transient_depth": layer.optical_depth,
            "noise": self.config.noise_min + (self.config.noise_max - self.config.noise_min) * layer.noise + (0 if self.sky is None else self.config.x.get("skynoise", 0.04) * (1 - seen[:, -1:])),
        }

    def normals(self, points: Tensor) -> Tensor:
        normals, ground = self.geometry.normals(points, self.kernels()), self.bounds.ground
        if ground is None:
            return normals
        return torch.where(((points @ ground[:3] + ground[3]).abs() < 1e-4)[:, None], ground[:3], normals)

    def training_outputs(self, rays: RayBundle, near: Tensor, far: Tensor) -> Outputs:
        photos, pixels = rays.camera_indices[:, 0], rays.metadata["pixel"]
        jitter = torch.rand_like(near)
        marched, course, samples, weights, grounded = self._trace(rays.origins, rays.directions, near, far, jitter)
        edges = samples.edges
        weights = weights.masked_fill(samples.lengths == GROUND_THICKNESS, 0)
        look = self.looks(photos)
        noisy = look
        if self.config.code_noise and self.config.use_appearance:
            noisy = look + self.config.code_noise * (torch.rand_like(look) - 0.5)
        rgb, added = self._shade(marched, noisy, pixels)
        outputs: dict[str, Any] = {
            "rgb": rgb,
            "sky": (rgb - added).detach(),
            "accumulation": marched["accumulation"],
            "edges": edges,
            "weights": weights,
            "course": course,
            "look": look,
            "grounded": grounded,
        }
        if self.transient is not None:
            outputs |= self._transient(marched, photos, pixels, rgb)
        if self.step % self.config.proposal_interval == 0 or self.step < 100:
            outputs["proposal_loss"] = self.kernels().proposal_loss(course, self._proposal(), jitter, edges, weights)
        return outputs

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Tensor], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        config, photo, counts = self.config, batch["image"], batch["counts"]
        edges, weights, course = outputs["edges"], outputs["weights"], outputs["course"]
        miss = outputs["rgb"] - photo
        losses, trust = {}, counts
        if self.transient is not None:
            matte, occluded = matte_loss((miss - config.x.get("k", 0.5) * miss.mean(-1, True)).detach(), outputs["transient_depth"], outputs["noise"], config.clutter / (1 - config.x.get("k", 0.5)))
            colour, log_beta = uncertainty_terms(outputs["rgb_full"], photo, outputs["beta"])
            losses["matte"] = (counts * matte).mean()
            losses["transient_colour"] = config.x.get('tc', 0.5) * (counts * colour).mean()
            losses["log_beta"] = config.x.get('tc', 0.5) * (counts * log_beta).mean()
            losses["transient_density"] = config.transient_weight * outputs["transient_depth"].mean()
            lo, hi = config.x.get("lo", 0.2), config.x.get("hi", 0.7)
            doubt = ((outputs["transient_alpha"] - lo) / (hi - lo)).clamp(0, 1) * (1 - config.posterior * (1 - occluded))
            trust = counts * (1 - (self.progress / config.x.get("ramp", 0.15)).clamp(max=config.x.get("cap", 0.99)) * doubt)
        huber = config.x.get("huber", 0.2)
        losses["static_colour"] = 2 * (trust * torch.nn.functional.huber_loss(outputs["rgb"], photo, reduction="none", delta=huber)).mean()
        losses["distortion"] = config.distortion_weight * distortion_loss(edges, weights).mean()
        if sparse := len(batch["distance"]):
            target = Course(*(part[:sparse] for part in course)).fraction(batch["distance"])
            pull = depth_loss(edges[:sparse], weights[:sparse], target, outputs["grounded"][:sparse])
            losses["depth"] = config.depth_weight * (pull * counts[:sparse, 0]).mean()
        like_sky = torch.exp(-(outputs["sky"] - photo).square().mean(-1) / config.sky_tolerance**2)
        haze = torch.where(outputs["grounded"], config.ground_weight, config.sky_weight * like_sky * counts[:, 0])
        opacity = weights.sum(-1)
        if self.sky is not None:
            haze = haze + config.x.get("bin", 0.004) * (1 - opacity)
        losses["haze"] = (haze * opacity).mean()
        if config.use_appearance:
            losses["look"] = config.code_decay * outputs["look"].square().sum(-1).mean()
        if "proposal_loss" in outputs:
            losses["proposal"] = outputs["proposal_loss"]
        return losses
