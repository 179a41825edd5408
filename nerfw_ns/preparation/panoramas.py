"""360° photos. They are posed whole, and then cut into the six faces of a cube, which any tool can train on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
from jaxtyping import Float, UInt8

from nerfw_ns.capture.photos import load_preview, read_header
from nerfw_ns.preparation.intake import Copy

FACES = {"front": (0, 0), "right": (90, 0), "back": (180, 0), "left": (270, 0), "up": (0, 90), "down": (0, -90)}
"""Each one's turn to the right and upward, in degrees. No two overlap, so no pixel is in both training and test."""
_SHAPES = (1.7, 2.1)
"""Width over height. Video sites squeeze panoramas into 16:9."""
_SEAM_SIDE, _SEAM_PHOTOS = 256, 5


def with_panoramas_marked(photos: Sequence[Copy]) -> list[Copy]:
    """A panorama is about twice as wide as high. Its camera says that it is one, or its two ends join."""
    groups = defaultdict(list)
    for photo in photos:
        if _SHAPES[0] < photo.size[0] / photo.size[1] < _SHAPES[1]:
            groups[photo.folder, photo.size].append(photo)
    found = set()
    for group in groups.values():
        sample = group[:: len(group) // _SEAM_PHOTOS + 1]
        joined = 2 * sum(_ends_join(load_preview(photo.path, 1, _SEAM_SIDE)) for photo in sample) > len(sample)
        found |= {photo for photo in group if joined or read_header(photo.path).panorama}
    return [replace(photo, panorama=photo in found) for photo in photos]


def _ends_join(picture: UInt8[np.ndarray, "height width 3"]) -> bool:
    """As well as columns that are neighbours do, and far better than distant ones. A border's ends are plain."""
    columns = np.diff(picture.astype(np.float32), axis=0).swapaxes(0, 1)
    seam = np.corrcoef(columns[0].ravel(), columns[-1].ravel())[0, 1] if columns[[0, -1]].std(axis=(1, 2)).all() else 0
    spread = np.abs(columns[0] - np.median(columns, axis=0)).mean()
    return bool(seam > 0.5 and np.abs(columns[0] - columns[-1]).mean() < spread)


def face_lens(panorama: pycolmap.Camera) -> pycolmap.Camera:
    """In its middle, a face has the panorama's own detail."""
    side = 2 * round(panorama.width / np.pi / 2)
    return pycolmap.Camera.create_from_model_name(panorama.camera_id, "SIMPLE_PINHOLE", side / 2, side, side)


def face_turns() -> dict[str, Float[np.ndarray, "3 3"]]:
    """From each face's axes to the panorama's."""
    return {name: cv2.Rodrigues(np.radians([up, right, 0]))[0] for name, (right, up) in FACES.items()}


def cut(picture: np.ndarray, panorama: pycolmap.Camera) -> Iterator[tuple[str, np.ndarray]]:
    """The faces of a panorama's pixels, or of its mask."""
    lens = face_lens(panorama)
    centres = np.stack(np.meshgrid(*[np.arange(lens.width) + 0.5] * 2), axis=-1).reshape(-1, 2)
    rays = lens.cam_ray_from_img(centres)
    padded = cv2.copyMakeBorder(picture, 0, 0, 2, 2, cv2.BORDER_WRAP)
    for name, turn in face_turns().items():
        places = (panorama.img_from_cam(rays @ turn.T) + np.array([1.5, -0.5])).astype(np.float32)
        x, y = places.T.reshape(2, lens.width, lens.width)
        yield name, cv2.remap(padded, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def with_faces(model: pycolmap.Reconstruction, names: dict[int, dict[str, str]]) -> pycolmap.Reconstruction:
    """A copy with six photos in the place of each panorama. `names` has theirs, by the panorama's id."""
    other, turns = pycolmap.Reconstruction(), face_turns()
    moved: dict[tuple[int, int], pycolmap.TrackElement] = {}
    for camera in model.cameras.values():
        other.add_camera_with_trivial_rig(face_lens(camera) if camera.is_spherical() else camera)
    for photo, image in sorted(model.images.items()):
        rows = np.array(image.get_observation_point2D_idxs(), int)
        places = np.reshape([image.point2D(row).xy for row in rows], (-1, 2))
        views = [(image.name, rows, places, image.cam_from_world())]
        if photo in names:
            rays, lens, views = image.camera.cam_ray_from_img(places), other.camera(image.camera_id), []
            faces = np.argmax([rays @ turn[:, 2] for turn in turns.values()], axis=0)
            for face, (name, turn) in enumerate(turns.items()):
                pose = pycolmap.Rigid3d(turn.T @ image.cam_from_world().matrix())
                views.append(
                    (names[photo][name], rows[faces == face], lens.img_from_cam(rays[faces == face] @ turn), pose)
                )
        for name, own, spots, pose in views:
            view = other.num_images() + 1
            other.add_image_with_trivial_frame(pycolmap.Image(name, spots, image.camera_id, view), pose)
            moved |= {(photo, row): pycolmap.TrackElement(view, at) for at, row in enumerate(own.tolist())}
    for point in model.points3D.values():
        track = pycolmap.Track([moved[sight.image_id, sight.point2D_idx] for sight in point.track.elements])
        other.add_point3D(point.xyz, track, point.color)
    other.update_point_3d_errors()
    return other
