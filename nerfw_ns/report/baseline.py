"""The baseline that a run's score is held against: showing the nearest training photo in place of each render."""

import torch
from jaxtyping import UInt8
from torch import Tensor

from nerfw_ns.evaluation.scoring import score_photo
from nerfw_ns.rendering.views import resize_picture
from nerfw_ns.report.photo_checks import match_colours
from nerfw_ns.scene import Scene

_LEAST_DISTANCE = 0.5
"""Positions are compared as shares of the photo's distance from the centre, or of this if that is less."""


def nearest_training_photo(scene: Scene, photo: int) -> int:
    """By where it stands, which way it looks, and how wide it sees."""
    cameras = scene.cameras
    positions, backs = cameras.camera_to_worlds[:, :, 3], cameras.camera_to_worlds[:, :, 2]
    widths = torch.cat([cameras.width / cameras.fx, cameras.height / cameras.fy], -1)
    distance = positions[photo].norm().clamp(min=_LEAST_DISTANCE)
    traits = torch.cat([positions / distance, backs / widths[photo].min(), widths.log()], -1)
    return int((traits[: len(scene.train_names)] - traits[photo]).norm(dim=-1).argmin())


def baseline_psnr(
    stand_in: UInt8[Tensor, "rows columns 3"], pixels: UInt8[Tensor, "height width 4"], protocol: str
) -> float:
    """What another photo scores in the place of a render, once its colours are matched on the left half."""
    picture, half = resize_picture(stand_in, *pixels.shape[:2]), max(1, pixels.shape[1] // 2)
    picture = match_colours(picture, picture[:, :half], pixels[:, :half, :3] / 255)
    return score_photo(picture.clamp(0, 1), pixels, protocol)["psnr"]
