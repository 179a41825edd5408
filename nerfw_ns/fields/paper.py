"""The paper's multilayer perceptrons."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.field_components.encodings import NeRFEncoding
from nerfstudio.field_components.mlp import MLP
from torch import Tensor, nn


class Transient(NamedTuple):
    density: Float[Tensor, "ray sample"]
    rgb: Float[Tensor, "ray sample 3"]
    beta: Float[Tensor, "ray sample"]


def _head(inputs: int, layers: int, width: int, outputs: int) -> MLP:
    """`layers` hidden layers and a linear one."""
    return MLP(inputs, layers + 1, width, outputs, implementation="torch")


def _encoding(frequencies: int) -> NeRFEncoding:
    """sin and cos of 2ᵏπx for k below `frequencies`, and x itself."""
    return NeRFEncoding(3, frequencies, -1, frequencies - 2, include_input=True)


class StaticMLP(nn.Module):
    """Position to density and features z; (z, direction, look) to colour."""

    def __init__(
        self, layers: int, width: int, head_layers: int, head_width: int, frequencies: tuple[int, int], code: int
    ) -> None:
        super().__init__()
        self.position, self.direction = (_encoding(count) for count in frequencies)
        skips = (layers // 2,) if layers > 2 else None
        self.trunk = MLP(self.position.get_out_dim(), layers, width, width, skips, nn.ReLU(), nn.ReLU(), "torch")
        self.to_density = nn.Linear(width, 1)
        self.to_colour = _head(width + self.direction.get_out_dim() + code, head_layers, head_width, 3)

    def geometry(self, points: Float[Tensor, "*batch 3"]) -> tuple[Float[Tensor, "*batch"], Float[Tensor, "*batch z"]]:
        features = self.trunk(self.position(points))
        return F.softplus(self.to_density(features)[..., 0].float()), features

    def colour(
        self,
        features: Float[Tensor, "ray sample z"],
        directions: Float[Tensor, "ray 3"],
        look: Float[Tensor, "#ray code"],
    ) -> Float[Tensor, "ray sample 3"]:
        return self.to_colour(_join(features, self.direction(directions), look)).float().sigmoid()


class TransientMLP(nn.Module):
    """(z, transient code) to density, colour and uncertainty."""

    def __init__(self, photos: int, code: int, features: int, layers: int, width: int) -> None:
        super().__init__()
        self.codes = nn.Embedding(photos, code)
        self.head = _head(features + code, layers, width, 5)

    def forward(self, features: Float[Tensor, "ray sample z"], photos: Tensor) -> Transient:
        density, rgb, beta = self.head(_join(features, self.codes(photos))).float().split([1, 3, 1], -1)
        return Transient(F.softplus(density[..., 0]), rgb.sigmoid(), F.softplus(beta[..., 0]))


def _join(features: Float[Tensor, "ray sample z"], *per_ray: Tensor) -> Tensor:
    return torch.cat([features, *(part[:, None].expand(*features.shape[:2], -1) for part in per_ray)], -1)
