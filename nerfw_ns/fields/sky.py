"""The sky: which rays may end in it, what colour it has, and the terms that keep density out of it.

It is decided in three stages:
1. Before training, `photos_outdoors` says which photos were taken under the sky.
2. In those, `may_be_sky` lets a ray end in the sky if it rises. Every other ray is pushed to hit a surface.
3. Of the rays that may, those whose pixel has the sky's colour are cleared of density, in `_terms`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from nerfw_ns.fields.linear import times
from nerfw_ns.fields.parts import Background, Batch, Likeness, Step, Terms
from nerfw_ns.fields.photo_grid import read_cells, read_grids
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Positive, Range, Share, Weight

HORIZON = -0.02
"""A ray rises if its direction's z is above this. It gives the horizon a degree of slack."""
BRIGHTEST = 1.2
"""Above white, so that a burnt-out sky does not saturate the sigmoid."""
CLOUD_CONTRAST = 0.3
"""A cloud differs from the smooth sky by less than this. With no limit, clouds would also learn trees and poles."""


@dataclass(frozen=True)
class OutdoorRule:
    """When a photo counts as taken under the sky. It is applied once, and the result is stored with the run's scene."""

    min_rise: float = 0.05
    """A cell can show sky if its direction's z is above this, and no sparse point is near it."""
    blue_margin: float = 0.08
    """It is blue if it has this much more blue than red..."""
    min_blue: float = 0.4
    """...and at least this much."""
    min_bright: float = 0.85
    """It is brighter than walls get if its green and its blue are both above this."""
    min_cells: float = 0.015
    """A photo shows sky if this share of its cells are blue or bright."""
    neighbours: int = 12
    """A photo at night shows no sky that could be told from a wall, and one lamp is no sky. So this many vote."""
    min_votes: float = 0.25
    """The share of them that must show sky."""


@dataclass
class SkySettings:
    cloud_resolution: Annotated[int, Range(0, 256), SIZE] = 20
    """Cells across each training photo's clouds, or 0 for none."""
    sky_tolerance: Positive = 0.09
    """A pixel this close to the sky's colour needs no surface to explain it."""
    sky_near_points: Share = 0.3
    """The weight of the clearing and haze terms on a sparse point, against that far from any."""
    sky_haze_opacity: Share = 0.4
    """A ray less opaque than this is taken to show haze, and no surface."""


@dataclass
class SkyWeights:
    clearing: Weight = 2e-3
    """Penalty on density where the background alone would explain the pixel."""
    haze: Weight = 4e-3
    """Penalty on faint density. Without it the field builds one photo's clouds as floaters."""
    solid: Weight = 5e-3
    """Penalty on rays that hit nothing where there can be no sky."""


def photos_outdoors(
    colours: Float[Tensor, "photo 3 row column"],
    rise: Float[Tensor, "photo row column"],
    near_points: Bool[Tensor, "photo row column"],
    places: Float[Tensor, "photo 3"],
) -> Bool[Tensor, " photo"]:
    """From each cell's mean colour, the z of its direction and whether a sparse point is near; and the cameras."""
    rule, (red, green, blue) = OutdoorRule(), colours.unbind(1)
    is_blue = (blue > red + rule.blue_margin) & (blue > rule.min_blue)
    like_sky = (is_blue | (torch.minimum(green, blue) > rule.min_bright)) & (rise > rule.min_rise) & ~near_points
    shows_sky = like_sky.float().mean((1, 2)) > rule.min_cells
    voters = min(rule.neighbours, len(places))
    nearest = torch.cat([torch.cdist(some, places).topk(voters, largest=False).indices for some in places.split(1024)])
    return shows_sky[nearest].float().mean(-1) >= rule.min_votes


def may_be_sky(open_sky: Bool[Tensor, " photo"], step: Step) -> Bool[Tensor, " ray"]:
    return open_sky[step.photos] & (step.rays.directions[:, 2] > HORIZON) & ~step.rays.grounded


