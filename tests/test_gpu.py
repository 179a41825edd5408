"""What only a real GPU can show."""

import importlib.util

import kernel_cases
import pytest
import torch
from test_splatting import check_blend
from training import command, config_for

import nerfw_ns
from nerfw_ns.engine.checkpoints import find_checkpoint, unpack_model
from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.kernels.check import Sizes, compare
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.select import select_backend, splatting_kernels
from nerfw_ns.presets import nerfw_config, paper_config
from nerfw_ns.storage import load_file

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda", 0)
NO_TCNN = pytest.mark.skipif(importlib.util.find_spec("tinycudann") is None, reason="needs a CUDA GPU and tinycudann")
BACKENDS = ["triton", pytest.param("tcnn", marks=NO_TCNN)]


def gpu_config(scene, output, steps, preset=nerfw_config, **model):
    rays = preset(cuda=True).pipeline.datamanager.train_num_rays_per_batch
    return config_for(scene, output, steps, rays, lambda cuda: preset(cuda=True), **model)


def test_auto_is_triton():
    assert select_backend("auto", CUDA).name == "triton"


@pytest.mark.parametrize("name", BACKENDS)
def test_kernels_match_the_reference(name):
    backend = select_backend(name, CUDA)
    for features in (1, 2, 4, 8):
        kernel_cases.check_encode(backend, features, CUDA)
    for density_bias in (-2.0, 4.0, 10.0):
        kernel_cases.check_integrate(backend, density_bias, CUDA)
    kernel_cases.check_sample(backend, 2.0, CUDA)
    kernel_cases.check_proposal_loss(backend, CUDA)


@pytest.mark.parametrize(("samples", "bins", "hidden"), [(32, 192, 64), (64, 256, 128)])
def test_triton_matches_with_many_programs_contending(samples, bins, hidden):
    sizes = Sizes(4096, samples, bins, hidden, GridLayout.build(12, 4, 16, 1.6, 15))
    for kernel, error, tolerance in compare(select_backend("triton", CUDA), CUDA, sizes):
        assert error <= tolerance, kernel


@pytest.mark.parametrize("preset", [nerfw_config, paper_config])
def test_a_step_never_waits_for_the_gpu(demo_scene, tmp_path, preset):
    trainer = gpu_config(demo_scene, tmp_path, 10, preset).setup()
    trainer.setup()
    trainer.train_iteration(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss, _, _ = trainer.train_iteration(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("preset", [nerfw_config, paper_config])
def test_the_fused_step_and_its_graph_pass_their_checks(demo_scene, tmp_path, preset):
    trainer = gpu_config(demo_scene, tmp_path, 100, preset).setup()
    trainer.setup()
    for step in range(30):
        trainer.train_iteration(step)
    assert trainer.pipeline.model.kernels().compiler is not None
    assert trainer._replays.active, trainer._replays.failure


@pytest.mark.parametrize("name", [*BACKENDS, "torch"])
def test_a_run_learns_within_8_gb_and_renders_the_same_on_a_cpu(demo_scene, tmp_path, name):
    torch.cuda.reset_peak_memory_stats()
    config = gpu_config(demo_scene, tmp_path, 500, backend=name)
    run = train(config)
    assert torch.cuda.max_memory_allocated() < 7 * 2**30
    on_gpu = open_run(run)
    assert on_gpu.get_average_eval_image_metrics(0)["psnr"] > 18

    config.pipeline.model.backend = "auto"
    on_cpu = config.pipeline.setup(device="cpu").eval()
    _, checkpoint = find_checkpoint(run.parent / "nerfstudio_models", None)
    unpack_model(on_cpu.model, load_file(checkpoint)["pipeline"], checkpoint)
    assert (on_gpu.render_photo(0)["rgb"].cpu() - on_cpu.render_photo(0)["rgb"]).abs().mean() < 0.5 / 255


def test_splats_are_fitted_on_the_gpu(demo_run, tmp_path):
    kernels, device = splatting_kernels(CUDA)
    assert device == CUDA
    check_blend(kernels.blend, device=CUDA)
    nerfw_ns.open_run(demo_run).export(tmp_path / "scene.ply", quality="draft")
    assert (tmp_path / "scene.ply").stat().st_size > 1e6


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_two_gpus_train_through_the_hosts_launcher(demo_scene, tmp_path):
    flags = ["--machine.num-devices", 2, "--max-num-iterations", 50, "--vis", "tensorboard"]
    command("ns-train", "nerfw", "--data", demo_scene, "--output-dir", tmp_path, *flags)
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == ["step-000000049.ckpt"]
