"""Which backend runs, what the user is told, and the start-up check."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from workers import interpreted

from nerfw_ns.errors import InputError
from nerfw_ns.kernels import select
from nerfw_ns.kernels.check import WrongKernel, verify
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.select import select_backend

CPU, CUDA, MPS = torch.device("cpu"), torch.device("cuda", 0), torch.device("mps")
TRITON = "nerfw_ns.kernels.triton_gpu.backend"


@pytest.fixture
def triton():
    return pytest.importorskip("triton", "3")


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    """No choice is remembered, tinycudann is absent, and a check meant for a GPU runs on the CPU."""
    monkeypatch.setitem(sys.modules, "tinycudann", None)
    monkeypatch.setattr(select, "verify", lambda backend, device, sizes: verify(backend, CPU, sizes))
    select_backend.cache_clear()
    yield
    select_backend.cache_clear()


class Sound(TorchBackend):
    name = "triton"


def steeper(value):
    """The same value, with a gradient 1% too large."""
    return value + 0.01 * (value - value.detach())


class WrongTableGradient(Sound):
    def encode(self, positions, table, layout):
        return super().encode(positions, steeper(table), layout)


class WrongPositionGradient(Sound):
    def encode(self, positions, table, layout):
        return super().encode(steeper(positions), table, layout)


class WrongOnlyInHalf(Sound):
    def encode(self, positions, table, layout):
        return super().encode(positions, table, layout) * (torch.nan if torch.is_autocast_enabled("cpu") else 1)


class SeparateTransmittance(Sound):
    def composite(self, static, transient=None):
        return super().composite(static)[0], None if transient is None else super().composite(transient)[0]


class IgnoresJitter(Sound):
    def sample(self, spacing, proposal, jitter, count):
        return super().sample(spacing, proposal, torch.full_like(jitter, 0.5), count)


class WrongProposalGradient(Sound):
    def proposal_loss(self, *arguments):
        return steeper(super().proposal_loss(*arguments))


class DropsTheLastRay(Sound):
    def integrate(self, encoded, lengths, net):
        return super().integrate(encoded, torch.cat([lengths[:-1], 0 * lengths[-1:]]), net)


@pytest.mark.parametrize(
    ("backend", "kernel"),
    [
        (WrongTableGradient, "hash grid differs"),
        (WrongPositionGradient, "hash grid differs"),
        (WrongOnlyInHalf, "hash grid in float16"),
        (SeparateTransmittance, "joint compositing"),
        (IgnoresJitter, "sampling"),
        (WrongProposalGradient, "proposal loss"),
        (DropsTheLastRay, "density network"),
    ],
)
def test_the_check_names_a_wrong_kernel(backend, kernel):
    with pytest.raises(WrongKernel, match=kernel):
        verify(backend(), CPU)


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_check_works_in_any_mode_and_leaves_the_random_state(mode):
    state = torch.get_rng_state()
    with mode():
        verify(Sound(), CPU)
        with pytest.raises(WrongKernel, match="hash grid differs"):
            verify(WrongTableGradient(), CPU)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("device", "name"), [(CPU, "numba"), (CUDA, "triton"), (MPS, "torch")])
def test_auto_quietly_takes_the_best_for_the_device(device, name, monkeypatch, capsys, triton):
    monkeypatch.setattr(f"{TRITON}.TritonBackend", Sound)
    assert select_backend("auto", device).name == name
    assert select_backend("auto", device) is select_backend("auto", device)
    assert not capsys.readouterr().err


class DoesNotCompile(Sound):
    def encode(self, *arguments):
        raise RuntimeError("at 12:4:\n    some source\nFailed to find C compiler.\n")


@pytest.mark.parametrize(
    ("backend", "reason", "cure"),
    [(WrongTableGradient, "hash grid differs", "report"), (DoesNotCompile, "find C compiler", "needs a C compiler")],
)
def test_a_broken_backend_is_passed_over_in_one_line_or_refused(backend, reason, cure, monkeypatch, capsys, triton):
    monkeypatch.setattr(f"{TRITON}.TritonBackend", backend)
    assert select_backend("auto", CUDA).name == "torch"
    select_backend("auto", CUDA)
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line and cure in line
    assert "tinycudann" in line
    with pytest.raises(InputError, match=f"{reason}.*{cure}"):
        select_backend("triton", CUDA)


def test_auto_does_without_numba(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "nerfw_ns.kernels.numba_cpu.backend", None)
    assert select_backend("auto", CPU).name == "torch"
    assert "numba" in capsys.readouterr().err
    with pytest.raises(InputError, match="pip install numba"):
        select_backend("numba", CPU)


@pytest.mark.parametrize(
    ("name", "device", "message"),
    [
        ("numba", CUDA, "runs on a CPU, not on cuda"),
        ("numba", MPS, "runs on a CPU, not on mps"),
        ("triton", CPU, "runs on a CUDA GPU, not on cpu.*TRITON_INTERPRET=1"),
        ("triton", MPS, "not on mps"),
        ("tcnn", CPU, "not on cpu.*tiny-cuda-nn"),
        ("tcnn", CUDA, "pip install --no-build-isolation git.*tiny-cuda-nn"),
        ("cutlass", CUDA, "no backend 'cutlass'"),
    ],
)
def test_a_backend_that_cannot_run_says_why_and_what_to_do(name, device, message, triton):
    with pytest.raises(InputError, match=message):
        select_backend(name, device)


def test_an_old_triton_is_named(monkeypatch, triton):
    monkeypatch.setattr(triton, "__version__", "2.1.0")
    with pytest.raises(InputError, match=r"Triton 2\.1\.0 is too old"):
        select_backend("triton", CUDA)


def test_missing_triton_says_where_to_get_it(monkeypatch, triton):
    monkeypatch.setitem(sys.modules, TRITON, None)
    with pytest.raises(InputError, match="comes with torch"):
        select_backend("triton", CUDA)


def names_on_the_cpu():
    select_backend.cache_clear()
    with torch.inference_mode(), torch.autocast("cpu"):
        return [select_backend(name, CPU).name for name in ("triton", "auto")]


def test_the_interpreter_lets_triton_run_on_a_cpu_if_asked(triton):
    assert interpreted(names_on_the_cpu) == ["triton", "numba"]


def test_a_read_only_home_keeps_the_fast_backend_and_says_what_it_costs(tmp_path):
    (tmp_path / "file").touch()
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserWideCacheLocator", "XDG_CACHE_HOME": str(tmp_path / "file")}
    script = (
        "import torch; from nerfw_ns.kernels.select import *; print(select_backend('auto', torch.device('cpu')).name)"
    )
    result = subprocess.run([sys.executable, "-c", script], env=os.environ | nowhere, capture_output=True, text=True)
    assert result.stdout.strip() == "numba" and "NUMBA_CACHE_DIR" in result.stderr
