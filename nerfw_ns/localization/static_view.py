"""The static scene behind a photo: rendering it, fitting its look, and telling whether the two show the same."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras, CameraType
from torch import Tensor

from nerfw_ns.capture.photos import UnreadablePhotoError, load_photo, read_header
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.capture.records import Photo
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.fitting import fit_look
from nerfw_ns.models.base import Marched, WildModel, pixel_grid
from nerfw_ns.rendering.looks import Look

Pixels = UInt8[np.ndarray, "height width 4"]
Plane = Float[np.ndarray, "height width"]
_LARGEST_SIDE = 384


@dataclass(frozen=True)
class Backdrop:
    """What one camera's rays hit, in chunks."""

    model: WildModel
    height: int
    width: int
    chunks: list[Marched]

    def __getitem__(self, name: str) -> Float[np.ndarray, "height width channel"]:
        return torch.cat([chunk[name] for chunk in self.chunks]).view(self.height, self.width, -1).float().cpu().numpy()

    @torch.no_grad()
    def shade(self, look: Look, clouds: bool = True) -> Float[Tensor, "height width 3"]:
        """As a photo would show it, with the look's vignetting. A training photo's look also brings its `clouds`."""
        code = look[None].detach().requires_grad_(not clouds)  # The model gives none to a look that is being fitted.
        places = pixel_grid(self.height, self.width, self.model.device).split(len(self.chunks[0]["depth"]))
        parts = [self.model.shade(chunk, code, part) for chunk, part in zip(self.chunks, places, strict=True)]
        return torch.cat(parts).view(self.height, self.width, 3).float().clamp(0, 1).cpu()


def trace(model: WildModel, camera: Cameras, photo: int | None = None) -> Backdrop:
    rays, step = camera.generate_rays(camera_indices=0, keep_shape=True), model.config.eval_num_rays_per_chunk
    flat = rays.flatten()
    chunks = [model.march_rays(flat[at : at + step], photo) for at in range(0, len(flat), step)]
    return Backdrop(model, rays.shape[0], rays.shape[1], chunks)


def run_side(model: WildModel) -> int:
    """The size at which photos are compared with renders. The field knows no finer detail than it was trained on."""
    return min(_LARGEST_SIDE, int(torch.maximum(model.scene.cameras.width, model.scene.cameras.height).max()))


def sized(size: tuple[int, int], side: int) -> tuple[int, int]:
    """The same shape, with this longer side."""
    return max(2, round(size[0] * side / max(size))), max(2, round(size[1] * side / max(size)))


def read_upright(model: WildModel, path: Path, side: int | None = None) -> tuple[Pixels, tuple[int, int]]:
    """A new photo after its EXIF rotation, at most `side` pixels long, and its own width and height."""
    try:
        header = read_header(path)
        size = header.size(header.orientation)
        width, height = size if side is None or side >= max(size) else sized(size, side)
        background = (255, 255, 255) if model.scene.bounded else None
        return load_photo(Photo(path.name, path, width, height, None, header.orientation, background)), size
    except UnreadablePhotoError as error:
        raise InputError(f"Cannot read {path}: {error.reason}. Give a photo's file, such as a JPEG.") from error


def camera_of(view: View) -> Cameras:
    lens = view.lens
    return Cameras(
        torch.tensor(view.pose[None], dtype=torch.float32),
        float(lens.fx),
        float(lens.fy),
        float(lens.cx),
        float(lens.cy),
        lens.width,
        lens.height,
        distortion_params=torch.tensor(lens.distortion, dtype=torch.float32),
        camera_type=CameraType.FISHEYE if lens.fisheye else CameraType.PERSPECTIVE,
    )


def blurred(image: Float[np.ndarray, "height width *channel"], sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def structure(rgb: Float[np.ndarray, "height width 3"], scale: float) -> Plane:
    """Detail of about `scale` pixels, divided by its local contrast, so that the light hardly matters."""
    grey = np.sqrt(rgb.mean(-1, dtype=np.float32) + 0.01)
    detail = blurred(grey, scale) - blurred(grey, 3 * scale)
    return detail / np.sqrt(blurred(detail**2, 4 * scale) + 0.01**2)


def agreement(render: Float[np.ndarray, "height width 3"], pixels: Pixels, scale: float = 1) -> float:
    """The correlation of a render's structure with a photo's: 1 for the same picture, about 0 for unrelated ones."""
    counts = pixels[..., 3] > 0
    first, second = (structure(rgb, scale)[counts] for rgb in (render, pixels[..., :3] / 255))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def clear_share(render: Float[np.ndarray, "height width 3"], pixels: Pixels) -> Plane:
    """Near 0 in the patches where a photo misses its render by far more than it does elsewhere, and otherwise 1."""
    counts = pixels[..., 3] > 0
    miss = blurred(np.abs(render - pixels[..., :3] / 255).mean(-1) * counts, max(render.shape) / 150)
    usual = np.quantile(miss[counts], 0.3) + 0.01 if counts.any() else 1
    return (counts / (1 + (miss / (3 * usual)) ** 6)).astype(np.float32)


def fit_past_crowd(backdrop: Backdrop, camera: Cameras, pixels: Pixels, look: Look) -> Look:
    """Leave out what a first `look` cannot explain, and fit again."""
    clear = (clear_share(backdrop.shade(look).numpy(), pixels) > 0.5) | (backdrop["accumulation"][..., 0] < 0.5)
    return fit_look(backdrop.model, camera, torch.tensor(np.dstack([pixels[..., :3], pixels[..., 3] * clear])))
