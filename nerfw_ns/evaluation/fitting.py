"""Fitting a look to a photo, with the model frozen."""

import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.fields.losses import clipped_miss
from nerfw_ns.models.base import WildModel, pixel_grid

RESAMPLING_MARGIN = 4
"""Downscaling blends neighbouring columns, so the last of the left half know something of the right."""
ITERATIONS = 40
"""Of L-BFGS."""
CENTRE_WEIGHT = 1.1
"""Of a photo's middle column, which says the most about the whole of it. The weight falls by 1 towards each edge."""
SMOOTHING = 0.02
"""Errors count by their square below this and by their size above, so that a passer-by does not set the light."""


def fit_look(model: WildModel, camera: Cameras, pixels: UInt8[Tensor, "height columns 4"]) -> Float[Tensor, " code"]:
    """The look that best explains a photo's first columns, or all of them. A fourth channel of 0 masks a pixel.

    The fit starts at the training photos' mean look and is held to their spread, which makes it carry to the pixels
    that it never saw. It is deterministic and leaves the global random state alone.
    """
    mean, axes = model.looks.principal_axes()
    candidates = pixels[..., 3].nonzero()
    if not model.config.use_appearance or not len(candidates):
        return mean
    order = torch.randperm(len(candidates), generator=torch.Generator().manual_seed(0))
    chosen = candidates[order[: model.FIT_PIXELS]]
    target = (pixels[chosen[:, 0], chosen[:, 1], :3] / 255).to(model.device)
    camera, centres = camera.to("cpu"), chosen + 0.5
    marched = model.march_rays(camera.generate_rays(camera_indices=0, coords=centres))
    width, height = int(camera.width), int(camera.height)
    coordinates = pixel_grid(height, width, model.device)[chosen[:, 0] * width + chosen[:, 1]]
    emphasis = CENTRE_WEIGHT - 2 * (coordinates[:, 0] - 0.5).abs()

    amounts = torch.zeros(len(axes), device=model.device, requires_grad=True)
    optimizer = torch.optim.LBFGS([amounts], max_iter=ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        residual = clipped_miss(model.shade(marched, (mean + amounts @ axes)[None], coordinates), target)
        error = (emphasis * (residual.square().mean(-1) + SMOOTHING**2).sqrt()).mean()
        loss = 2 * error.log() + model.config.look_prior * amounts.square().sum()
        (amounts.grad,) = torch.autograd.grad(loss, amounts)
        return loss.detach()

    optimizer.step(objective)
    return (mean + amounts @ axes).detach()


def left_half(pixels: UInt8[Tensor, "height width 4"]) -> UInt8[Tensor, "height columns 4"]:
    """All of a held-out photo that may be fitted."""
    half = pixels.shape[1] // 2
    return pixels[:, : max(half - RESAMPLING_MARGIN, half // 2)]
