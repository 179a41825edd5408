"""Checking a whole scene against its own evidence: do the cameras see the points, and do the photos agree?

Poses and points are changed, and alarms raised, only on evidence against them. Photos that say nothing, because they
are plain or far apart, leave a scene as it is.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture.conventions import AS_WRITTEN, COMMON_CONVENTIONS, CONVENTIONS, TURNS, Convention
from nerfw_ns.capture.cross_check import MOST_POINTS, Witness, in_view
from nerfw_ns.capture.inspection import PhotoFile, _verified
from nerfw_ns.capture.reconstruction import Reconstruction

_FEWEST_POINTS = 10
_SAMPLED_VIEWS = 16
_SURE_COLOURS, _SAME_COLOURS, _OTHER_COLOURS = 0.85, 0.65, 0.4
"""Correlations. Above the first, no features need be matched."""
_FITS_WELL, _FITS, _MISFITS = 0.75, 0.6, 0.2
"""Shares of the matched features that lie on the points."""
_FINE, _TIGHT, _LOOSE = 0.003, 0.01, 0.02
"""Shares of a photo's side. Poses from a phone's or a drone's sensors are within the last."""
_UNITS = (1000, 100, 10, 0.1, 0.01, 0.001)


def reconcile(reconstruction: Reconstruction, files: Mapping[str, PhotoFile]) -> tuple[Reconstruction, list[str]]:
    """The scene, put right and with warnings where that is called for; and errors. `files` has the training photos."""
    witness = Witness(reconstruction.views, files)
    if not witness.photos:
        return reconstruction, []
    colours, tracked = witness.colour_agreement(reconstruction), _keypoints_agree(reconstruction, witness)
    if (colours or 0) > _SURE_COLOURS:
        return (reconstruction if tracked else _reprojected(reconstruction, witness)), []
    if not tracked:
        reconstruction = _in_its_convention(reconstruction, witness)
    unseen = len(reconstruction.points) >= _FEWEST_POINTS and not _sees(reconstruction, witness)
    unseen = unseen and not reconstruction.on_trial
    if _photos_disagree(reconstruction, witness, colours if tracked else None, _TIGHT if tracked or unseen else _LOOSE):
        complaint = (
            f"The photos do not agree with the poses in {reconstruction.source}: what two of them both show is not "
            "where their cameras put it. Check that they are the photos that were posed, under the same names, and "
            "that the focal lengths are for the sizes given. `nerfw prepare` can pose the photos anew."
        )
        if unseen:
            return reconstruction, [f"The cameras do not see the points. {complaint}"]
        reconstruction = reconstruction.warned(complaint)
    return (reconstruction if tracked else _reprojected(_with_fitting_points(reconstruction, witness), witness)), []


def _in_its_convention(reconstruction: Reconstruction, witness: Witness) -> Reconstruction:
    """The photos narrow the conventions down. If several are left, as when all cameras face one way, the points do."""
    poses = np.array([view.pose for view in reconstruction.views])
    fit = None if reconstruction.on_trial else _points_fit(reconstruction, witness)

    def agreement(convention: Convention) -> float:
        with np.errstate(all="ignore"):
            turned = convention.poses(poses, reconstruction.source)
        return float(np.mean(witness.pose_agreement(turned, _FINE) + witness.pose_agreement(turned, _TIGHT)))

    candidates = [AS_WRITTEN, *COMMON_CONVENTIONS]
    if witness.pairs:
        if agreement(AS_WRITTEN) > 0.9 and (fit is None or fit > _FITS):
            return reconstruction
        shares = {
            convention: agreement(convention) for convention in (CONVENTIONS if len(witness.pairs) > 1 else candidates)
        }
        best = max(shares.values())
        candidates = [c for c, share in shares.items() if share > max(0.7, best - 0.03) and c != AS_WRITTEN]
        if shares[AS_WRITTEN] > best - 0.25 or not candidates:
            candidates.insert(0, AS_WRITTEN)
    chosen = candidates[0]
    unseen = fit is not None and not _sees(reconstruction, witness)
    for convention in candidates if len(reconstruction.points) >= _FEWEST_POINTS else []:
        other = _points_fit(convention.applied(reconstruction), witness)
        if (unseen and not witness.pairs) if other is None else other > _FITS:
            chosen = convention
            break
    if chosen == AS_WRITTEN:
        return reconstruction
    symptom = "do not see the sparse points" if unseen else "do not agree with the photos"
    return chosen.applied(reconstruction).warned(chosen.warning(reconstruction.source, symptom))


