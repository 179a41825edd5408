"""A small landmark photographed in the wild, with the truth beside it."""

from pathlib import Path

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from nerfw_ns.capture.splits import write_split
from nerfw_ns.demo.camera import Camera
from nerfw_ns.demo.crowd import add_crowd
from nerfw_ns.demo.light import WEATHERS, Light
from nerfw_ns.demo.sparse import View, write_sparse_model
from nerfw_ns.demo.tracer import Canvas
from nerfw_ns.errors import InputError
from nerfw_ns.files import output_folder

_TRAIN_ARC = np.radians(75)
"""To either side of the temple's front."""
_TEST_ARC = np.radians(55)
_EMPTY_EVERY = 10
"""One training photo in this many has nobody in it."""
_MIN_WIDTH = 16


def generate_scene(folder: Path, *, num_train: int = 60, num_test: int = 4, width: int = 160, seed: int = 0) -> None:
    """Write a scene in Phototourism layout. No photo's longer side exceeds `width`.

    Photos are `dense/images/train_000.png`, ... and `test_000.png`, ...; they cycle through day, overcast and dusk.
    Under the same names, `clean/` holds each without its passers-by and `masks_true/` is white where they stand.
    `landmark.surface_distance` measures against the true geometry, which is the same for every seed.
    """
    if num_train < 2 or num_test < 0 or width < _MIN_WIDTH or seed < 0:
        raise InputError(
            f"Cannot generate {folder}. Ask for at least 2 training photos and a width of at least {_MIN_WIDTH}, "
            "and give no negative number."
        )
    rng = np.random.default_rng(seed)
    train_names = [f"train_{index:03}.png" for index in range(num_train)]
    test_names = [f"test_{index:03}.png" for index in range(num_test)]
    shots = [
        (name, azimuth, WEATHERS[index % len(WEATHERS)], crowded and (index + 1) % _EMPTY_EVERY != 0)
        for names, arc, crowded in ((train_names, _TRAIN_ARC, True), (test_names, _TEST_ARC, False))
        for index, (name, azimuth) in enumerate(zip(names, _spread(rng, len(names), arc), strict=True))
    ]
    # No files are planned, so that a copy of this very scene is accepted whoever wrote it. The work takes seconds.
    with output_folder(folder) as draft:
        views = []
        for name, azimuth, weather, crowded in track(
            shots, "Photographing the demo scene", console=Console(stderr=True), transient=True
        ):
            canvas = Canvas(Camera.random(rng, azimuth, width), Light.random(rng, weather))
            _save(canvas.picture(), draft / "clean" / name)
            if crowded:
                add_crowd(canvas, rng, coverage=rng.uniform(0.05, 0.14))
            view = View(name, canvas.camera, canvas.picture(), canvas.transient_mask())
            _save(view.picture, draft / "dense" / "images" / name)
            _save(view.transient.astype(np.uint8) * 255, draft / "masks_true" / name)
            views.append(view)
        write_sparse_model(draft / "dense" / "sparse", views, rng)
        write_split(draft / "demo.tsv", train_names, test_names)


def _spread(rng: np.random.Generator, count: int, arc: float) -> list[float]:
    """Angles in random order, one from each equal slice of [-arc, arc]."""
    return [arc * (2 * (slot + rng.random()) / count - 1) for slot in rng.permutation(count).tolist()]


def _save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
