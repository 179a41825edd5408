"""`nerfw export`: the file's suffix says what to make."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nerfstudio.data.scene_box import OrientedBox

from nerfw_ns.errors import InputError
from nerfw_ns.export import page
from nerfw_ns.export.baking import bake_mesh, bake_splats
from nerfw_ns.export.cameras import placed_cameras
from nerfw_ns.export.coordinates import Frame, input_frame, upright_frame
from nerfw_ns.export.glb import write_glb
from nerfw_ns.export.options import QUALITIES, Coordinates, Quality, check_export
from nerfw_ns.export.references import Source
from nerfw_ns.export.splat_files import write_ply, write_spz
from nerfw_ns.files import output_file
from nerfw_ns.rendering.opened_run import OpenedRun
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.views import Look
from nerfw_ns.scene import Scene

_COARSEST_ROUNDING = 1e-4
"""The coarsest step to which a splat file may round a position, in scene space, where the place is about 2 across."""
_SPZ_SCALES = (0.1, 300)
"""An .spz holds sizes from 0.00005 to 400, so a unit of scene space must be about so long in it."""


def export(
    run: OpenedRun,
    path: Path,
    looks: Mapping[str, Look],
    crop: OrientedBox | None,
    coordinates: Coordinates | None,
    quality: Quality,
    title: str | None,
    credit: str | None,
) -> None:
    kind, effort = check_export(path, len(looks), coordinates, quality, bool(title or credit)), QUALITIES[quality]
    scene, codes = run.scene, list(looks.values())
    frame, source = _frame(scene, kind, coordinates), Source(run.model, [], crop, run.pixels)
    with output_file(path) as draft:
        if kind == ".glb":
            mesh, corners, texture = bake_mesh(source, codes[0], effort)
            triangles = mesh.vertices[mesh.faces].numpy()
            write_glb(draft, triangles, corners / len(texture), texture, frame, placed_cameras(run.model, frame))
        elif kind == ".html":
            cards = page.cards_of(source, looks)
            effort = effort._replace(splats=min(effort.splats, page.most_splats(len(looks))))
            splats, viewpoints = bake_splats(source, [looks[card.name] for card in cards], effort)
            data = run.datamanager.get_datapath()
            title = (data.parent if data.suffix == ".json" else data).name if title is None else title
            page.write_page(draft, splats, viewpoints, cards, title, credit or "", scene.bounded)
        else:
            (write_ply if kind == ".ply" else write_spz)(draft, bake_splats(source, codes, effort)[0], frame)


def _frame(scene: Scene, kind: str, coordinates: Coordinates | None) -> Frame:
    if (coordinates or ("input" if kind == ".ply" else "upright")) == "upright":
        return upright_frame(Orbit(scene).cameras(1, 4, 3).camera_to_worlds[0].numpy(), y_down=kind == ".ply")
    frame = input_frame(scene)
    rounding = float(np.spacing(np.abs(frame.origin).max().astype(np.float32)))
    if kind != ".glb" and rounding > _COARSEST_ROUNDING * frame.scale:
        raise InputError(
            f"The scene lies so far from its input's origin that a splat file would round it to steps of {rounding:g}. "
            "Give --coordinates upright."
        )
    if kind == ".spz" and not _SPZ_SCALES[0] < frame.scale < _SPZ_SCALES[1]:
        raise InputError("An .spz cannot hold sizes in this input's units. Give --coordinates upright.")
    return frame
