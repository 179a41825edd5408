"""Measurements taken on a finished run."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from nerfw_ns.capture.photos import occluder_mask
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.evaluation.pictures import contact_sheet
from nerfw_ns.evaluation.scoring import score_photo
from nerfw_ns.plates.writer import make_plates


def rendering_rate(pipeline: NerfwPipeline, normals: bool) -> float:
    """Rays a second over 40 training cameras, from the camera to finished colour, depth and accumulation."""
    look, rays = pipeline.model.looks.default(), 0
    for count, photo in enumerate(np.linspace(0, pipeline.model.num_train_data - 1, 41).astype(int).tolist()):
        if count == 1:
            started, rays = time.perf_counter(), 0
        bundle = pipeline.scene.camera(photo).generate_rays(camera_indices=0, keep_shape=True)
        rays += pipeline.model.render(bundle, look, normals=normals)["depth"].cpu().numel()
    return rays / (time.perf_counter() - started)


def matte_iou(pipeline: NerfwPipeline) -> float:
    """`transient_alpha` above one half against the true masks, pooled over every second training photo."""
    data = pipeline.datamanager.get_datapath()
    truth: Callable[[int], np.ndarray]
    if (data / "masks_true").is_dir():
        truth = lambda photo: np.array(Image.open(data / "masks_true" / pipeline.scene.names[photo])) > 127  # noqa: E731
    else:
        photos = records_of(pipeline.config.datamanager.dataparser.setup().get_dataparser_outputs("train")).photos
        truth = lambda photo: occluder_mask(photos[photo])  # noqa: E731
    both = either = 0
    for photo in pipeline.scene.splits["train"][1::2]:
        found, true = (pipeline.render_photo(photo)["transient_alpha"][..., 0] > 0.5).cpu().numpy(), truth(photo)
        both, either = both + (found & true).sum(), either + (found | true).sum()
    return float(both / either)


def faults(pipeline: NerfwPipeline) -> dict[str, float]:
    """The share of test pixels with no surface, and of eight training photos' pixels that plates would replace."""
    train, test = (pipeline.scene.splits[split] for split in ("train", "test"))
    holes = [(make_plates(pipeline, photo)["depth"] == 0).mean() for photo in test]
    matte = [(make_plates(pipeline, photo)["matte"] > 127).mean() for photo in train[:: max(1, len(train) // 8)][:8]]
    return {"holes": float(np.mean(holes)), "matte": float(np.mean(matte))}


def validation_scores(pipeline: NerfwPipeline) -> dict[str, float]:
    rows = []
    for photo in pipeline.scene.splits["val"]:
        outputs = pipeline.render_photo(photo)
        scores = score_photo(outputs["rgb"], pipeline.pixels(photo), pipeline.scene.protocol)
        rows.append([scores["psnr"], scores["ssim"], (outputs["accumulation"] < 0.5).float().mean().item()])
    return dict(zip(("psnr", "ssim", "holes"), np.mean(rows, 0).tolist(), strict=True))


def floater_share(pipeline: NerfwPipeline) -> float:
    """From cameras left out of training: the share of pixels that hit something, other than the ground, within half
    the distance to the nearest sparse points. Rays start at the lens, so no near plane hides anything."""
    shares = []
    for photo in pipeline.scene.splits["val"][::5]:
        rays = pipeline.scene.camera(photo).generate_rays(camera_indices=0, keep_shape=True)[::4, ::4].flatten()
        rays = rays.to(pipeline.device)
        bounds = pipeline.model.bounds
        limit = torch.minimum(
            bounds.clearance(rays.origins[:1]) / 2, 0.8 * bounds.to_ground(rays.origins, rays.directions)
        )
        rays.nears, rays.fars = torch.zeros_like(limit[:, None]), torch.full_like(limit[:, None], 1e3)
        shares.append((pipeline.model.march_rays(rays)["depth"][:, 0] < limit).float().mean().item())
    return float(np.mean(shares))


def save_sheet(pipeline: NerfwPipeline, path: Path) -> None:
    """Photo, static, transient, β and depth of five training photos and three held-out ones, to look at."""
    train, held_out = (pipeline.scene.splits[split] for split in ("train", "val"))
    photos = [*train[1 :: max(1, len(train) // 5)][:5], *held_out[:: max(1, len(held_out) // 3)][:3]]
    contact_sheet([(pipeline.render_photo(photo), pipeline.pixels(photo)) for photo in photos]).save(path)
