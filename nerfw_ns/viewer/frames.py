"""The viewer's frames, for a given setting of the appearance panel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox

from nerfw_ns.evaluation.pictures import panels
from nerfw_ns.models.base import Outputs
from nerfw_ns.rendering.looks import DEFAULT, LookBook, LookMix
from nerfw_ns.rendering.views import Look, ViewRenderer, shrunk_into

Layer = Literal["static", "transient", "full", "beta"]


@dataclass(frozen=True)
class Choice:
    """The panel's setting. A look is a training photo's number, or the name of the default or a saved look."""

    first: int | str = DEFAULT
    second: int | str = DEFAULT
    blend: float = 0.0
    shifts: tuple[float, ...] = ()
    """Along the codes' main directions, in standard deviations."""
    layer: Layer | None = None
    """Show this layer of the first photo, from its own camera, in place of the free view."""


class Frames:
    def __init__(self, book: LookBook) -> None:
        self.book, self.model = book, book.model
        self.renderer = ViewRenderer(self.model)

    def look(self, choice: Choice) -> Look:
        return self.book.mix(self.mix(choice))

    def mix(self, choice: Choice) -> LookMix:
        names = self.model.scene.names
        first, second = (names[look] if isinstance(look, int) else look for look in (choice.first, choice.second))
        return LookMix(first, second, choice.blend, choice.shifts)

    def render(
        self,
        camera: Cameras,
        choice: Choice,
        crop: OrientedBox | None = None,
        normals: bool = False,
        before_marching: Callable[[], None] = lambda: None,
    ) -> Outputs:
        """Always the same outputs, or the host would reset its menus. Normals are blank unless they are wanted."""
        photo = choice.first if choice.layer is not None and isinstance(choice.first, int) else None
        width, height = int(camera.width), int(camera.height)
        if photo is not None:
            camera, crop = shrunk_into(self.model.scene.camera(photo), width, height), None
        outputs = self.renderer.render(
            camera, self.look(choice), photo=photo, crop=crop, normals=normals, before_marching=before_marching
        )
        frame = {name: outputs[name] for name in ("rgb", "depth", "accumulation")}
        frame["normals"] = outputs["normals"] if normals else torch.full_like(outputs["rgb"], 0.5)
        if photo is None:
            return frame
        layers = panels(outputs) | {"full": outputs.get("rgb_full", outputs["rgb"])}
        frame["rgb"] = layers.get(str(choice.layer), outputs["rgb"]).to(self.model.device)
        return {name: _centred(value, width, height) for name, value in frame.items()}


def _centred(picture: torch.Tensor, width: int, height: int) -> torch.Tensor:
    left, top = (width - picture.shape[1]) // 2, (height - picture.shape[0]) // 2
    margins = (0, 0, left, width - picture.shape[1] - left, top, height - picture.shape[0] - top)
    return torch.nn.functional.pad(picture, margins)
