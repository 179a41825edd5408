"""The splatting kernels against their twins, and the projection against gsplat's."""

import pytest
import torch
import torch.nn.functional as F
from workers import interpreted

from nerfw_ns.export.splat_fitting import _halved, _losses
from nerfw_ns.export.splats import WIDTHS, Splats, axes_of, in_view, lens_of, project
from nerfw_ns.kernels import select
from nerfw_ns.kernels import splatting as twin
from nerfw_ns.kernels.check import verify_splatting
from nerfw_ns.kernels.fusion import fusing
from nerfw_ns.kernels.numba_cpu import splatting as kernel
from nerfw_ns.rendering.depth_views import Pinhole

CPU = torch.device("cpu")
PINHOLE = Pinhole(torch.tensor([[0.8, 0, 0.6, 1.8], [0, 1, 0, 0.1], [-0.6, 0, 0.8, 2.4]]), 70.0, 68, 76)
"""Of more than one tile each way."""


def random_splats(count):
    torch.manual_seed(0)
    centres, sizes, rotations, logits, sh, colours = (torch.randn(count, width) for width in WIDTHS)
    table = Splats(0.6 * centres, 0.6 * sizes - 2.3, rotations, 3 * logits, 0.1 * sh, colours.sigmoid()).table()
    return table[in_view(table, lens_of(PINHOLE))]


def check_blend(blend, count=400, device=CPU):
    given = project(random_splats(count), lens_of(PINHOLE)).requires_grad_()
    ours, theirs = blend(given.to(device), 19, 17).cpu(), twin.blend(given, 19, 17)
    assert theirs[:, :, 3].min() < twin.HIDDEN and theirs[:, :, 3].max() > 0.5
    assert (ours - theirs).abs().quantile(0.999) < 5e-5  # Rounding can put a pixel outside a splat's rim.
    torch.testing.assert_close(ours, theirs, atol=1.1 * twin.FAINTEST, rtol=0)
    pull = torch.randn_like(theirs)
    (got,), (wanted,) = (torch.autograd.grad(image, given, pull) for image in (ours, theirs))
    assert ((got - wanted).norm(dim=0) <= 5e-3 * wanted.norm(dim=0)).all()


@pytest.mark.parametrize("parts", [1, 3])
def test_the_cpus_kernel_agrees_with_its_twin(parts, monkeypatch):
    monkeypatch.setattr(kernel, "threads", lambda: parts)
    check_blend(kernel.blend)


def check_triton():
    from nerfw_ns.kernels.triton_gpu.backend import TritonBackend

    check_blend(TritonBackend().blend)
    verify_splatting(TritonBackend(), CPU)


def test_tritons_kernel_agrees_with_its_twin():
    pytest.importorskip("triton", "3")
    interpreted(check_triton)


def test_a_gpu_whose_kernel_is_wrong_gives_way_to_the_cpu(monkeypatch, capsys):
    numba = select.select_backend("numba", CPU)

    class Dim(type(numba)):
        def blend(self, *given):
            return 0.9 * super().blend(*given)

    monkeypatch.setattr(select, "select_backend", lambda name, _: Dim() if name == "triton" else numba)
    monkeypatch.setattr(select, "verify_splatting", lambda backend, _: verify_splatting(backend, CPU))
    assert select.splatting_kernels(torch.device("cuda")) == (numba, CPU) and "differs" in capsys.readouterr().err


def test_splats_that_are_not_finite_or_far_off_touch_nothing():
    good = project(random_splats(50), lens_of(PINHOLE))
    bad = good[:6].clone()
    bad[0, 0], bad[1, 1], bad[2, 2], bad[3, 5], bad[4, 0], bad[5, 1] = torch.nan, torch.inf, torch.nan, 0, 1e30, -1e30
    assert kernel.blend(torch.cat([bad, good]), 19, 17).equal(kernel.blend(good, 19, 17))
    assert twin.to_picture(kernel.blend(good[:0], 2, 3)).sum((1, 2)).tolist() == [0, 0, 0, 96]


def test_the_update_is_adam_on_the_rows_that_were_reached():
    torch.manual_seed(0)
    start, rows, units, rates = torch.randn(9, 24), torch.tensor([0, 2, 3, 5, 8]), torch.rand(9), torch.rand(2, 24)
    ours, theirs = ([start.clone(), torch.zeros(9, 2, 24), torch.zeros(9)] for _ in range(2))
    adam = torch.optim.Adam([last := torch.zeros(24, requires_grad=True)], 1, twin.BETAS, twin.EPSILON)
    for _ in range(4):
        gradient = torch.randn(5, 24)
        gradient[1], gradient[2, 7], last.grad = 0, torch.nan, gradient[-1].clone()
        kernel.update_rows(*ours, rows, gradient, rates, units)
        twin.update_rows(*theirs, rows, gradient, rates, units)
        adam.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours[0][8], start[8] + last * (rates[0] + rates[1] * units[8]), atol=1e-4, rtol=1e-4)
    assert ours[2].nonzero()[:, 0].tolist() == [0, 5, 8]


def test_splats_fall_on_the_screen_as_in_gsplat():
    from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci

    splats = Splats.of(table := random_splats(100))
    to_world = torch.cat([PINHOLE.pose * torch.tensor([1, -1, -1, 1]), torch.eye(4)[3:]])
    lens = torch.tensor([[PINHOLE.focal, 0, PINHOLE.width / 2], [0, PINHOLE.focal, PINHOLE.height / 2], [0, 0, 1]])
    covariances, _ = _quat_scale_to_covar_preci(F.normalize(splats.rotations), splats.log_sizes.exp())
    _, centres, depths, conics, _ = _fully_fused_projection(
        splats.centres, covariances, to_world.inverse()[None], lens[None], PINHOLE.width, PINHOLE.height
    )
    with fusing(select.select_backend("numba", CPU).compiler):
        footprints = project(table, lens_of(PINHOLE))
    wanted = torch.cat([centres[0], conics[0], depths[0, :, None]], -1)
    torch.testing.assert_close(footprints[:, [0, 1, 2, 3, 4, 9]], wanted, atol=1e-3, rtol=1e-3)


def test_halves_lie_along_the_longest_axis_and_keep_the_centre():
    twins = Splats.of(random_splats(40).repeat_interleave(2, 0))
    longest = twins.log_sizes.argmax(-1)
    halves = _halved(twins, longest)
    torch.testing.assert_close(halves.centres.view(-1, 2, 3).mean(1), twins.centres[::2])
    axes = torch.stack(axes_of(twins.rotations), 1)[torch.arange(len(longest)), longest]
    assert (F.cosine_similarity(halves.centres - twins.centres, axes).abs() > 0.999).all()


def test_a_block_without_detail_is_judged_only_by_its_mean():
    torch.manual_seed(0)
    pixels = F.pad(torch.rand(5, 3, 16), (0, 0, 0, 1), value=1)
    shuffled, behind = F.pad(pixels[:, :3].flip(-1), (0, 0, 0, 1)), torch.rand(1, 3)
    assert _losses(shuffled, 255 * pixels, torch.zeros(5), behind).max() < 1e-5
    assert _losses(shuffled, 255 * pixels, torch.ones(5), behind).min() > 0.3
    assert _losses(shuffled + 0.1, 255 * pixels, torch.zeros(5), behind).min() > 0.05
