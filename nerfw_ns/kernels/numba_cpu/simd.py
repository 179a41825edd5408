"""Explicit vectors for numba, whose own vectoriser keeps no row of a matrix in registers and half of a register idle.

A vector has any power-of-two number of lanes, fixed at compile time. LLVM splits it into whatever registers the
processor has. Operators and functions work lane by lane, and a number beside a vector stands for itself in every lane.
Indices count scalars from a pointer, and nothing checks them.

numba's disk cache watches only a kernel's own file: after editing this one, delete `__pycache__`.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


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

LANES = 16
"""Of the vectors that most loops step by."""
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_ELEMENTS = {types.float32: _FLOAT, types.int32: _INT, types.boolean: ir.IntType(1)}


class Vector(types.Type):
    """Of float32, of int32 that wraps around, or of the booleans that a comparison gives."""

    def __init__(self, lanes: int, element: Any = types.float32) -> None:
        self.lanes, self.element = lanes, element
        super().__init__(name=f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_ELEMENTS[vector.element], vector.lanes))


def primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(prefer_literal=True)(typer)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, lanes: int) -> Any:
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    element = _ELEMENTS[signature.args[0].dtype]
    return builder.bitcast(builder.gep(args[0], [offset]), ir.VectorType(element, lanes).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes)))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(like), None)
    first = builder.insert_element(empty, context.cast(builder, value, kind, like.element), _INT(0))
    return _shuffle(builder, first, first, [0] * like.lanes)


def _operands(context: Any, builder: Any, kinds: Any, values: Any, like: Vector) -> list[Any]:
    return [_broadcast(context, builder, value, kind, like) for value, kind in zip(values, kinds, strict=True)]


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _llvm(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    function = ir.FunctionType(kind, [kind] * len(operands))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}.v{kind.count}f32"), operands
    )


def _define(operation: Any, on_floats: str, on_integers: str) -> None:
    """The last two name a method of LLVM's builder, or a comparison."""
    compares = not on_integers.replace("_", "").isalpha()

    @type_callable(operation)
    def typed(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            vector = _vector_among(left, right)
            return Vector(vector.lanes, types.boolean) if vector and compares else vector

        return result

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _vector_among(*signature.args)
        left, right = _operands(context, builder, signature.args, args, vector)
        if vector.element != types.float32:
            return (
                builder.icmp_unsigned(on_integers, left, right)
                if compares
                else getattr(builder, on_integers)(left, right)
            )
        if compares:
            return (builder.fcmp_unordered if on_floats == "!=" else builder.fcmp_ordered)(on_floats, left, right)
        return getattr(builder, on_floats)(left, right, flags=("contract",))

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *pair)(emit)


for _operation, *_instructions in (
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", "udiv"),
    (operator.and_, "", "and_"),
    (operator.or_, "", "or_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "ashr"),
    (operator.lt, "<", "<"),
    (operator.le, "<=", "<="),
    (operator.gt, ">", ">"),
    (operator.ge, ">=", ">="),
    (operator.ne, "!=", "!="),
):
    _define(_operation, *_instructions)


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
    if not isinstance(condition, Vector):
        return first(types.boolean, first, first), lambda context, builder, _, args: builder.select(*args)
    result = _vector_among(first, second) or Vector(condition.lanes)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:], result))

    return result(condition, first, second), emit


def _conversion(instruction: str, element: Any) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], context.get_value_type(signature.return_type))

    return primitive(lambda typing, vector: (Vector(vector.lanes, element)(vector), emit))


to_integers, to_floats = _conversion("fptosi", types.int32), _conversion("sitofp", types.float32)
_bits, _from_bits = _conversion("bitcast", types.int32), _conversion("bitcast", types.float32)


def _function(name: str) -> Callable[..., Any]:
    return primitive(lambda typing, x: (x(x), lambda context, builder, _, args: _llvm(builder, name, *args)))


floor, sqrt, sin, cos, magnitude = map(_function, ("floor", "sqrt", "sin", "cos", "fabs"))


@primitive
def join_lanes(typing: Any, low: Any, high: Any) -> Any:
    return Vector(2 * low.lanes)(low, high), lambda context, builder, _, args: _shuffle(
        builder, args[0], args[1], range(2 * low.lanes)
    )


@primitive
def every(typing: Any, step: Any, first: Any, vector: Any) -> Any:
    """`vector[first::step]`"""
    lanes = range(first.literal_value, vector.lanes, step.literal_value)
    return Vector(len(lanes))(step, first, vector), lambda context, builder, _, args: _shuffle(
        builder, args[2], args[2], lanes
    )


