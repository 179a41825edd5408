"""Time the training step of one of nerfstudio's own methods. The last line printed is JSON.

python benchmarks/stock.py phototourism DATA --steps 12 --device cpu
"""

import copy
import json
import tempfile
import time
from pathlib import Path
from typing import Literal
from unittest import mock

import torch
import tyro


def main(
    method: str,
    data: Path,
    /,
    steps: int = 12,
    device: Literal["cpu", "cuda"] = "cpu",
    downscale_factor: int = 2,
) -> None:
    """Train a stock method at its default settings on the photos that `nerfw-data` reads."""
    rate = rays_per_second(method, data, steps, device, downscale_factor)
    print(json.dumps({"method": method, "rays_per_second": rate}))


def rays_per_second(method: str, data: Path, steps: int, device: str, downscale_factor: float) -> float:
    from nerfstudio.configs.method_configs import method_configs
    from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig
    from nerfstudio.data.datasets.base_dataset import InputDataset

    from nerfw_ns.capture.photos import load_photo
    from nerfw_ns.dataparsers.outputs import records_of
    from nerfw_ns.dataparsers.wild import NerfwDataParserConfig

    config = copy.deepcopy(method_configs[method])
    rays = config.pipeline.datamanager.train_num_rays_per_batch
    parser = NerfwDataParserConfig(data=data, downscale_factor=downscale_factor)
    config.pipeline.datamanager = VanillaDataManagerConfig(dataparser=parser, train_num_rays_per_batch=rays)
    config.machine.device_type, config.vis, config.timestamp = device, "tensorboard", "stock"
    config.logging.local_writer.enable = False

    def downscaled(dataset: InputDataset, index: int) -> object:
        return load_photo(records_of(dataset._dataparser_outputs).photos[index])[..., :3].copy()

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity"),  # It would download weights.
        mock.patch.object(InputDataset, "get_numpy_image", downscaled),
    ):
        config.output_dir = Path(scratch)
        trainer = config.setup(local_rank=0, world_size=1)
        trainer.setup()
        trainer.pipeline.train()
        # Timed as late in a run, when the method is at its fastest.
        first = 10_000
        warmup = 20 if device == "cuda" else 1
        for step in range(first, first + warmup + steps):
            if step == first + warmup:
                started = _now(device)
            _train_step(trainer, step)
        return rays * steps / (_now(device) - started)


def _train_step(trainer: object, step: int) -> None:
    from nerfstudio.engine.callbacks import TrainingCallbackLocation

    for callback in trainer.callbacks:
        callback.run_callback_at_location(step, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
    trainer.train_iteration(step)
    for callback in trainer.callbacks:
        callback.run_callback_at_location(step, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)


def _now(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


if __name__ == "__main__":
    tyro.cli(main)
