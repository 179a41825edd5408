"""Surfaces that only stand in for the sky. The field keeps some along roofs, where no photo can tell the difference."""

import numpy as np
import torch
from scipy import ndimage

from nerfw_ns.rendering.depth_views import DepthView

TOLERANCE = 28
"""A pixel has the sky's colour if no channel differs by this many levels of 255."""
REACH = 0.08
"""From the true sky, as a share of the view. It bounds the harm to a white wall under a sky that is always white."""


def without_false_sky(view: DepthView) -> DepthView:
    """Whatever adjoins the sky above the horizon and has its colour in all the view's looks becomes sky."""
    rising = (view.pinhole.directions()[..., 2] > 0).numpy()
    sky = view.distance.isinf().numpy() & rising
    if not sky.any():
        return view
    gaps, nearest = ndimage.distance_transform_edt(~sky, return_indices=True)
    colours = view.colours.numpy().astype(np.int16)
    alike = np.abs(colours - colours[tuple(nearest)]).max(-1) < TOLERANCE
    sky = ndimage.binary_propagation(sky, mask=alike & rising & (gaps < REACH * max(sky.shape)))
    return view._replace(distance=view.distance.masked_fill(torch.from_numpy(sky), torch.inf))
