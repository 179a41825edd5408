"""PSNR, SSIM and MS-SSIM, computed as nerfbaselines does: on images truncated to 8 bits."""

import math

from jaxtyping import Float
from pytorch_msssim import ms_ssim, ssim
from torch import Tensor

SSIM_WINDOW = 11
SSIM_SIGMA = 1.5
MS_SSIM_MIN_SIDE = (SSIM_WINDOW - 1) * 2**4 + 1
"""161 px: the window must still fit after four halvings."""
MAX_PSNR = 100.0
"""Stands in for the infinite score of identical images."""


def score_image(render: Float[Tensor, "height width 3"], photo: Float[Tensor, "height width 3"]) -> dict[str, float]:
    """`psnr` and `ssim` of two images in [0, 1], and `ms_ssim` if both sides reach `MS_SSIM_MIN_SIDE`.

    Every score is finite. In an image narrower than the SSIM window, the window shrinks to fit.
    """
    render_batch, photo_batch = (batch.cpu() for batch in quantised_pair(render, photo))
    mean_squared_error = (render_batch.double() - photo_batch.double()).square().mean().item()
    scores = {
        "psnr": min(MAX_PSNR, -10 * math.log10(mean_squared_error)) if mean_squared_error else MAX_PSNR,
        "ssim": _ssim(render_batch, photo_batch),
    }
    if min(render.shape[:2]) >= MS_SSIM_MIN_SIDE:
        scores["ms_ssim"] = ms_ssim(
            render_batch, photo_batch, data_range=1.0, win_size=SSIM_WINDOW, win_sigma=SSIM_SIGMA
        ).item()
    return scores


def quantise(image: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Truncate to 8 bits and return to [0, 1]. A NaN counts as black."""
    # A GPU divides by 255 through its reciprocal, which can leave k / 255 a rounding error under level k.
    levels = (image.detach().float().nan_to_num().clamp(0, 1) * 255 + 1e-4).floor()
    return levels / 255


def quantised_pair(
    render: Float[Tensor, "height width 3"], photo: Float[Tensor, "height width 3"]
) -> tuple[Float[Tensor, "1 3 height width"], Float[Tensor, "1 3 height width"]]:
    """Both images truncated to 8 bits, in the layout that convolutions take."""
    if render.shape != photo.shape or render.ndim != 3 or render.shape[2] != 3 or not render.numel():
        raise ValueError(f"Expected two RGB images of one size, got {tuple(render.shape)} and {tuple(photo.shape)}.")
    return quantise(render).permute(2, 0, 1)[None], quantise(photo).permute(2, 0, 1)[None]


def _ssim(render: Float[Tensor, "1 3 height width"], photo: Float[Tensor, "1 3 height width"]) -> float:
    if 1 in render.shape[2:]:
        # pytorch_msssim squeezes away an axis of length one and then refuses the image.
        repeats = [2 if length == 1 else 1 for length in render.shape[2:]]
        render, photo = render.repeat(1, 1, *repeats), photo.repeat(1, 1, *repeats)
    side = min(render.shape[2:])
    window = min(SSIM_WINDOW, side if side % 2 else side - 1)
    return ssim(render, photo, data_range=1.0, win_size=window, win_sigma=SSIM_SIGMA).item()
