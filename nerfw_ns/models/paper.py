"""NeRF-W as published: coarse and fine MLPs, hierarchical sampling and the paper's loss."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.cameras.rays import RayBundle, RaySamples
from nerfstudio.model_components.ray_samplers import PDFSampler, UniformSampler
from torch import Tensor, nn

from nerfw_ns.fields.losses import uncertainty_terms
from nerfw_ns.fields.paper import StaticMLP, TransientMLP
from nerfw_ns.kernels.check import Sizes
from nerfw_ns.models.base import Marched, Outputs, WildModel, WildModelConfig, median_depth, photos_of
from nerfw_ns.models.compositing import composite_jointly
from nerfw_ns.settings import SIZE, Range

BACKDROP_LENGTH = 100.0
"""The last interval of an unbounded ray is this long, so that it can stand for all that lies beyond."""


@dataclass
class PaperModelConfig(WildModelConfig):
    _target: type = field(default_factory=lambda: PaperModel)
    trunk_layers: Annotated[int, Range(1, 64), SIZE] = 8
    """Layers from position to density and features."""
    trunk_width: Annotated[int, Range(1, 4096), SIZE] = 512
    """Width of those layers."""
    colour_layers: Annotated[int, Range(0, 64), SIZE] = 4
    """Hidden layers of the static colour head."""
    transient_layers: Annotated[int, Range(0, 64), SIZE] = 4
    """Hidden layers of the transient head."""
    head_width: Annotated[int, Range(1, 4096), SIZE] = 128
    """Width of both heads."""
    position_frequencies: Annotated[int, Range(1, 24), SIZE] = 15
    """Frequencies in the encoding of position."""
    direction_frequencies: Annotated[int, Range(1, 24), SIZE] = 4
    """Frequencies in the encoding of direction."""
    num_coarse_samples: Annotated[int, Range(2, 1024), SIZE] = 64
    """Evenly spread samples per ray."""
    num_fine_samples: Annotated[int, Range(1, 1024), SIZE] = 64
    """Further samples per ray, drawn from the coarse weights."""

    def _floats_needed(self, rays: int) -> int:
        return rays * (2 * self.num_coarse_samples + self.num_fine_samples) * self.trunk_layers * self.trunk_width


class PaperModel(WildModel):
    config: PaperModelConfig
    BEYOND = 1.5
    FIT_PIXELS = 1024

    def populate_modules(self) -> None:
        super().populate_modules()
        config = self.config
        self._kernel_sizes = Sizes(48, config.num_coarse_samples + config.num_fine_samples + 1)
        frequencies = (config.position_frequencies, config.direction_frequencies)
        trunk, head = (config.trunk_layers, config.trunk_width), (config.colour_layers, config.head_width)
        self.coarse = StaticMLP(*trunk, *head, frequencies, config.appearance_size)
        self.fine = StaticMLP(*trunk, *head, frequencies, config.appearance_size)
        self.transient = None
        if config.use_transient:
            self.transient = TransientMLP(
                self.num_train_data,
                config.transient_size,
                config.trunk_width,
                config.transient_layers,
                config.head_width,
            )
        # Two of each, so that rendering during training is not jittered.
        self.samplers = {
            jittered: (
                UniformSampler(config.num_coarse_samples, train_stratified=jittered),
                PDFSampler(config.num_fine_samples, train_stratified=jittered, histogram_padding=1e-5),
            )
            for jittered in (False, True)
        }

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        return {"networks": [value for value in self.parameters() if value.requires_grad and value.numel()]}

    def phase(self, step: int) -> Hashable:
        return ()

    def _trace(self, field: StaticMLP, samples: RaySamples) -> Marched:
        density, features = field.geometry(samples.frustums.get_positions())
        lengths = (samples.frustums.ends - samples.frustums.starts)[..., 0]
        if not self.scene.bounded:
            lengths = F.pad(lengths[:, :-1], (0, 1), value=BACKDROP_LENGTH)
        return {
            "directions": samples.frustums.directions[:, 0],
            "distances": (samples.frustums.starts + samples.frustums.ends)[..., 0] / 2,
            "features": features,
            "lengths": lengths,
            "optical_depths": density * lengths,
            "weights": self.kernels().composite(density * lengths)[0],
        }

    def _trace_both(
        self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, jittered: bool
    ) -> tuple[Marched, Marched]:
        rays = RayBundle(origins, directions, torch.ones_like(near[:, None]), nears=near[:, None], fars=far[:, None])
        evenly, by_weight = self.samplers[jittered]
        with origins.device:  # The host would make its bins on the CPU, and wait for their copy to the GPU.
            samples = evenly(rays)
        coarse = self._trace(self.coarse, samples)
        return coarse, self._trace(self.fine, by_weight(rays, samples, coarse["weights"].detach()[..., None]))

    def march(
        self, origins: Tensor, directions: Tensor, near: Tensor, far: Tensor, spreads: Tensor | None = None,
        width: int | None = None,
    ) -> Marched:  # fmt: skip
        _, fine = self._trace_both(origins, directions, near, far, jittered=False)
        solid = fine["weights"] if self.scene.bounded else F.pad(fine["weights"][:, :-1], (0, 1))
        return fine | {
            "origins": origins,
            "depth": median_depth(fine["distances"], solid, origins.norm(dim=-1) + 2),
            "accumulation": solid.sum(-1, keepdim=True).clamp(0, 1),
        }

    def _colour(self, field: StaticMLP, marched: Marched, look: Tensor) -> Float[Tensor, "ray 3"]:
        colours, weights = field.colour(marched["features"], marched["directions"], look), marched["weights"]
        return (weights[..., None] * colours).sum(1) + self._background() * (1 - weights.sum(-1, keepdim=True))

    def _background(self) -> float:
        return 1.0 if self.scene.bounded else 0.0

    def shade(self, marched: Marched, look: Tensor, pixels: Tensor | None = None) -> Tensor:
        return self._colour(self.fine, marched, look)

    def _shade_surfaces(self, marched: Marched, look: Tensor, pixels: Tensor | None) -> Tensor:
        weights = marched["weights"] if self.scene.bounded else F.pad(marched["weights"][:, :-1], (0, 1))
        return self.shade(marched | {"weights": weights}, look) - self._background() * (1 - marched["accumulation"])

    def _joint(self, marched: Marched, look: Tensor, photos: Tensor) -> tuple[Outputs, Tensor]:
        """The joint render, and the transient densities behind it."""
        assert self.transient is not None
        transient = self.transient(marched["features"], photos)
        outputs = composite_jointly(
            self.kernels(),
            marched["optical_depths"],
            self.fine.colour(marched["features"], marched["directions"], look),
            transient.density * marched["lengths"],
            transient.rgb,
            transient.beta,
            self.config.beta_min,
            self._background(),
        )
        return outputs, transient.density

    def transient_outputs(self, marched: Marched, look: Tensor, photos: Tensor, pixels: Tensor, rgb: Tensor) -> Outputs:
        return self._joint(marched, look, photos)[0]

    def normals(self, points: Tensor) -> Tensor:
        with torch.enable_grad():
            points = points.detach().requires_grad_()
            return -F.normalize(torch.autograd.grad(self.fine.geometry(points)[0].sum(), points)[0], dim=-1)

    def training_outputs(self, rays: RayBundle, near: Tensor, far: Tensor) -> Outputs:
        photos = photos_of(rays)
        look = self.looks(photos)
        coarse, fine = self._trace_both(rays.origins, rays.directions, near, far, jittered=True)
        outputs = {"rgb_coarse": self._colour(self.coarse, coarse, look)}
        if self.transient is None:
            return outputs | {"rgb": self.shade(fine, look)}
        joint, density = self._joint(fine, look, photos)
        return outputs | {"rgb": joint["rgb_full"], "beta": joint["beta"], "transient_density": density}

    def get_loss_dict(self, outputs: Outputs, batch: dict[str, Tensor], metrics_dict: Any = None) -> dict[str, Tensor]:
        photo, counts = batch["image"], batch["counts"]
        terms = {"coarse_colour": (outputs["rgb_coarse"] - photo).square().sum(-1, keepdim=True) / 2}
        if self.transient is None:
            terms["colour"] = (outputs["rgb"] - photo).square().sum(-1, keepdim=True) / 2
        else:
            terms["colour"], terms["log_beta"] = uncertainty_terms(outputs["rgb"], photo, outputs["beta"])
            terms["transient_density"] = self.config.transient_weight * outputs["transient_density"].mean(-1, True)
        return {name: (counts * term).mean() for name, term in terms.items()}
