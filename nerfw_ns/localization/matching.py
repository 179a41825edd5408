"""Matching a photo's SIFT features to points of the place, which come from the run's photos or from renders."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.capture.photos import load_preview, read_header, same_shape
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.localization.photos import working_side
from nerfw_ns.localization.static_view import march_view
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.views import SOLID, resized, with_longer_side
from nerfw_ns.scene import Scene

SIDE = 640
"""Features are found in pictures of at most this size."""
_FEATURES = 1500
"""The most SIFT features of a training photo."""
_LEAST_CONTRAST = 0.02
"""SIFT's contrast threshold, at half of OpenCV's default."""
_ZOOM_WEIGHT, _LOOK_WEIGHT = 0.3, 0.15
"""How much a lens and a look set a training photo apart from another, beside its position and direction."""
_RATIO = 0.85
"""Lowe's test: the nearest descriptor must be this much nearer than the second."""
_OTHER_PICTURE = 20
"""A file that differs from a photo's thumbnail by this many levels on average is not that photo."""


class Features(NamedTuple):
    uv: Float[np.ndarray, "feature 2"]
    """(x, y) in [0, 1]²."""
    descriptors: Float[Tensor, "feature 128"]
    """RootSIFT, of length 1."""


class SurfaceFeatures(NamedTuple):
    """The features of one view that lie on a surface."""

    points: Float[np.ndarray, "feature 3"]
    descriptors: Float[Tensor, "feature 128"]


class Matches(NamedTuple):
    uv: Float[np.ndarray, "match 2"]
    points: Float[np.ndarray, "match 3"]


def find_features(pixels: UInt8[np.ndarray, "height width 4"], count: int) -> Features:
    height, width = pixels.shape[:2]
    size = with_longer_side((width, height), min(SIDE, max(width, height, min(2 * max(width, height), SIDE // 2))))
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if size[0] < width else cv2.INTER_CUBIC)
    grey = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(4, 4)).apply(cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY))
    sift = cv2.SIFT.create(nfeatures=count, contrastThreshold=_LEAST_CONTRAST, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(grey, pixels[..., 3].copy())
    if not keypoints:
        return Features(np.zeros((0, 2)), torch.zeros(0, 128))
    uv = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) / size
    return Features(uv, torch.nn.functional.normalize(torch.tensor(descriptors), p=1).sqrt())


def match(features: Features, reference: SurfaceFeatures) -> Matches:
    """The pairs that are each other's nearest, and clearly so."""
    if len(reference.points) < 2 or not len(features.uv):
        return Matches(np.zeros((0, 2)), np.zeros((0, 3)))
    similarity = (features.descriptors @ reference.descriptors.T).numpy()
    rows, nearest = np.arange(len(similarity)), similarity.argmax(1)
    best = similarity[rows, nearest]
    mutual = best >= similarity.max(0)[nearest]
    similarity[rows, nearest] = -1
    kept = mutual & (1 - best < _RATIO**2 * (1 - similarity.max(1)))
    return Matches(features.uv[kept], reference.points[nearest[kept]])


def surface_features(model: WildModel, photo: int) -> SurfaceFeatures:
    """A training photo's. Where its file is gone, its render stands in."""
    camera, pixels = model.scene.camera(photo), _original(model.scene, photo)
    size = (int(camera.width), int(camera.height))
    if pixels is None:
        rgb = march_view(model, resized(camera, *with_longer_side(size, working_side(model))), photo).shade(
            model.look_of(photo)
        )
        pixels = cv2.cvtColor(to_uint8(rgb).numpy(), cv2.COLOR_RGB2RGBA)
    uv, descriptors = find_features(pixels, _FEATURES)
    if not len(uv):
        return SurfaceFeatures(np.zeros((0, 3)), descriptors)
    coords = torch.tensor(uv * size, dtype=torch.float32).flip(-1)
    marched = model.march_rays(camera.generate_rays(camera_indices=0, coords=coords), photo)
    points = (marched["origins"] + marched["directions"] * marched["depth"]).cpu()
    solid = marched["accumulation"][:, 0].cpu() > SOLID
    return SurfaceFeatures(points[solid].double().numpy(), descriptors[solid])


def _original(scene: Scene, photo: int) -> UInt8[np.ndarray, "height width 4"] | None:
    """A training photo's file, if it is still there. The thumbnail tells whether the run applied its EXIF rotation."""
    path, camera, thumbnail = Path(scene.paths[photo]), scene.camera(photo), scene.thumbnail(photo)
    try:
        header = read_header(path)
        for turn in dict.fromkeys((1, header.orientation)):
            if same_shape(header.size(turn), (int(camera.width), int(camera.height))):
                rgb = load_preview(path, turn, 2 * SIDE)
                small = cv2.resize(rgb, thumbnail.shape[1::-1], interpolation=cv2.INTER_AREA)
                if np.abs(small.astype(int) - thumbnail).mean() < _OTHER_PICTURE:
                    return cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    except InputError:
        pass
    return None


def varied_views(model: WildModel, count: int) -> Iterator[int]:
    """Training photos that see the place in the most different ways: farthest-point sampling of cameras and looks."""
    cameras, looks = model.scene.cameras[: model.num_train_data], model.looks.codes.detach().cpu()
    back, position = cameras.camera_to_worlds[..., 2], cameras.camera_to_worlds[..., 3]
    reach = position.norm(dim=-1, keepdim=True) + 1e-6
    zoom = (cameras.fx / cameras.width / reach).log()
    light = (looks - looks.mean(0)) / (looks.var(0, correction=0).sum().sqrt() + 1e-6)
    traits = torch.cat([back, position / (1 + reach), _ZOOM_WEIGHT * zoom, _LOOK_WEIGHT * light], -1)
    distances = 1e3 - (traits - traits.mean(0)).norm(dim=-1)
    for _ in range(min(count, len(traits))):
        yield (photo := int(distances.argmax()))
        distances = distances.minimum((traits - traits[photo]).norm(dim=-1))
        distances[photo] = -1
