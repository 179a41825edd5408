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
from nerfw_ns.plates.alignment import guide_of, match_light, register, register_around
from nerfw_ns.plates.compositing import composite, enlarged, matte_of
from nerfw_ns.plates.evidence import weigh_evidence
from nerfw_ns.plates.filling import Filling, fill
from nerfw_ns.plates.filters import Mask, Picture, Plane, dilate, resize, size_of
from nerfw_ns.plates.holes import find_holes
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.plates.photo_files import read_mask
from nerfw_ns.plates.recognition import as_bytes, assume, find_people, recognise
from nerfw_ns.plates.records import Evidence, Ground, Holes, Masks, Recognised, SourceView, TargetView
from nerfw_ns.plates.review import review_filling, review_people
from nerfw_ns.plates.source_views import SourceViewFinder
from nerfw_ns.plates.surfaces import find_ground, smoothed_depth, with_own_sky, without_ghosts
from nerfw_ns.pretrained.recogniser import Recogniser, load_recogniser
from nerfw_ns.pretrained.sam import Sam, load_sam
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.views import SOLID, rays_of, resized, trained_side, with_longer_side

_WORKING_SIDE, _EVIDENCE_SIDE = 1100, 640
"""The longer side at which a plate is worked out, and that at which evidence is weighed, unless the photo is smaller."""
_WITNESSES, _SOURCES, _SOURCE_PIXELS = 8, 28, 10**7
"""The most source views for the evidence; the most for the filling; and the most pixels of those together."""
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
        painted, kept = (read_mask(path, photo.record, size) for path in (remove, keep))
        removed, work = painted | (pixels[..., 3] == 0), with_longer_side(size, min(_WORKING_SIDE, max(size)))
        masks = Masks(*(resize(255 * mask.view(np.uint8), work) > 0 for mask in (painted, kept, removed)))
        view, static, depth = self._view(photo, work)
        recogniser, outliner = self._recogniser, Outliner(lambda: self._sam, view.rgb)
        recognised = assume(view.opacity) if isinstance(recogniser, str) else recognise(recogniser, view.rgb)
        view, evidence = self._weigh(photo, view, recognised, masks.excluded)
        ground = find_ground(view.depth, recognised.ground > 0)
        holes = find_holes(view, recognised, evidence, ground.where, masks, outliner)
        matte = matte_of(holes, removed)
        matte[kept | enlarged(holes.kept, size)] = 0

        cleaned, unseen, concerns = pixels[..., :3].copy(), np.zeros_like(holes.solid), []
        if matte.any():
            rows = _rows_around(holes.replaced)
            filling, sources = self._fill(photo, view, recognised, evidence, holes, ground, rows)
            band = slice(round(rows.start * size[1] / work[1]), round(rows.stop * size[1] / work[1]))
            cleaned[band] = composite(pixels[band], matte[band], filling, sources, self._finder.load)
            unseen[rows] = filling.unseen
            concerns += review_filling(
                view, holes, filling, sources, rows, ground.where, masks.remove, size[0] / work[0]
            )
        if isinstance(recogniser, str):
            concerns.append(f"it was not checked for people, because {recogniser}")
        else:
            concerns += review_people(recogniser, resize(cleaned, work) / np.float32(255), recognised, holes, size)
        concerns += [f"things were not outlined, because {outliner.missing}"] * bool(outliner.missing)
        DEBUG.update(locals())
        layers = {
            "static": resize(as_bytes(static), size, cv2.INTER_CUBIC),
            "matte": matte,
            "cleaned": cleaned,
            "unseen": 255 * (enlarged(unseen, size) & (matte > 0)).view(np.uint8),
            "depth": resize(depth, size, cv2.INTER_NEAREST_EXACT)[..., 0],
        }
        if light is not None:
            whole = np.dstack([cleaned, np.full_like(matte, 255)])
            layers["relit"] = relight(self.model, whole, Located(photo.camera, photo.look), light)
        return Plates(layers, concerns)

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
        rgb = resize(photo.pixels, work)[..., :3] / np.float32(255)
        depth = outputs["depth"] * along_axis / np.float32(scene.scale) * (opacity > SOLID)
        layers = (
            resize(layer, work)
            for layer in (
                outputs["rgb"],
                dilate(dilate(opacity, 2), -2),
                outputs.get("transient_alpha", 0 * opacity),
                points,
            )
        )
        return TargetView(rgb, *layers, resize(depth, work, cv2.INTER_NEAREST)), outputs["rgb"], depth

    def _weigh(
        self, photo: InputPhoto, view: TargetView, recognised: Recognised, excluded: Mask
    ) -> tuple[TargetView, Evidence]:
        """Also the view with its render in the light of the parts of the photo that are least in doubt."""
        doubt, work = np.max([view.transient, excluded, expit(recognised.movable)], 0), size_of(view.rgb)
        # The ground between people is in doubt too, and gets a say once the light is roughly right.
        render = match_light(view.render, view.rgb, 1 - doubt)
        render = match_light(render, view.rgb, (1 - _SECOND_DOUBT * doubt) * ~excluded)
        view = with_own_sky(view._replace(render=render), (recognised.sky > 0) & (doubt < 0.5))
        size = with_longer_side(work, min(_EVIDENCE_SIDE, max(work)))
        small = TargetView(*(resize(layer, size) for layer in view))
        guide = guide_of(small, resize(doubt, size))
        found = self._finder.find(
            photo.camera, photo.look, photo.number, small.points, small.opacity > SOLID, _WITNESSES
        )
        evidence = weigh_evidence(small, [register(source, guide, small.render) for source in found])
        return view, Evidence(*(resize(layer, work) for layer in evidence))

    def _fill(
        self,
        photo: InputPhoto,
        view: TargetView,
        recognised: Recognised,
        evidence: Evidence,
        holes: Holes,
        ground: Ground,
        rows: slice,
    ) -> tuple[Filling, list[SourceView]]:
        view, ground, replaced = TargetView(*(layer[rows] for layer in view)), ground.within(rows), holes.replaced[rows]
        eye = photo.camera.camera_to_worlds.reshape(3, 4)[:, 3].cpu().numpy()
        view = without_ghosts(view, replaced, (holes.things & (evidence.odds > -2.5))[rows], ground.where, eye)
        view = view._replace(render=match_light(view.render, view.rgb, ~replaced))
        view = with_own_sky(view, (recognised.sky[rows] > 0) & ~replaced)
        wanted, guide = replaced & (view.opacity > SOLID), guide_of(view, replaced)
        found = self._finder.find(
            photo.camera, photo.look, photo.number, view.points, wanted, min(_SOURCES, _SOURCE_PIXELS // wanted.size)
        )
        sources = [register_around(source, guide, view.render, replaced, ground.where) for source in found]
        zoom = photo.pixels.shape[1] / replaced.shape[1]

        def people(rgb: Picture) -> Mask:
            if isinstance(self._recogniser, str):
                return np.zeros_like(replaced)
            standing = replaced & ~dilate(ground.where, -8)
            return replaced & find_people(self._recogniser, rgb, standing, max(holes.solid.shape))

        return fill(view, sources, replaced, ground, holes.spare[rows], zoom, people), sources

    @cached_property
    def _recogniser(self) -> Recogniser | str:
        """Or why there is none."""
        if self.model.recognition is None:
            return "the run was trained without recognition"
        return load_recogniser(self.model.device, fetch=True)

    @cached_property
    def _sam(self) -> Sam | str:
        return load_sam(self.model.device, fetch=True)


def _rows_around(holes: Mask) -> slice:
    rows, margin = holes.any((1, 2)).nonzero()[0], max(holes.shape) // 16
    return slice(max(0, rows[0] - margin), min(len(holes), rows[-1] + margin + 1))
