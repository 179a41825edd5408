"""Source views: the training photos that see what another photo sees, warped into it through the field's depth."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.capture.reconstruction import View
from nerfw_ns.errors import InputError
from nerfw_ns.plates.filters import Mask, Picture, Plane, dilate, sample, size_of
from nerfw_ns.plates.records import SourceView
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.views import SOLID, render_photo, with_longer_side
from nerfw_ns.scene import view_of


@dataclass(frozen=True)
class SourceViewSettings:
    count: int = 8
    """The most source views of a photo."""
    grid: int = 20
    """They are chosen for a grid of this many points a side."""
    angle: float = 0.12
    """A photo that sees a point from a direction this far off, in radians, counts half."""
    look_distance: float = 0.5
    """So does one whose look is this share of the median squared distance away."""
    uncovered: float = 0.02
    """A point counts by one over this plus the scores of the chosen views that see it, so that they spread out."""
    coarse_side: int = 96
    """The longer side at which a source view's own depth and occluders are rendered."""
    depth_slack: float = 1.12
    """A point is hidden from a photo if it lies this many times as far off as the surface that the photo sees there."""
    frame: float = 0.495
    """A photo is used up to this share of its side from its middle, because undistortion leaves a dark rim."""
    unmasked: float = 0.99
    """A warped pixel with a smaller alpha has a masked one in it."""
    worth_shrinking: float = 1.3
    """A file that is less than this many times as long as needed is read at its own size."""
    depth_edge: float = 0.08
    """Smoothing the depth keeps the steps in its logarithm that are larger than this."""


SETTINGS = SourceViewSettings()


class SourceViewFinder:
    def __init__(self, pipeline: OpenedRun) -> None:
        self.model, self.scene, self.datamanager = pipeline.model, pipeline.scene, pipeline.datamanager
        self._coarse_layers = lru_cache(4096)(self._render_coarsely)

    def find(
        self, camera: Cameras, points: Picture, opacity: Plane, look: Tensor, without: int | None
    ) -> list[SourceView]:
        """For a view whose render shows these points. `without` is the photo whose view it is."""
        grid = cv2.resize(np.dstack([points, opacity]), (SETTINGS.grid,) * 2, interpolation=cv2.INTER_NEAREST)
        grid = grid[grid[..., 3] > SOLID, :3]
        target = _view_of(camera)
        scores = self._scores(target, grid, look)
        sources: list[SourceView] = []
        if without is not None and without < len(scores):
            scores[without] = 0
        covered = np.zeros(len(grid))
        while len(sources) < SETTINGS.count and scores.any():
            photo = int((scores / (SETTINGS.uncovered + covered)).sum(-1).argmax())
            with suppress(InputError):  # A photo that has gone or is damaged costs only one source view.
                sources.append(self._warp(photo, points, target))
                covered += scores[photo] * self._project(photo, grid[None])[1][0, :, 0]
            scores[photo] = 0
        return sources

    def load(self, photo: int, side: float) -> UInt8[np.ndarray, "height width 4"]:
        """With a longer side of about this length, or at its file's size if that is smaller."""
        cameras, lens = self.scene.cameras, self._views[photo].lens
        own = max(int(cameras.width[photo]), int(cameras.height[photo])) * self.scene.downscale_factor
        if own < SETTINGS.worth_shrinking * side:
            return self.datamanager.load_original(photo)
        return self.datamanager.load_photo(photo, with_longer_side((lens.width, lens.height), round(side)))

    @cached_property
    def _views(self) -> list[View]:
        return [_view_of(self.scene.camera(photo)) for photo in self.scene.splits["train"]]

    def _scores(
        self, target: View, points: Float[np.ndarray, "point 3"], look: Tensor
    ) -> Float[np.ndarray, "photo point"]:
        """High for a photo that frames a point from the same direction, no smaller, and in a like light."""
        rows, (ahead, footprint) = [], _towards(target, points)
        for view in self._views:
            directions, footprints = _towards(view, points)
            uv = view.project(points) / (view.lens.width, view.lens.height)
            framed = ((uv > 0) & (uv < 1)).all(-1)
            apart, coarser = np.linalg.norm(directions - ahead, axis=-1), np.maximum(footprints / footprint, 1)
            rows.append(framed / (1 + (apart / SETTINGS.angle) ** 2) / coarser**2)
        unlike = (self.model.looks.codes.detach() - look).square().sum(-1).cpu().numpy()[:, None]
        return np.array(rows) / (1 + (unlike / SETTINGS.look_distance / (np.median(unlike) + 1e-9)) ** 2)

    def _warp(self, photo: int, points: Picture, target: View) -> SourceView:
        uv, visible = self._project(photo, points)
        view, few = self._views[photo], points[::8, ::8].reshape(-1, 3)
        zoom = float(np.median(_towards(view, few)[1] / _towards(target, few)[1]))
        pixels = self.load(photo, zoom * max(size_of(points)))
        rgb, alpha = np.dsplit(sample(pixels, uv, cv2.INTER_CUBIC).astype(np.float32) / 255, [3])
        transient = sample(self._coarse_layers(photo)[1], uv)
        return SourceView(photo, zoom, uv, rgb.copy(), visible & (alpha > SETTINGS.unmasked), transient)

    def _project(self, photo: int, points: Picture) -> tuple[Picture, Mask]:
        """Where points lie in a photo, and whether the place itself lets it see them."""
        view = self._views[photo]
        uv = view.project(points.reshape(-1, 3)).reshape(*points.shape[:2], 2) / (view.lens.width, view.lens.height)
        uv = np.nan_to_num(uv, nan=-1).clip(-1, 2).astype(np.float32)
        framed = (np.abs(uv - 0.5) < SETTINGS.frame).all(-1, keepdims=True)
        distances = np.linalg.norm(points - view.pose[:, 3], axis=-1, keepdims=True)
        return uv, framed & (distances < SETTINGS.depth_slack * sample(self._coarse_layers(photo)[0], uv))

    def _render_coarsely(self, photo: int) -> tuple[Plane, Plane]:
        """How far a photo sees, and the opacity of its occluders."""
        outputs = render_photo(self.model, photo, SETTINGS.coarse_side)
        transient = outputs.get("transient_alpha", torch.zeros_like(outputs["depth"]))
        return dilate(outputs["depth"].float().cpu().numpy(), 1), transient.float().cpu().numpy()


def _view_of(camera: Cameras) -> View:
    """1,000 pixels long, so that the widths of pixels can be compared between photos of any size."""
    return view_of(camera, *with_longer_side((int(camera.width), int(camera.height)), 1000))


def _towards(view: View, points: Float[np.ndarray, "point 3"]) -> tuple[np.ndarray, np.ndarray]:
    """Unit directions to the points, and how wide a pixel is at each."""
    offsets = points - view.pose[:, 3]
    distances = np.linalg.norm(offsets, axis=-1) + 1e-9
    return offsets / distances[:, None], distances / view.lens.fx


def smoothed_depth(depth: Plane) -> Plane:
    """A render's depth jumps from sample to sample, which would shred a photo that is warped by it."""
    logs = cv2.medianBlur(np.log(depth + 1e-6), 5)
    for _ in range(2):
        logs = cv2.bilateralFilter(logs, d=9, sigmaColor=SETTINGS.depth_edge, sigmaSpace=4)
    return np.exp(logs)[..., None]
