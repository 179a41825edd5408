"""The photos of all sources under one set of names, with frames in the place of each video."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nerfw_ns.capture.limits import MAX_PHOTOS
from nerfw_ns.capture.photos import UnreadablePhotoError
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted, some
from nerfw_ns.preparation.contents import find_photos
from nerfw_ns.preparation.intake import Original
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.sources import list_files
from nerfw_ns.preparation.suffixes import VIDEO_SUFFIXES, as_counted, suffix_of, twins_among


def gather(
    roots: Sequence[Path], labels: Sequence[str], scratch: Path, frames: int | None
) -> tuple[list[Original], dict[str, str]]:
    """A root is a folder or a file. Also returns why, by name, any picture or video is unusable."""
    files: dict[str, Original] = {}
    rejected, taken = dict[str, str](), set[str]()
    for root, label in zip(roots, labels, strict=True):
        if root.is_file():
            name = _unique(root.name, taken)
            files[name] = Original(name, root, None)
            continue
        prefix = _unique(Path(label.partition("?")[0]).stem.strip(".") or "photos", taken) + "/" if roots[1:] else ""
        photos, unusable = find_photos(root, label)
        videos = [Original(name, root / name, None) for name in list_files(root) if suffix_of(name) in VIDEO_SUFFIXES]
        files |= {prefix + file.name: replace(file, name=prefix + file.name) for file in photos + videos}
        rejected |= {prefix + name: reason for name, reason in unusable.items()}
    if twins := twins_among(list(files)):
        say(f"Left out {counted(len(twins), 'file')} that a camera saved beside the same shot: {some(twins, 3)}.")
    kept = [files[name] for name in sorted(files.keys() - twins, key=as_counted)]
    originals, videos = ([f for f in kept if (suffix_of(f.name) in VIDEO_SUFFIXES) == kind] for kind in (False, True))
    if frames is not None and not videos:
        raise InputError(f"--frames is for videos, and there is none in {some(labels)}. Leave it out.")

    folders = {os.path.dirname(original.name).casefold() for original in originals}
    for number, video in enumerate(videos):
        try:
            originals += _frames_of(video, folders, scratch / str(number), frames)
        except UnreadablePhotoError as error:
            rejected[video.name] = error.reason
    if len(originals) > MAX_PHOTOS:
        raise InputError(
            f"{some(labels)} give {len(originals):,} photos, over the limit of {MAX_PHOTOS:,}. Give fewer."
        )
    return originals, rejected


def _frames_of(video: Original, folders: set[str], scratch: Path, count: int | None) -> list[Original]:
    from nerfw_ns.preparation.video import take_frames

    frames = take_frames(video.path, video.name, scratch, count)
    still = " The camera hardly moves in it." if len(frames) < min(count or 10, 10) else ""
    say(f"Took {counted(len(frames), 'frame')} from {video.name}.{still}")
    folder = _unique(os.path.splitext(video.name)[0], folders)
    stem = f"{folder}/{os.path.basename(folder)}"
    return [Original(f"{stem}_{number:06}.jpg", file, None, seconds) for number, (file, seconds) in frames.items()]


def _unique(name: str, taken: set[str]) -> str:
    (stem, suffix), attempt = os.path.splitext(name), 1
    while name.casefold() in taken:
        attempt += 1
        name = f"{stem}-{attempt}{suffix}"
    taken.add(name.casefold())
    return name
