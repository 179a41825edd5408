"""Witnesses: the training photos that see what another photo sees, laid over it through the field's depth."""

from functools import cached_property, lru_cache

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras, CameraType
from torch import Tensor

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.errors import InputError
from nerfw_ns.localization.static_view import sized
from nerfw_ns.plates.filters import Picture, Plane, grow, sample, size_of
from nerfw_ns.plates.records import Witness
from nerfw_ns.rendering.opened_run import Source
from nerfw_ns.rendering.views import rays_of, shrunk_into

_COUNT = 8
_PROBES = 20
"""Witnesses are chosen for a grid of this many points a side."""
_SURVEY_SIDE = 96
_DEPTH_SLACK = 1.12
"""A point is hidden from a photo if it lies this many times as far off as the surface that the photo sees there."""


class Witnesses:
    def __init__(self, source: Source) -> None:
        self.source, self.model = source, source.model
        self._survey = lru_cache(4096)(self._survey_anew)

    def of(self, camera: Cameras, points: Picture, opacity: Plane, look: Tensor, without: int | None) -> list[Witness]:
        """For a view whose render shows these points. `without` is the photo whose view it is."""
        probes = cv2.resize(np.dstack([points, opacity]), (_PROBES, _PROBES), interpolation=cv2.INTER_NEAREST)
        probes = probes[probes[..., 3] > 0.5, :3]
        target = _view_of(camera)
        worth = self._worth(target, probes, look)
        witnesses: list[Witness] = []
        if without is not None and without < len(worth):
            worth[without] = 0
        covered = np.zeros(len(probes))
        while len(witnesses) < _COUNT and worth.any():
            photo = int((worth / (0.02 + covered)).sum(-1).argmax())
            try:
                witnesses.append(self._lay_over(photo, points, target))
                covered += worth[photo] * self._sees(photo, probes[None])[1][0, :, 0]
            except InputError:  # A photo that has gone or is damaged costs only a witness.
                pass
            worth[photo] = 0
        return witnesses

    def load(self, photo: int, side: float) -> UInt8[np.ndarray, "height width 4"]:
        """With a longer side of about this length, or at its file's size if that is smaller."""
        scene, lens = self.source.scene, self._views[photo].lens
        own = max(int(scene.cameras.width[photo]), int(scene.cameras.height[photo])) * scene.downscale_factor
        if own < 1.3 * side:
            return self.source.datamanager.load_original(photo)
        return self.source.datamanager.load_photo(photo, sized((lens.width, lens.height), round(side)))

    @cached_property
    def _views(self) -> list[View]:
        return [_view_of(self.source.scene.camera(photo)) for photo in self.source.scene.splits["train"]]

    def _worth(
        self, target: View, probes: Float[np.ndarray, "probe 3"], look: Tensor
    ) -> Float[np.ndarray, "photo probe"]:
        """High for a photo that frames a point from the same direction, no smaller, and in a like light."""
        rows, (ahead, footprint) = [], _towards(target, probes)
        for view in self._views:
            directions, footprints = _towards(view, probes)
            places = view.project(probes) / (view.lens.width, view.lens.height)
            framed = ((places > 0) & (places < 1)).all(-1)
            apart, coarser = np.linalg.norm(directions - ahead, axis=-1), np.maximum(footprints / footprint, 1)
            rows.append(framed / (1 + (apart / 0.12) ** 2) / coarser**2)
        unlike = (self.model.looks.codes.detach() - look).square().sum(-1).cpu().numpy()[:, None]
        return np.array(rows) / (1 + (2 * unlike / (np.median(unlike) + 1e-9)) ** 2)

    def _lay_over(self, photo: int, points: Picture, target: View) -> Witness:
        places, seen = self._sees(photo, points)
        view, few = self._views[photo], points[::8, ::8].reshape(-1, 3)
        zoom = float(np.median(_towards(view, few)[1] / _towards(target, few)[1]))
        pixels = self.load(photo, zoom * max(size_of(points)))
        laid = sample(pixels, places, cv2.INTER_CUBIC).astype(np.float32) / 255
        crowd = sample(self._survey(photo)[1], places)
        return Witness(photo, zoom, places, laid[..., :3].copy(), seen & (laid[..., 3:] > 0.99), crowd)

    def _sees(self, photo: int, points: Picture) -> tuple[Picture, np.ndarray]:
        """Where points lie in a photo, and whether the place itself lets it see them."""
        view = self._views[photo]
        places = view.project(points.reshape(-1, 3)).reshape(*points.shape[:2], 2) / (view.lens.width, view.lens.height)
        places = np.nan_to_num(places, nan=-1).clip(-1, 2).astype(np.float32)
        framed = (np.abs(places - 0.5) < 0.495).all(-1, keepdims=True)  # Undistortion leaves a dark rim.
        reach = np.linalg.norm(points - view.pose[:, 3], axis=-1, keepdims=True)
        return places, framed & (reach < _DEPTH_SLACK * sample(self._survey(photo)[0], places))

    def _survey_anew(self, photo: int) -> tuple[Plane, Plane]:
        """How far a photo sees, and the opacity of its occluders, both coarsely."""
        camera = shrunk_into(self.source.scene.camera(photo), _SURVEY_SIDE, _SURVEY_SIDE)
        rays = rays_of(self.model, camera)
        outputs = self.model.render(rays, self.model.look_of(photo), photo)
        crowd = outputs.get("transient_alpha", torch.zeros_like(outputs["depth"]))
        return grow(outputs["depth"].float().cpu().numpy(), 1), crowd.float().cpu().numpy()


def _view_of(camera: Cameras) -> View:
    """1,000 pixels long, so that the widths of pixels can be compared between photos of any size."""
    camera = shrunk_into(camera, 1000, 1000)
    distortion = (0.0,) * 6 if camera.distortion_params is None else tuple(camera.distortion_params.flatten().tolist())
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    fisheye = int(camera.camera_type) == CameraType.FISHEYE.value
    lens = Lens(int(camera.width), int(camera.height), fx, fy, cx, cy, distortion, fisheye)
    return View("", lens, camera.camera_to_worlds.reshape(3, 4).cpu().numpy())


def _towards(view: View, points: Float[np.ndarray, "point 3"]) -> tuple[np.ndarray, np.ndarray]:
    """Unit directions to the points, and how wide a pixel is at each."""
    offsets = points - view.pose[:, 3]
    distances = np.linalg.norm(offsets, axis=-1) + 1e-9
    return offsets / distances[:, None], distances / view.lens.fx


def smoothed_depth(depth: Plane) -> Plane:
    """A render's depth jumps from sample to sample, which would shred a photo that is laid over it."""
    logs = cv2.medianBlur(np.log(depth + 1e-6), 5)
    for _ in range(2):
        logs = cv2.bilateralFilter(logs, 9, 0.08, 4)
    return np.exp(logs)[..., None]
