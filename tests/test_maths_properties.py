"""Properties of the maths, on drawn inputs."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.framing import choose_frame
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import DensityNetwork, TorchBackend
from nerfw_ns.kernels.select import select_backend
from nerfw_ns.kernels.spacing import Samples, Spacing, Splits, place, split, strides_and_footprints, to_grid

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def tensors(shape, low, high):
    return arrays(np.float32, shape, elements=st.floats(low, high, width=32)).map(torch.from_numpy)


@quick
@given(tensors((4, 9), 0, 1e6))
def test_weights_are_positive_and_sum_to_the_opacity(depths):
    weights, _ = TorchBackend().composite(depths)
    assert weights.min() >= 0 and weights.sum(-1).max() <= 1 + 1e-5
    torch.testing.assert_close(weights.sum(-1), -torch.expm1(-depths.sum(-1)))


@quick
@given(tensors((3,), -1, 1), tensors((20,), 0, 4096))
def test_contraction_is_monotone_along_a_line_from_the_centre(direction, distances):
    positions = to_grid(distances.sort().values[:, None] * direction, 2.0)
    assert positions.min() >= 0 and positions.max() <= 1
    assert ((positions - 0.5).abs().diff(dim=0) >= -1e-6).all()


@quick
@given(tensors((1, 3), -8, 8), tensors((1, 3), 0.125, 1), st.floats(0, 3), st.floats(0.5, 20))
def test_a_spacing_and_its_fraction_invert_each_other(origin, direction, near, length):
    spacing = Spacing.plan(origin, F.normalize(direction), torch.tensor([near]), torch.tensor([near + length]))
    distances = place(spacing, torch.linspace(0, 1, 9)[None], 0.5, 2.0).distances[0]
    assert (distances.diff() > 0).all() and near < distances[0] and distances[-1] < near + length
    torch.testing.assert_close(spacing.fraction(distances), (torch.arange(8) + 0.5) / 8, atol=2e-3, rtol=0)


@quick
@given(tensors((1, 3), -0.25, 0.25), tensors((1, 3), 0.125, 1), st.integers(1, 5))
def test_splitting_intervals_gives_the_points_of_so_many_more(origin, direction, factor):
    spacing = Spacing.plan(
        origin, F.normalize(direction), torch.zeros(1), torch.full((1,), 0.5), torch.full((1,), 1e-3)
    )
    few, many = (place(spacing, torch.linspace(0, 1, 8 * times + 1)[None], 0.5, 2.0) for times in (1, factor))
    splits = Splits(torch.tensor([float(factor)]), 5, *strides_and_footprints(spacing, few.edges, 2.0))
    points, holders = split(few, splits)
    assert holders[0, : 8 * factor].tolist() == [at // factor for at in range(8 * factor)]
    torch.testing.assert_close(points.lengths.sum(), few.lengths.sum())
    torch.testing.assert_close(points.positions[:, : 8 * factor], many.positions, atol=2e-4, rtol=0)
    torch.testing.assert_close(points.widths[:, : 8 * factor], many.widths, atol=0, rtol=0.05)


@quick
@given(st.floats(0, 1))
def test_a_level_counts_in_full_for_a_point_within_a_cell_and_not_at_all_for_one_of_two(width):
    layout, backend = GridLayout.build(5, 2, 2, 2.0, 8), TorchBackend()
    positions, table = torch.full((1, 3), 0.3), torch.ones(layout.num_parameters)
    faded, cells = (
        backend.encode_faded(positions, torch.tensor([width]), table, layout)[0, :, 0],
        width * np.array(layout.scales),
    )
    assert np.allclose(faded[cells <= 1], 1) and not faded[cells >= 2].any() and (faded.diff() <= 1e-6).all()


@quick
@given(st.integers(0, 10**6), st.floats(1e-3, 1e3), st.floats(0, 1e7))
def test_a_frame_is_a_similarity_that_its_transform_inverts(seed, scale, offset):
    random = np.random.default_rng(seed)
    poses = np.dstack([Rotation.random(6, random).as_matrix(), offset + scale * random.normal(size=(6, 3))])
    points = offset + scale * random.normal(size=(30, 3))
    frame = choose_frame(poses, points)
    rotation, shift = frame.transform[:, :3], frame.transform[:, 3]
    assert np.allclose(rotation @ rotation.T, np.eye(3)) and np.linalg.det(rotation) > 0
    assert np.abs((frame.points(points) / frame.scale - shift) @ rotation - points).max() < 1e-4 * scale


def test_the_fast_backend_gives_lengths_their_gradient():
    torch.manual_seed(0)
    network = DensityNetwork(torch.randn(8, 16), torch.randn(16), torch.randn(16) / 8, torch.zeros(1))
    layout, lengths = GridLayout.build(2, 4, 4, 2.0, 8), torch.rand(3, 5, requires_grad=True)
    given = (
        Samples(None, None, lengths, torch.rand(3, 5, 3)),
        None,
        torch.randn(layout.num_parameters),
        layout,
        network,
    )
    backends = (select_backend("numba", torch.device("cpu")), TorchBackend())
    fast, plain = (torch.autograd.grad(b.trace(*given)[1].sum(), lengths)[0] for b in backends)
    assert plain.abs().min() > 0
    torch.testing.assert_close(fast, plain)
