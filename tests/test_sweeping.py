"""Rendering pictures in beams of 4×4 pixels."""

import kernel_cases
import pytest
import torch
import torch.nn.functional as F
from nerfstudio.cameras.cameras import CameraType

from nerfw_ns.engine.runs import open_run
from nerfw_ns.fields.static import GridField
from nerfw_ns.kernels.beams import Beams, Members, members_of, middles_of
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend
from nerfw_ns.kernels.reference import DensityNetwork
from nerfw_ns.rendering.views import rays_of, resized


def random_beams(height, width, features, density_bias):
    """Some rays are empty, some are cut short and some are grounded. The coarse cells hold whole beams."""
    torch.manual_seed(0)
    count, layout = height * width, GridLayout.build(6, features, base_resolution=5, growth=2.3, log2_entries=11)
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)) - 8
    origins, directions = (
        torch.tensor([0.2, 0.1, -1.5]).expand(count, 3),
        F.normalize(F.pad(0.01 * pixels, (0, 1), value=1)),
    )
    near, far = torch.rand(count), (8 * torch.rand(count) - 1) * (pixels.amax(-1) >= 0)
    grounded = (torch.rand(count) < 0.5) & (far > near)
    rays = Members(origins, directions, near, far.maximum(near), grounded, origins + directions * far[:, None])
    middles = middles_of(rays, torch.full((count,), 0.01), width)
    edges, factors = torch.rand(len(middles.span), 8).sort().values, torch.randint(1, 6, middles.span.shape).float()
    net = DensityNetwork(
        *(0.3 * torch.randn(shape) for shape in ((6 * features, 32), 32, 32)), torch.tensor([density_bias])
    )
    return Beams(rays, width, middles, edges, factors, 5, 2.0), torch.randn(layout.num_parameters), layout, net


@pytest.mark.parametrize("features", [2, 4])
@pytest.mark.parametrize("density_bias", [-1.0, 3.0])
def test_sweeping_matches_the_reference(features, density_bias):
    given = random_beams(18, 23, features, density_bias)
    actual, expected = NumbaBackend().sweep(*given), kernel_cases.EndingEarly().sweep(*given)
    solid = expected.opacity >= 0.5
    assert 0.2 < solid.float().mean() < 0.9
    kernel_cases.assert_close(actual.features, expected.features, 1e-3)
    kernel_cases.assert_close(actual.opacity, expected.opacity, 1e-3)
    kernel_cases.assert_close(actual.depth[solid], expected.depth[solid], 1e-3)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (4, 8), (7, 5), (2, 13)])
def test_every_ray_is_in_one_beam_with_its_neighbours(height, width):
    beams = [row.unique() for row in members_of(height * width, width, torch.device("cpu"))]
    assert torch.cat(beams).sort().values.equal(torch.arange(height * width))
    assert all(len((rays // width // 4).unique()) == len((rays % width // 4).unique()) == 1 for rays in beams)


@pytest.fixture
def large_view(demo_run):
    model = open_run(demo_run).model
    return model, rays_of(model, resized(model.scene.camera(1), 502, 377))[120:300]


def ray_by_ray(model, rays):
    return model.render_marched(model.march_rays(rays.flatten()), model.looks.of(1))


def test_a_large_picture_is_that_of_its_rays(large_view):
    model, rays = large_view
    exact, swept = ray_by_ray(model, rays), model.render(rays, model.looks.of(1))
    swept = {name: value.flatten(0, 1) for name, value in swept.items()}
    assert 0 < (swept["rgb"] - exact["rgb"]).square().mean() < 1e-4
    assert (swept["accumulation"] - exact["accumulation"]).abs().mean() < 0.01
    assert (swept["depth"] / exact["depth"]).log().abs().quantile(0.9) < 0.03


def test_a_field_with_its_own_trace_is_never_swept(large_view):
    class Clear(GridField):
        def trace(self, rays, backend, step):
            hits = super().trace(rays, backend, step)
            return hits._replace(opacity=0 * hits.opacity)

    model, rays = large_view
    model.field.__class__ = Clear
    assert not model.render(rays, model.looks.of(1))["accumulation"].any()


def test_an_orthographic_picture_is_traced_ray_by_ray(demo_run):
    model = open_run(demo_run).model
    camera = resized(model.scene.camera(1), 64, 48)
    camera.camera_type = torch.full_like(camera.camera_type, CameraType.ORTHOPHOTO.value)
    rays = rays_of(model, camera)
    picture = model.render(rays, model.looks.of(1))
    assert picture["accumulation"].max() > 0.5
    assert torch.allclose(picture["rgb"].flatten(0, 1), ray_by_ray(model, rays)["rgb"], atol=1e-5)
