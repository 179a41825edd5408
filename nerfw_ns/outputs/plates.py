"""Clean plates: each photo's static scene, its occluders, the photo without them, and its depth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from rich.console import Console
from rich.progress import track

from nerfw_ns.data.stems import output_stems
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.evaluation.scoring import to_uint8
from nerfw_ns.files import staged_folder
from nerfw_ns.outputs.matte import occluder_matte
from nerfw_ns.outputs.views import resized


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
    """`static`, `matte`, `cleaned` and `depth`."""
    model, camera = pipeline.model, pipeline.scene.camera(photo)
    pixels = torch.tensor(pipeline.datamanager.load_original(photo)) if full_size else pipeline.pixels(photo)
    rays = resized(camera, pixels.shape[1], pixels.shape[0]).generate_rays(camera_indices=0, keep_shape=True)
    outputs = {name: value.cpu() for name, value in model.render(rays, model.look_of(photo), photo).items()}
    along_axis = -(rays.directions * camera.camera_to_worlds[0, :, 2]).sum(-1, keepdim=True)
    depth = outputs["depth"] * along_axis / pipeline.scene.scale * (outputs["accumulation"] > 0.5)
    matte = to_uint8(occluder_matte(outputs, pixels))
    cleaned = to_uint8(torch.lerp(pixels[..., :3] / 255, outputs["rgb"], matte[..., None] / 255))
    plates = {"static": to_uint8(outputs["rgb"]), "matte": matte, "cleaned": cleaned, "depth": depth[..., 0].float()}
    return {kind: plate.numpy() for kind, plate in plates.items()}
