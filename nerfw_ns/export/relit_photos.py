"""A training photo as a pinhole camera would have taken it, in a common light and without its occluders.

The field is rendered with one pixel for each block of the photo's, in the photo's look and in the common one. Those
say how the light changes, and the photo gives the detail. Rendering the field at full size would take minutes.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from nerfw_ns.kernels.splatting import BLOCK
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.colour_maps import BLACK, MOST_GAIN, Planes, blurred, colour_slopes
from nerfw_ns.rendering.depth_views import Pinhole
from nerfw_ns.scene import view_of


@dataclass(frozen=True)
class RelitSettings:
    widest: float = 1.5
    """The slope of the furthest ray. A fisheye's whole view has no pinhole."""
    rim: int = 2
    """Undistortion leaves so many dark pixels along a photo's edges."""
    occluded: tuple[float, float] = (0.2, 0.5)
    """The trust in a block falls from 1 to 0 between these opacities of the occluders in it or beside it."""
    suspect: tuple[float, float] = (4.0, 0.1)
    """Occluders' feet, shadows and far companions are often unmarked. So a block is suspect if the occluders within
    about the first number of blocks cover the second as a share."""
    missed: tuple[float, float] = (0.02, 0.06)
    """The trust in such a block falls from 1 to 0 between these misses of the field."""
    far_missed: tuple[float, float] = (0.15, 0.25)
    """And that in any block between these."""


RELIT = RelitSettings()
_KNOTS = 33
"""A lens is worked out at so many points along each side, and interpolated."""


def block_pinhole(model: WildModel, photo: int, most_pixels: int) -> Pinhole:
    """A photo's camera, with a pixel for each block, and with its pose as training has corrected it."""
    camera = model.scene.camera(photo)
    pose, focal = camera.camera_to_worlds[0], float(camera.fx)
    if model.poses is not None:
        with torch.no_grad():
            correction = model.poses.corrections(torch.tensor([photo], device=model.device), None)
            rows = pose.T.to(model.device)
            origins, axes = model.poses(rows[3:].expand(3, 3), rows[:3], correction)
        pose = torch.cat([axes, origins[:1]]).T.cpu()
    sides = (float(camera.width), float(camera.height * camera.fx / camera.fy))
    width, height = (min(side, 2 * RELIT.widest * focal) for side in sides)
    zoom = min(1, (most_pixels / (width * height)) ** 0.5) / BLOCK
    return Pinhole(pose, zoom * focal, max(2, int(zoom * width)), max(2, int(zoom * height)))


def places_in_photo(model: WildModel, photo: int, pinhole: Pinhole) -> Float[Tensor, "height width 2"]:
    """Where the photo shows each pixel of a pinhole at its place, as shares of its width and height."""
    knots = (torch.linspace(-1, 1, _KNOTS) * (side - 1) / 2 / pinhole.focal for side in (pinhole.width, pinhole.height))
    x, y = torch.meshgrid(*knots, indexing="xy")
    rays = torch.stack([x, -y, -torch.ones_like(x)], -1).view(-1, 3)
    places = view_of(model.scene.camera(photo), 1, 1).lens.project(rays.numpy())
    planes = torch.from_numpy(places).float().nan_to_num(-1).T.reshape(1, 2, _KNOTS, _KNOTS)
    return F.interpolate(planes, (pinhole.height, pinhole.width), mode="bilinear", align_corners=True)[0].movedim(0, -1)


def undistorted(model: WildModel, photo: int, pixels: UInt8[Tensor, "rows columns 4"], pinhole: Pinhole) -> Planes:
    """Its colours from 0 to 1, and a fourth channel that is 0 where it is masked or ends."""
    zoom, picture = min(1.0, pinhole.focal / float(model.scene.camera(photo).fx)), pixels.numpy().copy()
    if not model.scene.bounded:
        picture[: RELIT.rim, :, 3] = picture[-RELIT.rim :, :, 3] = 0
        picture[:, : RELIT.rim, 3] = picture[:, -RELIT.rim :, 3] = 0
    picture = cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    places = places_in_photo(model, photo, pinhole) * torch.tensor(picture.shape[1::-1]) - 0.5
    return torch.from_numpy(cv2.remap(picture, places.contiguous().numpy(), None, cv2.INTER_CUBIC)).movedim(-1, 0) / 255  # type: ignore[call-overload]


def trust_in(photo: Planes, own: Planes, occluders: Float[Tensor, "row column"] | None) -> Float[Tensor, "row column"]:
    """For each block of an `undistorted` photo, from 0 to 1. `own` is the field in its look."""

    def doubt(values: Tensor, start: float, end: float) -> Tensor:
        return ((F.max_pool2d(values[None], 3, 1, 1)[0] - start) / (end - start)).clamp(0, 1)

    means, (reach, share) = F.avg_pool2d(photo, BLOCK), RELIT.suspect
    miss = (means[:3] - own - blurred(means[:3] - own, reach)).abs().amax(0)
    trust = (1 - doubt(1 - means[3], 0.005, 0.01)) * (1 - doubt(miss, *RELIT.far_missed))
    if occluders is None:  # Then every block is suspect.
        return trust * (1 - doubt(miss, *RELIT.missed))
    suspect = (blurred(occluders, reach) / share).clamp(max=1)
    return trust * (1 - doubt(occluders, *RELIT.occluded)) * (1 - suspect * doubt(miss, *RELIT.missed))


def relit(photo: Planes, own: Planes, common: Planes, surface: Tensor, trust: Tensor, reach: float) -> Planes:
    """`common`, which has colours and an opacity, at the size of the photo and with its detail.

    `own` is the field in the photo's look. The photo's differences from it count only if they are smaller than about
    `reach` blocks, on a `surface`, and as far as they have `trust`. Larger ones are its own shadows and clouds.
    """
    gains = ((common[:3] + BLACK * common[3]) / (own + BLACK)).clamp(max=MOST_GAIN) * surface
    weights = trust * F.max_pool2d(surface[None], 3, 1, 1)[0]
    slopes = colour_slopes(own, common, F.pad(gains, (0, 0, 0, 0, 0, 1))) * weights
    missed = blurred(weights * (F.avg_pool2d(photo[:3], BLOCK) - own), reach) / (blurred(weights, reach) + 1e-3)
    maps = torch.cat([(common - (slopes * (own + missed)).sum(1))[None], slopes.transpose(0, 1)])
    result = enlarged(maps[0])
    for channel in range(3):
        result.addcmul_(enlarged(maps[1 + channel]), photo[channel])
    return result


def enlarged(planes: Planes) -> Planes:
    """From blocks to pixels."""
    return F.interpolate(planes[None].contiguous(), scale_factor=BLOCK, mode="bilinear")[0]
