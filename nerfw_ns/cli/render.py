"""`nerfw render`"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nerfw_ns.errors import InputError

if TYPE_CHECKING:
    from nerfw_ns.outputs.looks import Look, LookBook

HOME = "home"
MAX_SIDE = 8192
MAX_FRAMES = 100_000


@dataclass
class Render:
    """Fly round the landmark where the photos cover it, or along a camera path, in any looks."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """An .mp4, a .gif, or a folder for numbered frames."""
    looks: tuple[str, ...] = ()
    """Photo names, saved looks or `default`. Several are blended in turn, from the first frame to the last."""
    tour: int = 0
    """Blend through this many of the most varied looks and back to the first, in place of --looks."""
    camera_path: Path | None = None
    """Follow this path, exported from the viewer's Render tab."""
    fixed_camera: str | None = None
    """Hold the camera where this photo was taken, or at `home`, and change only the look."""
    new_photo: Path | None = None
    """Fit a look to this photo, which need not be one of the run's. It comes after any other looks."""
    new_pose: Path | None = None
    """A transforms.json or COLMAP model folder with the new photo's pose, in the coordinates of the run's input."""
    save_look: str | None = None
    """Keep the new photo's look with the run, under this name."""
    width: int | None = None
    """By default 640, or the camera path's. With only one of width and height, the frame keeps its shape."""
    height: int | None = None
    """By default 480, or the camera path's."""
    frames: int | None = None
    """By default 120, or the camera path's."""
    fps: float | None = None
    """Frames per second. By default 25, or what keeps the camera path's duration."""

    def main(self) -> None:
        self._check_flags()

        from nerfw_ns.engine.runs import open_run
        from nerfw_ns.outputs.camera_path import read_camera_path
        from nerfw_ns.outputs.flythrough import render_video
        from nerfw_ns.outputs.looks import LookBook, blend_through
        from nerfw_ns.outputs.naming import find_photo
        from nerfw_ns.outputs.orbit import Orbit
        from nerfw_ns.outputs.video import check_video_path, encodable_size
        from nerfw_ns.outputs.views import cropped_to

        check_video_path(self.output_path)
        path = None if self.camera_path is None else read_camera_path(self.camera_path)
        size = self._size(640, 480) if path is None else self._size(path.width, path.height)
        width, height = encodable_size(self.output_path, *size)
        frames = self.frames or (120 if path is None else len(path.poses))
        fps = self.fps or (frames / path.seconds if path is not None and path.seconds else 25)

        pipeline = open_run(self.load_config)
        assert pipeline.run is not None
        scene = pipeline.scene
        if path is not None:
            cameras = path.cameras(frames, width, height)
        elif self.fixed_camera in (None, HOME):
            cameras = Orbit(scene).cameras(frames if self.fixed_camera is None else 1, width, height)
        else:
            cameras = cropped_to(scene.camera(find_photo(scene, str(self.fixed_camera), others=[HOME])), width, height)
        looks = blend_through(self._looks(LookBook(pipeline.model, pipeline.run)), frames)
        render_video(pipeline.model, cameras, looks, self.output_path, fps, None if path is None else path.crop)
        print(f"Wrote {self.output_path}: {frames} frames of {width}x{height}.")

    def _check_flags(self) -> None:
        limits = {"width": MAX_SIDE, "height": MAX_SIDE, "frames": MAX_FRAMES, "fps": 1000}
        for name, limit in limits.items():
            if (value := getattr(self, name)) is not None and not 0 < value <= limit:
                raise InputError(f"--{name} is {value}. Give a number above 0 and at most {limit}.")
        if self.tour < 0 or (self.tour and self.looks):
            raise InputError("Give either --looks, or --tour with a number above 0.")
        if self.camera_path is not None and self.fixed_camera is not None:
            raise InputError("Give either --camera-path or --fixed-camera.")
        if (self.new_photo is None) != (self.new_pose is None):
            raise InputError("--new-photo and --new-pose go together: a look is fitted to a photo with a pose.")
        if self.save_look is not None and self.new_photo is None:
            raise InputError("--save-look keeps the look of a --new-photo. Give one, or save a look in the viewer.")

    def _size(self, width: int, height: int) -> tuple[int, int]:
        zoom = self.width / width if self.width else self.height / height if self.height else 1
        size = self.width or max(1, round(width * zoom)), self.height or max(1, round(height * zoom))
        if max(size) > MAX_SIDE:
            raise InputError(f"{size[0]}x{size[1]} is too large. Give a --width and --height of at most {MAX_SIDE}.")
        return size

    def _looks(self, book: LookBook) -> list[Look]:
        from nerfw_ns.outputs.looks import varied_photos
        from nerfw_ns.outputs.new_photo import fit_new_photo

        model = book.model
        looks = [book.find(name) for name in self.looks]
        # A fixed camera in a fixed look would be a still picture.
        tour = self.tour or (4 if self.fixed_camera is not None and not looks and self.new_photo is None else 0)
        if tour:
            photos = varied_photos(model, tour)
            print("Looks:", *(model.scene.names[photo] for photo in photos))
            looks = [model.looks.of(photo) for photo in (*photos, photos[0])]
        if self.new_photo is not None and self.new_pose is not None:
            if self.save_look is not None:
                book.check_name(self.save_look)
            looks.append(fit_new_photo(model, self.new_photo, self.new_pose))
            if self.save_look is not None:
                print(f"Saved the look as {book.save(self.save_look, looks[-1])}.")
        if looks and not model.config.use_appearance:
            print("This run was trained without appearance codes, so all its looks are the same.")
        return looks or [model.looks.default()]
