"""`nerfw check`: what training would make of a folder, without training and without writing to the cache."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args

import tyro
from rich.console import Console
from rich.progress import track

from nerfw_ns.capture.collection import DEFAULT_MAX_SIDE, Collection, Shot, read_collection
from nerfw_ns.capture.inspection import Kind, Problem, unreadable
from nerfw_ns.capture.names import photo_files
from nerfw_ns.capture.photos import UnreadablePhotoError, load_photo
from nerfw_ns.capture.pictures import sort_pictures
from nerfw_ns.capture.records import MaskChoice
from nerfw_ns.data.cache import BYTES_PER_PIXEL, cache_folder, decoding_threads
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted, some

_PRIVATE_BYTES = 2_000_000_000
"""What a training process takes, whatever the number of photos."""


@dataclass
class Check:
    """Report a scene's layout, split, faulty photos and memory needs. Fails if training would."""

    data: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="DIR")]
    """The scene's folder."""
    json: bool = False
    """Print one JSON object, and nothing else, on standard output."""
    picture: Path | None = None
    """Draw the cameras and sparse points into this file, such as cameras.png."""
    downscale_factor: float | None = None
    """As for nerfw-data. By default it follows from max-side."""
    max_side: int = DEFAULT_MAX_SIDE
    """As for nerfw-data."""
    split_file: Path | None = None
    """As for nerfw-data."""
    skip_missing: bool = False
    """As for nerfw-data."""
    masks: MaskChoice = "auto"
    """As for nerfw-data."""

    def main(self) -> None:
        try:
            if self.picture is not None:
                from nerfw_ns.capture.picture import check_picture_path, draw_collection  # matplotlib imports slowly.

                check_picture_path(self.picture)
            collection = _decoded(self._read())
        except InputError as error:
            if self.json:
                print(json.dumps({"ok": False, "train": 0, "val": 0, "test": 0, "errors": [str(error)]}))
            raise
        report = _report(collection)
        text = json.dumps(report, indent=2) if self.json else _summary(report)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        if self.picture is not None:
            draw_collection(collection, self.picture)
            print(f"Wrote {self.picture}", file=sys.stderr)
        if report["errors"]:
            raise InputError("\n".join(report["errors"]))

    def _read(self) -> Collection:
        return read_collection(
            self.data,
            split_file=self.split_file,
            downscale_factor=self.downscale_factor,
            max_side=self.max_side,
            skip_missing=self.skip_missing,
            masks=self.masks,
        )


def _decoded(collection: Collection) -> Collection:
    """Add the photos that have a sound header but cannot be decoded, which training finds as it fills its cache."""

    def attempt(shot: Shot) -> Problem | None:
        try:
            load_photo(replace(shot.photo, width=1, height=1))
        except UnreadablePhotoError as error:
            return unreadable(shot.photo.name, shot.photo.path, error)
        return None

    console = Console(stderr=True)
    with ThreadPoolExecutor(decoding_threads()) as pool:
        results = pool.map(attempt, collection.shots.values())
        progress = track(
            results, "Reading photos", len(collection.shots), console=console, disable=not console.is_terminal
        )
        problems = {problem.name: problem for problem in progress if problem is not None}
    shots = {name: shot for name, shot in collection.shots.items() if name not in problems}
    return replace(collection, shots=shots, problems=[*collection.problems, *problems.values()])


def _report(collection: Collection) -> dict[str, Any]:
    layout, split = collection.layout, collection.split
    posed = [view.name for view in layout.reconstruction.views]
    listed = {*split.train, *split.val, *split.test}
    errors = collection.errors()
    cache_bytes = BYTES_PER_PIXEL * sum(shot.photo.width * shot.photo.height for shot in collection.shots.values())
    return {
        "ok": not errors,
        "layout": layout.kind,
        "model": str(layout.reconstruction.source),
        "images": str(layout.images),
        "split_file": None if split.source is None else str(split.source),
        **{part: len(collection.part(part)) for part in ("train", "val", "test")},
        "posed": len(posed),
        "points": len(collection.point_indices),
        "masks": sum(shot.photo.mask_path is not None for shot in collection.shots.values()),
        "downscale_factor": collection.downscale_factor,
        "gpu_downscale_factor": collection.downscale_factor,
        "memory_bytes": _PRIVATE_BYTES,
        "cache_bytes": cache_bytes,
        "gpu_cache_bytes": cache_bytes,
        **{kind: [problem.name for problem in collection.problems if problem.kind == kind] for kind in get_args(Kind)},
        "not_in_split": [name for name in posed if name not in listed],
        "not_posed": _unposed(collection, posed),
        "warnings": collection.warnings(names_each=len(posed)),
        "errors": errors,
    }


def _unposed(collection: Collection, posed: list[str]) -> list[str]:
    """Only a folder that holds nothing but photos says which of them lack a pose."""
    images = collection.layout.images
    if images == collection.layout.root:
        return []
    used = {images / name for name in posed} | {shot.photo.path for shot in collection.shots.values()}
    return [name for name in sort_pictures(images, photo_files(images)).photos if images / name not in used]


def _summary(report: dict[str, Any]) -> str:
    counts = ", ".join(f"{report[part]:,} {part}" for part in ("train", "val", "test") if part != "val" or report[part])
    rows = {
        "Layout": report["layout"],
        "Poses": f"{report['model']}: {counted(report['posed'], 'photo')}, {counted(report['points'], 'point')} in use",
        "Photos": report["images"],
        "Masks": report["masks"] and counted(report["masks"], "photo"),
        "Split": f"{counts}, " + (f"from {report['split_file']}" if report["split_file"] else "generated"),
        "Not in split": some(report["not_in_split"]),
        "Not posed": some(report["not_posed"]),
        "Memory": f"about {report['memory_bytes'] / 1e9:.1f} GB to train, plus a photo cache in {cache_folder()}",
        "Size": f"downscale factor {report['downscale_factor']:g}, {report['cache_bytes'] / 1e6:,.0f} MB of cache",
    }
    lines = [f"{title:<14}{value}" for title, value in rows.items() if value]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    return "\n".join([*lines, "Ready to train." if report["ok"] else "Training would stop."])
