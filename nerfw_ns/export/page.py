"""One HTML file that shows splats, with its script and its data inside it."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from nerfw_ns.export.splat_fitting import FITTING
from nerfw_ns.export.splats import DILATION, HARMONICS, MARGIN, NEAREST, SH_FLOOR, Splats
from nerfw_ns.export.virtual_views import VIEWS
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.data_urls import jpeg_url
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.templates import fill
from nerfw_ns.rendering.views import ViewRenderer

MOST_BYTES = 25_000_000
THUMBNAIL = (128, 96)
_ROOM_FOR_THE_REST = 500_000
_COLOURS, _SH = (-0.15, 1.3), (-1.0, 127 / 128)
"""The ranges that a byte covers."""
_ON_THE_SKY = 0.9
"""A splat that lies further off than this share of the sky's least distance is part of the sky."""
_LOWEST_PHOTOS = 0.1
"""The camera may sink to this quantile of the photos' heights."""


def most_splats(looks: int) -> int:
    """That fit a page. Base64 takes four bytes for three."""
    centre, shape = 3 * 4, 3 + 1 + 4  # Three floats; and a byte each for the sizes, the opacity and the rotation.
    return (MOST_BYTES - _ROOM_FOR_THE_REST) * 3 // 4 // (centre + shape + 3 * HARMONICS + 3 * looks)


def thumbnails(model: WildModel, looks: Mapping[str, Look], crop: OrientedBox | None) -> list[dict[str, str]]:
    """For each look its `name`, and the `url` of the home view in it."""
    home, renderer = Orbit(model.scene).cameras(1, *THUMBNAIL), ViewRenderer(model)
    return [
        {"name": name, "url": jpeg_url(renderer.picture(home, look, crop), max(THUMBNAIL))}
        for name, look in looks.items()
    ]


def write_page(
    path: Path, splats: Splats, model: WildModel, title: str, looks: Sequence[dict[str, str]], crop: OrientedBox | None
) -> None:
    """`looks` are from `thumbnails`."""
    sizes = (float(splats.log_sizes.min()), float(splats.log_sizes.max()) + 1e-3)
    shapes = [_bytes(splats.log_sizes, *sizes), _bytes(splats.logits.sigmoid(), 0, 1)]
    shapes += [_bytes(F.normalize(splats.rotations, dim=-1), -1, 1), _bytes(splats.sh, *_SH)]
    scene = {
        "count": len(splats.centres),
        "centres": _text(splats.centres),
        "shapes": _text(torch.cat(shapes, -1)),
        "colours": [_text(_bytes(colours, *_COLOURS)) for colours in splats.colours.split(3, -1)],
        "ranges": {"sizes": sizes, "colours": _COLOURS, "sh": _SH},
        "rules": {"dilation": DILATION, "margin": MARGIN, "nearest": NEAREST, "shFloor": SH_FLOOR},
        "behind": _behind(splats, model),
        "home": _home(model, crop),
    }
    script = files(__package__).joinpath("page.js").read_text("utf8")
    path.write_text(fill("export/page.html", title=title, looks=looks, scene=scene, script=script), "utf8")


def _behind(splats: Splats, model: WildModel) -> list[list[float]]:
    """For each look, the colour of its sky, which fills any gap that no view saw."""
    sky = splats.colours[splats.centres.norm(dim=-1) > _ON_THE_SKY * FITTING.sky_distance]
    plain = torch.full(splats.colours.shape[1:], float(model.scene.bounded))
    return (sky.median(0).values if len(sky) else plain).view(-1, 3).tolist()


def _home(model: WildModel, crop: OrientedBox | None) -> dict[str, Any]:
    """The first view, and the limits within which the photos say what the place looks like."""
    orbit = Orbit(model.scene)
    width, height = orbit.frame_size()
    camera = orbit.cameras(1, width, height)
    right, _, _, position = camera.camera_to_worlds[0].unbind(-1)
    target = orbit.pivot(camera) if crop is None else crop.T.float()
    offset = position - target
    positions = model.scene.cameras.camera_to_worlds[: len(model.scene.train_names), :, 3]
    heading = torch.stack([right[1], -right[0]]) if crop is None else offset[:2]  # A camera may look straight down.
    azimuth, focal = math.atan2(float(heading[1]), float(heading[0])), float(camera.fx[0])
    return {
        "target": target.tolist(),
        "azimuth": azimuth,
        "elevation": math.atan2(float(offset[2]), float(offset[:2].norm())),
        "distance": max(float(offset.norm()), 0.01),
        "slopes": [width / 2 / focal, height / 2 / focal],
        "swing": None if (swing := orbit.swing()) is None else swing + VIEWS.roaming,
        "rise": VIEWS.roaming,
        "tallest": VIEWS.tallest,
        "lowest": min(float(positions[:, 2].quantile(_LOWEST_PHOTOS)), float(position[2])),
    }


def _bytes(values: Tensor, low: float, high: float) -> Tensor:
    return (255 * (values - low) / (high - low)).round().clamp(0, 255).to(torch.uint8)


def _text(values: Tensor) -> str:
    return base64.b64encode(values.contiguous().numpy().tobytes()).decode()
