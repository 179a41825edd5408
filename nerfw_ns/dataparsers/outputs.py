"""Between our records and nerfstudio's `DataparserOutputs`, in both directions."""

import os
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.scene_box import SceneBox
from torch import Tensor

from nerfw_ns.capture.collection import Collection, Shot
from nerfw_ns.capture.frame_times import read_frame_times
from nerfw_ns.capture.llff import LLFF_FILE
from nerfw_ns.capture.names import children
from nerfw_ns.capture.records import RECORDS_KEY, Observations, Photo, Protocol, SplitRecords
from nerfw_ns.errors import InputError


def outputs_of(collection: Collection, split: str) -> DataparserOutputs:
    """One split for the host. `val` is `test` unless photos are held out for it."""
    if split not in ("train", "val", "test"):
        raise InputError(f"There is no split called {split!r}. Use train, val or test.")
    if errors := collection.errors():
        raise InputError(errors[0])
    shots = collection.part(split) or collection.part("test")
    reconstruction, synthetic = collection.layout.reconstruction, collection.layout.synthetic
    metadata: dict[str, object] = {}
    points = None
    if split == "train" and len(collection.point_indices):
        points = _floats(collection.frame.points(reconstruction.points[collection.point_indices]))
        metadata["points3D_xyz"] = points
        metadata["points3D_rgb"] = torch.from_numpy(reconstruction.colors[collection.point_indices])
    transform = collection.frame.transform @ reconstruction.applied_transform
    metadata[RECORDS_KEY] = SplitRecords(
        photos=[shot.photo for shot in shots],
        points=points,
        observations=_observations(collection, shots) if split == "train" else None,
        bounded=synthetic,
        protocol=_protocol(collection),
        warnings=tuple(collection.warnings()) if split == "train" else (),
        transform=torch.from_numpy(transform),
        seconds=read_frame_times(collection.layout.root) if split == "train" else {},
    )
    masks = [shot.photo.mask_path for shot in shots if shot.photo.mask_path is not None]
    return DataparserOutputs(
        image_filenames=[shot.photo.path for shot in shots],
        cameras=_cameras(collection, shots),
        alpha_color=torch.ones(3) if synthetic else None,
        scene_box=SceneBox(aabb=torch.tensor([[-1.0, -1.0, -1.0], [1.0, 1.0, 1.0]])),
        mask_filenames=masks if len(masks) == len(shots) else None,  # The host takes all or none.
        metadata=metadata,
        dataparser_transform=_floats(transform),
        dataparser_scale=collection.frame.scale * reconstruction.applied_scale,
    )


def records_of(outputs: DataparserOutputs) -> SplitRecords:
    """The records that our dataparsers attach, or the like for any other dataparser's outputs."""
    metadata = outputs.metadata or {}
    if isinstance(records := metadata.get(RECORDS_KEY), SplitRecords):
        return records
    paths = [Path(path).absolute() for path in outputs.image_filenames]
    shared = Path(os.path.commonpath([path.parent for path in paths])) if paths else Path()
    background = None
    if outputs.alpha_color is not None:
        red, green, blue = (round(255 * float(value)) for value in outputs.alpha_color)
        background = (red, green, blue)
    masks = [Path(path).absolute() for path in outputs.mask_filenames or []]
    widths, heights = outputs.cameras.width.flatten().tolist(), outputs.cameras.height.flatten().tolist()
    photos = [
        Photo(path.relative_to(shared).as_posix(), path, width, height, mask, background=background)
        for path, width, height, mask in zip_longest(paths, widths, heights, masks)
    ]
    points = metadata.get("points3D_xyz")
    synthetic = background == (255, 255, 255)
    return SplitRecords(
        photos=photos,
        points=points.float() if points is not None and len(points) else None,
        bounded=synthetic and bool(outputs.scene_box.aabb.abs().max() <= 1),
        protocol="whole-image" if synthetic else "right-half",
    )


def _protocol(collection: Collection) -> Protocol:
    """That under which scores on this kind of scene are published."""
    if any(shot.photo.perturbation for shot in collection.shots.values()):
        return "first-look"
    # The downloads of LLFF and Mip-NeRF 360 have a COLMAP model beside this file, and are read as COLMAP's.
    static = collection.layout.synthetic or LLFF_FILE in children(collection.layout.root)
    return "whole-image" if static else "right-half"


def _floats(values: object) -> Float[Tensor, "..."]:
    return torch.from_numpy(np.array(values, dtype=np.float32))


def _cameras(collection: Collection, shots: Sequence[Shot]) -> Cameras:
    lenses = [shot.view.lens.resized(shot.photo.width, shot.photo.height) for shot in shots]
    fisheye = torch.tensor([[lens.fisheye] for lens in lenses])
    cx = _floats([[lens.cx] for lens in lenses])
    # The host's fisheye divides 0 by 0 at a pixel whose centre is exactly the principal point.
    cx = torch.where(fisheye & (cx % 1 == 0.5), cx + 1e-3, cx)
    distortion = _floats([lens.distortion for lens in lenses])
    return Cameras(
        camera_to_worlds=_floats(collection.frame.poses(np.array([shot.view.pose for shot in shots]))),
        fx=_floats([[lens.fx] for lens in lenses]),
        fy=_floats([[lens.fy] for lens in lenses]),
        cx=cx,
        cy=_floats([[lens.cy] for lens in lenses]),
        width=torch.tensor([[lens.width] for lens in lenses]),
        height=torch.tensor([[lens.height] for lens in lenses]),
        distortion_params=distortion if distortion.any() else None,
        camera_type=torch.where(fisheye, CameraType.FISHEYE.value, CameraType.PERSPECTIVE.value),
    )


def _observations(collection: Collection, shots: Sequence[Shot]) -> Observations | None:
    points = collection.layout.reconstruction.points
    pixels, distances = [], []
    for shot in shots:
        view, size = shot.view, np.array([shot.photo.width, shot.photo.height], np.float32)
        pixel = view.keypoints * (size / np.array([view.lens.width, view.lens.height], np.float32))
        inside = ((pixel >= 0) & (pixel < size)).all(axis=1)
        offsets = points[view.point_indices[inside]] - view.pose[:, 3]
        pixels.append(pixel[inside])
        distances.append((collection.frame.scale * np.linalg.norm(offsets, axis=1)).astype(np.float32))
    counts = torch.tensor([len(pixel) for pixel in pixels])
    if not counts.any():
        return None
    return Observations(
        photo=torch.repeat_interleave(counts),
        pixel=torch.from_numpy(np.concatenate(pixels)),
        distance=torch.from_numpy(np.concatenate(distances)),
    )
