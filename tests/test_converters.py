"""The poses in other programs' exports are kept."""

import json
import shutil

import numpy as np
import pytest
from footage import FOCAL, number_of, path, save_photos, turn_errors, walk
from PIL import Image
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.photos import load_photo
from nerfw_ns.errors import InputError
from nerfw_ns.preparation.contents import find_photos
from nerfw_ns.preparation.converters import find_export
from nerfw_ns.preparation.pipeline import prepare_scene

POSES = [np.column_stack(pose) for pose in path(8)]
"""In OpenCV's camera axes."""
OPENGL = (1, -1, -1, 1)


def metashape(root):
    save_photos(root / "photos", walk(8))
    size = '<resolution width="400" height="300"/>'
    text = f'<document><chunk><sensors><sensor id="0" type="frame">{size}<calibration><f>{FOCAL}</f></calibration>'
    text += "</sensor></sensors><cameras>"
    for at, pose in enumerate(POSES):
        numbers = " ".join(map(str, [*pose.ravel(), 0, 0, 0, 1]))
        text += f'<camera sensor_id="0" label="{at:02}{".jpg" * (at % 2)}"><transform>{numbers}</transform></camera>'
    (root / "cameras.xml").write_text(f"{text}</cameras></chunk></document>")


def polycam(root):
    for kind in ("", "corrected_"):
        save_photos(root / "keyframes" / f"{kind}images", walk(8))
        (folder := root / "keyframes" / f"{kind}cameras").mkdir()
        for at, pose in enumerate(POSES):
            camera = {f"t_{row}{column}": value for (row, column), value in np.ndenumerate(pose * OPENGL)}
            camera |= {"fx": FOCAL * bool(kind), "fy": FOCAL, "cx": 200, "cy": 150, "width": 400, "height": 300}
            (folder / f"{at:02}.json").write_text(json.dumps(camera | {"blur_score": 3}))
    save_photos(root / "keyframes" / "depth", [Image.new("I;16", (64, 48), 900)] * 8, "png")


def record3d(root):
    save_photos(root / "rgb", walk(8))
    poses = [[*Rotation.from_matrix((pose * OPENGL)[:, :3]).as_quat(), *pose[:, 3]] for pose in POSES]
    lens = {"K": [FOCAL, 0, 0, 0, FOCAL, 0, 200, 150, 1], "w": 400, "h": 300}
    (root / "metadata.json").write_text(json.dumps({"poses": poses, **lens}))


def record3d_file(root):
    record3d(root)
    (root / "rgb").rename(root / "rgbd")
    (root / "metadata").write_text((root / "metadata.json").read_text().replace(f"[{FOCAL},", f"[{FOCAL:.0f},"))
    (root / "metadata.json").unlink()


def reality_capture(root):
    save_photos(root, walk(8))
    lines = ["#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2"]
    for at, pose in enumerate(POSES):
        yaw, pitch, roll = Rotation.from_matrix((pose * OPENGL)[:, :3]).as_euler("ZXY", degrees=True)
        lines.append(",".join(map(str, [f"{at:02}.jpg", *pose[:, 3], -yaw, pitch, roll, FOCAL * 36 / 400, *[0] * 8])))
    (root / "cameras.csv").write_text("\r\n".join(lines), "utf-8-sig")


def open_drone_map(root):
    save_photos(root / "images", walk(8))
    lens = {
        "projection_type": "brown",
        "width": 400,
        "height": 300,
        "focal": FOCAL / 400,
        "c_x": 0.5,
        "c_y": 0.5,
        "k1": 0,
    }
    shots = {
        f"{at:02}.jpg": {
            "rotation": Rotation.from_matrix(pose[:, :3].T).as_rotvec().tolist(),
            "translation": (-pose[:, :3].T @ pose[:, 3]).tolist(),
        }
        for at, pose in enumerate(POSES)
    }
    files = {
        "cameras.json": {"v2": lens},
        "opensfm/reconstruction.json": [{"shots": shots}],
        "odm_report/shots.geojson": {},
    }
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(json.dumps(content))


