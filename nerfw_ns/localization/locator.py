"""Finding where a photo from outside the run was taken, with what lens and in what light. The model stays frozen.

1. The photo's SIFT features are matched to those of training photos, which the field's depth turns into points.
2. RANSAC finds the pose and focal length that most matches agree on (`resection.py`).
3. The camera is moved until the fine structure of its render lies on the photo's, and the look is fitted.
"""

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
from nerfw_ns.localization.matching import SIDE, Features, Matches, find_features, match, surface_features, varied_views
from nerfw_ns.localization.photos import Pixels, camera_of, read_upright, working_side
from nerfw_ns.localization.resection import count_inliers, fit_to_matches, fit_to_render
from nerfw_ns.localization.similarity import agreement
from nerfw_ns.localization.static_view import march_view, refit_look
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.views import Look, with_longer_side


@dataclass(frozen=True)
class LocatorSettings:
    features: int = 2500
    """The most SIFT features of the new photo."""
    rounds: tuple[int, ...] = (12, 32, 80)
    """How many of the run's photos have been tried after each round. Most new photos need only the first."""
    best_references: int = 8
    """Only the matches with this many of them are used, those that have the most."""
    least_inliers: int = 10
    """Fewer can be chance, so the photo is refused."""
    certain_inliers: int = 25
    """With fewer, the render must confirm the camera."""
    ample_inliers: int = 60
    """With this many, no further round is needed."""
    least_agreement: float = 0.25
    """The `agreement` at which a render confirms the camera."""
    kept_inliers: float = 0.6
    """An alignment that keeps less than this share of the inliers has slid off the place."""
    rough_side: int = 128
    """The longer side at which candidate cameras are aligned with their renders."""
    rough_scales: tuple[tuple[float, ...], ...] = ((2, 1), (1, 0.7))
    """For each of those renders, the scales of `structure` that it is aligned on, in pixels."""
    fine_scales: tuple[float, ...] = (0.7,)
    """The same for the last alignment of the best camera, at the working size."""


SETTINGS = LocatorSettings()


@dataclass(frozen=True)
class Located:
    camera: Cameras
    """One camera in scene space, for the upright photo at its own size."""
    look: Look


class Locator:
    """Locates any number of photos. The features of the run's photos are found when first needed, and kept."""

    def __init__(self, model: WildModel) -> None:
        self.model, self._features = model, cache(partial(surface_features, model))

    @cached_property
    def references(self) -> list[int]:
        """The training photos to match against, in the order in which they are tried."""
        return list(varied_views(self.model, SETTINGS.rounds[-1]))

    def locate(self, path: Path) -> Located:
        """Raises `InputError` for a photo that cannot be read, or that is not of this place."""
        model = self.model
        large, size = read_upright(model, path, SIDE)
        small = with_longer_side(size, working_side(model))
        pixels = cv2.resize(large, small, interpolation=cv2.INTER_AREA)
        lens = Lens(*size, 1, 1, size[0] / 2, size[1] / 2).resized(*small)
        views, matches = self._from_features(find_features(large, SETTINGS.features), lens)
        inliers = count_inliers(views[0], matches) if views else 0
        if inliers < SETTINGS.least_inliers:
            raise _elsewhere(path)

        look = fit_look(model, camera_of(views[0]), torch.tensor(pixels))
        _, view = max((self._roughly_aligned(view, look, pixels) for view in views), key=lambda pair: pair[0])
        static = march_view(model, camera_of(view))
        render = static.shade(look).numpy()
        held = count_inliers(view, matches) >= SETTINGS.kept_inliers * inliers
        if held and agreement(render, pixels) >= SETTINGS.least_agreement:
            view = fit_to_render(view, static, render, pixels, SETTINGS.fine_scales)
        elif inliers >= SETTINGS.certain_inliers:  # It is the place, in a light that the run cannot render.
            view, static = views[0], march_view(model, camera_of(views[0]))
        else:
            raise _elsewhere(path)
        return Located(camera_of(_resized(view, size)), refit_look(static, camera_of(view), pixels, look))

    def _from_features(self, features: Features, lens: Lens) -> tuple[list[View], Matches]:
        """The views that the matches suggest, best first, and those matches."""
        found: dict[int, Matches] = {}
        for count in SETTINGS.rounds:
            found |= {photo: match(features, self._features(photo)) for photo in self.references[len(found) : count]}
            best = sorted(found.values(), key=lambda matches: -len(matches.points))[: SETTINGS.best_references]
            matches = Matches(*map(np.concatenate, zip(*best, strict=True)))
            views = fit_to_matches(matches, lens)
            ample = views and count_inliers(views[0], matches) >= SETTINGS.ample_inliers
            if ample or len(found) == len(self.references):
                break
        return views, matches

    def _roughly_aligned(self, view: View, look: Look, pixels: Pixels) -> tuple[float, View]:
        """Twice, at a smaller size. Also gives how well the second render agreed with the photo."""
        size = (view.lens.width, view.lens.height)
        small = with_longer_side(size, min(max(size), SETTINGS.rough_side))
        view, pixels = _resized(view, small), cv2.resize(pixels, small, interpolation=cv2.INTER_AREA)
        for scales in SETTINGS.rough_scales:
            static = march_view(self.model, camera_of(view))
            render = static.shade(look).numpy()
            view = fit_to_render(view, static, render, pixels, scales)
        return agreement(render, pixels), _resized(view, size)


def _resized(view: View, size: tuple[int, int]) -> View:
    return replace(view, lens=view.lens.resized(*size))


def _elsewhere(path: Path) -> InputError:
    return InputError(
        f"{path} does not match this run's place. Give a photo that shows a good part of what the run's photos show, "
        "or train the run for longer if its renders are blurred."
    )
