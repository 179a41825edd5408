"""The GPU presets on tensors without data: nothing on the wrong device, no wait inside a step, and room in 8 GB.

Fake CUDA tensors obey CUDA's autocast rules but cannot run backward without a driver. Meta tensors do the reverse.
"""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from device_watch import DeviceWatch
from torch._subclasses.fake_tensor import FakeTensorMode
from training import TINY, config_for

from nerfw_ns.data.sampler import WildPixelSampler
from nerfw_ns.evaluation.fitting import fit_look, left_half
from nerfw_ns.kernels import reference
from nerfw_ns.presets import big_config, nerfw_config, paper_config

triton = pytest.importorskip("triton", "3")
STEPS = [(nerfw_config, "triton"), (nerfw_config, "torch"), (paper_config, "triton")]


@pytest.fixture(autouse=True)
def idle_kernels():
    """A launch only checks its arguments. No tensor without data is left in a cache."""
    from nerfw_ns.kernels.triton_gpu import hash_grid

    def run(kernel, *arguments, **options):
        assert len({value.device for value in arguments if torch.is_tensor(value)}) == 1, kernel.__name__

    caches = (hash_grid._describe, reference._corners)
    for cache in caches:
        cache.cache_clear()
    with patch.object(type(hash_grid.encode_forward), "run", run), patch("torch.cuda.device_of"):
        yield
    for cache in caches:
        cache.cache_clear()


def gpu_pipeline(scene, preset, backend):
    """The GPU's sizes, still on the CPU."""
    from nerfw_ns.kernels.triton_gpu.backend import TritonBackend

    config = preset(cuda=True).pipeline
    config.datamanager.data, config.model.backend = scene, "torch"
    if preset is not paper_config:
        config.model.finest_resolution = 8192  # As for large photos. The demo's would leave most tables small.
    pipeline = config.setup(device="cpu")
    pipeline.model.kernels = TritonBackend if backend == "triton" else reference.TorchBackend
    return pipeline.train()


def move_to_meta(pipeline):
    """The sampler is built as for photos that fit on the device and have every kind of lens."""
    pipeline.model.to("meta")
    data = pipeline.datamanager
    sizes = (data.config.train_num_rays_per_batch, data.config.sparse_share)
    observations = data._parsed["train"][1].observations
    with DeviceWatch("meta", strict=False):
        sampler = WildPixelSampler(data._cache, data.train_dataset.cameras, observations, *sizes, torch.device("meta"))
    data.train_pixel_sampler = sampler


def step(pipeline, backward):
    with pipeline.model.fusing():
        outputs, losses, _ = pipeline.get_train_loss_dict(0)
    assert {value.dtype for value in (outputs["rgb"], *losses.values())} == {torch.float32}
    if backward:
        torch.stack(list(losses.values())).sum().backward()


@pytest.mark.parametrize(("preset", "backend"), [*STEPS, (big_config, "triton")])
def test_a_step_stays_on_the_device_and_fits_in_8_gb(demo_scene, preset, backend):
    pipeline = gpu_pipeline(demo_scene, preset, backend)
    move_to_meta(pipeline)
    step(pipeline, backward=False)  # The first step may copy constants.
    with DeviceWatch("meta", strict=True) as watch:
        step(pipeline, backward=True)
    trained = [value for group in pipeline.get_param_groups().values() for value in group]
    assert all(value.grad is not None for value in trained)
    # All in float32, with Adam's two averages. The photos take up to a third of the card, and CUDA itself 0.6 GB.
    needed = watch.peak + 3 * sum(value.nbytes for value in trained)
    print(f"{needed / 2**30:.2f} GiB, {watch.operations} operations")
    assert needed < (4.7 if preset is nerfw_config else 7) * 2**30


@contextmanager
def cuda_autocast():
    """`torch.autocast` switches itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.clear_autocast_cache()


@pytest.mark.parametrize(("preset", "backend"), STEPS)
def test_losses_are_float32_under_cuda_autocast(demo_scene, preset, backend):
    pipeline = gpu_pipeline(demo_scene, preset, backend)
    move_to_meta(pipeline)
    sampler = pipeline.datamanager.train_pixel_sampler
    sampler.device = torch.device("cuda", 0)
    with FakeTensorMode():
        relocate(pipeline.model, sampler)
        with cuda_autocast():
            step(pipeline, backward=False)
            with DeviceWatch("cuda", strict=True):
                step(pipeline, backward=False)


def relocate(model, sampler):
    """Swap every meta tensor for a fake CUDA one."""
    stores = [store for module in model.modules() for store in (module._parameters, module._buffers)]
    lenses = sampler.cast.lenses._asdict()
    for store in (*stores, vars(sampler), lenses):
        for name, value in store.items():
            if torch.is_tensor(value) and value.is_meta:
                store[name] = torch.empty(value.shape, dtype=value.dtype, device="cuda:0")
    sampler.cast.lenses = sampler.cast.lenses._replace(**lenses)


@pytest.mark.parametrize("preset", [nerfw_config, paper_config])
def test_fitting_and_rendering_mix_no_devices(demo_scene, preset):
    pipeline = gpu_pipeline(demo_scene, preset, "triton").eval()
    move_to_meta(pipeline)
    model, photo = pipeline.model, pipeline.scene.splits["test"][0]
    with DeviceWatch("meta", strict=False):
        look = fit_look(model, pipeline.scene.camera(photo), left_half(pipeline.pixels(photo)))
        outputs = pipeline.render_photo(0, normals=True)
        for_host = model.get_outputs_for_camera(pipeline.scene.camera(0))
    assert {value.device.type for value in (look, *outputs.values())} == {"meta"}
    assert {value.device.type for value in for_host.values()} == {"cpu"}
    assert {"normals", "beta"} <= set(outputs)


def test_the_trainer_scales_and_steps_without_reading_a_value(demo_scene, tmp_path):
    """GradScaler needs real tensors, so it runs on the CPU, where any read would be a wait on a GPU."""
    config = config_for(demo_scene, tmp_path, 10, rays=64, backend="torch", **TINY)
    config.optimizers["networks"] = nerfw_config(cuda=True).optimizers["networks"]
    trainer = config.setup()
    trainer.setup()
    trainer.grad_scaler = torch.amp.GradScaler("cpu")
    trainer.train_iteration(0)
    before = trainer.pipeline.model.field.geometry.grid.table.detach().clone()
    reads = {name: lambda *_, name=name: pytest.fail(f"the step calls {name}") for name in ("item", "tolist")}
    reads |= dict.fromkeys(("__bool__", "__float__", "__int__", "cpu"), reads["item"])
    with patch.multiple(torch.Tensor, **reads):
        trainer.train_iteration(1)
    assert not torch.equal(trainer.pipeline.model.field.geometry.grid.table, before)


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x + torch.ones(3), lambda x: torch.ones(3).to(x), lambda x: bool(x[0]), lambda x: x[x > 0]],
    ids=["host tensor", "upload", "branch", "mask"],
)
def test_the_watch_catches_mistakes(mistake):
    with pytest.raises(AssertionError), DeviceWatch("meta", strict=True):
        mistake(torch.ones(3, device="meta"))
