"""Threaded CPU kernels, compiled on first use and cached on disk."""

import torch
from torch import Tensor

from nerfw_ns.kernels.beams import Beams, Swept
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.numba_cpu import rowwise, sampling, splatting, sweep
from nerfw_ns.kernels.numba_cpu.hash_grid import Encode
from nerfw_ns.kernels.numba_cpu.trace import Trace
from nerfw_ns.kernels.reference import DensityNetwork, Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Samples, Spacing, Splits
from nerfw_ns.kernels.splatting import Blocks, Footprints


class NumbaBackend(TorchBackend):
    """See `TorchBackend` for each method's meaning and shapes."""

    name = "numba"
    compiler = staticmethod(rowwise.compile_kernel)

    def encode(self, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        return Encode.apply(positions, table, layout).transpose(0, 1)

    def sample(self, spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int, together: int = 1) -> Samples:
        return sampling.sample(spacing, proposal, jitter, count, together)

    def proposal_loss(
        self, spacing: Spacing, proposal: Proposal, jitter: Tensor, edges: Tensor, weights: Tensor
    ) -> Tensor:
        return sampling.ProposalLoss.apply(proposal.log_density, spacing, proposal, jitter, edges, weights.detach())

    def trace(
        self, samples: Samples, splits: Splits | None, table: Tensor, layout: GridLayout, net: DensityNetwork,
        thinning: float = 0.0,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        positions, lengths, widths = samples.positions, samples.lengths, samples.widths
        if len(net.hidden_bias) not in (16, 32, 64, 128) or lengths.requires_grad:
            return super().trace(samples, splits, table, layout, net)
        if splits is None:
            splits = Splits(lengths.new_ones(len(lengths)), 1, torch.zeros_like(positions), torch.zeros_like(lengths))
        if widths is None:
            splits = splits._replace(footprints=(widths := torch.zeros_like(lengths)))
        learns = torch.is_grad_enabled() and any(value.requires_grad for value in (positions, table, *net))
        return Trace.apply(positions, table, layout, lengths, widths, splits, thinning if learns else None, *net)

    def sweep(self, beams: Beams, table: Tensor, layout: GridLayout, net: DensityNetwork, faint: float = 0.0) -> Swept:
        if len(net.hidden_bias) % 16:
            return super().sweep(beams, table, layout, net)
        return sweep.sweep(beams, table, layout, net, faint)

    def blend(self, footprints: Footprints, rows: int, columns: int) -> Blocks:
        return splatting.blend(footprints, rows, columns)

    def update_rows(self, *arguments: Tensor) -> None:
        splatting.update_rows(*arguments)
