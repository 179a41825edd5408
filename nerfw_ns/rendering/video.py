"""Videos: an MP4 through PyAV, so that no system ffmpeg is needed, or a GIF or a folder of frames through Pillow."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from PIL import Image

from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output, output_file, output_folder
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.progress import with_progress
from nerfw_ns.rendering.views import CACHE_BYTES, Look, ViewRenderer

Frame = UInt8[np.ndarray, "height width 3"]
_FRAME_NAME = "frame_{:05d}.png"


def render_video(
    model: WildModel, cameras: Cameras, looks: Sequence[Look], path: Path, fps: float, crop: OrientedBox | None = None
) -> None:
    """`cameras` holds one camera for each look, or a single one for all. Its rays are then marched only once."""
    renderer = ViewRenderer(model, CACHE_BYTES if len(cameras) == 1 else 0)

    def frames() -> Iterator[Frame]:
        for number, look in enumerate(with_progress(looks, "Rendering")):
            at = number % len(cameras)
            yield renderer.picture(cameras[at : at + 1], look, crop)

    write_video(path, frames(), (int(cameras.width[0]), int(cameras.height[0])), fps, len(looks))


def check_video_path(path: Path, count: int) -> None:
    """Refuse a path to which a video of `count` frames could not be written."""
    one_file = path.suffix.lower() in (".mp4", ".gif")
    if path.suffix and not one_file and not os.path.isdir(path):
        raise InputError(f"Cannot tell what to write to {path}. End it in .mp4 or .gif, or give a folder for frames.")
    check_output(path, None if one_file else map(_FRAME_NAME.format, range(count)))


def encodable_size(path: Path, width: int, height: int) -> tuple[int, int]:
    """An MP4 that plays everywhere has even sides."""
    return (width + width % 2, height + height % 2) if path.suffix.lower() == ".mp4" else (width, height)


def write_video(path: Path, frames: Iterable[Frame], size: tuple[int, int], fps: float, count: int) -> None:
    """Nothing at `path` changes until the last frame is written. Files in the way of `count` frames are found first."""
    check_video_path(path, count)
    if path.suffix.lower() == ".mp4":
        _write_mp4(path, frames, size, fps)
    elif path.suffix.lower() == ".gif":
        # A palette for each frame, because the light changes. Pillow dithers only towards a palette that it is given.
        pictures = (picture.quantize(palette=picture.quantize()) for picture in map(Image.fromarray, frames))
        with output_file(path) as draft:
            hundredths = min(max(round(100 / fps), 1), 65535)  # What a GIF can hold.
            next(pictures).save(draft, save_all=True, append_images=pictures, duration=10 * hundredths, loop=0)
    else:
        # The end of an earlier, longer render would pass for part of this one.
        with output_folder(path, outdated="frame_*.png") as draft:
            for number, frame in enumerate(frames):
                Image.fromarray(frame).save(draft / _FRAME_NAME.format(number))


def _write_mp4(path: Path, frames: Iterable[Frame], size: tuple[int, int], fps: float) -> None:
    rate = Fraction(max(fps, 0.001)).limit_denominator(1001)
    with output_file(path) as draft:
        try:
            with av.open(f"file:{draft}", "w", options={"movflags": "faststart"}) as video:
                # Players assume BT.709 for large frames and BT.601 for small ones, unless the file says which.
                stream = video.add_stream("libx264", rate, {"crf": "18", "colorspace": "bt709"})
                stream.width, stream.height, stream.pix_fmt, stream.thread_type = *size, "yuv420p", "AUTO"
                for frame in frames:
                    picture = av.VideoFrame.from_ndarray(frame, "rgb24")
                    video.mux(stream.encode(picture.reformat(None, None, "yuv420p", dst_colorspace="ITU709")))
                video.mux(stream.encode())
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # Such as a full disk, which `output_file` names.
                raise
            raise InputError(f"ffmpeg could not write {path}: {error.strerror}. Try another size.") from error
