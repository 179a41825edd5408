"""A fused function on a CPU. One task interprets any of them on a tile of rays, whose values stay in the cache.

An instruction is a vector loop over the tile, so interpreting costs little, and no function needs compiling.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nerfw_ns.kernels.fusion.program import Kernel, Runner, Value
from nerfw_ns.kernels.numba_cpu.launch import threads
from nerfw_ns.kernels.numba_cpu.simd import (
    as_integers,
    at_address,
    called,
    cos,
    either,
    exp,
    f32,
    floor,
    inlined,
    load,
    log,
    magnitude,
    scratch,
    shifted,
    sin,
    sqrt,
    store,
    zeros,
)
from nerfw_ns.kernels.numba_cpu.tasks import Floats, Integers, task

_TILE, _STRIDE = 128, 32
_OPCODES = (
    *(
        "add",
        "sub",
        "mul",
        "div",
        "max",
        "min",
        "lt",
        "le",
        "ne",
        "or",
        "where",
        "abs",
        "floor",
        "sqrt",
        "exp",
        "log",
        "sigmoid",
    ),
    *("sin", "cos", "number", "cast", "read", "gather", "gather bool", "store", "store bool", "sum", "scatter"),
    *(
        "int add",
        "int sub",
        "int mul",
        "int max",
        "int min",
        "int shift",
        "int and",
        "int lt",
        "int le",
        "int ne",
        "int where",
        "int cast",
    ),
    *("int places", "int gather", "int gather short", "int gather byte", "int store"),
)
(
    _ADD, _SUB, _MUL, _DIV, _MAX, _MIN, _LT, _LE, _NE, _OR, _WHERE, _ABS, _FLOOR, _SQRT, _EXP, _LOG, _SIGMOID,
    _SIN, _COS, _NUMBER, _CAST, _READ, _GATHER, _GATHER_BOOL, _STORE, _STORE_BOOL, _SUM, _SCATTER,
    _I_ADD, _I_SUB, _I_MUL, _I_MAX, _I_MIN, _I_SHIFT, _I_AND, _I_LT, _I_LE, _I_NE, _I_WHERE, _I_CAST,
    _I_PLACES, _I_GATHER, _I_GATHER_SHORT, _I_GATHER_BYTE, _I_STORE,
) = range(len(_OPCODES))  # fmt: skip
_GATHERS = {
    torch.bool: "gather bool",
    torch.int64: "int gather",
    torch.int32: "int gather short",
    torch.int8: "int gather byte",
}
_COLUMNS = 8
"""Of an instruction: opcode; the registers of its result and three operands; a tensor, a stride and an offset."""


def compile_kernel(kernel: Kernel) -> Runner:
    code = _Assembly(kernel)
    instructions = array("q", [word for instruction in code.instructions for word in instruction])
    sums, scatters = array("q", [word for place in code.sums for word in place]), code.scatters
    widened = [at for at, dtype in enumerate(kernel.dtypes) if dtype not in (torch.float32, *_GATHERS)]
    if widened:
        raise NotImplementedError(f"a tensor of {kernel.dtypes[widened[0]]}")

    def run(rays: int, tensors: Sequence[Tensor], given: Sequence[float]) -> None:
        tiles = -(-rays // _TILE)
        parts = min(threads(), tiles)
        addresses, numbers = array("q", map(Tensor.data_ptr, tensors)), array("f", [*code.constants, *given])
        sizes = (4 * parts * code.room, 8 * scatters * rays, 4 * scatters * rays, 4 * tiles * len(code.sums))
        room = np.empty(sum(sizes) + 64, np.uint8)
        start = room.__array_interface__["data"][0] + 63 & ~63
        registers, targets, addends, totals = accumulate(sizes[:-1], initial=start)
        program = (_address(instructions), len(code.instructions), len(code.constants), registers, code.room)
        _interpret(parts, *program, rays, _address(addresses), _address(numbers), totals, targets, addends)
        if sums or scatters:
            summed = (_address(sums), len(code.sums), tiles, totals, _address(addresses))
            _add_up(parts if scatters else 1, *summed, scatters * rays, targets, addends)

    return run


def _address(values: array) -> int:
    return values.buffer_info()[0]


class _Assembly:
    """Booleans are floats. An integer's register is twice as long. A register is free again after its last use."""

    def __init__(self, kernel: Kernel) -> None:
        self.instructions: list[list[int]] = []
        self.constants: list[float] = []
        self.sums: list[tuple[int, int]] = []
        self.scatters = self.room = 0
        self._free: dict[bool, list[int]] = {False: [], True: []}
        self._dtypes = kernel.dtypes
        order = {number: at for at, number in enumerate(kernel.values)}
        last_use = {x: order[number] for number, value in kernel.values.items() for x in value.operands}
        writes: dict[int, list] = {}
        for write in kernel.writes:
            needed = [x for x in (write.value, write.entry) if x is not None]
            writes.setdefault(due := max(order[x] for x in needed), []).append(write)
            last_use |= {x: max(due, last_use.get(x, 0)) for x in needed}
        dying: dict[int, list[int]] = {}
        for number, at in last_use.items():
            dying.setdefault(at, []).append(number)

        held: dict[int, int] = {}
        for at, (number, value) in enumerate(kernel.values.items()):
            held[number] = self._take(value.kind == "int")
            whole = any(kernel.values[x].kind == "int" for x in value.operands)
            self._compute(value, held[number], [held[x] for x in value.operands], whole)
            for how, place, x, index in writes.get(at, ()):
                if how == "store":
                    names = {"float": "store", "bool": "store bool", "int": "int store"}
                    self._emit(names[kernel.values[x].kind], 0, [held[x]], *place)
                elif how == "sum":
                    self._emit("sum", 0, [held[x]], stride=len(self.sums))
                    self.sums.append((place.tensor, place.offset))
                else:
                    self._emit("scatter", 0, [held[x], held[index]], place.tensor, self.scatters, place.offset)
                    self.scatters += 1
            for x in dying.get(at, ()):
                self._free[kernel.values[x].kind == "int"].append(held[x])

    def _take(self, whole: bool) -> int:
        if not self._free[whole]:
            self._free[whole].append(self.room)
            self.room += _TILE * (1 + whole)
        return self._free[whole].pop()

    def _emit(self, op: str, to: int, operands: list[int], tensor: int = 0, stride: int = 0, offset: int = 0) -> None:
        self.instructions.append([_OPCODES.index(op), to, *[*operands, 0, 0, 0][:3], tensor, stride, offset])

    def _compute(self, value: Value, to: int, operands: list[int], whole: bool) -> None:
        op, detail = value.op, value.detail
        if op == "constant" and value.kind == "int":
            self._emit("int places", to, [], offset=detail)
        elif op == "constant":
            self._emit("number", to, [], offset=len(self.constants))
            self.constants.append(float(detail))
        elif op == "number":
            self._emit("number", to, [], stride=1, offset=detail)
        elif op == "read" and value.kind == "float":
            self._emit("read", to, [], *detail)
        elif op == "read":
            self._emit("int places", index := self._take(True), [], stride=detail.stride)
            self._emit(_GATHERS.get(self._dtypes[detail.tensor], "gather"), to, [index], *detail)
            self._free[True].append(index)
        elif op == "gather":
            self._emit(_GATHERS.get(self._dtypes[detail.tensor], "gather"), to, operands, *detail)
        elif op == "detach" or (op == "cast" and value.kind == "float" and not whole):
            self._emit("int where" if whole else "where", to, operands * 3)
        elif op == "cast":
            self._emit("cast" if whole else "int cast", to, operands)
        elif (name := f"int {op}" if whole else {"and": "mul"}.get(op, op)) in _OPCODES:
            self._emit(name, to, operands)
        else:
            raise NotImplementedError(name)


