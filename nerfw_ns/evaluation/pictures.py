"""Pictures of what a model makes of a photo."""

import torch
from jaxtyping import Float, UInt8
from nerfstudio.utils import colormaps
from PIL import Image
from torch import Tensor

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.models.base import Outputs

Picture = Float[Tensor, "height width 3"]
_BRIGHTEST_BETA = 0.3
_DEPTH_QUANTILES = (0.01, 0.99)
"""The ends of the depth's colour map, which a few stray pixels must not stretch."""


def panels(outputs: Outputs, pixels: UInt8[Tensor, "height width 4"] | None = None) -> dict[str, Picture]:
    """Those of photo, static, transient, beta and depth that there are."""
    pictures = {} if pixels is None else {"photo": pixels[..., :3] / 255}
    pictures["static"] = outputs["rgb"]
    if "beta" in outputs:
        pictures["transient"] = outputs["rgb_transient"] + 1 - outputs["transient_alpha"]
        pictures["beta"] = beta_picture(outputs["beta"])
    pictures["depth"] = depth_picture(outputs["depth"], outputs["accumulation"])
    return {name: picture.cpu().clamp(0, 1) for name, picture in pictures.items()}


def contact_sheet(views: list[tuple[Outputs, UInt8[Tensor, "height width 4"]]], panel_width: int = 240) -> Image.Image:
    """A row of `panels` for each photo and its outputs."""
    rows = []
    for outputs, pixels in views:
        pictures = list(panels(outputs, pixels).values())
        size = (panel_width * len(pictures), round(panel_width * pixels.shape[0] / pixels.shape[1]))
        rows.append(Image.fromarray(to_uint8(torch.cat(pictures, 1)).numpy()).resize(size, Image.Resampling.LANCZOS))
    sheet, top = Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), "white"), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def beta_picture(beta: Float[Tensor, "height width 1"]) -> Picture:
    """Black at 0 to yellow at `_BRIGHTEST_BETA`, the same for every photo."""
    return colormaps.apply_float_colormap((beta / _BRIGHTEST_BETA).clamp(0, 1), "inferno")


def depth_picture(depth: Float[Tensor, "height width 1"], accumulation: Float[Tensor, "height width 1"]) -> Picture:
    """Log depth from blue to red over the solid pixels, fading to white where there is no density."""
    solid = depth[accumulation > 0.5].clamp(min=1e-6).log()
    if not len(solid):
        return torch.ones_like(depth).expand(-1, -1, 3)
    low, high = (solid.kthvalue(max(1, int(share * len(solid)))).values for share in _DEPTH_QUANTILES)
    ramp = ((depth.clamp(min=1e-6).log() - low) / (high - low + 1e-6)).clamp(0, 1)
    return colormaps.apply_float_colormap(ramp, "turbo") * accumulation + 1 - accumulation
