"""Writing frames as an MP4, a GIF or a folder of pictures, with the ffmpeg that imageio-ffmpeg brings."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from nerfw_ns.errors import InputError
from nerfw_ns.files import staged_file, staged_folder

Frame = UInt8[np.ndarray, "height width 3"]
_ENCODING = {
    # Players assume BT.709 for large frames and BT.601 for small ones, unless the file says which.
    ".mp4": "-vf scale=out_color_matrix=bt709,format=yuv420p -colorspace bt709 -crf 18 -movflags faststart",
    # A palette for each frame, because the light changes.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=bayer:bayer_scale=5",
}


def check_video_path(path: Path) -> None:
    if path.suffix and path.suffix.lower() not in _ENCODING and not path.is_dir():
        raise InputError(f"Cannot tell what to write to {path}. End it in .mp4 or .gif, or give a folder for frames.")


def encodable_size(path: Path, width: int, height: int) -> tuple[int, int]:
    """An MP4 that plays everywhere has even sides."""
    return (width + width % 2, height + height % 2) if path.suffix.lower() == ".mp4" else (width, height)


def write_video(path: Path, frames: Iterable[Frame], size: tuple[int, int], fps: float) -> None:
    """Nothing at `path` changes until the last frame is written."""
    check_video_path(path)
    if path.suffix.lower() in _ENCODING:
        _encode(path, frames, size, fps)
    else:
        _write_pictures(path, frames)


def _write_pictures(folder: Path, frames: Iterable[Frame]) -> None:
    count = 0
    with staged_folder(folder) as draft:
        for count, frame in enumerate(frames, 1):
            Image.fromarray(frame).save(draft / f"frame_{count - 1:05d}.png")
    # The end of an earlier, longer render would pass for part of this one.
    for path in folder.iterdir():
        if (match := re.fullmatch(r"frame_(\d{5,})\.png", path.name)) and int(match[1]) >= count:
            path.unlink()


def _encode(path: Path, frames: Iterable[Frame], size: tuple[int, int], fps: float) -> None:
    try:
        ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        raise InputError(f"Cannot write {path} without ffmpeg. Install it, or give a folder for frames.") from error
    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -"
    with staged_file(path) as draft, tempfile.TemporaryFile() as log:
        command = [ffmpeg, *source.split(), *_ENCODING[path.suffix.lower()].split(), f"file:{draft}"]
        with (
            suppress(BrokenPipeError),  # ffmpeg gave up, and its log says why.
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as encoder,
        ):
            assert encoder.stdin is not None
            for frame in frames:
                encoder.stdin.write(frame.tobytes())
        if encoder.wait():
            log.seek(0)
            reason = log.read().decode(errors="replace").strip().partition("\n")[0]
            raise InputError(f"ffmpeg could not write {path}: {reason}. Check the free space, or try another size.")
