"""Checking a whole scene against its own evidence: do the cameras see the points, and do the photos agree?

A file of poses seldom says which convention it follows, or whether its points are in the same frame. So the points are
projected into a few training photos, and their colours compared. If that leaves doubt, features are matched between
neighbouring photos: their rays must meet in front of both cameras, and on the points. Test photos are never looked at.

Poses and points are changed, and alarms raised, only on evidence against them. Photos that say nothing, because they
are plain or far apart, leave a scene as it is.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture.conventions import AS_WRITTEN, COMMON_CONVENTIONS, CONVENTIONS, TURNS, Convention
from nerfw_ns.capture.cross_check import MOST_POINTS, PhotoSample, in_view
from nerfw_ns.capture.inspection import PhotoFile, with_agreeing_keypoints
from nerfw_ns.capture.reconstruction import Reconstruction, View


@dataclass(frozen=True)
class Thresholds:
    """How much evidence it takes to accept, change or drop poses and points."""

    fewest_points: int = 10
    """A smaller cloud is not judged."""
    sampled_views: int = 16
    """Cameras into which the points are projected."""
    trial_points: int = 50_000
    """Points with which each other frame is tried."""
    sure_colours: float = 0.85
    """Above this correlation between the points' colours and the photos', no features need be matched."""
    same_colours: float = 0.65
    """Above this correlation, the colours confirm the points."""
    other_colours: float = 0.4
    """Below this correlation, the colours speak against the points."""
    fits: float = 0.6
    """Points fit if more than this share of the matched features lie on them."""
    fits_well: float = 0.75
    """The share that it takes to move points against which nothing is known."""
    misfits: float = 0.2
    """At or below this share, points are dropped."""
    fine_error: float = 0.003
    """By this share of a photo's side, the rays of a match miss each other under bundle-adjusted poses."""
    tight_error: float = 0.01
    """The same, at most, for poses that come with keypoints."""
    loose_error: float = 0.02
    """The same for poses from a phone's or a drone's sensors."""
    sure_convention: float = 0.9
    """If this share of the matches agree with the poses as written, no other convention is tried."""
    likely_convention: float = 0.7
    """The share that another convention needs."""
    convention_tie: float = 0.03
    """Conventions whose shares are this close to the best are told apart by the points."""
    convention_lead: float = 0.25
    """By so much must the best convention beat the written one to displace it."""
    fewest_featured_pairs: int = 4
    """Pairs that must have had features to match, before wrong colours count against the poses."""
    seeing_views: float = 0.2
    """The share of the cameras that must see any point, for the cloud to count as seen."""
    sightings_a_point: float = 0.5
    """And in so many photos must the average point lie, unless the median photo holds plenty."""


_LIMITS = Thresholds()
_UNITS = (1000, 100, 10, 0.1, 0.01, 0.001)
"""Between metres, decimetres, centimetres and millimetres."""


def reconcile(reconstruction: Reconstruction, files: Mapping[str, PhotoFile]) -> tuple[Reconstruction, list[str]]:
    """The scene, put right and with warnings where that is called for; and errors. `files` has the training photos."""
    sample = PhotoSample(reconstruction.views, files)
    if not sample.photos:
        return reconstruction, []
    colours, tracked = sample.colour_agreement(reconstruction), _keypoints_agree(reconstruction, sample)
    if (colours or 0) > _LIMITS.sure_colours:
        return (reconstruction if tracked else _reprojected(reconstruction, sample)), []
    if not tracked:
        reconstruction = _in_its_convention(reconstruction, sample)
    unseen = len(reconstruction.points) >= _LIMITS.fewest_points and not _sees(reconstruction, sample)
    unseen = unseen and not reconstruction.on_trial
    tolerance = _LIMITS.tight_error if tracked or unseen else _LIMITS.loose_error
    if _photos_disagree(reconstruction, sample, colours if tracked else None, tolerance):
        complaint = (
            f"The photos do not agree with the poses in {reconstruction.source}: what two of them both show is not "
            "where their cameras put it. Check that they are the photos that were posed, under the same names, and "
            "that the focal lengths are for the sizes given. `nerfw prepare` can pose the photos anew."
        )
        if unseen:
            return reconstruction, [f"The cameras do not see the points. {complaint}"]
        reconstruction = reconstruction.warned(complaint)
    return (reconstruction if tracked else _reprojected(_with_fitting_points(reconstruction, sample), sample)), []


