"""Source views: the training photos that see what another photo sees, warped into it through the field's depth."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from scipy.special import expit
from torch import Tensor

from nerfw_ns.capture.reconstruction import View
from nerfw_ns.errors import InputError
from nerfw_ns.fields.estimate import STORED_STEPS, PhotoRecognition
from nerfw_ns.plates.filters import Mask, Picture, Plane, dilate, grey, resize, sample, size_of
from nerfw_ns.plates.records import SourceView
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.views import render_photo, with_longer_side
from nerfw_ns.scene import view_of

Corners = Float[np.ndarray, "3 point 3"]
"""What some pixels show, then their neighbours to the right, then those below."""


@dataclass(frozen=True)
class SourceViewSettings:
    samples: int = 600
    """They are chosen for so many of the pixels that they are wanted for."""
    angle: float = 0.12
    """A photo that sees a point from a direction this far off, in radians, counts half."""
    look_distance: float = 0.5
    """So does one whose look is this share of the median squared distance away."""
    uncovered: float = 0.02
    """A point counts by one over this plus the scores of the chosen views that see it, so that they spread out."""
    coarse_side: int = 128
    """The longer side at which a source view's own depth and occluders are rendered."""
    depth_slack: float = 1.12
    """A point is hidden from a photo if it lies this many times as far off as the surface that the photo sees there."""
    frame: float = 0.495
    """A photo is used up to this share of its side from its middle, because undistortion leaves a dark rim."""
    unmasked: float = 0.99
    """A warped pixel with a smaller alpha has a masked one in it."""
    worth_shrinking: float = 1.3
    """A file that is less than this many times as long as needed is read at its own size."""


SETTINGS = SourceViewSettings()