def _photos_disagree(reconstruction: Reconstruction, witness: Witness, colours: float | None, tolerance: float) -> bool:
    """Repeated ornaments can make one pair match wrongly, so it takes several, or the points' colours as well."""
    shares = witness.pose_agreement(np.array([view.pose for view in reconstruction.views]), tolerance)
    agreeing = sum(share > 0.5 for share in shares)
    if colours is not None and colours < (_SAME_COLOURS if shares else _OTHER_COLOURS):
        return witness.featured_pairs >= 4 and 2 * agreeing <= len(shares)
    return len(shares) > 1 and 3 * agreeing < len(shares)


def _with_fitting_points(reconstruction: Reconstruction, witness: Witness) -> Reconstruction:
    """Points that are in other axes or units than the poses are moved. Those that fit in no way are dropped."""
    fit = _points_fit(reconstruction, witness)
    enough = len(reconstruction.points) >= _FEWEST_POINTS
    if (fit or 0) > _FITS or (fit is None and not reconstruction.on_trial and not (enough and witness.pairs)):
        return reconstruction
    source = reconstruction.points_file or reconstruction.source.parent
    sample = slice(None, None, len(reconstruction.points) // 50_000 + 1)
    few = replace(_without_points(reconstruction), colors=reconstruction.colors[sample])
    trials = [
        (replace(few, points=_moved(reconstruction.points[sample], frame)), cause, frame)
        for cause, frame in _frames(reconstruction)
    ]
    fits = [_points_fit(moved, witness) or 0 for moved, _, _ in trials]
    moved, cause, frame = trials[int(np.argmax(np.round(fits, 2)))]
    if (
        max(fits) > (_FITS_WELL if fit is None else max(_FITS, 2 * fit))
        and (witness.colour_agreement(moved) or 1) > _OTHER_COLOURS
    ):
        return replace(reconstruction, points=_moved(reconstruction.points, frame)).warned(
            f"The points in {source} {cause} the poses in {reconstruction.source.name}, so they are moved to fit."
        )
    if (fit is None or fit > _MISFITS) and not reconstruction.on_trial:
        return reconstruction
    if not _sees(reconstruction, witness):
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


def _reprojected(reconstruction: Reconstruction, witness: Witness) -> Reconstruction:
    """If the keypoints alone are wrong, the model still says which photo saw which point."""
    if not any(len(view.keypoints) for view in reconstruction.views) or _keypoints_agree(reconstruction, witness):
        return reconstruction
    problem = f"The keypoints in {reconstruction.source} are not where the cameras see the sparse points"
    colours = witness.colour_agreement(reconstruction) or 0
    if colours <= _SAME_COLOURS and (witness.depth_agreement(reconstruction) or 0) <= _FITS:
        return reconstruction.warned(f"{problem}, so sparse depth is unused. Export the model again.")
    views = []
    for view in reconstruction.views:
        pixels = view.project(reconstruction.points[view.point_indices])
        inside = ((pixels >= 0) & (pixels < view.lens.size)).all(axis=1) if view.is_sound else slice(0)
        views.append(replace(view, point_indices=view.point_indices[inside], keypoints=pixels[inside].astype("f4")))
    return replace(reconstruction, views=views).warned(
        f"{problem}. The photos confirm the poses and points, so sparse depth is taken from the projected points."
    )


def _points_fit(reconstruction: Reconstruction, witness: Witness) -> float | None:
    """From 0 to 1, by the strongest evidence that there is; None if there is none."""
    if len(reconstruction.points) < _FEWEST_POINTS:
        return None
    if _keypoints_agree(reconstruction, witness):
        return 1
    share, colours = witness.depth_agreement(reconstruction), witness.colour_agreement(reconstruction)
    if share is None and not _sees(reconstruction, witness):
        return 0
    if colours is None:
        return share
    # A cloud may be coloured by height, and many of its points are hidden, so colours only settle what is open.
    if share is None:
        return colours if colours > _SAME_COLOURS else 0 if colours < _OTHER_COLOURS / 2 else None
    return share if share > _FITS else 0 if colours < _OTHER_COLOURS else colours if colours > _SURE_COLOURS else share


def _sees(reconstruction: Reconstruction, witness: Witness) -> bool:
    """A cloud may be cropped to the subject or reach far past it, but not be both scarce in the photos and unseen."""
    views, points = [reconstruction.views[photo] for photo in witness.sample(_SAMPLED_VIEWS)], reconstruction.points
    counts = np.array([len(in_view(view, points)[0]) for view in views])
    sightings_a_point = counts.mean() * len(witness.photos) / np.clip(len(points), 1, MOST_POINTS)
    return bool(np.mean(counts > 0) > 0.2 and (sightings_a_point > 0.5 or np.median(counts) > 2 * _FEWEST_POINTS))


def _keypoints_agree(reconstruction: Reconstruction, witness: Witness) -> bool:
    views = [view for photo in witness.sample(_SAMPLED_VIEWS) if len((view := reconstruction.views[photo]).keypoints)]
    return 2 * sum(len(_verified(view, reconstruction.points).keypoints) > 0 for view in views) > len(views)
