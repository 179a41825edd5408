"""The static field: a hash grid, sampled where a coarse proposal grid expects surfaces, and coloured once per ray."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.geometry import GeometryField
from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.fields.losses import depth_loss, distortion_loss
from nerfw_ns.fields.parts import Batch, Hits, Rays, StaticField, Step, Terms
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.precision import autocast_dtype
from nerfw_ns.kernels.reference import Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Spacing, to_grid
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, OneOf, Range, Weight

GROUND_THICKNESS = 1e9
"""A ray that comes down on the ground spends its last sample there, on an interval too long to pass."""


@dataclass
class _FieldSettings:
    levels: Annotated[int, Range(1, 32), SIZE] = 8
    """Levels of the hash grid."""
    features_per_level: Annotated[int, OneOf((1, 2, 4, 8)), SIZE] = 4
    """1, 2, 4 or 8."""
    finest_resolution: Annotated[int | None, Range(32, 2**17), SIZE] = None
    """Cells across the finest level, of which the subject takes the middle half. By default, two to a pixel."""
    log2_entries: Annotated[int, Range(3, 24), SIZE] = 17
    """Size of each level's table."""
    hidden_size: Annotated[int, Range(1, 1024), SIZE] = 64
    """Width of the density network, and of the features that it composites."""
    shader_size: Annotated[int, Range(1, 4096), SIZE] = 96
    """Width of the colour network."""
    proposal_resolution: Annotated[int, Range(2, 512), SIZE] = 96
    """Cells across the proposal grid."""
    proposal_bins: Annotated[int, Range(2, 1024), SIZE] = 96
    """Points per ray at which the proposal grid is read."""
    proposal_interval: Annotated[int, Range(1)] = 4
    """Steps between updates of the proposal grid."""
    num_samples: Annotated[int, Range(2, 1024), SIZE] = 20
    """Points per ray at which the field is read."""


@dataclass
class _FieldWeights:
    depth: Weight = 0.04
    """Pull of rays through sparse points towards those points."""
    distortion: Weight = 5e-4
    """Pull of each ray's weight together."""
    guide: Weight = 0.01
    """Pull of all rays towards the distance that the sparse points around them suggest. It fades early in the run."""
    proposal: Weight = 1.0
    """Pull of the proposal grid towards where the field ends each ray."""


class SurfaceShader(nn.Module):
    """(composited features, direction, look) to colour. The look scales and shifts the first layer."""

    def __init__(self, features: int, code: int, width: int) -> None:
        super().__init__()
        self.from_surface = nn.Linear(features + 3, width)
        self.gain = nn.Linear(code, width)
        self.shift = nn.Linear(code, width, bias=False)
        self.head = nn.Sequential(nn.ReLU(True), nn.Linear(width, 64), nn.ReLU(True), nn.Linear(64, 3))
        nn.init.ones_(self.gain.bias)

    def forward(
        self, features: Float[Tensor, "ray feature"], directions: Float[Tensor, "ray 3"], look: Tensor
    ) -> Float[Tensor, "ray 3"]:
        if len(look) == 1 and autocast_dtype(look.device) is None:  # One look is folded into the first layer.
            gain, first = self.gain(look), self.from_surface
            on_features, on_directions = (first.weight.T * gain).split([features.shape[1], directions.shape[1]])
            lit = torch.addmm(torch.addcmul(self.shift(look), first.bias, gain), directions, on_directions)
            return _squashed(self.head(lit.addmm_(features, on_features)))
        layers = (self.from_surface, self.gain, self.shift, self.head[1], self.head[3])
        seen, look, weights = _as_autocast(torch.cat([features, directions], -1), look, layers)
        surface, gain, (shift,), hidden, last = weights
        lit = torch.addmm(F.linear(seen, *surface) * F.linear(look, *gain), look.expand(len(seen), -1), shift.T)
        return _squashed(F.linear(F.linear(lit.relu_(), *hidden).relu_(), *last))


@fused
def _squashed(logits: Tensor) -> Tensor:
    return logits.float().sigmoid()


def _as_autocast(seen: Tensor, look: Tensor, layers: Sequence[Any]) -> tuple[Tensor, Tensor, list[list[Tensor]]]:
    """Under autocast, all the weights are converted at once. It would take two launches for each."""
    weights = [list(layer.parameters()) for layer in layers]
    if (dtype := autocast_dtype(seen.device)) is None:
        return seen, look, weights
    flat = [value for layer in weights for value in layer]
    order = sorted(range(len(flat)), key=lambda at: flat[at].numel() % 8 != 0)  # Keeps the matrices aligned.
    parts = torch.cat([flat[at].flatten() for at in order]).to(dtype).split([flat[at].numel() for at in order])
    converted = (parts[order.index(at)].view_as(value) for at, value in enumerate(flat))
    return seen.to(dtype), look.to(dtype), [[next(converted) for _ in layer] for layer in weights]


