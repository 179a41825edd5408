"""Clean plates: each photo's static scene, its occluders, the photo without them, and its depth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from PIL import Image
from rich.console import Console
from rich.progress import track
from torch import Tensor

from nerfw_ns.data.stems import output_stems
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.files import staged_folder
from nerfw_ns.outputs.views import resized

FAINT, SOLID = 0.25, 0.5
"""Transient opacity below the first is noise, and above the second a whole occluder."""
GROWTH = 0.006
"""The matte grows by this share of the photo's longer side, to take in an occluder's fringe."""


def write_plates(
    pipeline: NerfwPipeline,
    photos: Sequence[int],
    folder: Path,
    full_size: bool = False,
    depth_format: Literal["npy", "tiff"] = "npy",
) -> None:
    stems = output_stems(pipeline.scene.names)
    with staged_folder(folder) as draft:
        for photo in track(photos, "Making plates", console=Console(stderr=True)):
            for kind, plate in make_plates(pipeline, photo, full_size).items():
                path = draft / kind / f"{stems[photo]}.{depth_format if kind == 'depth' else 'png'}"
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.suffix == ".npy":
                    np.save(path, plate)
                else:
                    Image.fromarray(plate).save(path)


def make_plates(pipeline: NerfwPipeline, photo: int, full_size: bool = False) -> dict[str, np.ndarray]:
    """`static` and `depth`; and `matte` and `cleaned` where the transient field has seen the photo."""
    model, camera = pipeline.model, pipeline.scene.camera(photo)
    pixels = torch.tensor(pipeline.datamanager.load_original(photo)) if full_size else pipeline.pixels(photo)
    rays = resized(camera, pixels.shape[1], pixels.shape[0]).generate_rays(camera_indices=0, keep_shape=True)
    outputs = {name: value.cpu() for name, value in model.render(rays, model.look_of(photo), photo).items()}
    along_axis = -(rays.directions * camera.camera_to_worlds[0, :, 2]).sum(-1, keepdim=True)
    depth = outputs["depth"] * along_axis / pipeline.scene.scale * (outputs["accumulation"] > 0.5)
    plates = {"static": to_uint8(outputs["rgb"]), "depth": depth[..., 0].float()}
    if "transient_alpha" in outputs:
        matte = to_uint8(occluder_matte(outputs["transient_alpha"][..., 0], pixels[..., 3]))
        cleaned = torch.lerp(pixels[..., :3] / 255, outputs["rgb"], matte[..., None] / 255)
        plates |= {"matte": matte, "cleaned": to_uint8(cleaned)}
    return {kind: plate.numpy() for kind, plate in plates.items()}


def occluder_matte(
    alpha: Float[Tensor, "height width"], counts: UInt8[Tensor, "height width"]
) -> Float[Tensor, "height width"]:
    """1 on occluders and on pixels that the photo's mask excludes, exactly 0 away from them, and soft between."""
    solid = torch.where(counts == 0, 1, ((alpha - FAINT) / (SOLID - FAINT)).clamp(0, 1))
    reach = max(1, round(GROWTH * max(alpha.shape)))
    grown = solid[None]
    for pool in (F.max_pool2d, F.avg_pool2d):
        for window, padding in (((2 * reach + 1, 1), (0, 0, reach, reach)), ((1, 2 * reach + 1), (reach, reach, 0, 0))):
            grown = pool(F.pad(grown, padding, mode="replicate"), window, stride=1)
    return grown[0]
