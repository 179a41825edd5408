"""The static field's two networks: from a position to density and features, and from a ray's features to its colour."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.kernels.beams import Beams, Swept
from nerfw_ns.kernels.fusion import fused
from nerfw_ns.kernels.precision import autocast_dtype
from nerfw_ns.kernels.reference import DensityNetwork, TorchBackend
from nerfw_ns.kernels.spacing import Samples, Splits, to_grid

NORMAL_RESOLUTION = 300
"""Finer levels hold texture, and their slopes only roughen normals."""
THINNING = 0.002
"""See `TorchBackend.trace`. Ten times as much saves a tenth of a step, and costs more than that time would gain."""
IN_CACHE = 2048
"""Rays that a CPU colours at a time in one look."""
FAINT = 0.002
"""See `TorchBackend.sweep`. Ten times as much costs a tenth of a decibel on sharp outlines."""


class DensityField(nn.Module):
    """Position to density and features, through the hash grid and one hidden layer."""

    def __init__(self, grid: HashGrid, hidden: int, extent: float) -> None:
        super().__init__()
        self.grid, self.extent = grid, extent
        inputs = grid.layout.levels * grid.layout.features
        # The weights start large, so that the same change in the table sharpens a surface more, and sooner.
        self.hidden_weight = nn.Parameter(2 * torch.randn(inputs, hidden) * inputs**-0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.density_weight = nn.Parameter(3 * torch.randn(hidden) * hidden**-0.5)
        self.density_bias = nn.Parameter(torch.tensor([-1.0]))

    def network(self) -> DensityNetwork:
        return DensityNetwork(self.hidden_weight, self.hidden_bias, self.density_weight, self.density_bias)

    def forward(
        self, samples: Samples, splits: Splits | None, backend: TorchBackend
    ) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, "ray hidden"]]:
        """Each sample's weight, and each ray's composited features."""
        return backend.trace(samples, splits, self.grid.table, self.grid.layout, self.network(), THINNING)

    def sweep(self, beams: Beams, backend: TorchBackend) -> Swept:
        return backend.sweep(beams, self.grid.table, self.grid.layout, self.network(), FAINT)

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


class ColourNetwork(nn.Module):
    """(composited features, encoded direction, look) to colour. The look scales and shifts the first layer."""

    def __init__(self, inputs: int, code: int, width: int) -> None:
        super().__init__()
        self.from_surface = nn.Linear(inputs, width)
        self.gain = nn.Linear(code, width)
        self.shift = nn.Linear(code, width, bias=False)
        self.head = nn.Sequential(nn.ReLU(True), nn.Linear(width, 64), nn.ReLU(True), nn.Linear(64, 3))
        nn.init.ones_(self.gain.bias)

    def forward(
        self, features: Float[Tensor, "ray feature"], directions: Float[Tensor, "ray 9"], look: Tensor
    ) -> Float[Tensor, "ray 3"]:
        if len(look) == 1 and autocast_dtype(look.device) is None:  # One look is folded into the first layer.
            gain, first = self.gain(look), self.from_surface
            on_features, on_directions = (first.weight.T * gain).split([features.shape[1], directions.shape[1]])
            bias, rows = torch.addcmul(self.shift(look), first.bias, gain), len(features) if look.is_cuda else IN_CACHE
            logits = [
                self.head(torch.addmm(bias, towards, on_directions).addmm_(seen, on_features))
                for seen, towards in zip(features.split(rows), directions.split(rows), strict=True)
            ]
            return _sigmoid(torch.cat(logits))
        layers = (self.from_surface, self.gain, self.shift, self.head[1], self.head[3])
        seen, look, weights = _as_autocast(torch.cat([features, directions], -1), look, layers)
        surface, gain, (shift,), hidden, last = weights
        lit = torch.addmm(F.linear(seen, *surface) * F.linear(look, *gain), look.expand(len(seen), -1), shift.T)
        return _sigmoid(F.linear(F.linear(lit.relu_(), *hidden).relu_(), *last))


@fused
def _sigmoid(logits: Tensor) -> Tensor:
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
