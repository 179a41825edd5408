"""GPU kernels in Triton, compiled on first use and cached on disk. None makes the host wait."""

import torch
from torch import Tensor

from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.precision import autocast_dtype
from nerfw_ns.kernels.reference import DensityNetwork, Proposal, TorchBackend, Touched
from nerfw_ns.kernels.spacing import Samples, Spacing
from nerfw_ns.kernels.splatting import Blocks, Footprints
from nerfw_ns.kernels.triton_gpu import rowwise, sampling, splatting, touched
from nerfw_ns.kernels.triton_gpu.composite import Composite
from nerfw_ns.kernels.triton_gpu.hash_grid import Encode
from nerfw_ns.kernels.triton_gpu.integrate import MAX_TILE, Integrate
from nerfw_ns.kernels.triton_gpu.launch import dense, padded
from nerfw_ns.kernels.triton_gpu.proposal import ProposalLoss
from nerfw_ns.kernels.triton_gpu.spacing import pack_spacing


class TritonBackend(TorchBackend):
    """See `TorchBackend` for each method's meaning and shapes.

    Under float16 autocast the encoding and its product with the first layer are float16. All else is float32.
    """

    name = "triton"
    compiler = staticmethod(rowwise.compile_kernel)

    def encode(self, positions: Tensor, table: Tensor, layout: GridLayout) -> Tensor:
        return self.encode_faded(positions, None, table, layout)

    def encode_faded(self, positions: Tensor, widths: Tensor | None, table: Tensor, layout: GridLayout) -> Tensor:
        widths = None if widths is None else dense(widths)
        dtype = torch.float16 if autocast_dtype(table.device) == torch.float16 else torch.float32
        return Encode.apply(dense(positions), dense(table), layout, dtype, widths).permute(2, 0, 1)

    def composite(self, static: Tensor, transient: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        if transient is None:
            return Composite.apply(dense(static))[0], None
        return Composite.apply(dense(static), dense(transient.expand_as(static)))

    @torch.no_grad()
    def sample(self, spacing: Spacing, proposal: Proposal, jitter: Tensor, count: int, together: int = 1) -> Samples:
        if together > 1:
            return super().sample(spacing, proposal, jitter, count, together)
        return sampling.sample(spacing, proposal, jitter, count)

    def proposal_loss(
        self, spacing: Spacing, proposal: Proposal, jitter: Tensor, edges: Tensor, weights: Tensor
    ) -> Tensor:
        grid, packed = dense(proposal.log_density), pack_spacing(spacing, jitter)
        return ProposalLoss.apply(grid, packed, proposal, dense(edges), dense(weights.detach())).mean()

    def integrate(self, encoded: Tensor, lengths: Tensor, net: DensityNetwork) -> tuple[Tensor, Tensor]:
        units = len(net.hidden_bias)
        if padded(lengths.shape[1]) * padded(units) > MAX_TILE or lengths.requires_grad:
            return super().integrate(encoded, lengths, net)
        products = (encoded.flatten(1) @ net.hidden_weight).contiguous().view(*lengths.shape, units)
        return Integrate.apply(products, *map(dense, (lengths, net.hidden_bias, net.density_weight, net.density_bias)))

    def blend(self, footprints: Footprints, rows: int, columns: int) -> Blocks:
        return splatting.blend(footprints, rows, columns)

    def update_touched(self, grid: Touched, step: Tensor, scale: Tensor, skip: Tensor, *settings: float) -> None:  # type: ignore[override]
        touched.update(grid, step, scale, skip, *settings)
