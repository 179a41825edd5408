"""A sky that claims only what can be sky, and has each training photo's clouds."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.background import SkyShader, _BackgroundWeights, _needless_density
from nerfw_ns.fields.linear import times
from nerfw_ns.fields.parts import Background, Batch, Likeness, Step, Terms
from nerfw_ns.fields.photo_grid import read_cells, read_grids, under_open_sky
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.scene import Scene
from nerfw_ns.settings import SIZE, Range

_DEEPEST = 0.3
"""A cloud differs from the smooth sky by less than this. With no limit, clouds would also learn trees and poles."""


@dataclass
class _SkySettings:
    cloud_resolution: Annotated[int, Range(0, 256), SIZE] = 20
    """Cells across each training photo's clouds, or 0 for none."""


class OpenSky(SkyShader):
    """A ray may end in the sky if it rises, and its photo was taken out of doors. Every other must hit a surface."""

    RATES: ClassVar = {"clouds": 0.005}
    support_maps: Tensor
    open_sky: Tensor
    projections: Tensor
    grids: nn.Parameter | None

    @classmethod
    def build(cls, config: Any, scene: Scene) -> Background:
        part = super().build(config, scene)
        if isinstance(part, OpenSky):
            assert scene.open_sky is not None and scene.support_maps is not None
            part.register_buffer("support_maps", scene.support_maps.float(), persistent=False)
            part.register_buffer("open_sky", scene.open_sky, persistent=False)
            part.register_buffer("projections", _projections(scene), persistent=False)
            cells = config.cloud_resolution if config.use_appearance and scene.open_sky.any() else 0
            part.grids = nn.Parameter(torch.zeros(3, len(scene.train_names), cells + 1, cells + 1)) if cells else None
        return part

    def groups(self) -> dict[str, list[nn.Parameter]]:
        return {"networks": list(self.from_look.parameters()), "clouds": [] if self.grids is None else [self.grids]}

    def has_clouds(self) -> bool:
        return self.grids is not None

    def clouds(self, directions: Tensor, likeness: Likeness) -> Tensor | None:
        """Read where the direction falls in the photo. Beyond its edges they are mirrored, and fade."""
        if self.grids is None:
            return None
        return _clouds(directions.detach(), likeness, grids=self.grids, projections=self.projections)

    def terms(self, step: Step, batch: Batch) -> Terms:
        return _terms(self.loss, step, batch, open_sky=self.open_sky, support_maps=self.support_maps)


@fused
def _clouds(directions: Tensor, likeness: Likeness, *, grids: Tensor, projections: Tensor) -> Float[Tensor, "ray 3"]:
    projected = times(projections[likeness.photos], directions)
    places = projected[:, :2] / projected[:, 2:].clamp(min=1e-3)
    outside = (2 * (places - 0.5).abs() - 1).amax(-1, keepdim=True)
    share = likeness.share * (1 - outside).clamp(0, 1) * (directions[:, 2:] > 0)
    values = read_grids(grids, likeness.photos, (1 - (1 - places.abs()).abs()).clamp(min=0))
    return (_DEEPEST * share) * (values / _DEEPEST).tanh()


@fused
def _terms(loss: _BackgroundWeights, step: Step, batch: Batch, *, open_sky: Tensor, support_maps: Tensor) -> Terms:
    possible, opacity = under_open_sky(open_sky, step), step.hits.opacity[:, 0]
    likely = possible * (1 - 0.7 * read_cells(support_maps, step))
    return {
        "clearing": loss.clearing * _needless_density(step, batch._replace(counts=batch.counts * likely[:, None])),
        "haze": loss.haze * (likely * opacity.clamp(max=0.4)).mean(),
        "solid": loss.solid * ((~possible & (batch.counts[:, 0] > 0)) * (1 - opacity)).mean(),
    }


def _projections(scene: Scene) -> Float[Tensor, "photo 9"]:
    """For each training photo, the matrix from a direction to (x, y, 1) times a depth, with x and y in [0, 1]."""
    cameras = scene.cameras[: len(scene.train_names)]
    right, up, back, _ = cameras.camera_to_worlds.unbind(-1)
    across = (cameras.fx * right - cameras.cx * back) / cameras.width
    down = -(cameras.fy * up + cameras.cy * back) / cameras.height
    return torch.cat([across, down, -back], -1)
