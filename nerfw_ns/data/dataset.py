"""Whole photos, for the host's viewer, renderer and exporters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset

from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.scene import Scene

FUSION_VIEWS = 96
FUSION_SIDE = 384


class PhotoDataset(InputDataset):
    """One split of a scene."""

    thumbnails_suffice = False
    """Serve a thumbnail when a photo is out of reach. Set where the only reader is the viewer, drawing cameras."""

    def __init__(self, scene: Scene, split: str, load: Callable[[int], UInt8[np.ndarray, "height width 4"]]) -> None:
        self.scene, self.photos, self.load = scene, scene.splits[split], load
        # nerfstudio cannot hold zero cameras; an empty split keeps one that no index reaches.
        cameras = scene.cameras[torch.tensor(self.photos or [0])]
        self.outputs = DataparserOutputs(
            image_filenames=[Path(scene.paths[photo]) for photo in self.photos],
            cameras=cameras,
            metadata={},
            dataparser_transform=scene.transform,
            dataparser_scale=scene.scale,
        )
        super().__init__(self.outputs)
        # `ns-export tsdf` takes its views from here, and needs them all of one size.
        self._dataparser_outputs = DataparserOutputs(**{**vars(self.outputs), "cameras": _fusion_cameras(cameras)})

    @exit_on_input_error()
    def get_numpy_image(self, image_idx: int) -> UInt8[np.ndarray, "height width 3"]:
        try:
            return np.array(self.load(self.photos[image_idx])[..., :3])
        except InputError:
            if not self.thumbnails_suffice:
                raise
            return self.scene.thumbnail(self.photos[image_idx])

    def get_data(self, image_idx: int, image_type: Any = "float32") -> dict[str, Any]:
        image = torch.from_numpy(self.get_numpy_image(image_idx))
        return {"image_idx": image_idx, "image": image if image_type == "uint8" else image / 255}


def _fusion_cameras(cameras: Cameras) -> Cameras:
    """Square pinhole views from a spread of the cameras, each as wide as its photo's longer side."""
    chosen = cameras[torch.linspace(0, len(cameras) - 1, min(len(cameras), FUSION_VIEWS)).long()]
    focal = chosen.fx * FUSION_SIDE / torch.maximum(chosen.width, chosen.height)
    centre = FUSION_SIDE / 2
    return Cameras(chosen.camera_to_worlds, focal, focal, centre, centre, FUSION_SIDE, FUSION_SIDE)
