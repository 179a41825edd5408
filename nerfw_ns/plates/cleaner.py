"""From one photo to its plates.

1. Training photos that see the same surfaces are warped into the photo's view (`source_views.py`), and are brought into
   its light and into register with it (`alignment.py`). What none of them explains is `evidence.py` of an occluder.
2. With what the photo seems to show (`recognition.py`), that decides which whole things go (`matting.py`). Their
   `shadows.py` go with them, and the user's `strokes.py` have the last word.
3. What lies behind them is blended from the photos that see it best (`filling.py`), or continued (`quilting.py`).
4. All that is worked out at a bounded size. The result is laid into the photo at its own (`compositing.py`).
5. `review.py` says whether somebody should look at it.
"""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from nerfstudio.cameras.cameras import Cameras
from scipy.special import expit

from nerfw_ns.capture.photos import read_header
from nerfw_ns.capture.records import Photo
from nerfw_ns.localization.locator import Located, Locator
from nerfw_ns.localization.photos import Pixels, read_upright
from nerfw_ns.localization.relighting import relight
from nerfw_ns.plates.alignment import match_light, register, register_around
from nerfw_ns.plates.compositing import composite, outline
from nerfw_ns.plates.evidence import weigh_evidence
from nerfw_ns.plates.filling import fill
from nerfw_ns.plates.filters import Mask, Picture, Plane, dilate, resize, size_of
from nerfw_ns.plates.matting import find_occluders
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.plates.photo_files import read_mask
from nerfw_ns.plates.recognition import as_bytes, recognise
from nerfw_ns.plates.records import SourceView, TargetView, Window
from nerfw_ns.plates.shadows import find_shadows
from nerfw_ns.plates.source_views import SourceViewFinder
from nerfw_ns.plates.surfaces import find_ground, smoothed_depth
from nerfw_ns.pretrained.recogniser import Recogniser, load_recogniser
from nerfw_ns.pretrained.sam import Sam, load_sam
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.views import SOLID, rays_of, resized, trained_side, with_longer_side

_WORKING_SIDE, _EVIDENCE_SIDE = 1200, 640
"""The longer side at which a plate is worked out, and that at which evidence is weighed, unless the photo is smaller."""
_WITNESSES, _SOURCES = 8, 28
"""The most source views for the evidence, and for the filling."""
_SECOND_DOUBT = 0.6
"""Suspected occluders are left out of the first match of the light, and lose this share of their say in the second."""
DEBUG = {}


class InputPhoto(NamedTuple):
    """A photo to clean."""

    record: Photo
    pixels: Pixels
    camera: Cameras
    look: Look
    number: int | None
    """In the run's scene, if it is one of the run's."""


class Plates(NamedTuple):
    layers: dict[str, np.ndarray]
    """`static`, `matte`, `cleaned`, `unseen` and `depth`, and `relit` if a light was given."""
    concerns: list[str]
    """Why somebody should look at them."""


