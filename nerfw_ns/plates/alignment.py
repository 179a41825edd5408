"""Bringing the render and the source views into a photo's light, and into register with it."""

from dataclasses import dataclass

import cv2
import numpy as np

from nerfw_ns.plates.filters import Picture, Plane, blur, grey, pixel_uv, resize, sample, size_of, weighted_blur
from nerfw_ns.plates.records import SourceView


@dataclass(frozen=True)
class AlignmentSettings:
    black: float = 0.05
    """Added to both sides of a ratio of colours, so that black has one."""
    gain_side: int = 128
    """The longer side at which gains are fitted."""
    gain_scales: tuple[float, ...] = (1, 1 / 8, 1 / 32)
    """How smooth the gain is in each round of reweighting, as a share of that side."""
    gain_outlier: float = 0.12
    """A pixel whose log ratio is this far from the gain counts a quarter in the next round."""
    smallest_flow_side: int = 32
    """A smaller picture is too small for the optical flow's pyramid, and is not moved."""
    farthest_shift: float = 0.02
    """The most that the flow may move a pixel, as a share of the longer side."""
    flow_blur: float = 2
    """The standard deviation by which the flow is smoothed, in pixels."""


SETTINGS = AlignmentSettings()


def match_light(picture: Picture, like: Picture, counts: Plane) -> Picture:
    """`picture` under a smooth gain that makes it most like the other. Pixels that still differ get no say."""
    (width, height), black = size_of(picture), SETTINGS.black
    shrink = max(1, max(width, height) / SETTINGS.gain_side)
    small = max(1, round(width / shrink)), max(1, round(height / shrink))
    ratios = np.log((resize(like, small).clip(0) + black) / (resize(picture, small).clip(0) + black))
    weights = counts = resize(counts.astype(np.float32), small) ** 2 + 1e-6
    for scale in SETTINGS.gain_scales:
        gains = weighted_blur(ratios, weights, scale * max(small))
        weights = counts / (1 + grey((ratios - gains) ** 2) / SETTINGS.gain_outlier**2) ** 2
    return (picture + black) * resize(np.exp(gains), (width, height)) - black


def register(source: SourceView, guide: Picture, render: Picture) -> SourceView:
    """The source view in the light of `guide`, moved by the optical flow that mends errors of depth and pose."""
    clear, size = source.clear, size_of(source.rgb)
    rgb = match_light(source.rgb, guide, clear)
    if min(size) < SETTINGS.smallest_flow_side:
        return source._replace(rgb=rgb)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    flow = solver.calc(_bytes(guide), _bytes(render + clear * (rgb - render)), None)  # type: ignore[call-overload]
    reach = SETTINGS.farthest_shift * max(size)
    uv = pixel_uv(size) + blur(flow.clip(-reach, reach), SETTINGS.flow_blur) / np.array(size, np.float32)
    return source._replace(
        uv=sample(source.uv, uv),
        rgb=sample(rgb, uv, cv2.INTER_CUBIC),
        visible=sample(source.visible.view(np.uint8), uv, cv2.INTER_NEAREST) > 0,
        transient=sample(source.transient, uv),
    )


def _bytes(picture: Picture) -> np.ndarray:
    return (255 * np.sqrt(grey(picture).clip(0, 1))).astype(np.uint8)