def _in_its_convention(reconstruction: Reconstruction, sample: PhotoSample) -> Reconstruction:
    """The photos narrow the conventions down. If several are left, as when all cameras face one way, the points do."""
    poses = np.array([view.pose for view in reconstruction.views])
    fit = None if reconstruction.on_trial else _points_fit(reconstruction, sample)

    def agreement(convention: Convention) -> float:
        with np.errstate(all="ignore"):
            turned = convention.poses(poses, reconstruction.source)
        fine, tight = (sample.pose_agreement(turned, error) for error in (_LIMITS.fine_error, _LIMITS.tight_error))
        return float(np.mean(fine + tight))

    candidates = [AS_WRITTEN, *COMMON_CONVENTIONS]
    if sample.pairs:
        if agreement(AS_WRITTEN) > _LIMITS.sure_convention and (fit is None or fit > _LIMITS.fits):
            return reconstruction
        shares = {
            convention: agreement(convention) for convention in (CONVENTIONS if len(sample.pairs) > 1 else candidates)
        }
        best = max(shares.values())
        least = max(_LIMITS.likely_convention, best - _LIMITS.convention_tie)
        candidates = [c for c, share in shares.items() if share > least and c != AS_WRITTEN]
        if shares[AS_WRITTEN] > best - _LIMITS.convention_lead or not candidates:
            candidates.insert(0, AS_WRITTEN)
    chosen = candidates[0]
    unseen = fit is not None and not _sees(reconstruction, sample)
    for convention in candidates if len(reconstruction.points) >= _LIMITS.fewest_points else []:
        other = _points_fit(convention.applied(reconstruction), sample)
        if (unseen and not sample.pairs) if other is None else other > _LIMITS.fits:
            chosen = convention
            break
    if chosen == AS_WRITTEN:
        return reconstruction
    symptom = "do not see the sparse points" if unseen else "do not agree with the photos"
    return chosen.applied(reconstruction).warned(chosen.warning(reconstruction.source, symptom))


def _photos_disagree(
    reconstruction: Reconstruction, sample: PhotoSample, colours: float | None, tolerance: float
) -> bool:
    """Repeated ornaments can make one pair match wrongly, so it takes several, or the points' colours as well."""
    shares = sample.pose_agreement(np.array([view.pose for view in reconstruction.views]), tolerance)
    agreeing = sum(share > 0.5 for share in shares)
    if colours is not None and colours < (_LIMITS.same_colours if shares else _LIMITS.other_colours):
        return sample.featured_pairs >= _LIMITS.fewest_featured_pairs and 2 * agreeing <= len(shares)
    return len(shares) > 1 and 3 * agreeing < len(shares)


