"""Rendering cameras and looks, one of each to a frame, into a video."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from rich.console import Console
from rich.progress import track

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.looks import Look
from nerfw_ns.rendering.video import Frame, write_video
from nerfw_ns.rendering.views import CACHE_BYTES, ViewRenderer


def render_video(
    model: WildModel, cameras: Cameras, looks: Sequence[Look], path: Path, fps: float, crop: OrientedBox | None = None
) -> None:
    """`cameras` holds one camera for each look, or a single one for all. Its rays are then marched only once."""
    renderer = ViewRenderer(model, CACHE_BYTES if len(cameras) == 1 else 0)

    def frames() -> Iterator[Frame]:
        for number, look in enumerate(track(looks, "Rendering", console=Console(stderr=True))):
            at = number % len(cameras)
            yield to_uint8(renderer.render(cameras[at : at + 1], look, crop=crop)["rgb"]).numpy()

    write_video(path, frames(), (int(cameras.width[0]), int(cameras.height[0])), fps, len(looks))
