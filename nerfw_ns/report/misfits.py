"""Which training photos disagree with the rest, now that the field gives their depth.

A render says little: the field learns a badly posed photo too, as scraps that only its camera sees. So each photo is
carried along its depth into the photos beside it, and compared with those.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.capture.cross_check import pose_gaps
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.views import SOLID, render_photo, resize_picture, shrunk_into
from nerfw_ns.report.photo_checks import SIDE
from nerfw_ns.scene import view_of

Detail = Float[np.ndarray, "height width"]


@dataclass(frozen=True)
class Agreement:
    """A photo's agreement is its correlation with its best neighbour, over that with its own render.

    Crowds lower both. Lengths are in pixels, at `SIDE`.
    """

    neighbours: int = 8
    least_overlap: float = 0.2
    """A neighbour counts if it shows this share of the photo's surface."""
    fewest_pixels: int = 50
    detail: tuple[float, float, float] = (0.8, 3.0, 5.0)
    """Detail lies between the first two blurs, and its contrast is evened out over the third."""
    least_median: float = 0.5
    """If the median photo agrees less, the field is too rough to judge by."""
    misfit: float = 0.55
    """A photo disagrees if it has less than this share of the median photo's agreement."""


_LIMITS = Agreement()


def disagreeing_photos(
    model: WildModel, pixels: Callable[[int], UInt8[Tensor, "height width channel"]], photos: Iterable[int]
) -> list[str]:
    """The names of those among these training photos, the worst first. A fourth channel of `pixels` is a mask."""
    scene = model.scene
    poses = scene.cameras.camera_to_worlds[: len(scene.train_names)].cpu().numpy()

    @lru_cache(1024)
    def glimpse(photo: int) -> tuple[Detail, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        camera = shrunk_into(scene.camera(photo), SIDE, SIDE)
        small = resize_picture(pixels(photo), int(camera.height), int(camera.width)).numpy()
        counts = (small[..., 3:] > 0.99).all(axis=2)
        return _detail(small[..., :3]) * counts, counts, view_of(camera, *counts.shape[::-1]).project

    agreements = {}
    for photo in photos:
        (own, counts, _), outputs = glimpse(photo), render_photo(model, photo, SIDE)
        view = view_of(scene.camera(photo), *own.shape[::-1])
        rows, columns = np.nonzero(counts & (outputs["accumulation"][..., 0].cpu().numpy() > SOLID))
        rays = view.lens.rays(np.column_stack([columns, rows]) + 0.5) @ view.pose[:, :3].T
        points, correlations = view.pose[:, 3] + rays * outputs["depth"].cpu().numpy()[rows, columns], []
        for other in [at for at in np.argsort(pose_gaps(poses, photo)).tolist() if at != photo][: _LIMITS.neighbours]:
            theirs, _, project = glimpse(other)
            places = project(points).astype(np.float32)
            inside = ((places > 0) & (places < theirs.shape[::-1])).all(axis=1)
            if inside.sum() >= max(_LIMITS.fewest_pixels, _LIMITS.least_overlap * len(points)):
                carried = cv2.remap(theirs, places[inside, :1] - 0.5, places[inside, 1:] - 0.5, cv2.INTER_LINEAR)
                correlations.append(_correlation(carried[:, 0], own[rows, columns][inside]))
        if correlations:
            fit = _correlation(_detail(outputs["rgb"].cpu().numpy()) * counts, own)
            agreements[scene.names[photo]] = max(correlations) / max(fit, _LIMITS.least_median)
    if (usual := np.median([*agreements.values()] or [0])) < _LIMITS.least_median:
        return []
    return sorted(
        (name for name in agreements if agreements[name] < _LIMITS.misfit * usual), key=agreements.__getitem__
    )


def _detail(picture: Float[np.ndarray, "height width 3"]) -> Detail:
    """What is left of a picture in any light."""
    fine, coarse, wide = _LIMITS.detail
    grey = picture.mean(axis=2, dtype=np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), fine) - cv2.GaussianBlur(grey, (0, 0), coarse)
    return band / np.sqrt(cv2.GaussianBlur(band * band, (0, 0), wide) + 1e-4)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))
