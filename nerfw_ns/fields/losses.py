"""The maths of the loss's terms: pure functions with one value per ray, in float32."""

import torch
from jaxtyping import Float
from torch import Tensor


def ramp(values: Tensor, start: float, width: float) -> Tensor:
    """0 up to `start`, and 1 from `width` further on."""
    return ((values - start) / width).clamp(0, 1)


def clipped_miss(rgb: Float[Tensor, "ray 3"], photo: Float[Tensor, "ray 3"]) -> Float[Tensor, "ray 3"]:
    """rgb − photo, except that where the photo is burnt out or black, going further is no miss."""
    return torch.where((rgb - 0.5) * (photo - 0.5) > 0.25, rgb.clamp(0, 1), rgb) - photo


def uncertainty_terms(
    rgb: Float[Tensor, "ray 3"], photo: Float[Tensor, "ray 3"], beta: Float[Tensor, "ray 1"]
) -> tuple[Float[Tensor, "ray 1"], Float[Tensor, "ray 1"]]:
    """The two parts of NeRF-W's likelihood, ‖C − C_photo‖² / 2β² and log β. The second is negative for β < 1."""
    beta = beta.float()
    return (rgb.float() - photo).square().sum(-1, keepdim=True) / (2 * beta * beta), beta.log()


def distortion_loss(
    edges: Float[Tensor, "ray sample+1"], weights: Float[Tensor, "ray sample"]
) -> Float[Tensor, " ray"]:
    """Σ_ij w_i w_j |s_i − s_j| + Σ_i w_i² Δs_i / 3 (Mip-NeRF 360), in linear time. Small when a ray ends sharply."""
    widths = edges[:, 1:] - edges[:, :-1]
    middles = edges[:, :-1] + widths / 2
    between = middles * weights.cumsum(-1) - (weights * middles).cumsum(-1)
    return (weights * (2 * between + weights * (widths / 3))).sum(-1)
