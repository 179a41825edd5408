"""`nerfw export`. Its files are read by other people's code: trimesh, gsplat, the Khronos validator and Chromium."""

import io
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from PIL import Image
from run_copies import DAY, copy_run, gap, nerfw, rename_photos, warmth
from scipy.spatial.transform import Rotation
from true_surface import LANDMARK_SIZE, surface_distance

import nerfw_ns
from nerfw_ns.capture.colmap import read_model
from nerfw_ns.demo.landmark import MODEL_SHIFT
from nerfw_ns.export import page
from nerfw_ns.export.mesh import _tidied
from nerfw_ns.export.options import MOST_LOOKS
from nerfw_ns.export.splats import Splats
from nerfw_ns.kernels.numba_cpu.splatting import blend
from nerfw_ns.migrations.scene import load_scene

DRAFT = ("--quality", "draft")
HELD_OUT = "test_001.png"
ODD_NAME = "</script><script>window.ran=1</script>.png"
VALIDATE = """
require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
  .then((report) => console.log(JSON.stringify(report.issues)));
"""


@pytest.fixture(scope="module")
def config(demo_run, tmp_path_factory):
    """An export needs no photos."""
    config = copy_run(demo_run, tmp_path_factory.mktemp("export") / "run", photos=False)
    rename_photos(config, [DAY, ODD_NAME])
    return config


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
    order = depths.argsort()[radii[depths.argsort()] > 0]
    footprints = torch.cat([places, conics, columns(path, "opacity").sigmoid()], -1)
    return blend(footprints[order], colours[order], lens.height, lens.width).numpy()


def test_splats_show_a_held_out_view_in_the_inputs_coordinates(config, run, held_out, tmp_path):
    image = through_gsplat(nerfw("export", config, tmp_path / "scene.ply", "--looks", "sunset", *DRAFT), held_out)
    camera = run.camera(HELD_OUT)
    assert gap(image[..., :3], run.render(camera, "sunset")["rgb"]) < 0.02 and image[..., 3].mean() < 0.02
    assert gap(image[..., :3], run.render(camera, "day")["rgb"]) > 0.1


def test_cropped_splats_have_nothing_outside_the_box(config, tmp_path):
    crop = ("--obb-center", 0, 0, 0.2, "--obb-scale", 0.8, 0.8, 0.4, "--coordinates", "upright")
    x, y, z = columns(nerfw("export", config, tmp_path / "crop.ply", *crop, *DRAFT), *"xyz").T
    assert len(x) > 500 and torch.hypot(x, z).max() < 0.4 * 2**0.5 + 1e-4
    assert -0.4 - 1e-4 <= y.min() < -0.2 and y.max() <= 1e-4  # In a splat file, y points down.


@pytest.fixture(scope="module")
def mesh_file(config, tmp_path_factory):
    path = tmp_path_factory.mktemp("mesh") / "scene.GLB"
    return nerfw("export", config, path, "--looks", "sunset", "--coordinates", "input", *DRAFT)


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


@pytest.fixture(scope="module")
def page_file(config, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "scene.html"
    return nerfw("export", config, path, "--looks", "day", "sunset", ODD_NAME, *DRAFT)


def opened(browser, path, width, height, **options):
    tab, problems = browser.new_page(viewport={"width": width, "height": height}, **options), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    tab.goto(path.as_uri())
    tab.get_by_text("Drag to turn").wait_for()
    return tab, problems


def on_screen(tab, size=(64, 48)):
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = tab.locator("canvas").screenshot(style="main > :not(canvas) { visibility: hidden }")
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB").resize(size, Image.Resampling.BOX)) / 255


def test_the_page_shows_the_field_blends_its_looks_and_turns(browser, page_file, run):
    tab, problems = opened(browser, page_file, 400, 400)
    tab.set_viewport_size({"width": 400, "height": 700 - round(tab.locator("canvas").bounding_box()["height"])})
    day, home = on_screen(tab), run.camera("home", 64, 48)
    assert gap(day, run.render(home, "day")["rgb"]) < 0.025
    tab.get_by_role("button", name="sunset").click()
    sunset = on_screen(tab)
    assert gap(sunset, run.render(home, "sunset")["rgb"]) < 0.025 and warmth(sunset) > warmth(day) + 0.1
    tab.get_by_role("slider").fill("0.5")
    between = on_screen(tab)
    assert gap(between, (day + sunset) / 2) < 0.01

    tab.mouse.move(200, 100)
    tab.mouse.down()
    tab.mouse.move(140, 100)
    tab.mouse.up()
    assert gap(on_screen(tab), between) > 0.015
    tab.get_by_role("button", name="Reset view").click()
    assert gap(on_screen(tab), between) < 0.008
    assert tab.get_by_role("button", name=ODD_NAME).is_visible() and tab.evaluate("window.ran") is None
    assert not problems


def test_the_page_fits_a_phone_and_follows_two_fingers(browser, page_file):
    tab, problems = opened(browser, page_file, 390, 700, is_mobile=True, has_touch=True)
    slider = tab.get_by_role("slider").bounding_box()
    assert tab.evaluate("document.documentElement.scrollWidth") == 390 and slider["y"] + slider["height"] <= 700
    before, touches = on_screen(tab, (39, 56)), tab.context.new_cdp_session(tab)
    for kind, spread in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90)):
        fingers = [{"x": 195 + side * spread, "y": 300, "id": side + 1} for side in (-1, 1)]
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert before.std() > 0.1 and gap(on_screen(tab, (39, 56)), before) > 0.05 and not problems


@pytest.mark.parametrize("looks", [1, MOST_LOOKS])
def test_the_fullest_page_is_under_its_limit(run, tmp_path, looks):
    splats = Splats(*(torch.randn(page.most_splats(looks), width) for width in (3, 3, 4, 1, 24, 3 * looks)))
    cards = [{"name": "a look", "url": "x" * 30_000}] * looks
    page.write_page(tmp_path / "page.html", splats, run.pipeline.model, "a place", cards, None)
    assert 24e6 < (tmp_path / "page.html").stat().st_size < 25e6


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("out.obj", [], r"End it in \.html"),
        ("out.ply", ["--looks", "day", "sunset"], "cannot hold 2 looks"),
        ("out.glb", ["--looks", "night"], "kinds of light are: day, sunset"),
        ("out.html", ["--coordinates", "input"], "always upright"),
        ("out.ply", ["--obb-center", 0, 0, 0], "--obb-scale too"),
        ("out.ply", ["--obb-scale", 1, 0, 1], "no box"),
        ("out.ply", ["--obb-center", 0, 0, 9, "--obb-scale", 1, 1, 1], "crop holds no surface"),
        ("out.glb", ["--obb-center", 0, 0, 9, "--obb-scale", 1, 1, 1], "widen the crop"),
    ],
)
def test_what_cannot_be_made_is_refused_and_leaves_nothing(config, tmp_path, name, flags, message):
    with pytest.raises(SystemExit, match=message):
        nerfw("export", config, tmp_path / name, *flags, *DRAFT)
    assert not list(tmp_path.iterdir())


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
