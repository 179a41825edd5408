"""The static field: a hash grid, sampled where a coarse proposal grid expects surfaces, and coloured once per ray.

Features are composited along the ray first, and the look comes in only after that. It is fast, a look cannot change
the geometry, and a view is relit without marching its rays again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.fields.losses import distortion_loss
from nerfw_ns.fields.networks import ColourNetwork, DensityField
from nerfw_ns.fields.parts import Batch, Hits, Rays, StaticField, Step, Terms, Training
from nerfw_ns.fields.thin import Seeds, compare_photos, find_thin_things
from nerfw_ns.kernels.beams import CORNERS, GROUND_THICKNESS, SIDE, Beams, Members, Swept, corners_of, middles_of
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.reference import Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Samples, Spacing, Splits, grid_scale, strides_and_footprints, to_grid
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, OneOf, Range, Share, Weight

COARSEST_RESOLUTION = 16
WIDEST = 32.0
"""In pixels of the median photo. The field learns no wider rays, so a still smaller render gets no more blur."""
DIRECTION_GAIN = 3.0
"""On the encoded direction, which would otherwise be drowned by the features."""
SEE_THROUGH = 0.01
"""Added to the opacity by which a ray's features are divided."""
SEARCH_WAIT = 20
"""Steps before the search for thin things at the least, also on resuming, as it needs the photos recognised."""
PLANTING_STEPS, PLANTING_RATE, PLANTING_COLOUR = 50, 0.04, 100.0
"""Of the fit in `GridField.plant`: Adam's steps and rate, and the weight of the colours' squared error."""


@dataclass
class FieldSettings:
    levels: Annotated[int, Range(1, 32), SIZE] = 8
    """Levels of the hash grid."""
    features_per_level: Annotated[int, OneOf((1, 2, 4, 8)), SIZE] = 4
    """1, 2, 4 or 8."""
    finest_resolution: Annotated[int | None, Range(32, 2**17), SIZE] = None
    """Cells across the finest level, of which the subject takes the middle half. By default, 1.5 to a pixel."""
    log2_entries: Annotated[int, Range(3, 24), SIZE] = 19
    """Size of each level's table."""
    antialias: Annotated[bool, SIZE] = True
    """Fade out the levels that are finer than a pixel, or than the gap between two points of a ray."""
    wide_share: Share = 0.1
    """This share of the training rays is taken to be up to 32 pixels wide, so that small renders are learnt too."""
    hidden_size: Annotated[int, Range(1, 1024), SIZE] = 64
    """Width of the density network, and of the features that it composites."""
    shader_size: Annotated[int, Range(1, 4096), SIZE] = 96
    """Width of the colour network."""
    proposal_resolution: Annotated[int, Range(2, 512), SIZE] = 160
    """Cells across the proposal grid."""
    proposal_bins: Annotated[int, Range(2, 1024), SIZE] = 256
    """Points per ray at which the proposal grid is read."""
    proposal_interval: Annotated[int, Range(1)] = 4
    """Steps between updates of the proposal grid."""
    proposal_warmup_steps: Annotated[int, Range(0)] = 100
    """For this many steps it is updated at every one."""
    proposal_floor: Annotated[float, Range(-30.0, 0.0)] = -6.0
    """Its least log density. Some samples must stay in open space, or a thin pole could never grow there."""
    num_samples: Annotated[int, Range(2, 1024), SIZE] = 16
    """Intervals into which the proposal grid cuts each ray."""
    mean_split: Annotated[float, Range(1.0, 64.0), SIZE] = 1.75
    """Points in each interval at which the field is read, on average over the training rays. A ray through foliage or
    past an outline gets more, and one on a wall fewer."""
    max_split: Annotated[int, Range(1, 64), SIZE] = 6
    """The most such points. Only the numba backend skips those that a ray does not need, so a GPU is better off with 1
    and more intervals."""
    thin_search_at: Share = 0.15
    """The share of the run after which thin things that the field has missed are looked for, once."""
    thin_search_pixels: Annotated[int, Range(0)] = 2500
    """The search may render so many pixels for each step of the run. At 0 there is none."""


@dataclass
class FieldWeights:
    distortion: Weight = 5e-4
    """Pull of each ray's weight together."""
    proposal: Weight = 1.0
    """Pull of the proposal grid towards where the field ends each ray."""


