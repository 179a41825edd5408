"""Whole photos, for the host's viewer, renderer and exporters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from nerfw_ns.capture.stems import output_stems
from nerfw_ns.errors import exit_on_input_error
from nerfw_ns.host.calls import dataset_render_camera_idx, viewer_is_drawing_cameras
from nerfw_ns.scene import Scene

FUSION_VIEWS = 96
FUSION_SIDE = 384
OVERVIEWS = 6
OVERVIEW_DISTANCE = 3.0


class PhotoDataset(InputDataset):
    """One split of a scene."""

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
        # `ns-export tsdf` takes its views from here, and needs them all of one size. `ns-render dataset` names its
        # files after these, with their suffixes replaced.
        stems = output_stems(scene.names)
        for_host = {
            "cameras": _fusion_cameras(cameras),
            "image_filenames": [Path(f"{stems[photo]}.png") for photo in self.photos],
        }
        self._dataparser_outputs = DataparserOutputs(**{**vars(self.outputs), **for_host})
        if (look := dataset_render_camera_idx()) is not None:
            self.cameras.metadata = {**(cameras.metadata or {}), "cam_idx": torch.full((len(cameras), 1), look)}

    @property
    def image_filenames(self) -> list[Path]:
        return self.outputs.image_filenames

    @exit_on_input_error()
    def get_numpy_image(self, image_idx: int) -> UInt8[np.ndarray, "height width 3"]:
        if viewer_is_drawing_cameras():
            return self.scene.thumbnail(self.photos[image_idx])
        return np.array(self.load(self.photos[image_idx])[..., :3])

    def get_data(self, image_idx: int, image_type: Any = "float32") -> dict[str, Any]:
        image = torch.from_numpy(self.get_numpy_image(image_idx))
        return {"image_idx": image_idx, "image": image if image_type == "uint8" else image / 255}


class SpiralStart(FixedIndicesEvalDataloader):
    """`ns-render spiral` starts from this loader's first camera, and rolls it by an angle that follows its heading.

    A camera facing +y would come out upside down. This one is rolled the other way first, and needs no photo.
    """

    def get_camera(self, image_idx: int = 0) -> tuple[Cameras, dict[str, Any]]:
        camera = self.cameras[image_idx : image_idx + 1]
        right, up, back, position = camera.camera_to_worlds[0].unbind(-1)
        sine, cosine = F.normalize(back[:2], dim=0)
        pose = torch.stack([cosine * right + sine * up, cosine * up - sine * right, back, position], -1)
        return Cameras(pose[None], camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height), {}


def _fusion_cameras(cameras: Cameras) -> Cameras:
    """Square pinhole views from a spread of the cameras, each as wide as its photo's longer side.

    The host takes space that no view sees for solid, which would put walls in the sky. So a few views of the whole
    box come first, from the same sides. Later views count for more.
    """
    chosen = cameras[torch.linspace(0, len(cameras) - 1, min(len(cameras), FUSION_VIEWS)).long()]
    focals = chosen.fx * FUSION_SIDE / torch.maximum(chosen.width, chosen.height)
    rotations = chosen.camera_to_worlds[:: max(1, len(chosen) // OVERVIEWS), :, :3]
    positions = OVERVIEW_DISTANCE * rotations[:, :, 2:]
    positions[:, 2] = positions[:, 2].clamp(min=0.5)
    poses = torch.cat([torch.cat([rotations, positions], -1), chosen.camera_to_worlds])
    focals = torch.cat([torch.full((len(rotations), 1), 0.6 * FUSION_SIDE), focals])
    centre = FUSION_SIDE / 2
    return Cameras(poses, focals, focals, centre, centre, FUSION_SIDE, FUSION_SIDE)
