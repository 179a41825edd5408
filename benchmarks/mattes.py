"""How much of a run's photos its mattes take, and whether they take people whole."""

from pathlib import Path

import numpy as np
from cases import Result
from PIL import Image
from scipy import ndimage
from scores import last_run

from nerfw_ns.storage import load_file

PHOTOS, LEAST_FIGURE, WHOLE = 8, 200, 0.95
"""Photos of a scene without masks; the pixels of the smallest figure; and the share of one that makes it whole."""


def measure(folder: Path, trained: Path, masks: Path) -> Result:
    run, people = last_run(trained), {path.stem: path for path in masks.glob("*.png")}
    names = run.photos("train")
    names = [name for name in names if Path(name).stem in people] or names[:: max(1, len(names) // PHOTOS)][:PHOTOS]
    mattes = [run.plate(name, full_size=True)["matte"] > 127 for name in names]
    checkpoint = load_file(max(run.folder.glob("nerfstudio_models/*.ckpt")))
    result = {
        "matte": np.mean([matte.mean() for matte in mattes]),
        "aside": checkpoint["aside"] / checkpoint["seconds"],
    }
    if not people:
        return result
    areas, taken = [], []
    for name, matte in zip(names, mattes, strict=True):
        figures = ndimage.label(np.array(Image.open(people[Path(name).stem]).convert("L")) > 127)[0].ravel()
        areas += np.bincount(figures)[1:].tolist()
        taken += np.bincount(figures, matte.ravel())[1:].tolist()
    shares = np.divide(taken, areas)[np.array(areas) >= LEAST_FIGURE]
    return result | {"covered": sum(taken) / sum(areas), "whole": np.mean(shares >= WHOLE)}
