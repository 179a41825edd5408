"""Fused functions against themselves as they are written, alone and as the whole of a step."""

import pytest
import torch
import torch.nn.functional as F
from kernel_cases import assert_twins
from training import TINY, config_for
from workers import interpreted

from nerfw_ns.fields.photo_grid import read_grids
from nerfw_ns.kernels.fusion import fused, fusing
from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend

pytestmark = pytest.mark.filterwarnings("error:.*runs unfused")


@fused
def mixture(x, one, photos, places, gain, *, grids, small):
    y = (
        F.softplus(9 * x)
        + torch.logaddexp(x, one)
        + (x / 30).expm1() * x.tanh()
        - x.clamp(-one.abs(), one.abs()).relu()
    )
    y = y.cumsum(-1).roll(1, -1) * small[:, 1] + read_grids(grids, photos, places.detach())
    return y, y.amax(-1) + y.norm(dim=-1), gain * (y.amin(-1) ** 2).mean() + 1


def check_mixture(name):
    from nerfw_ns.kernels.select import select_backend

    torch.manual_seed(0)
    for rays in (1, 300):
        photos, places = torch.randint(4, (rays,)), torch.rand(rays, 2).mul(1.2).clamp(max=1)

        def run(backend, wide, one, grids, small, photos=photos, places=places):
            with fusing(backend.compiler):
                return mixture(wide[:, 1::2], one, photos, places, 0.3, grids=grids, small=small)

        inputs = [torch.randn(shape) for shape in ((rays, 6), (1, 3), (3, 4, 5, 6), (3, 2))]
        assert_twins(select_backend(name, torch.device("cpu")), run, inputs, 2e-5)


def step_with(scene, backend, fuse):
    """Every term and every gradient of a step, some steps into a run."""
    config = config_for(scene, None, 1, rays=200, backend=backend, levels=2, **TINY).pipeline
    torch.manual_seed(0)
    pipeline = config.setup(device="cpu")
    model, kernels = pipeline.model, pipeline.model.kernels()
    for value in model.parameters():
        value.data += 0.1 * torch.randn_like(value)
    model.field.geometry.density_bias.data.fill_(-2)  # Rays that are not quite opaque leave no term at zero.
    model.progress.fill_(0.2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "compiler", kernels.compiler if fuse else None)
        with model.fusing():
            _, terms, _ = pipeline.get_train_loss_dict(0)
    sum(terms.values()).backward()
    return terms | {
        name: value.grad for name, value in model.named_parameters() if value.numel() and value.requires_grad
    }


def check_step(scene, backend):
    actual, expected = (step_with(scene, backend, fuse) for fuse in (True, False))
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name] - value).norm() < 2e-3 * value.norm() + 1e-9, name


def test_numba_gives_the_values_and_gradients_of_the_function_as_written():
    check_mixture("numba")


def test_numba_gives_those_of_a_whole_step(demo_scene):
    check_step(demo_scene, "numba")


def test_triton_gives_both(demo_scene):
    pytest.importorskip("triton", "3")
    interpreted(check_mixture, "triton")
    interpreted(check_step, demo_scene, "triton")


def test_a_nan_reaches_the_result_and_indexes_nothing_outside():
    x = torch.tensor([[torch.nan], [1e30], [-1e30], [1.0]])
    with fusing(NumbaBackend.compiler):
        found, clamped = fused(lambda x, *, table: (table[x.long()], x.clamp(0, 1).exp().log()))(x, table=torch.ones(3))
    assert found.eq(1).all() and clamped.isnan().flatten().tolist() == [True, False, False, False]


@pytest.mark.parametrize("function", [lambda x: x.erf(), lambda x: x - x.mean(), lambda x: x * torch.ones(2)])
def test_what_cannot_be_fused_runs_as_written_with_a_warning(function):
    x = torch.randn(5, 2)
    with fusing(NumbaBackend.compiler), pytest.warns(UserWarning, match="runs unfused"):
        assert torch.equal(fused(function)(x), function(x))
