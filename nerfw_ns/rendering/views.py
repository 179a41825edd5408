"""Rendering views: at any size, and again in another look without marching their rays again."""

from collections.abc import Callable, Hashable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.models.base import Marched, Outputs, WildModel
from nerfw_ns.rays import view_rays
from nerfw_ns.scene import Scene

Look = Float[Tensor, " code"]
SOLID = 0.5
"""A ray that is more opaque than this has hit a surface, so its depth means something."""
CACHE_BYTES = 512 << 20
"""`nerfw` keeps some 300 bytes a pixel on a CPU. `nerfw-paper` needs 260 kB, so most of its view is marched anew."""
CACHED_VIEWS = 4
"""A viewer's tab uses two at a time: a coarse one and a full one."""


class ViewRenderer:
    """Keeps what the latest views' rays hit, chunk by chunk, up to a number of bytes. The rest is marched anew.

    An exception at any point leaves the cache sound, and the chunks done so far in it.
    """

    def __init__(self, model: WildModel, max_bytes: int = CACHE_BYTES, max_views: int = CACHED_VIEWS) -> None:
        self.model, self.max_bytes, self.max_views = model, max_bytes, max_views
        self._views: dict[Hashable, dict[int, Marched]] = {}
        """Oldest first. Each holds chunks by their first ray."""

    @property
    def cached_bytes(self) -> int:
        return sum(_size(chunk) for chunks in self._views.values() for chunk in chunks.values())

    def render(
        self,
        camera: Cameras,
        look: Look,
        *,
        photo: int | None = None,
        crop: OrientedBox | None = None,
        normals: bool = False,
        before_marching: Callable[[], None] = lambda: None,
        occluded: tuple[int, Float[Tensor, "pixel 4"]] | None = None,
    ) -> Outputs:
        """What `WildModel.render` gives for one camera. `before_marching` may raise, to give up between chunks.

        `occluded` is a photo that was taken from here through another lens, and where it has this view's pixels.
        """
        model, height, width = self.model, int(camera.height), int(camera.width)
        chunks = self._chunks_of((model.step, photo if model.poses else None, *_identity(camera, crop)))
        used = self.cached_bytes
        rays = cache(lambda: rays_of(model, camera, crop).flatten())

        def march(chunk: slice) -> Marched:
            nonlocal used
            marched = chunks.get(chunk.start)
            if marched is None:
                before_marching()
                marched = model.march_rays(rays()[chunk], photo, width)
                used = self._keep(chunks, chunk.start, marched, used)
            return marched

        shown, pixels = occluded or (photo, None)
        return model.render_chunks(march, (height, width), look, shown, normals, pixels)

    def picture(
        self, camera: Cameras, look: Look, crop: OrientedBox | None = None
    ) -> UInt8[np.ndarray, "height width 3"]:
        return to_uint8(self.render(camera, look, crop=crop)["rgb"]).numpy()

    def _chunks_of(self, key: Hashable) -> dict[int, Marched]:
        others = [(other, chunks) for other, chunks in self._views.items() if other != key]
        self._views = dict([*others, (key, self._views.get(key, {}))][-self.max_views :])
        return self._views[key]

    def _keep(self, chunks: dict[int, Marched], at: int, marched: Marched, used: int) -> int:
        """Store a chunk if it fits, at older views' cost. Returns the bytes then in use."""
        size = _size(marched)
        while used + size > self.max_bytes and len(self._views) > 1:
            self._views = dict(list(self._views.items())[1:])
            used = self.cached_bytes
        if used + size > self.max_bytes:
            return used
        chunks[at] = marched
        return used + size


def render_photo(model: WildModel, photo: int, side: int) -> Outputs:
    """A photo's view in its own look, with this longer side. A training photo's has its transient layers too."""
    camera = shrunk_into(model.scene.camera(photo), side, side)
    return model.render(rays_of(model, camera), model.look_of(photo), photo)


def rays_of(model: WildModel, camera: Cameras, crop: OrientedBox | None = None) -> RayBundle:
    """A camera's [height, width] rays, made on the model's device."""
    with model.fusing():
        return view_rays(camera, model.device, crop)


def resized(camera: Cameras, width: int, height: int) -> Cameras:
    """The same view in another number of pixels."""
    x, y = width / int(camera.width), height / int(camera.height)
    return _with_frame(camera, camera.fx * x, camera.fy * y, camera.cx * x, camera.cy * y, width, height)


def cropped_to(camera: Cameras, width: int, height: int) -> Cameras:
    """The middle of the view that has this frame's shape, in this frame's pixels."""
    zoom = max(width / int(camera.width), height / int(camera.height))
    cx, cy = (camera.cx - camera.width / 2) * zoom + width / 2, (camera.cy - camera.height / 2) * zoom + height / 2
    return _with_frame(camera, camera.fx * zoom, camera.fy * zoom, cx, cy, width, height)


def shrunk_into(camera: Cameras, width: int, height: int) -> Cameras:
    """The whole view, as large as fits this frame."""
    zoom = min(width / int(camera.width), height / int(camera.height))
    return resized(camera, max(1, round(int(camera.width) * zoom)), max(1, round(int(camera.height) * zoom)))


def resize_picture(
    pixels: UInt8[Tensor, "rows columns channel"], height: int, width: int
) -> Float[Tensor, "height width channel"]:
    batch = pixels.permute(2, 0, 1)[None] / 255
    return F.interpolate(batch, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0)


def with_longer_side(size: tuple[int, int], side: int) -> tuple[int, int]:
    """A width and a height of the same shape."""
    return max(2, round(size[0] * side / max(size))), max(2, round(size[1] * side / max(size)))


def evenly_spaced(size: int, count: int) -> list[int]:
    """Up to `count` indices below `size`, from the first to the last."""
    return torch.linspace(0, size - 1, min(count, size)).round().long().tolist()


def trained_side(scene: Scene) -> int:
    """The longest side of any photo as it was trained on. The field knows no finer detail."""
    return int(torch.maximum(scene.cameras.width, scene.cameras.height).max())


def _with_frame(camera: Cameras, fx: Tensor, fy: Tensor, cx: Tensor, cy: Tensor, width: int, height: int) -> Cameras:
    return Cameras(camera.camera_to_worlds, fx, fy, cx, cy, width, height, camera.distortion_params, camera.camera_type)


def _identity(camera: Cameras, crop: OrientedBox | None) -> list[tuple[float, ...]]:
    lens = (camera.fx, camera.fy, camera.cx, camera.cy, camera.camera_type, camera.distortion_params)
    box = () if crop is None else (crop.R, crop.T, crop.S)
    parts = (camera.camera_to_worlds, camera.width, camera.height, *lens, *box)
    return [() if part is None else tuple(part.flatten().tolist()) for part in parts]


def _size(marched: Marched) -> int:
    return sum(value.nbytes for value in marched.values())
