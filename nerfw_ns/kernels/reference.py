"""Every kernel in plain torch, for any device. Faster backends subclass this one and are tested against it."""

import math
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.kernels import splatting
from nerfw_ns.kernels.beams import Beams, Swept, halfway, spell_out
from nerfw_ns.kernels.fusion import Kernel, Runner
from nerfw_ns.kernels.layout import HASH_PRIMES, GridLayout
from nerfw_ns.kernels.spacing import LEAST_FOOTPRINT, Samples, Spacing, Splits, footprints, place, split

MAX_LOG_DENSITY = 11.0
PROPOSAL_FLOOR = 0.02
"""Weight spread evenly along every ray, so that geometry can appear where none is proposed."""
FADED = 2.0
"""A level counts in full at a sample that is one of its cells wide, and not at all at one of this many."""
NEGLIGIBLE_LIGHT = 1e-3
"""A kernel may end a ray that has less light left."""


class Proposal(NamedTuple):
    """A coarse picture of where the surfaces are."""

    log_density: Float[Tensor, "z y x"]
    """A cube of values, the outermost on the faces of [0, 1]³."""
    bins: int
    """Equal steps along each ray's spacing at which it is read."""
    extent: float
    """As in `to_grid`."""


class DensityNetwork(NamedTuple):
    """h = relu(x · hidden_weight + hidden_bias), and log σ = h · density_weight + density_bias."""

    hidden_weight: Float[Tensor, "encoding hidden"]
    hidden_bias: Float[Tensor, " hidden"]
    density_weight: Float[Tensor, " hidden"]
    density_bias: Float[Tensor, " 1"]

    def evaluate(self, encoded: Float[Tensor, "*batch encoding"]) -> tuple[Tensor, Tensor]:
        """h [*batch, hidden] and log σ [*batch]; the latter is float32 under autocast too."""
        hidden = F.linear(encoded, self.hidden_weight.T, self.hidden_bias).relu()
        return hidden, F.linear(hidden, self.density_weight[None])[..., 0].float() + self.density_bias


class Touched(NamedTuple):
    """A grid that `update_touched` trains. All are contiguous, and of one shape."""

    values: Tensor
    gradients: Tensor
    squares: Tensor
    """Adam's average of the squared gradient, as it was when the entry was last touched."""
    last_steps: Tensor


