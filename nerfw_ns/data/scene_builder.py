"""From a dataparser's outputs to a `Scene`."""

import io

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from PIL import Image
from torch import Tensor

from nerfw_ns.capture.records import Photo, SplitRecords
from nerfw_ns.data.cache import PhotoCache
from nerfw_ns.evidence import gather_evidence
from nerfw_ns.fields.ground import find_ground
from nerfw_ns.scene import Scene, numbered_cameras

STORED_POINTS = 32768
THUMBNAIL_SIDE = 96
_STORED_SIDE = 320
"""Of the thumbnails that a run keeps. They also colour its transient layers."""

Parsed = dict[str, tuple[DataparserOutputs, SplitRecords]]
"""By split, "train" first."""


def build_scene(parsed: Parsed, cache: PhotoCache, source: str, downscale_factor: float) -> Scene:
    outputs, records = parsed["train"]
    photos: list[Photo] = []
    splits: dict[str, list[int]] = {}
    cameras = []
    for split, (split_outputs, split_records) in parsed.items():
        if split == "val" and split_records.photos == parsed["test"][1].photos:
            splits[split] = splits["test"]
            continue
        splits[split] = list(range(len(photos), len(photos) + len(split_records.photos)))
        photos += split_records.photos
        if split_records.photos:
            cameras.append(vars(split_outputs.cameras))

    points = torch.empty(0, 3) if records.points is None else records.points.float()
    ground = None if records.bounded else find_ground(points, outputs.cameras.camera_to_worlds[:, :, 3])
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    small = [_shrunk(cache.image(photo)) for photo in splits["train"]]
    joined = numbered_cameras(cameras)
    evidence = gather_evidence(joined[: len(small)], points[order], records.observations, small)
    return Scene(
        names=[photo.name for photo in photos],
        paths=[str(photo.path) for photo in photos],
        cameras=joined,
        splits=splits,
        transform=outputs.dataparser_transform.float().clone(),
        scale=float(outputs.dataparser_scale),
        points=points[order[:STORED_POINTS]],
        ground=ground,
        bounded=records.bounded,
        protocol=records.protocol,
        downscale_factor=downscale_factor,
        source=source,
        thumbnails=[_thumbnail(_shrunk(cache.image(photo), _STORED_SIDE)) for photo in splits["train"]],
        transform64=records.transform,
        seconds={photo.name: records.seconds[photo.name] for photo in photos if photo.name in records.seconds},
        **evidence._asdict(),
    )


def _shrunk(pixels: np.ndarray, side: int = THUMBNAIL_SIDE) -> np.ndarray:
    stride = max(1, max(pixels.shape[:2]) // (2 * side))
    image = Image.fromarray(np.ascontiguousarray(pixels[::stride, ::stride, :3]))
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    return np.array(image)


def _thumbnail(pixels: np.ndarray) -> Tensor:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=80)
    return torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
