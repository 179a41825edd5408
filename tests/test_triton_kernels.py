"""The Triton kernels against their torch twins, under the interpreter."""

import kernel_cases
import pytest
import torch
from kernel_cases import REFERENCE, assert_close, assert_twins, random_spacing
from triton_guards import guarded
from workers import interpreted

from nerfw_ns.kernels.check import Sizes, compare
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import DensityNetwork, Proposal
from nerfw_ns.kernels.spacing import Spacing

pytest.importorskip("triton", "3")
LAYOUT = GridLayout.build(levels=2, features=4, base_resolution=5, growth=4.1, log2_entries=9)


def backend():
    from nerfw_ns.kernels.triton_gpu.backend import TritonBackend

    return TritonBackend()


def with_guards(case, *arguments):
    torch.manual_seed(0)
    with guarded():
        case(backend(), *arguments)


@pytest.mark.parametrize("features", [1, 2, 4, 8])
def test_hash_grid_matches_the_reference(features):
    interpreted(with_guards, kernel_cases.check_encode, features)


@pytest.mark.parametrize("density_bias", [-12.0, 1.0, 4.0, 10.0])
def test_fused_network_and_compositing_match_the_reference(density_bias):
    interpreted(with_guards, kernel_cases.check_integrate, density_bias)


@pytest.mark.parametrize("split", [False, True])
def test_tracing_matches_the_reference(split):
    interpreted(with_guards, kernel_cases.check_trace, 0.0, split)


@pytest.mark.parametrize("extent", [1.0, 2.0])
def test_sampling_matches_the_reference(extent):
    interpreted(with_guards, kernel_cases.check_sample, extent)


def test_proposal_loss_matches_the_reference():
    interpreted(with_guards, kernel_cases.check_proposal_loss)


def compositing(triton, scale):
    static, transient = torch.rand(2, 70, 129) ** 6 * scale
    static[:, -1] *= 1e5  # The paper model's backdrop.
    assert_twins(triton, lambda b, *depths: b.composite(*depths), [static, transient], 3e-5)
    assert_twins(triton, lambda b, depths: b.composite(depths.T), [static.T.contiguous()], 3e-5)


@pytest.mark.parametrize("scale", [1e-7, 0.3, 30.0])
def test_joint_compositing_matches_the_reference(scale):
    interpreted(with_guards, compositing, scale)


def hidden_samples(triton):
    depths = torch.tensor([[0.3, 5e4, 0.2, 2e3, 0.1]], requires_grad=True)
    weights, _ = triton.composite(depths)
    (weights * torch.randn(5)).sum().backward()
    assert_close(weights.detach(), REFERENCE.composite(depths.detach())[0], 1e-5)
    assert depths.grad[0, 0] != 0
    assert not depths.grad[0, 1:].any()


def test_samples_behind_an_opaque_one_get_no_gradient_at_all():
    interpreted(with_guards, hidden_samples)


def endless_last_interval(triton):
    lengths = torch.rand(9, 7) * 0.2
    lengths[::2, -1] = 1e9
    inputs = [torch.randn(63, 2, 4), *(leaf.detach() for leaf in random_leaves()[2:])]
    assert_twins(triton, lambda b, x, *net: b.integrate(x, lengths, DensityNetwork(*net)), inputs)


def test_an_endless_last_interval_rounds_nothing_away():
    interpreted(with_guards, endless_last_interval)


def every_kernel(triton, sizes):
    for kernel, error, tolerance in compare(triton, torch.device("cpu"), sizes):
        assert error < tolerance / 5, kernel


@pytest.mark.parametrize(
    "sizes",
    [Sizes(1, 1, 1, 16, LAYOUT), Sizes(3, 64, 256, 128, LAYOUT), Sizes(523, 20, 33, 24, LAYOUT)],
    ids=["one of each", "full tiles", "several programs"],
)
def test_any_size_matches_the_reference_in_float32_and_float16(sizes):
    interpreted(with_guards, every_kernel, sizes)


def trace(triton, spacing, jitter, leaves):
    grid, table, *net = leaves
    proposal = Proposal(grid, 12, 2.0)
    samples = triton.sample(spacing, proposal, jitter, 5)
    positions = samples.positions.view(-1, 3).requires_grad_()
    encoded = triton.encode(positions, table, LAYOUT)
    weights, features = triton.integrate(encoded, samples.lengths, DensityNetwork(*net))
    static, transient = triton.composite(weights, weights * 2)
    loss = triton.proposal_loss(spacing, proposal, jitter, samples.edges, weights)
    return encoded, weights, features, loss + (static * transient).sum() + features.sum()