class TorchBackend:
    name = "torch"
    compiler: Callable[[Kernel], Runner] | None = None
    """What makes kernels of `@fused` functions. Here they run as they are written."""

    def encode(
        self, positions: Float[Tensor, "point 3"], table: Float[Tensor, " parameter"], layout: GridLayout
    ) -> Float[Tensor, "point level feature"]:
        """Trilinear hash grid lookup, differentiable in the table and the positions. The result has any strides."""
        entries = table.view(-1, layout.features)
        corners = _corners(positions.device)
        levels = []
        for scale, offset, count, res, hashed in zip(
            layout.scales, layout.offsets, layout.entries, layout.resolutions, layout.hashed, strict=False
        ):
            scaled = positions * scale + 0.5
            cell = scaled.floor()
            within = (scaled - cell)[:, None]
            wx, wy, wz = torch.where(corners.bool(), within, 1 - within).unbind(-1)
            x, y, z = (cell.long()[:, None] + corners).unbind(-1)
            index = x ^ (y * HASH_PRIMES[1]) ^ (z * HASH_PRIMES[2]) if hashed else x + y * res + z * res**2
            index = (index & 0xFFFFFFFF) % count + offset
            values = entries.index_select(0, index.flatten()).view(-1, 8, layout.features)
            levels.append((values * (wx * wy * wz)[..., None]).sum(1))
        return torch.stack(levels, 1)

    def composite(
        self, static: Float[Tensor, "ray sample"], transient: Float[Tensor, "ray sample"] | None = None
    ) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, "ray sample"] | None]:
        """Weights of the static and the transient colours, from each interval's optical depths σδ and σ'δ.

        They share the transmittance T_k = exp(−Σ_{j<k} (σ_j + σ'_j) δ_j), and each takes its own opacity:
        w_k = T_k (1 − exp(−σ_k δ_k)) and w'_k = T_k (1 − exp(−σ'_k δ_k)).
        """
        total = static if transient is None else static + transient
        transmittance = torch.exp(-F.pad(total[:, :-1].cumsum(-1), (1, 0)))
        static_weights = transmittance * -torch.expm1(-static)
        return static_weights, None if transient is None else transmittance * -torch.expm1(-transient)

    @torch.no_grad()
    def sample(
        self, spacing: Spacing, proposal: Proposal, jitter: Float[Tensor, " ray"], count: int, together: int = 1
    ) -> Samples:
        """Read the proposal along each ray and cut `count` intervals that hold equal shares of √weight.

        The root gives samples to unlikely surfaces too. A ray that misses its surface shows sky, which costs far more.
        Each run of `together` rays, measured out alike, gets one cut for its mean weight, on its last ray.
        """
        depths, bins = self._read_proposal(spacing, proposal, jitter)
        weights, _ = self.composite(depths)
        pixels = footprints(spacing, bins.distances, proposal.extent).clamp(min=LEAST_FOOTPRINT)
        weights, last = weights.view(-1, together, proposal.bins).mean(1), slice(together - 1, None, together)
        spacing, jitter = Spacing(*(part[last] for part in spacing)), jitter[last]
        demand = ((weights * bins.lengths[last]).sqrt() / pixels[last]).sum(-1)
        weights = weights.sqrt() + PROPOSAL_FLOOR / proposal.bins
        cumulative = F.pad(weights.cumsum(-1), (1, 0))
        quantiles = (torch.arange(count + 1, device=jitter.device) + jitter[:, None]) / (count + 1) * cumulative[:, -1:]
        index = (torch.searchsorted(cumulative, quantiles, right=True) - 1).clamp(0, proposal.bins - 1)
        within = ((quantiles - cumulative.gather(1, index)) / weights.gather(1, index)).clamp(0, 1)
        return place(spacing, (index + within) / proposal.bins, 0.5, proposal.extent)._replace(demand=demand)

    def _read_proposal(self, spacing: Spacing, proposal: Proposal, jitter: Tensor) -> tuple[Tensor, Samples]:
        """The optical depth [ray, bin] of each bin, read the fraction `jitter` of the way through it; and the bins."""
        edges = torch.linspace(0, 1, proposal.bins + 1, device=jitter.device).expand(len(jitter), -1)
        bins = place(spacing, edges, jitter[:, None], proposal.extent)
        log_density = F.grid_sample(
            proposal.log_density[None, None],
            bins.positions[None, None] * 2 - 1,
            padding_mode="border",
            align_corners=True,
        )[0, 0, 0]
        return log_density.clamp(max=MAX_LOG_DENSITY).exp() * bins.lengths, bins

    def proposal_loss(
        self,
        spacing: Spacing,
        proposal: Proposal,
        jitter: Float[Tensor, " ray"],
        edges: Float[Tensor, "ray sample+1"],
        weights: Float[Tensor, "ray sample"],
    ) -> Float[Tensor, ""]:
        """Cross-entropy, under the proposal, of the bin in which the field ends each ray. Trains the proposal only."""
        depths, _ = self._read_proposal(spacing, proposal, jitter)
        index = ((edges[:, 1:] + edges[:, :-1]) * (proposal.bins / 2)).long().clamp(0, proposal.bins - 1)
        ending = torch.zeros_like(depths).scatter_add_(1, index, weights.detach())
        passing = F.threshold(1 - ending.cumsum(-1), NEGLIGIBLE_LIGHT, 0)
        return (passing * depths - ending * torch.log(1e-9 - torch.expm1(-depths))).sum(-1).mean()

    def trace(
        self, samples: Samples, splits: Splits | None, table: Float[Tensor, " parameter"], layout: GridLayout,
        net: DensityNetwork, thinning: float = 0.0,
    ) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, "ray hidden"]]:  # fmt: skip
        """`integrate` the hash grid's values along rays. A split interval's weight is the sum of its points'.

        A kernel may thin the gradient out: a point of weight w < `thinning` then counts with probability
        w / `thinning`, and so much more if it does.
        """
        points, holders = (samples, None) if splits is None else split(samples, splits)
        encoded = self.encode_faded(points.positions.reshape(-1, 3), points.widths, table, layout)
        weights, features = self.integrate(encoded, points.lengths, net)
        if holders is not None:
            weights = torch.zeros_like(samples.lengths).scatter_add(1, holders, weights)
        return weights, features

    @torch.no_grad()
    def sweep(self, beams: Beams, table: Tensor, layout: GridLayout, net: DensityNetwork, faint: float = 0.0) -> Swept:
        """`trace` the rays of beams.

        A kernel may read a point once for a whole beam, if it cannot weigh more than `faint` in any of its rays.
        """
        points, starts, ends = spell_out(beams)
        weights, features = self.trace(points, None, table, layout, net)
        return Swept(features, weights.sum(-1, keepdim=True), halfway(weights, starts, ends))

    def encode_faded(self, positions: Tensor, widths: Tensor | None, table: Tensor, layout: GridLayout) -> Tensor:
        """As `encode`, but each level fades out at points whose `widths` are more than its cells'."""
        encoded = self.encode(positions, table, layout)
        if widths is None:
            return encoded
        fade = (FADED - widths.reshape(-1, 1) * _scales(layout, table.device)).clamp(0, 1)
        return encoded * fade[..., None].to(encoded)

    def integrate(
        self, encoded: Float[Tensor, "point level feature"], lengths: Float[Tensor, "ray sample"], net: DensityNetwork
    ) -> tuple[Float[Tensor, "ray sample"], Float[Tensor, "ray hidden"]]:
        """Run the density network on ray-major points. Returns the weights w and the composited features Σ w h."""
        hidden, log_density = net.evaluate(encoded.reshape(*lengths.shape, -1))
        weights, _ = self.composite(log_density.clamp(max=MAX_LOG_DENSITY).exp() * lengths)
        return weights, torch.bmm(weights[:, None], hidden)[:, 0].float()

    def blend(self, footprints: splatting.Footprints, rows: int, columns: int) -> splatting.Blocks:
        """This twin holds every splat against every pixel, so it serves only for tests."""
        return splatting.blend(footprints, rows, columns)

    def update_rows(self, *arguments: Tensor) -> None:
        splatting.update_rows(*arguments)

    def update_touched(
        self,
        grid: Touched,
        step: Tensor,
        scale: Tensor,
        skip: Tensor,
        rate: float,
        fading: float,
        eps: float,
        decay: float,
    ) -> None:
        """Unless `skip`, train the entries whose gradient / `scale` is finite and not zero. `fading` is −log β₂.

        Over each step that an entry missed, Adam would have shrunk it by the share rate · decay / √average.
        """
        gradient, gap = grid.gradients / scale, step - grid.last_steps
        touched = (gradient != 0) & gradient.isfinite() & (skip == 0)
        missed = (0.5 * fading * gap).clamp(max=20).expm1() * (2 / fading)
        values = grid.values * torch.exp(-rate * decay * missed / (grid.squares.sqrt() + eps))
        squares = grid.squares * torch.exp(-fading * gap) - math.expm1(-fading) * gradient * gradient
        values -= rate * gradient / ((squares / -torch.expm1(-fading * step)).sqrt() + eps)
        for stored, new in ((grid.values, values), (grid.squares, squares), (grid.last_steps, step)):
            stored.copy_(torch.where(touched, new, stored))


@cache
def _scales(layout: GridLayout, device: torch.device) -> Tensor:
    return torch.tensor(layout.scales, device=device)


@cache
def _corners(device: torch.device) -> Tensor:
    return torch.tensor(list(product((0, 1), repeat=3)), device=device)
