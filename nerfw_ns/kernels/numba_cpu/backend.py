"""Threaded CPU kernels, compiled on first use and cached on disk."""

from torch import Tensor

from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.numba_cpu import rowwise, sampling
from nerfw_ns.kernels.numba_cpu.hash_grid import Encode
from nerfw_ns.kernels.numba_cpu.integrate import Integrate
from nerfw_ns.kernels.reference import DensityNetwork, Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Samples, Spacing


class NumbaBackend(TorchBackend):
    """See `TorchBackend` for each method's meaning and shapes."""

    name = "numba"
    compiler = staticmethod(rowwise.compile_kernel)

    def encode(self, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        return Encode.apply(positions, table, layout).transpose(0, 1)

    def sample(self, spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int) -> Samples:
        return sampling.sample(spacing, proposal, jitter, count)

    def proposal_loss(
        self, spacing: Spacing, proposal: Proposal, jitter: Tensor, edges: Tensor, weights: Tensor
    ) -> Tensor:
        return sampling.ProposalLoss.apply(proposal.log_density, spacing, proposal, jitter, edges, weights.detach())

    def integrate(self, encoded: Tensor, lengths: Tensor, net: DensityNetwork) -> tuple[Tensor, Tensor]:
        # The kernel gives lengths no gradient.
        if len(net.hidden_bias) not in (16, 32, 64, 128) or lengths.requires_grad:
            return super().integrate(encoded, lengths, net)
        return Integrate.apply(encoded.transpose(0, 1), lengths, *net)
