"""A photo to clean, and what the field shows from its camera."""

from typing import NamedTuple

import cv2
import numpy as np
from nerfstudio.cameras.cameras import Cameras

from nerfw_ns.capture.records import Photo
from nerfw_ns.localization.photos import Pixels
from nerfw_ns.models.base import WildModel
from nerfw_ns.plates.filters import Picture, Plane, dilate, resize, size_of
from nerfw_ns.plates.records import TargetView
from nerfw_ns.plates.surfaces import smoothed_depth
from nerfw_ns.rendering.views import SOLID, Look, rays_of, resized, trained_side, with_longer_side

_WORKING_SIDE = 1100
"""The longer side at which a plate is worked out, unless the photo is smaller."""


class InputPhoto(NamedTuple):
    record: Photo
    pixels: Pixels
    camera: Cameras
    look: Look
    number: int | None
    """In the run's scene, if it is one of the run's."""


def render_target(model: WildModel, photo: InputPhoto) -> tuple[TargetView, Picture, Plane]:
    """The view at the working size. Then the render and its depth, at the trained size if that is larger."""
    size = size_of(photo.pixels)
    work = with_longer_side(size, min(_WORKING_SIDE, max(size)))
    camera = resized(photo.camera, *with_longer_side(size, max(*work, min(trained_side(model.scene), max(size)))))
    rays = rays_of(model, camera)
    outputs = {key: value.float().cpu().numpy() for key, value in model.render(rays, photo.look, photo.number).items()}
    origins, directions, opacity = rays.origins.cpu().numpy(), rays.directions.cpu().numpy(), outputs["accumulation"]
    along_axis = -directions @ camera.camera_to_worlds[0, :, 2:3].cpu().numpy()
    depth = outputs["depth"] * along_axis / np.float32(model.scene.scale) * (opacity > SOLID)
    view = TargetView(
        rgb=resize(photo.pixels, work)[..., :3] / np.float32(255),
        render=resize(outputs["rgb"], work),
        opacity=resize(dilate(dilate(opacity, 2), -2), work),  # A pinhole in the ground is no sky.
        transient=resize(outputs.get("transient_alpha", 0 * opacity), work),
        points=resize(origins + directions * smoothed_depth(outputs["depth"]), work),
        depth=cv2.resize(depth, work, interpolation=cv2.INTER_NEAREST_EXACT)[..., None],
    )
    return view, outputs["rgb"], depth