class Sky(Background):
    """A quadratic in the direction and a glow along the horizon, linear in the look, plus each training photo's clouds.

    The smooth part is this stiff on purpose: what one half of a photo says of it must hold in the other. The clouds
    are a coarse grid over the photo, without which the field would build them as floaters.
    """

    RATES: ClassVar = {"clouds": 0.005}
    BASIS: ClassVar = 11
    support_maps: Tensor
    open_sky: Tensor
    projections: Tensor

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.config = config
        self.from_look = nn.Linear(config.appearance_size, 3 * self.BASIS)
        nn.init.normal_(self.from_look.weight, std=0.02)
        nn.init.zeros_(self.from_look.bias)
        cells = config.cloud_resolution if config.use_appearance and scene.open_sky.any() else 0
        self.grids = nn.Parameter(torch.zeros(3, len(scene.train_names), cells + 1, cells + 1)) if cells else None
        self.register_buffer("support_maps", scene.support_maps.float(), persistent=False)
        self.register_buffer("open_sky", scene.open_sky, persistent=False)
        self.register_buffer("projections", _projections(scene), persistent=False)

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Background:
        return White(config) if scene.bounded else cls(config, scene)

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {"networks": list(self.from_look.parameters()), "clouds": [] if self.grids is None else [self.grids]}

    def forward(self, directions: Float[Tensor, "ray 3"], look: Tensor) -> Float[Tensor, "ray 3"]:
        return _smooth_sky(self.from_look(look), directions)

    def has_clouds(self) -> bool:
        return self.grids is not None

    def clouds(self, directions: Tensor, likeness: Likeness) -> Tensor | None:
        if self.grids is None:
            return None
        return _clouds(directions.detach(), likeness, grids=self.grids, projections=self.projections)

    def terms(self, step: Step, batch: Batch) -> Terms:
        config = self.config
        return _terms(config, config.loss, step, batch, open_sky=self.open_sky, support_maps=self.support_maps)


class White(Background):
    """What stands in for the sky in a synthetic scene."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def forward(self, directions: Tensor, look: Tensor) -> Tensor:
        return torch.ones_like(directions)

    def terms(self, step: Step, batch: Batch) -> Terms:
        return {"clearing": self.config.loss.clearing * _needless_density(self.config, step, batch, 1.0)}


@fused
def _terms(
    settings: SkySettings, loss: SkyWeights, step: Step, batch: Batch, *, open_sky: Tensor, support_maps: Tensor
) -> Terms:
    possible, opacity = may_be_sky(open_sky, step), step.hits.opacity[:, 0]
    likely = possible * (1 - (1 - settings.sky_near_points) * read_cells(support_maps, step))
    return {
        "clearing": loss.clearing * _needless_density(settings, step, batch, likely),
        "haze": loss.haze * (likely * opacity.clamp(max=settings.sky_haze_opacity)).mean(),
        "solid": loss.solid * ((~possible & (batch.counts[:, 0] > 0)) * (1 - opacity)).mean(),
    }


@fused
def _needless_density(settings: SkySettings, step: Step, batch: Batch, weight: Tensor | float) -> Float[Tensor, ""]:
    """Optical depth where the photo has the background's colour. Opacity's slope vanishes once a wall has formed."""
    alike = torch.exp((step.background - batch.image).square().mean(-1) / -(settings.sky_tolerance**2))
    log_transmittance = (1.01 - step.hits.weights.sum(-1)).log()
    return -(alike * weight * batch.counts[:, 0] * ~step.rays.grounded * log_transmittance).mean()


@fused
def _smooth_sky(factors: Float[Tensor, "#ray factor"], directions: Float[Tensor, "ray 3"]) -> Float[Tensor, "ray 3"]:
    x, y, z = directions.unbind(-1)
    glow = torch.exp(-8 * z.abs())
    basis = torch.stack([torch.ones_like(x), x, y, 2 * z, x * x, y * y, 2 * z * z, x * y, x * z, y * z, glow], -1)
    return BRIGHTEST * torch.sigmoid(2 * times(factors.float(), basis))


@fused
def _clouds(directions: Tensor, likeness: Likeness, *, grids: Tensor, projections: Tensor) -> Float[Tensor, "ray 3"]:
    """Read where the direction falls in the photo. Beyond its edges they are mirrored, and fade."""
    projected = times(projections[likeness.photos], directions)
    places = projected[:, :2] / projected[:, 2:].clamp(min=1e-3)
    outside = (2 * (places - 0.5).abs() - 1).amax(-1, keepdim=True)
    share = likeness.share * (1 - outside).clamp(0, 1) * (directions[:, 2:] > 0)
    values = read_grids(grids, likeness.photos, (1 - (1 - places.abs()).abs()).clamp(min=0))
    return (CLOUD_CONTRAST * share) * (values / CLOUD_CONTRAST).tanh()


def _projections(scene: Scene) -> Float[Tensor, "photo 9"]:
    """For each training photo, the matrix from a direction to (x, y, 1) times a depth, with x and y in [0, 1]."""
    cameras = scene.cameras[: len(scene.train_names)]
    right, up, back, _ = cameras.camera_to_worlds.unbind(-1)
    across = (cameras.fx * right - cameras.cx * back) / cameras.width
    down = -(cameras.fy * up + cameras.cy * back) / cameras.height
    return torch.cat([across, down, -back], -1)
