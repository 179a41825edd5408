"""A camera from what it sees: RANSAC on matched points, then Gauss-Newton on those points and on a render's pixels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.lenses import Lens
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.localization.matching import Matches
from nerfw_ns.localization.photos import Pixels
from nerfw_ns.localization.similarity import blurred, structure
from nerfw_ns.localization.static_view import StaticView


@dataclass(frozen=True)
class ResectionSettings:
    """Lengths in the photo are shares of its longer side."""

    focal_range: tuple[float, float] = (0.4, 6.4)
    """From a phone's widest lens to a long zoom."""
    focal_count: int = 13
    """RANSAC is run for this many focal lengths in that range."""
    fewest_matches: int = 6
    """RANSAC is not tried on fewer."""
    tolerance: float = 0.008
    """The reprojection error of an inlier is below this."""
    ransac_slack: float = 1.5
    """RANSAC allows this many tolerances, because its focal length is only roughly right."""
    refining_slacks: tuple[float, ...] = (4, 2, 1)
    """The tolerances that are allowed in each round of refining a guess."""
    noise: float = 0.3
    """The standard deviation of an inlier's error, as a share of what is allowed."""
    inlier_cells: int = 100
    """Inliers count once for each cell of a grid with this many a side, as several photos match the same corner."""
    chance_inliers: int = 7
    """What photos of other places reach."""
    candidates: int = 5
    """How many of RANSAC's guesses are refined."""
    same_focal: float = 0.03
    """Views whose focal lengths differ by a smaller share are one solution."""
    rival: float = 0.85
    """A view is worth rendering if it fits the matches this well, beside the best."""
    crop_gain: float = 1.04
    """A photo may be a crop if moving its principal point makes it fit this much better."""
    centre_spread: float = 0.1
    """The prior on a crop's principal point. It is tight because the field's errors are not noise."""
    distortion_spread: float = 0.01
    """The prior on the first radial distortion, which is tight for the same reason."""
    samples: int = 12_000
    """The most pixels of a render that a camera is aligned on: those with the strongest gradients."""
    outlier_error: float = 0.25
    """A patch whose structure has this mean squared error, such as a person, counts half in that alignment."""


SETTINGS = ResectionSettings()
_UNKNOWNS = 10
"""A turn, a shift, the focal length's logarithm, the principal point and the first radial distortion."""

Equations = tuple[Float[np.ndarray, "row unknown"], Float[np.ndarray, " row"]]
"""A Jacobian and residuals, both weighted so that the noise is about 1."""


def fit_to_matches(matches: Matches, lens: Lens) -> list[View]:
    """The views that most matches agree on, best first. `lens` gives the size and the shape of a pixel.

    There can be several: where columns or windows repeat, so do wrong matches, and a crop is much like a turn.
    """
    fit = partial(_soft_inliers, matches)
    guesses = [view for view in _guesses(matches, lens) if count_inliers(view, matches) > SETTINGS.chance_inliers]
    guesses = sorted(guesses, key=fit, reverse=True)[: SETTINGS.candidates]
    views: list[View] = []
    for view in sorted((_refined(view, matches, cropped=False) for view in guesses), key=fit, reverse=True):
        if all(abs(np.log(view.lens.fx / other.lens.fx)) > SETTINGS.same_focal for other in views):
            views.append(view)
    if views and fit(crop := _refined(views[0], matches, cropped=True)) > SETTINGS.crop_gain * fit(views[0]):
        views.insert(0, crop)
    return [view for view in views if fit(view) >= SETTINGS.rival * fit(views[0])]


def _guesses(matches: Matches, lens: Lens) -> Iterator[View]:
    """RANSAC's pose for each focal length."""
    side = max(lens.width, lens.height)
    if len(matches.points) < SETTINGS.fewest_matches:
        return
    for focal in side * np.geomspace(*SETTINGS.focal_range, SETTINGS.focal_count):
        tried = replace(lens, fx=focal, fy=focal * lens.fy / lens.fx)
        matrix = np.array([[tried.fx, 0, tried.cx], [0, tried.fy, tried.cy], [0, 0, 1]])
        pixels, options = matches.uv * (lens.width, lens.height), cv2.UsacParams()
        options.threshold = SETTINGS.ransac_slack * SETTINGS.tolerance * side
        options.maxIterations, options.confidence = 2000, 0.999
        found, _, turn, shift, _ = cv2.solvePnPRansac(matches.points, pixels, matrix, np.zeros(4), params=options)
        if found and np.isfinite([turn, shift]).all():
            axes = Rotation.from_rotvec(turn[:, 0]).as_matrix().T
            yield View("", tried, np.hstack([axes * (1, -1, -1), -axes @ shift]))


