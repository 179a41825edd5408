"""From one photo to its plates.

1. Training photos that see the same surfaces are warped into the photo's view (`source_views.py`).
2. They and the render are brought into its light, and into register with it (`alignment.py`).
3. What none of them explains is an occluder (`matting.py`).
4. What lies behind it is blended from them (`filling.py`).
5. All that is worked out at a bounded size. The result is laid into the photo at its own (`compositing.py`).
"""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.utils.rich_utils import CONSOLE
from scipy.special import expit

from nerfw_ns.capture.photos import read_header
from nerfw_ns.capture.records import Photo
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.localization.locator import Locator
from nerfw_ns.localization.photos import Pixels, read_upright
from nerfw_ns.plates.alignment import match_light, register
from nerfw_ns.plates.compositing import composite, outline
from nerfw_ns.plates.filling import fill
from nerfw_ns.plates.filters import Mask, Picture, Plane, dilate, resize, size_of
from nerfw_ns.plates.matting import find_occluders
from nerfw_ns.plates.photo_files import read_mask
from nerfw_ns.plates.records import SourceView, TargetView
from nerfw_ns.plates.source_views import SourceViewFinder, smoothed_depth
from nerfw_ns.pretrained.recogniser import Recogniser, load_recogniser
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.views import SOLID, rays_of, resized, trained_side, with_longer_side

_WORKING_SIDE = 640
"""The longer side at which the matte and the filling are worked out, unless the photo is smaller."""
_PATCHES, _RECOGNISED_SIDE = 2400, 1024
"""About how many patches of the photo the recogniser sees, and the most pixels along it that it is handed."""
_SECOND_DOUBT = 0.6
"""Suspected occluders are left out of the first match of the light, and lose this share of their say in the second."""


class InputPhoto(NamedTuple):
    """A photo to clean."""

    record: Photo
    pixels: Pixels
    camera: Cameras
    look: Look
    number: int | None
    """In the run's scene, if it is one of the run's."""


class _Rendered(NamedTuple):
    rgb: Picture
    opacity: Plane
    transient: Plane
    depth: Plane
    """Along the camera's axis, in the input's units."""
    points: Picture
    """What each pixel shows, in scene space."""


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

    def plates(self, photo: InputPhoto, remove: Path | None, keep: Path | None) -> dict[str, np.ndarray]:
        """`static`, `matte`, `cleaned`, `unseen` and `depth`. `remove` and `keep` are the files of masks."""
        pixels, size = photo.pixels, size_of(photo.pixels)
        removed, kept = (read_mask(path, photo.record, size) for path in (remove, keep))
        removed = removed | (pixels[..., 3] == 0)
        work = with_longer_side(size, min(_WORKING_SIDE, max(size)))
        asked = resize(255 * removed.view(np.uint8), work) > 0
        rendered = self._render(photo, work)
        target, sources = self._align(photo, _Rendered(*(resize(layer, work) for layer in rendered)), asked)
        holes = find_occluders(target, sources)
        filling = fill(target, sources, holes | asked)
        matte = outline(pixels, holes, removed)
        matte[kept] = 0
        return {
            "static": resize(to_uint8(torch.from_numpy(rendered.rgb)).numpy(), size, cv2.INTER_CUBIC),
            "matte": matte,
            "cleaned": composite(pixels, matte, filling, sources, self._finder.load),
            "unseen": resize(filling.unseen.view(np.uint8), size, cv2.INTER_NEAREST_EXACT)[..., 0] * matte,
            "depth": resize(rendered.depth, size, cv2.INTER_NEAREST_EXACT)[..., 0],
        }

    def _render(self, photo: InputPhoto, work: tuple[int, int]) -> _Rendered:
        """At the working size, or at the size that was trained on if that is larger."""
        size, model, scene = size_of(photo.pixels), self.model, self.scene
        camera = resized(photo.camera, *with_longer_side(size, max(*work, min(trained_side(scene), max(size)))))
        rays = rays_of(model, camera)
        outputs = {
            name: value.float().cpu().numpy() for name, value in model.render(rays, photo.look, photo.number).items()
        }
        origins, directions = rays.origins.cpu().numpy(), rays.directions.cpu().numpy()
        opacity = outputs["accumulation"]
        along_axis = -directions @ camera.camera_to_worlds[0, :, 2:3].cpu().numpy()
        return _Rendered(
            outputs["rgb"],
            opacity,
            outputs.get("transient_alpha", 0 * opacity),
            outputs["depth"] * along_axis / np.float32(scene.scale) * (opacity > SOLID),
            origins + directions * smoothed_depth(outputs["depth"]),
        )

    def _align(self, photo: InputPhoto, rendered: _Rendered, asked: Mask) -> tuple[TargetView, list[SourceView]]:
        """The render and the source views are matched to the parts of the photo that are least in doubt."""
        rgb = resize(photo.pixels, size_of(asked))[..., :3] / np.float32(255)
        recognised, transient = self._recognise(photo.pixels, size_of(asked)), rendered.transient
        doubt = np.max([transient, asked, transient if recognised is None else expit(recognised)], 0)
        # The ground between people is in doubt too, and gets a say once the light is roughly right.
        render = match_light(match_light(rendered.rgb, rgb, 1 - doubt), rgb, (1 - _SECOND_DOUBT * doubt) * ~asked)
        guide = rgb + dilate(doubt, 2) * (render - rgb)
        warped = self._finder.find(photo.camera, rendered.points, rendered.opacity, photo.look, photo.number)
        target = TargetView(rgb, render, rendered.opacity, transient, recognised)
        return target, [register(source, guide, render) for source in warped]

    def _recognise(self, pixels: Pixels, size: tuple[int, int]) -> Plane | None:
        if self._recogniser is None:
            return None
        side = min(_RECOGNISED_SIDE, max(size_of(pixels)))
        rgb = resize(pixels, with_longer_side(size_of(pixels), side))[..., :3]
        return resize(self._recogniser(rgb, _PATCHES)[0].numpy(), size)

    @cached_property
    def _recogniser(self) -> Recogniser | None:
        if self.model.recognition is None:
            return None
        if isinstance(found := load_recogniser(self.model.device, fetch=True), Recogniser):
            return found
        CONSOLE.print(
            f"Mattes can miss parts of people, because {found}.", markup=False, highlight=False, soft_wrap=True
        )
        return None
