"""Exported splats, drawn by GaussianSplats3D in Chromium, beside the field. It needs `make node_modules`."""

import base64
import io
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from cases import Result
from nerfstudio.cameras.cameras import Cameras
from PIL import Image
from playwright.sync_api import sync_playwright
from scores import last_run, peak_gb

import nerfw_ns
from nerfw_ns.evaluation.scoring import score_photo
from nerfw_ns.export.baking import bake_splats
from nerfw_ns.export.coordinates import Frame
from nerfw_ns.export.options import QUALITIES
from nerfw_ns.export.references import Source
from nerfw_ns.export.splat_files import write_ply
from nerfw_ns.rendering.views import evenly_spaced

MODULES = Path(__file__).resolve().parents[1] / "node_modules"
PHOTOS = 6
SCALE = 10.0
"""GaussianSplats3D keeps some numbers in 16 bits, and expects a scene of about this size."""
RIM = 4
"""Pixels that are not scored, as undistortion leaves them black."""
PAGE = """<script type="importmap">{"imports": {"three": "MODULES/three/build/three.module.js"}}</script>
<script type="module">
import * as THREE from "three";
import * as Splats from "MODULES/@mkkellogg/gaussian-splats-3d/build/gaussian-splats-3d.module.js";
window.draw = async ([pose, focal, width, height]) => {
  const renderer = new THREE.WebGLRenderer({preserveDrawingBuffer: true});
  renderer.setSize(width, height);
  document.body.append(renderer.domElement);
  const camera = new THREE.PerspectiveCamera(360 / Math.PI * Math.atan(height / 2 / focal), width / height, 0.1, 1e4);
  new THREE.Matrix4().set(...pose, 0, 0, 0, 1).decompose(camera.position, camera.quaternion, camera.scale);
  camera.updateMatrixWorld();
  const viewer = new Splats.Viewer({renderer, camera, selfDrivenMode: false, useBuiltInControls: false,
    sharedMemoryForWorkers: false, sphericalHarmonicsDegree: 2, integerBasedSort: false,
    splatSortDistanceMapPrecision: 22, sceneRevealMode: Splats.SceneRevealMode.Instant});
  await viewer.addSplatScene("scene.ply", {showLoadingUI: false});
  await viewer.runSplatSort(true, true);
  await viewer.sortPromise;
  viewer.update();
  viewer.render();
  return renderer.domElement.toDataURL().split(",")[1];
};
</script>"""


def measure(folder: Path, trained: Path, quality: str, photos: bool) -> Result:
    """Each test photo needs splats in its own look. `Run.export` would fit once for each, so they are made together
    here, as for a page, and written apart."""
    run = last_run(trained)
    names = [run.photos("test")[at] for at in evenly_spaced(len(run.photos("test")), PHOTOS)]
    looks, started = [torch.tensor(run.look(name)) for name in names], time.perf_counter()
    source = Source(run.pipeline.model, [], None, run.pipeline.pixels if photos else gone)
    splats, _ = bake_splats(source, looks, QUALITIES[quality])
    result, scores = {"seconds": time.perf_counter() - started, "peak_gb": peak_gb(), "splats": len(splats.centres)}, []
    for name, colours in zip(names, splats.colours.split(3, -1), strict=True):
        write_ply(folder / "scene.ply", splats._replace(colours=colours), Frame(np.eye(3), SCALE, np.zeros(3)))
        camera, pixels = undistorted(run, name)
        pictures = [run.render(camera, name)["rgb"], drawn(folder / "scene.ply", camera)]
        scores.append([scored(picture, pixels) for picture in pictures])
        pair = (255 * np.hstack(pictures).clip(0, 1)).round().astype(np.uint8)
        Image.fromarray(pair).save(folder / f"field-and-splats-{len(scores)}.png")
    keys = ("field_psnr", "field_ssim", "splat_psnr", "splat_ssim")
    return result | dict(zip(keys, np.mean(scores, 0).ravel().tolist(), strict=True))


def gone(photo: int) -> torch.Tensor:
    raise nerfw_ns.InputError("This case has no photos.")


def scored(picture: np.ndarray, pixels: torch.Tensor) -> tuple[float, float]:
    scores = score_photo(torch.tensor(picture[RIM:-RIM, RIM:-RIM]), pixels[RIM:-RIM, RIM:-RIM], "right-half")
    return scores["psnr"], scores["ssim"]


def undistorted(run: nerfw_ns.Run, name: str) -> tuple[Cameras, torch.Tensor]:
    """A photo as a centred pinhole with square pixels would see it. Splat renderers have no other lens."""
    camera = run.camera(name)[0]
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    width, height = size = int(camera.width), int(camera.height)
    k1, k2, k3, _, p1, p2 = [0] * 6 if camera.distortion_params is None else camera.distortion_params.tolist()
    given = np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]])
    wanted = np.array([[fx, 0, width / 2 - 0.5], [0, fx, height / 2 - 0.5], [0, 0, 1]])
    maps = cv2.initUndistortRectifyMap(given, np.array([k1, k2, p1, p2, k3], float), None, wanted, size, cv2.CV_32F)
    pixels = run.pipeline.pixels(run.photos().index(name)).numpy()
    pixels = cv2.remap(pixels, *maps, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
    return Cameras(camera.camera_to_worlds, fx, fx, width / 2, height / 2, width, height), torch.from_numpy(pixels)


def drawn(ply: Path, camera: Cameras) -> np.ndarray:
    page = ply.with_name("page.html")
    page.write_text(PAGE.replace("MODULES", MODULES.as_uri()))
    pose = (camera.camera_to_worlds * torch.tensor([1, 1, 1, SCALE])).flatten().tolist()
    view = [pose, float(camera.fx), int(camera.width), int(camera.height)]
    flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"]
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        tab.goto(page.resolve().as_uri())
        picture = Image.open(io.BytesIO(base64.b64decode(tab.evaluate("view => draw(view)", view))))
    return np.asarray(picture.convert("RGB"), np.float32) / 255
