"""Teaching the recogniser, once in a run, from the occluders that training has found so far."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.utils.rich_utils import CONSOLE
from rich.progress import track
from torch import Tensor

from nerfw_ns.engine.console import _say
from nerfw_ns.engine.corroboration import Patches, corroboration, neighbours
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.fields.matte import _differences
from nerfw_ns.fields.recognition import RecognisedLayers
from nerfw_ns.pretrained.dino import MODEL, WEIGHTS, Dino, load_dino
from nerfw_ns.pretrained.hub import Unavailable, offline
from nerfw_ns.rendering.views import resized, shrunk_into

WHEN = 0.3
"""The share of the run after which the render is good enough to show occluders up, with time left to forget them."""
_GLANCES, _LESSONS = 10, 48
"""Photos that tell whether the place is crowded, and photos that the recogniser learns from."""
_RENDER_SIDE, _PHOTO_SIDE = 128, 512
_CROWDED = 0.015
"""The least share of pixels in which occluders must be found. Below it, most finds are mistakes."""
_UNCORROBORATED = 0.25
"""For each real thing that other photos confirm, this much more is real and goes unconfirmed."""
_PATCHES = (250, 640)
_PATCHES_A_STEP = 30
"""A patch costs about 1/150 of a step on a CPU, so describing the photos takes at most a fifth of a run."""


class _Lesson(NamedTuple):
    """About a photo's patches, each from 0 to 1."""

    found: Float[Tensor, " patch"]
    """How much of it differs from the render as an occluder does."""
    real: Float[Tensor, " patch"]
    """Whether other photos show the same thing."""
    miss: Float[Tensor, " patch"]


def fetch_if_needed(pipeline: NerfwPipeline, steps: int | None) -> None:
    """Download the network now, off the clock, if a run of so many steps might use it. The lesson never downloads."""
    if _patches(pipeline, steps) and not offline():
        try:
            WEIGHTS.fetch()
        except Unavailable as reason:
            _say(f"Warning: Training goes on without recognising occluders, because {reason}.")


def _patches(pipeline: NerfwPipeline, steps: int | None) -> int:
    """How many there is time for in each photo, or 0 if there is to be no lesson."""
    part, photos = getattr(pipeline.model, "transient", None), len(pipeline.datamanager.train_pixel_sampler.photos)
    if not isinstance(part, RecognisedLayers) or part.taught or photos < _GLANCES:
        return 0
    patches = _PATCHES[1] if steps is None else min(_PATCHES[1], _PATCHES_A_STEP * steps // photos)
    return patches if patches >= _PATCHES[0] else 0


def teach_recogniser(pipeline: NerfwPipeline, steps: int, stopping: Callable[[], bool] = bool) -> None:
    """Unless the place is empty, or a run of this many steps is too short for it. `stopping` cuts it short."""
    if not (patches := _patches(pipeline, steps)):
        return
    part, photos = (
        cast(RecognisedLayers, pipeline.model.transient),
        pipeline.datamanager.train_pixel_sampler.photos.tolist(),
    )
    glances = _evenly(photos, _GLANCES)
    compare = cache(partial(_compare, pipeline))
    if np.mean([compare(photo)[0].mean().item() for photo in glances]) < _CROWDED:
        return
    if isinstance(dino := load_dino(pipeline.device), str):
        return _say(f"Occluders are found only by how the photos differ, because {dino}.")
    teacher = _Teacher(pipeline, photos, dino, patches, compare)
    found, real, _ = teacher.lessons(glances, "Looking for a crowd")
    if (found * (1 - real - _UNCORROBORATED * real)).mean() < _CROWDED:
        return
    _say(f"The place is crowded, so occluders are also recognised by their features in {MODEL}.")
    taught = _evenly(photos, _LESSONS)
    found, real, miss = teacher.lessons(taught, "Learning what occluders look like")
    # A patch that the render misses may hold an occluder that was not found.
    sure = torch.maximum(real, 1 / (1 + (miss / (2 * miss.median() + 1e-4)) ** 4)).clamp(min=0.1)
    features = torch.cat([teacher.describe(photo).features.flatten(0, 1) for photo in taught])
    part.recogniser.fit(features, found * (1 - real), sure)
    for photo in track(photos, "Recognising occluders", console=CONSOLE, transient=True):
        if stopping():  # A resumed run starts again.
            return
        part.suspect(photo, teacher.describe(photo).features)
        del teacher.described[photo]
    part.taught.fill_(True)


class _Teacher:
    def __init__(
        self, pipeline: NerfwPipeline, photos: list[int], dino: Dino, patches: int, compare: Callable[[int], Tensor]
    ) -> None:
        self.pipeline, self.photos, self.dino, self.patches = pipeline, photos, dino, patches
        self.compare = compare
        self.described: dict[int, Patches] = {}

    def describe(self, photo: int) -> Patches:
        if photo not in self.described:
            camera = shrunk_into(self.pipeline.scene.camera(photo), _PHOTO_SIDE, _PHOTO_SIDE)
            pixels = self.pipeline.datamanager.load_photo(photo, (int(camera.width), int(camera.height)))
            features = self.dino(pixels[..., :3], self.patches)
            rays = resized(camera, features.shape[1], features.shape[0]).generate_rays(0, keep_shape=True)
            self.described[photo] = Patches(features, rays.origins[0, 0].to(features), rays.directions.to(features))
        return self.described[photo]

    def lessons(self, photos: list[int], title: str) -> _Lesson:
        """Joined."""
        lessons = [self._lesson(photo) for photo in track(photos, title, console=CONSOLE, transient=True)]
        return _Lesson(*map(torch.cat, zip(*lessons, strict=True)))

    def _lesson(self, photo: int) -> _Lesson:
        patches, (others, reach) = self.describe(photo), neighbours(self.pipeline.scene, photo, self.photos)
        found, miss = F.interpolate(self.compare(photo)[None], patches.features.shape[:2], mode="area")[0].flatten(1)
        real = corroboration(patches, [self.describe(other) for other in others], reach).flatten()
        return _Lesson(found.to(real), real, miss.to(real))


def _compare(pipeline: NerfwPipeline, photo: int) -> Float[Tensor, "2 height width"]:
    """Where a photo differs from its render as an occluder does, and how far it misses a surface."""
    model, camera = pipeline.model, shrunk_into(pipeline.scene.camera(photo), _RENDER_SIDE, _RENDER_SIDE)
    outputs = model.render(camera.generate_rays(camera_indices=0, keep_shape=True), model.look_of(photo), photo)
    render, opacity, alpha = (outputs[of].cpu().permute(2, 0, 1) for of in ("rgb", "accumulation", "transient_alpha"))
    pixels = pipeline.pixels(photo).permute(2, 0, 1)[None] / 255
    rgb, counts = F.interpolate(pixels, render.shape[1:], mode="area")[0].split([3, 1])
    found = torch.maximum(_differences(rgb, render, opacity, alpha), ((alpha - 0.2) / 0.4).clamp(0, 1))
    return torch.cat([found * counts, (rgb - render).abs().mean(0, keepdim=True) * (opacity > 0.5)])


def _evenly(photos: list[int], count: int) -> list[int]:
    return [photos[at] for at in np.unique(np.linspace(0, len(photos) - 1, count).astype(int))]
