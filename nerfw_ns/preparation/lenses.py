"""Which photos share a lens, and of what kind it is. Sharing one steadies the poses of a walk or a flight."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
from jaxtyping import Float
from PIL import Image

from nerfw_ns.preparation.intake import Copy, focal_exif
from nerfw_ns.preparation.mapping import PHOTOS_A_SHARED_LENS, bundle_adjust, polish


@dataclass(frozen=True)
class Optics:
    """When a lens is doubted."""

    barrel: float = 0.06
    """One that draws the photo's corners in by this share of their distance may be a fisheye."""
    straight: float = 0.25
    """It is none if it then needs so much distortion. With a third, it keeps lines straight."""
    other_zoom: float = 1.5
    """A photo whose error is this many times what it is with a lens of its own does not fit the shared one."""
    strained: float = 1.15
    """If the median photo's is so many times, the zooms have bent the whole model."""
    zoom_points: int = 120
    """That is judged by at least so many of its points."""
    flicker: float = 0.03
    """The pace of a zoom changes by less than this share of the focal length from one frame to the next."""
    zoom_slack: float = 0.75
    """A photo accepts a focal length that moves its points by less than this share of its error."""
    sure_zoom: float = 0.03
    """One that accepts more than this share has drifted with its points, and accepts the more for it."""


_LIMITS = Optics()


def same_lens(copies: Sequence[Copy]) -> list[list[str]]:
    """Groups of copies' names: a video's frames, and photos that agree in size and tags with most of their folder."""
    groups: dict[tuple[str, bytes, tuple[int, ...]], list[Copy]] = defaultdict(list)
    for copy in copies:
        with Image.open(copy.path) as image:
            tags = focal_exif(image) if "exif" in image.info else b""
        groups[copy.folder, tags, tuple(sorted(copy.size))].append(copy)
    neighbours = Counter(copy.folder for copy in copies)
    return [
        [copy.path.name for copy in group if copy.size == size]
        for (folder, _, _), group in groups.items()
        if 2 * len(group) > neighbours[folder]
        for size in sorted({copy.size for copy in group})
    ]


def fisheye_suspects(database: Path, model: pycolmap.Reconstruction | None) -> list[pycolmap.Camera]:
    """The shared lenses that the model bends like a barrel, or with which it cannot place half of their photos."""
    placed = Counter(image.camera_id for image in model.images.values()) if model else Counter()
    with pycolmap.Database.open(database) as store:
        users = Counter(image.camera_id for image in store.read_all_images())
        cameras = [store.read_camera(lens) for lens in users if users[lens] >= PHOTOS_A_SHARED_LENS]
    return [
        camera
        for camera in cameras
        if camera.is_perspective_pinhole()
        and (
            model is None
            or 2 * placed[camera.camera_id] < users[camera.camera_id]
            or _bend(model.camera(camera.camera_id)) < -_LIMITS.barrel
        )
    ]


def make_fisheyes(database: Path, cameras: Sequence[pycolmap.Camera], focal: float) -> None:
    """`focal` is a share of the photo's longer side."""
    with pycolmap.Database.open(database) as store:
        for camera in cameras:
            size, name = (camera.width, camera.height), "RADIAL_FISHEYE"
            fisheye = camera.create_from_model_name(camera.camera_id, name, focal * max(size), *size)
            fisheye.has_prior_focal_length = True  # Or COLMAP starts no model with it.
            store.update_camera(fisheye)


def has_fisheye(model: pycolmap.Reconstruction) -> bool:
    return any(it.is_perspective_fisheye() and abs(it.params[3]) < _LIMITS.straight for it in model.cameras.values())


def is_impossible(model: pycolmap.Reconstruction) -> bool:
    """Whether a shared lens bends like a pincushion, more than any real one does."""
    users = Counter(image.camera_id for image in model.images.values())
    shared = (model.camera(lens) for lens in users if users[lens] >= PHOTOS_A_SHARED_LENS)
    return any(camera.is_perspective_pinhole() and _bend(camera) > _LIMITS.barrel for camera in shared)


def _bend(camera: pycolmap.Camera) -> float:
    """How far a `SIMPLE_RADIAL` lens moves the corners outward, as a share of their distance from the middle."""
    focal, x, y, radial = camera.params
    return radial * (x * x + y * y) / focal**2


def zoomed_photos(model: pycolmap.Reconstruction) -> list[int]:
    """Those that fit a lens of their own much better than the one that they share; or all, if most fit it better."""
    ordinary = [photo for photo, image in model.images.items() if image.camera.is_perspective_pinhole()]
    if len({model.image(photo).camera_id for photo in ordinary}) == len(ordinary):
        return []
    own = {photo: (photo, image.camera) for photo, image in model.images.items()}
    freed = _with_lenses(model, own, _sample_points(model))
    before = [_error(freed, photo) for photo in ordinary]
    bundle_adjust(freed, steps=5)
    gains = np.divide(before, [_error(freed, photo) for photo in ordinary])
    if gains.max() > _LIMITS.other_zoom and np.median(gains) > _LIMITS.strained:
        return ordinary
    return [photo for photo, gain in zip(ordinary, gains, strict=True) if gain > _LIMITS.other_zoom]


def zoom_flickers(model: pycolmap.Reconstruction, frames: Sequence[int]) -> bool:
    """No hand zooms in and out from one frame of a video to the next. Such lenses make up for some other fault."""
    ordinary = {photo for photo, image in model.images.items() if image.camera.is_perspective_pinhole()}
    zooms = np.log([_lens(model, frame).focal_length for frame in frames if frame in ordinary])
    return len(zooms) > 2 and np.median(np.abs(np.diff(zooms, 2))) > _LIMITS.flicker


