"""The static scene from a new photo's camera. Its rays are marched once, and shaded in any look."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.evaluation.fitting import fit_look
from nerfw_ns.localization.photos import Pixels
from nerfw_ns.localization.similarity import inlier_weights
from nerfw_ns.models.base import Marched, WildModel, pixel_grid
from nerfw_ns.rendering.views import SOLID, Look


@dataclass(frozen=True)
class StaticView:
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
        coordinates = pixel_grid(self.height, self.width, self.model.device).split(len(self.chunks[0]["depth"]))
        parts = [self.model.shade(chunk, code, part) for chunk, part in zip(self.chunks, coordinates, strict=True)]
        return torch.cat(parts).view(self.height, self.width, 3).float().clamp(0, 1).cpu()


def march_view(model: WildModel, camera: Cameras, photo: int | None = None) -> StaticView:
    rays = camera.generate_rays(camera_indices=0, keep_shape=True)
    (height, width), flat = rays.shape, rays.flatten()
    chunks = [model.march_rays(flat[chunk], photo, width) for chunk in model.chunks(height, width)]
    return StaticView(model, height, width, chunks)


def refit_look(static: StaticView, camera: Cameras, pixels: Pixels, look: Look) -> Look:
    """Leave out the surfaces that a first `look` cannot explain, so that passers-by are not taken for the light."""
    clear = (inlier_weights(static.shade(look).numpy(), pixels) > 0.5) | (static["accumulation"][..., 0] < SOLID)
    return fit_look(static.model, camera, torch.tensor(np.dstack([pixels[..., :3], pixels[..., 3] * clear])))
