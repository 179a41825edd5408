"""Explicit float32 vectors for numba, whose own vectoriser cannot keep a row of a matrix in registers.

A vector has any power-of-two number of lanes, fixed at compile time. LLVM splits it into whatever registers the
processor has. Indices count scalars from a pointer or the start of a C-contiguous array, and nothing checks them.

numba's disk cache watches only a kernel's own file: after editing this one, delete `__pycache__`.
"""

import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


def _can_cache() -> bool:
    """numba refuses to compile at all if it is asked to cache and finds no folder that it may write."""
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        print(
            "nerfw: no folder for compiled kernels can be written, so every start compiles them again. "
            "Set NUMBA_CACHE_DIR to a writable folder to save that time.",
            file=sys.stderr,
        )
        return False
    return True


CAN_CACHE = _can_cache()
FAST_MATH: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
_INNER: dict[str, Any] = FAST_MATH | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Callable[..., Any] = numba.njit(cache=CAN_CACHE, parallel=True, nogil=True, **FAST_MATH)
serial: Callable[..., Any] = numba.njit(cache=CAN_CACHE, nogil=True, **FAST_MATH)
inlined: Callable[..., Any] = numba.njit(forceinline=True, **_INNER)
called: Callable[..., Any] = numba.njit(**_INNER)
"""For a long function that only kernels call."""
pasted: Callable[..., Any] = numba.njit(inline="always", **FAST_MATH)
"""Inlined before typing, so that lane counts passed to it stay compile-time constants."""
prange: Callable[..., range] = numba.prange

f32: Callable[[Any], Any] = np.float32
index: Callable[[Any], Any] = np.uint64
"""An unsigned index spares numba its test for negative ones."""
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""`prange` counts in unsigned integers, which numba turns into floats when they meet signed ones."""

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


def primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(prefer_literal=True)(typer)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: int) -> Any:
    data = args[0]
    if isinstance(signature.args[0], types.Array):
        data = context.make_array(signature.args[0])(context, builder, data).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(_FLOAT, lanes).as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, lanes), None)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _INT(0))
    return _shuffle(builder, first, [0] * lanes)


@primitive
def scratch(typing: Any, size: Any, dtype: Any) -> Any:
    """Room for a constant number of values, not cleared. LLVM knows that nothing else points into it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_data_type(dtype.instance_type), size.literal_value)
        room.align = 64
        return room

    return types.CPointer(dtype.instance_type)(size, dtype), emit


@primitive
def at_address(typing: Any, address: Any, dtype: Any) -> Any:
    kind = types.CPointer(dtype.instance_type)
    return kind(types.int64, dtype), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(kind)
    )


@primitive
def shifted(typing: Any, pointer: Any, at: Any) -> Any:
    """A pointer to the value `at` places further on."""
    return pointer(pointer, types.int64), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@primitive
def as_integers(typing: Any, pointer: Any) -> Any:
    kind = types.CPointer(types.int64)
    return kind(pointer), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(kind))


@primitive
def either(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, with no branch."""
    return first(types.boolean, first, first), lambda context, builder, _, args: builder.select(*args)


@primitive
def _bits(typing: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda context, builder, _, args: builder.bitcast(args[0], _INT)


@primitive
def _from_bits(typing: Any, value: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, _, args: builder.bitcast(args[0], _FLOAT)


@primitive
def join_lanes(typing: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.shuffle_vector(*args, ir.Constant(ir.VectorType(_INT, 2 * low.lanes), [*range(2 * low.lanes)]))

    return Vector(2 * low.lanes)(low, high), emit


@primitive
def zeros(typing: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda context, builder, signature, args: ir.Constant(context.get_value_type(vector), None)


@primitive
def load(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, lanes.literal_value), align=4)

    return Vector(lanes.literal_value)(array, at, lanes), emit


@primitive
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args, vector.lanes), align=4)

    return types.void(array, at, vector), emit


@primitive
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start fetching a cache line without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(_pointer(context, builder, signature, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])

    return types.void(array, at), emit


@primitive
def mul(typing: Any, factor: Any, vector: Any) -> Any:
    """factor · vector; the factor is a scalar or a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(_broadcast(context, builder, args[0], factor, vector.lanes), args[1])

    return vector(factor, vector), emit


@primitive
def fma(typing: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """factor · vector + addend; the factor is a scalar or a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[1].type
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fmuladd.v{vector.lanes}f32"
        )
        return builder.call(fused, [_broadcast(context, builder, args[0], factor, vector.lanes), args[1], args[2]])

    return vector(factor, vector, addend), emit


@primitive
def where_positive(typing: Any, gate: Any, vector: Any) -> Any:
    """The vector's lanes where the gate's are above zero or NaN, else 0. With itself as the gate, a ReLU."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.fcmp_unordered(">", args[0], zero), args[1], zero)

    return vector(gate, vector), emit


@primitive
def dot(typing: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, lanes = builder.fmul(*args), left.lanes
        while lanes > 1:
            lanes //= 2
            low, high = list(range(lanes)), list(range(lanes, 2 * lanes))
            total = builder.fadd(_shuffle(builder, total, low), _shuffle(builder, total, high))
        return builder.extract_element(total, _INT(0))

    return types.float32(left, right), emit


@primitive
def any_nonzero(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None))
        bits = ir.IntType(vector.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(lanes, bits), bits(0))

    return types.boolean(vector), emit


def _from_llvm(name: str) -> Callable[..., Any]:
    """numpy's function of the same name would take numba a tenth of a second to compile at each use."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [_FLOAT]), args)

    return primitive(lambda typing, x: (types.float32(types.float32), emit))


floor, sqrt, sin, cos = map(_from_llvm, ("floor", "sqrt", "sin", "cos"))


@primitive
def _power_of_two(typing: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _INT), _INT(127))
        return builder.bitcast(builder.shl(biased, _INT(23)), _FLOAT)

    return types.float32(types.float32), emit


@inlined
def exp(x: float) -> float:
    """eˣ for x below 88, to about 3e-7. Unlike a call to the C library, it lets a loop be vectorised."""
    x = f32(-60) if x < f32(-60) else x
    twos = floor(x * f32(1.44269504) + f32(0.5))
    r = x - twos * f32(0.69314718)
    tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail))) * _power_of_two(twos)


@inlined
def log(x: float) -> float:
    """The natural logarithm of a normal number, to about 2e-7. As `exp`, it can be vectorised."""
    twos = np.int32(_bits(x) - 0x3F3504F3) >> 23
    scaled = _from_bits(np.int32(_bits(x) - (twos << 23)))  # From √½ to √2.
    r = (scaled - f32(1)) / (scaled + f32(1))
    series = f32(2) + r * r * (f32(2 / 3) + r * r * (f32(2 / 5) + r * r * f32(2 / 7)))
    result = f32(np.int32(twos)) * f32(0.69314718) + r * series
    result = result if x > f32(0) else (f32(-np.inf) if x == f32(0) else f32(np.nan))
    return x if x == f32(np.inf) else result


@inlined
def opacity(depth: float) -> float:
    """1 − exp(−depth), exact for small depths too."""
    series = depth * (f32(1) - depth * (f32(0.5) - depth * f32(1 / 6)))
    direct = f32(1) - exp(-depth)
    return series if depth < f32(0.03) else direct
