"""The static field, with grids fitted to what the photos look at, and geometry started from the sparse points."""

from __future__ import annotations

import copy
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.fields.parts import Batch, Hits, Rays, Step, Terms
from nerfw_ns.fields.photo_grid import read_cells, under_open_sky
from nerfw_ns.fields.static import GridField, SurfaceShader, _ray_terms, _sparse_rays, _with_proposal
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.scene import Scene

_CELLS_PER_PIXEL = 2.0
"""Of the finest level, on the quarter of the surfaces that the photos show most closely."""
_FEWEST_SIGHTS = 32
_EMPTIEST = -5.0
"""The proposal's least log density. Some samples must stay in open space, or a thin pole could never grow there."""
_DENSITY_GAIN = 3.0
"""On the density network's first weights. The same change in the table then sharpens a surface more, and sooner."""
_GUIDED = 0.3
"""The guide fades over this share of the run, to the last of its strength that plain walls need."""


class FocusedField(GridField):
    """It works in a frame of its own, in which the cube that contraction leaves alone is [-1, 1]³."""

    centre: Tensor
    radius: Tensor
    distance_maps: Tensor
    support_maps: Tensor
    open_sky: Tensor

    def __init__(self, config: Any, scene: Scene) -> None:
        centre, radius, finest = _focus(scene)
        sized = copy.copy(config)
        sized.finest_resolution = config.finest_resolution or finest
        super().__init__(sized, scene)
        self.config = config
        self.surface = SurfaceShader(config.hidden_size + 6, config.appearance_size, config.shader_size)
        self.geometry.hidden_weight.data *= 2
        self.geometry.density_weight.data *= _DENSITY_GAIN
        self.register_buffer("centre", centre)
        self.register_buffer("radius", radius)
        for name in ("distance_maps", "support_maps", "open_sky"):
            evidence = getattr(scene, name)
            self.register_buffer(name, evidence.float() if evidence.is_floating_point() else evidence, persistent=False)

    def trace(self, rays: Rays, backend: TorchBackend, step: int | None) -> Hits:
        if step is not None and self._trains_proposal(step - 1):
            self.proposal.data.clamp_(min=_EMPTIEST)
        origins, near, far, landings = _inward(rays, centre=self.centre, radius=self.radius)
        hits = super().trace(rays._replace(origins=origins, near=near, far=far, landings=landings), backend, step)
        return hits._replace(samples=hits.samples._replace(distances=hits.samples.distances * self.radius))

    def colour(self, features: Tensor, directions: Tensor, look: Tensor) -> Tensor:
        return self.surface(features, _expanded(directions), look)

    def normals(self, points: Tensor, backend: TorchBackend) -> Tensor:
        return super().normals((points - self.centre) / self.radius, backend)

    def terms(self, step: Step, batch: Batch) -> Terms:
        evidence = {"distance_maps": self.distance_maps, "support_maps": self.support_maps, "open_sky": self.open_sky}
        distance, rarity = _sparse_rays(batch)
        terms = _terms(self.loss, step, batch, distance, rarity, radius=self.radius, **evidence)
        return _with_proposal(self.loss, step.hits, terms)


@fused
def _inward(rays: Rays, *, centre: Tensor, radius: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    landings = None if rays.landings is None else (rays.landings - centre) / radius
    return (rays.origins - centre) / radius, rays.near / radius, rays.far / radius, landings


@fused
def _expanded(directions: Float[Tensor, "ray 3"]) -> Float[Tensor, "ray 9"]:
    """The direction with its squares and products, scaled up so that it is heard among the features."""
    squares, products = 1.5 * directions * directions - 0.5, 2 * directions * directions.roll(1, -1)
    return 3 * torch.cat([directions, squares, products], -1)


@fused
def _terms(
    loss: Any, step: Step, batch: Batch, distance: Tensor | None, rarity: float, *, radius: Tensor, **evidence: Tensor
) -> Terms:
    own = None if distance is None else distance / radius
    fading = (1 - step.progress / _GUIDED).clamp(min=0.03)
    guide = loss.guide * fading * _guide(step, batch, **evidence)
    return _ray_terms(loss, step.hits, step.rays.grounded, batch.counts, own, rarity) | {"guide": guide}


def _guide(
    step: Step, batch: Batch, distance_maps: Tensor, support_maps: Tensor, open_sky: Tensor
) -> Float[Tensor, ""]:
    """How far rays end from the distance that the sparse points around them suggest, on a log scale.

    Ending sooner costs little, because much that stands in front of the points has none of its own.
    """
    expected, support = (read_cells(maps, step) for maps in (distance_maps, support_maps))
    belief = (0.3 + 0.7 * support) * ((expected * batch.counts[:, 0] > 0) & ~under_open_sky(open_sky, step))
    beyond = (step.hits.samples.distances / expected.clamp(min=1e-6)[:, None]).log()
    cost = (beyond.abs() - 0.05).clamp(0, 1) * torch.where(beyond < 0, 0.2, 1.0)
    return (belief * (1 + (step.hits.weights * (cost - 1)).sum(-1))).mean()


def _focus(scene: Scene) -> tuple[Float[Tensor, " 3"], Float[Tensor, ""], int]:
    """The centre and the half width of the uncontracted cube, and the cells that the finest level needs."""
    assert scene.sights is not None
    cameras = scene.cameras[: len(scene.train_names)]
    places, (points, widths) = cameras.camera_to_worlds[:, :, 3], scene.sights.split([3, 1], -1)
    centre, radius = torch.zeros(3), torch.ones(())
    if scene.bounded or len(points) < _FEWEST_SIGHTS:  # The subject is then taken to be where the cameras look.
        points, widths = torch.zeros_like(places), 0.8 * places.norm(dim=-1, keepdim=True).clamp(min=0.5) / cameras.fx
    else:
        # Beyond the cube, cells grow long with the square of the distance, so it must take in most cameras too.
        centre = points.median(0).values
        seen, stood = ((part - centre).abs().amax(-1).quantile(0.75) for part in (points, places))
        radius = torch.maximum(1.3 * stood, seen).clamp(0.05, 1)
    reach = ((points - centre).abs().amax(-1) / radius).clamp(min=1)
    in_grid = widths[:, 0] / radius * (2 - 1 / reach) / reach / 4
    return centre, radius, round(float((_CELLS_PER_PIXEL / in_grid.quantile(0.25)).clamp(64, 2**15)))
