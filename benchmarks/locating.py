"""A run's test photos, given as new photos with no pose, against what their true poses give.

python benchmarks/locating.py RUN/config.yml COLMAP_MODEL FOLDER_OF_ANOTHER_PLACE
"""

import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

import nerfw_ns
from nerfw_ns.localization.static_view import trace
from nerfw_ns.rendering.views import resized

MARGIN = 0.5
"""In dB."""


def measure(run: nerfw_ns.Run, poses: Path, elsewhere: Path) -> dict[str, float]:
    rows = []
    for photo in run.pipeline.scene.splits["test"]:
        path, started = run.pipeline.scene.paths[photo], time.process_time()
        camera, look = run.locate(path)
        seconds = time.process_time() - started
        posed = _psnr(run, photo, run.pipeline.scene.camera(photo), run.fit_look(path, poses))
        rows.append((posed, _psnr(run, photo, camera, look), seconds))
        print(Path(path).name, "true pose {:.2f} dB, found {:.2f} dB, in {:.1f} s".format(*rows[-1]))
    posed, found, seconds = np.array(rows).T
    others, accepted = sorted(elsewhere.glob("*.jpg")), 0
    for path in others:
        with suppress(nerfw_ns.InputError):
            run.locate(path)
            accepted += 1
    return {
        "photos": len(rows),
        "within": int((found >= posed - MARGIN).sum()),
        "posed_psnr": posed.mean(),
        "found_psnr": found.mean(),
        "worst_loss": (posed - found).max(),
        "first_seconds": seconds[0],
        "seconds": statistics.median(seconds[1:]),
        "others": len(others),
        "refused": len(others) - accepted,
    }


def _psnr(run: nerfw_ns.Run, photo: int, camera: Cameras, look: np.ndarray) -> float:
    """Over the whole photo, at the size of training."""
    model, truth = run.pipeline.model, run.pipeline.pixels(photo)[..., :3] / 255
    render = trace(model, resized(camera, truth.shape[1], truth.shape[0])).shade(torch.tensor(look).to(model.device))
    return float(-10 * (render - truth).square().mean().log10())


if __name__ == "__main__":
    print(measure(nerfw_ns.open_run(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])))
