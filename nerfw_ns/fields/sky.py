"""The colour of the sky. Which pixels show it is part of the estimate in `estimate.py`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.linear import times
from nerfw_ns.fields.parts import Background, Likeness
from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Range

BRIGHTEST = 1.2
"""Above white, so that a burnt-out sky does not saturate the sigmoid."""
CLOUD_CONTRAST = 0.3
"""A cloud differs from the smooth sky by less than this. With no limit, clouds would also learn trees and poles."""


@dataclass
class SkySettings:
    cloud_resolution: Annotated[int, Range(0, 256), SIZE] = 20
    """Cells across each training photo's clouds, or 0 for none."""


class Sky(Background):
    """A quadratic in the direction and a glow along the horizon, linear in the look, plus each training photo's clouds.

    The smooth part is this stiff on purpose: what one half of a photo says of it must hold in the other. The clouds
    are a coarse grid over the photo, without which the field would build them as floaters.
    """

    RATES: ClassVar = {"clouds": 0.005}
    BASIS: ClassVar = 11
    projections: Tensor

    def __init__(self, config: Any, scene: Scene) -> None:
        super().__init__()
        self.config = config
        self.from_look = nn.Linear(config.appearance_size, 3 * self.BASIS)
        nn.init.normal_(self.from_look.weight, std=0.02)
        nn.init.zeros_(self.from_look.bias)
        cells = config.cloud_resolution if config.use_appearance else 0
        self.grids = nn.Parameter(torch.zeros(3, len(scene.train_names), cells + 1, cells + 1)) if cells else None
        self.register_buffer("projections", _projections(scene), persistent=False)

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Background:
        return White() if scene.bounded else cls(config, scene)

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


class White(Background):
    """What stands in for the sky in a synthetic scene."""

    def forward(self, directions: Tensor, look: Tensor) -> Tensor:
        return torch.ones_like(directions)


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
