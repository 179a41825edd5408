"""The static field's geometry: position to density and features. It never sees an appearance code."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.kernels.reference import DensityNetwork, TorchBackend
from nerfw_ns.kernels.spacing import Samples, to_grid

NORMAL_RESOLUTION = 300
"""Finer levels hold texture, and their slopes only roughen normals."""


class GeometryField(nn.Module):
    def __init__(self, grid: HashGrid, hidden: int, extent: float) -> None:
        super().__init__()
        self.grid, self.extent = grid, extent
        inputs = grid.layout.levels * grid.layout.features
        self.hidden_weight = nn.Parameter(torch.randn(inputs, hidden) * inputs**-0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.density_weight = nn.Parameter(torch.randn(hidden) * hidden**-0.5)
        self.density_bias = nn.Parameter(torch.tensor([-1.0]))

    def network(self) -> DensityNetwork:
        return DensityNetwork(self.hidden_weight, self.hidden_bias, self.density_weight, self.density_bias)

    def forward(
        self, samples: Samples, backend: TorchBackend
    ) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, "ray hidden"]]:
        """Each sample's weight, and each ray's composited features."""
        return backend.integrate(self.grid(samples.positions.view(-1, 3), backend), samples.lengths, self.network())

    def normals(self, points: Float[Tensor, "point 3"], backend: TorchBackend) -> Float[Tensor, "point 3"]:
        """The unit direction in which density falls fastest."""
        with torch.enable_grad():
            points = points.detach().requires_grad_()
            encoded = backend.encode(to_grid(points, self.extent), self.grid.table.detach(), self.grid.layout)
        hidden, _ = self.network().evaluate(encoded.detach().flatten(1))
        slope = (((hidden > 0) * self.density_weight) @ self.hidden_weight.T).view_as(encoded)
        coarse = max(1, sum(scale <= NORMAL_RESOLUTION * self.extent for scale in self.grid.layout.scales))
        slope[:, coarse:] = 0
        return -F.normalize(torch.autograd.grad(encoded, points, slope.detach())[0], dim=-1)
