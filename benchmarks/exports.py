"""Exported splats, drawn by GaussianSplats3D in Chromium, beside the field. It needs `make node_modules`."""

import base64
import io
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

import nerfw_ns
from nerfw_ns.evaluation.scoring import score_photo
from nerfw_ns.export.baking import bake
from nerfw_ns.export.coordinates import Frame
from nerfw_ns.export.options import QUALITIES
from nerfw_ns.export.ply import write_ply
from nerfw_ns.rendering.sampled_views import Pinhole, survey

MODULES = Path(__file__).resolve().parents[1] / "node_modules"
MOST_PHOTOS = 3
SCALE = 10.0
"""GaussianSplats3D keeps some numbers in 16 bits, and expects a scene of about this size."""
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


def measure(run: nerfw_ns.Run, folder: Path) -> dict[str, float]:
    """Each test photo needs splats in its own look. They are baked together, as for a page, and written apart."""
    pipeline, effort = run.pipeline, QUALITIES["normal"]
    tests = pipeline.scene.splits["test"]
    tests = [tests[at] for at in np.unique(np.linspace(0, len(tests) - 1, MOST_PHOTOS).round().astype(int))]
    looks, started = [pipeline.model.look_of(photo) for photo in tests], time.perf_counter()
    splats = bake(survey(pipeline.model, looks, None, effort.views, effort.side), effort.steps, effort.splats)
    seconds, scores, strips = time.perf_counter() - started, [], []
    for photo, look, colours in zip(tests, looks, splats.colours.split(3, -1), strict=True):
        write_ply(folder / "scene.ply", splats._replace(colours=colours), Frame(np.eye(3), SCALE, np.zeros(3)))
        eye, pixels = _undistorted(run, photo)
        pictures = [run.render(eye.camera(), look.cpu().numpy())["rgb"], _drawn(folder / "scene.ply", eye)]
        scores.append([score_photo(torch.tensor(picture), pixels, "right-half")["psnr"] for picture in pictures])
        strips.append(Image.fromarray((255 * np.hstack(pictures)).round().astype(np.uint8)))
        strips[-1].save(folder / f"field-and-splats-{len(strips)}.png")
    field, baked = np.mean(scores, 0)
    return {"field_psnr": field, "splat_psnr": baked, "splats": len(splats.centres), "seconds": seconds}


def _undistorted(run: nerfw_ns.Run, photo: int) -> tuple[Pinhole, torch.Tensor]:
    """Splat renderers have no lens model."""
    camera = run.pipeline.scene.cameras[photo]
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    eye = Pinhole(camera.camera_to_worlds, fx, int(camera.width), int(camera.height))
    k1, k2, k3, _, p1, p2 = [0] * 6 if camera.distortion_params is None else camera.distortion_params.tolist()
    given = np.array([[fx, 0, cx - 0.5], [0, fy, cy - 0.5], [0, 0, 1]])
    wanted = np.array([[fx, 0, eye.width / 2 - 0.5], [0, fx, eye.height / 2 - 0.5], [0, 0, 1]])
    maps = cv2.initUndistortRectifyMap(given, np.array([k1, k2, p1, p2, k3], float), None, wanted, eye[2:], cv2.CV_32F)
    pixels = cv2.remap(run.pipeline.pixels(photo).numpy(), *maps, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
    return eye, torch.from_numpy(pixels)


def _drawn(ply: Path, eye: Pinhole) -> np.ndarray:
    page = ply.with_name("page.html")
    page.write_text(PAGE.replace("MODULES", MODULES.as_uri()))
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND"]
        flags.append("--allow-file-access-from-files")
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        tab.goto(page.resolve().as_uri())
        pose = (eye.pose * torch.tensor([1, 1, 1, SCALE])).flatten().tolist()
        picture = Image.open(io.BytesIO(base64.b64decode(tab.evaluate("given => draw(given)", [pose, *eye[1:]]))))
    return np.asarray(picture.convert("RGB"), np.float32) / 255
