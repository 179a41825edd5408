"""One HTML file that shows splats, with its script and its data inside it."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nerfw_ns.export.references import Source
from nerfw_ns.export.splat_seeds import on_the_sky
from nerfw_ns.export.splats import DILATION, HARMONICS, MARGIN, NEAREST, SH_FLOOR, Splats
from nerfw_ns.export.viewpoints import Viewpoints
from nerfw_ns.rendering.data_urls import jpeg_url
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.templates import fill
from nerfw_ns.rendering.views import Look, ViewRenderer

MOST_BYTES = 25_000_000
THUMBNAIL = (128, 96)
_ROOM_FOR_THE_REST = 500_000
_SH = (-1.0, 127 / 128)
"""The range that a byte covers."""


class Card(NamedTuple):
    """A look, as the page offers it."""

    name: str
    url: str
    """Of the home view in it."""
    first: bool
    """Whether the page opens in it."""


def most_splats(looks: int) -> int:
    """That fit a page. Base64 takes four bytes for three."""
    centre, shape = 3 * 4, 3 + 1 + 4  # Three floats; and a byte each for the sizes, the opacity and the rotation.
    return (MOST_BYTES - _ROOM_FOR_THE_REST) * 3 // 4 // (centre + shape + HARMONICS + 3 * looks)


def cards_of(source: Source, looks: Mapping[str, Look]) -> list[Card]:
    """From the brightest to the darkest. The page opens in the one that was named first."""
    home, renderer = Orbit(source.model.scene).cameras(1, *THUMBNAIL), ViewRenderer(source.model)
    pictures = {name: renderer.picture(home, look, source.crop) for name, look in looks.items()}
    names = sorted(looks, key=lambda name: -(pictures[name] @ (0.3, 0.59, 0.11)).mean())
    return [Card(name, jpeg_url(pictures[name], max(THUMBNAIL)), name == next(iter(looks))) for name in names]


def write_page(
    path: Path, splats: Splats, viewpoints: Viewpoints, cards: Sequence[Card], title: str, credit: str, white: bool
) -> None:
    """The splats' looks are in the order of the cards. Without a sky they stand before black, or `white`."""
    sizes = (float(splats.log_sizes.min()), float(splats.log_sizes.max()) + 1e-3)
    shapes = [_bytes(splats.log_sizes, *sizes), _bytes(splats.logits.sigmoid(), 0, 1)]
    shapes += [_bytes(F.normalize(splats.rotations, dim=-1), -1, 1), _bytes(splats.sh, *_SH)]
    sky = splats.colours[on_the_sky(splats.centres)]
    behind = sky.median(0).values if len(sky) else torch.full(splats.colours.shape[1:], float(white))
    scene = {
        "count": len(splats.centres),
        "centres": _text(splats.centres),
        "shapes": _text(torch.cat(shapes, -1)),
        "colours": [_text(_bytes(colours, 0, 1)) for colours in splats.colours.split(3, -1)],
        "ranges": {"sizes": sizes, "sh": _SH},
        "rules": {"dilation": DILATION, "margin": MARGIN, "nearest": NEAREST, "shFloor": SH_FLOOR},
        "behind": behind.view(-1, 3).tolist(),
        "viewpoints": {
            name: value.tolist() if isinstance(value, Tensor) else value
            for name, value in viewpoints._replace(poses=viewpoints.poses.mT.flatten(2))._asdict().items()
        },
    }
    script = "\n".join(files(__package__).joinpath(name).read_text("utf8") for name in ("drawing.js", "page.js"))
    words = {"title": title, "credit": credit}
    path.write_text(fill("export/page.html", **words, looks=cards, scene=scene, script=script), "utf8")


def _bytes(values: Tensor, low: float, high: float) -> Tensor:
    return (255 * (values - low) / (high - low)).round().clamp(0, 255).to(torch.uint8)


def _text(values: Tensor) -> str:
    return base64.b64encode(values.contiguous().numpy().tobytes()).decode()
