"""`nerfw render`"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nerfw_ns
from nerfw_ns.errors import InputError

if TYPE_CHECKING:
    from nerfstudio.cameras.cameras import Cameras

    from nerfw_ns.api import Code

MAX_SIDE = 8192
MAX_FRAMES = 100_000
MAX_FPS = 1000
FIXED_CAMERA_TOUR = 4
"""How many looks a fixed camera tours if it is given none. In one look it would show a still picture."""


@dataclass
class Render:
    """Fly round the landmark where the photos cover it, or along a camera path, in any looks."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """An .mp4, a .gif, or a folder for numbered frames."""
    looks: tuple[str, ...] = ()
    """Words such as `sunset`, photo names, saved looks or `default`. Several are blended in turn."""
    tour: int = 0
    """Blend through this many of the most varied looks and back to the first, in place of --looks."""
    camera_path: Path | None = None
    """Follow this path, exported from the viewer's Render tab. Without other looks, it has the one that it records."""
    fixed_camera: str | None = None
    """Hold the camera at `home`, or where this photo was taken, and change only the look. It may be the --new-photo."""
    new_photo: Path | None = None
    """Fit a look to this photo, which need not be one of the run's. It comes after any other looks."""
    new_pose: Path | None = None
    """The new photo's pose, in the input's coordinates: a transforms.json or COLMAP folder. By default it is found."""
    save_look: str | None = None
    """Keep the new photo's look with the run, under this name."""
    width: int | None = None
    """By default the camera path's, or what the photos were trained at. Given one side, the frame keeps its shape."""
    height: int | None = None
    """By default the camera path's, or 3/4 of the width, or 4/3 of it for upright photos."""
    frames: int | None = None
    """By default 120, or the camera path's."""
    fps: float | None = None
    """Frames per second. By default 25, or what keeps the camera path's duration."""

    def main(self) -> None:
        self._check_flags()

        from nerfw_ns.rendering.camera_path import read_camera_path
        from nerfw_ns.rendering.video import check_video_path, encodable_size

        path = None if self.camera_path is None else read_camera_path(self.camera_path)
        frames = self.frames or (120 if path is None else len(path.poses))
        fps = self.fps or (frames / path.seconds if path is not None and path.seconds else 25)
        check_video_path(self.output_path.expanduser(), frames)

        run = nerfw_ns.open_run(self.load_config)
        usual = path or run.camera()
        width, height = encodable_size(self.output_path, *self._size(int(usual.width), int(usual.height)))
        for name in self.looks:  # Names are checked before the slow search for a new photo.
            run.look(name)
        if self.save_look is not None:
            run.look_book.check_name(self.save_look)
        new_camera, new_look = self._new_photo(run)
        if path is not None:
            cameras = path.cameras(frames, width, height)
        elif self.fixed_camera is None:
            cameras = run.orbit(frames, width, height)
        else:
            cameras = self._held(run, self.fixed_camera, new_camera, width, height)
        looks = self._looks(run, new_look) or [run.look_book.mix(path.look) if path and path.look else "default"]
        with nullcontext() if path is None else path.crop_background():
            run.write_video(self.output_path, cameras, looks, frames, fps, None if path is None else path.crop)
        print(f"Wrote {self.output_path}: {frames} frames of {width}x{height}.")

    def _check_flags(self) -> None:
        limits = {"width": MAX_SIDE, "height": MAX_SIDE, "frames": MAX_FRAMES, "fps": MAX_FPS}
        for name, limit in limits.items():
            if (value := getattr(self, name)) is not None and not 0 < value <= limit:
                raise InputError(f"--{name} is {value}. Give a number above 0 and at most {limit}.")
        if self.tour < 0 or (self.tour and self.looks):
            raise InputError("Give either --looks, or --tour with a number above 0.")
        if self.camera_path is not None and self.fixed_camera is not None:
            raise InputError("Give either --camera-path or --fixed-camera.")
        if self.new_pose is not None and self.new_photo is None:
            raise InputError("--new-pose is the pose of a --new-photo. Give that photo too.")
        if self.save_look is not None and self.new_photo is None:
            raise InputError("--save-look keeps the look of a --new-photo. Give one, or save a look in the viewer.")

    def _size(self, width: int, height: int) -> tuple[int, int]:
        zoom = self.width / width if self.width else self.height / height if self.height else 1
        size = self.width or max(1, round(width * zoom)), self.height or max(1, round(height * zoom))
        if max(size) > MAX_SIDE:
            raise InputError(f"{size[0]}x{size[1]} is too large. Give a --width and --height of at most {MAX_SIDE}.")
        return size

    def _new_photo(self, run: nerfw_ns.Run) -> tuple[Cameras | None, Code | None]:
        """Its camera, if that had to be found, and its look."""
        if self.new_photo is None:
            return None, None
        if self.new_pose is not None:
            return None, run.fit_look(self.new_photo, self.new_pose)
        print(f"Finding where {self.new_photo} was taken.")
        return run.locate(self.new_photo)

    def _held(self, run: nerfw_ns.Run, name: str, new_camera: Cameras | None, width: int, height: int) -> Cameras:
        """The run's own photos come first, if one has the new photo's name."""
        from nerfw_ns.rendering.views import cropped_to

        try:
            return run.camera(name, width, height)
        except InputError:
            if self.new_photo is None or Path(name).name != self.new_photo.name:
                raise
        if new_camera is None:
            raise InputError(f"--fixed-camera {name} holds the camera that is found for it. Leave out --new-pose.")
        return cropped_to(new_camera, width, height)

    def _looks(self, run: nerfw_ns.Run, new_look: Code | None) -> list[Any]:
        looks: list[Any] = list(self.looks)
        still = self.fixed_camera is not None and not looks and self.new_photo is None
        if tour := self.tour or (FIXED_CAMERA_TOUR if still else 0):
            looks = run.varied_looks(tour)
            words = {photo: word for word, photos in run.look_groups().items() for photo in photos}
            print("Looks:", *(f"{look} ({words[look]})" if words else look for look in looks))
            looks.append(looks[0])
        if new_look is not None:
            looks.append(new_look)
            if self.save_look is not None:
                print(f"Saved the look as {run.save_look(self.save_look, looks[-1])}.")
        if looks and not run.pipeline.model.config.use_appearance:
            print("This run was trained without appearance codes, so all its looks are the same.")
        return looks
