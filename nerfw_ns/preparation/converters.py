"""The exports of other programs that hold poses. nerfstudio's converters read them, and write a `transforms.json`."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from nerfw_ns.capture.limits import MAX_TRANSFORMS_BYTES
from nerfw_ns.capture.text import read_text
from nerfw_ns.errors import InputError
from nerfw_ns.messages import some
from nerfw_ns.preparation.contents import unwrap
from nerfw_ns.preparation.sources import list_files

Photos = dict[str, Path]
"""By its name in the export, each photo's path in the scene. Of several with one stem, the last is taken."""
_HEAD_BYTES = 1 << 16
_COLUMNS = frozenset({b"#name", b"pitch", b"roll", b"k1"})
"""Some of RealityCapture's. A flight's log has no lens."""
_MOST_FRAMES = 300
"""Record3D keeps every frame of its video."""


@dataclass(frozen=True)
class Export:
    program: str
    poses: Path
    """The file or the folder that holds them."""
    photos: Path
    """The folder below which the posed photos are."""
    convert: Callable[[Path, Photos, Path], object]
    """Takes `poses`, the photos, and the scene into which to write."""
    most_photos: int | None = None


def find_export(root: Path) -> Export | None:
    """Anywhere below the folder."""
    exports = list(_exports(root, list_files(root)))
    if len(exports) > 1:
        first, second = (export.poses for export in exports[:2])
        raise InputError(f"Both {first} and {second} hold poses. Move one away, or give a folder that holds only one.")
    return exports[0] if exports else None


def convert(export: Export, photos: Photos, scene: Path) -> set[Path]:
    """Returns the paths in the scene of the photos that got a pose."""
    cure = f"Export the cameras from {export.program} again, or give the photos alone to pose them anew."
    try:
        export.convert(export.poses, photos, scene)
        frames = json.loads((scene / "transforms.json").read_bytes())["frames"]
    except InputError:
        raise
    except Exception as error:  # The converters check nothing, and fail wherever the file differs from what they know.
        fault = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split()) or "it is damaged"
        raise InputError(f"nerfstudio cannot read the poses in {export.poses}: {fault}. {cure}") from error
    if not frames:
        raise InputError(f"{export.poses} poses none of the photos in {export.photos}, by their names. {cure}")
    posed = Counter(Path(frame["file_path"]) for frame in frames)
    if twice := [path.stem for path, count in posed.items() if count > 1]:
        raise InputError(
            f"{export.poses} has several cameras named {some(twice, 3)}, so their photos cannot be told apart. "
            f"Give each photo a name of its own, also in {export.program}. {cure}"
        )
    return set(posed)


def _exports(root: Path, names: Sequence[str]) -> Iterator[Export]:
    folders = {root / PurePosixPath(name).parent for name in names}
    for path in (root / name for name in names):
        home, suffix = path.parent, path.suffix.lower()
        if suffix == ".xml" and re.search(rb"<chunk\b.*<(sensors|cameras)\b", _head(path), re.DOTALL):
            yield Export("Metashape", path, unwrap(root), _metashape)
        elif suffix == ".csv" and _COLUMNS.issubset(re.findall(rb"#?\w+", _head(path).lower())):
            yield Export("RealityCapture", path, unwrap(root), _reality_capture)
        elif path.name in ("metadata", "metadata.json"):
            for frames in sorted(folders & {home / "rgb", home / "rgbd"})[:1]:
                yield Export("Record3D", path, frames, _record3d, _MOST_FRAMES)
        elif path.name == "cameras.json" and {home / "images", home / "odm_report"} <= folders:
            yield Export("OpenDroneMap", home, home / "images", _open_drone_map)
    for home in sorted({folder.parent for folder in folders if folder.parent.name == "keyframes"}):
        kinds = [(home / f"{kind}cameras", home / f"{kind}images") for kind in ("corrected_", "")]
        for cameras, images in [kind for kind in kinds if folders.issuperset(kind)][:1]:
            yield Export("Polycam", cameras, images, _polycam)


def _head(path: Path) -> bytes:
    """Its ASCII, in whatever Unicode encoding."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).replace(b"\0", b"")


def _by_stem(photos: Photos) -> Photos:
    return {PurePosixPath(name).stem: path for name, path in photos.items()}


def _metashape(poses: Path, photos: Photos, scene: Path) -> None:
    from nerfstudio.process_data.metashape_utils import metashape_to_json

    metashape_to_json(_by_stem(photos) | {os.path.basename(name): path for name, path in photos.items()}, poses, scene)


def _reality_capture(poses: Path, photos: Photos, scene: Path) -> None:
    from nerfstudio.process_data.realitycapture_utils import realitycapture_to_json

    table = scene.with_name("cameras.csv")  # The converter reads nothing but bare UTF-8.
    table.write_text(read_text(poses, MAX_TRANSFORMS_BYTES), "utf-8", "replace")
    realitycapture_to_json(_by_stem(photos), table, None, scene)


def _open_drone_map(poses: Path, photos: Photos, scene: Path) -> None:
    from nerfstudio.process_data.odm_utils import cameras2nerfds

    shots, model = poses / "odm_report" / "shots.geojson", poses / "opensfm" / "reconstruction.json"
    cameras2nerfds(_by_stem(photos), poses / "cameras.json", shots, model, scene)


def _record3d(poses: Path, photos: Photos, scene: Path) -> None:
    from nerfstudio.process_data.record3d_utils import record3d_to_json

    frames = {int(stem): path for stem, path in _by_stem(photos).items() if stem.isdecimal()}
    metadata = scene.with_name("metadata.json")  # The converter needs that suffix, and fails on a whole focal length.
    metadata.write_text(json.dumps(json.loads(read_text(poses, MAX_TRANSFORMS_BYTES), parse_int=float)))
    record3d_to_json(list(frames.values()), metadata, scene, np.array(list(frames), int))


def _polycam(poses: Path, photos: Photos, scene: Path) -> None:
    """The converter numbers the photos anew, so they get their names back."""
    from nerfstudio.process_data.polycam_utils import polycam_to_json

    posed = {Path(name): path for name, path in photos.items() if (poses / f"{Path(name).stem}.json").is_file()}
    if not posed:
        raise ValueError("no file there has a photo's name")
    polycam_to_json(list(posed), [], None, poses, scene, min_blur_score=-np.inf)
    document = json.loads((scene / "transforms.json").read_bytes())
    for frame, path in zip(document["frames"], posed.values(), strict=True):
        frame["file_path"] = path.as_posix()
    (scene / "transforms.json").write_text(json.dumps(document, indent=4))
