"""Small views for the stages of cleaning a photo, with no run behind them."""

import numpy as np

from nerfw_ns.plates.alignment import match_light, register
from nerfw_ns.plates.filters import blur, pixel_uv
from nerfw_ns.plates.outlines import Outline
from nerfw_ns.plates.quilting import UPRIGHT
from nerfw_ns.plates.records import Ground, SourceView, TargetView

HEIGHT, WIDTH = 120, 160
FIGURE, POST = np.s_[50:100, 30:44], np.s_[20:110, 120:123]
ONES = np.ones((HEIGHT, WIDTH, 1), np.float32)
NO_GROUND = Ground(ONES < 0, UPRIGHT)


def mask_of(*parts):
    mask = ONES < 0
    for part in parts:
        mask[part] = True
    return mask


def wall(zoom=1):
    noise = np.random.default_rng(0).standard_normal((zoom * HEIGHT, zoom * WIDTH, 1))
    return (np.float32([0.55, 0.45, 0.4]) + 0.3 * blur(noise, 1)).clip(0, 1)


def target_of(photo, render):
    return TargetView(photo, render, ONES, 0 * ONES, np.repeat(ONES, 3, -1), ONES)


def source_of(rgb, **changes):
    return SourceView(0, WIDTH, pixel_uv((WIDTH, HEIGHT)), rgb, ONES > 0, 0 * ONES, 0 * ONES, ONES)._replace(**changes)


def view(visible=np.s_[:]):
    """A figure before a wall. The render is blurred and lacks a post; the source views are off and in other light."""
    place = wall()
    render, place[POST] = blur(place, 3), 0.1
    photo = place.copy()
    photo[FIGURE] = (0.1, 0.15, 0.4)
    target = target_of(photo, match_light(render, photo, ONES))
    warped = (
        source_of(gain * np.roll(place, shift, 1), visible=mask_of(visible))
        for gain, shift in [(0.8, 1), (1.15, -1), (0.9, 0)]
    )
    return target, [register(source, photo, target.render) for source in warped], place


class KnownThings:
    """Stands in for an `Outliner`. With no things, it is one that has no SAM."""

    def __init__(self, *things):
        self.things, self.missing = things, not things

    def at(self, pixels, box=None):
        columns, rows = np.int64(pixels).T
        return [Outline(thing, 0.9) for thing in self.things if thing[rows, columns].any()]
