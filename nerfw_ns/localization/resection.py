"""A camera from what it sees: RANSAC on matched points, then Gauss-Newton on those points and on a render's pixels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.localization.matching import Matches
from nerfw_ns.localization.static_view import Backdrop, Pixels, blurred, structure

_FOCALS = np.geomspace(0.4, 6.4, 13)
"""In lengths of the photo's longer side: from a phone's widest lens to a long zoom."""
_TOLERANCE = 0.008
"""How far from its point a feature may lie, in the same unit."""
_UNKNOWNS = 10
"""A turn, a shift, the focal length's logarithm, the principal point and the first radial distortion."""
_CENTRE_SPREAD, _DISTORTION_SPREAD = 0.1, 0.01
"""Priors on a crop's principal point and on the distortion. They are tight because the field's errors are not noise."""
_CHANCE = 7
"""The support that photos of other places reach."""
_CANDIDATES = 5
"""How many of RANSAC's guesses are polished."""
_SAME_FOCAL = 0.03
"""Views whose focal lengths differ by a smaller share are one solution."""
_RIVAL = 0.85
"""A view is worth rendering if it fits the matches this well, beside the best."""
_CROP_GAIN = 1.04
"""A photo may be a crop if moving its principal point makes it fit this much better."""
_SAMPLES = 12_000

Equations = tuple[Float[np.ndarray, "row unknown"], Float[np.ndarray, " row"]]
"""A Jacobian and residuals, both weighted so that the noise is about 1."""


def fit_to_matches(matches: Matches, lens: Lens) -> list[View]:
    """The views that most matches agree on, best first. `lens` gives the size and the shape of a pixel.

    There can be several: where columns or windows repeat, so do wrong matches, and a crop is much like a turn.
    """
    fit = partial(_fit, matches)
    guesses = [view for view in _guesses(matches, lens) if support(view, matches) > _CHANCE]
    guesses = sorted(guesses, key=fit, reverse=True)[:_CANDIDATES]
    views: list[View] = []
    for view in sorted((_polished(view, matches, cropped=False) for view in guesses), key=fit, reverse=True):
        if all(abs(np.log(view.lens.fx / other.lens.fx)) > _SAME_FOCAL for other in views):
            views.append(view)
    if views and fit(crop := _polished(views[0], matches, cropped=True)) > _CROP_GAIN * fit(views[0]):
        views.insert(0, crop)
    return [view for view in views if fit(view) >= _RIVAL * fit(views[0])]


def _guesses(matches: Matches, lens: Lens) -> Iterator[View]:
    """RANSAC's pose for each focal length."""
    side = max(lens.width, lens.height)
    if len(matches.points) < 6:
        return
    for focal in side * _FOCALS:
        tried = replace(lens, fx=focal, fy=focal * lens.fy / lens.fx)
        matrix = np.array([[tried.fx, 0, tried.cx], [0, tried.fy, tried.cy], [0, 0, 1]])
        pixels, options = matches.places * (lens.width, lens.height), cv2.UsacParams()
        options.threshold, options.maxIterations, options.confidence = 1.5 * _TOLERANCE * side, 2000, 0.999
        found, _, turn, shift, _ = cv2.solvePnPRansac(matches.points, pixels, matrix, np.zeros(4), params=options)
        if found and np.isfinite([turn, shift]).all():
            axes = Rotation.from_rotvec(turn[:, 0]).as_matrix().T
            yield View("", tried, np.hstack([axes * (1, -1, -1), -axes @ shift]))


def support(view: View, matches: Matches) -> int:
    """How many different spots of the photo have a match that agrees with the view."""
    return len(np.unique((matches.places[_misses(view, matches) < 1] * 100).astype(int), axis=0))


def _fit(matches: Matches, view: View) -> float:
    """As a count of the agreeing matches, but one that tells a close miss from a hit."""
    return float(np.nansum(1 / (1 + (3 * _misses(view, matches)) ** 2)))


def _polished(view: View, matches: Matches, cropped: bool) -> View:
    for slack in (4, 2, 1):
        kept = _misses(view, matches) < slack
        view = _solve(view, _reprojection(Matches(matches.places[kept], matches.points[kept]), slack), 5, cropped)
    return view


