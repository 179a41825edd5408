"""Spreading a kernel over threads.

A task is a C function of `part`, `parts`, and then pointers and integers, which does its part of the work. One
parallel loop calls them all, because numba takes seconds to compile each such loop.
"""

import ctypes
import inspect
import threading
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from torch import Tensor

from nerfw_ns.kernels.numba_cpu.launch import launch, threads
from nerfw_ns.kernels.numba_cpu.simd import CAN_CACHE, FAST_MATH, kernel, prange, primitive, signed

Floats = Annotated[Any, torch.float32]
Integers = Annotated[Any, torch.int64]
Words = Annotated[Any, torch.int32]
_POINTERS = {Floats: types.float32, Integers: types.int64, Words: types.int32}
_TYPES = {kind: types.CPointer(element) for kind, element in _POINTERS.items()} | {int: types.int64}
_MOST_ARGUMENTS = 20
"""Every task is called with so many. In C the caller clears them away, so a function may take fewer."""
_compiling = threading.Lock()


def task(function: Callable[..., None]) -> Callable[..., None]:
    """The result takes `parts` and the further arguments, and compiles when it is first called.

    Tensors that the task writes to must be contiguous and of its type; others are converted. An integer is an address.
    """
    kinds = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    dtypes = [getattr(kind, "__metadata__", (None,))[0] for kind in kinds[2:]]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kinds))
    assert len(dtypes) <= _MOST_ARGUMENTS

    @cache
    def compiled() -> tuple[Any, Any]:
        with _compiling:
            result = numba.cfunc(types.void(*(_TYPES[kind] for kind in kinds)), cache=CAN_CACHE, **FAST_MATH)(function)
        return result, result.address

    def run(parts: int, *arguments: Tensor | int) -> None:
        held: list[Any] = [
            value.detach().to(dtype).contiguous() if isinstance(value, Tensor) else value
            for value, dtype in zip(arguments, dtypes, strict=True)
        ]
        words = [value if isinstance(value, int) else value.data_ptr() for value in held]
        if threads() == 1 or parts == 1:
            for part in range(parts):
                signature(compiled()[1])(part, parts, *words)
        else:
            launch(_spread, compiled()[1], parts, np.array(words + [0] * (_MOST_ARGUMENTS - len(words)), np.int64))

    run.__name__ = function.__name__
    return run


@primitive
def _call(typing: Any, address: Any, part: Any, parts: Any, words: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, data = ir.IntType(64), context.make_array(words)(context, builder, args[3]).data
        further = [builder.load(builder.gep(data, [word(at)])) for at in range(_MOST_ARGUMENTS)]
        kind = ir.FunctionType(ir.VoidType(), [word] * (2 + _MOST_ARGUMENTS))
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), [args[1], args[2], *further])

    return types.void(types.int64, types.int64, types.int64, words), emit


@kernel
def _spread(address: int, parts: int, words: np.ndarray) -> None:
    for part in prange(parts):
        _call(address, signed(part), parts, words)