class SourceViewFinder:
    def __init__(self, pipeline: OpenedRun) -> None:
        self.model, self.scene, self.datamanager = pipeline.model, pipeline.scene, pipeline.datamanager
        self._coarse_layers = lru_cache(4096)(self._render_coarsely)
        self.unreadable: set[int] = set()
        """The photos that have gone or are damaged. Each costs only one source view."""

    def find(
        self, camera: Cameras, look: Tensor, without: int | None, points: Picture, wanted: Mask, count: int
    ) -> Iterator[SourceView]:
        """The best for the `wanted` pixels of a view that shows these points. `without` is the view's own photo."""
        rows, columns = wanted[:-1, :-1, 0].nonzero()
        if not len(rows):
            return
        some = np.random.default_rng(0).choice(len(rows), SETTINGS.samples)
        corners = points[rows[some] + [[0], [0], [1]], columns[some] + [[0], [1], [0]]]
        scores, covered = self._scores(camera, corners, look), np.zeros(len(some))
        if without is not None and without < len(scores):
            scores[without] = 0
        scores[[*self.unreadable]] = 0
        while count and scores.any():
            photo = int((scores / (SETTINGS.uncovered + covered)).sum(-1).argmax())
            try:
                source = self._warp(photo, points, corners)
            except InputError:
                self.unreadable.add(photo)
            else:
                covered += scores[photo] * (source.clear * (1 - source.movable))[rows[some], columns[some], 0]
                count -= 1
                yield source
            scores[photo] = 0

    def load(self, photo: int, side: float) -> UInt8[np.ndarray, "height width 4"]:
        """With a longer side of about this length, or at its file's size if that is smaller."""
        lens = self._views[photo].lens
        if max(lens.width, lens.height) < SETTINGS.worth_shrinking * side:
            return self.datamanager.load_original(photo)
        return self.datamanager.load_photo(photo, with_longer_side((lens.width, lens.height), round(side)))

    @cached_property
    def _views(self) -> list[View]:
        """At about the size of their files."""
        cameras, zoom = map(self.scene.camera, self.scene.splits["train"]), self.scene.downscale_factor
        return [view_of(one, round(zoom * int(one.width)), round(zoom * int(one.height))) for one in cameras]

    def _scores(self, camera: Cameras, corners: Corners, look: Tensor) -> Float[np.ndarray, "photo point"]:
        """High for a photo that frames a point from the same direction, no smaller, clear and in a like light."""
        rows, ahead = [], _towards(camera.camera_to_worlds.reshape(3, 4).cpu().numpy(), corners[0])
        for photo, view in enumerate(self._views):
            pixels = _projected(view, corners)
            uv, stretch = pixels[0] / (view.lens.width, view.lens.height), _stretch(*(pixels[1:] - pixels[0]))
            apart = np.linalg.norm(_towards(view.pose, corners[0]) - ahead, axis=-1)
            clear = ((uv > 0) & (uv < 1)).all(-1) * (1 - sample(self._recognised(photo), uv[None])[0, :, 0]) ** 2
            rows.append(clear / (1 + (apart / SETTINGS.angle) ** 2) / np.maximum(stretch, 1) ** 2)
        unlike = (self.model.looks.codes.detach() - look).square().sum(-1).cpu().numpy()[:, None]
        return np.array(rows) / (1 + (unlike / SETTINGS.look_distance / (np.median(unlike) + 1e-9)) ** 2)

    def _warp(self, photo: int, points: Picture, corners: Corners) -> SourceView:
        view = self._views[photo]
        size, places = np.array([view.lens.width, view.lens.height], np.float32), _projected(view, points)
        uv, few = (places / size).clip(-1, 2), _projected(view, corners)
        side = size.max() / max(float(np.median(np.linalg.norm(few[1] - few[0], axis=-1))), 1e-3)
        rgb, alpha = np.dsplit(sample(self.load(photo, side), uv, cv2.INTER_CUBIC) / np.float32(255), [3])
        visible = (np.maximum(*np.dsplit(abs(uv - 0.5), 2)) < SETTINGS.frame) & (alpha > SETTINGS.unmasked)
        distances = np.sqrt(3 * grey(np.square(points - view.pose[:, 3].astype(np.float32))))
        farthest, transient = self._coarse_layers(photo)
        visible &= distances < SETTINGS.depth_slack * sample(farthest, uv)
        stretch = _stretch(*np.gradient(places[::4, ::4], 4, axis=(0, 1)))
        stretch = resize(cv2.medianBlur(stretch, 5), size_of(uv))  # It is wild where the depth steps.
        movable = sample(self._recognised(photo), uv)
        return SourceView(photo, side, uv, rgb.clip(0, 1), visible, sample(transient, uv), movable, stretch)

    def _recognised(self, photo: int) -> Plane:
        """How much each part of a training photo looked like a passer-by."""
        if not isinstance(recognition := self.model.recognition, PhotoRecognition):
            return np.zeros((1, 1, 1), np.float32)
        return expit(recognition.maps[0, photo, ..., None].float().cpu().numpy() / STORED_STEPS + 1)

    def _render_coarsely(self, photo: int) -> tuple[Plane, Plane]:
        """How far a photo sees, and the opacity of its occluders."""
        outputs = render_photo(self.model, photo, SETTINGS.coarse_side)
        transient = outputs.get("transient_alpha", torch.zeros_like(outputs["depth"]))
        return dilate(outputs["depth"].float().cpu().numpy(), 1), transient.float().cpu().numpy()


def _projected(view: View, points: Float[np.ndarray, "*point 3"]) -> Float[np.ndarray, "*point 2"]:
    """In pixels. What is behind the camera lands outside its frame."""
    pixels = view.project(points.reshape(-1, 3)).reshape(*points.shape[:-1], 2).astype(np.float32)
    return np.where(abs(pixels) < 1e6, pixels, np.float32(-1e6))


def _stretch(across: Float[np.ndarray, "*point 2"], down: Float[np.ndarray, "*point 2"]) -> Float[np.ndarray, "*point"]:
    """One over the least singular value of a warp whose Jacobian has these columns."""
    (a, c), (b, d) = np.moveaxis(across, -1, 0), np.moveaxis(down, -1, 0)
    return 2 / abs(np.hypot(a + d, b - c) - np.hypot(a - d, b + c)).clip(1e-2)


def _towards(pose: Float[np.ndarray, "3 4"], points: Float[np.ndarray, "point 3"]) -> Float[np.ndarray, "point 3"]:
    offsets = points - pose[:, 3]
    return offsets / (np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-9)
