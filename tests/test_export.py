"""`nerfw export`. Its files are read by other people's code: trimesh, gsplat, gsply and the Khronos validator."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from run_copies import copy_run, gap, nerfw, rename_photos
from scipy.spatial.transform import Rotation
from true_surface import LANDMARK_SIZE, surface_distance

import nerfw_ns
from nerfw_ns.capture.colmap import read_model
from nerfw_ns.demo.landmark import MODEL_SHIFT
from nerfw_ns.export.coordinates import Frame
from nerfw_ns.export.mesh import _tidied
from nerfw_ns.export.splat_files import write_ply, write_spz
from nerfw_ns.export.splats import WIDTHS, Splats
from nerfw_ns.kernels.numba_cpu.splatting import blend
from nerfw_ns.kernels.splatting import to_picture
from nerfw_ns.migrations.scene import load_scene

DRAFT = ("--quality", "draft")
HELD_OUT = "test_001.png"
VALIDATE = """
require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
  .then((report) => console.log(JSON.stringify(report.issues)));
"""


@pytest.fixture(scope="module")
def config(demo_run, tmp_path_factory):
    """Without its photos."""
    return copy_run(demo_run, tmp_path_factory.mktemp("export") / "run", photos=False)


@pytest.fixture(scope="module")
def run(config):
    return nerfw_ns.open_run(config)


@pytest.fixture(scope="module")
def held_out(demo_scene):
    """In the input's coordinates."""
    return next(view for view in read_model(demo_scene / "dense" / "sparse").views if view.name == HELD_OUT)


def columns(path, *names):
    rows = trimesh.load(path).metadata["_ply_raw"]["vertex"]["data"]
    return torch.tensor(np.stack([rows[name] for name in names], -1))