def fit_to_render(
    view: View, backdrop: Backdrop, render: np.ndarray, pixels: Pixels, scales: tuple[float, ...]
) -> View:
    """Move the camera until the points that were rendered from `view` fall on like structure in the photo."""
    depth = cv2.erode(backdrop["depth"], np.ones((5, 5), np.uint8))  # An outline moves with its nearer side.
    points = backdrop["origins"] + backdrop["directions"] * depth[..., None]
    counts = cv2.erode(pixels[..., 3], np.ones((5, 5), np.uint8), borderValue=(0,)) > 0
    cropped = not np.allclose((view.lens.cx, view.lens.cy), (view.lens.width / 2, view.lens.height / 2))
    for scale in scales:
        wanted, seen = structure(render, scale), structure(pixels[..., :3] / 255, scale)
        strength = np.hypot(*np.gradient(wanted)) * counts
        chosen = np.unravel_index(np.argsort(-strength, None)[: min(_SAMPLES, strength.size // 3)], strength.shape)
        view = _solve(view, _photometric(view, points, wanted, seen, chosen, scale), 8, cropped)
    return view


def _misses(view: View, matches: Matches) -> Float[np.ndarray, " match"]:
    """In tolerances. NaN behind the camera."""
    size = (view.lens.width, view.lens.height)
    return np.linalg.norm(view.project(matches.points) - matches.places * size, axis=1) / (_TOLERANCE * max(size))


def _reprojection(matches: Matches, slack: float) -> Callable[[View], Equations]:
    def equations(view: View) -> Equations:
        size = (view.lens.width, view.lens.height)
        projected, jacobian = _linearised(view, matches.points)
        noise = 0.3 * slack * _TOLERANCE * max(size)
        miss = (projected - matches.places * size) / noise
        weight = 1 / np.sqrt(1 + (miss**2).sum(-1, keepdims=True))
        return (jacobian * weight[..., None] / noise).reshape(-1, _UNKNOWNS), (miss * weight).ravel()

    return equations


def _photometric(
    view: View, points: np.ndarray, wanted: np.ndarray, seen: np.ndarray, chosen: tuple[np.ndarray, ...], scale: float
) -> Callable[[View], Equations]:
    """The slopes are the render's, so that what only the photo shows does not hold the camera back."""
    slopes = np.dstack(np.gradient(wanted)[::-1])[chosen]
    rows = np.einsum("nd,ndu->nu", slopes, _linearised(view, points[chosen].astype(float))[1])

    def equations(view: View) -> Equations:
        where = np.nan_to_num(view.project(points.reshape(-1, 3)) - 0.5, nan=-9).reshape(*seen.shape, 2)
        across, down = np.moveaxis(where, -1, 0).astype(np.float32, order="C")
        miss = cv2.remap(seen, across, down, cv2.INTER_LINEAR) - wanted
        # A patch that differs from the render, such as a person, has little say.
        weight = 1 / (1 + blurred(miss**2, 3 * scale)[chosen] / 0.25) / scale
        return rows * weight[:, None], miss[chosen] * weight

    return equations


def _solve(view: View, equations: Callable[[View], Equations], steps: int, cropped: bool) -> View:
    """Gauss-Newton. Unless the photo is `cropped`, its principal point stays where it is."""
    prior = np.pad(np.array([_CENTRE_SPREAD, _CENTRE_SPREAD, _DISTORTION_SPREAD]) ** -2, (_UNKNOWNS - 3, 0))
    free = np.array([*[True] * (_UNKNOWNS - 3), cropped, cropped, True])
    for _ in range(steps):
        jacobian, residuals = (np.nan_to_num(part) for part in equations(view))
        lens, jacobian = view.lens, jacobian * free
        odd = np.pad([lens.cx / lens.width - 0.5, lens.cy / lens.height - 0.5, lens.distortion[0]], (_UNKNOWNS - 3, 0))
        normal = jacobian.T @ jacobian + np.diag(prior + 1)
        moved = _moved(view, -np.linalg.solve(normal, jacobian.T @ residuals + prior * odd * free))
        if not moved.is_sound or moved.lens.folds_over:
            break
        view = moved
    return view


def _linearised(
    view: View, points: Float[np.ndarray, "point 3"]
) -> tuple[Float[np.ndarray, "point 2"], Float[np.ndarray, "point 2 unknown"]]:
    projected, step = view.project(points), 1e-6
    slopes = [(_moved(view, change).project(points) - projected) / step for change in step * np.eye(_UNKNOWNS)]
    return projected, np.stack(slopes, -1)


def _moved(view: View, change: Float[np.ndarray, " unknown"]) -> View:
    turn, shift, (zoom, across, down, bend) = np.split(change, [3, 6])
    lens, gain = view.lens, np.exp(np.clip(zoom, -1, 1))
    pose = np.column_stack([view.pose[:, :3] @ Rotation.from_rotvec(turn).as_matrix(), view.pose[:, 3] + shift])
    lens = replace(
        lens,
        fx=lens.fx * gain,
        fy=lens.fy * gain,
        cx=lens.cx + across * lens.width,
        cy=lens.cy + down * lens.height,
        distortion=(lens.distortion[0] + bend, *lens.distortion[1:]),
    )
    return View(view.name, lens, pose)
