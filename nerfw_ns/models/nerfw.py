"""The fast model, assembled from the parts in `fields/`. This file only passes their records from one to the next."""

from __future__ import annotations

import pkgutil
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import torch
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.configs.base_config import PrintableConfig
from torch import Tensor, nn

from nerfw_ns.errors import InputError
from nerfw_ns.fields import parts
from nerfw_ns.fields.ending import Ending, EndingSettings
from nerfw_ns.fields.estimate import EstimateSettings, crowding
from nerfw_ns.fields.ground import GroundSettings
from nerfw_ns.fields.occluders import OccluderSettings
from nerfw_ns.fields.parts import Batch, Likeness, Occlusion, Part, Rays, Sight, Step
from nerfw_ns.fields.relighting import Lights, LightShare
from nerfw_ns.fields.sky import SkySettings
from nerfw_ns.fields.static import FieldSettings
from nerfw_ns.kernels.check import Sizes
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.precision import full_precision
from nerfw_ns.kernels.spacing import dot
from nerfw_ns.models.base import Marched, Outputs, WildModel, WildModelConfig, median_depth, photos_of, spreads_of
from nerfw_ns.models.objective import Objective
from nerfw_ns.settings import SIZE, Range

_NOISE_ROWS = 512
"""The noise on a batch's looks repeats after so many rays if they divide it, as drawing it is slow."""
_KINDS = {
    "field": parts.StaticField,
    "response": parts.Response,
    "background": parts.Background,
    "ground": parts.Ground,
    "occluders": parts.Occluders,
    "recognition": parts.Recognition,
    "poses": parts.Poses,
}


@dataclass
class Parts(PrintableConfig):
    """The class of each part, as `module:Class`, or `off`."""

    field: Annotated[str, SIZE] = "nerfw_ns.fields.static:GridField"
    """The place itself. It cannot be off."""
    response: Annotated[str, SIZE] = "nerfw_ns.fields.response:CameraResponse"
    """What each photo's camera made of the light."""
    background: Annotated[str, SIZE] = "nerfw_ns.fields.sky:Sky"
    """The sky. Off, it is black, or white in a synthetic scene."""
    ground: Annotated[str, SIZE] = "nerfw_ns.fields.ground:GroundPlane"
    """The plane on which the photographers stand."""
    occluders: Annotated[str, SIZE] = "nerfw_ns.fields.occluders:TransientField"
    """Passers-by. `--pipeline.model.use-transient False` also switches them off."""
    recognition: Annotated[str, SIZE] = "nerfw_ns.fields.estimate:PhotoRecognition"
    """What a pretrained model sees in each photo. Off, nothing is downloaded."""
    poses: Annotated[str, SIZE] = "off"
    """`nerfw_ns.fields.poses:RigidPoses` refines the poses. That helps only if they are rough."""

    def find(self, role: str) -> type[Part] | None:
        name, flag = getattr(self, role), f"--pipeline.model.parts.{role}"
        if name == "off" and role != "field":
            return None
        try:
            kind = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"{flag} is {name}, which cannot be imported ({error}). Give it as module:Class."
            ) from error
        if not (isinstance(kind, type) and issubclass(kind, _KINDS[role])):
            raise InputError(
                f"{flag} is {name}, but must be a subclass of nerfw_ns.fields.parts.{_KINDS[role].__name__}."
            )
        return kind


@dataclass
class NerfwModelConfig(
    OccluderSettings, EstimateSettings, EndingSettings, GroundSettings, SkySettings, FieldSettings, WildModelConfig
):
    """Each part declares its own settings, in its own file."""

    _target: type = field(default_factory=lambda: NerfwModel)
    near_share: Annotated[float, Range(0.0, 1.0)] = 0.25
    """Rays start this share of the way from the camera to the nearest sparse points."""
    look_noise: Annotated[float, Range(0.0, 10.0)] = 0.25
    """Width of the noise added to appearance codes in training. It makes a look carry from part of a photo to all."""
    loss: Objective = field(default_factory=Objective)
    """Weights of the loss's terms."""
    parts: Parts = field(default_factory=Parts)
    """Which parts the model is made of."""

    def check(self, rays: int) -> None:
        super().check(rays)
        for role in _KINDS:
            self.parts.find(role)

    def _floats_needed(self, rays: int) -> int:
        encoding = self.levels * self.features_per_level
        per_ray = self.num_samples * self.max_split * (2 * encoding + 12) + 8 * self.shader_size
        return 4 * encoding * 2**self.log2_entries + rays * per_ray