def through_gsplat(path, view):
    """Its projection and its harmonics. It blends only on a GPU."""
    from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _spherical_harmonics

    def numbered(name, count):
        return columns(path, *(f"{name}_{at}" for at in range(count)))

    centres, lens = columns(path, *"xyz"), view.lens
    to_world = torch.cat([torch.tensor(view.pose[:3] * (1, -1, -1, 1)).float(), torch.eye(4)[3:]])
    matrix = torch.tensor([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]).float()
    covariances, _ = _quat_scale_to_covar_preci(numbered("rot", 4), numbered("scale", 3).exp())
    projected = _fully_fused_projection(
        centres, covariances, to_world.inverse()[None], matrix[None], lens.width, lens.height
    )
    radii, places, depths, conics = (part[0] for part in projected[:4])
    factors = torch.cat([numbered("f_dc", 3)[:, None], numbered("f_rest", 45).view(-1, 3, 15).mT], 1)
    colours = (_spherical_harmonics(3, F.normalize(centres - to_world[:3, 3]), factors) + 0.5).clamp(min=0)
    footprints = torch.cat([places, conics, columns(path, "opacity").sigmoid(), colours, depths[:, None]], -1)
    picture = to_picture(blend(footprints[radii > 0], -(-lens.height // 4), -(-lens.width // 4)))
    return picture.permute(1, 2, 0)[: lens.height, : lens.width].numpy()


@pytest.mark.parametrize("photos", [True, False])
def test_splats_show_a_held_out_view_in_the_inputs_coordinates(demo_run, run, held_out, tmp_path, capsys, photos):
    config = copy_run(demo_run, tmp_path / "run", photos)
    image = through_gsplat(nerfw("export", config, tmp_path / "scene.ply", "--looks", "sunset", *DRAFT), held_out)
    camera = run.camera(HELD_OUT)
    assert gap(image[..., :3], run.render(camera, "sunset")["rgb"]) < 0.027 and image[..., 3].mean() < 0.02
    assert gap(image[..., :3], run.render(camera, "day")["rgb"]) > 0.1
    assert ("from the field alone" in capsys.readouterr().err) != photos


def test_an_spz_holds_what_a_ply_does(tmp_path):
    import gsply

    torch.manual_seed(0)
    centres, sizes, rotations, logits, sh, colours = (torch.randn(300, width) for width in WIDTHS)
    splats = Splats(40 * centres, sizes - 5, rotations, logits, 0.1 * sh, colours.sigmoid())
    frame = Frame(Rotation.from_rotvec([0.3, 1, -2]).as_matrix(), 2.0, np.ones(3))
    write_ply(tmp_path / "a.ply", splats, frame)
    write_spz(tmp_path / "a.spz", splats, frame)
    ply, spz = gsply.plyread(tmp_path / "a.ply"), gsply.read_spz(tmp_path / "a.spz")
    for name, step in (("means", 1e-4), ("scales", 1 / 30), ("opacities", 0.1), ("sh0", 0.015)):
        assert getattr(spz, name) == pytest.approx(getattr(ply, name), abs=step), name
    assert (
        spz.shN == pytest.approx(ply.shN[:, :8], abs=0.005) and np.abs(np.sum(spz.quats * ply.quats, 1)).min() > 0.999
    )


def test_an_spz_is_upright_with_y_up(config, tmp_path):
    import gsply

    crop = ("--obb-center", 0, 0, 0.2, "--obb-scale", 0.8, 0.8, 0.4)
    heights = gsply.read_spz(nerfw("export", config, tmp_path / "crop.spz", *crop, *DRAFT)).means[:, 1]
    assert len(heights) > 500 and heights.min() > -1e-4 and 0.2 < heights.max() < 0.4 + 1e-4


def test_a_crop_that_some_photos_do_not_see_gets_a_page(demo_run, tmp_path):
    crop = ("--obb-center", 1.3, 0, -0.2, "--obb-scale", 0.3, 0.3, 1)
    assert nerfw("export", demo_run, tmp_path / "corner.html", *crop, *DRAFT).stat().st_size > 20_000


def test_cropped_splats_have_nothing_outside_the_box(demo_run, tmp_path):
    crop = ("--obb-center", 0, 0, 0.2, "--obb-scale", 0.8, 0.8, 0.4, "--coordinates", "upright")
    x, y, z = columns(nerfw("export", demo_run, tmp_path / "crop.ply", *crop, *DRAFT), *"xyz").T
    assert len(x) > 500 and torch.hypot(x, z).max() < 0.4 * 2**0.5 + 1e-4
    assert -0.4 - 1e-4 <= y.min() < -0.2 and y.max() <= 1e-4  # In a splat file, y points down.


@pytest.fixture(scope="module")
def mesh_file(demo_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("mesh") / "scene.GLB"
    return nerfw("export", demo_run, path, "--looks", "sunset", "--coordinates", "input", *DRAFT)


def test_the_mesh_passes_the_khronos_validator(mesh_file):
    repository = Path(__file__).parents[1]
    if shutil.which("node") is None or not (repository / "node_modules" / "gltf-validator").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the validator needs node, and `make node_modules`")
    issues = json.loads(subprocess.check_output(["node", "-e", VALIDATE, mesh_file], cwd=repository))
    assert issues["numErrors"] == issues["numWarnings"] == 0, issues["messages"]


def test_the_mesh_lies_on_the_true_surfaces_and_has_the_fields_colours(mesh_file, run, held_out):
    import open3d as o3d

    mesh, lens = trimesh.load(mesh_file, file_type="glb", force="mesh", process=False), held_out.lens
    near = np.linalg.norm(mesh.triangles_center - MODEL_SHIFT, axis=1) < LANDMARK_SIZE  # The hills are only painted.
    misses = surface_distance(mesh.triangles_center[near]) / LANDMARK_SIZE
    assert np.median(misses) < 0.02 and np.quantile(misses, 0.98) < 0.1

    caster = o3d.t.geometry.RaycastingScene()
    caster.add_triangles(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    y, x = np.mgrid[: lens.height, : lens.width] + 0.5
    rays = np.stack([(x - lens.cx) / lens.fx, (lens.cy - y) / lens.fy, -1 + 0 * x], -1) @ held_out.pose[:3, :3].T
    hits = caster.cast_rays(np.concatenate([held_out.pose[:3, 3] + 0 * rays, rays], -1).astype(np.float32))
    hit, field = np.isfinite(hits["t_hit"].numpy()), run.render(run.camera(HELD_OUT), "sunset")
    assert hit[field["accumulation"][..., 0] < 0.1].mean() < 0.02 and hit[field["depth"][..., 0] < 2].mean() > 0.9
    corners, (u, v) = (
        mesh.visual.uv[mesh.faces[hits["primitive_ids"].numpy()[hit]]],
        hits["primitive_uvs"].numpy()[hit].T,
    )
    places = (np.stack([1 - u - v, u, v], -1)[..., None] * corners).sum(1)
    colours = trimesh.visual.uv_to_interpolated_color(places, mesh.visual.material.baseColorTexture)[:, :3] / 255
    assert gap(colours, field["rgb"][hit]) < 0.04

    texture = mesh.visual.material.baseColorTexture
    reduced = trimesh.visual.uv_to_interpolated_color(places, texture.reduce(4))[:, :3] / 255
    assert gap(reduced, colours) < 0.02 and read_glb(mesh_file)[0]["samplers"][0]["minFilter"] == 9987
    ground = np.sort(np.abs(mesh.face_normals @ mesh.face_normals[mesh.area_faces.argmax()]))
    assert ground[-len(ground) // 50] > 1 - 1e-5


def read_glb(path):
    """Its tree, and a function that reads an accessor."""
    content = path.read_bytes()
    end = 20 + int.from_bytes(content[12:16], "little")
    tree = json.loads(content[20:end])

    def numbers(index):
        accessor = tree["accessors"][index]
        view = tree["bufferViews"][accessor["bufferView"]]
        values = np.frombuffer(content, "<f4", view["byteLength"] // 4, end + 8 + view["byteOffset"])
        return values.reshape(accessor["count"], -1)

    return tree, numbers


def test_the_mesh_has_every_camera_with_its_lens(mesh_file, run, held_out):
    tree, _ = read_glb(mesh_file)
    nodes = {node["name"]: node for node in tree["nodes"]}
    assert sorted(tree["nodes"][at]["name"] for at in nodes["Photos"]["children"]) == sorted(run.photos())
    node, lens = nodes[HELD_OUT], held_out.lens
    assert np.add(node["translation"], nodes["Cameras"]["translation"]) == pytest.approx(held_out.pose[:, 3], abs=1e-3)
    assert Rotation.from_quat(node["rotation"]).as_matrix() == pytest.approx(held_out.pose[:, :3], abs=1e-5)
    camera = tree["cameras"][node["camera"]]
    assert np.tan(camera["perspective"]["yfov"] / 2) == pytest.approx(lens.height / 2 / lens.fy, rel=1e-4)
    assert camera["extras"]["cx"] == pytest.approx(lens.cx) and "animations" not in tree


def test_a_videos_frames_become_one_camera_that_moves_and_zooms(config, tmp_path):
    filmed, scene = copy_run(config, tmp_path / "run", photos=False), load_scene(config.parent)
    seconds = {f"walk/walk_{number:06}.jpg": number / 24 for number in (30, 3, 12, 50)}
    rename_photos(filmed, list(seconds))
    replace(load_scene(filmed.parent), seconds=seconds).save(filmed.parent)
    tree, numbers = read_glb(path := nerfw("export", filmed, tmp_path / "walk.glb", *DRAFT))
    (animation,), stills = tree["animations"], {node["name"]: node for node in tree["nodes"]}
    tracks = {it["target"]["path"]: animation["samplers"][it["sampler"]] for it in animation["channels"]}
    frames = [stills[name] for name in sorted(seconds)]
    assert numbers(tracks["rotation"]["input"])[:, 0] == pytest.approx(sorted(seconds.values()))
    assert numbers(tracks["translation"]["output"]) == pytest.approx(
        np.array([it["translation"] for it in frames]), abs=1e-5
    )
    turns = numbers(tracks["rotation"]["output"])
    assert np.abs(np.sum(turns * [it["rotation"] for it in frames], axis=1)) == pytest.approx(1)
    assert (np.sum(turns[1:] * turns[:-1], axis=1) > 0).all()
    angles = 2 * torch.atan(scene.cameras.height / 2 / scene.cameras.fy)[[1, 2, 0, 3]]
    assert numbers(tracks["pointer"]["output"]) == pytest.approx(angles.numpy())
    test_the_mesh_passes_the_khronos_validator(path)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("out.obj", [], r"End it in \.html"),
        ("out.ply", ["--looks", "day", "sunset"], "cannot hold 2 looks"),
        ("out.glb", ["--looks", "night"], "kinds of light are: day, sunset"),
        ("out.html", ["--coordinates", "input"], "always upright"),
        ("out.spz", ["--credit", "me"], "no place for a title"),
        ("out.ply", ["--obb-center", 0, 0, 0], "--obb-scale too"),
        ("out.ply", ["--obb-scale", 1, 0, 1], "no box"),
        ("out.ply", ["--obb-center", 0, 0, 9, "--obb-scale", 1, 1, 1], "crop holds no surface"),
        ("out.glb", ["--obb-center", 0, 0, 9, "--obb-scale", 1, 1, 1], "crop holds no surface"),
    ],
)
def test_what_cannot_be_made_is_refused_and_leaves_nothing(config, tmp_path, name, flags, message):
    with pytest.raises(SystemExit, match=message):
        nerfw("export", config, tmp_path / name, *flags, *DRAFT)
    assert not list(tmp_path.iterdir())


def test_an_spz_without_its_library_is_refused_before_the_work(config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gsply", None)
    with pytest.raises(SystemExit, match="pip install gsply"):
        nerfw("export", config, tmp_path / "scene.spz")


def test_a_file_of_the_users_is_left_alone(config, tmp_path):
    (tmp_path / "points.ply").write_text("mine")
    with pytest.raises(SystemExit, match="in the way"):
        nerfw("export", config, tmp_path / "points.ply")
    assert (tmp_path / "points.ply").read_text() == "mine"


def test_splats_in_map_coordinates_are_refused_with_the_cure(config, tmp_path):
    far = copy_run(config, tmp_path / "run")
    scene = load_scene(far.parent)
    replace(scene, transform64=scene.exact_transform + torch.tensor([0, 0, 0, 5e6])).save(far.parent)
    with pytest.raises(SystemExit, match="--coordinates upright"):
        nerfw("export", far, tmp_path / "scene.ply")


def test_ns_export_points_to_this_command(config, tmp_path):
    from nerfstudio.scripts.exporter import ExportGaussianSplat

    with pytest.raises(SystemExit, match=r"nerfw export --load-config .* --output-path .*splat\.ply --obb-scale 1 2 3"):
        ExportGaussianSplat(config, tmp_path, obb_scale=(1, 2, 3)).main()


def test_a_mesh_that_lies_against_the_side_of_its_grid_keeps_near_pieces_and_loses_far_ones():
    """With denormals flushed, as in every run, SciPy's k-d tree crashes if most points have a coordinate of 0."""

    def sheet(x, side, step):
        y, z = np.mgrid[:side, :side].reshape(2, -1)
        first = (y * side + z)[(y < side - 1) & (z < side - 1)][:, None]
        faces = np.concatenate([first + np.array(corners) for corners in ([0, 1, side], [1, side + 1, side])])
        return trimesh.Trimesh(np.stack([x + 0 * y, step * y, step * z], -1), faces, process=False)

    whole = sheet(0, 150, 0.01) + sheet(3, 20, 0.01) + sheet(5, 8, 0.01) + sheet(30, 8, 0.01)
    torch.set_flush_denormal(True)
    vertices, _ = _tidied(np.array(whole.vertices), np.array(whole.faces), 10**6)
    assert set(vertices[:, 0].round()) == {0, 3, 5}
