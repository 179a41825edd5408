"""Photos from outside the run: finding their cameras, and relighting them."""

import re
import shutil

import cv2
import numpy as np
import pytest
from conftest import REPOSITORY
from PIL import ExifTags, Image
from run_copies import DAY, DUSK, copy_run, frames_of, gap, nerfw, picture, warmth
from scipy.spatial.transform import Rotation
from tiny_runs import SCENE, tiny_run

import nerfw_ns
from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.localization.locator import Located
from nerfw_ns.localization.matching import Matches
from nerfw_ns.localization.relighting import _without_fringe, relight
from nerfw_ns.localization.resection import fit_to_matches

NEW_DAY, NEW_DUSK = "test_000.png", "test_002.png"


@pytest.fixture(scope="module")
def run(demo_run):
    return nerfw_ns.open_run(demo_run)


def pixels_of(run, camera):
    """Where the run's sparse points fall in a camera's picture."""
    numbers = (float(number) for number in (camera.fx, camera.fy, camera.cx, camera.cy))
    distortion = (0,) * 6 if camera.distortion_params is None else tuple(camera.distortion_params[0].tolist())
    view = View(
        "", Lens(int(camera.width), int(camera.height), *numbers, distortion), camera.camera_to_worlds[0].numpy()
    )
    return view.project(run.pipeline.scene.points.numpy())


def miss(found, true, size):
    """The median distance between two sets of pixels, over those that lie in the picture."""
    return np.median(np.linalg.norm(found - true, axis=1)[((true > 0) & (true < size)).all(1)])


@pytest.mark.parametrize(("focal", "centre"), [(150, (150, 100)), (1100, (150, 100)), (400, (40, 170))])
def test_a_camera_is_found_from_matches_of_which_most_are_wrong(focal, centre):
    rng = np.random.default_rng(0)
    axes = Rotation.from_rotvec([0.1, 0.5, -0.2]).as_matrix()
    true = View("", Lens(300, 200, focal, focal, *centre), np.column_stack([axes, [1, 2, 3]]))
    places, depth = rng.random((400, 2)), rng.uniform(3, 6, (400, 1))
    rays = np.column_stack([(places * (300, 200) - centre) / focal * (1, -1), -np.ones(400)])
    points = (rays * depth) @ axes.T + true.pose[:, 3]
    places = np.concatenate([places[:160] + rng.normal(0, 5e-4, (160, 2)), rng.random((240, 2))])
    found = fit_to_matches(Matches(places, points), Lens(300, 200, 1, 1, 150, 100))[0]
    assert found.lens.fx == pytest.approx(focal, rel=0.03)
    assert np.abs(found.project(points) - true.project(points)).max() < 1


def test_a_large_photo_that_is_stored_on_its_side_is_found(run, demo_scene, tmp_path):
    photo, exif = Image.open(demo_scene / "clean" / NEW_DAY), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large = photo.resize((12 * photo.width, 12 * photo.height), Image.Resampling.LANCZOS)
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "mine.jpg", exif=exif)
    camera, _ = run.locate(tmp_path / "mine.jpg")
    assert (int(camera.width), int(camera.height)) == large.size
    assert miss(pixels_of(run, camera) / 12, pixels_of(run, run.camera(NEW_DAY)), photo.size) < 0.5


def test_render_finds_a_photo_without_the_runs_own(demo_run, demo_scene, tmp_path):
    config, clean = copy_run(demo_run, tmp_path / "run", photos=False), picture(demo_scene / "clean" / NEW_DUSK)
    photo = shutil.copy(demo_scene / "clean" / NEW_DUSK, tmp_path / "mine.png")
    flags = ("--new-photo", photo, "--fixed-camera", "mine.png", "--height", len(clean), "--width", clean.shape[1])
    day, own = frames_of(nerfw("render", config, tmp_path / "frames", *flags, "--looks", DAY, "--frames", 2))
    assert gap(own, clean) < 0.04 and gap(day, clean) > 0.1


@pytest.mark.parametrize("size", [(120, 90), (1, 1)])
def test_a_photo_of_something_else_is_refused_by_name(run, tmp_path, size):
    blocks = np.random.default_rng(0).integers(0, 256, (18, 24, 3), np.uint8)
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(tmp_path / "quilt.png")
    with pytest.raises(nerfw_ns.InputError, match=r"quilt\.png does not match this run's place"):
        run.fit_look(tmp_path / "quilt.png")


def test_the_manuals_code_relights_a_photo_and_keeps_its_detail(run, demo_scene, tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/new-photos.md").read_text("utf8"), re.S)
    monkeypatch.setattr(nerfw_ns, "open_run", lambda _: run)  # It has found its photos' features already.
    monkeypatch.chdir(tmp_path)
    day = cv2.resize(picture(demo_scene / "clean" / NEW_DAY), None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
    grain = np.random.default_rng(0).normal(0, 0.02, day.shape[:2])
    Image.fromarray(((day + grain[..., None]).clip(0, 1) * 255).astype(np.uint8)).save("mine.jpg", quality=98)
    Image.open(demo_scene / "clean" / NEW_DUSK).save("dusk.jpg", quality=95)
    names = {}
    exec(code, names)
    relit, wanted = picture("mine at dusk.png"), names["run"].render(names["camera"], names["dusk"])["rgb"]
    assert gap(names["empty"], day) < 0.05
    assert relit.shape == day.shape and gap(relit, wanted) < 0.05 and warmth(relit) > warmth(day) + 0.1
    detail = (relit - cv2.GaussianBlur(relit, (0, 0), 1)).mean(-1)
    assert np.corrcoef(detail.ravel(), grain.ravel())[0, 1] > 0.6


def test_relighting_keeps_the_people(run, demo_scene):
    model, people = run.pipeline.model, picture(demo_scene / "masks_true" / DAY)[..., 0] > 0.5
    pixels = np.array(Image.open(demo_scene / "dense" / "images" / DAY).convert("RGBA"))
    relit = relight(model, pixels, Located(run.camera(DAY), model.look_of(0)), model.look_of(2)) / 255
    empty = run.render(DAY, DUSK)["rgb"]
    assert gap(relit[people], empty[people]) > 2 * gap(relit[~people], empty[~people])
    assert np.corrcoef(relit[people].ravel(), pixels[people][:, :3].ravel())[0, 1] > 0.8


def test_sky_where_the_field_has_haze_is_relit_as_sky():
    def view(sky, wall, roof):
        return np.where(np.arange(200)[:, None, None] < roof, np.float32(sky), wall) * np.ones((1, 300, 3), np.float32)

    _, after, opacity = _without_fringe(
        view(0.9, 0.4, 94), view(0.1, 0.6, 94), view(0.85, 0.4, 100), view(0, 1, 94)[..., :1]
    )
    assert after[94:100].max() < 0.15 and opacity[94:100].max() < 0.1
    assert after[100:].min() > 0.55 and opacity[100:].min() > 0.9


@pytest.mark.parametrize("method", ["nerfw", "nerfw-paper"])
def test_a_photo_in_its_own_look_is_unchanged_by_relighting(tmp_path, method):
    run = nerfw_ns.open_run(tiny_run(tmp_path, method))
    model, photo = run.pipeline.model, Image.open(SCENE / "dense" / "images" / DAY).convert("RGBA")
    pixels, own = np.array(photo.resize((701, 533))), Located(run.camera(DAY), model.look_of(0))
    assert np.array_equal(relight(model, pixels, own, own.look), pixels[..., :3])
    assert not np.array_equal(relight(model, pixels, own, model.look_of(2)), pixels[..., :3])
