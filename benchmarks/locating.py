"""A run's test photos, given as new photos with no pose, against what their true poses give."""

import statistics
import time
from pathlib import Path

import numpy as np
import torch
from cases import Result
from nerfstudio.cameras.cameras import Cameras
from scores import last_run

import nerfw_ns
from nerfw_ns.evaluation.metrics import score_image
from nerfw_ns.rendering.views import resized

RIM = 2
"""Pixels. A view that is no photo's is rendered without the photos' dark rim, so that is not scored."""


def measure(folder: Path, trained: Path, scene: Path, elsewhere: Path, most: int | None) -> Result:
    run, rows = last_run(trained), []
    names, others = run.photos("test")[:most], sorted(elsewhere.glob("*.jpg"))[:most]
    for name in names:
        path, started = scene / "dense" / "images" / name, time.perf_counter()
        if (located := locate(run, path)) is not None:
            seconds = time.perf_counter() - started
            posed = run.camera(name), run.fit_look(path, scene / "dense" / "sparse")
            rows.append((psnr(run, name, *posed), psnr(run, name, *located), seconds))
    if len(rows) < 2:
        raise nerfw_ns.InputError(f"Only {len(rows)} of {len(names)} test photos were located. Train for longer.")
    true, found, times = np.array(rows).T
    return {
        "photos": len(names),
        "located": len(rows),
        "true_psnr": true.mean(),
        "found_psnr": found.mean(),
        "worst_loss": (true - found).max(),
        "first_seconds": times[0],
        "seconds": statistics.median(times[1:]),
        "others": len(others),
        "refused": sum(locate(run, path) is None for path in others),
    }


def locate(run: nerfw_ns.Run, path: Path) -> tuple[Cameras, np.ndarray] | None:
    try:
        return run.locate(path)
    except nerfw_ns.InputError as refusal:
        print(refusal)
        return None


def psnr(run: nerfw_ns.Run, name: str, camera: Cameras, look: np.ndarray) -> float:
    """Over both halves of the photo, at the size of training."""
    photo = run.pipeline.pixels(run.photos().index(name))[..., :3] / 255
    render = torch.tensor(run.render(resized(camera, photo.shape[1], photo.shape[0]), look)["rgb"])
    return score_image(render[RIM:-RIM, RIM:-RIM], photo[RIM:-RIM, RIM:-RIM])["psnr"]
