"""A photo in another look. The field says how the light changes, and the photo keeps its own size and detail."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8

from nerfw_ns.localization.locator import Located
from nerfw_ns.localization.photos import Pixels, working_side
from nerfw_ns.localization.similarity import blurred, inlier_weights
from nerfw_ns.localization.static_view import march_view
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.colour_maps import BLACK, MOST_GAIN, colour_slopes
from nerfw_ns.rendering.views import Look, resized, with_longer_side

Picture = Float[np.ndarray, "height width 3"]
Weights = Float[np.ndarray, "height width 1"]


@dataclass(frozen=True)
class RelightSettings:
    neighbourhoods: float = 12
    """A wide neighbourhood has a standard deviation of the longer side over this."""
    fringe: float = 1 / 40
    """The field's outline against the sky is in doubt within about this share of the longer side."""
    sky_likeness: float = 0.5
    """A pixel there is sky if it is nearer to the sky's colour than this share of its distance from the surface's."""
    noise: float = 0.02
    """Added to the first of those distances."""


SETTINGS = RelightSettings()
_STRIP_PIXELS = 1 << 18


def relight(model: WildModel, pixels: Pixels, located: Located, look: Look) -> UInt8[np.ndarray, "height width 3"]:
    """`pixels` are the located photo's, at any size."""
    height, width = pixels.shape[:2]
    size = with_longer_side((width, height), min(max(width, height), working_side(model)))
    static = march_view(model, resized(located.camera, *size))
    before, after = (static.shade(light, clouds=False).numpy() for light in (located.look, look))
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    photo, opacity = small[..., :3].astype(np.float32) / 255, static["accumulation"]
    before, after, opacity = _without_fringe(before, after, photo, opacity)
    cloud = (1 - opacity) * ((photo - before).mean(-1, keepdims=True) > 0)  # People against the sky are darker.
    clear = np.maximum(inlier_weights(before, small)[..., None], cloud)

    gain = _gain(before, after)
    # What stands before the place takes the light of the surfaces around it, but not the pattern of those behind it.
    around = _gain(_mean_over(opacity, before), _mean_over(opacity, after))
    relit = clear * (after + gain * (photo - before)) + (1 - clear) * around * photo
    return _mapped(pixels, _colour_maps(photo, relit, clear * gain + (1 - clear) * around))


def _gain(before: Picture, after: Picture) -> Picture:
    return ((after + BLACK) / (before + BLACK)).clip(max=MOST_GAIN)


def _mean_over(weights: Weights, picture: Picture, share: float = 1 / SETTINGS.neighbourhoods) -> Picture:
    """The colour of the weighted pixels within about this share of the longer side."""
    reach, weights = share * max(picture.shape), weights + 1e-6
    return blurred(weights * picture, reach) / blurred(weights, reach)


def _without_fringe(
    before: Picture, after: Picture, photo: Picture, opacity: Weights
) -> tuple[Picture, Picture, Weights]:
    """The renders and their opacity, with the photo's own outline against the sky.

    A field has haze along roofs and trees. Sky that was relit as that haze is would stay bright at dusk.
    """
    reach = SETTINGS.fringe * max(photo.shape)
    # The powers keep what lies deep inside each, and the factors below saturate at any trace of it.
    open_sky, within = blurred(1 - opacity, reach / 4) ** 8, blurred(opacity, reach) ** 8
    own_sky, old_sky, new_sky = (_mean_over(open_sky, picture, SETTINGS.fringe) for picture in (photo, before, after))
    surface = _mean_over(within * opacity, photo, SETTINGS.fringe)
    from_sky, from_surface = (np.abs(photo - other).mean(-1, keepdims=True) for other in (own_sky, surface))
    unlike = (from_sky + SETTINGS.noise) / (SETTINGS.sky_likeness * from_surface + 1e-3)
    fringe = (50 * blurred(open_sky, reach)).clip(0, 1) / (1 + unlike**4)
    moved = fringe * (3 * blurred(opacity, 1)).clip(0, 1)
    return before + moved * (old_sky - before), after + moved * (new_sky - after), opacity * (1 - fringe)


def _colour_maps(photo: Picture, relit: Picture, gain: Picture) -> Float[np.ndarray, "height width 3 4"]:
    """Around each pixel, the affine map of colours that best turns the photo into `relit`."""
    planes = (torch.tensor(picture, dtype=torch.float32).movedim(-1, 0) for picture in (photo, relit, blurred(gain, 1)))
    slopes = colour_slopes(*planes).permute(2, 3, 0, 1).numpy()
    return np.concatenate([slopes, blurred(relit, 1)[..., None] - slopes @ blurred(photo, 1)[..., None]], -1)


def _mapped(pixels: Pixels, maps: Float[np.ndarray, "row column 3 4"]) -> UInt8[np.ndarray, "height width 3"]:
    """Interpolate the maps to every pixel and apply them, strip by strip."""
    (height, width), rows = pixels.shape[:2], len(maps)
    wide = cv2.resize(maps.reshape(rows, -1, 12), (width, rows), interpolation=cv2.INTER_LINEAR)
    result, step = np.empty((height, width, 3), np.uint8), max(1, _STRIP_PIXELS // width)
    for top in range(0, height, step):
        rgb = pixels[top : top + step, :, :3].astype(np.float32)
        place = ((top + np.arange(len(rgb), dtype=np.float32) + 0.5) * rows / height - 0.5).clip(0, rows - 1)
        above, share = place.astype(int), (place % 1)[:, None, None]
        strip = (wide[above] * (1 - share) + wide[np.minimum(above + 1, rows - 1)] * share).reshape(*rgb.shape, 4)
        colours = np.einsum("hwij,hwj->hwi", strip[..., :3], rgb) + 255 * strip[..., 3]
        result[top : top + step] = colours.round().clip(0, 255)
    return result
