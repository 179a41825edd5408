"""Each method's default configuration, for a CPU or a GPU."""

from collections.abc import Callable
from typing import Any

from nerfstudio.configs.base_config import LoggingConfig, MachineConfig, ViewerConfig

from nerfw_ns.capture.collection import DEFAULT_MAX_SIDE
from nerfw_ns.data.datamanager import NerfwDataManagerConfig
from nerfw_ns.dataparsers.wild import NerfwDataParserConfig
from nerfw_ns.engine.config import NerfwTrainerConfig
from nerfw_ns.engine.pipeline import NerfwPipelineConfig
from nerfw_ns.engine.schedule import FusedAdamConfig, Schedule
from nerfw_ns.models.base import WildModelConfig
from nerfw_ns.models.nerfw import NerfwModelConfig
from nerfw_ns.models.paper import PaperModelConfig

_GRID_SAMPLING: dict[str, Any] = {"sparse_share": 0.0625, "pixel_candidates": 6}


def nerfw_config(cuda: bool) -> NerfwTrainerConfig:
    if not cuda:
        model = NerfwModelConfig(eval_num_rays_per_chunk=32768)
        optimizers = _grid_optimizers(model, cuda)
        return _config("nerfw", cuda, model, optimizers, steps=4_500, rays=8192, grows=True)
    model = NerfwModelConfig(
        eval_num_rays_per_chunk=32768,
        levels=12,
        log2_entries=20,
        shader_size=256,
        proposal_resolution=256,
        proposal_bins=256,
        proposal_interval=1,
        num_samples=48,
        max_split=1,
        transient_resolution=96,
        transient_log2_entries=22,
        recognition_patches_per_step=256,
    )
    return _config("nerfw", cuda, model, _grid_optimizers(model, cuda), steps=20_000, rays=16384)


def big_config(cuda: bool) -> NerfwTrainerConfig:
    model = NerfwModelConfig(
        eval_num_rays_per_chunk=32768 if cuda else 4096,
        levels=16,
        log2_entries=21,
        hidden_size=128,
        shader_size=512,
        proposal_resolution=256,
        proposal_bins=512,
        proposal_interval=1,
        num_samples=64,
        max_split=1,
        transient_resolution=128,
        transient_log2_entries=23,
        recognition_patches_per_step=256 if cuda else 64,
    )
    rays = 32768 if cuda else 2048
    return _config("nerfw-big", cuda, model, _grid_optimizers(model, cuda), steps=60_000, rays=rays, max_side=3200)


def paper_config(cuda: bool) -> NerfwTrainerConfig:
    adam = FusedAdamConfig(lr=5e-4, eps=1e-8, betas=(0.9, 0.999))
    optimizers = {"networks": {"optimizer": adam, "scheduler": Schedule(final=0.0, warmup_steps=0)}}
    model = PaperModelConfig(eval_num_rays_per_chunk=4096 if cuda else 512)
    return _config("nerfw-paper", cuda, model, optimizers, 300_000, 1024, 1100 if cuda else 400)


PRESETS: dict[str, Callable[[bool], NerfwTrainerConfig]] = {
    "nerfw": nerfw_config,
    "nerfw-big": big_config,
    "nerfw-paper": paper_config,
}


def _grid_optimizers(model: NerfwModelConfig, cuda: bool) -> dict[str, Any]:
    rates = {"grids": 1.5e-2, "networks": 6e-3, "codes": 1e-2}
    groups = {name: (FusedAdamConfig(lr=rate, eps=1e-15), Schedule("plateau")) for name, rate in rates.items()}
    # Decay empties the entries that few rays support. More would wipe faint detail. A larger grid spreads the same
    # gradient thinner.
    groups["grids"][0].weight_decay = 0.05 / (model.levels * model.features_per_level * 2**model.log2_entries)
    groups["layers"] = (
        FusedAdamConfig(lr=3e-2, eps=1e-15, weight_decay=1e-8 if cuda else 6e-8),
        Schedule("plateau"),
    )
    groups["layers"][0].touched_only = cuda
    groups["networks"][0].soap = not cuda  # On a GPU its launches would cost more than it gains.
    groups["clouds"] = (FusedAdamConfig(lr=5e-3, weight_decay=1e-6), Schedule("plateau"))
    groups["poses"] = (FusedAdamConfig(lr=5e-4, eps=1e-12), Schedule("plateau"))
    groups["proposal"] = (FusedAdamConfig(lr=0.15, eps=1e-9), Schedule("plateau", final=0.2))
    return {name: {"optimizer": adam, "scheduler": schedule} for name, (adam, schedule) in groups.items()}


def _config(
    name: str,
    cuda: bool,
    model: WildModelConfig,
    optimizers: dict[str, Any],
    steps: int,
    rays: int,
    max_side: int = DEFAULT_MAX_SIDE,
    grows: bool = False,
) -> NerfwTrainerConfig:
    data = NerfwDataManagerConfig(
        dataparser=NerfwDataParserConfig(max_side=max_side),
        train_num_rays_per_batch=rays,
        **(_GRID_SAMPLING if isinstance(model, NerfwModelConfig) else {"sparse_share": 0.0}),
    )
    return NerfwTrainerConfig(
        method_name=name,
        machine=MachineConfig(device_type="cuda" if cuda else "cpu"),
        max_num_iterations=steps,
        sized_for_steps=steps if grows else None,
        steps_per_save=0 if cuda else 2000,
        steps_per_eval_image=0 if cuda else 2000,
        minutes_per_save=2.0 if cuda else None,
        minutes_per_eval_image=1.0 if cuda else None,
        steps_per_eval_batch=0,
        steps_per_eval_all_images=0,
        mixed_precision=cuda,
        pipeline=NerfwPipelineConfig(datamanager=data, model=model),
        optimizers=optimizers,
        logging=LoggingConfig(steps_per_log=50, profiler="none"),
        viewer=ViewerConfig(websocket_host="127.0.0.1", max_num_display_images=128),
        vis="viewer+tensorboard",
        _preset=(PRESETS[name], cuda),
    )
