"""Finding where a photo from outside the run was taken, with what lens and in what light. The model stays frozen."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.fitting import fit_look
from nerfw_ns.localization.matching import SIDE, Features, Matches, find_features, landmarks_of, match, varied_views
from nerfw_ns.localization.resection import fit_to_matches, fit_to_render, support
from nerfw_ns.localization.static_view import (
    Pixels,
    agreement,
    camera_of,
    fit_past_crowd,
    read_upright,
    run_side,
    sized,
    trace,
)
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.looks import Look

_FEATURES = 2500
_ROUNDS = (12, 32, 80)
"""How many of the run's photos have been tried after each round. Most new photos need only the first."""
_BEST_VIEWS = 8
_LEAST_SUPPORT, _CERTAIN_SUPPORT, _AMPLE_SUPPORT = 10, 25, 60
"""Counts of agreeing matches. Fewer than the first can be chance. Below the second, the render must confirm them.
With the third, no further round is needed."""
_LEAST_AGREEMENT = 0.25
_KEPT_SUPPORT = 0.6
"""An alignment that keeps less than this share of the matches has slid off the place."""
_ROUGH_SIDE = 128


@dataclass(frozen=True)
class Located:
    camera: Cameras
    """One camera in scene space, for the upright photo at its own size."""
    look: Look


class Locator:
    """Locates any number of photos. The features of the run's photos are found when first needed, and kept."""

    def __init__(self, model: WildModel) -> None:
        self.model, self._landmarks = model, cache(partial(landmarks_of, model))

    @cached_property
    def references(self) -> list[int]:
        """The training photos to match against, in the order in which they are tried."""
        return list(varied_views(self.model, _ROUNDS[-1]))

    def locate(self, path: Path) -> Located:
        """Raises `InputError` for a photo that cannot be read, or that is not of this place."""
        model = self.model
        large, size = read_upright(model, path, SIDE)
        small = sized(size, run_side(model))
        pixels = cv2.resize(large, small, interpolation=cv2.INTER_AREA)
        lens = Lens(*size, 1, 1, size[0] / 2, size[1] / 2).resized(*small)
        views, matches = self._from_features(find_features(large, _FEATURES), lens)
        backing = support(views[0], matches) if views else 0
        if backing < _LEAST_SUPPORT:
            raise _elsewhere(path)

        look = fit_look(model, camera_of(views[0]), torch.tensor(pixels))
        _, view = max((self._roughly_aligned(view, look, pixels) for view in views), key=lambda pair: pair[0])
        backdrop = trace(model, camera_of(view))
        render = backdrop.shade(look).numpy()
        if agreement(render, pixels) >= _LEAST_AGREEMENT and support(view, matches) >= _KEPT_SUPPORT * backing:
            view = fit_to_render(view, backdrop, render, pixels, (0.7,))
        elif backing >= _CERTAIN_SUPPORT:  # It is the place, in a light that the run cannot render.
            view, backdrop = views[0], trace(model, camera_of(views[0]))
        else:
            raise _elsewhere(path)
        return Located(camera_of(_resized(view, size)), fit_past_crowd(backdrop, camera_of(view), pixels, look))

    def _from_features(self, features: Features, lens: Lens) -> tuple[list[View], Matches]:
        """The views that the matches suggest, best first, and those matches."""
        found: dict[int, Matches] = {}
        for count in _ROUNDS:
            found |= {photo: match(features, self._landmarks(photo)) for photo in self.references[len(found) : count]}
            best = sorted(found.values(), key=lambda matches: -len(matches.points))[:_BEST_VIEWS]
            matches = Matches(*map(np.concatenate, zip(*best, strict=True)))
            views = fit_to_matches(matches, lens)
            if len(found) == len(self.references) or (views and support(views[0], matches) >= _AMPLE_SUPPORT):
                break
        return views, matches

    def _roughly_aligned(self, view: View, look: Look, pixels: Pixels) -> tuple[float, View]:
        """Twice, at a smaller size. Also gives how well the second render agreed with the photo."""
        size = (view.lens.width, view.lens.height)
        small = sized(size, min(max(size), _ROUGH_SIDE))
        view, pixels = _resized(view, small), cv2.resize(pixels, small, interpolation=cv2.INTER_AREA)
        for scales in ((2, 1), (1, 0.7)):
            backdrop = trace(self.model, camera_of(view))
            render = backdrop.shade(look).numpy()
            view = fit_to_render(view, backdrop, render, pixels, scales)
        return agreement(render, pixels), _resized(view, size)


def _resized(view: View, size: tuple[int, int]) -> View:
    return replace(view, lens=view.lens.resized(*size))


def _elsewhere(path: Path) -> InputError:
    return InputError(
        f"{path} does not match this run's place. Give a photo that shows a good part of what the run's photos show, "
        "or train the run for longer if its renders are blurred."
    )