def _sample_points(model: pycolmap.Reconstruction) -> list[pycolmap.Point3D]:
    points, chosen, counts = list(model.points3D.values()), [], Counter[int]()
    for at in np.random.default_rng(0).permutation(len(points)):
        photos = [sight.image_id for sight in points[at].track.elements]
        if min(map(counts.__getitem__, photos)) < _LIMITS.zoom_points:
            chosen.append(points[at])
            counts.update(photos)
    return chosen


def with_shared_zooms(model: pycolmap.Reconstruction, groups: Sequence[Sequence[int]]) -> pycolmap.Reconstruction:
    """Where all of a group have lenses of their own, those in a row share one for as long as it suits them all.

    A photo of little but one wall cannot tell a zoom from a step forward. It then has the zoom of its neighbours.
    """
    lenses = {photo: (image.camera_id, image.camera) for photo, image in model.images.items()}
    groups = [[it for it in group if it in lenses and lenses[it][1].is_perspective_pinhole()] for group in groups]
    if not (groups := [group for group in groups if 2 < len({lenses[photo][0] for photo in group}) == len(group)]):
        return model
    for photos in groups:
        zooms = np.log([lenses[photo][1].focal_length for photo in photos])
        slack = np.array([_LIMITS.zoom_slack * _error(model, photo) / _zoom_effect(model, photo) for photo in photos])
        slack *= np.maximum(slack / _LIMITS.sure_zoom, 1)
        for run in steady_runs(zooms, slack):
            surest = lenses[photos[run[slack[run].argmin()]]]
            lenses.update({photos[at]: surest for at in run})
    shared = _with_lenses(model, lenses, model.points3D.values())
    for image in shared.images.values():
        places, points = _sights(shared, image.image_id)
        if found := pycolmap.estimate_and_refine_absolute_pose(places, points, image.camera):
            image.frame.rig_from_world = found["cam_from_world"]
    shared.update_point_3d_errors()
    polish(shared)
    return shared


def steady_runs(values: Float[np.ndarray, " photo"], slack: Float[np.ndarray, " photo"]) -> list[np.ndarray]:
    """Indices in a row. Each run grows from its surest value, over those that are within their slack of it."""
    runs, free = [], np.ones(len(values), bool)
    for seed in np.argsort(slack):
        if free[seed]:
            stops = np.flatnonzero(~free | (np.abs(values - values[seed]) > slack))
            runs.append(np.arange(stops[stops < seed].max(initial=-1) + 1, stops[stops > seed].min(initial=len(free))))
            free[runs[-1]] = False
    return runs


def _with_lenses(
    model: pycolmap.Reconstruction, lenses: dict[int, tuple[int, pycolmap.Camera]], points: Iterable[pycolmap.Point3D]
) -> pycolmap.Reconstruction:
    """A copy in which each photo has the lens of that id."""
    other = pycolmap.Reconstruction()
    for lens, camera in dict(lenses.values()).items():
        other.add_camera_with_trivial_rig(pycolmap.Camera(camera.todict() | {"camera_id": lens}))
    for photo, image in model.images.items():
        spots = np.array([spot.xy for spot in image.points2D])
        copy = pycolmap.Image(image.name, spots, lenses[photo][0], photo)
        other.add_image_with_trivial_frame(copy, image.cam_from_world())
    for point in points:
        other.add_point3D(point.xyz, point.track)
    other.update_point_3d_errors()
    return other


def _lens(model: pycolmap.Reconstruction, photo: int) -> pycolmap.Camera:
    return model.camera(model.image(photo).camera_id)


def _sights(
    model: pycolmap.Reconstruction, photo: int
) -> tuple[Float[np.ndarray, "sight 2"], Float[np.ndarray, "sight 3"]]:
    seen = model.image(photo).get_observation_points2D()
    points = [model.point3D(spot.point3D_id).xyz for spot in seen]
    return np.reshape([spot.xy for spot in seen], (-1, 2)), np.reshape(points, (-1, 3))


def _error(model: pycolmap.Reconstruction, photo: int) -> float:
    """The median distance in pixels between the photo's features and where their points are projected."""
    image, (places, points) = model.image(photo), _sights(model, photo)
    misses = np.asarray(_lens(model, photo).img_from_cam(image.cam_from_world() * points)) - places
    return float(np.median(np.nan_to_num(np.linalg.norm(misses, axis=1), nan=1e3))) + 1e-3


def _zoom_effect(model: pycolmap.Reconstruction, photo: int) -> float:
    """By how many pixels a unit of the focal length's logarithm moves the median point, if the pose makes up for it."""
    image = model.image(photo)
    local = image.cam_from_world() * _sights(model, photo)[1]
    (x, y), near, nothing = local[:, :2].T / local[:, 2], 1 / local[:, 2], np.zeros(len(local))
    across = [x, near, nothing, -x * near, -x * y, 1 + x * x, -y]
    down = [y, nothing, near, -y * near, -1 - y * y, x * y, x]
    zoom, *pose = np.concatenate([across, down], axis=1)
    left = zoom - np.linalg.lstsq(np.transpose(pose), zoom, rcond=None)[0] @ pose
    return _lens(model, photo).focal_length * float(np.median(np.hypot(*left.reshape(2, -1)))) + 1e-9