class Cleaner:
    def __init__(self, pipeline: OpenedRun, locator: Locator) -> None:
        self.model, self.scene, self.datamanager = pipeline.model, pipeline.scene, pipeline.datamanager
        self._locator, self._finder = locator, SourceViewFinder(pipeline)

    def read(self, photo: int | Path, full_size: bool) -> InputPhoto:
        """A photo of the run by its number, or a file from outside it, which is located and keeps its own size."""
        if isinstance(photo, Path):
            located, (pixels, size) = self._locator.locate(photo), read_upright(self.model, photo)
            record = Photo(photo.name, photo, *size, orientation=read_header(photo).orientation)
            return InputPhoto(record, pixels, located.camera, located.look, None)
        pixels = self.datamanager.load_original(photo) if full_size else self.datamanager.load_photo(photo)
        return InputPhoto(self.record(photo), pixels, self.scene.camera(photo), self.model.look_of(photo), photo)

    def record(self, photo: int) -> Photo:
        """The files of a photo of the run."""
        return self.datamanager._photo(photo)

    def plates(self, photo: InputPhoto, remove: Path | None, keep: Path | None, light: Look | None = None) -> Plates:
        """`remove` and `keep` are the files of masks."""
        pixels, size = photo.pixels, size_of(photo.pixels)
        removed, kept = (read_mask(path, photo.record, size) for path in (remove, keep))
        removed = removed | (pixels[..., 3] == 0)
        work = with_longer_side(size, min(_WORKING_SIDE, max(size)))
        asked = resize(255 * removed.view(np.uint8), work) > 0
        target, static, depth = self._view(photo, work)
        recognised = recognise(self._recogniser, target.rgb) if isinstance(self._recogniser, Recogniser) else None
        outliner = Outliner(lambda: self._sam if isinstance(self._sam, Sam) else None, target.rgb)
        doubt = np.max([target.transient, asked, target.transient if recognised is None else expit(recognised.movable)], 0)
        target = target._replace(render=match_light(target.render, target.rgb, 1 - doubt))
        evidence = self._evidence(photo, target, doubt, asked)
        things, around = find_occluders(target.rgb, evidence, recognised and recognised.movable, outliner)
        ground = find_ground(resize(depth, work, cv2.INTER_NEAREST), recognised.ground > 0)
        shadows, marks = find_shadows(target.rgb, target.render, around, ground.where & (np.maximum(recognised.ground, recognised.movable) > -2))
        holes = dilate(around | shadows | asked, max(1, round(max(work) / 400)))
        DEBUG.update(locals())
        cleaned, unseen = pixels[..., :3].copy(), np.zeros_like(holes)
        if holes.any():
            window = _window(holes)
            part = TargetView(*(layer[window] for layer in target))
            part = part._replace(render=match_light(part.render, part.rgb, ~holes[window]))
            guide, found = self._sources(photo, part, holes[window], holes[window], _SOURCES)
            sources = [register_around(one, guide, part.render, holes[window], ground.where[window]) for one in found]
            spare = ~dilate(holes | (recognised.movable > -4) | dilate(marks, 1), 2)
            filling = fill(part, sources, holes[window], ground.within(window), spare[window], size[0] / work[0])
            cleaned[window], unseen[window] = as_bytes(filling.rgb), filling.unseen
            DEBUG.update(locals())
        layers = {
            "static": resize(as_bytes(static), size, cv2.INTER_CUBIC),
            "matte": np.where(things, 255, 127 * holes).astype(np.uint8)[..., 0],
            "cleaned": cleaned,
            "unseen": unseen[..., 0],
            "depth": resize(depth, size, cv2.INTER_NEAREST_EXACT)[..., 0],
        }
        return Plates(layers, [])

    def _view(self, photo: InputPhoto, work: tuple[int, int]) -> tuple[TargetView, Picture, Plane]:
        """Also the render and its depth along the camera's axis, at the size that was trained on if that is larger."""
        size, model, scene = size_of(photo.pixels), self.model, self.scene
        camera = resized(photo.camera, *with_longer_side(size, max(*work, min(trained_side(scene), max(size)))))
        rays = rays_of(model, camera)
        outputs = {
            name: value.float().cpu().numpy() for name, value in model.render(rays, photo.look, photo.number).items()
        }
        origins, directions = rays.origins.cpu().numpy(), rays.directions.cpu().numpy()
        opacity = outputs["accumulation"]
        along_axis = -directions @ camera.camera_to_worlds[0, :, 2:3].cpu().numpy()
        points = origins + directions * smoothed_depth(outputs["depth"])
        layers = outputs["rgb"], opacity, outputs.get("transient_alpha", 0 * opacity), points
        rgb = resize(photo.pixels, work)[..., :3] / np.float32(255)
        depth = outputs["depth"] * along_axis / np.float32(scene.scale) * (opacity > SOLID)
        return TargetView(rgb, *(resize(layer, work) for layer in layers)), outputs["rgb"], depth

    def _evidence(self, photo: InputPhoto, target: TargetView, doubt: Plane, asked: Mask) -> Plane:
        work = size_of(doubt)
        size = with_longer_side(work, min(_EVIDENCE_SIDE, max(work)))
        # The ground between people is in doubt too, and gets a say now that the light is roughly right.
        render = match_light(target.render, target.rgb, (1 - _SECOND_DOUBT * doubt) * ~asked)
        small = TargetView(*(resize(layer, size) for layer in target._replace(render=render)))
        guide, found = self._sources(photo, small, resize(doubt, size), np.ones_like(small.opacity, bool), _WITNESSES)
        witnesses = [register(one, guide, small.render) for one in found]
        return resize(weigh_evidence(small, witnesses).astype(np.float32), work)

    def _sources(self, photo: InputPhoto, view: TargetView, doubt: Plane, wanted: Mask, count: int) -> list[SourceView]:
        """Matched to the parts of the photo that are not in doubt, and to the render elsewhere."""
        guide, wanted = view.rgb + dilate(doubt, 2) * (view.render - view.rgb), wanted & (view.opacity > SOLID)
        found = self._finder.find(photo.camera, photo.look, photo.number, view.points, wanted, count)
        return guide, found

    @cached_property
    def _recogniser(self) -> Recogniser | str | None:
        return None if self.model.recognition is None else load_recogniser(self.model.device, fetch=True)

    @cached_property
    def _sam(self) -> Sam | str:
        return load_sam(self.model.device, fetch=True)


def _window(holes: Mask) -> Window:
    """The rows that hold the holes and their surroundings."""
    rows, margin = holes.any((1, 2)).nonzero()[0], max(holes.shape) // 16
    return np.s_[max(0, rows[0] - margin) : min(len(holes), rows[-1] + margin + 1), 0 : holes.shape[1]]