class NerfwModel(WildModel):
    config: NerfwModelConfig
    BEYOND = 16.0
    FIT_PIXELS = 4096
    _noise_widths: Tensor

    def populate_modules(self) -> None:
        super().populate_modules()
        self.field: parts.StaticField = self._build("field")
        self.response: parts.Response | None = self._build("response")
        self.background: parts.Background | None = self._build("background")
        self.ground: parts.Ground | None = self._build("ground")
        self.occluders: parts.Occluders | None = self._build("occluders") if self.config.use_transient else None
        self.recognition = self._build("recognition")
        self.poses = self._build("poses")
        self.ending = Ending(self.config, self.scene, None if self.ground is None else self.scene.ground)
        self.light_share = LightShare(
            len(self.scene.train_names), self.config.appearance_size, self.config.loss.relighting, self.looks.enabled
        )
        if self.occluders is None and self.config.use_transient:  # On a copy, so that config.yml keeps what was given.
            self.config = replace(self.config, use_transient=False)
        layout = GridLayout.build(4, self.config.features_per_level, base_resolution=5, growth=2.3, log2_entries=11)
        self._kernel_sizes = Sizes(
            48, self.config.num_samples, self.config.proposal_bins, self.config.hidden_size, layout
        )
        in_light = torch.arange(self._look_size()) < self.config.appearance_size
        self.register_buffer("_noise_widths", self.config.look_noise * in_light.float(), persistent=False)
        if self.ground is None:
            self.bounds.ground = None

    def _look_size(self) -> int:
        return self.config.appearance_size + getattr(self.config.parts.find("response"), "LOOK_SIZE", 0)

    def _build(self, role: str) -> Any:
        kind = self.config.parts.find(role)
        return None if kind is None else kind.build(self.config, self.scene)

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        groups: dict[str, list[nn.Parameter]] = {}
        of_parts = (part.groups() for part in self.parts())
        for owned in ({"codes": [self.looks.codes]}, *of_parts, {"codes": [self.light_share.value]}):
            for name, parameters in owned.items():
                groups.setdefault(name, []).extend(value for value in parameters if value.requires_grad)
        return {name: parameters for name, parameters in groups.items() if parameters}

    def default_rates(self) -> dict[str, float]:
        return {name: rate for part in self.parts() for name, rate in part.RATES.items()}

    def phase(self, step: int) -> Hashable:
        phases = tuple(part.phase(step) for part in (self.field, self.poses) if part is not None)
        return None if None in phases else (*phases, self.light_share.learns(step))

    def _aim(
        self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, spreads: Tensor | None, training: bool
    ) -> Rays:
        rays = Rays(origins, directions, near, far, torch.zeros_like(near, dtype=torch.bool), None, spreads)
        return rays if self.ground is None else self.ground.land(rays, self.progress if training else None)

    def march(
        self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, spreads: Tensor | None = None,
        width: int | None = None,
    ) -> Marched:  # fmt: skip
        with self.fusing():
            rays = self._aim(origins, directions, near, far, spreads, training=False)
            nothing = _beyond_the_cube(origins) if self.scene.bounded else self.bounds.far(origins)
            if width is not None and (swept := self.field.sweep(rays, width, self.kernels())) is not None:
                features, opacity = swept.features, swept.opacity
                depth = torch.where(opacity >= 0.5, swept.depth, nothing[:, None])
            else:
                hits = self.field.trace(rays, self.kernels(), None)
                features, opacity = hits.features, hits.opacity
                depth = median_depth(hits.samples.distances, hits.weights, nothing)
        seen = {"features": features, "depth": depth, "accumulation": opacity.clamp(0, 1)}
        return seen | {"origins": origins, "directions": directions}

    def shade(self, marched: Marched, look: Tensor, pixels: Tensor | None = None) -> Tensor:
        cloudy = self.background is not None and self.background.has_clouds()
        # A look that is being fitted is nobody's.
        likeness = self.looks.likeness(look) if cloudy and not look.requires_grad else None
        hit = (marched["features"], marched["accumulation"], marched["directions"])
        with self.fusing():
            return self._shade(*hit, look, self.light_share(look), pixels, likeness)[0]

    def _shade(
        self,
        features: Tensor,
        opacity: Tensor,
        directions: Tensor,
        look: Tensor,
        lights: Lights,
        pixels: Tensor | None,
        likeness: Likeness | None = None,
        glance: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The colour, and the part of it that the surface adds to the bare background."""
        light, on_surfaces = lights
        surface = self.field.colour(features, directions if glance is None else glance, on_surfaces)
        with full_precision(features.device):
            behind = float(self.scene.bounded) if self.background is None else self.background(directions, light)
            clouds = (
                None if self.background is None or likeness is None else self.background.clouds(directions, likeness)
            )
            if self.scene.bounded and self.response is not None:  # No camera saw a synthetic scene's white.
                surface = self.response(surface, opacity, look, None)
            rgb, added = _mix(surface, opacity, behind, clouds)
            if self.scene.bounded or self.response is None:
                return rgb, added
            return self.response(rgb, opacity, look, pixels), added

    def transient_outputs(self, marched: Marched, look: Tensor, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        with self.fusing():
            prior = None if self.recognition is None else self.recognition(photos, pixels)
        occlusion = self._occlude(Sight(photos, pixels, marched["features"], marched["accumulation"], prior), rgb, True)
        assert occlusion is not None
        return {name: getattr(occlusion, name) for name in ("rgb_full", "rgb_transient", "transient_alpha", "beta")}

    def _occlude(self, sight: Sight, rgb: Tensor, shown: bool = False) -> Occlusion | None:
        """Joint compositing, for transient density that lies wholly before the first static sample."""
        if self.occluders is None:
            return None
        with self.fusing(), full_precision(rgb.device):
            layer = self.occluders.see(sight, self.kernels())
            if shown:
                layer = self.occluders.portray(sight, layer, rgb)
            return Occlusion(
                *_lay_over(layer, rgb.detach(), float(self.config.beta_min)), layer.optical_depth, layer.noise
            )

    def normals(self, points: Tensor) -> Tensor:
        normals = self.field.normals(points, self.kernels())
        return normals if self.ground is None else self.ground.normals(points, normals)

    def training_outputs(self, rays: RayBundle, near: Tensor, far: Tensor) -> dict[str, Any]:
        """The host wants a dictionary. The metrics read its `rgb` and `occluded`, and the loss the rest."""
        photos, pixels = photos_of(rays), rays.metadata["pixel"]
        origins, directions, spreads = rays.origins, rays.directions, spreads_of(rays)
        if self.poses is not None:
            origins, directions = self.poses(origins, directions, self.poses.corrections(photos, self.step))
        prior = None if self.recognition is None else self.recognition(photos, pixels)
        origins, directions, expected = self.ending.aim(origins, directions, photos, pixels, prior)
        traced = self._aim(origins, directions, near, far, spreads, training=True)
        hits = self.field.trace(traced, self.kernels(), self.step)
        traced = traced._replace(origins=origins.detach(), directions=directions.detach())
        noisy = look = self.looks(photos)
        if self.config.look_noise and self.config.use_appearance:
            rows = len(look) if len(look) % _NOISE_ROWS else _NOISE_ROWS
            noise = look.new_empty(rows, look.shape[1]).uniform_(-0.5, 0.5)
            noisy = torch.addcmul(look.view(-1, *noise.shape), noise, self._noise_widths).view_as(look)
        likeness = Likeness(photos, torch.ones_like(near[:, None])) if self.config.use_appearance else None
        lights, price = self.light_share.in_training(noisy, look, hits.course.spread, spreads, self.step)
        rgb, added = self._shade(
            hits.features, hits.opacity, traced.directions, noisy, lights, pixels, likeness, expected.glance
        )
        occlusion = self._occlude(Sight(photos, pixels, hits.features.detach(), hits.opacity.detach(), prior), rgb)
        step = Step(
            traced, hits, photos, pixels, look, rgb, rgb.detach() - added, occlusion, self.progress, prior, expected
        )
        return {"rgb": rgb, "occluded": occlusion and occlusion.transient_alpha, "step": step, "price": price}

    def get_loss_dict(
        self, outputs: dict[str, Any], batch: dict[str, Tensor], metrics_dict: Any = None
    ) -> dict[str, Tensor]:
        step, photos = outputs["step"], Batch.of(_without_strays(outputs, batch))
        with self.fusing():
            if step.occlusion is not None:
                step = step._replace(crowding=crowding(self.config, step, photos))
            terms = self.config.loss.terms(step, photos, self.parts(), partial(self.ending, unmasked=batch["counts"]))
        return terms | ({"relighting": outputs["price"]} if self.looks.enabled else {})

    def get_metrics_dict(self, outputs: dict[str, Any], batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return super().get_metrics_dict(outputs, _without_strays(outputs, batch))


def _without_strays(outputs: dict[str, Any], batch: dict[str, Tensor]) -> dict[str, Tensor]:
    return batch | {"counts": batch["counts"].masked_fill(outputs["step"].expected.stray[:, None], 0)}


@fused
def _beyond_the_cube(origins: Tensor) -> Tensor:
    return dot(origins, origins).sqrt() + 2


@fused
def _mix(surface: Tensor, opacity: Tensor, behind: Tensor | float, clouds: Tensor | None) -> tuple[Tensor, Tensor]:
    behind = behind if clouds is None else behind + clouds
    added = opacity * (surface - behind)
    return behind + added, added.detach()


@fused
def _lay_over(layer: parts.TransientLayer, rgb: Tensor, beta_min: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    alpha = -torch.expm1(-layer.optical_depth.detach())
    return torch.lerp(rgb, layer.rgb, alpha), alpha * layer.rgb, alpha, alpha * layer.beta + beta_min
