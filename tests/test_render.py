"""`nerfw render`, and the paths, looks and video files behind it."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nerfstudio.cameras.camera_paths import get_path_from_json
from nerfstudio.cameras.cameras import Cameras
from PIL import Image
from run_copies import DAY, DUSK, camera_path, copy_run, frames_of, gap, nerfw, picture, warmth

from nerfw_ns.capture.colmap import read_model
from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.files import output_file
from nerfw_ns.rendering.camera_path import read_camera_path
from nerfw_ns.rendering.looks import LookBook, blend_through
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.video import write_video
from nerfw_ns.storage import FORMAT_VERSION, save_file


@pytest.fixture(scope="module")
def run(demo_run, tmp_path_factory):
    """`nerfw render` needs no photos."""
    return copy_run(demo_run, tmp_path_factory.mktemp("render") / "run", photos=False)


@pytest.fixture(scope="module")
def model(run):
    return open_run(run).model


@pytest.mark.parametrize(("name", "width"), [("a flight.mp4", 52), ("flight.gif", 51), ("frames", 51)])
def test_flight_from_day_to_dusk(run, tmp_path, monkeypatch, name, width):
    monkeypatch.setenv("PATH", "")  # No system ffmpeg.
    frames = frames_of(nerfw("render", run, tmp_path / name, "--looks", DAY, "train_002", "--width", 51, "--frames", 4))
    assert frames.shape == (4, 38, width, 3)
    assert warmth(frames[0]) + 0.03 < warmth(frames[2]) < warmth(frames[3])
    assert warmth(frames[0, :4]) < -0.1  # The sky is at the top.
    assert [path.name for path in tmp_path.iterdir() if path.name != ".nerfw-outputs"] == [name]


def test_fixed_camera_shows_the_photo_without_its_people(run, demo_scene, tmp_path):
    clean = picture(demo_scene / "clean" / DUSK)
    size = ("--height", clean.shape[0], "--width", clean.shape[1])
    frames = frames_of(
        nerfw("render", run, tmp_path, "--fixed-camera", DUSK, "--looks", DUSK, DAY, "--frames", 2, *size)
    )
    assert gap(frames[0], clean) < 0.05 and gap(frames[1], clean) > 0.1


def test_fixed_camera_tours_looks_by_default(run, tmp_path):
    frames = frames_of(nerfw("render", run, tmp_path, "--fixed-camera", "home", "--frames", 5, "--width", 32))
    assert gap(frames[0], frames[-1]) == 0 and gap(frames[0], frames[1]) > 0.05


def test_camera_path_gives_the_hosts_views(run, model, tmp_path):
    document = camera_path(run)
    (tmp_path / "path.json").write_text(json.dumps(document), "utf-16")
    frames = frames_of(nerfw("render", run, tmp_path / "out", "--camera-path", tmp_path / "path.json"))
    expected = model.get_outputs_for_camera(get_path_from_json(document)[2:3])["rgb"].numpy()
    assert len(frames) == 3 and gap(frames[2], expected) < 0.005 < gap(frames[0], expected)

    poses = read_camera_path(tmp_path / "path.json").cameras(5, 8, 6).camera_to_worlds
    assert poses[::2].allclose(get_path_from_json(document).camera_to_worlds, atol=1e-5)
    assert poses[1, :, 3].allclose(poses[[0, 2], :, 3].mean(0), atol=1e-5)


def test_a_paths_look_is_used_by_both_commands_unless_another_is_given(run, model, tmp_path):
    from nerfstudio.scripts.render import RenderCameraPath

    path, look = tmp_path / "path.json", {"first": DAY, "second": DUSK, "blend": 0.75, "shifts": [0, 0]}
    path.write_text(json.dumps(camera_path(run, 1) | {"nerfw_look": look}))
    rays = get_path_from_json(camera_path(run, 1)).generate_rays(0)
    blend, day = (model.render(rays, model.looks.of(0).lerp(model.looks.of(2), t))["rgb"].numpy() for t in (0.75, 0))
    assert gap(frames_of(nerfw("render", run, tmp_path / "ours", "--camera-path", path)), blend) < 0.005
    assert gap(frames_of(nerfw("render", run, tmp_path / "day", "--camera-path", path, "--looks", DAY)), day) < 0.005
    options = {"camera_path_filename": path, "output_format": "images", "image_format": "png"}
    RenderCameraPath(run, output_path=tmp_path / "hosts", **options).main()
    assert gap(frames_of(tmp_path / "hosts"), blend) < 0.005 < gap(blend, day)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nerfw_look": {"first": DAY}}, "not a usable camera path"),
        ({"camera_path": []}, "lists no cameras"),
        ({"camera_path": [{"fov": 50}]}, "no 'camera_to_world'"),
        ({"camera_path": [{"camera_to_world": [0] * 16, "fov": 50}]}, "not a pose"),
        ({"camera_path": [{"camera_to_world": np.eye(4).tolist(), "fov": 0}]}, "between 0 and 180"),
        ({"render_width": 0}, "above zero"),
        ({"camera_type": "vr180"}, "ns-render camera-path"),
        ({"crop": {"crop_center": [0], "crop_scale": [1, 1, 1]}}, "not a usable camera path"),
    ],
)
def test_bad_camera_path(run, tmp_path, change, message):
    (tmp_path / "path.json").write_text(json.dumps(camera_path(run) | change))
    with pytest.raises(InputError, match=rf"path\.json .*{message}"):
        read_camera_path(tmp_path / "path.json")


def pose_file(demo_scene, folder, name, change=lambda pose: pose):
    """A copy of a photo under a new name, at twice the size, and a transforms.json for it."""
    (view,) = (view for view in read_model(demo_scene / "dense" / "sparse").views if view.name == name)
    lens = view.lens
    Image.open(demo_scene / "clean" / name).resize((2 * lens.width, 2 * lens.height)).save(folder / "new.jpg")
    frame = {"file_path": "new.jpg", "transform_matrix": change(view.pose).tolist()}
    (folder / "pose.json").write_text(
        json.dumps({"fl_x": lens.fx, "w": lens.width, "h": lens.height, "frames": [frame]})
    )
    return "--new-photo", folder / "new.jpg", "--new-pose", folder / "pose.json"


def test_look_fitted_to_a_new_photo_can_be_saved(run, demo_scene, tmp_path, capsys):
    name = "test_002.png"
    clean = picture(demo_scene / "clean" / name)
    view = ("--fixed-camera", name, "--height", clean.shape[0], "--width", clean.shape[1], "--frames", 1)
    new = pose_file(demo_scene, tmp_path, name)
    fitted = frames_of(nerfw("render", run, tmp_path / "a", *view, *new, "--save-look", "that evening"))
    saved = frames_of(nerfw("render", run, tmp_path / "b", *view, "--looks", "that evening"))
    colmap = ("--new-photo", demo_scene / "clean" / name, "--new-pose", demo_scene / "dense" / "sparse")
    from_colmap = frames_of(nerfw("render", run, tmp_path / "c", *view, *colmap))
    assert gap(fitted, clean) < 0.04 and gap(fitted, saved) == 0 and gap(fitted, from_colmap) < 0.01
    assert "Warning" not in capsys.readouterr().out


def test_new_pose_that_does_not_fit_gets_a_warning(run, demo_scene, tmp_path, capsys):
    new = pose_file(demo_scene, tmp_path, DAY, lambda pose: pose + np.outer(pose[:, 0] + pose[:, 1], (0, 0, 0, 1.5)))
    assert len(frames_of(nerfw("render", run, tmp_path / "out", *new, "--frames", 1, "--width", 16))) == 1
    assert "pose.json does not fit new.jpg" in capsys.readouterr().out


def test_new_photo_that_faces_away(run, demo_scene, tmp_path):
    new = pose_file(demo_scene, tmp_path, DAY, lambda pose: pose * (1, -1, -1, 1))
    with pytest.raises(SystemExit, match="does not show the scene"):
        nerfw("render", run, tmp_path / "out.mp4", *new)


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("out.mp4", ["--looks", "trian_012.png"], r"no photo or saved look .* nearest names: train_012\.png"),
        ("out.mp4", ["--looks", "test_000.png"], "needs the run's photos"),
        ("out.mp4", ["--frames", "0"], "--frames is 0"),
        ("out.mp4", ["--new-pose", "a.json"], "Give that photo too"),
        ("out.mp4", ["--new-photo", "a.jpg"], r"Cannot read a\.jpg"),
        ("out.mp4", ["--new-photo", "a.jpg", "--looks", "trian_012.png"], "no photo or saved look"),
        ("out.mp4", ["--new-photo", "a.jpg", "--save-look", "a/b"], "a/b"),
        ("out.avi", [], r"\.mp4 or \.gif"),
    ],
)
def test_bad_flags_leave_the_output_alone(run, tmp_path, output, flags, message):
    with output_file(tmp_path / output) as draft:
        draft.write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        nerfw("render", run, tmp_path / output, *flags)
    assert (tmp_path / output).read_text() == "earlier"


@pytest.mark.parametrize("name", ["out.mp4", "out.gif", "frames"])
def test_failed_render_keeps_the_earlier_one(tmp_path, name):
    def greys(count, fail=False):
        yield from (np.full((16, 16, 3), 50 * n + 100 * fail, np.uint8) for n in range(count))
        if fail:
            raise KeyboardInterrupt

    write_video(tmp_path / name, greys(4), (16, 16), 25, 4)
    with pytest.raises(KeyboardInterrupt):
        write_video(tmp_path / name, greys(2, fail=True), (16, 16), 25, 2)
    assert np.allclose(frames_of(tmp_path / name).mean((1, 2, 3)) * 255, [0, 50, 100, 150], atol=4)
    write_video(tmp_path / name, greys(2), (16, 16), 25, 2)
    assert len(frames_of(tmp_path / name)) == 2 and {path.name for path in tmp_path.iterdir()} == {
        name,
        ".nerfw-outputs",
    }


def test_encoder_failure_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"ffmpeg could not write .*out\.mp4"):
        write_video(tmp_path / "out.mp4", [np.zeros((301, 301, 3), np.uint8)] * 30, (301, 301), 25, 30)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../up", "a/b", "a\\b", "", ".hidden", "c:d", "default", DAY, "x" * 300])
def test_names_that_a_look_cannot_have(model, tmp_path, name):
    with pytest.raises(InputError, match=r"cannot be called|already names"):
        LookBook(model, tmp_path / "run").save(name, model.looks.default())
    assert not list(tmp_path.iterdir())


def test_saved_looks_are_checked(model, tmp_path):
    book, code = LookBook(model, tmp_path), model.looks.of(1)
    assert book.save("été 2.0", code) and book.find("été 2.0").equal(code)
    save_file({"format_version": FORMAT_VERSION + 1, "code": code}, book.folder / "newer.pt")
    save_file({"format_version": FORMAT_VERSION, "code": code[:3]}, book.folder / "short.pt")
    (book.folder / "cut.pt").write_bytes((book.folder / "short.pt").read_bytes()[:100])
    for name, message in {"newer": "Upgrade", "short": "not a look of this run", "cut": "damaged"}.items():
        with pytest.raises(InputError, match=rf"{name}\.pt .*{message}"):
            book.find(name)
    with pytest.raises(InputError, match="nearest names: newer"):
        book.find("neewer")


def test_blends_pass_through_each_look():
    assert [float(look) for look in blend_through(torch.tensor([[0.0], [4], [2]]), 5)] == [0, 2, 4, 3, 2]


def ring(degrees, height=0.5):
    """A scene with no points, photographed from these azimuths at distance 3."""
    angles = torch.tensor(degrees).float().deg2rad()
    back = torch.nn.functional.normalize(torch.stack([angles.cos(), angles.sin(), 0 * angles + height], -1), dim=-1)
    right = torch.stack([-angles.sin(), angles.cos(), 0 * angles], -1)
    cameras = Cameras(torch.stack([right, torch.linalg.cross(back, right), back, 3 * back], -1), 50.0, 50.0, 32.0, 24.0)
    return SimpleNamespace(points=torch.empty(0, 3), cameras=cameras, train_names=degrees)


def test_an_object_in_a_room_is_circled_in_frames_that_stand_upright_like_its_photos():
    scene = ring(list(range(0, 360, 20)))
    scene.cameras = Cameras(scene.cameras.camera_to_worlds, 50.0, 50.0, 18.0, 32.0)
    scene.points = torch.rand(500, 3, generator=torch.Generator().manual_seed(0)) * 0.6 + torch.tensor([0, 0, 0.5])
    orbit = Orbit(scene)
    assert orbit.target.norm() < 0.05 and orbit.frame_size(640) == (480, 640)
    scene = ring([0, 30])
    width, height = Orbit(scene).frame_size()
    assert 3 * width == 4 * height and 0 <= int(scene.cameras.width[0]) - width < 8, "As large as the photos."


def test_photos_along_a_corridor_get_a_flight_along_it():
    poses = torch.tensor([[0.0, 0, -1, 0], [-1, 0, 0, 0], [0, 1, 0, 0]]).repeat(40, 1, 1)  # They look along +x.
    poses[:, 0, 3] = torch.linspace(-1, 1, 40)
    walls = torch.cartesian_prod(torch.linspace(-1.4, 1.4, 60), torch.tensor([-0.1, 0.1]), torch.tensor([-0.1, 0.1]))
    scene = SimpleNamespace(points=walls, cameras=Cameras(poses, 50.0, 50.0, 32.0, 24.0), train_names=range(40))
    flight = Orbit(scene).cameras(60, 64, 48).camera_to_worlds
    assert flight[:, 1:, 3].abs().max() < 0.01 and flight[:, 0, 3].max() - flight[:, 0, 3].min() > 0.3
    assert flight[:, :, :3].allclose(poses[0, :, :3], atol=1e-4)


@pytest.mark.parametrize(
    ("degrees", "low", "high"),
    [
        (list(range(140, 221, 5)), 140, 220),  # Across the seam of atan2.
        ([*range(10, 71, 3), 200, 205, 300], 10, 70),  # Strays behind.
        (list(range(0, 360, 20)), 0, 360),
        ([30], 30, 30),
    ],
)
def test_orbit_stays_where_photos_were_taken(degrees, low, high):
    poses = Orbit(ring(degrees)).cameras(90, 64, 48).camera_to_worlds
    right, up, back, positions = poses.unbind(-1)
    azimuths = torch.atan2(positions[:, 1], positions[:, 0]).rad2deg() % 360
    assert low - 0.01 <= azimuths.min() and azimuths.max() <= high + 0.01
    assert azimuths.max() - azimuths.min() >= 0.7 * (high - low)
    assert positions.allclose(3 * back, atol=1e-4) and back[:, 2].allclose(torch.tensor(math.sin(math.atan(0.5))))
    assert right[:, 2].abs().max() < 1e-6 and (up[:, 2] > 0).all()
    assert (positions - positions.roll(1, 0)).norm(dim=-1).max() < 0.25  # No jump, even from the end to the start.


def test_a_flight_keeps_to_a_walk_round_a_building_and_stops_at_a_gap_in_it():
    degrees = [*range(0, 110, 2), *range(145, 175, 2)]
    scene = ring(degrees)
    positions = scene.cameras.camera_to_worlds[:, :, 3]
    positions *= 1 + 0.2 * (4 * torch.tensor(degrees).deg2rad()).cos()[:, None]  # Round its corners.
    flight = Orbit(scene).cameras(90, 64, 48).camera_to_worlds[:, :, 3]
    azimuths = torch.atan2(flight[:, 1], flight[:, 0]).rad2deg()
    assert torch.cdist(flight, positions).amin(1).max() < 0.25 and 90 < azimuths.max() < 110 and azimuths.min() < 30
