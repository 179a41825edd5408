"""Plates of the demo scene, whose true masks and empty views are known."""

import shutil
from pathlib import Path

import harness
import numpy as np
from PIL import Image

import nerfw_ns
from nerfw_ns.demo.generate import generate_scene

LARGE = 12e6


def measure(folder: Path) -> dict[str, float]:
    scene = folder / "scene"
    shutil.rmtree(scene, ignore_errors=True)  # This case's earlier one, which it enlarged.
    generate_scene(scene, width=480)
    harness.train(folder, scene, "--max-minutes", 2, parser=("nerfw-data", "--downscale-factor", 2))
    run = nerfw_ns.open_run(folder / "nerfw")
    names, sums, pairs = run.photos("train")[::7], np.zeros(6), []
    for name in names:
        plate = run.plate(name, full_size=True)
        photo, clean, true = (np.array(Image.open(scene / of / name)) for of in ("dense/images", "clean", "masks_true"))
        found, true = plate["matte"] > 127, true > 127
        edges = [np.hypot(*np.gradient(picture.mean(-1)))[true].sum() for picture in (plate["cleaned"], clean)]
        error = np.square((plate["cleaned"] / 255 - clean / 255)[true]).mean(-1).sum()
        sums += [(found & true).sum(), (found | true).sum(), true.sum(), error, *edges]
        pairs.append(np.hstack([photo, plate["cleaned"]]))
        Image.fromarray(pairs[-1]).save(folder / f"before-after-{name}")
    both, either, hidden, error, detail, true_detail = sums
    scores = {"iou": both / either, "hidden_psnr": -10 * np.log10(error / hidden), "detail": detail / true_detail}
    return scores | _large_plate(folder, scene, names[0])


def _large_plate(folder: Path, scene: Path, name: str) -> dict[str, float]:
    """Every photo is enlarged, so that the witnesses cost what a camera's would."""
    for path in (scene / "dense" / "images").iterdir():
        with Image.open(path) as photo:
            zoom = (LARGE / photo.width / photo.height) ** 0.5
            large = photo.resize((round(zoom * photo.width), round(zoom * photo.height)), Image.Resampling.BILINEAR)
        large.save(path, "JPEG", quality=92)
    places = ("--load-config", folder / "nerfw" / "config.yml", "--output-path", folder / "large")
    usage = harness.run_command("nerfw", "plates", *places, "--full-size", "--photos", name, log=folder / "large.log")
    return {"large_seconds": usage.seconds, "large_gb": usage.peak_gb}
