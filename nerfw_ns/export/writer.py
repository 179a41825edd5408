"""`nerfw export`: the file's suffix says what to make."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nerfstudio.data.scene_box import OrientedBox

from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.export import page
from nerfw_ns.export.baking import bake
from nerfw_ns.export.coordinates import Frame, input_frame, upright_frame
from nerfw_ns.export.glb import write_glb
from nerfw_ns.export.mesh import fuse, sight_lines
from nerfw_ns.export.options import QUALITIES, Coordinates, Effort, Quality, check_export
from nerfw_ns.export.ply import write_ply
from nerfw_ns.export.skyline import without_false_sky
from nerfw_ns.export.texture import paint
from nerfw_ns.files import output_file
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.data_urls import jpeg_url
from nerfw_ns.rendering.look_groups import Lights, is_outdoors
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.sampled_views import View, survey
from nerfw_ns.rendering.views import ViewRenderer

_COARSEST_ROUNDING = 1e-4
"""In scene space, where the place is about 2 across."""


def export(
    model: WildModel,
    path: Path,
    title: str,
    looks: Mapping[str, Look],
    crop: OrientedBox | None = None,
    coordinates: Coordinates | None = None,
    quality: Quality = "normal",
) -> None:
    kind, effort = check_export(path, len(looks), coordinates, quality), QUALITIES[quality]
    frame, codes = _frame(model, kind, coordinates), list(looks.values())
    with output_file(path) as draft:
        if kind == ".glb":
            views = _solid_views(model, effort)
            mesh = fuse(views, effort.cells, effort.faces, crop)
            places, texture = paint(model, mesh, sight_lines(mesh, views), codes[0], effort.texture)
            write_glb(draft, mesh.vertices[mesh.faces].numpy(), places.numpy(), texture, frame)
            return
        most = effort.splats if kind == ".ply" else min(effort.splats, page.most_splats(len(looks)))
        splats = bake(survey(model, codes, crop, effort.views, effort.side), effort.steps, most, crop)
        if not len(splats.centres):
            raise InputError("Too little of the scene is left for splats. Train for longer, or widen the crop.")
        if kind == ".ply":
            write_ply(draft, splats, frame)
            return
        home, renderer, cards = Orbit(model.scene).cameras(1, *page.THUMBNAIL), ViewRenderer(model), []
        for name, look in looks.items():
            picture = to_uint8(renderer.render(home, look, crop=crop)["rgb"]).numpy()
            cards.append({"name": name, "url": jpeg_url(picture, max(page.THUMBNAIL))})
        page.write_page(draft, splats, model, title, cards, crop)


def _solid_views(model: WildModel, effort: Effort) -> list[View]:
    """Out of doors they have several looks, because a real surface may have the sky's colour in one."""
    outdoors = is_outdoors(model.scene)
    looks = [model.looks.of(photo) for photo in Lights(model).varied(3 if outdoors else 1)]
    views = survey(model, looks, None, effort.views // 2, effort.side)
    return [without_false_sky(view) for view in views] if outdoors else views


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
