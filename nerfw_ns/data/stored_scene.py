"""Matching a stored scene to a data folder that may have changed since. The run keeps its own frame and split."""

from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from nerfw_ns.data.scene_builder import Parsed
from nerfw_ns.errors import InputError
from nerfw_ns.scene import Scene, numbered_cameras

_TOLERANCE = 0.004
"""By how much a camera may differ: in radians, or as a share of the cameras' spread. About a pixel in 250."""


def locate(scene: Scene, parsed: Parsed) -> list[tuple[str, int] | None]:
    """Where each of the scene's photos is among the parsed ones, as a split and an index.

    Its own split is searched first, because the host's dataparsers may use one name in several.
    """
    indices = {
        split: {photo.name: at for at, photo in enumerate(records.photos)} for split, (_, records) in parsed.items()
    }
    own = {number: split for split in ("val", "test", "train") for number in scene.splits[split]}
    return [
        next(((split, indices[split][name]) for split in (own[number], *indices) if name in indices[split]), None)
        for number, name in enumerate(scene.names)
    ]


def match_scene(stored: Scene, parsed: Parsed, data: Path) -> tuple[Scene, Parsed]:
    """The scene with the photos' present paths and size, and the parsed data with its distances in the run's units.

    A dataparser chooses its frame from the sparse points, so other points give another frame for the same poses.
    """
    found = []
    for name, place in zip(stored.names, locate(stored, parsed), strict=True):
        if place is None:
            raise InputError(f"{name} is a photo of this run, but {data} has no usable one of that name. Put it back.")
        (outputs, records), index = parsed[place[0]], place[1]
        found.append((records.photos[index], outputs.cameras[index : index + 1]))
    cameras = numbered_cameras([vars(camera) for _, camera in found])
    misses, scale = _disagreement(stored.cameras, cameras)
    if not misses.max() <= _TOLERANCE:
        raise InputError(
            f"The cameras in {data} are not those that the run was trained with: {stored.names[misses.argmax()]} "
            "differs most. Give the data as it was posed then, or train a new run on the new poses."
        )
    cameras.camera_to_worlds = stored.cameras.camera_to_worlds
    outputs, records = parsed["train"]
    if (seen := records.observations) is not None and abs(scale - 1) > 1e-5:
        records = replace(records, observations=replace(seen, distance=seen.distance * scale))
    scene = replace(stored, cameras=cameras, paths=[str(photo.path) for photo, _ in found])
    return scene, parsed | {"train": (outputs, records)}


def posed_alike(first: Cameras, second: Cameras) -> bool:
    """Whether they are the same cameras, whatever their frames and sizes."""
    return bool(_disagreement(first, second)[0].max() <= _TOLERANCE)


def _disagreement(then: Cameras, now: Cameras) -> tuple[Float[Tensor, " photo"], float]:
    """How far each camera is from its earlier self once the two frames are aligned, and the scale between them."""
    poses = [cameras.camera_to_worlds.double() for cameras in (then, now)]
    left, _, right = torch.linalg.svd((poses[0][..., :3] @ poses[1][..., :3].mT).sum(0))
    poses[1] = left @ right @ poses[1]
    offsets = [pose[..., 3] - pose[..., 3].mean(0) for pose in poses]
    spreads = [offset.norm(dim=-1).median().clamp(min=1e-3) for offset in offsets]
    moved = (offsets[0] / spreads[0] - offsets[1] / spreads[1]).norm(dim=-1)
    turned = (poses[0] - poses[1])[..., :3].norm(dim=1).amax(-1)
    lenses = (_lens(then) - _lens(now)).abs().amax(-1)
    return torch.stack([moved, turned, lenses]).amax(0), float(spreads[0] / spreads[1])


def _lens(cameras: Cameras) -> Float[Tensor, "photo 10"]:
    """In terms that do not depend on the photos' size."""
    width, height = cameras.width, cameras.height
    lens = torch.cat([width / cameras.fx, height / cameras.fy, cameras.cx / width, cameras.cy / height], -1) / 2
    distortion = cameras.distortion_params
    return F.pad(lens, (0, 6)) if distortion is None else torch.cat([lens, distortion / 4], -1)