def count_inliers(view: View, matches: Matches) -> int:
    """How many different spots of the photo have a match that agrees with the view."""
    inliers = matches.uv[_reprojection_errors(view, matches) < 1]
    return len(np.unique((inliers * SETTINGS.inlier_cells).astype(int), axis=0))


def _soft_inliers(matches: Matches, view: View) -> float:
    """As a count of the agreeing matches, but one that tells a close miss from a hit."""
    return float(np.nansum(1 / (1 + (3 * _reprojection_errors(view, matches)) ** 2)))


def _refined(view: View, matches: Matches, cropped: bool) -> View:
    for slack in SETTINGS.refining_slacks:
        kept = _reprojection_errors(view, matches) < slack
        view = _solve(
            view, _reprojection(Matches(matches.uv[kept], matches.points[kept]), slack), steps=5, cropped=cropped
        )
    return view


def fit_to_render(
    view: View, static: StaticView, render: np.ndarray, pixels: Pixels, scales: tuple[float, ...]
) -> View:
    """Move the camera until the points that were rendered from `view` fall on like structure in the photo."""
    depth = cv2.erode(static["depth"], np.ones((5, 5), np.uint8))  # An outline moves with its nearer side.
    points = static["origins"] + static["directions"] * depth[..., None]
    counts = cv2.erode(pixels[..., 3], np.ones((5, 5), np.uint8), borderValue=(0,)) > 0
    cropped = not np.allclose((view.lens.cx, view.lens.cy), (view.lens.width / 2, view.lens.height / 2))
    for scale in scales:
        wanted, seen = structure(render, scale), structure(pixels[..., :3] / 255, scale)
        strength = np.hypot(*np.gradient(wanted)) * counts
        strongest = np.argsort(-strength, None)[: min(SETTINGS.samples, strength.size // 3)]
        chosen = np.unravel_index(strongest, strength.shape)
        view = _solve(view, _photometric(view, points, wanted, seen, chosen, scale), steps=8, cropped=cropped)
    return view


def _reprojection_errors(view: View, matches: Matches) -> Float[np.ndarray, " match"]:
    """In tolerances. NaN behind the camera."""
    size = (view.lens.width, view.lens.height)
    return np.linalg.norm(view.project(matches.points) - matches.uv * size, axis=1) / (SETTINGS.tolerance * max(size))


def _reprojection(matches: Matches, slack: float) -> Callable[[View], Equations]:
    def equations(view: View) -> Equations:
        size = (view.lens.width, view.lens.height)
        projected, jacobian = _linearised(view, matches.points)
        noise = SETTINGS.noise * slack * SETTINGS.tolerance * max(size)
        error = (projected - matches.uv * size) / noise
        weight = 1 / np.sqrt(1 + (error**2).sum(-1, keepdims=True))
        return (jacobian * weight[..., None] / noise).reshape(-1, _UNKNOWNS), (error * weight).ravel()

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
        error = cv2.remap(seen, across, down, cv2.INTER_LINEAR) - wanted
        weight = 1 / (1 + blurred(error**2, 3 * scale)[chosen] / SETTINGS.outlier_error) / scale
        return rows * weight[:, None], error[chosen] * weight

    return equations


def _solve(view: View, equations: Callable[[View], Equations], steps: int, cropped: bool) -> View:
    """Gauss-Newton. Unless the photo is `cropped`, its principal point stays where it is."""
    spreads = np.array([SETTINGS.centre_spread, SETTINGS.centre_spread, SETTINGS.distortion_spread])
    prior = np.pad(spreads**-2, (_UNKNOWNS - 3, 0))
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