@primitive
def store_turned(typing: Any, pointer: Any, columns: Any, vector: Any) -> Any:
    """Store a matrix, which lies row by row in the vector, column by column."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for column in range(columns.literal_value):
            values = _shuffle(builder, args[2], args[2], range(column, vector.lanes, columns.literal_value))
            builder.store(values, builder.gep(builder.bitcast(args[0], values.type.as_pointer()), [_INT(column)]), 4)

    return types.void(pointer, columns, vector), emit


@primitive
def last_lane(typing: Any, vector: Any) -> Any:
    return vector.element(vector), lambda context, builder, _, args: builder.extract_element(
        args[0], _INT(vector.lanes - 1)
    )


@primitive
def zeros(typing: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value)
    return vector(lanes), lambda context, builder, signature, args: ir.Constant(context.get_value_type(vector), None)


@primitive
def counting(typing: Any) -> Any:
    """0, 1, 2 and so on."""
    numbers = ir.Constant(ir.VectorType(_FLOAT, LANES), [float(lane) for lane in range(LANES)])
    return Vector(LANES)(), lambda context, builder, signature, args: numbers


@primitive
def load(typing: Any, pointer: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, lanes.literal_value), align=4)

    return Vector(lanes.literal_value, pointer.dtype)(pointer, at, lanes), emit


@primitive
def store(typing: Any, pointer: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args, vector.lanes), align=4)

    return types.void(pointer, at, vector), emit


@primitive
def prefetch(typing: Any, pointer: Any, at: Any) -> Any:
    """Start fetching a cache line without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_pointer(context, builder, signature, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(pointer, at), emit


@primitive
def total(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, lanes = args[0], vector.lanes
        while lanes > 1:
            lanes //= 2
            sums = builder.fadd(*(_shuffle(builder, sums, sums, range(at, at + lanes)) for at in (0, lanes)))
        return builder.extract_element(sums, _INT(0))

    return types.float32(vector), emit


@primitive
def sum_before(typing: Any, vector: Any) -> Any:
    """In each lane, the sum of those before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def moved(values: Any, by: int) -> Any:
            return _shuffle(builder, ir.Constant(values.type, None), values, range(lanes - by, 2 * lanes - by))

        lanes = vector.lanes
        sums = moved(args[0], 1)
        for doubling in range(lanes.bit_length() - 1):
            sums = builder.fadd(sums, moved(sums, 1 << doubling))
        return sums

    return vector(vector), emit


@primitive
def any_lane(typing: Any, conditions: Any) -> Any:
    bits = ir.IntType(conditions.lanes)
    return types.boolean(conditions), lambda context, builder, _, args: builder.icmp_unsigned(
        "!=", builder.bitcast(args[0], bits), bits(0)
    )


@inlined
def at_least(vector: Any, limit: Any) -> Any:
    """NaN becomes the limit, here and in `at_most`, so that it cannot index outside a grid."""
    return either(vector > limit, vector, limit)


@inlined
def at_most(vector: Any, limit: Any) -> Any:
    return either(vector < limit, vector, limit)


@inlined
def relu(vector: Any) -> Any:
    """NaN stays."""
    return either(vector < 0, 0, vector)


@inlined
def exp(x: Any) -> Any:
    """eˣ for x below 88, to about 3e-7."""
    x = either(x < -60, -60, x)
    twos = floor(x * 1.44269504 + 0.5)
    r = x - twos * 0.69314718
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return (1 + r * (1 + r * (0.5 + r * tail))) * _from_bits(to_integers(twos) + 127 << 23)


@inlined
def power_of_two(x: Any) -> Any:
    """2ˣ for x up to 0, to about 4e-6. It takes two thirds of the operations of `exp`."""
    x = at_least(x, -60)
    twos = floor(x)
    r = x - twos
    series = 1.0000026 + r * (0.69300383 + r * (0.24144276 + r * (0.05201146 + r * 0.01353417)))
    return _from_bits(_bits(series) + (to_integers(twos) << 23))


@inlined
def log(x: Any) -> Any:
    """The natural logarithm of a normal number, to about 2e-7."""
    twos = _bits(x) - 0x3F3504F3 >> 23
    scaled = _from_bits(_bits(x) - (twos << 23))  # From √½ to √2.
    r = (scaled - 1) / (scaled + 1)
    series = 2 + r * r * (2 / 3 + r * r * (2 / 5 + r * r * (2 / 7)))
    result = either(x > 0, to_floats(twos) * 0.69314718 + r * series, either(x != 0, np.nan, -np.inf))
    return either(x != np.inf, result, x)


@inlined
def opacity(depth: Any) -> Any:
    """1 − exp(−depth), exact for small depths too."""
    return either(depth < 0.03, depth * (1 - depth * (0.5 - depth * (1 / 6))), 1 - exp(0 - depth))
