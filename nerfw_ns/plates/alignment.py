"""Bringing the render and the source views into a photo's light, and into register with it."""

from dataclasses import dataclass

import cv2
import numpy as np

from nerfw_ns.plates.filters import (
    Mask,
    Picture,
    Plane,
    blur,
    dilate,
    grey,
    pixel_uv,
    resize,
    sample,
    size_of,
    spread,
    weighted_blur,
)
from nerfw_ns.plates.records import SourceView, TargetView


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
    """The standard deviation by which the flow is smoothed for the evidence, in pixels."""
    stiff_flow_blur: float = 10
    """And for the filling, in which no straight edge may come out wavy."""
    ground_flow_blur: float = 60
    """Paving looks alike everywhere, so the flow would twist it into swirls."""
    hole_say: float = 0.03
    """What the render counts for in the holes, beside the photo around them. On the ground it counts for nothing."""


SETTINGS = AlignmentSettings()


def match_light(picture: Picture, like: Picture, counts: Plane, ground: Mask | None = None) -> Picture:
    """`picture` under a smooth gain that makes it most like the other. Pixels that still differ get no say."""
    (width, height), black = size_of(picture), SETTINGS.black
    shrink = max(1, max(width, height) / SETTINGS.gain_side)
    small = max(1, round(width / shrink)), max(1, round(height / shrink))
    ratios = np.log((resize(like, small).clip(0) + black) / (resize(picture, small).clip(0) + black))
    weights = counts = resize(counts.astype(np.float32), small) ** 2 + 1e-6
    for scale in SETTINGS.gain_scales:
        if ground is None:
            gains = weighted_blur(ratios, weights, scale * max(small))
        else:
            gains = spread(ratios, weights, scale * max(small) / 2, resize(ground.view(np.uint8), small) > 0)
        weights = counts / (1 + grey((ratios - gains) ** 2) / SETTINGS.gain_outlier**2) ** 2
    return (picture + black) * resize(np.exp(gains), (width, height)) - black


def guide_of(view: TargetView, doubt: Plane | Mask) -> Picture:
    """What source views are matched to: the photo, but the render where the photo is in doubt."""
    return view.rgb + dilate(doubt, 2) * (view.render - view.rgb)


def register(source: SourceView, guide: Picture, render: Picture) -> SourceView:
    """The source view in the light of `guide`, moved by the optical flow that mends errors of depth and pose."""
    source = source._replace(rgb=match_light(source.rgb, guide, source.clear))
    return _moved(source, blur(_flow(source, guide, render), SETTINGS.flow_blur))


def register_around(source: SourceView, guide: Picture, render: Picture, holes: Mask, ground: Mask) -> SourceView:
    """As `register`, but the light and the flow in the holes are carried in from around them."""
    counts = source.clear * (1 - source.movable) * np.where(holes, ~ground * np.float32(SETTINGS.hole_say), 1)
    source = source._replace(rgb=match_light(source.rgb, guide, np.sqrt(counts), ground))
    flow, size = _flow(source, guide, render), size_of(holes)
    edges = np.square(np.gradient(blur(grey(guide), 1), axis=(1, 0))) if min(size) > 1 else [counts] * 2
    stiff = [
        weighted_blur(along, counts * edge / (edge.mean() + 1e-9), SETTINGS.stiff_flow_blur)
        for along, edge in zip(np.dsplit(flow, 2), edges, strict=True)
    ]
    flow = np.dstack(stiff)
    level = weighted_blur(flow, counts * ground + 1e-6, SETTINGS.ground_flow_blur)
    return _moved(source, flow + blur(dilate(ground, -8), 6) * (level - flow))


def _flow(source: SourceView, guide: Picture, render: Picture) -> Picture:
    if min(size_of(guide)) < SETTINGS.smallest_flow_side:
        return np.zeros_like(source.uv)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    flow = solver.calc(_bytes(guide), _bytes(render + source.clear * (source.rgb - render)), None)  # type: ignore[call-overload]
    reach = SETTINGS.farthest_shift * max(size_of(guide))
    return flow.clip(-reach, reach)


def _moved(source: SourceView, flow: Picture) -> SourceView:
    uv = pixel_uv(size_of(flow)) + flow / np.array(size_of(flow), np.float32)
    return source._replace(
        uv=sample(source.uv, uv),
        rgb=sample(source.rgb, uv, cv2.INTER_CUBIC),
        visible=sample(source.visible.view(np.uint8), uv, cv2.INTER_NEAREST) > 0,
        transient=sample(source.transient, uv),
        movable=sample(source.movable, uv),
    )


def _bytes(picture: Picture) -> np.ndarray:
    return (255 * np.sqrt(grey(picture).clip(0, 1))).astype(np.uint8)