def random_leaves():
    shapes = [(4, 4, 4), (LAYOUT.num_parameters,), (8, 16), (16,), (16,), (1,)]
    return [(torch.randn(shape) * 0.5).requires_grad_() for shape in shapes]


def no_rays():
    leaves = random_leaves()
    _, weights, features, total = trace(backend(), random_spacing(0), torch.rand(0), leaves)
    assert (weights.shape, features.shape) == ((0, 5), (0, 16))
    assert not any(gradient.any() for gradient in torch.autograd.grad(total, leaves))


def test_no_rays_give_empty_results_and_zero_gradients():
    interpreted(no_rays)


def broken_rays(triton):
    spacing, jitter = torch.column_stack(list(random_spacing(34))), torch.rand(34)
    values = torch.tensor([torch.nan, torch.inf, -1e30])
    for column in range(10):
        spacing[3 * column : 3 * column + 3, column] = values
    jitter[30:33] = values
    spacing = Spacing(spacing[:, :3], spacing[:, 3:6], *spacing[:, 6:].T)
    leaves = random_leaves()
    _, weights, _, total = trace(triton, spacing, jitter, leaves)
    total.backward()
    assert total.isnan(), "a broken ray must show in the loss"
    alone = trace(REFERENCE, Spacing(*(part[33:] for part in spacing)), jitter[33:], leaves)[1]
    assert_close(weights[33:].detach(), alone.detach(), 1e-3)
    triton.encode(values.repeat(3, 1).T.requires_grad_(), leaves[1], LAYOUT).sum().backward()


def test_nan_and_infinite_rays_stay_in_bounds_and_spoil_no_other_ray():
    interpreted(with_guards, broken_rays)


def mixed_precision(triton):
    spacing, jitter, leaves = random_spacing(9), torch.rand(9), random_leaves()
    expected = torch.autograd.grad(trace(REFERENCE, spacing, jitter, leaves)[-1], leaves)
    with torch.autocast("cpu", torch.float16):
        encoded, weights, features, total = trace(triton, spacing, jitter, leaves)
    assert [value.dtype for value in (encoded, weights, features)] == [torch.float16, torch.float32, torch.float32]
    for gradient, wanted in zip(torch.autograd.grad(total * 128, leaves, retain_graph=True), expected, strict=True):
        assert_close(gradient / 128, wanted, 2e-2)
    (overflowed,) = torch.autograd.grad(total * 2.0**30, leaves[1])
    assert not overflowed.isfinite().all(), "GradScaler must see an overflow, to lower its scale"


def test_scaled_gradients_pass_through_float16():
    interpreted(with_guards, mixed_precision)


def far_apart():
    """The buffer spans 6 GiB, of which only four rows are ever touched."""
    gradient = torch.empty(3 * 2**30 + 8, dtype=torch.float16).as_strided((4, 2, 4), (2**30, 4, 1))
    gradient.copy_(torch.randn(4, 2, 4))
    inputs = [torch.rand(4, 3, requires_grad=True), torch.randn(LAYOUT.num_parameters, requires_grad=True)]
    with torch.autocast("cpu", torch.float16):
        encoded = backend().encode(*inputs, LAYOUT)
    expected = torch.autograd.grad(REFERENCE.encode(*inputs, LAYOUT), inputs, gradient.float())
    for actual, wanted in zip(torch.autograd.grad(encoded, inputs, gradient), expected, strict=True):
        assert_close(actual, wanted)


def test_offsets_beyond_int32_are_reached():
    interpreted(far_apart)


def overrun():
    from nerfw_ns.kernels.triton_gpu.composite import composite_forward

    depths = torch.rand(3, 4)
    with guarded(), pytest.raises(Exception, match="out of bounds"):
        composite_forward[(1,)](depths, depths, depths.clone(), depths, 3, 4, JOINT=False, RAYS=4, SAMPLES=4)
        composite_forward[(1,)](depths, depths, depths.clone(), depths, 4, 4, JOINT=False, RAYS=4, SAMPLES=4)


def test_the_guards_catch_an_overrun():
    interpreted(overrun)
