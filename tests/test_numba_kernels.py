import kernel_cases
import pytest

from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend


@pytest.mark.parametrize("features", [2, 4])
def test_hash_grid_matches_the_reference(features):
    kernel_cases.check_encode(NumbaBackend(), features)


@pytest.mark.parametrize("density_bias", [-2.0, 1.0, 4.0, 10.0])
def test_fused_network_and_compositing_match_the_reference(density_bias):
    kernel_cases.check_integrate(NumbaBackend(), density_bias)


@pytest.mark.parametrize("extent", [1.0, 2.0])
def test_sampling_matches_the_reference(extent):
    kernel_cases.check_sample(NumbaBackend(), extent)


def test_proposal_loss_matches_the_reference():
    kernel_cases.check_proposal_loss(NumbaBackend())