def prepare(source):
    return prepare_scene([str(source)], source.with_name("out"), 1600)


@pytest.mark.parametrize("export", [metashape, polycam, record3d, record3d_file, reality_capture, open_drone_map])
@pytest.mark.parametrize("zipped", [False, True])
def test_an_export_keeps_its_poses_and_their_scale(tmp_path, export, zipped):
    export(source := tmp_path / "in")
    if zipped:
        source = tmp_path / shutil.make_archive(tmp_path / "in", "zip", tmp_path, "in")
    scene = prepare(source)
    views = sorted((shot.view for shot in scene.shots.values()), key=lambda view: view.name)
    assert [number_of(view.name) for view in views] == list(range(8)) and not scene.errors()
    assert turn_errors([(view.pose * OPENGL)[:, :3] for view in views], [pose[:, :3] for pose in POSES]).max() < 0.01
    assert np.linalg.norm(views[0].pose[:, 3] - views[7].pose[:, 3]) == pytest.approx(
        np.linalg.norm(POSES[0][:, 3] - POSES[7][:, 3]), rel=1e-4
    )
    assert all(view.lens.fx == pytest.approx(FOCAL) for view in views)
    assert not any("do not agree" in warning for warning in scene.warnings())


def test_masks_are_kept_and_photos_without_a_pose_are_named(tmp_path):
    metashape(source := tmp_path / "in")
    save_photos(source / "thumbnails", [walk(8)[0].reduce(4)])
    walk(12)[5].save(source / "photos" / "extra.jpg")
    mask = Image.new("L", (400, 300), 255)
    mask.paste(0, (0, 0, 50, 300))
    mask.save(source / "photos" / "03_mask.png")
    scene = prepare(source)
    lines = [f"{name}\tMetashape gave it no pose" for name in ("photos/extra.jpg", "thumbnails/00.jpg")]
    assert (tmp_path / "out" / "unplaced.txt").read_text().splitlines() == lines
    assert (load_photo(scene.shots["03.jpg"].photo)[..., 3] == mask).all()


@pytest.mark.parametrize(
    ("export", "name", "spoil", "message"),
    [
        (metashape, "cameras.xml", lambda text: text[:-300], r"cannot read the poses in .*cameras\.xml"),
        (metashape, "cameras.xml", lambda text: text.replace('label="', 'label="x'), "poses none of the photos"),
        (metashape, "cameras.xml", lambda text: text.replace('"02"', '"00"'), "several cameras named 00"),
        (reality_capture, "cameras.csv", lambda text: text.replace("heading", "yaw"), "it has no 'heading'"),
        (polycam, "keyframes/corrected_cameras/02.json", lambda text: "", "corrected_cameras"),
    ],
)
def test_a_damaged_export_is_refused_with_the_cure(tmp_path, export, name, spoil, message):
    export(source := tmp_path / "in")
    (source / name).write_text(spoil((source / name).read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=f"{message}.*pose them anew"):
        prepare(source)


def test_two_exports_are_refused(tmp_path):
    metashape(source := tmp_path / "in")
    shutil.copyfile(source / "cameras.xml", source / "older.xml")
    with pytest.raises(InputError, match=r"Both .*cameras\.xml and .*older\.xml"):
        prepare(source)


def test_a_list_of_positions_is_no_export(tmp_path):
    (tmp_path / "flight.csv").write_text("#name,x,y,alt\n00.jpg,1,2,3\n")
    assert find_export(tmp_path) is None


def test_depth_maps_are_no_photos(tmp_path):
    for name, mode in {
        "a.png": "L",
        "depth/a.png": "I;16",
        "conf_00.png": "L",
        "depths of the wood.png": "RGB",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new(mode, (64, 48)).save(tmp_path / name)
    assert [photo.name for photo in find_photos(tmp_path, "scan")[0]] == ["a.png", "depths of the wood.png"]