class GridField(StaticField):
    """It works in a frame of its own, in which the cube that contraction leaves alone is [-1, 1]³."""

    centre: Tensor
    radius: Tensor
    mean_demand: Tensor
    """Of the latest training batch."""
    searched: Tensor
    """Whether thin things have been looked for."""

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.scene = scene
        self._wait: float = SEARCH_WAIT
        self.config, self.extent = config, 1.0 if scene.bounded else 2.0
        centre, radius, finest = fit_frame(scene)
        self.register_buffer("centre", centre)
        self.usual_spread = float(1 / scene.cameras.fx[: len(scene.train_names)].median())
        self.register_buffer("radius", radius)
        self.register_buffer("mean_demand", torch.ones(()))
        self.register_buffer("searched", torch.tensor(False))
        finest = round((config.finest_resolution or finest) * self.extent / 2)
        grid = HashGrid(config.levels, config.features_per_level, COARSEST_RESOLUTION, finest, config.log2_entries)
        self.geometry = DensityField(grid, config.hidden_size, self.extent)
        self.proposal = nn.Parameter(torch.full((config.proposal_resolution,) * 3, -1.0))
        self.surface = ColourNetwork(config.hidden_size + 9, config.appearance_size, config.shader_size)

    def groups(self) -> dict[str, list[nn.Parameter]]:
        networks = [*self.geometry.parameters(recurse=False), *self.surface.parameters()]
        return {"grids": [self.geometry.grid.table], "networks": networks, "proposal": [self.proposal]}

    def trace(self, rays: Rays, backend: TorchBackend, step: int | None) -> Hits:
        if step is not None and self._trains_proposal(step - 1):
            self.proposal.data.clamp_(min=self.config.proposal_floor)
        jitter = torch.full_like(rays.near, 0.5) if step is None else torch.rand_like(rays.near)
        wide_share = 0.0 if step is None else float(self.config.wide_share)
        frame = {"centre": self.centre, "radius": self.radius}
        origins, near, far, landings, spreads = _into_frame(rays, jitter, wide_share, self.usual_spread, **frame)
        rays = rays._replace(origins=origins, near=near, far=far, landings=landings)

        spacing = Spacing.plan(origins.detach(), rays.directions.detach(), near.detach(), far.detach(), spreads)
        proposal = self._proposal()
        samples = self._settle(backend.sample(spacing, proposal, jitter, self.config.num_samples), rays, spacing.spread)
        splits = self._splits(samples, spacing, rays, step) if self.config.max_split > 1 else None
        read = samples if self.config.antialias else samples._replace(widths=None)
        weights, features = self.geometry(read, splits, backend)

        opacity, scale, above_ground = _opacity(weights, samples.lengths, step is not None)
        weights, proposal_loss = weights if above_ground is None else above_ground, None
        if step is not None and self._trains_proposal(step):
            proposal_loss = backend.proposal_loss(spacing, proposal, jitter, samples.edges, weights)
        samples = samples._replace(distances=samples.distances * self.radius)
        return Hits(features * scale, opacity, spacing, samples, weights, proposal_loss)

    def sweep(self, rays: Rays, width: int, backend: TorchBackend) -> Swept | None:
        """A GPU's own kernels trace every ray instead. So does a subclass that has its own `trace`."""
        own_trace = type(self).trace is not GridField.trace
        if rays.spreads is None or not rays.spreads.is_cpu or not self.config.antialias or own_trace:
            return None
        if not rays.origins[0].equal(rays.origins[-1]):
            return None  # An orthographic camera's rays have no spread to tell how wide a beam is.
        reach = ((rays.origins[0] - self.centre).norm() / self.radius).clamp(min=self.extent)
        if SIDE * reach * rays.spreads.mean() > 2 * self.extent / self.config.proposal_resolution:
            return None  # A whole cell of the proposal grid could lie between a beam's corners.
        frame = {"centre": self.centre, "radius": self.radius}
        origins, near, far, landings, spreads = _into_frame(rays, rays.near, 0.0, self.usual_spread, **frame)
        members = Members(origins, rays.directions, near, far, rays.grounded, origins if landings is None else landings)
        middles = middles_of(members, spreads, width)
        corners = corners_of(members, middles, width)
        jitter = torch.full_like(corners.span, 0.5)
        samples = backend.sample(corners, self._proposal(), jitter, self.config.num_samples, len(CORNERS))
        factors = self._factors(samples, middles, training=False)
        beams = Beams(members, width, middles, samples.edges, factors, self.config.max_split, self.extent)
        features, opacity, depth = self.geometry.sweep(beams, backend)
        return Swept(features.mul_(1 / (opacity + SEE_THROUGH)), opacity, depth * self.radius)

    def _proposal(self) -> Proposal:
        return Proposal(self.proposal, self.config.proposal_bins, self.extent)

    def _settle(self, samples: Samples, rays: Rays, spreads: Tensor) -> Samples:
        """Tie the samples to rays whose pose is being refined, and put a grounded ray's last on the ground."""
        if rays.directions.requires_grad:
            points = rays.origins[:, None] + rays.directions[:, None] * samples.distances[..., None].clone()
            samples = samples._replace(positions=to_grid(points, self.extent).clone())
        if rays.landings is not None and samples.widths is not None:
            last = (samples.positions[:, -1], samples.distances[:, -1], samples.lengths[:, -1], samples.widths[:, -1])
            if samples.positions.requires_grad:  # They are about to be overwritten.
                last = (last[0].clone(), last[1].clone(), last[2].clone(), last[3].clone())
            landed = _on_the_ground(*last, rays.grounded, rays.landings, rays.far.detach(), spreads, self.extent)
            samples.positions[:, -1], samples.distances[:, -1], samples.lengths[:, -1], samples.widths[:, -1] = landed
        return samples

    def _factors(self, samples: Samples, spacing: Spacing, training: bool) -> Float[Tensor, " ray"]:
        """A tenth of the rays would make nine tenths of the error that too few points cause, so they get more."""
        assert samples.demand is not None
        demand = samples.demand * (spacing.spread / self.usual_spread).clamp(min=1)  # A wide pixel needs no fewer.
        if training:
            self.mean_demand.copy_(demand.nan_to_num(0, 0).mean())
        return (demand * (self.config.mean_split / self.mean_demand)).round().clamp(1, self.config.max_split)

    def _splits(self, samples: Samples, spacing: Spacing, rays: Rays, step: int | None) -> Splits:
        assert samples.widths is not None
        strides, footprints = strides_and_footprints(spacing, samples.edges, self.extent)
        if rays.landings is not None:
            strides[:, -1] *= ~rays.grounded[:, None]
            footprints[:, -1] = torch.where(rays.grounded, samples.widths[:, -1], footprints[:, -1])
        return Splits(self._factors(samples, spacing, step is not None), self.config.max_split, strides, footprints)

    def _trains_proposal(self, step: int) -> bool:
        return step % self.config.proposal_interval == 0 or step < self.config.proposal_warmup_steps

    def phase(self, step: int) -> Hashable:
        return self._trains_proposal(step), self._trains_proposal(step - 1)

    def colour(self, features: Tensor, directions: Tensor, look: Tensor) -> Tensor:
        return self.surface(features, _encode_directions(directions), look)

    def normals(self, points: Tensor, backend: TorchBackend) -> Tensor:
        return self.geometry.normals((points - self.centre) / self.radius, backend)

    def after_step(self, run: Training) -> None:
        self._wait -= 1
        if self._wait > 0 or run.progress < self.config.thin_search_at or run.steps is None:
            return
        self._wait = math.inf
        try:
            pixels = self.config.thin_search_pixels * run.steps
            if not self.searched and (comparisons := compare_photos(run, self.scene, pixels)):
                if len((seeds := find_thin_things(comparisons)).points):
                    self.plant(Seeds(*(part.to(self.centre) for part in seeds)), run.backend)
                self.searched.fill_(True)
        finally:  # Only gradients are shared between processes, and no two would plant quite alike.
            if dist.is_available() and dist.is_initialized():
                dist.broadcast(self.geometry.grid.table.data, 0)
                dist.broadcast(self.proposal.data, 0)

    @torch.enable_grad()
    def plant(self, seeds: Seeds, backend: TorchBackend) -> None:
        """Make the field solid at these points, in their colours, and have rays read it there.

        Only the finer half of the levels changes. Training then grows what is right, and clears what is not.
        """
        grid, points = self.geometry.grid, (seeds.points - self.centre) / self.radius
        widths = seeds.widths / self.radius
        solid = -(widths * 2 * self.extent * grid_scale(points, self.extent)).log()
        fine = (torch.arange(grid.layout.levels, device=points.device) >= grid.layout.levels // 2)[:, None]
        table, look = grid.table.detach().requires_grad_(), points.new_zeros(1, self.config.appearance_size)
        adam, random = (
            torch.optim.Adam([table], PLANTING_RATE, fused=torch.__version__ >= "2.4"),
            torch.Generator().manual_seed(0),
        )
        for _ in range(PLANTING_STEPS):
            jittered = points + widths[:, None] * (torch.rand(points.shape, generator=random).to(points) - 0.5)
            encoded = backend.encode(to_grid(jittered, self.extent), table, grid.layout)
            hidden, log_density = self.geometry.network().evaluate(
                torch.where(fine, encoded, encoded.detach()).flatten(1)
            )
            miss = self.colour(hidden, seeds.directions, look) - seeds.colours
            loss = F.softplus(solid - log_density).mean() + PLANTING_COLOUR * miss.square().mean()
            (table.grad,) = torch.autograd.grad(loss, table)
            adam.step()
        cells = self.config.proposal_resolution
        corners = torch.cartesian_prod(*[torch.arange(2, device=points.device)] * 3)
        x, y, z = (
            ((to_grid(points, self.extent) * (cells - 1)).long()[:, None] + corners).clamp(max=cells - 1).unbind(-1)
        )
        self.proposal.data[z, y, x] = self.proposal.data[z, y, x].clamp(min=math.log(cells / (2 * self.extent)))

    def terms(self, step: Step, batch: Batch) -> Terms:
        loss = self.config.loss
        terms = {"distortion": _distortion(step.hits.samples.edges, step.hits.weights, float(loss.distortion))}
        if step.hits.proposal_loss is not None:
            terms["proposal"] = loss.proposal * step.hits.proposal_loss
        return terms


def fit_frame(scene: Scene) -> tuple[Float[Tensor, " 3"], Float[Tensor, ""], int]:
    """The centre and the half width of the uncontracted cube, and the cells that the finest level needs.

    A small subject in a large room then gets the cells that its photos can fill.
    """
    fewest_points, share_inside, camera_margin, cells_per_pixel, closest_share = 32, 0.75, 1.3, 1.5, 0.25
    cameras = scene.cameras[: len(scene.train_names)]
    places, (points, widths) = cameras.camera_to_worlds[:, :, 3], scene.footprints.split([3, 1], -1)
    centre, radius = torch.zeros(3), torch.ones(())
    if scene.bounded or len(points) < fewest_points:  # The subject is then taken to be where the cameras look.
        points, widths = torch.zeros_like(places), 0.8 * places.norm(dim=-1, keepdim=True).clamp(min=0.5) / cameras.fx
    else:
        # Beyond the cube, cells grow long with the square of the distance, so it must take in most cameras too.
        centre = points.median(0).values
        seen, stood = ((part - centre).abs().amax(-1).quantile(share_inside) for part in (points, places))
        radius = torch.maximum(camera_margin * stood, seen).clamp(0.05, 1)
    reach = ((points - centre).abs().amax(-1) / radius).clamp(min=1)
    in_grid = widths[:, 0] / radius * (2 - 1 / reach) / reach / 4
    return centre, radius, round(float((cells_per_pixel / in_grid.quantile(closest_share)).clamp(64, 2**15)))


@fused
def _into_frame(
    rays: Rays, jitter: Tensor, wide_share: float, usual_spread: float, *, centre: Tensor, radius: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor]:
    """The origins, near, far, landings and spreads. Some spreads are widened, and none is wider than those."""
    landings = None if rays.landings is None else (rays.landings - centre) / radius
    chance = 97 * jitter - (97 * jitter).floor()  # As good as independent of the jitter.
    widening = (math.log(WIDEST) * (wide_share - chance).clamp(min=0) / (wide_share + 1e-9)).exp()
    spreads = (widening * (0.0 if rays.spreads is None else rays.spreads)).clamp(max=WIDEST * usual_spread)
    return (rays.origins - centre) / radius, rays.near / radius, rays.far / radius, landings, spreads


@fused
def _on_the_ground(
    position: Tensor, distance: Tensor, length: Tensor, width: Tensor,
    grounded: Tensor, landing: Tensor, far: Tensor, spread: Tensor, extent: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The last sample of each ray, moved to where it comes down."""
    position = torch.where(grounded[:, None], to_grid(landing, extent), position)
    width = torch.where(grounded, spread * far * grid_scale(landing.detach(), extent), width)
    return position, torch.where(grounded, far, distance), torch.where(grounded, GROUND_THICKNESS, length), width


@fused
def _opacity(weights: Tensor, lengths: Tensor, training: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """The opacity, the factor that undoes it in the features and, in training, the weights less the ground's."""
    opacity, above_ground = weights.sum(-1, keepdim=True), None
    if training:
        last = torch.where(lengths[:, -1:] == GROUND_THICKNESS, 0, weights[:, -1:])
        above_ground = torch.cat([weights[:, :-1], last], -1)
    return opacity, 1 / (opacity + SEE_THROUGH), above_ground


@fused
def _encode_directions(directions: Float[Tensor, "ray 3"]) -> Float[Tensor, "ray 9"]:
    squares, products = 1.5 * directions * directions - 0.5, 2 * directions * directions.roll(1, -1)
    return DIRECTION_GAIN * torch.cat([directions, squares, products], -1)


@fused
def _distortion(edges: Tensor, weights: Tensor, weight: float) -> Float[Tensor, ""]:
    return weight * distortion_loss(edges, weights).mean()
