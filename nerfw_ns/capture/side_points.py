"""Sparse points that lie beside the poses: in a COLMAP model of the same photos, or in a .ply file."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from nerfw_ns.capture import colmap
from nerfw_ns.capture.conventions import AS_WRITTEN, COMMON_CONVENTIONS
from nerfw_ns.capture.names import NameIndex, children, descend
from nerfw_ns.capture.ply import with_points_from
from nerfw_ns.capture.reconstruction import Reconstruction, View
from nerfw_ns.errors import InputError
from nerfw_ns.messages import some

_MODEL_PLACES = ("colmap/sparse/0", "colmap/sparse", "sparse/0", "sparse", "colmap_text", "colmap_sparse/0")
"""Those of `ns-process-data`, COLMAP and Instant NGP."""
_LARGEST_UNNAMED_BYTES = 256 << 20
_TRIAL_POINTS = 256
_SAME_PLACE = 0.01
"""Two cameras see a point alike if it lands within this share of the photo's side."""


def with_side_points(reconstruction: Reconstruction, named_ply: Path | None) -> Reconstruction:
    """For poses that come without points. A model is preferred, because it says which photo saw which point."""
    folder = reconstruction.source.parent
    model = next(filter(colmap.holds_model, (descend(folder, place) for place in _MODEL_PLACES)), None)
    if model is not None:
        try:
            if merged := _merged(reconstruction, colmap.read_model(model)):
                return merged
            reason = f"the model in {model} has no points, or its cameras fit those of {reconstruction.source.name} "
            reason += "in no frame. Export both from one reconstruction, or move the model away."
        except InputError as error:
            reason = str(error)
        reconstruction = reconstruction.warned(f"Going on without sparse depth: {reason}")
    if named_ply is None:
        return with_ply_points(reconstruction, folder)
    if not os.path.exists(named_ply):
        return reconstruction.warned(f"{named_ply} does not exist, so the scene's bounds come from the cameras alone.")
    return with_points_from(named_ply, reconstruction)


def with_ply_points(reconstruction: Reconstruction, *folders: Path) -> Reconstruction:
    """Take the smallest .ply in these folders on trial: nothing says that it is of this scene, or in its frame."""
    files = {path for folder in folders for name, path in children(folder).items() if name.endswith(".ply")}
    sizes = {path: path.stat().st_size for path in files if path.is_file()}
    unused = sorted(sizes, key=lambda path: (sizes[path], path))
    if unused and sizes[unused[0]] <= _LARGEST_UNNAMED_BYTES:
        reconstruction = with_points_from(unused.pop(0), reconstruction, on_trial=True)
    if not unused:
        return reconstruction
    return reconstruction.warned(
        f"Not using the points in {some([str(path) for path in unused], 3)}. To use a file, give it as ply_file_path "
        "in transforms.json, or put it in the COLMAP model's folder as points3D.ply."
    )


def _merged(reconstruction: Reconstruction, model: Reconstruction) -> Reconstruction | None:
    """Take the model's points and observations, if its cameras are these in some other frame.

    Converters turn, centre and scale the poses, and few record how. The two sets of cameras tell.
    """
    index = NameIndex([view.name for view in model.views])
    found = {view.name: index.find(view.name) for view in reconstruction.views if view.is_sound}
    twins = {name: model.views[at[0]] for name, at in found.items() if len(at) == 1 and model.views[at[0]].is_sound}
    if not twins or not len(model.points):
        return None
    for convention in (AS_WRITTEN, *COMMON_CONVENTIONS):
        turned = convention.applied(reconstruction)
        pairs = [(view, twins[view.name]) for view in turned.views if view.name in twins]
        for transform in (turned.applied_transform[:3], _similarity(pairs)):
            points = model.points @ transform[:, :3].T + transform[:, 3]
            if 2 * sum(_see_alike(*pair, points, model.points) for pair in pairs) > len(turned.views):
                views = [_observing(view, twins[view.name]) if view.name in twins else view for view in turned.views]
                merged = replace(turned, views=views, points=points, colors=model.colors, points_file=model.source)
                return merged if convention is AS_WRITTEN else merged.warned(convention.warning(merged.source))
    return None


def _similarity(pairs: list[tuple[View, View]]) -> Float[np.ndarray, "3 4"]:
    """What takes the second camera of each pair nearest to the first."""
    ours, theirs = np.array([[view.pose, twin.pose] for view, twin in pairs]).swapaxes(0, 1)
    left, _, right = np.linalg.svd(np.einsum("nij,nkj->ik", ours[:, :, :3], theirs[:, :, :3]))
    spreads = [np.median(np.linalg.norm(poses[:, :, 3] - poses[:, :, 3].mean(0), axis=1)) for poses in (ours, theirs)]
    linear = left @ right * (spreads[0] / spreads[1] if min(spreads) > 1e-12 else 1)
    return np.column_stack([linear, np.median(ours[:, :, 3] - theirs[:, :, 3] @ linear.T, axis=0)])


def _see_alike(
    view: View, twin: View, points: Float[np.ndarray, "point 3"], twin_points: Float[np.ndarray, "point 3"]
) -> bool:
    chosen = twin.point_indices if len(twin.point_indices) else np.arange(len(points))
    chosen = chosen[:: len(chosen) // _TRIAL_POINTS + 1]
    expected = twin.project(twin_points[chosen]) / twin.lens.size
    inside = ((expected >= 0) & (expected < 1)).all(axis=1)
    errors = np.abs(view.project(points[chosen[inside]]) / view.lens.size - expected[inside]).max(axis=1)
    return bool(2 * (errors < _SAME_PLACE).sum() > len(errors))


def _observing(view: View, twin: View) -> View:
    keypoints = twin.keypoints * (view.lens.size / twin.lens.size)
    return replace(view, point_indices=twin.point_indices, keypoints=keypoints.astype(np.float32))
