import kernel_cases
import pytest
import torch

from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend


@pytest.mark.parametrize("features", [2, 4])
def test_hash_grid_matches_the_reference(features):
    kernel_cases.check_encode(NumbaBackend(), features)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("density_bias", [-2.0, 0.0, 2.0, 4.0, 6.0])
def test_tracing_matches_the_reference(density_bias, split):
    kernel_cases.check_trace(NumbaBackend(), density_bias, split, reference=kernel_cases.EndingEarly())


def test_a_ray_that_is_ended_early_gains_nothing_by_more_density():
    trace, inputs = kernel_cases.random_trace(150, 7.0, split=False)
    weights, _ = trace(NumbaBackend(), *inputs[:-1], inputs[-1].requires_grad_())
    assert not weights[:, -1].any() and weights.sum(-1).min() > 1 - 1e-6
    assert torch.autograd.grad(weights.sum(), inputs[-1])[0].abs() < 1e-4


def test_a_thinned_gradient_is_right_on_average():
    trace, inputs = kernel_cases.random_trace(20_000, -1.0, split=True)
    leaves = [value.requires_grad_() for value in inputs]
    outputs = (trace(NumbaBackend(), *leaves, thinning=thinning) for thinning in (0.0, 0.05))
    whole, thinned = (torch.autograd.grad(features.sum(), leaves) for _, features in outputs)
    assert (thinned[0] != 0).sum() < 0.6 * (whole[0] != 0).sum(), "Most samples are left out."
    for actual, expected in zip(thinned[2:], whole[2:], strict=True):
        kernel_cases.assert_close(actual, expected, 0.02)


@pytest.mark.parametrize(("extent", "together"), [(1.0, 1), (2.0, 1), (2.0, 4)])
def test_sampling_matches_the_reference(extent, together):
    kernel_cases.check_sample(NumbaBackend(), extent, together=together)


def test_proposal_loss_matches_the_reference():
    kernel_cases.check_proposal_loss(NumbaBackend())
