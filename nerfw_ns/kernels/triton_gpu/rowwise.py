"""A fused function as a Triton kernel, in which a thread is a ray."""

import hashlib
import linecache
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nerfw_ns.kernels.fusion.program import Kernel, Place, Runner, Value, Write
from nerfw_ns.kernels.triton_gpu.launch import launch, programs, rows_per_program

_TYPES = {"bool": "tl.int1", "int": "tl.int64", "float": "tl.float32"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "ne": "!="}
_OPERATORS |= {"and": "&", "or": "|", "shift": ">>"}
_LARGEST_LITERAL = 8
"""Larger integers are mostly a scene's sizes. They become arguments, so that scenes share their compiled kernels."""


def compile_kernel(kernel: Kernel) -> Runner:
    source = _Source(kernel)
    function, integers, numbers = _define(source.text, tuple(source.integers.values())), source.integers, source.numbers

    def run(rays: int, tensors: Sequence[Tensor], given: Sequence[float]) -> None:
        block = rows_per_program(2, 128)
        scalars = (rays, *integers, *(float(given[at]) for at in numbers))
        launch(function, (programs(rays, block),), *tensors, *scalars, RAYS=block, num_warps=2)

    return run


class _Source:
    """Rows past the last ray repeat it, so that only writes need a mask. A write follows its value at once."""

    def __init__(self, kernel: Kernel) -> None:
        self.dtypes = kernel.dtypes
        self.integers: dict[int, str] = {}
        self.numbers: list[int] = []
        order = {number: at for at, number in enumerate(kernel.values)}
        self.names = {number: f"v{at}" for number, at in order.items()}
        lines = [[f"{self.names[number]} = {self._value(value)}"] for number, value in kernel.values.items()]
        for write in kernel.writes:
            lines[max(order[x] for x in (write.value, write.entry) if x is not None)].append(self._write(write))
        tensors = (f"t{at}" for at in range(len(kernel.dtypes)))
        parameters = (
            *tensors,
            "rays",
            *self.integers.values(),
            *(f"n{at}" for at in self.numbers),
            "RAYS: tl.constexpr",
        )
        body = [
            "ray = tl.program_id(0).to(tl.int64) * RAYS + tl.arange(0, RAYS)",
            "live = ray < rays",
            "ray = tl.minimum(ray, rays - 1)",
            *(line for group in lines for line in group),
        ]
        self.text = f"def rowwise({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)

    def _value(self, value: Value) -> str:
        op, kind, detail, operands = value.op, _TYPES[value.kind], value.detail, [self.names[x] for x in value.operands]
        if op == "constant" and value.kind == "int":
            return f"tl.full((RAYS,), 0, {kind}) + {self._integer(detail)}"
        if op == "constant":
            return f"tl.full((RAYS,), {detail + 0!r}, {kind})"
        if op == "number":
            self.numbers.append(detail)
            return f"tl.full((RAYS,), 0, {kind}) + n{detail}"
        if op in ("read", "gather"):
            return f"tl.load({self._address(detail, *operands)}).to({kind})"
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(operands)
        special = {"detach": "{}", "cast": f"{{}}.to({kind})", "sigmoid": "1 / (1 + tl.exp(-{}))"}
        # `tl.maximum` would swallow a NaN, which must reach the loss.
        special |= {"max": "tl.where({0} < {1}, {1}, {0})", "min": "tl.where({0} > {1}, {1}, {0})"}
        return special[op].format(*operands) if op in special else f"tl.{op}({', '.join(operands)})"

    def _write(self, write: Write) -> str:
        place, value = write.place, self.names[write.value]
        if write.how == "store":
            half = ".to(tl.float16)" * (self.dtypes[place.tensor] == torch.float16)
            return f"tl.store({self._address(place)}, {value}{half}, live)"
        if write.how == "sum":
            total = f"tl.sum(tl.where(live, {value}, 0.0), 0)"
            return f"tl.atomic_add(t{place.tensor} + {place.offset}, {total}, sem='relaxed')"
        assert write.entry is not None
        return f"tl.atomic_add({self._address(place, self.names[write.entry])}, {value}, live, sem='relaxed')"

    def _address(self, place: Place, index: str | None = None) -> str:
        within = f"{index} + {self._integer(place.offset)}" if index else f"ray * {place.stride} + {place.offset}"
        return f"t{place.tensor} + {within}"

    def _integer(self, value: int) -> str:
        if abs(value) <= _LARGEST_LITERAL:
            return str(value)
        return self.integers.setdefault(value, f"i{len(self.integers)}")


@cache
def _define(text: str, integers: tuple[str, ...]) -> Any:
    """Triton reads a kernel's source as `inspect` does, which looks in the line cache."""
    name = f"<nerfw kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(text, name, "exec"), scope)
    return triton.jit(scope["rowwise"], do_not_specialize=["rays", *integers])