class GridField(StaticField):
    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.config: _FieldSettings = config
        self.loss: _FieldWeights = config.loss
        self.extent = 1.0 if scene.bounded else 2.0
        finest = round((config.finest_resolution or 1024) * self.extent / 2)
        grid = HashGrid(config.levels, config.features_per_level, 16, finest, config.log2_entries)
        self.geometry = GeometryField(grid, config.hidden_size, self.extent)
        self.proposal = nn.Parameter(torch.full((config.proposal_resolution,) * 3, -1.0))
        self.surface = SurfaceShader(config.hidden_size, config.appearance_size, config.shader_size)

    def groups(self) -> dict[str, list[nn.Parameter]]:
        networks = [*self.geometry.parameters(recurse=False), *self.surface.parameters()]
        return {"grids": [self.geometry.grid.table], "networks": networks, "proposal": [self.proposal]}

    def trace(self, rays: Rays, backend: TorchBackend, step: int | None) -> Hits:
        jitter = torch.full_like(rays.near, 0.5) if step is None else torch.rand_like(rays.near)
        spacing = Spacing.plan(*(part.detach() for part in rays[:4]))
        proposal = Proposal(self.proposal, self.config.proposal_bins, self.extent)
        samples = backend.sample(spacing, proposal, jitter, self.config.num_samples)
        if rays.directions.requires_grad:  # The samples stay at their distances, and move with their ray.
            points = rays.origins[:, None] + rays.directions[:, None] * samples.distances[..., None].clone()
            samples = samples._replace(positions=to_grid(points, self.extent).clone())
        if rays.landings is not None:
            last = (samples.positions[:, -1], samples.distances[:, -1], samples.lengths[:, -1])
            if samples.positions.requires_grad:  # They are about to be overwritten.
                last = (last[0].clone(), last[1].clone(), last[2].clone())
            landed = _on_the_ground(*last, rays.grounded, rays.landings, rays.far.detach(), self.extent)
            samples.positions[:, -1], samples.distances[:, -1], samples.lengths[:, -1] = landed
        weights, features = self.geometry(samples, backend)
        proposal_loss = None
        if step is None:
            opacity = weights.sum(-1, keepdim=True)
            scale = 1 / (opacity + 0.01)
        else:
            opacity, scale, weights = _off_the_ground(weights, samples.lengths)
            if self._trains_proposal(step):
                proposal_loss = backend.proposal_loss(spacing, proposal, jitter, samples.edges, weights)
        return Hits(features * scale, opacity, spacing, samples, weights, proposal_loss)

    def _trains_proposal(self, step: int) -> bool:
        return step % self.config.proposal_interval == 0 or step < 100

    def phase(self, step: int) -> Hashable:
        return self._trains_proposal(step), self._trains_proposal(step - 1)

    def colour(self, features: Tensor, directions: Tensor, look: Tensor) -> Tensor:
        return self.surface(features, directions, look)

    def normals(self, points: Tensor, backend: TorchBackend) -> Tensor:
        return self.geometry.normals(points, backend)

    def terms(self, step: Step, batch: Batch) -> Terms:
        return _field_terms(self.loss, step.hits, step.rays.grounded, batch)


@fused
def _on_the_ground(
    position: Tensor, distance: Tensor, length: Tensor, grounded: Tensor, landing: Tensor, far: Tensor, extent: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The last sample of each ray, moved to where it comes down."""
    position = torch.where(grounded[:, None], to_grid(landing, extent), position)
    return position, torch.where(grounded, far, distance), torch.where(grounded, GROUND_THICKNESS, length)


@fused
def _off_the_ground(weights: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The opacity, the factor that undoes it in the features, and the weights less that of a sample on the ground."""
    opacity = weights.sum(-1, keepdim=True)
    last = torch.where(lengths[:, -1:] == GROUND_THICKNESS, 0, weights[:, -1:])
    return opacity, 1 / (opacity + 0.01), torch.cat([weights[:, :-1], last], -1)


def _field_terms(loss: _FieldWeights, hits: Hits, grounded: Tensor, batch: Batch) -> Terms:
    return _with_proposal(loss, hits, _ray_terms(loss, hits, grounded, batch.counts, *_sparse_rays(batch)))


def _with_proposal(loss: _FieldWeights, hits: Hits, terms: Terms) -> Terms:
    return terms if hits.proposal_loss is None else terms | {"proposal": loss.proposal * hits.proposal_loss}


def _sparse_rays(batch: Batch) -> tuple[Float[Tensor, " ray"] | None, float]:
    """Each ray's distance to its sparse point, or −1 if it has none; and how many rays there are to one that has."""
    rays, sparse = len(batch.counts), len(batch.distance)
    return (F.pad(batch.distance, (0, rays - sparse), value=-1), rays / sparse) if sparse else (None, 0.0)


@fused
def _ray_terms(
    loss: _FieldWeights, hits: Hits, grounded: Tensor, counts: Tensor, distance: Tensor | None, rarity: float
) -> Terms:
    edges, weights = hits.samples.edges, hits.weights
    terms = {"distortion": loss.distortion * distortion_loss(edges, weights).mean()}
    if distance is not None:
        pull = depth_loss(edges, weights, hits.course.fraction(distance), grounded)
        terms["depth"] = loss.depth * rarity * (pull * counts[:, 0] * (distance >= 0)).mean()
    return terms
