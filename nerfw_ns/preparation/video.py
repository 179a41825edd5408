"""From a video to photos: the sharpest frame of each stretch over which the view moves equally far."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import cast

import av
import av.filter
import cv2
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from nerfw_ns.capture.colour import Coding
from nerfw_ns.capture.limits import MAX_PHOTO_PIXELS
from nerfw_ns.capture.photos import UnreadablePhotoError
from nerfw_ns.files import staged_file
from nerfw_ns.preparation.progress import progress_bar, say

Grey = UInt8[np.ndarray, "height width"]

_SIDE = 480
"""Sharpness and motion are measured at this size."""
_STEP = 0.06
"""How far the view moves between chosen frames, as a share of the longer side."""
_SMALLEST_STEP = 0.005
"""Frames that are closer add nothing, so a camera that hardly moves gives fewer than `_FEWEST_FRAMES`."""
_FEWEST_FRAMES, _MOST_FRAMES = 30, 300
_FIXED_PIXELS, _FEWEST_MOVING = 0.2, 8
"""Corners that move less, while so many others move more, are on a caption, which can have most of the strongest."""
_WHOLE_SHARE = 0.9
"""A video gets a warning if less than this share of the frames that it announces can be decoded."""


def take_frames(video: Path, name: str, folder: Path, count: int | None) -> dict[int, tuple[Path, float]]:
    """Save the chosen frames in `folder`, upright and in sRGB, unless they are there.

    Returns each one's file and time in seconds, by its number.
    """
    record = folder / "times.json"
    if not record.is_file():
        travel, sharpness, times = _measure(video, name)
        with staged_file(record) as draft:
            draft.write_text(
                json.dumps([(number, times[number]) for number in choose_frames(travel, sharpness, count)])
            )
    seconds = dict(json.loads(record.read_text()))
    files = {number: folder / f"{number}.jpg" for number in seconds}
    missing = {number for number, file in files.items() if not file.is_file()}
    if missing:
        with _opened(video) as stream, progress_bar("Saving frames", max(missing)) as report:
            for number, frame in zip(range(max(missing) + 1), _frames(stream), strict=False):
                if number in missing:
                    with staged_file(files[number]) as draft:
                        _picture(frame, stream).save(draft, quality=95, subsampling=0)
                report(number)
            if _coding(stream).is_hdr:
                say(f"{name} is HDR, so its highlights are squeezed into the range of an ordinary photo.")
    return {number: (file, seconds[number]) for number, file in files.items()}


def choose_frames(
    travel: Float[np.ndarray, " frame"], sharpness: Float[np.ndarray, " frame"], count: int | None = None
) -> list[int]:
    """`travel` is how far the view has moved up to each frame. A camera that rests gives no more frames for it."""
    if count is None:
        count = int(min(np.clip(travel[-1] / _STEP, _FEWEST_FRAMES, _MOST_FRAMES), travel[-1] / _SMALLEST_STEP + 1))
    places = np.minimum(travel / max(travel[-1], 1e-9), 1 - 1e-9) * count
    stretches = places.astype(int)
    merit = (sharpness + 1e-9) * (1 - 2 * (places - stretches - 0.5) ** 2)  # At a stretch's ends it counts half.
    order = np.lexsort((-merit, stretches))
    return order[np.unique(stretches[order], return_index=True)[1]].tolist()


def _measure(video: Path, name: str) -> tuple[Float[np.ndarray, " frame"], Float[np.ndarray, " frame"], list[float]]:
    """Travel, sharpness and time. Motion is measured from an anchor some frames back, so a trembling hand adds none."""
    travel, sharpness, times, anchor, corners, start = [0.0], [], list[float](), None, None, 0.0
    with _opened(video) as stream, progress_bar("Choosing frames", stream.frames or None) as report:
        scale = min(1, _SIDE / max(stream.width, stream.height))
        width, height = max(round(stream.width * scale), 1), max(round(stream.height * scale), 1)
        shrinker = av.video.reformatter.VideoReformatter()
        for frame in _frames(stream):
            times.append(float(len(times) / (stream.guessed_rate or 30)) if frame.pts is None else frame.time)
            grey = shrinker.reformat(frame, width, height, "gray", interpolation="AREA").to_ndarray().copy()
            sharpness.append(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item() ** 2)
            shift = 0.0 if anchor is None else _shift(anchor, corners, grey)
            travel.append(max(travel[-1], start + shift))
            if anchor is None or shift >= _STEP / 4:
                anchor, corners, start = grey, cv2.goodFeaturesToTrack(grey, 60, 0.01, _SIDE / 20), travel[-1]
            report(len(sharpness))
        if not sharpness:
            raise UnreadablePhotoError(video, "no frame of it can be decoded")
        if len(sharpness) < _WHOLE_SHARE * stream.frames:
            say(f"Warning: only {len(sharpness):,} of the {stream.frames:,} frames of {name} can be decoded.")
    return np.array(travel[1:]), np.array(sharpness), [round(time - times[0], 6) for time in times]


def _shift(anchor: Grey, corners: Float[np.ndarray, "corner 1 2"] | None, grey: Grey) -> float:
    """The upper quartile of how far the corners moved: a circled subject stays put, but not what is round it."""
    if corners is not None:
        moved, found, _ = cv2.calcOpticalFlowPyrLK(anchor, grey, corners, corners.copy(), winSize=(15, 15))
        shifts = np.linalg.norm(moved - corners, axis=2)[found > 0]
        moving = shifts[shifts > _FIXED_PIXELS]
        if len(shifts):
            return min(np.quantile(moving if len(moving) >= _FEWEST_MOVING else shifts, 0.75) / max(grey.shape), _STEP)
    return _STEP / 4


@contextmanager
def _opened(video: Path) -> Iterator[av.VideoStream]:
    try:
        # FFmpeg could follow a playlist under a video's name to another host.
        with av.open(str(video.absolute()), options={"protocol_whitelist": "file"}) as container:
            streams = [stream for stream in container.streams.video if stream.codec_context and stream.width]
            if not streams:
                raise UnreadablePhotoError(video, "it holds no video that can be decoded")
            stream = streams[0]
            if stream.width * stream.height > MAX_PHOTO_PIXELS:
                raise UnreadablePhotoError(video, f"its frames are over the limit of {MAX_PHOTO_PIXELS:,} pixels")
            stream.thread_type = "AUTO"
            yield stream
    except av.FFmpegError as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged, cut short or in an unknown format"
        raise UnreadablePhotoError(video, str(reason)) from error


def _frames(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """All that can be decoded: a recording that broke off is still of use."""
    with suppress(av.InvalidDataError):
        for packet in stream.container.demux(stream):  # type: ignore[attr-defined]
            with suppress(av.InvalidDataError):
                yield from stream.decode(packet)


def _coding(stream: av.VideoStream) -> Coding:
    return Coding(stream.codec_context.color_primaries, stream.codec_context.color_trc)


def _rgb(frame: av.VideoFrame, stream: av.VideoStream, form: str) -> np.ndarray:
    """Through FFmpeg's own filter, as older releases of PyAV convert every video by the matrix of BT.601."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=stream.time_base)
    scale = graph.add("scale", "in_color_matrix=auto:flags=bicubic+accurate_rnd+full_chroma_int")
    for first, second in pairwise([source, scale, graph.add("format", form), graph.add("buffersink")]):
        first.link_to(second)
    graph.push(frame)
    return cast(av.VideoFrame, graph.pull()).to_ndarray()


def _picture(frame: av.VideoFrame, stream: av.VideoStream) -> Image.Image:
    """The frame as a player shows it."""
    coding = _coding(stream)
    pixels = _rgb(frame, stream, "rgb24") if coding.is_srgb else coding.to_srgb(_rgb(frame, stream, "rgb48le"))
    image = Image.fromarray(pixels[::2] if frame.interlaced_frame else pixels)
    image = image.resize((round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height))
    # PyAV 14 moved the angle from the stream to the frame.
    angle = frame.rotation if hasattr(frame, "rotation") else getattr(stream, "side_data", {}).get("DISPLAYMATRIX", 0)
    return image.rotate(90 * round(angle / 90), expand=True)
