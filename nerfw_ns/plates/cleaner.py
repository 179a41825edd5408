"""From one photo to its plates.

They are worked out at a bounded size (`retouch.py`), and laid into the photo at its own (`compositing.py`). Then
`review.py` says whether somebody should look at them.
"""

import warnings
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from nerfw_ns.capture.photos import read_header
from nerfw_ns.capture.records import Photo
from nerfw_ns.localization.locator import Located, Locator
from nerfw_ns.localization.photos import read_upright
from nerfw_ns.localization.relighting import relight
from nerfw_ns.plates.compositing import composite, enlarged, matte_of
from nerfw_ns.plates.filters import as_bytes, resize, size_of
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.plates.photo_files import read_mask
from nerfw_ns.plates.records import Masks
from nerfw_ns.plates.retouch import Retouch
from nerfw_ns.plates.review import review_filling, review_people
from nerfw_ns.plates.source_views import SourceViewFinder
from nerfw_ns.plates.target_view import InputPhoto, render_target
from nerfw_ns.pretrained.recogniser import Recogniser, load_recogniser
from nerfw_ns.pretrained.sam import Sam, load_sam
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.views import Look

Network = TypeVar("Network")


class Plates(NamedTuple):
    layers: dict[str, np.ndarray]
    """`static`, `matte`, `cleaned`, `unseen` and `depth`, and `relit` if a light was given."""
    concerns: list[str]
    """Why somebody should look at them. They are stored with the plates, so they hold no path."""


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
        (view, static, depth), pixels, recogniser = render_target(self.model, photo), photo.pixels, self._recogniser
        size, work = size_of(pixels), size_of(view.rgb)
        painted, kept = (read_mask(path, photo.record, size) for path in (remove, keep))
        removed, outliner = (painted | (pixels[..., 3] == 0)) & ~kept, Outliner(lambda: self._sam, view.rgb)
        masks = Masks(*(resize(255 * mask.view(np.uint8), work) > 0 for mask in (painted, kept, removed)))
        retouch = Retouch(photo, view, masks, self._finder, recogniser, outliner)
        matte = matte_of(retouch.holes, removed, kept)

        cleaned, unseen, concerns = pixels[..., :3].copy(), np.zeros_like(masks.keep), []
        if matte.any():
            rows, (filling, sources) = retouch.rows, retouch.fill()
            band = slice(*(round(row * size[1] / work[1]) for row in (rows.start, rows.stop)))
            cleaned[band] = composite(pixels[band], matte[band], filling, sources, self._finder.load)
            unseen[rows] = filling.unseen
            concerns = review_filling(retouch, filling, sources, masks)
            if self._finder.unreadable and not sources:
                concerns.append("no other photo filled it, as the run's photos cannot be read")
        if recogniser is None:
            lacking = "the run has no recognition" if self.model.recognition is None else "DINOv2 is missing"
            concerns.append(f"it was not checked for people, as {lacking}")
        else:
            concerns = review_people(retouch, recogniser, resize(cleaned, work) / np.float32(255), masks) + concerns
        if outliner.missing:
            concerns.append("nothing was outlined, as SAM is missing")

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

    @property
    def networks(self) -> tuple[bool, bool]:
        """Whether it has the recogniser, and SAM."""
        return self._recogniser is not None, self._sam is not None

    @cached_property
    def _recogniser(self) -> Recogniser | None:
        return None if self.model.recognition is None else _or_warning(load_recogniser(self.model.device, fetch=True))

    @cached_property
    def _sam(self) -> Sam | None:
        return _or_warning(load_sam(self.model.device, fetch=True))


def _or_warning(loaded: Network | str) -> Network | None:
    if isinstance(loaded, str):
        warnings.warn(f"Plates will be worse, because {loaded}.", stacklevel=2)
        return None
    return loaded
