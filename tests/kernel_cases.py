"""Comparisons of a backend with the torch reference, shared by every backend's tests."""

import torch
import torch.nn.functional as F

from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import NEGLIGIBLE_LIGHT, DensityNetwork, Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Samples, Spacing, Splits

REFERENCE = TorchBackend()


class EndingEarly(TorchBackend):
    """The reference, with the CPU kernels' rule that a point which would leave next to no light takes it all."""

    def composite(self, static, transient=None):
        light = torch.exp(-F.pad(static.cumsum(-1), (1, 0)))
        light = torch.where(light < NEGLIGIBLE_LIGHT, 0, light)
        return light[:, :-1] - light[:, 1:], None


def assert_close(actual, expected, tolerance=1e-4):
    """Within `tolerance` of the largest expected value, which must not be zero."""
    scale = expected.abs().max().item()
    assert scale > 0
    torch.testing.assert_close(actual.float(), expected, rtol=0, atol=tolerance * scale)


def assert_twins(backend, function, inputs, tolerance=1e-4, reference=REFERENCE):
    """`function(backend, *inputs)` gives the reference's values, and its gradients for every input."""
    results = []
    for candidate in (backend, reference):
        leaves = [value.clone().requires_grad_() for value in inputs]
        outputs = function(candidate, *leaves)
        outputs = [outputs] if torch.is_tensor(outputs) else [value for value in outputs if value is not None]
        generator = torch.Generator().manual_seed(1)
        total = sum((value * torch.randn(value.shape, generator=generator).to(value.device)).sum() for value in outputs)
        results.append([*(value.detach() for value in outputs), *torch.autograd.grad(total, leaves)])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, tolerance)


def random_spacing(rays, device="cpu"):
    origins = torch.randn(rays, 3) * 1.5
    directions = F.normalize(torch.randn(rays, 3) * 0.7 - origins, dim=-1)
    spacing = Spacing.plan(
        origins, directions, torch.rand(rays) * 0.3, torch.full((rays,), 100.0), torch.rand(rays) * 0.01
    )
    return Spacing(*(value.to(device) for value in spacing))


def check_encode(backend, features, device="cpu"):
    torch.manual_seed(0)
    layout = GridLayout.build(levels=5, features=features, base_resolution=5, growth=1.9, log2_entries=11)
    assert set(layout.hashed) == {False, True}
    # The cube's faces and points outside it make indices wrap.
    positions = torch.cat([torch.rand(300, 3), torch.eye(3), torch.ones(1, 3), torch.rand(33, 3) * 1.6 - 0.3])
    inputs = [positions.to(device), torch.randn(layout.num_parameters).to(device)]
    assert_twins(backend, lambda b, x, table: b.encode(x, table, layout), inputs)


def check_integrate(backend, density_bias, device="cpu"):
    torch.manual_seed(0)
    lengths = (torch.rand(37, 11) * 0.1).to(device)
    shapes = [(37 * 11, 8, 4), (32, 64), (64,), (64,)]
    inputs = [torch.randn(shape) * scale for shape, scale in zip(shapes, (1, 0.2, 0.2, 0.3), strict=True)]
    inputs = [value.to(device) for value in (*inputs, torch.tensor([density_bias]))]
    # A fused kernel may drop samples of negligible weight, which shows in the bias's gradient: a sum that cancels.
    assert_twins(backend, lambda b, x, *net: b.integrate(x, lengths, DensityNetwork(*net)), inputs, 1e-3)


def random_trace(rays, density_bias, split, device="cpu"):
    """A function of a backend and of the inputs that come with it. Every level fades somewhere."""
    torch.manual_seed(0)
    layout, count = GridLayout.build(levels=5, features=4, base_resolution=5, growth=1.9, log2_entries=11), 11
    lengths, widths, footprints = (torch.rand(rays, count).to(device) ** 2 * most for most in (0.2, 0.6, 0.03))
    factors = torch.randint(1, 5, (rays,)).float().to(device)
    splits = Splits(factors, 4, 0.02 * torch.randn(rays, count, 3).to(device), footprints) if split else None
    shapes = [(layout.num_parameters,), (20, 64), (64,), (64,)]
    inputs = [torch.randn(shape) * scale for shape, scale in zip(shapes, (1, 0.2, 0.2, 0.3), strict=True)]
    inputs = [0.1 + 0.8 * torch.rand(rays, count, 3), *inputs, torch.tensor([density_bias])]

    def trace(backend, positions, table, *net, thinning=0.0):
        samples = Samples(None, None, lengths, positions, widths)
        return backend.trace(samples, splits, table, layout, DensityNetwork(*net), thinning)

    return trace, [value.to(device) for value in inputs]


def check_trace(backend, density_bias, split, device="cpu", reference=REFERENCE):
    assert_twins(backend, *random_trace(150, density_bias, split, device), reference=reference)


def check_sample(backend, extent, device="cpu", together=1):
    torch.manual_seed(0)
    spacing, jitter = random_spacing(67 * together, device), torch.rand(67 * together).to(device)
    if together > 1:
        alike = Spacing(*(part[::together].repeat_interleave(together, 0) for part in spacing))
        spacing = alike._replace(directions=F.normalize(alike.directions + 0.1 * spacing.directions))
    proposal = Proposal((torch.randn(9, 9, 9) * 3).to(device), 44, extent)
    actual, expected = (b.sample(spacing, proposal, jitter, 13, together) for b in (backend, REFERENCE))
    assert_close(actual.edges, expected.edges)
    assert_close(actual.positions, expected.positions, 3e-4)
    assert_close(actual.lengths, expected.lengths, 3e-4)
    assert_close(actual.widths, expected.widths, 3e-4)
    assert_close(actual.demand, expected.demand, 3e-4)
    torch.testing.assert_close(actual.distances, expected.distances, rtol=3e-3, atol=1e-3)


def check_proposal_loss(backend, device="cpu"):
    torch.manual_seed(0)
    spacing, jitter = random_spacing(67, device), torch.rand(67).to(device)
    edges = torch.rand(67, 14).sort().values.to(device)
    weights = torch.randn(67, 14).softmax(-1)[:, :13].to(device)

    def loss(b, grid):
        return b.proposal_loss(spacing, Proposal(grid, 44, 2.0), jitter, edges, weights)

    assert_twins(backend, loss, [(torch.randn(9, 9, 9) * 2).to(device)], 3e-4)
