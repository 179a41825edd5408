"""`nerfw export`: the file's suffix says what to make."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nerfstudio.data.scene_box import OrientedBox

from nerfw_ns.errors import InputError
from nerfw_ns.export import page
from nerfw_ns.export.cameras import placed_cameras
from nerfw_ns.export.coordinates import Frame, input_frame, upright_frame
from nerfw_ns.export.glb import write_glb
from nerfw_ns.export.mesh import fuse_depth, view_directions
from nerfw_ns.export.options import QUALITIES, Coordinates, Effort, Quality, check_export
from nerfw_ns.export.ply import write_ply
from nerfw_ns.export.skyline import without_false_sky
from nerfw_ns.export.splat_fitting import fit_splats
from nerfw_ns.export.splats import Splats
from nerfw_ns.export.texture import bake_texture
from nerfw_ns.export.virtual_views import render_views
from nerfw_ns.files import output_file
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.look_groups import LookGroups, is_outdoors
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.orbit import Orbit

_COARSEST_ROUNDING = 1e-4
"""The coarsest step to which a splat file may round a position, in scene space, where the place is about 2 across."""
_SKY_LOOKS = 3
"""False sky is found in this many looks, because a real surface may have the sky's colour in one."""


def export(
    model: WildModel,
    path: Path,
    title: str,
    looks: Mapping[str, Look],
    crop: OrientedBox | None,
    coordinates: Coordinates | None,
    quality: Quality,
) -> None:
    kind, effort = check_export(path, len(looks), coordinates, quality), QUALITIES[quality]
    frame, codes = _frame(model, kind, coordinates), list(looks.values())
    with output_file(path) as draft:
        if kind == ".glb":
            _write_mesh(draft, model, codes[0], crop, effort, frame)
        elif kind == ".ply":
            write_ply(draft, _splats(model, codes, crop, effort), frame)
        else:
            effort = effort._replace(splats=min(effort.splats, page.most_splats(len(looks))))
            splats = _splats(model, codes, crop, effort)
            page.write_page(draft, splats, model, title, page.thumbnails(model, looks, crop), crop)


def _splats(model: WildModel, looks: list[Look], crop: OrientedBox | None, effort: Effort) -> Splats:
    splats = fit_splats(render_views(model, looks, crop, effort.views, effort.side), effort.steps, effort.splats, crop)
    if not len(splats.centres):
        raise InputError("Too little of the scene is left for splats. Train for longer, or widen the crop.")
    return splats


def _write_mesh(
    path: Path, model: WildModel, look: Look, crop: OrientedBox | None, effort: Effort, frame: Frame
) -> None:
    outdoors = is_outdoors(model.scene)
    looks = [model.looks.of(photo) for photo in LookGroups(model).varied(_SKY_LOOKS if outdoors else 1)]
    views = render_views(model, looks, None, effort.views // 2, effort.side)
    if outdoors:
        views = [without_false_sky(view) for view in views]
    mesh = fuse_depth(views, effort.cells, effort.faces, crop)
    uv, texture = bake_texture(model, mesh, view_directions(mesh, views), look, effort.texture)
    write_glb(path, mesh.vertices[mesh.faces].numpy(), uv.numpy(), texture, frame, placed_cameras(model, frame))


def _frame(model: WildModel, kind: str, coordinates: Coordinates | None) -> Frame:
    if (coordinates or ("input" if kind == ".ply" else "upright")) == "upright":
        return upright_frame(Orbit(model.scene).cameras(1, 4, 3).camera_to_worlds[0].numpy(), y_down=kind == ".ply")
    frame = input_frame(model.scene)
    rounding = float(np.spacing(np.abs(frame.origin).max().astype(np.float32)))
    if kind == ".ply" and rounding > _COARSEST_ROUNDING * frame.scale:
        raise InputError(
            f"The scene lies so far from its input's origin that a splat file would round it to steps of {rounding:g}. "
            "Give --coordinates upright."
        )
    return frame
