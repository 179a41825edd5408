"""The work on one photo at the working size.

1. Training photos that see the same surfaces are warped into its view (`source_views.py`), and are brought into its
   light and into register with it (`alignment.py`). What none of them explains is `evidence.py` of an occluder.
2. With what the photo seems to show (`recognition.py`), that decides what is taken out (`holes.py`).
3. What lies behind is blended from the photos that see it best (`filling.py`), or is made up (`continuing.py`).
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from nerfw_ns.plates import matting
from nerfw_ns.plates.alignment import guide_of, match_light, register, register_around
from nerfw_ns.plates.evidence import weigh_evidence
from nerfw_ns.plates.filling import Filling, fill
from nerfw_ns.plates.filters import Mask, Picture, dilate, resize, size_of
from nerfw_ns.plates.holes import find_holes
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.plates.recognition import assume, find_people, recognise
from nerfw_ns.plates.records import Evidence, Masks, SourceView, TargetView
from nerfw_ns.plates.source_views import SourceViewFinder
from nerfw_ns.plates.surfaces import find_ground, with_level_ground, with_own_sky, without_ghosts
from nerfw_ns.plates.target_view import InputPhoto
from nerfw_ns.pretrained.recogniser import Recogniser
from nerfw_ns.rendering.views import SOLID, with_longer_side

_EVIDENCE_SIDE = 640
"""The most pixels along a photo when its evidence is weighed."""
_WITNESSES, _SOURCES, _SOURCE_PIXELS = 8, 28, 10**7
"""The most source views for the evidence; the most for the filling; and the most pixels of those together."""
_SECOND_DOUBT = 0.6
"""Suspected occluders are left out of the first match of the light, and lose this share of their say in the second."""


class Retouch:
    def __init__(
        self,
        photo: InputPhoto,
        view: TargetView,
        masks: Masks,
        finder: SourceViewFinder,
        recogniser: Recogniser | None,
        outliner: Outliner,
    ) -> None:
        """Finds the `holes`."""
        self._photo, self._finder, self._recogniser = photo, finder, recogniser
        self.zoom = photo.pixels.shape[1] / view.rgb.shape[1]
        """The photo's full size over the working size."""
        self.recognised = assume(view.opacity) if recogniser is None else recognise(recogniser, view.rgb)
        self.view, self._evidence = self._weigh(view, masks.excluded)
        self.ground = find_ground(view.depth, self.recognised.ground > 0)
        self.holes = find_holes(self.view, self.recognised, self._evidence, self.ground.where, masks, outliner)

    @property
    def rows(self) -> slice:
        """Those that hold the holes and their surroundings. There must be a hole."""
        holes = self.holes.replaced
        rows, margin = holes.any((1, 2)).nonzero()[0], max(4, max(holes.shape) // 16)
        return slice(max(0, rows[0] - margin), min(len(holes), rows[-1] + margin + 1))

    def fill(self) -> tuple[Filling, list[SourceView]]:
        """Of the `rows` alone."""
        rows, eye = self.rows, self._photo.camera.camera_to_worlds.reshape(3, 4)[:, 3].cpu().numpy()
        view, ground = TargetView(*(layer[rows] for layer in self.view)), self.ground.within(rows)
        holes, suspects = (
            self.holes.replaced[rows],
            self.holes.things & (self._evidence.odds > matting.SETTINGS.explained),
        )
        view = with_level_ground(without_ghosts(view, holes, suspects[rows], ground.where, eye), ground, eye)
        view = view._replace(render=match_light(view.render, view.rgb, ~holes))
        view = with_own_sky(view, (self.recognised.sky[rows] > 0) & ~holes)
        guide, found = guide_of(view, holes), self._find(view, holes, min(_SOURCES, _SOURCE_PIXELS // holes.size))
        sources = [register_around(source, guide, view.render, holes, ground.where) for source in found]

        def people(rgb: Picture) -> Mask:
            if self._recogniser is None:
                return np.zeros_like(holes)
            # Whoever is warped onto open ground is smeared past recognition.
            standing = holes & ~dilate(ground.where, -8)
            return holes & find_people(self._recogniser, rgb, standing, max(size_of(self.view.rgb)))

        return fill(view, sources, holes, ground, self.holes.spare[rows], self.zoom, people), sources

    def _weigh(self, view: TargetView, excluded: Mask) -> tuple[TargetView, Evidence]:
        """Also the view with its render in the light of the parts of the photo that are least in doubt."""
        doubt, work = np.max([view.transient, excluded, expit(self.recognised.movable)], 0), size_of(view.rgb)
        # The ground between people is in doubt too, and gets a say once the light is roughly right.
        render = match_light(view.render, view.rgb, 1 - doubt)
        render = match_light(render, view.rgb, (1 - _SECOND_DOUBT * doubt) * ~excluded)
        view = with_own_sky(view._replace(render=render), (self.recognised.sky > 0) & (doubt < 0.5))
        size = with_longer_side(work, min(_EVIDENCE_SIDE, max(work)))
        small = TargetView(*(resize(layer, size) for layer in view))
        guide, found = guide_of(small, resize(doubt, size)), self._find(small, True, _WITNESSES)
        evidence = weigh_evidence(small, [register(source, guide, small.render) for source in found])
        return view, Evidence(*(resize(layer, work) for layer in evidence))

    def _find(self, view: TargetView, wanted: Mask | bool, count: int) -> Iterator[SourceView]:
        photo = self._photo
        return self._finder.find(
            photo.camera, photo.look, photo.number, view.points, wanted & (view.opacity > SOLID), count
        )
