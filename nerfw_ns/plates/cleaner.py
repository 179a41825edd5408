"""From one photo to its plates. Everything is worked out at a bounded size, and then brought to the photo's."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.utils.rich_utils import CONSOLE
from torch import Tensor

from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.localization.static_view import sized
from nerfw_ns.plates.alignment import registered, relit
from nerfw_ns.plates.compositing import Pixels, composite, outline
from nerfw_ns.plates.filling import fill
from nerfw_ns.plates.filters import Mask, Picture, Plane, grow, resize, size_of
from nerfw_ns.plates.matting import find_occluders
from nerfw_ns.plates.records import Shot, Witness
from nerfw_ns.plates.source_views import Witnesses, smoothed_depth
from nerfw_ns.pretrained.dino import MODEL, Dino, load_dino
from nerfw_ns.rendering.opened_run import Source
from nerfw_ns.rendering.views import rays_of, resized

_WORKING_SIDE = 640
_PATCHES = 1400


class Subject(NamedTuple):
    """A photo to clean."""

    pixels: Pixels
    camera: Cameras
    look: Float[Tensor, " code"]
    number: int | None = None
    """In the run's scene, if it is one of the run's."""
    remove: Bool[np.ndarray, "height width"] | None = None
    keep: Bool[np.ndarray, "height width"] | None = None


class _Rendered(NamedTuple):
    rgb: Picture
    opacity: Plane
    transient: Plane
    depth: Plane
    """Along the camera's axis, in the input's units."""
    points: Picture
    """What each pixel shows, in scene space."""


class Cleaner:
    def __init__(self, source: Source) -> None:
        self.source, self.witnesses = source, Witnesses(source)

    def __call__(self, subject: Subject) -> dict[str, np.ndarray]:
        """`static`, `matte`, `cleaned`, `unseen` and `depth`."""
        pixels, size = subject.pixels, size_of(subject.pixels)
        work = sized(size, min(_WORKING_SIDE, max(size)))
        remove = pixels[..., 3] == 0 if subject.remove is None else (pixels[..., 3] == 0) | subject.remove
        asked = resize(255 * remove.view(np.uint8), work) > 0
        rendered = self._render(subject, work)
        shot, witnesses = self._compare(subject, _Rendered(*(resize(layer, work) for layer in rendered)), asked)
        holes = find_occluders(shot, witnesses)
        filling = fill(shot, witnesses, holes | asked)
        matte = outline(pixels, holes, remove)
        if subject.keep is not None:
            matte[subject.keep] = 0
        return {
            "static": resize(to_uint8(torch.from_numpy(rendered.rgb)).numpy(), size, cv2.INTER_CUBIC),
            "matte": matte,
            "cleaned": composite(pixels, matte, filling, witnesses, self.witnesses.load),
            "unseen": resize(filling.unseen.view(np.uint8), size, cv2.INTER_NEAREST_EXACT)[..., 0] * matte,
            "depth": resize(rendered.depth, size, cv2.INTER_NEAREST_EXACT)[..., 0],
        }

    def _render(self, subject: Subject, work: tuple[int, int]) -> _Rendered:
        """At the working size, or at the size that was trained on if that is larger."""
        size, model, scene = size_of(subject.pixels), self.source.model, self.source.scene
        trained = int(torch.maximum(scene.cameras.width, scene.cameras.height).max())
        camera = resized(subject.camera, *sized(size, max(*work, min(trained, max(size)))))
        rays = rays_of(model, camera)
        outputs = {
            name: value.float().cpu().numpy()
            for name, value in model.render(rays, subject.look, subject.number).items()
        }
        origins, directions, opacity = (
            rays.origins.cpu().numpy(),
            rays.directions.cpu().numpy(),
            outputs["accumulation"],
        )
        along_axis = -directions @ camera.camera_to_worlds[0, :, 2:3].cpu().numpy()
        return _Rendered(
            outputs["rgb"],
            opacity,
            outputs.get("transient_alpha", 0 * opacity),
            outputs["depth"] * along_axis / np.float32(scene.scale) * (opacity > 0.5),
            origins + directions * smoothed_depth(outputs["depth"]),
        )

    def _compare(self, subject: Subject, rendered: _Rendered, asked: Mask) -> tuple[Shot, list[Witness]]:
        """The render and the witnesses are matched to the parts of the photo that are least in doubt."""
        small = resize(subject.pixels, size_of(asked))[..., :3]
        rgb, recognised, transient = small / np.float32(255), self._recognise(small), rendered.transient
        doubt = np.max([transient, asked, transient if recognised is None else recognised], 0)
        # The ground between people is in doubt too, and gets a say once the light is roughly right.
        render = relit(relit(rendered.rgb, rgb, 1 - doubt), rgb, (1 - 0.6 * doubt) * ~asked)
        shot = Shot(rgb, render, rendered.opacity, transient, recognised)
        guide = rgb + grow(doubt, 2) * (shot.render - rgb)
        laid = self.witnesses.of(subject.camera, rendered.points, rendered.opacity, subject.look, subject.number)
        return shot, [registered(witness, guide, shot.render) for witness in laid]

    def _recognise(self, rgb: np.ndarray) -> Plane | None:
        if self._recogniser is None:
            return None
        dino, classify = self._recogniser
        return resize(classify(dino(rgb, _PATCHES)).cpu().numpy(), size_of(rgb))

    @cached_property
    def _recogniser(self) -> tuple[Dino, torch.nn.Module] | None:
        if (classify := self.source.model.recogniser()) is None:
            return None
        dino = load_dino(self.source.model.device, fetch=True)
        way = f"are rougher than they could be, because {dino}" if isinstance(dino, str) else f"use features of {MODEL}"
        CONSOLE.print(f"Mattes {way}.", markup=False, highlight=False, soft_wrap=True)
        return None if isinstance(dino, str) else (dino, classify)
