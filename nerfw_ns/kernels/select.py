"""Choosing a backend. Each is imported only when it is tried."""

import importlib
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal

import torch

from nerfw_ns.errors import InputError
from nerfw_ns.kernels.check import Sizes, WrongKernel, verify, verify_splatting
from nerfw_ns.kernels.reference import TorchBackend

BackendName = Literal["auto", "numba", "triton", "tcnn", "torch"]

_PREFERENCE: dict[str, tuple[BackendName, ...]] = {"cpu": ("numba",), "cuda": ("triton", "tcnn")}
"""What `auto` tries on each kind of device, before torch."""
_INSTALL = {
    "numba": "Install it with `pip install numba`",
    "triton": "It comes with torch's CUDA wheels for Linux (on Windows, `pip install triton-windows`), and needs "
    "a C compiler and Python's headers (on Debian and Ubuntu, `apt install gcc python3-dev`)",
    "tcnn": "Install tinycudann with `conda install -c conda-forge tiny-cuda-nn` or "
    "`pip install --no-build-isolation git+https://github.com/NVlabs/tiny-cuda-nn/#subdirectory=bindings/torch`",
}


class _Unusable(Exception):
    """Why a backend cannot be used, in one line, and what would cure it."""

    def __init__(self, reason: str, cure: str) -> None:
        super().__init__(reason)
        self.cure = cure


@cache
def select_backend(name: BackendName, device: torch.device, sizes: Sizes | None = None) -> TorchBackend:
    """A backend that works on the device. Triton and tinycudann must first agree with the reference there.

    Triton compiles other kernels for other `sizes`, so give those that will be used.
    """
    if name == "auto":
        return _best(device, sizes)
    if name not in _LOADERS:
        raise InputError(f"There is no backend {name!r}. Choose from auto, {', '.join(_LOADERS)}.")
    try:
        return _load(name, device, sizes)
    except _Unusable as problem:
        raise InputError(
            f"The {name} backend cannot be used: {problem}. {problem.cure}. "
            "`--pipeline.model.backend auto` picks one that works."
        ) from problem


def splatting_kernels(device: torch.device) -> tuple[TorchBackend, torch.device]:
    """Triton's on a CUDA GPU where they work, and else the CPU's."""
    if device.type == "cuda":
        try:
            verify_splatting(backend := select_backend("triton", device), device)
            return backend, device
        except Exception as error:  # Compilers fail with errors of every type.
            print(f"nerfw: fitting splats on the CPU, as Triton failed ({str(error)[:300]}).", file=sys.stderr)
    return select_backend("numba", torch.device("cpu")), torch.device("cpu")


def _best(device: torch.device, sizes: Sizes | None) -> TorchBackend:
    backend, reasons = TorchBackend(), []
    for name in _PREFERENCE.get(device.type, ()):
        try:
            backend = _load(name, device, sizes)
            break
        except _Unusable as problem:
            reasons.append(f"{name}: {problem}. {problem.cure}")
    if reasons:
        print(f"nerfw: falling back to the slower {backend.name} backend ({'; '.join(reasons)}).", file=sys.stderr)
    return backend


def _load(name: BackendName, device: torch.device, sizes: Sizes | None) -> TorchBackend:
    try:
        return _LOADERS[name](device, sizes)
    except _Unusable:
        raise
    except Exception as error:  # Compilers and native libraries fail with errors of every type.
        if isinstance(error, subprocess.CalledProcessError):  # Its text is only the compiler's long command.
            raise _Unusable("the C compiler failed", _INSTALL[name]) from error
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        raise _Unusable(lines[-1].rstrip(".")[:300] if lines else type(error).__name__, _INSTALL[name]) from error


def _numba(device: torch.device, sizes: Sizes | None) -> TorchBackend:
    if device.type != "cpu":
        raise _Unusable(f"it runs on a CPU, not on {device.type}", "Give `--machine.device-type cpu`")
    from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend

    return NumbaBackend()


def _triton(device: torch.device, sizes: Sizes | None) -> TorchBackend:
    if (version := importlib.import_module("triton").__version__).startswith(("1.", "2.")):
        raise _Unusable(f"Triton {version} is too old", "Triton 3 comes with torch 2.4 and newer")
    from nerfw_ns.kernels.triton_gpu.backend import TritonBackend
    from nerfw_ns.kernels.triton_gpu.launch import INTERPRETED

    if device.type != "cuda" and not (device.type == "cpu" and INTERPRETED):
        cure = "To debug its kernels on a CPU, very slowly, set TRITON_INTERPRET=1"
        raise _Unusable(f"it runs on a CUDA GPU, not on {device.type}", cure)
    return _verified(TritonBackend(), device, sizes)


def _tcnn(device: torch.device, sizes: Sizes | None) -> TorchBackend:
    if device.type != "cuda":
        raise _Unusable(f"it runs on a CUDA GPU, not on {device.type}", f"{_INSTALL['tcnn']}, on a machine with one")
    from nerfw_ns.kernels.tcnn import TcnnBackend

    library, rest = importlib.import_module("tinycudann"), TorchBackend()
    with suppress(InputError):
        rest = select_backend("triton", device, sizes)
    return _verified(TcnnBackend(library, rest), device, sizes)


def _verified(backend: TorchBackend, device: torch.device, sizes: Sizes | None) -> TorchBackend:
    try:
        verify(backend, device, sizes)
    except WrongKernel as error:
        raise _Unusable(str(error), "Please report this, with your GPU and your torch version") from error
    return backend


_LOADERS: dict[str, Callable[[torch.device, Sizes | None], TorchBackend]] = {
    "numba": _numba,
    "triton": _triton,
    "tcnn": _tcnn,
    "torch": lambda device, sizes: TorchBackend(),
}
