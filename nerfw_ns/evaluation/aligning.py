"""Aligning a held-out photo's pose, for a model whose training poses were refined."""

import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.evaluation.fitting import SMOOTHING
from nerfw_ns.models.base import WildModel, spreads_of

_STEPS, _RAYS, _RATE = 40, 1024, 1e-3
"""Adam's steps, the rays in each, and its learning rate, which falls linearly to 0."""


@torch.enable_grad()
def align_pose(
    model: WildModel, camera: Cameras, pixels: UInt8[Tensor, "height columns 4"], look: Float[Tensor, " code"]
) -> Float[Tensor, "1 6"]:
    """The correction that best explains a photo's first columns, with the model frozen. It is deterministic."""
    assert model.poses is not None
    correction = torch.zeros(1, 6, device=model.device, requires_grad=True)
    optimizer, generator = torch.optim.Adam([correction], betas=(0.7, 0.99)), torch.Generator().manual_seed(0)
    size = torch.tensor([int(camera.width), int(camera.height)])
    for step in range(_STEPS):
        cells = torch.stack([torch.randint(side, (_RAYS,), generator=generator) for side in pixels.shape[:2]], -1)
        target, counts = (pixels[cells[:, 0], cells[:, 1]].to(model.device) / 255).split([3, 1], -1)
        coordinates = torch.cat([(cells.flip(-1) + 0.5) / size, size.expand(_RAYS, -1)], -1).to(model.device)
        rays = camera.generate_rays(camera_indices=0, coords=cells + 0.5).to(model.device)
        near, far = model.bounds(rays.origins, rays.directions, model.bounds.clearance(rays.origins[:1]))
        origins, directions = model.poses(rays.origins, rays.directions, correction)
        marched = model.march(origins, directions, near, far, spreads_of(rays))
        rgb = model.shade(marched, look[None], coordinates)
        error = (counts * ((rgb - target).square().mean(-1, keepdim=True) + SMOOTHING**2).sqrt()).mean()
        (correction.grad,) = torch.autograd.grad(error, correction)
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        optimizer.step()
    return correction.detach()
