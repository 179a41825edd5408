"""Compositing and losses, against values worked by hand and against properties."""

import math

import pytest
import torch
import torch.nn.functional as F

from nerfw_ns.fields.estimate import matte_loss
from nerfw_ns.fields.losses import distortion_loss, uncertainty_terms
from nerfw_ns.kernels.reference import Proposal, TorchBackend
from nerfw_ns.kernels.spacing import Spacing, place, to_grid
from nerfw_ns.models.base import median_depth
from nerfw_ns.models.compositing import composite_jointly

LN2 = math.log(2)


def test_joint_compositing_by_hand():
    # Sample 0: static α 1/2, transient α 3/4, so 1/8 of the light goes on. Sample 1: static α 1/2 alone.
    outputs = composite_jointly(
        TorchBackend(),
        static_depths=torch.tensor([[LN2, LN2]]),
        static_rgb=torch.tensor([[[1.0, 0, 0], [0, 1.0, 0]]]),
        transient_depths=torch.tensor([[2 * LN2, 0.0]]),
        transient_rgb=torch.tensor([[[0, 0, 1.0], [1.0, 1, 1]]]),
        transient_beta=torch.tensor([[0.4, 9.0]]),
        beta_min=0.03,
        background=1.0,
    )
    assert outputs["rgb_full"][0].tolist() == pytest.approx([1 / 2 + 1 / 16, 1 / 16 + 1 / 16, 3 / 4 + 1 / 16])
    assert outputs["rgb_transient"][0].tolist() == pytest.approx([0, 0, 3 / 4])
    assert outputs["transient_alpha"].item() == pytest.approx(3 / 4)
    assert outputs["beta"].item() == pytest.approx(0.75 * 0.4 + 0.03)


def test_uncertainty_loss_by_hand():
    colour, log_beta = uncertainty_terms(
        torch.tensor([[0.5, 0.5, 0.5]]), torch.tensor([[0.2, 0.5, 0.9]]), torch.tensor([[0.25]])
    )
    assert colour.item() == pytest.approx((0.09 + 0.16) / (2 * 0.0625))
    assert log_beta.item() == pytest.approx(-2 * LN2)


def test_uncertainty_loss_is_float32_for_half_inputs():
    colour, _ = uncertainty_terms(torch.ones(1, 3).half(), torch.zeros(1, 3), torch.tensor([[0.003]]).half())
    assert colour.item() == pytest.approx(3 / (2 * 0.003**2), rel=1e-3)  # Beyond float16's 65504.


def test_matte_loss_by_hand():
    clear = 0.5 * math.exp(-0.5 / 0.1) / (16 * math.pi * 0.1**3)
    miss = torch.tensor([[0.4, 0.1, 0.1]]) * 5 / 3  # Less half its mean, (0.5, 0, 0).
    loss, occluded = matte_loss(miss, torch.tensor([[LN2]]), torch.tensor([[0.1]]), 1.0)
    assert loss.item() == pytest.approx(-math.log(clear + 0.5), rel=1e-4)
    assert occluded.item() == pytest.approx(0.5 / (clear + 0.5), rel=1e-4)


def test_distortion_equals_its_quadratic_definition():
    torch.manual_seed(0)
    edges, weights = torch.rand(5, 9).sort().values, torch.rand(5, 8) / 8
    middles = (edges[:, 1:] + edges[:, :-1]) / 2
    pairs = weights[:, None] * weights[..., None] * (middles[:, None] - middles[..., None]).abs()
    torch.testing.assert_close(
        distortion_loss(edges, weights), pairs.sum((1, 2)) + (weights**2 * edges.diff()).sum(1) / 3
    )


def test_median_depth_picks_a_surface_or_the_far_plane():
    weights = torch.tensor([[0.4, 0.0, 0.6], [0.6, 0.0, 0.4], [0.1, 0.1, 0.1]])
    depth = median_depth(torch.tensor([[1.0, 2.0, 3.0]] * 3), weights, torch.full((3,), 9.0))
    assert depth[:, 0].tolist() == [3, 1, 9]


def test_contraction_keeps_the_landmark_and_bounds_the_rest():
    points = torch.tensor([[0.5, -1.0, 0.0], [4.0, 2.0, 0.0], [0.0, 0.0, -1e9]])
    expected = torch.tensor([[0.5, -1.0, 0.0], [1.75, 0.875, 0.0], [0.0, 0.0, -2.0]]) / 4 + 0.5
    torch.testing.assert_close(to_grid(points, 2.0), expected)


def test_a_spacing_runs_from_near_to_far_and_measures_true_length_in_the_box():
    origins, directions = torch.tensor([[-3.0, 0.2, 0.1]]), torch.tensor([[1.0, 0.0, 0.0]])
    spacing = Spacing.plan(origins, directions, torch.tensor([2.0]), torch.tensor([4.0]))
    samples = place(spacing, torch.linspace(0, 1, 201)[None], 0.5, 2.0)
    assert samples.distances[0, [0, -1]].tolist() == pytest.approx([2, 4], abs=0.01)
    assert samples.lengths.sum().item() == pytest.approx(2, rel=1e-3)
    assert spacing.fraction(samples.distances[:, 50]).item() == pytest.approx(50.5 / 200, abs=1e-4)


def test_samples_gather_at_the_proposed_surface():
    grid = torch.full((65, 65, 65), -20.0)
    grid[:, :, 36:] = 8.0  # A wall from x = 0.25 on.
    origins = torch.tensor([[-3.0, 0.0, 0.0]])
    spacing = Spacing.plan(origins, F.normalize(-origins), torch.tensor([0.1]), torch.tensor([20.0]))
    samples = TorchBackend().sample(spacing, Proposal(grid, 128, 2.0), torch.tensor([0.5]), 16)
    assert ((samples.distances - 3.25).abs() < 0.1).sum() >= 14
