"""Triton builds every kernel for real GPUs, specialised just as a launch would specialise it."""

import os
import re
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from kernel_cases import random_spacing
from workers import worker

from nerfw_ns.kernels.check import _of_every_kind
from nerfw_ns.kernels.fusion import fusing
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import DensityNetwork, Proposal, Touched

pytest.importorskip("triton", "3")
KERNELS = {
    *("encode_forward", "encode_table_gradient", "encode_position_gradient", "composite_forward", "composite_backward"),
    *("integrate_forward", "integrate_backward", "proposal_shares", "cut_intervals"),
    *("proposal_loss_forward", "proposal_loss_backward", "update_touched", "rowwise"),
    *("blend_forward", "blend_backward"),
}


def compile_all(cache, capability, rays, samples, bins, hidden, features, half, aligned):
    """Each kernel's PTX, by name. Nothing runs, so the tensors hold rubbish."""
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    import triton
    from triton.backends.compiler import GPUTarget

    from nerfw_ns.kernels.triton_gpu.backend import TritonBackend

    gpu = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(gpu)
    built, run = {}, triton.JITFunction.run

    def build(kernel, *arguments, **options):
        if not aligned:
            arguments = [value.new_empty(2)[1:] if torch.is_tensor(value) else value for value in arguments]
        result = run(kernel, *arguments, **{**options, "warmup": True})
        assert result.asm["cubin"]
        built[kernel.__name__] = result.asm["ptx"]

    backend, layout = TritonBackend(), GridLayout.build(2, features, 5, 4.1, 9)
    shapes = [(4, 4, 4), (layout.num_parameters,), (2 * features, hidden), (hidden,), (hidden,), (1,)]
    grid, table, *net = (torch.zeros(shape, requires_grad=True) for shape in shapes)
    spacing, jitter, proposal = random_spacing(rays), torch.rand(rays), Proposal(grid, bins, 2.0)
    with patch.object(triton.JITFunction, "run", build):
        with torch.autocast("cpu", torch.float16, enabled=half):
            cut = backend.sample(spacing, proposal, jitter, samples)
            widths = cut.widths if half else None
            encoded = backend.encode_faded(cut.positions.view(-1, 3).requires_grad_(), widths, table, layout)
            weights, summed = backend.integrate(encoded, cut.lengths, DensityNetwork(*net))
            static, _ = backend.composite(weights, weights if half else None)
            loss = backend.proposal_loss(spacing, proposal, jitter, cut.edges, weights)
            rows = torch.ones(5, 3, requires_grad=True)
            with fusing(backend.compiler):
                fused, _ = _of_every_kind(summed[:, :1].expand(-1, 3) * 1, jitter.long(), table=rows)
        (loss + static.sum() + fused.sum()).backward()
        backend.blend(torch.rand(rays, 10, requires_grad=True), rays, samples).sum().backward()
        backend.update_touched(Touched(*torch.ones(4, 64)), *torch.ones(3), 0.1, 0.01, 1e-15, 1e-8)
    return built


def compiled(*arguments):
    built = worker("compiler").submit(compile_all, *arguments).result(timeout=600)
    assert set(built) == KERNELS
    for name, ptx in built.items():
        assert f".target sm_{arguments[1]}" in ptx
        # The sine in `_of_every_kind` reduces a huge angle in float64.
        assert ".f64" not in ptx or name == "rowwise", f"{name} computes in float64"
        scatters = name in ("encode_table_gradient", "proposal_loss_backward", "rowwise", "blend_backward")
        assert bool(re.search(r"(atom|red)\.global\S*\.add\S*\.f32", ptx)) == scatters, name
    return built


def test_the_gpu_preset_compiles_for_sm_90_with_vector_loads_and_atomics(tmp_path):
    built = compiled(tmp_path, 90, 16, 32, 192, 64, 4, True, True)
    assert len(re.findall(r"ld\.global\S*\.v4\.", built["encode_forward"])) >= 8
    assert len(re.findall(r"(?:atom|red)\.global\S*\.v4\.f32", built["encode_table_gradient"])) == 8


def test_the_big_preset_compiles_for_sm_80_without_alignment(tmp_path):
    compiled(tmp_path, 80, 3, 64, 256, 128, 4, False, False)


def test_sizes_of_one_compile(tmp_path):
    """Triton may turn an argument of 1 into a constant, which has none of a tensor's methods."""
    compiled(tmp_path, 80, 1, 1, 1, 1, 1, True, True)
