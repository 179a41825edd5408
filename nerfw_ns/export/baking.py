"""From a run to splats or to a textured mesh, stage by stage."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import UInt8

from nerfw_ns.errors import InputError
from nerfw_ns.export.atlas import Corners, unwrap
from nerfw_ns.export.level_ground import with_level_ground
from nerfw_ns.export.mesh import Mesh, fuse_depth
from nerfw_ns.export.options import Effort
from nerfw_ns.export.references import Source, within
from nerfw_ns.export.skyline import without_false_sky
from nerfw_ns.export.splat_fitting import FITTING, fit_splats
from nerfw_ns.export.splat_looks import in_looks
from nerfw_ns.export.splat_seeds import seed_splats
from nerfw_ns.export.splats import Splats
from nerfw_ns.export.texture import bake_texture
from nerfw_ns.export.viewpoints import Viewpoints, find_viewpoints
from nerfw_ns.kernels.select import splatting_kernels
from nerfw_ns.kernels.splatting import BLOCK
from nerfw_ns.rendering.look_groups import LookGroups, is_outdoors
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import Look

_SPLAT_REACH, _TEXTURE_REACH = 6.0, 2.0
"""See `relit`. A texel is made of few photos, so it can keep less of any one's shadows."""
_MARGIN = 1.3
"""Splats cover this much more than a page shows."""
_AFTERWARDS = 0.3
"""Colouring and writing splats takes at most about this share of the time before their fit."""
_LEAST_FIT = 0.4
"""The fit gets this share of an export's time, however long the rest takes."""
_SKY_LOOKS = 3
"""False sky is found in this many looks, because a real surface may have the sky's colour in one."""
_DEPTH_PIXELS = 1.3
"""A mesh is fused from views with about so many pixels along them for each cell along its grid."""


def bake_splats(source: Source, looks: Sequence[Look], effort: Effort) -> tuple[Splats, Viewpoints]:
    """They are fitted in the default look, where the photos need the least relighting, and then get the others."""
    started, (kernels, device) = time.monotonic(), splatting_kernels(source.model.device)
    source = replace(source, looks=[source.model.looks.default(), *looks])
    detailed = source.detailed(effort.pixels, _SPLAT_REACH)
    viewpoints = find_viewpoints(source, detailed)
    pinholes = viewpoints.pinholes(effort.plain_views, effort.plain_side, _MARGIN)
    plain = [source.plain(pinhole) for pinhole in with_progress(pinholes, "Rendering views")]
    views = [view.coarse for view in (*detailed, *plain)]
    seeds = _some(seed_splats(views, round(FITTING.seeded * effort.splats), kernels, device))
    seconds = max(effort.seconds - (1 + _AFTERWARDS) * (time.monotonic() - started), _LEAST_FIT * effort.seconds)
    splats = fit_splats(seeds, detailed, plain, effort.splats, effort.steps, seconds, kernels, device)
    splats = _some(Splats(*(part[within(source.crop, splats.centres)] for part in splats)))
    return _some(in_looks(splats, views, kernels, device)), viewpoints


def _some(splats: Splats) -> Splats:
    if not len(splats.centres):
        raise InputError("Too little of the scene is left for splats. Train for longer, or widen the crop.")
    return splats


def bake_mesh(source: Source, look: Look, effort: Effort) -> tuple[Mesh, Corners, UInt8[np.ndarray, "side side 3"]]:
    """The mesh, its corners' places in its texture, in texels, and the texture."""
    model, outdoors = source.model, is_outdoors(source.model.scene)
    photos = replace(source, looks=[look]).detailed(effort.pixels, _TEXTURE_REACH)
    lights = [model.looks.of(photo) for photo in LookGroups(model).varied(_SKY_LOOKS)] if outdoors else [look]
    whole = replace(source, looks=lights, crop=None)
    views = []
    for photo in with_progress(photos, "Rendering depth"):
        zoom = min(max(1, round(_DEPTH_PIXELS * effort.cells / max(photo.trust.shape))), BLOCK)
        view = whole.render(photo.coarse.pinhole.zoomed(zoom))
        views.append(without_false_sky(view) if outdoors else view)
    mesh = with_level_ground(fuse_depth(views, effort.cells, effort.faces, source.crop), model)
    corners = unwrap(mesh.in_grid.numpy(), mesh.faces.numpy(), effort.texture)
    return mesh, corners, bake_texture(mesh, corners, photos, effort.texture)
