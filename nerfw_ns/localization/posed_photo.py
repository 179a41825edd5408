"""The look of a photo that is no part of the run, given its pose."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from nerfstudio.utils.rich_utils import CONSOLE

from nerfw_ns.capture import colmap
from nerfw_ns.capture.names import NameIndex
from nerfw_ns.capture.photos import load_photo, read_header, same_shape
from nerfw_ns.capture.reconstruction import Reconstruction, View
from nerfw_ns.capture.records import Photo
from nerfw_ns.capture.transforms import read_transforms
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.fitting import fit_look
from nerfw_ns.localization.photos import camera_of, working_side
from nerfw_ns.localization.similarity import agreement
from nerfw_ns.localization.static_view import march_view, refit_look
from nerfw_ns.messages import some
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.views import Look, with_longer_side
from nerfw_ns.scene import Scene

_PLAIN_MISFIT, _JUDGED_SIDE = 0.3, 128
"""At this size, a true pose agrees by 0.7 or more, and one that is three degrees off by 0.2 or less."""


def fit_new_photo(model: WildModel, photo: Path, poses: Path) -> Look:
    """`poses` is a transforms.json or a COLMAP model's folder, in the coordinates of the run's input."""
    header = read_header(photo)
    reconstruction = colmap.read_model(poses) if poses.is_dir() else read_transforms(poses)[0]
    view = _view_of(photo, reconstruction)
    size = (view.lens.width, view.lens.height)
    orientation = next((turn for turn in (1, header.orientation) if same_shape(header.size(turn), size)), None)
    if orientation is None:
        raise InputError(
            f"{photo} is {header.width}x{header.height}, but its camera in {poses} is {size[0]}x{size[1]}. "
            "Give the photo that was posed, uncropped."
        )
    scene = model.scene
    lens = view.lens.resized(*with_longer_side(size, working_side(model)))
    view = replace(view, lens=lens, pose=_into_scene(view, reconstruction, scene))
    seen = view.project(scene.points.numpy())
    if len(seen) and not ((seen >= 0) & (seen < (lens.width, lens.height))).all(1).any():
        raise InputError(
            f"By its pose in {poses}, {photo.name} does not show the scene. Give its camera-to-world matrix in the "
            "coordinates of the photos that the run was trained on."
        )
    background = (255, 255, 255) if scene.bounded else None
    pixels = load_photo(Photo(view.name, photo, lens.width, lens.height, view.mask_path, orientation, background))
    camera = camera_of(view)
    static, look = march_view(model, camera), fit_look(model, camera, torch.tensor(pixels))
    if agreement(static.shade(look).numpy(), pixels, max(1, working_side(model) / _JUDGED_SIDE)) < _PLAIN_MISFIT:
        warning = (
            f"Warning: The pose in {poses} does not fit {photo.name}: the run shows another picture from there, so the "
            "look may be wrong. Check the pose's axes and focal length, or give no pose and it will be found."
        )
        CONSOLE.print(warning, style="yellow", markup=False, highlight=False, soft_wrap=True)
    return refit_look(static, camera, pixels, look)


def _view_of(photo: Path, reconstruction: Reconstruction) -> View:
    names = [view.name for view in reconstruction.views]
    matches = NameIndex(names).find(photo.absolute().as_posix())
    if len(matches) != 1:
        raise InputError(f"{reconstruction.source} has no single pose for {photo.name}. It lists {some(names, 5)}.")
    view = reconstruction.views[matches[0]]
    if not view.is_sound:
        raise InputError(f"{reconstruction.source} has a broken pose or lens for {photo.name}. Correct it.")
    return view


def _into_scene(view: View, reconstruction: Reconstruction, scene: Scene) -> np.ndarray:
    pose = np.vstack([view.pose, (0, 0, 0, 1)])
    pose[:3, 3] /= reconstruction.applied_scale
    pose = scene.exact_transform.numpy() @ np.linalg.pinv(reconstruction.applied_transform) @ pose
    pose[:, 3] *= scene.scale
    return pose
