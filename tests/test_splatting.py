"""The splatting kernel against its twin, and the projection against gsplat's."""

import pytest
import torch
import torch.nn.functional as F

from nerfw_ns.export.splats import Splats, in_view, lens_of, project
from nerfw_ns.kernels import splatting as twin
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.numba_cpu import splatting as kernel
from nerfw_ns.kernels.select import select_backend
from nerfw_ns.rendering.depth_views import Pinhole

PINHOLE = Pinhole(torch.tensor([[0.8, 0, 0.6, 1.8], [0, 1, 0, 0.1], [-0.6, 0, 0.8, 2.4]]), 40.0, 30, 37)


def random_splats(count):
    torch.manual_seed(0)
    parts = [torch.randn(count, width) for width in (3, 3, 4, 1, 24, 6)]
    splats = Splats(0.6 * parts[0], 0.6 * parts[1] - 2.3, parts[2], 3 * parts[3], 0.1 * parts[4], parts[5].sigmoid())
    seen = in_view(splats.centres, PINHOLE)
    return Splats(*(part[seen] for part in splats))


@pytest.mark.parametrize("parts", [1, 3])
def test_the_kernel_agrees_with_its_twin(parts, monkeypatch):
    monkeypatch.setattr(kernel, "threads", lambda: parts)
    given = [value.requires_grad_() for value in project(random_splats(400), lens_of(PINHOLE))]
    pull = torch.randn(PINHOLE.height, PINHOLE.width, 7)
    ours, theirs = (module.blend(*given, PINHOLE.height, PINHOLE.width) for module in (kernel, twin))
    assert theirs[..., -1].min() < twin.HIDDEN and theirs[..., -1].max() > 0.5
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)
    for got, wanted in zip(*(torch.autograd.grad(image, given, pull) for image in (ours, theirs)), strict=True):
        torch.testing.assert_close(got, wanted, atol=2e-3, rtol=2e-3)


def test_splats_fall_on_the_screen_as_in_gsplat():
    from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci

    splats = random_splats(100)
    to_world = torch.cat([PINHOLE.pose * torch.tensor([1, -1, -1, 1]), torch.eye(4)[3:]])
    lens = torch.tensor([[PINHOLE.focal, 0, PINHOLE.width / 2], [0, PINHOLE.focal, PINHOLE.height / 2], [0, 0, 1]])
    covariances, _ = _quat_scale_to_covar_preci(F.normalize(splats.rotations), splats.log_sizes.exp())
    _, centres, depths, conics, _ = _fully_fused_projection(
        splats.centres, covariances, to_world.inverse()[None], lens[None], PINHOLE.width, PINHOLE.height
    )
    with fusing(select_backend("numba", torch.device("cpu")).compiler):
        footprints, _ = fused(project)(splats, lens_of(PINHOLE))
    torch.testing.assert_close(footprints[:, :5], torch.cat([centres[0], conics[0]], -1), atol=1e-3, rtol=1e-3)
    assert (depths[0].diff() >= 0).all()