@inlined
def _exp(x: Any) -> Any:
    return either(x > 88, np.inf, exp(x))


@inlined
def _at(register: Floats, k: int) -> Any:
    return load(register, k, _STRIDE)


@inlined
def _float_operation(op: int, y: Floats, a: Floats, b: Floats, c: Floats, number: float) -> None:
    if op == _ADD:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, _at(a, k) + _at(b, k))
    elif op == _SUB:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, _at(a, k) - _at(b, k))
    elif op == _MUL:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, _at(a, k) * _at(b, k))
    elif op == _DIV:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, _at(a, k) / _at(b, k))
    elif op == _MAX:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) < _at(b, k), _at(b, k), _at(a, k)))
    elif op == _MIN:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) > _at(b, k), _at(b, k), _at(a, k)))
    elif op == _LT:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) < _at(b, k), 1, 0))
    elif op == _LE:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) <= _at(b, k), 1, 0))
    elif op == _NE:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) != _at(b, k), 1, 0))
    elif op == _OR:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) + _at(b, k) > 0, 1, 0))
    elif op == _WHERE:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, either(_at(a, k) != 0, _at(b, k), _at(c, k)))
    elif op == _ABS:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, magnitude(_at(a, k)))
    elif op == _FLOOR:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, floor(_at(a, k)))
    elif op == _SQRT:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, sqrt(_at(a, k)))
    elif op == _EXP:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, _exp(_at(a, k)))
    elif op == _LOG:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, log(_at(a, k)))
    elif op == _SIGMOID:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, 1 / (1 + _exp(0 - _at(a, k))))
    elif op == _SIN:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, sin(_at(a, k)))
    elif op == _COS:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, cos(_at(a, k)))
    elif op == _NUMBER:
        for k in range(0, _TILE, _STRIDE):
            store(y, k, zeros(_STRIDE) + number)


