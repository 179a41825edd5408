"""The Python API. Pictures are numpy arrays, photos and looks go by name, and bad input raises `InputError`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float, UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from nerfw_ns.engine import runs
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.errors import InputError
from nerfw_ns.export.options import Coordinates, Quality
from nerfw_ns.localization.locator import Locator
from nerfw_ns.localization.photos import read_upright
from nerfw_ns.localization.posed_photo import fit_new_photo
from nerfw_ns.localization.relighting import relight
from nerfw_ns.plates.cleaner import Cleaner
from nerfw_ns.plates.writer import write_plates
from nerfw_ns.presets import PRESETS
from nerfw_ns.rendering.looks import DEFAULT, LookBook, blend_through
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.photo_names import find_photo
from nerfw_ns.rendering.video import render_video
from nerfw_ns.rendering.views import ViewRenderer, cropped_to
from nerfw_ns.settings import settings_of

Code = Float[np.ndarray, " code"]
Look = str | Code
"""A word such as `night`, a photo's name, a saved look's, `default`, or a code."""
HOME = "home"
_SHEET_SIDE = 240
_PAGE_LOOKS = 5
"""The most kinds of light that a page has by default."""


@contextmanager
def _raising() -> Iterator[None]:
    """The classes that nerfstudio calls end a command on bad input. A program gets the error itself."""
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__cause__, InputError):
            raise stop.__cause__ from stop.__cause__.__cause__
        raise


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


@_raising()
def open_run(config: str | Path) -> Run:
    """A run, from its config.yml or its folder."""
    return Run(runs.open_run(Path(config).expanduser()))


@_raising()
def train(data: str | Path, method: str = "nerfw", settings: Mapping[str, Any] | None = None, **flags: Any) -> Run:
    """Train as `ns-train METHOD --data DATA` does, but with no viewer.

    A keyword is a flag of that command, or as much of its end as names only one: `max_minutes=2`, `levels=12`,
    `downscale_factor=2`. `settings` takes those that need dots, such as `{"optimizers.grids.optimizer.lr": 0.01}`.
    """
    if method not in PRESETS:
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(PRESETS)}.")
    config = PRESETS[method](torch.cuda.is_available())
    config.pipeline.datamanager.data, config.vis = Path(data).expanduser(), "tensorboard"
    known = settings_of(config)
    for name, value in {**(settings or {}), **flags}.items():
        end = name.lstrip("-").replace("_", "-")
        found = [f"--{end}"] if f"--{end}" in known else [flag for flag in known if flag.endswith(f".{end}")]
        if len(found) != 1:
            raise InputError(f"{name} names {' and '.join(found) or f'no flag of `ns-train {method}`'}. Name one flag.")
        setting = known[found[0]]
        is_path = isinstance(value, str) and "Path" in str(setting.annotation)
        setting.store[setting.name] = Path(value).expanduser() if is_path else value
        (config._defaults or {}).pop(found[0], None)  # On resuming it wins, even if it is the default.
    return open_run(runs.train(config))


class Run:
    """A trained place. Cameras are nerfstudio's, in scene space."""

    def __init__(self, pipeline: NerfwPipeline) -> None:
        assert pipeline.run is not None
        self.pipeline, self.folder = pipeline, pipeline.run
        self._scene, self._model = pipeline.scene, pipeline.model
        self.look_book, self._renderer = LookBook(self._model, self.folder), ViewRenderer(self._model)
        self._locator = Locator(self._model)

    @cached_property
    def _orbit(self) -> Orbit:
        return Orbit(self._scene)

    @cached_property
    def _cleaner(self) -> Cleaner:
        return Cleaner(self.pipeline, self._locator)

    def photos(self, split: Literal["train", "val", "test"] | None = None) -> list[str]:
        """The names of one split's photos, or of all."""
        return list(self._scene.names) if split is None else [self._scene.names[n] for n in self._scene.splits[split]]

    def camera(self, name: str = HOME, width: int | None = None, height: int | None = None) -> Cameras:
        """A photo's camera, or `home`, which faces the place. Given a size, a photo's view is cropped to its shape."""
        if name == HOME:
            return self.orbit(1, width, height)
        camera = self._scene.camera(find_photo(self._scene, name, others=[HOME]))
        if width is None and height is None:
            return camera
        shape = int(camera.width) / int(camera.height)
        return cropped_to(camera, width or round((height or 0) * shape), height or round((width or 0) / shape))

    def orbit(self, frames: int = 120, width: int | None = None, height: int | None = None) -> Cameras:
        """A closed flight that stays where photos were taken. Frames are 4:3, and as long as the median photo."""
        usual = self._orbit.frame_size()
        return self._orbit.cameras(frames, width or usual[0], height or usual[1])

    def looks(self) -> list[str]:
        """`default`, the saved looks, and the training photos."""
        return [DEFAULT, *self.look_book.saved_names(), *self._scene.train_names]

    def look_groups(self) -> dict[str, list[str]]:
        """The words for the kinds of light that the run has, each with its photos. A word gives its first's look."""
        return {word: [self._scene.names[photo] for photo in photos] for word, photos in self.look_book.words().items()}

    def varied_looks(self, count: int) -> list[str]:
        """The training photos whose looks differ most."""
        return [self._scene.names[photo] for photo in self.look_book.groups().varied(count)]

    def look(self, look: Look) -> Code:
        return self._code(look).cpu().numpy()

    def blend(self, first: Look, second: Look, share: float = 0.5) -> Code:
        """The look that lies `share` of the way from the first to the second."""
        return torch.lerp(self._code(first), self._code(second), float(share)).cpu().numpy()

    def locate(self, photo: str | Path) -> tuple[Cameras, Code]:
        """The camera and the look of a photo from outside the run. The camera has the upright photo's size."""
        located = self._locator.locate(Path(photo).expanduser())
        return located.camera, located.look.cpu().numpy()

    def fit_look(self, photo: str | Path, pose: str | Path | None = None) -> Code:
        """The look of a new photo. A `pose` is a transforms.json or a COLMAP model in the input's coordinates."""
        if pose is None:
            return self.locate(photo)[1]
        return fit_new_photo(self._model, Path(photo).expanduser(), Path(pose).expanduser()).cpu().numpy()

    def relight(self, photo: str | Path, look: Look) -> UInt8[np.ndarray, "height width 3"]:
        """A photo's file in another look: upright, at its own size, and with its own detail and people."""
        path, code = Path(photo).expanduser(), self._code(look)
        return relight(self._model, read_upright(self._model, path)[0], self._locator.locate(path), code)

    def save_look(self, name: str, look: Look) -> Path:
        """Another look that has this name is kept, as `NAME-1` or the next that is free."""
        return self.look_book.save(name, self._code(look))

    def render(
        self, camera: str | Cameras = HOME, look: Look | None = None, normals: bool = False
    ) -> dict[str, np.ndarray]:
        """float32 [height, width, channel]: `rgb`, `depth` along the ray in scene space, `accumulation` and `normals`.

        A photo's name gives its view, by default in its own look. A training photo's adds its transient layers.
        """
        photo = find_photo(self._scene, camera, others=[HOME]) if isinstance(camera, str) and camera != HOME else None
        camera = self.camera(camera) if isinstance(camera, str) else camera.flatten()
        if len(camera) != 1:
            raise InputError(f"There are {len(camera)} cameras. Give one at a time, such as cameras[0].")
        code = (
            self._model.look_of(photo)
            if look is None and photo is not None
            else self._code(DEFAULT if look is None else look)
        )
        outputs = self._renderer.render(camera, code, photo=photo, normals=normals)
        return {name: value.cpu().numpy() for name, value in outputs.items()}

    def plate(
        self,
        photo: str | Path,
        full_size: bool = False,
        remove: str | Path | None = None,
        keep: str | Path | None = None,
    ) -> dict[str, np.ndarray]:
        """uint8 `static`, `matte`, `cleaned` and `unseen`, and float32 `depth` along the axis in the input's units.

        A string names a photo of the run, and a `Path` is a file from outside it. `remove` and `keep` are masks' files.
        If the plate needs a look, a warning says why.
        """
        given = photo.expanduser() if isinstance(photo, Path) else find_photo(self._scene, photo)
        layers, concerns = self._cleaner.plates(self._cleaner.read(given, full_size), _path(remove), _path(keep))
        if concerns:
            warnings.warn(f"The plate of {photo} needs a look: {'; '.join(concerns)}.", stacklevel=2)
        return layers

    @_raising()
    def score(self) -> dict[str, float]:
        """Mean scores of the test photos, as `ns-eval` gives them. Those of each photo go into the run's folder."""
        return self.pipeline.get_average_eval_image_metrics()

    def write_video(
        self,
        path: str | Path,
        cameras: Cameras,
        looks: Sequence[Look] = (DEFAULT,),
        frames: int | None = None,
        fps: float = 25,
        crop: OrientedBox | None = None,
    ) -> None:
        """An .mp4, a .gif or a folder of frames that blends through the looks. One camera is held for all `frames`."""
        codes = blend_through([self._code(look) for look in looks], frames or len(cameras))
        render_video(self._model, cameras, codes, Path(path).expanduser(), fps, crop)

    def write_plates(
        self,
        folder: str | Path,
        photos: Sequence[str] = (),
        full_size: bool = False,
        depth_format: Literal["npy", "tiff"] = "npy",
        new_photos: Sequence[str | Path] = (),
        remove: str | Path | None = None,
        keep: str | Path | None = None,
        keep_position: bool = False,
        relight: Look | None = None,
    ) -> int:
        """The plates of these photos, or of all the run's if none is given. Returns how many photos that was.

        It ends by printing which of them need a look, and why.
        """
        names = photos if photos or new_photos else self._scene.names
        numbers = sorted({find_photo(self._scene, name) for name in names})
        folder, files = Path(folder).expanduser(), [*dict.fromkeys(Path(file).expanduser() for file in new_photos)]
        masks, light = (_path(remove), _path(keep)), None if relight is None else self._code(relight)
        write_plates(self._cleaner, numbers, folder, full_size, depth_format, files, *masks, keep_position, light)
        return len(numbers) + len(files)

    def write_looks(self, path: str | Path, per_group: int = 6, camera: str = HOME) -> None:
        """A picture with one view in a few looks of each kind of light, and their names."""
        from nerfw_ns.rendering.look_sheet import write_sheet  # matplotlib is slow to import.

        size = self._orbit.frame_size(_SHEET_SIDE)
        write_sheet(self.look_book, self.camera(camera, *size), Path(path).expanduser(), per_group)

    def export(
        self,
        path: str | Path,
        looks: Sequence[Look] = (),
        crop: OrientedBox | None = None,
        coordinates: Coordinates | None = None,
        quality: Quality = "normal",
        title: str | None = None,
        credit: str | None = None,
    ) -> None:
        """By the suffix: an .html page that blends the looks, splats in a .ply or an .spz, or a textured .glb mesh.

        Only a page has a `title`, by default the data folder's name, and a `credit`.
        """
        from nerfw_ns.export.writer import export  # trimesh is slow to import.

        path, looks = Path(path).expanduser(), [looks] if isinstance(looks, str) else looks
        named = {look if isinstance(look, str) else f"look {at}": self._code(look) for at, look in enumerate(looks, 1)}
        if not named and path.suffix.lower() == ".html" and len(self.look_book.words()) > 1:
            named = {word: self._code(word) for word in list(self.look_book.words())[:_PAGE_LOOKS]}
        export(self.pipeline, path, named or {DEFAULT: self._code(DEFAULT)}, crop, coordinates, quality, title, credit)

    @_raising()
    def write_report(self, path: str | Path, num_photos: int = 6, num_looks: int = 12) -> None:
        from nerfw_ns.report.page import write_report  # matplotlib is slow to import.

        write_report(self.pipeline, Path(path).expanduser(), num_photos, num_looks)

    def _code(self, look: Look) -> Tensor:
        if isinstance(look, str):
            return self.look_book.find(look)
        code, like = torch.as_tensor(look), self._model.looks.codes
        if code.shape != like.shape[1:]:
            raise InputError(f"A look of this run is a name or {like.shape[1]} numbers, not {tuple(code.shape)}.")
        return code.to(like)