def _with_fitting_points(reconstruction: Reconstruction, sample: PhotoSample) -> Reconstruction:
    """Points that are in other axes or units than the poses are moved. Those that fit in no way are dropped."""
    fit = _points_fit(reconstruction, sample)
    enough = len(reconstruction.points) >= _LIMITS.fewest_points
    if (fit or 0) > _LIMITS.fits or (fit is None and not reconstruction.on_trial and not (enough and sample.pairs)):
        return reconstruction
    source = reconstruction.points_file or reconstruction.source.parent
    some = slice(None, None, len(reconstruction.points) // _LIMITS.trial_points + 1)
    few = replace(_without_points(reconstruction), colors=reconstruction.colors[some])
    trials = [
        (replace(few, points=_moved(reconstruction.points[some], frame)), cause, frame)
        for cause, frame in _frames(reconstruction)
    ]
    fits = [_points_fit(moved, sample) or 0 for moved, _, _ in trials]
    moved, cause, frame = trials[int(np.argmax(np.round(fits, 2)))]
    if (
        max(fits) > (_LIMITS.fits_well if fit is None else max(_LIMITS.fits, 2 * fit))
        and (sample.colour_agreement(moved) or 1) > _LIMITS.other_colours
    ):
        return replace(reconstruction, points=_moved(reconstruction.points, frame)).warned(
            f"The points in {source} {cause} the poses in {reconstruction.source.name}, so they are moved to fit."
        )
    if (fit is None or fit > _LIMITS.misfits) and not reconstruction.on_trial:
        return reconstruction
    if not _sees(reconstruction, sample):
        symptom = "the cameras do not see them"
    else:
        symptom = "the photos do not confirm them" if fit is None else "they do not lie on what the photos show"
    return _without_points(reconstruction).warned(
        f"Not using the points in {source}: {symptom}. They may be in another frame or scale than the poses in "
        f"{reconstruction.source.name}. Export both from one reconstruction."
    )


def _frames(reconstruction: Reconstruction) -> Iterator[tuple[str, Float[np.ndarray, "3 4"]]]:
    applied = reconstruction.applied_transform[:3]
    if np.isfinite(applied).all() and np.isfinite(reconstruction.applied_scale):
        yield "lack the applied_transform of", applied * reconstruction.applied_scale
    for turn in TURNS:
        yield "have other axes than", turn @ np.eye(3, 4)
    for scale in _UNITS:
        yield f"are {1 / scale:.4g} times the scale of", scale * np.eye(3, 4)


def _moved(points: Float[np.ndarray, "point 3"], frame: Float[np.ndarray, "3 4"]) -> Float[np.ndarray, "point 3"]:
    with np.errstate(all="ignore"):
        return points @ frame[:, :3].T + frame[:, 3]


def _without_points(reconstruction: Reconstruction) -> Reconstruction:
    views = [replace(v, point_indices=v.point_indices[:0], keypoints=v.keypoints[:0]) for v in reconstruction.views]
    return replace(reconstruction, views=views, points=reconstruction.points[:0], colors=reconstruction.colors[:0])


def _reprojected(reconstruction: Reconstruction, sample: PhotoSample) -> Reconstruction:
    """If the keypoints alone are wrong, the model still says which photo saw which point."""
    if not any(len(view.keypoints) for view in reconstruction.views) or _keypoints_agree(reconstruction, sample):
        return reconstruction
    problem = f"The keypoints in {reconstruction.source} are not where the cameras see the sparse points"
    colours = sample.colour_agreement(reconstruction) or 0
    if colours <= _LIMITS.same_colours and (sample.depth_agreement(reconstruction) or 0) <= _LIMITS.fits:
        return reconstruction.warned(f"{problem}, so sparse depth is unused. Export the model again.")
    views = []
    for view in reconstruction.views:
        pixels = view.project(reconstruction.points[view.point_indices])
        inside = ((pixels >= 0) & (pixels < view.lens.size)).all(axis=1) if view.is_sound else slice(0)
        views.append(replace(view, point_indices=view.point_indices[inside], keypoints=pixels[inside].astype("f4")))
    return replace(reconstruction, views=views).warned(
        f"{problem}. The photos confirm the poses and points, so sparse depth is taken from the projected points."
    )


def _points_fit(reconstruction: Reconstruction, sample: PhotoSample) -> float | None:
    """From 0 to 1, by the strongest evidence that there is; None if there is none."""
    if len(reconstruction.points) < _LIMITS.fewest_points:
        return None
    if _keypoints_agree(reconstruction, sample):
        return 1
    share, colours = sample.depth_agreement(reconstruction), sample.colour_agreement(reconstruction)
    if share is None and not _sees(reconstruction, sample):
        return 0
    if colours is None:
        return share
    # A cloud may be coloured by height, and many of its points are hidden, so colours only settle what is open.
    if share is None:
        if colours > _LIMITS.same_colours:
            return colours
        return 0 if colours < _LIMITS.other_colours / 2 else None
    if share > _LIMITS.fits:
        return share
    if colours < _LIMITS.other_colours:
        return 0
    return colours if colours > _LIMITS.sure_colours else share


def _sees(reconstruction: Reconstruction, sample: PhotoSample) -> bool:
    """A cloud may be cropped to the subject or reach far past it, but not be both scarce in the photos and unseen."""
    views, points = _sampled_views(reconstruction, sample), reconstruction.points
    counts = np.array([len(in_view(view, points)[0]) for view in views])
    sightings_a_point = counts.mean() * len(sample.photos) / np.clip(len(points), 1, MOST_POINTS)
    plentiful = sightings_a_point > _LIMITS.sightings_a_point or np.median(counts) > 2 * _LIMITS.fewest_points
    return bool(np.mean(counts > 0) > _LIMITS.seeing_views and plentiful)


def _keypoints_agree(reconstruction: Reconstruction, sample: PhotoSample) -> bool:
    views = [view for view in _sampled_views(reconstruction, sample) if len(view.keypoints)]
    agreeing = sum(len(with_agreeing_keypoints(view, reconstruction.points).keypoints) > 0 for view in views)
    return 2 * agreeing > len(views)


def _sampled_views(reconstruction: Reconstruction, sample: PhotoSample) -> list[View]:
    return [reconstruction.views[photo] for photo in sample.spread(_LIMITS.sampled_views)]