@called
def _integer_operation(
    op: int, y: Floats, a: Floats, b: Floats, c: Floats, first: int, size: int, base: int, stride: int, offset: int
) -> None:
    n, i, j, m = as_integers(y), as_integers(a), as_integers(b), as_integers(c)
    if op == _I_ADD:
        for k in range(size):
            n[k] = i[k] + j[k]
    elif op == _I_SUB:
        for k in range(size):
            n[k] = i[k] - j[k]
    elif op == _I_MUL:
        for k in range(size):
            n[k] = i[k] * j[k]
    elif op == _I_MAX:
        for k in range(size):
            n[k] = either(i[k] < j[k], j[k], i[k])
    elif op == _I_MIN:
        for k in range(size):
            n[k] = either(i[k] > j[k], j[k], i[k])
    elif op == _I_SHIFT:
        for k in range(size):
            n[k] = i[k] >> j[k]
    elif op == _I_AND:
        for k in range(size):
            n[k] = i[k] & j[k]
    elif op == _I_LT:
        for k in range(size):
            y[k] = i[k] < j[k]
    elif op == _I_LE:
        for k in range(size):
            y[k] = i[k] <= j[k]
    elif op == _I_NE:
        for k in range(size):
            y[k] = i[k] != j[k]
    elif op == _I_WHERE:
        for k in range(size):
            n[k] = either(a[k] != 0, j[k], m[k])
    elif op == _I_CAST:
        for k in range(size):
            n[k] = np.int64(either(abs(a[k]) < f32(1e18), a[k], f32(0)))
    elif op == _I_PLACES:
        for k in range(size):
            n[k] = (first + k) * stride + offset
    elif op == _I_GATHER:
        for k in range(size):
            n[k] = at_address(base, np.int64)[offset + i[k]]
    elif op == _I_GATHER_SHORT:
        for k in range(size):
            n[k] = at_address(base, np.int32)[offset + i[k]]
    elif op == _I_GATHER_BYTE:
        for k in range(size):
            n[k] = at_address(base, np.int8)[offset + i[k]]
    elif op == _I_STORE:
        for k in range(size):
            at_address(base, np.int64)[offset + (first + k) * stride] = i[k]


@task
def _interpret(
    part: int, parts: int, code: Integers, length: int, constants: int, registers: Floats, room: int, rays: int,
    addresses: Integers, numbers: Floats, totals: Floats, targets: Integers, addends: Floats,
) -> None:  # fmt: skip
    """Lanes past the last ray hold rubbish, and are neither read nor written."""
    tiles, own = (rays + _TILE - 1) // _TILE, shifted(registers, part * room)
    for tile in range(part * tiles // parts, (part + 1) * tiles // parts):
        first = tile * _TILE
        size = _TILE if first + _TILE < rays else rays - first
        for at in range(0, length * _COLUMNS, _COLUMNS):
            op, stride, offset, base = code[at], code[at + 6], code[at + 7], addresses[code[at + 5]]
            y, a, b, c = (
                shifted(own, code[at + 1]),
                shifted(own, code[at + 2]),
                shifted(own, code[at + 3]),
                shifted(own, code[at + 4]),
            )
            if op <= _NUMBER:
                _float_operation(op, y, a, b, c, numbers[stride * constants + offset])
            elif op <= _SCATTER:
                floats, flags = (
                    shifted(at_address(base, np.float32), offset),
                    shifted(at_address(base, np.uint8), offset),
                )
                i, j = as_integers(a), as_integers(b)
                if op == _READ:
                    for k in range(size):
                        y[k] = floats[(first + k) * stride]
                elif op == _STORE:
                    for k in range(size):
                        floats[(first + k) * stride] = a[k]
                elif op == _GATHER:
                    for k in range(size):
                        y[k] = floats[i[k]]
                elif op == _GATHER_BOOL:
                    for k in range(size):
                        y[k] = flags[i[k]]
                elif op == _STORE_BOOL:
                    for k in range(size):
                        flags[(first + k) * stride] = a[k] != 0
                elif op == _CAST:
                    for k in range(size):
                        y[k] = i[k]
                elif op == _SUM:
                    total = f32(0)
                    for k in range(size):
                        total += a[k]
                    totals[stride * tiles + tile] = total
                else:
                    for k in range(size):
                        targets[stride * rays + first + k] = base + 4 * (offset + j[k])
                        addends[stride * rays + first + k] = a[k]
            else:
                _integer_operation(op, y, a, b, c, first, size, base, stride, offset)


@inlined
def _owner(address: int, parts: int) -> int:
    return (address >> 6 & 255) * parts >> 8


@task
def _add_up(
    part: int, parts: int, sums: Integers, count: int, tiles: int, totals: Floats, addresses: Integers,
    scattered: int, targets: Integers, addends: Floats,
) -> None:  # fmt: skip
    """In a fixed order, so that runs repeat exactly. A thread owns a share of the cache lines that are added to."""
    for at in range(count):
        target = addresses[sums[2 * at]] + 4 * sums[2 * at + 1]
        for tile in range(tiles if _owner(target, parts) == part else 0):
            at_address(target, np.float32)[0] += totals[at * tiles + tile]
    spare = scratch(1, np.float32)
    spare[0] = 0
    for at in range(scattered):
        mine = _owner(targets[at], parts) == part
        either(mine, at_address(targets[at], np.float32), spare)[0] += addends[at]
