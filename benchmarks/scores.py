"""Training a scene, and scoring its held-out photos."""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from cases import Result

import nerfw_ns
from nerfw_ns.evaluation.scoring import score_photo
from nerfw_ns.rendering.views import rays_of
from nerfw_ns.storage import load_file

VALIDATION_EVERY = 7
POINTER = "run.txt"
"""In a case's folder. It names the last run that was finished there."""


def timed(folder: Path, scene: Path, minutes: float) -> Result:
    run = nerfw_ns.train(scene, output_dir=folder, max_minutes=minutes)
    peak = peak_gb()
    (folder / POINTER).write_text(str(run.folder), "utf8")
    return score(run, "test") | extent(run) | time_frame(run) | {"minutes": minutes, "peak_gb": peak}


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def landmark(folder: Path, scene: Path, minutes: float) -> Result:
    """Also without the rim. The run is opened anew for that, so that the test photos' looks are fitted again."""
    result, run = timed(folder, scene, minutes), last_run(folder)
    with torch.no_grad():
        run.pipeline.model.response.rim.zero_()
    return result | {f"rimless_{name}": value for name, value in score(run, "test").items()}


def ablated(folder: Path, scene: Path, settings: dict[str, object], steps: int) -> Result:
    """On validation photos, so that settings may be chosen by it."""
    flags = {"output_dir": folder, "max_num_iterations": steps, "validation_every": VALIDATION_EVERY}
    run = nerfw_ns.train(scene, settings=settings, **flags)
    return score(run, "val") | extent(run)


def official(folder: Path, scene: Path, steps: int | None) -> Result:
    budget = {} if steps is None else {"max_num_iterations": steps}
    run = nerfw_ns.train(scene, output_dir=folder, downscale_factor=1, **budget)
    return run.score() | extent(run)


def last_run(folder: Path) -> nerfw_ns.Run:
    if not (folder / POINTER).exists():
        raise nerfw_ns.InputError(f"{folder} holds no finished run. Add {folder.name} to --only.")
    return nerfw_ns.open_run((folder / POINTER).read_text("utf8"))


def score(run: nerfw_ns.Run, split: str) -> Result:
    """PSNR and SSIM as `ns-eval` gives them, and the share of pixels that have no surface."""
    pipeline, rows = run.pipeline, []
    for photo in pipeline.scene.splits[split]:
        layers = pipeline.render_photo(photo)
        scores = score_photo(layers["rgb"], pipeline.pixels(photo), pipeline.protocol)
        rows.append([scores["psnr"], scores["ssim"], (layers["accumulation"] < 0.5).float().mean().item()])
    return dict(zip(("psnr", "ssim", "holes"), np.mean(rows, 0).tolist(), strict=True))


def time_frame(run: nerfw_ns.Run) -> Result:
    """Seconds for a megapixel of the first training photo's view, as a picture and ray by ray; and how they agree."""
    model, camera = run.pipeline.model, run.pipeline.scene.camera(0)
    height, width, look = int(camera.height), int(camera.width), model.looks.of(0)

    def render(in_rows: int | None) -> tuple[float, torch.Tensor]:
        started, rays = time.perf_counter(), rays_of(model, camera).flatten()
        outputs = model.render_chunks(
            lambda chunk: model.march_rays(rays[chunk], None, in_rows), (height, width), look, None, False
        )
        return (time.perf_counter() - started) * 1e6 / (height * width), outputs["rgb"]

    (fast, picture), (slow, exact) = (
        min((render(way) for _ in range(2)), key=lambda done: done[0]) for way in (width, None)
    )
    agreement = -10 * float((picture - exact).square().mean().clamp(min=1e-10).log10())
    return {"frame_seconds": fast, "traced_seconds": slow, "agreement": agreement}


def extent(run: nerfw_ns.Run) -> Result:
    """How many steps it took, and the size of its median photo."""
    sizes = [(int(camera.width), int(camera.height)) for camera in map(run.camera, run.photos("train"))]
    width, height = sorted(sizes, key=np.prod)[len(sizes) // 2]
    checkpoint = load_file(max(run.folder.glob("nerfstudio_models/*.ckpt")))
    return {"steps": checkpoint["step"] + 1, "width": width, "height": height}
