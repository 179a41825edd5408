"""Structure from motion in rounds: a cheap one for all photos, and a thorough one for those left over.

Photos that seem to be from one camera at one zoom share a lens, which steadies the poses of a walk or a flight.
"""

import ctypes
import os
import platform
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from nerfw_ns.files import discard
from nerfw_ns.preparation.features import extract_features, match_features, redo_leftovers
from nerfw_ns.preparation.intake import Copy, focal_exif
from nerfw_ns.preparation.mapping import PHOTOS_A_SHARED_LENS, assign_cameras, bundle_adjust, reconstruct, save_snapshot
from nerfw_ns.preparation.progress import say


@dataclass(frozen=True)
class Retries:
    """When a model is made again."""

    other_zoom: float = 1.5
    """A photo whose error is this many times what it is with a lens of its own does not fit the shared one."""
    few_photos: int = 100
    """Only a collection of at most so many is tried from other starts, or matched again as a whole."""
    other_starts: int = 4
    """First photos that are tried, after a model that stays small or bends its lenses."""
    most_distortion: float = 0.1
    """The median lens of a sound model has less radial distortion than this."""
    most_leftovers: float = 0.25
    """If a larger share of the photos is not placed, all get more features, and not only those."""


_RETRIES = Retries()


def place(copies: Sequence[Copy], scratch: Path, feature_size: int) -> list[pycolmap.Reconstruction]:
    """The groups of photos that fit together, largest first."""
    photos, database, snapshots = copies[0].path.parent, scratch / "database.db", scratch / "snapshots"
    names = {copy.path.name for copy in copies}
    pycolmap.logging.logtostderr, pycolmap.logging.minloglevel = True, int(pycolmap.logging.FATAL)
    _reuse_freed_memory()
    extract_features(database, photos, [copy.path.name for copy in copies], feature_size)
    match_features(database)

    with pycolmap.Database.open(database) as store:
        ids = {image.name: image.image_id for image in store.read_all_images()}
    assign_cameras(database, {name: ids[group[0]] for group in same_lens(copies) for name in group})
    models = _map(database, photos, snapshots)
    if models and _zooms_differ(models[0]):
        say("The photos are not all at one zoom, so each gets a lens of its own.")
        discard(snapshots, scratch)
        assign_cameras(database, dict.fromkeys(names))
        models = _map(database, photos, snapshots)

    if leftovers := names - {image.name for model in models[:1] for image in model.images.values()}:
        if len(names) <= _RETRIES.few_photos and len(leftovers) > _RETRIES.most_leftovers * len(names):
            # Whole sides are missing. What joins them needs more features in the placed photos too.
            discard(snapshots, scratch)
            redo_leftovers(database, photos, names, feature_size)
        else:
            redo_leftovers(database, photos, leftovers, feature_size)
            assign_cameras(database, dict.fromkeys(leftovers))
        models = _map(database, photos, snapshots)
    if models:
        _colour_points(models[0], photos)
    return models


def _map(database: Path, photos: Path, snapshots: Path) -> list[pycolmap.Reconstruction]:
    """A few photos with unknown lenses can start from a pair that turns the depths inside out.

    Such a model stays small or bends its lenses. Other starts are then tried, and the one that explains most is kept.
    """
    best = reconstruct(database, photos, snapshots)
    with pycolmap.Database.open(database) as store:
        ids = [image.image_id for image in store.read_all_images()]
    for start in np.random.default_rng(0).permutation(ids)[: _RETRIES.other_starts].tolist():
        if len(ids) > _RETRIES.few_photos or (best and _looks_sound(best[0], len(ids))):
            break
        discard(trial := snapshots.with_name("trial"), snapshots.parent)
        other = reconstruct(database, photos, trial, start)
        if other and (not best or other[0].compute_num_observations() > best[0].compute_num_observations()):
            best = other
            discard(snapshots, snapshots.parent)
            save_snapshot(best[0], snapshots)
    return best


def _looks_sound(model: pycolmap.Reconstruction, photos: int) -> bool:
    bends = [abs(camera.params[-1]) for camera in model.cameras.values()]
    shared = PHOTOS_A_SHARED_LENS * len(bends) <= model.num_reg_images()
    return 2 * model.num_reg_images() >= photos and bool(shared or np.median(bends) < _RETRIES.most_distortion)


def same_lens(copies: Sequence[Copy]) -> list[list[str]]:
    """Groups of copies' names: a video's frames, and photos that agree in size and tags with most of their folder."""
    groups: dict[tuple[str, bytes, tuple[int, ...]], list[Copy]] = defaultdict(list)
    for copy in copies:
        with Image.open(copy.path) as image:
            tags = focal_exif(image) if "exif" in image.info else b""
        groups[_home(copy), tags, tuple(sorted(copy.size))].append(copy)
    neighbours = Counter(map(_home, copies))
    return [
        [copy.path.name for copy in group if copy.size == size]
        for (home, _, _), group in groups.items()
        if 2 * len(group) > neighbours[home]
        for size in sorted({copy.size for copy in group})
    ]


def _home(copy: Copy) -> str:
    """Each video's frames have a folder to themselves."""
    return os.path.dirname(copy.original.name)


def _zooms_differ(model: pycolmap.Reconstruction) -> bool:
    if len({image.camera_id for image in model.images.values()}) == model.num_reg_images():
        return False
    freed = pycolmap.Reconstruction()
    for photo, image in model.images.items():
        camera = pycolmap.Camera(image.camera.todict() | {"camera_id": photo})
        freed.add_camera_with_trivial_rig(camera)
        spots = np.array([spot.xy for spot in image.points2D])
        freed.add_image_with_trivial_frame(pycolmap.Image(image.name, spots, photo, photo), image.cam_from_world())
    for point in model.points3D.values():
        freed.add_point3D(point.xyz, point.track)
    freed.update_point_3d_errors()
    bundle_adjust(freed, steps=5)
    ratios = np.array([_error(model, photo) / _error(freed, photo) for photo in model.images])
    return ratios.max() > _RETRIES.other_zoom


def _error(model: pycolmap.Reconstruction, photo: int) -> float:
    """The median distance in pixels between the photo's features and where their points are projected."""
    image = model.image(photo)
    seen = image.get_observation_points2D()
    points = np.array([model.point3D(spot.point3D_id).xyz for spot in seen]).reshape(-1, 3)
    projected = model.camera(image.camera_id).img_from_cam(image.cam_from_world() * points)
    misses = np.asarray(projected) - np.reshape([spot.xy for spot in seen], (-1, 2))
    return float(np.median(np.nan_to_num(np.linalg.norm(misses, axis=1), nan=1e3))) + 1e-3


def _colour_points(model: pycolmap.Reconstruction, photos: Path) -> None:
    """From one photo each, at a quarter of its size. COLMAP would decode every photo whole."""
    by_photo = defaultdict(list)
    for point in model.points3D.values():
        photo, spot = min((sight.image_id, sight.point2D_idx) for sight in point.track.elements)
        by_photo[photo].append((point, model.image(photo).point2D(spot).xy))
    for photo, points in by_photo.items():
        with Image.open(photos / model.image(photo).name) as image:
            size = np.array(image.size)
            image.draft("RGB", tuple(size // 4))
            pixels, scale = np.asarray(image.convert("RGB")), image.size / size
        for point, place in points:
            column, row = (np.clip(place, 0, size - 1) * scale).astype(int)
            point.color = pixels[row, column]


def _reuse_freed_memory() -> None:
    """glibc hands each photo's scale space back to the system, and fetching it again takes a quarter of SIFT's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 1 << 29), (mmap_threshold, 1 << 25), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
