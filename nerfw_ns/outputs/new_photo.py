"""The look of a photo that is no part of the run, given its pose."""

from pathlib import Path

import numpy as np
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType

from nerfw_ns.dataparsers import colmap
from nerfw_ns.dataparsers.lenses import Lens
from nerfw_ns.dataparsers.names import NameIndex
from nerfw_ns.dataparsers.photos import load_photo, read_header, same_shape
from nerfw_ns.dataparsers.reconstruction import Reconstruction, View
from nerfw_ns.dataparsers.records import Photo
from nerfw_ns.dataparsers.text import some
from nerfw_ns.dataparsers.transforms import read_transforms
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.fitting import fit_look
from nerfw_ns.models.base import WildModel
from nerfw_ns.outputs.looks import Look
from nerfw_ns.scene import Scene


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
    shrink = min(1, float(torch.maximum(scene.cameras.width, scene.cameras.height).max()) / max(size))
    lens = view.lens.resized(max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink)))
    view = View(view.name, lens, _into_scene(view, reconstruction, scene))
    seen = view.project(scene.points.numpy())
    if len(seen) and not ((seen >= 0) & (seen < (lens.width, lens.height))).all(1).any():
        raise InputError(
            f"By its pose in {poses}, {photo.name} does not show the scene. Give its camera-to-world matrix in the "
            "coordinates of the photos that the run was trained on."
        )
    background = (255, 255, 255) if scene.bounded else None
    pixels = load_photo(Photo(view.name, photo, lens.width, lens.height, view.mask_path, orientation, background))
    return fit_look(model, _camera(view.pose, lens), torch.tensor(pixels))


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
    pose = scene.transform.numpy() @ np.linalg.pinv(reconstruction.applied_transform) @ pose
    pose[:, 3] *= scene.scale
    return pose


def _camera(pose: np.ndarray, lens: Lens) -> Cameras:
    return Cameras(
        torch.tensor(pose[None], dtype=torch.float32),
        float(lens.fx),
        float(lens.fy),
        float(lens.cx),
        float(lens.cy),
        lens.width,
        lens.height,
        distortion_params=torch.tensor(lens.distortion, dtype=torch.float32),
        camera_type=CameraType.FISHEYE if lens.fisheye else CameraType.PERSPECTIVE,
    )
