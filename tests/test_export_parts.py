"""The stages of an export: relighting photos, the page's limits, the atlas and the ground."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from PIL import Image
from scipy import ndimage

from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.export.atlas import CELL, caster_of, faces_at, unwrap
from nerfw_ns.export.level_ground import _floor
from nerfw_ns.export.photo_choice import choose_photos
from nerfw_ns.export.references import Source
from nerfw_ns.export.relit_photos import block_pinhole, relit, trust_in, undistorted
from nerfw_ns.export.viewpoints import SETTINGS, _grown, find_viewpoints
from nerfw_ns.kernels.splatting import BLOCK, to_picture
from nerfw_ns.rendering.colour_maps import colour_slopes
from nerfw_ns.rendering.depth_views import DepthView, Pinhole


@pytest.fixture(scope="module")
def source(demo_run):
    pipeline = open_run(demo_run)
    return Source(pipeline.model, [pipeline.model.looks.default()], None, pipeline.pixels)


@pytest.fixture(scope="module")
def references(source):
    return source.detailed(10**7, 6)


def test_the_slopes_of_an_affine_change_of_colour_are_found():
    torch.manual_seed(0)
    before, matrix = 20 * torch.rand(3, 9, 11), torch.randn(5, 3)
    slopes = colour_slopes(before, torch.einsum("oc,cyx->oyx", matrix, before) + 1, torch.ones(5, 9, 11))
    torch.testing.assert_close(slopes, matrix[:, :, None, None].expand_as(slopes), atol=0.02, rtol=0)


def test_a_relit_photo_keeps_its_detail_but_not_where_it_is_distrusted():
    torch.manual_seed(0)
    photo, trust = 0.2 + 0.2 * torch.rand(4, 48, 64), torch.ones(12, 16)
    own, trust[:, 10:] = F.avg_pool2d(photo[:3], BLOCK), 0
    common, wanted = F.pad(2 * own + 0.04, (0, 0, 0, 0, 0, 1), value=1), 2 * photo[:3] + 0.04
    photo[:, :, 44:] = 1
    result = relit(photo, own, common, torch.ones(12, 16), trust, 6)
    assert (result[:3] - wanted)[..., :36].abs().max() < 0.01 and (result[3] - 1).abs().max() < 1e-3
    assert result[:3, :, 44:].mean() == pytest.approx(0.64, abs=0.02) and result[:3, :, 44:].std() < 0.04


def test_relit_photos_have_one_light_and_no_passers_by(source, references, demo_scene):
    """Each is held against the one that is made from the same photo without its people."""
    names = source.model.scene.train_names

    def empty(photo):
        return torch.tensor(np.array(Image.open(demo_scene / "clean" / names[photo]).convert("RGBA")))

    left, there = [], []
    for photo, (crowded, clean) in enumerate(
        zip(references, replace(source, photos=empty).detailed(10**7, 6), strict=True)
    ):
        given = [undistorted(source.model, photo, it(photo), crowded.pinhole)[:3] for it in (source.photos, empty)]
        people = (given[0] - given[1]).abs().amax(0)
        there.append(people[people > 0.2])
        left.append((to_picture(crowded.pixels) / 255 - to_picture(clean.pixels) / 255).abs().amax(0)[people > 0.2])
    assert len(torch.cat(there)) > 2000 and torch.cat(left).mean() < 0.1 * torch.cat(there).mean()
    warmths = [(lambda it: float((it[0] - it[2]).mean()) / 255)(to_picture(view.pixels).float()) for view in references]
    assert abs(np.mean(warmths[2::3]) - np.mean(warmths[::3])) < 0.02


@pytest.mark.parametrize("kind", ["masked", "unmarked", "without a transient layer"])
def test_nothing_is_left_of_what_only_the_photo_has(kind):
    photo, own = F.pad(torch.full((3, 96, 96), 0.5), (0, 0, 0, 0, 0, 1), value=1), torch.full((3, 24, 24), 0.5)
    photo[0, 28:68, 40:52] = {"masked": 0.52, "unmarked": 1, "without a transient layer": 0.65}[kind]
    photo[3, 28:68, 40:52] = kind != "masked"
    trust = trust_in(photo, own, None if kind.startswith("without") else torch.zeros(24, 24))
    result = relit(photo, own, F.pad(own, (0, 0, 0, 0, 0, 1), value=1), torch.ones(24, 24), trust, 6)
    assert (result[:3] - 0.5).abs().max() < 1e-3 and trust[:, :4].min() == 1


def test_a_missing_photo_is_done_without(source, references, capsys):
    def most(photo):
        if photo in (0, 7):
            raise InputError("It is gone.")
        return source.photos(photo)

    assert len(replace(source, photos=most).detailed(10**7, 6)) == len(references) - 2
    assert "without 2 photos. It is gone." in capsys.readouterr().err


def test_a_photo_is_undistorted_onto_the_rays_of_its_pinhole(source):
    model, cameras = source.model, source.model.scene.cameras
    bent = replace(
        cameras, distortion_params=torch.tensor([0.2, 0, 0, 0, 0.01, 0]).expand(len(cameras), -1), cx=cameras.cx + 3
    )
    model.scene = replace(scene := model.scene, cameras=bent)
    try:
        directions = bent[:1].generate_rays(0).directions
        pinhole = block_pinhole(model, 0, 10**6).zoomed(BLOCK)
        picture = undistorted(model, 0, (127.5 * F.pad(directions, (0, 1), value=1) + 127.5).round().byte(), pinhole)
    finally:
        model.scene = scene
    inside = picture[3] == 1
    assert inside.float().mean() > 0.6
    assert (2 * picture[:3].movedim(0, -1) - 1 - pinhole.directions())[inside].abs().max() < 0.012


def test_the_chosen_photos_are_distinct_and_favour_the_light_that_is_wanted(source):
    chosen = choose_photos(source.model, source.model.looks.of(2), 10)
    assert len(set(chosen)) == 10 and sum(photo % 3 == 2 for photo in chosen) > 5


def test_fewer_photos_allow_the_page_less(source, references):
    def reach(viewpoints):
        return len(viewpoints.poses) * float(viewpoints.limits.diff(dim=0).prod())

    assert reach(find_viewpoints(source, references[:5])) < 0.8 * reach(find_viewpoints(source, references))


def test_a_frame_grows_until_any_place_shows_a_hole():
    bad = torch.zeros(3, SETTINGS.side, SETTINGS.side)
    bad[1, :10], bad[2, :, 40:] = 1, 1
    assert _grown(bad, [4, 3]).tolist() == [[0, 10], [40, SETTINGS.side]]


def test_normals_are_a_planes_up_to_its_outline():
    pinhole, normal = Pinhole(torch.eye(4)[:3], 200.0, 30, 20), F.normalize(torch.tensor([0.5, 2, 1]), dim=0)
    distance = -1 / (pinhole.directions() @ normal)
    distance[:5] = torch.inf
    normals = DepthView(pinhole, None, distance, None).normals()
    assert (normals[5:] @ normal).min() > 0.999 and normals[:5].allclose(-pinhole.directions()[:5])


def test_a_recognised_floor_is_found(source, monkeypatch):
    def recognise(photos, pixels):
        return SimpleNamespace(known=torch.tensor(True), ground=pixels[:, 1:2] - 0.85)

    monkeypatch.setitem(vars(source.model), "recognition", recognise)
    assert _floor(source.model)[0].allclose(source.model.scene.ground, atol=0.01)


def test_no_two_charts_share_a_texel_of_the_third_mipmap_and_none_folds():
    turns = np.linspace(0, 4 * np.pi, 60)  # A ramp that passes over itself, beside a rough ball.
    ramp = np.stack([np.stack([radius * np.cos(turns), radius * np.sin(turns), turns / 9], -1) for radius in (2, 3)], 1)
    strip = [[at, at + 1, at + 2] if at % 2 == 0 else [at, at + 2, at + 1] for at in range(118)]
    ball = trimesh.creation.icosphere(3)
    ball.vertices *= 1 + 0.03 * np.random.default_rng(0).normal(size=(len(ball.vertices), 1))
    mesh = ball + trimesh.Trimesh(ramp.reshape(-1, 3), strip, process=False)
    corners = unwrap(np.array(mesh.vertices), np.array(mesh.faces), 512)
    caster = caster_of(np.pad(corners, ((0, 0), (0, 0), (0, 1))))
    assert corners.min() > 0 and corners.max() < 512
    assert (faces_at(caster, corners.mean(1))[0] == np.arange(len(corners))).all()
    used = faces_at(caster, np.mgrid[:512, :512].reshape(2, -1).T + 0.5)[0].reshape(512, 512) >= 0
    charts, count = ndimage.label(ndimage.binary_dilation(used, iterations=3))
    cells = charts.reshape(512 // CELL, CELL, -1, CELL).swapaxes(1, 2).reshape(-1, CELL**2)
    assert 6 < count < 100 and used.mean() > 0.15 and all(len(set(cell) - {0}) < 2 for cell in cells)
